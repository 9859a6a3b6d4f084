"""Speed and memory of the count model, as ratios from one run. Run it on an idle machine."""

import multiprocessing
import resource
import subprocess
import sys
import time
import timeit
import warnings
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import numpy as np
from count_tables import folders, hidden_cells, parser, read
from sklearn.ensemble import ExtraTreesRegressor
from sklearn.experimental import enable_iterative_imputer  # noqa: F401
from sklearn.impute import IterativeImputer
from threadpoolctl import threadpool_limits

from skdeconv import PLNPCAImputer, miss_plnpca
from skdeconv.plnpca._model.counts import CountTable
from skdeconv.plnpca._model.elbo import elbo
from skdeconv.plnpca._model.parameters import Model
from skdeconv.plnpca._solver.rounds import Settings, start_fit


def seconds(work, repeat=1):
    return min(timeit.repeat(work, number=1, repeat=repeat))


def exact(args):
    """``miss_plnpca`` on three complete tables, and pyPLNmodels on the largest."""
    for name, q in [("barents", 5), ("oaks", 5), ("scrna", 10)]:
        path = args.data / name / "counts.csv"
        Y = read(path).to_numpy(float)
        offsets = np.log(Y.sum(axis=1)) if name == "oaks" else None
        start = time.perf_counter()
        fit = miss_plnpca(Y, np.ones((len(Y), 1)), q=q, O=offsets)
        ours = time.perf_counter() - start
        print(f"{name}: ELBO {fit.elbo:,.0f}, {ours:.2f} s, {fit.monitoring.n_evals} evaluations")
    if args.peer_python:
        script = Path(__file__).with_name("count_peer_pyplnmodels.py")
        output = subprocess.check_output([args.peer_python, script, path, str(q)], text=True)
        theirs, reached = map(float, output.split()[-2:])
        print(f"pyPLNmodels: ELBO {reached:,.0f}, {theirs:.1f} s, {theirs / ours:.1f} times ours")


def floor(args):
    """One ELBO and gradient, against one exp over the table and the same matrix products."""
    Y, q = read(args.data / "scrna" / "counts.csv").to_numpy(float), 10
    (n, p), rng = Y.shape, np.random.default_rng(0)
    table = CountTable(Y, np.zeros((n, 1)), np.ones((n, 1)), np.empty((n, p, 0)), np.ones(n))
    left, right, cells = rng.random((n, 2 * q + 1)), rng.random((2 * q + 1, p)), np.empty((n, p))

    def bare():
        np.exp(np.matmul(left, right, out=cells), out=cells)
        return cells.T @ left, cells @ right[:q].T

    least = seconds(bare, 50)
    default = Model(dispersion=True, ceiling=True, alpha="auto")
    for name, model in [("exact", Model()), ("default", default)]:
        fit = start_fit(table, model, q, Settings())
        ours = seconds(lambda fit=fit: elbo(table, fit.parameters, fit.rows), 20)
        print(f"{name} model: {ours * 1e3:.1f} ms, {ours / least:.1f} times the exact one's floor")


def extra_trees(X):
    warnings.simplefilter("ignore")
    trees = ExtraTreesRegressor(50, random_state=0)
    IterativeImputer(trees, random_state=0).fit_transform(np.log1p(X))


def default(args):
    """The default imputer, rank search included, against IterativeImputer with extra trees."""
    totals = np.zeros(2)
    for folder in folders(args):
        X = hidden_cells(folder)[0]
        ours = seconds(lambda X=X: PLNPCAImputer(random_state=0).fit_transform(X))
        peer = multiprocessing.get_context("fork").Process(target=extra_trees, args=(X,))
        peer.start()
        theirs = seconds(lambda peer=peer: peer.join(args.cap))
        print(f"{folder.name}: {ours:.1f} s, peer {theirs:.1f} s{' (capped)' * peer.is_alive()}")
        peer.kill()
        totals += ours, theirs
    print(f"total: {totals[0]:.0f} s, peer {totals[1]:.0f} s, ratio {totals[1] / totals[0]:.1f}")


def fit_tall(n_rows, n_jobs):
    """Return the seconds of one fit, and its process's peak memory over the table's size."""
    rng, X = np.random.default_rng(0), np.empty((n_rows, 500))
    intercepts, loadings = rng.normal(1, 1, 500), rng.normal(0, 0.3, (10, 500))
    for rows in np.array_split(X, n_rows // 1000):  # in pieces, to keep the peak the fit's own
        rates = np.exp(intercepts + rng.normal(size=(len(rows), 10)) @ loadings)
        rows[:] = rng.poisson(rates * rng.gamma(5, 1 / 5, rows.shape))
        rows[rng.random(rows.shape) < 0.2] = np.nan
    elapsed = seconds(lambda: PLNPCAImputer(10, n_jobs=n_jobs).fit(X))
    unit = 1 if sys.platform == "darwin" else 1024
    return elapsed, resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * unit / X.nbytes


def tall(args):
    """Growth with the rows, peak memory and threads, each fit in a process of its own."""
    with ProcessPoolExecutor(
        1, multiprocessing.get_context("spawn"), max_tasks_per_child=1
    ) as pool:
        runs = pool.map(fit_tall, [10_000, 100_000, 100_000], [1, 1, 2])
        (short, _), (one, memory_one), (two, memory_two) = runs
    print(f"10,000 rows {short:.1f} s, 100,000 rows {one:.1f} s: {one / short:.1f} times")
    print(f"two threads {two:.1f} s: {one / two:.2f} times faster")
    print(f"peak memory {max(memory_one, memory_two):.2f} times the table")


def main():
    parts = {part.__name__: part for part in (exact, floor, default, tall)}
    arguments = parser(__doc__)
    arguments.add_argument("--parts", nargs="+", choices=parts, default=list(parts))
    arguments.add_argument("--peer-python", help="the Python of a venv that has pyPLNmodels")
    arguments.add_argument("--cap", type=float, default=30, help="the peer's seconds a table")
    args = arguments.parse_args()
    with threadpool_limits(1):
        for name in args.parts:
            print(f"\n{parts[name].__doc__}", flush=True)
            parts[name](args)


if __name__ == "__main__":
    main()
