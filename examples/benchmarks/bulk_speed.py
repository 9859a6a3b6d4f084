"""Time the deconvolver beside its peers, and measure its memory on a cell atlas.

    python bulk_speed.py DATA_FOLDER [--only exact predict jobs atlas]

DATA_FOLDER is that of bulk_accuracy.py; the jobs part uses its blood_newman set. Run it on an idle
machine. The atlas part needs 4 GB of memory.
"""

import argparse
import time
import tracemalloc
from copy import deepcopy
from functools import partial
from pathlib import Path

import numpy as np
from bulk_accuracy import nu_svr, read_folds
from joblib import Parallel, delayed
from scipy.linalg import cho_factor, cho_solve, lapack
from scipy.optimize import minimize
from scipy.sparse import csr_array
from threadpoolctl import threadpool_limits

from skdeconv import ConvolutionDeconvolver
from skdeconv.datasets import make_convolution


def timed(function, *arguments):
    start = time.perf_counter()
    result = function(*arguments)
    return time.perf_counter() - start, result


def scipy_slsqp(y, means, covariances):
    """The exact model from the uniform start; value and gradient share one Cholesky factor."""
    n_types, n_genes = means.shape
    flat = covariances.reshape(n_types, -1)

    def objective(p):
        factor = cho_factor((p**2 @ flat).reshape(n_genes, -1), lower=True, check_finite=False)
        residual = y - p @ means
        pull = cho_solve(factor, residual, check_finite=False)
        inverse = np.tril(lapack.dpotri(factor[0], lower=True)[0])
        excess = inverse + np.tril(inverse, -1).T - np.outer(pull, pull)
        value = np.log(factor[0].diagonal()).sum() + residual @ pull / 2
        return value, p * (flat @ excess.ravel()) - means @ pull

    return minimize(
        objective,
        np.full(n_types, 1 / n_types),
        jac=True,
        method="SLSQP",
        bounds=[(0, 1)] * n_types,
        constraints={"type": "eq", "fun": lambda p: p.sum() - 1, "jac": np.ones_like},
    ).x


def exact(folder):
    data = make_convolution(n_samples=30, n_genes=500, n_types=10, random_state=0)
    model = ConvolutionDeconvolver(data.reference, fit_scale=False, fit_noise=False).fit()
    means, covariances = data.reference.means, data.reference.covariances
    ours, estimates = timed(model.predict, data.bulk)
    theirs, peer = timed(lambda: [scipy_slsqp(y, means, covariances) for y in data.bulk])
    print(
        f"Exact model, 500 genes, 10 types: {ours / 30 * 1e3:.0f} ms a sample, SciPy's SLSQP "
        f"{theirs / 30 * 1e3:.0f} ms: {theirs / ours:.1f} times faster. "
        f"Largest difference {np.abs(estimates - peer).max():.1e}."
    )


def thousand_samples(folder, name):
    """A fitted model, and 1,000 random blends of pairs of a data set's real samples."""
    cells, labels, bulk, _ = next(read_folds(folder / name))
    random = np.random.default_rng(0)
    first, second = bulk.to_numpy()[random.integers(len(bulk), size=(2, 1000))]
    samples = first + random.random((1000, 1)) * (second - first)
    return ConvolutionDeconvolver().fit(cells.to_numpy(), labels), samples


def simulated_samples():
    data = make_convolution(n_samples=1000, random_state=0)
    return ConvolutionDeconvolver().fit(data.cells, data.labels), data.bulk


def predict(folder):
    names = sorted(path.name for path in folder.iterdir() if path.is_dir())
    cases = {name: partial(thousand_samples, folder, name) for name in names}
    for name, make in {**cases, "make_convolution": simulated_samples}.items():
        model, samples = make()
        signature = model.reference_.means.T / model.reference_.cell_sizes
        # The peer takes each sample by itself, so a tenth of them gives its time.
        runs = [
            (timed(model.predict, samples)[0], 10 * timed(nu_svr, signature, tenth)[0])
            for tenth in np.split(samples[:, model.markers_], 10)[:3]
        ]
        ours, theirs = np.median(runs, axis=0)
        print(
            f"Default predict, 1,000 samples of {name}, {model.reference_}: {ours:.2f} s, "
            f"nu-SVR {theirs:.1f} s: {theirs / ours:.0f} times faster."
        )


def separately(function, samples):
    """The time of two unconnected one-job calls side by side, which is what two cores can give."""
    job = delayed(lambda half: timed(function, np.array(half))[0])
    return max(Parallel(2)(job(half) for half in np.split(samples, 2)))


def jobs(folder):
    single, samples = thousand_samples(folder, "blood_newman")
    double = deepcopy(single).set_params(n_jobs=2)
    print(f"Two jobs, with the workers still to start: {timed(double.predict, samples)[0]:.1f} s.")
    for method, n_samples, n_runs in [("predict", 1000, 31), ("predict_interval", 100, 5)]:
        calls, some = [getattr(model, method) for model in (single, double)], samples[:n_samples]
        runs = [
            [*(timed(call, some)[0] for call in calls), separately(calls[0], some)]
            for _ in range(n_runs)
        ]
        one, two, apart = np.median(runs, axis=0)
        print(
            f"Two jobs, {method}, {n_samples:,} samples: {two:.2f} s against {one:.2f} s, "
            f"{one / two:.2f} times faster. Unconnected halves: {one / apart:.2f} times."
        )


def simulate_atlas(n_cells=200_000, n_genes=20_000, n_types=10, spacing=20):
    """Sparse counts with one gene in every ``spacing`` filled, made without a larger array."""
    random = np.random.default_rng(0)
    types = random.integers(n_types, size=n_cells)
    rates = random.lognormal(0, 1, (n_types, n_genes))
    starts = np.arange(0, n_genes, spacing, dtype=np.int32)
    genes = random.integers(spacing, size=(n_cells, len(starts)), dtype=np.int32)
    genes += starts
    counts = np.empty(genes.shape, np.float32)
    for rows in np.array_split(np.arange(n_cells), 100):
        counts[rows] = 1 + random.poisson(rates[types[rows, None], genes[rows]])
    pointers = np.arange(0, genes.size + 1, len(starts), dtype=np.int32)
    return csr_array((counts.ravel(), genes.ravel(), pointers), (n_cells, n_genes)), types


def atlas(folder):
    cells, types = simulate_atlas()
    size = cells.data.nbytes + cells.indices.nbytes + cells.indptr.nbytes
    tracemalloc.start()
    seconds, _ = timed(ConvolutionDeconvolver().fit, cells, types)
    extra = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    print(
        f"Default fit, 200,000 × 20,000, 5% filled ({size / 1e9:.1f} GB): {seconds:.0f} s. Peak "
        f"memory, the matrix included, {(size + extra) / size:.2f} times the matrix."
    )


def main():
    parts = {part.__name__: part for part in (exact, predict, jobs, atlas)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("--only", nargs="+", choices=parts, default=list(parts))
    arguments = parser.parse_args()
    with threadpool_limits(1):
        for name in arguments.only:
            parts[name](arguments.data)


if __name__ == "__main__":
    main()
