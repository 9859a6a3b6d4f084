"""Score the default deconvolver beside NNLS and nu-SVR, on real and on simulated samples.

    python bulk_accuracy.py DATA_FOLDER [--only real biased model]

Each folder in DATA_FOLDER holds reference.csv.gz (rows by genes), labels.csv (with a cell_type
column), bulk.csv.gz (samples by genes) and truth.csv (samples by types), all with row names in
their first column. If it has bulk_meta.csv (each sample's donor and platform), a sample's
reference is the other donors on its platform. docs/bulk-accuracy.md has the sources and results.
"""

import argparse
from pathlib import Path

import numpy as np
import pandas as pd
from scipy.optimize import nnls
from sklearn.model_selection import train_test_split
from sklearn.svm import NuSVR

from skdeconv import ConvolutionDeconvolver, make_pseudobulk
from skdeconv.datasets import make_convolution


def read(path):
    return pd.read_csv(path, index_col=0, low_memory=False)


def read_folds(folder):
    """Yield (cells, labels, bulk, truth)."""
    names = "reference.csv.gz", "labels.csv", "bulk.csv.gz", "truth.csv"
    cells, labels, bulk, truth = (read(folder / name) for name in names)
    truth = truth[sorted(truth.columns)]
    if not (folder / "bulk_meta.csv").exists():
        yield cells, labels.cell_type, bulk, truth.loc[bulk.index]
        return
    for donor, meta in read(folder / "bulk_meta.csv").groupby("donor"):
        keep = ((labels.donor != donor) & (labels.platform == meta.platform.iloc[0])).to_numpy()
        yield cells[keep], labels.cell_type[keep], bulk.loc[meta.index], truth.loc[meta.index]


def biased_folds(folder):
    """Pseudobulk of half the cells, with a log-normal bias a gene, against the other half."""
    cells, labels, _, _ = list(read_folds(folder))[-1]
    for seed in range(5):
        split = train_test_split(
            cells.to_numpy(), labels, stratify=labels, test_size=0.5, random_state=seed
        )
        bulk, truth = make_pseudobulk(
            split[1], split[3], n_samples=6, n_cells=2000, random_state=seed
        )
        bias = np.random.default_rng(seed).lognormal(0, 0.7, bulk.shape[1])
        yield split[0], split[2], bulk * bias, truth


def model_folds(correlation, given):
    for seed in range(10):
        data = make_convolution(n_samples=20, correlation=correlation, random_state=seed)
        yield data.reference if given else data.cells, data.labels, data.bulk, data.proportions


def to_cell_fractions(reference, rna):
    cells = np.maximum(rna, 0) / reference.cell_sizes
    return cells / cells.sum(axis=1, keepdims=True)


def least_squares(reference, samples):
    signature = reference.means.T / reference.cell_sizes
    return to_cell_fractions(reference, [nnls(signature, y)[0] for y in samples])


def nu_svr(reference, samples):
    """Linear nu-SVR on standardised values, keeping the best fit of three values of nu."""
    signature = reference.means.T / reference.cell_sizes
    signature = (signature - signature.mean()) / signature.std()
    best = []
    for y in samples:
        y = (y - y.mean()) / y.std()
        fits = [NuSVR(nu=nu, kernel="linear").fit(signature, y) for nu in (0.25, 0.5, 0.75)]
        weights = [np.maximum(fit.coef_[0], 1e-12) for fit in fits]
        best.append(min(weights, key=lambda w: np.linalg.norm(signature @ w / w.sum() - y)))
    return to_cell_fractions(reference, best)


def evaluate(folds):
    """Each method's RMSE over all samples and types, and our 95% intervals' coverage and width."""
    results = []
    for source, labels, bulk, truth in folds:
        if hasattr(source, "covariances"):
            model = ConvolutionDeconvolver(source).fit()
        else:
            model = ConvolutionDeconvolver().fit(source, labels)
        truth, markers = np.asarray(truth), np.asarray(bulk, float)[:, model.markers_]
        estimates = [peer(model.reference_, markers) for peer in (least_squares, nu_svr)]
        errors = [(estimate - truth) ** 2 for estimate in (model.predict(bulk), *estimates)]
        lower, upper = model.predict_interval(bulk, level=0.95)
        results.append([*errors, (lower <= truth) & (truth <= upper), upper - lower])
    means = np.concatenate(results, axis=1).mean(axis=(1, 2))
    means[:3] **= 0.5
    return pd.Series(means, ["skdeconv", "NNLS", "nu-SVR", "coverage", "width"])


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    kinds = ["real", "biased", "model"]
    parser.add_argument("--only", nargs="+", choices=kinds, default=kinds)
    arguments = parser.parse_args()
    folders = sorted(folder for folder in arguments.data.iterdir() if folder.is_dir())
    for kind in arguments.only:
        if kind == "real":
            sets = {folder.name: read_folds(folder) for folder in folders}
        elif kind == "biased":  # a few replicates a type are too few to split and mix
            folders_of_cells = [f for f in folders if len(read(f / "labels.csv")) >= 100]
            sets = {folder.name: biased_folds(folder) for folder in folders_of_cells}
        else:
            sets = {
                f"correlation {correlation}, {source}": model_folds(correlation, source == "given")
                for correlation in (0, 0.9)
                for source in ("fitted", "given")
            }
        table = pd.DataFrame({name: evaluate(folds) for name, folds in sets.items()}).T
        table.loc["mean"] = table.mean()
        print(f"\n{kind}\n{table.round(4).to_string()}", flush=True)


if __name__ == "__main__":
    main()
