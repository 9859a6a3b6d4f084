"""Score the default deconvolver beside NNLS and nu-SVR, on real and on simulated samples.

    python bulk_accuracy.py DATA_FOLDER [--only real biased model absence]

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

from skdeconv import ConvolutionDeconvolver, Reference, make_pseudobulk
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


def halves(cells, labels, seed):
    arrays = cells.to_numpy(), labels.to_numpy(str)
    return train_test_split(*arrays, stratify=labels, test_size=0.5, random_state=seed)


def biased_pseudobulk(cells, labels, seed):
    bulk, truth = make_pseudobulk(cells, labels, n_samples=6, n_cells=2000, random_state=seed)
    return bulk * np.random.default_rng(seed).lognormal(0, 0.7, bulk.shape[1]), truth


def biased_folds(folder):
    """Pseudobulk of half the cells, with a log-normal bias a gene, against the other half."""
    cells, labels, _, _ = list(read_folds(folder))[-1]
    for seed in range(5):
        known, new, known_types, new_types = halves(cells, labels, seed)
        yield known, known_types, *biased_pseudobulk(new, new_types, seed)


def model_folds(correlation, given):
    for seed in range(10):
        data = make_convolution(n_samples=20, correlation=correlation, random_state=seed)
        yield data.reference if given else data.cells, data.labels, data.bulk, data.proportions


def least_squares(signature, samples):
    return np.array([nnls(signature, y)[0] for y in samples])


def nu_svr(signature, samples):
    """Linear nu-SVR on standardised values, keeping the best fit of three values of nu."""
    signature = (signature - signature.mean()) / signature.std()
    best = []
    for y in samples:
        y = (y - y.mean()) / y.std()
        fits = [NuSVR(nu=nu, kernel="linear").fit(signature, y) for nu in (0.25, 0.5, 0.75)]
        weights = [np.maximum(fit.coef_[0], 1e-12) for fit in fits]
        best.append(min(weights, key=lambda w: np.linalg.norm(signature @ w / w.sum() - y)))
    return np.array(best)


def plain_markers(reference, n_rows, n_markers=50):
    """Each type's best genes by the smallest pairwise Welch statistic, with a CV floor of 15%."""
    sizes = reference.cell_sizes[:, None]
    means = reference.means / sizes
    errors = reference.variances / sizes**2 / n_rows[:, None] + (0.15 * means) ** 2
    welch = (means[:, None] - means) / np.sqrt(errors[:, None] + errors)
    welch[range(len(means)), range(len(means))] = np.inf
    return np.unique(np.argsort(-welch.min(axis=1))[:, :n_markers])


def peer_estimates(source, labels, bulk, our_markers):
    """NNLS and nu-SVR on our markers, then on plain ones."""
    whole = source
    if not isinstance(source, Reference):
        everything = ConvolutionDeconvolver(n_markers="all", covariance="diagonal")
        whole = everything.fit(source, labels).reference_
    for genes in (our_markers, plain_markers(whole, np.unique(labels, return_counts=True)[1])):
        signature = whole.means[:, genes].T / whole.cell_sizes
        for peer in (least_squares, nu_svr):
            cells = peer(signature, np.asarray(bulk, float)[:, genes]) / whole.cell_sizes
            yield cells / cells.sum(axis=1, keepdims=True)


def evaluate(folds):
    """Each method's RMSE over all samples and types, and our 95% intervals' coverage and width.

    A peer's figure is the better of its two sets of markers.
    """
    results = []
    for source, labels, bulk, truth in folds:
        if isinstance(source, Reference):
            model = ConvolutionDeconvolver(source).fit()
        else:
            model = ConvolutionDeconvolver().fit(source, labels)
        truth, estimates = np.asarray(truth), peer_estimates(source, labels, bulk, model.markers_)
        errors = [(estimate - truth) ** 2 for estimate in (model.predict(bulk), *estimates)]
        lower, upper = model.predict_interval(bulk, level=0.95)
        results.append([*errors, (lower <= truth) & (truth <= upper), upper - lower])
    ours, *peers, coverage, width = np.concatenate(results, axis=1).mean(axis=(1, 2))
    figures = [*np.sqrt([ours, min(peers[::2]), min(peers[1::2])]), coverage, width]
    return pd.Series(figures, ["skdeconv", "NNLS", "nu-SVR", "coverage", "width"])


def absence_rates(folder):
    """How often the 5% test calls a type present: one left out of the mixture, and one above 5%."""
    cells, labels, _, _ = list(read_folds(folder))[-1]
    false, true = [], []
    for seed in range(3):
        known, new, known_types, new_types = halves(cells, labels, seed)
        model = ConvolutionDeconvolver().fit(known, known_types)
        for j, absent in enumerate(model.cell_types_):
            kept = new_types != absent
            bulk, truth = biased_pseudobulk(new[kept], new_types[kept], seed)
            called = model.test_absence(bulk).pvalue < 0.05
            false.extend(called[:, j])
            true.extend(np.delete(called, j, axis=1)[truth > 0.05])
    return pd.Series({"absent, called": np.mean(false), "present, called": np.mean(true)})


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    kinds = ["real", "biased", "model", "absence"]
    parser.add_argument("--only", nargs="+", choices=kinds, default=kinds)
    arguments = parser.parse_args()
    folders = sorted(folder for folder in arguments.data.iterdir() if folder.is_dir())
    # A few replicates a type are too few to split and mix.
    of_cells = [folder for folder in folders if len(read(folder / "labels.csv")) >= 100]
    for kind in arguments.only:
        if kind == "real":
            rows = {folder.name: evaluate(read_folds(folder)) for folder in folders}
        elif kind == "biased":
            rows = {folder.name: evaluate(biased_folds(folder)) for folder in of_cells}
        elif kind == "absence":
            rows = {folder.name: absence_rates(folder) for folder in of_cells}
        else:
            rows = {
                f"correlation {level}, {source}": evaluate(model_folds(level, source == "given"))
                for level in (0, 0.9)
                for source in ("fitted", "given")
            }
        table = pd.DataFrame(rows).T
        table.loc["mean"] = table.mean()
        print(f"\n{kind}\n{table.round(4).to_string()}", flush=True)


if __name__ == "__main__":
    main()
