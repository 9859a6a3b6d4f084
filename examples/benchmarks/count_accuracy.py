"""Hidden-cell deviance of the default imputer, beside scikit-learn's imputers and a GLM.

If the data folder has a ``peers.csv`` (dataset, method, deviance) of recorded results, such as
those of R packages, its best method on each table is shown too.
"""

import warnings

import numpy as np
import pandas as pd
from count_tables import folders, hidden_cells, parser
from sklearn.exceptions import ConvergenceWarning
from sklearn.experimental import enable_iterative_imputer  # noqa: F401
from sklearn.impute import IterativeImputer, KNNImputer, SimpleImputer

from skdeconv import PLNPCAImputer
from skdeconv.metrics import poisson_deviance


def row_and_column_glm(X):
    """The Poisson GLM with an effect for each row and column, by proportional fitting."""
    observed, counts = ~np.isnan(X), np.nan_to_num(X)
    columns = np.ones(X.shape[1])
    for _ in range(500):
        rows = counts.sum(axis=1) / np.maximum(observed @ columns, 1e-12)
        columns = counts.sum(axis=0) / np.maximum(rows @ observed, 1e-12)
    has_data = observed.any(axis=1)
    return np.outer(np.where(has_data, rows, rows[has_data].mean()), columns)


def on_logs(imputer):
    return lambda X: np.expm1(imputer.fit_transform(np.log1p(X)))


PEERS = {
    "mean": SimpleImputer().fit_transform,
    "knn": KNNImputer().fit_transform,
    "knn_log1p": on_logs(KNNImputer()),
    "iterative_log1p": on_logs(IterativeImputer(random_state=0)),
    "glm": row_and_column_glm,
}


def score(folder):
    X, hidden, truth = hidden_cells(folder)
    imputer = PLNPCAImputer(random_state=0)
    row = {"ours": poisson_deviance(truth, imputer.fit_transform(X)[hidden]), "q": imputer.q_}
    lower, upper = (bound[hidden] for bound in imputer.predict_interval(X, 0.9))
    row["coverage90"] = np.mean((lower <= truth) & (truth <= upper))
    with warnings.catch_warnings(action="ignore", category=ConvergenceWarning):
        return row | {
            name: poisson_deviance(truth, fill(X)[hidden]) for name, fill in PEERS.items()
        }


def main():
    args = parser(__doc__).parse_args()
    table = pd.DataFrame({folder.name: score(folder) for folder in folders(args)}).T
    peers = table[list(PEERS)]
    if (args.data / "peers.csv").exists():
        recorded = pd.read_csv(args.data / "peers.csv")
        recorded = recorded.pivot(index="dataset", columns="method", values="deviance")
        peers = peers.join(recorded, rsuffix=" (recorded)")
    table["best_peer"], table["best"] = peers.idxmin(axis=1), peers.min(axis=1)
    table["ratio"] = ratio = table["ours"] / table["best"]
    print(table.to_string(float_format="{:.4g}".format))
    print(f"Over the best peer: geometric mean {np.exp(np.log(ratio).mean()):.3f}")


if __name__ == "__main__":
    main()
