"""Hidden-cell deviance of the default imputer, beside scikit-learn's imputers and a GLM.

The best peer is also taken from the recorded results in the data folder, if it has any.
"""

import warnings

import numpy as np
import pandas as pd
from count_tables import count_tables, geometric_mean, parser, recorded_peers, row_and_column_glm
from sklearn.exceptions import ConvergenceWarning
from sklearn.experimental import enable_iterative_imputer  # noqa: F401
from sklearn.impute import IterativeImputer, KNNImputer, SimpleImputer

from skdeconv import PLNPCAImputer
from skdeconv.metrics import poisson_deviance


def on_logs(imputer):
    return lambda X: np.expm1(imputer.fit_transform(np.log1p(X)))


PEERS = {
    "mean": SimpleImputer().fit_transform,
    "knn": KNNImputer().fit_transform,
    "knn_log1p": on_logs(KNNImputer()),
    "iterative_log1p": on_logs(IterativeImputer(random_state=0)),
    "glm": row_and_column_glm,
}


def score(case):
    X, hidden, truth = case.visible.to_numpy(), case.hidden, case.truth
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
    table = pd.DataFrame({name: score(case) for name, case in count_tables(args).items()}).T
    peers = table[list(PEERS)]
    if (recorded := recorded_peers(args, "counts")) is not None:
        recorded = recorded.pivot(index="dataset", columns="method", values="deviance")
        peers = peers.join(recorded, rsuffix=" (recorded)")
    table["best_peer"], table["best"] = peers.idxmin(axis=1), peers.min(axis=1)
    table["ratio"] = ratio = table["ours"] / table["best"]
    print(table.to_string(float_format="{:.4g}".format))
    print(f"Over the best peer: geometric mean {geometric_mean(ratio):.3f}")


if __name__ == "__main__":
    main()
