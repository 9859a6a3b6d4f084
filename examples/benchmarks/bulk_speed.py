"""Time the deconvolver beside its peers.

    python bulk_speed.py [FOLDER ...] [--only exact predict methods containers jobs]

Only the predict part uses the sets in the folders. Run it on an idle machine.
docs/bulk-speed.md has the results.
"""

import time
from copy import deepcopy

import anndata
import numpy as np
import pandas as pd
import polars as pl
from bulk_peers import nu_svr, scipy_slsqp
from bulk_sets import run
from scipy.sparse import csr_array

from skdeconv import ConvolutionDeconvolver, Reference
from skdeconv.datasets import load_pbmc, make_convolution


def seconds(function, *arguments, n_calls=3):
    """The least time of a few calls, which leaves out any compilation."""
    times = []
    for _ in range(n_calls):
        start = time.perf_counter()
        function(*arguments)
        times.append(time.perf_counter() - start)
    return min(times)


def blends(bulk, n_samples):
    """Random blends of pairs of real samples."""
    random = np.random.default_rng(0)
    first, second = np.asarray(bulk, float)[random.integers(len(bulk), size=(2, n_samples))]
    return first + random.random((n_samples, 1)) * (second - first)


def close_types(n_samples, n_genes, n_types, n_factors):
    """Types whose means differ by less than their noise, which has factors."""
    random = np.random.default_rng(0)
    means = 20 + random.normal(0, 3, n_genes) + random.normal(size=(n_types, n_genes))
    loadings = random.normal(size=(n_types, n_genes, n_factors)) * np.sqrt(5 / n_factors)
    covariances = loadings @ loadings.transpose(0, 2, 1) + np.eye(n_genes)
    shared = np.einsum(
        "jgk,ijk->ijg", loadings, random.normal(size=(n_samples, n_types, n_factors))
    )
    profiles = means + shared + random.normal(size=shared.shape)
    proportions = random.dirichlet(np.ones(n_types), n_samples)
    return Reference(means, covariances), np.einsum("ij,ijg->ig", proportions, profiles)


def exact(sets):
    """The exact model with full covariances, 500 genes and 10 types: seconds a sample."""
    data = make_convolution(n_samples=30, n_genes=500, n_types=10, random_state=0)
    cases = {
        "distinct means": (data.reference, data.bulk),
        "close means, 5 factors": close_types(30, 500, 10, 5),
        "close means, 50 factors": close_types(30, 500, 10, 50),
    }
    rows = {}
    for name, (reference, bulk) in cases.items():
        model = ConvolutionDeconvolver(reference, fit_scale=False, fit_noise=False).fit()
        means, covariances, start = reference.means, reference.covariances, time.perf_counter()
        peer = [scipy_slsqp(y, means, covariances) for y in bulk]
        theirs, ours = time.perf_counter() - start, seconds(model.predict, bulk, n_calls=2)
        gap = np.abs(model.predict(bulk) - peer).max()
        rows[name] = ours / len(bulk), theirs / len(bulk), theirs / ours, f"{gap:.0e}"
    return pd.DataFrame(rows.values(), rows, ["skdeconv", "SLSQP", "ratio", "largest difference"])


def predict(sets):
    """The default predict on 1,000 samples: seconds."""
    data = make_convolution(n_samples=1000, random_state=0)
    cases = {name: (*folds[0][:2], blends(folds[0].bulk, 1000)) for name, folds in sets.items()}
    rows = {}
    for name, (cells, labels, bulk) in (
        cases | {"low rank": (data.cells, data.labels, data.bulk)}
    ).items():
        model = ConvolutionDeconvolver().fit(np.asarray(cells), labels)
        signature = model.reference_.means.T / model.reference_.cell_sizes
        # The peer takes each sample by itself, so a tenth of them gives its time.
        theirs = 10 * seconds(nu_svr, signature, bulk[:100, model.markers_], n_calls=1)
        ours = seconds(model.predict, bulk)
        rows[name] = *signature.T.shape, ours, theirs, theirs / ours
    return pd.DataFrame(rows.values(), rows, ["types", "markers", "skdeconv", "nu-SVR", "ratio"])


def methods(sets):
    """Each method on the bundled blood data, by the number of samples: seconds."""
    blood = load_pbmc()

    def fitted(**options):
        return ConvolutionDeconvolver(**options).fit(blood.cells, blood.labels)

    model, tumour = fitted(), fitted(unknown=True)
    grouped = fitted(type_groups={"lymphocytes": model.cell_types_[:3]})
    means = [blood.cells[blood.labels == name].mean(axis=0) for name in model.cell_types_]
    calls = {
        "predict": model.predict,
        "predict_interval": model.predict_interval,
        "test_absence": model.test_absence,
        "diagnose": model.diagnose,
        "predict_profiles": model.predict_profiles,
        "predict_profiles, all genes": lambda X: model.predict_profiles(X, all_genes=True),
        "calibrate": lambda X: deepcopy(model).calibrate(X, np.full((len(X), 6), 1 / 6)),
        "predict, unknown": tumour.predict,
        "predict_interval, unknown": tumour.predict_interval,
        "predict_interval, groups": grouped.predict_interval,
        "predict, signature matrix": ConvolutionDeconvolver(Reference(means)).fit().predict,
        "predict, single cells as spots": lambda X: model.predict(blood.cells[: len(X)]),
    }
    samples = {n: blends(blood.bulk, n) for n in (10, 1000)}
    return pd.DataFrame(
        {n: {k: seconds(f, X) for k, f in calls.items()} for n, X in samples.items()}
    )


def containers(sets):
    """By the kind of table, on 20,000 genes and 6 types: seconds."""
    random = np.random.default_rng(0)
    rates = random.lognormal(-3, 1.5, 20_000) * random.lognormal(0, 0.7, (6, 20_000))
    labels, genes = np.arange(2000) % 6, [f"gene {i}" for i in range(20_000)]
    cells = random.poisson(rates[labels]).astype(np.float32)
    bulk = random.dirichlet(np.ones(6), 1000) @ rates * random.lognormal(5, 0.5, 20_000)
    kinds = {
        "array": np.asarray,
        "sparse": csr_array,
        "pandas": lambda X: pd.DataFrame(X, columns=genes),
        "polars": lambda X: pl.DataFrame(X, genes, orient="row"),
        "sparse AnnData": lambda X: anndata.AnnData(csr_array(X), var=pd.DataFrame(index=genes)),
    }
    rows = {}
    for name, convert in kinds.items():
        model = ConvolutionDeconvolver()
        rows[name] = {"fit, 2,000 cells": seconds(model.fit, convert(cells), labels)}
        for n in (1, 100, 1000):
            rows[name][f"predict, {n}"] = seconds(model.predict, convert(bulk[:n]))
    return pd.DataFrame(rows).T


def jobs(sets):
    """One job and two, on 1,000 blood samples: seconds."""
    blood = load_pbmc()
    single = ConvolutionDeconvolver().fit(blood.cells, blood.labels)
    double, bulk = deepcopy(single).set_params(n_jobs=2), blends(blood.bulk, 1000)
    rows = {"predict, starting the workers": (np.nan, seconds(double.predict, bulk, n_calls=1))}
    for method in ("predict", "predict_interval"):
        rows[method] = [seconds(getattr(one, method), bulk, n_calls=5) for one in (single, double)]
    return pd.DataFrame(rows.values(), rows, ["one", "two"]).eval("ratio = one / two")


if __name__ == "__main__":
    run(__doc__, [exact, predict, methods, containers, jobs])
