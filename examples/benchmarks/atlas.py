"""Run both estimators on a Zarr store of single cells that is far larger than a worker's memory.

    python atlas.py [--cells 1000000] [--genes 1000] [--panel 200] [--limit 1GB] [--workers 1 2]

The cells are simulated, and written to a temporary folder. The imputer works on the first --panel
genes. It needs dask[distributed] and zarr. Run it on an idle machine. docs/large-data.md has the
results.
"""

import argparse
import time
from concurrent.futures import ThreadPoolExecutor, wait
from tempfile import TemporaryDirectory

import dask.array as da
import numpy as np
import psutil
import zarr
from distributed import Client, LocalCluster

from skdeconv import ConvolutionDeconvolver, PLNPCAImputer

N_TYPES, N_DONORS, CHUNK_ROWS, N_DISTINCT = 8, 20, 5000, 20_000


def write_atlas(path, n_cells, n_genes):
    """Write mostly zero counts. Return their types and donors, and each type's mean."""
    random = np.random.default_rng(0)
    means = random.lognormal(-2, 1.2, n_genes) * random.lognormal(0, 1, (N_TYPES, n_genes))
    # Drawing every cell anew would take longer than the benchmark.
    types = random.integers(N_TYPES, size=N_DISTINCT)
    counts = np.empty((N_DISTINCT, n_genes), "float32")
    for row, j in enumerate(types):
        counts[row] = random.poisson(random.lognormal(0, 0.3) * means[j])
    rows, shape = random.integers(N_DISTINCT, size=n_cells), (n_cells, n_genes)
    store = zarr.open_array(path, mode="w", shape=shape, chunks=(CHUNK_ROWS, n_genes), dtype="f4")
    for first in range(0, n_cells, CHUNK_ROWS):
        store[first : first + CHUNK_ROWS] = counts[rows[first : first + CHUNK_ROWS]]
    return types[rows], random.integers(N_DONORS, size=n_cells), means


def measure(name, call, workers):
    """Print the time of a call, and the most memory that this process and any worker then held."""
    processes, peaks, start = [psutil.Process(), *workers], 0, time.perf_counter()
    with ThreadPoolExecutor(1) as pool:
        future = pool.submit(call)
        while not future.done():
            peaks = np.maximum(peaks, [process.memory_info().rss / 1e9 for process in processes])
            wait([future], 0.05)
    seconds = time.perf_counter() - start
    print(f"| {name} | {len(workers)} | {seconds:.1f} | {max(peaks[1:]):.2f} | {peaks[0]:.2f} |")
    return future.result()


def warm_up():
    """Compile, or load the compiled code, outside the timings."""
    counts = np.random.default_rng(0).poisson(0.5, (200, 20))
    PLNPCAImputer(q=2).fit(counts).latent(counts)


def run(client, X, types, donors, means, n_panel):
    workers = [psutil.Process(pid) for pid in client.run(lambda: psutil.Process().pid).values()]
    client.run(warm_up)
    model, imputer, panel = ConvolutionDeconvolver(), PLNPCAImputer(), X[:, :n_panel]
    measure("Deconvolver: `fit`", lambda: model.fit(X, types, donors), workers)
    measure("Imputer: `fit`", lambda: imputer.fit(panel), workers)
    scores = measure(
        "Imputer: `latent`", lambda: imputer.latent(panel).std(axis=0).compute(), workers
    )

    truth = np.random.default_rng(1).dirichlet(np.ones(N_TYPES), 20)
    return np.abs(model.predict(1000 * truth @ means) - truth).max(), len(scores)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(usage=__doc__)
    parser.add_argument("--cells", type=int, default=1_000_000)
    parser.add_argument("--genes", type=int, default=1000)
    parser.add_argument("--panel", type=int, default=200)
    parser.add_argument("--limit", default="1GB", help="a worker is killed beyond it")
    parser.add_argument("--workers", type=int, nargs="+", default=[1, 2])
    args = parser.parse_args()

    with TemporaryDirectory() as folder:
        labels = write_atlas(folder, args.cells, args.genes)
        X = da.from_zarr(folder)
        print(
            f"{X.shape[0]:,} × {X.shape[1]:,}: {X.nbytes / 1e9:.1f} GB, and {args.limit} a worker"
        )
        print("| Step | Workers | Seconds | Worker's peak, GB | Client's peak, GB |")
        print("|---|---|---|---|---|")
        warm_up()
        options = {"host": "127.0.0.1", "dashboard_address": None, "memory_limit": args.limit}
        for n_workers in args.workers:
            with (
                LocalCluster(n_workers=n_workers, threads_per_worker=1, **options) as cluster,
                Client(cluster) as client,
            ):
                error, rank = run(client, X, *labels, args.panel)
        print(
            f"The largest error of a proportion is {error:.4f}, and the imputer's rank is {rank}."
        )
