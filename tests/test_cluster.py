"""Both estimators on a real cluster of two processes, which read an atlas from a Zarr store."""

import warnings

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy import sparse

from skdeconv import ConvolutionDeconvolver, PLNPCAImputer

da = pytest.importorskip("dask.array")
distributed = pytest.importorskip("distributed")

random = np.random.default_rng(0)
TYPES, DEPTHS = np.arange(300) % 3, random.lognormal(0, 0.3, 300)
COUNTS = random.poisson(DEPTHS[:, None] * random.lognormal(1, 1, (3, 40))[TYPES]).astype(float)
COUNTS[::9, :4] = np.nan


@pytest.fixture(scope="module")
def client():
    options = {"host": "127.0.0.1", "dashboard_address": None, "threads_per_worker": 1}
    with (
        distributed.LocalCluster(n_workers=2, processes=True, **options) as cluster,
        distributed.Client(cluster) as client,
    ):
        yield client


@pytest.fixture(params=["sparse chunks", "read_lazy"])
def tables(request, client, tmp_path):
    """A lazy table, and the same in memory. Afterwards, the workers must have done the work."""
    if request.param == "sparse chunks":
        meta = sparse.csr_array((0, 0))
        pair = da.from_array(COUNTS, (80, -1)).map_blocks(sparse.csr_array, meta=meta), COUNTS
    else:
        anndata, *_ = map(pytest.importorskip, ["anndata", "zarr", "xarray"])
        obs = pd.DataFrame({"log_depth": np.log(DEPTHS)}).rename(index="cell {}".format)
        adata = anndata.AnnData(COUNTS, obs)
        with warnings.catch_warnings(action="ignore"):  # anndata's, on Zarr's formats
            adata.write_zarr(tmp_path / "atlas.zarr", chunks=(80, 40))
            pair = anndata.experimental.read_lazy(tmp_path / "atlas.zarr"), adata
    before = client.run_on_scheduler(lambda dask_scheduler: dask_scheduler.n_tasks)
    yield pair
    assert client.run_on_scheduler(lambda dask_scheduler: dask_scheduler.n_tasks) > before + 10


def test_the_deconvolver(tables):
    lazy, whole = tables
    found, expected = (ConvolutionDeconvolver().fit(X, TYPES, np.arange(300) % 4) for X in tables)
    assert_allclose(found.reference_.means, expected.reference_.means)
    assert_allclose(found.reference_.covariances, expected.reference_.covariances)
    proportions = expected.predict(lazy[70:90])
    assert_allclose(proportions, expected.predict(whole[70:90]))
    assert (proportions.argmax(axis=1) == TYPES[70:90]).all()


def test_the_imputer(tables):
    lazy, whole = tables
    offset = "log_depth" if hasattr(lazy, "obs") else None
    found, expected = (PLNPCAImputer(q=3, offset=offset).fit(X) for X in tables)
    for method in "transform", "latent", "expected_counts":
        result = getattr(found, method)(lazy)
        assert isinstance(result, da.Array)
        computed = sparse.csr_array(result.compute()).toarray()
        assert_allclose(computed, getattr(found, method)(whole), rtol=1e-5, atol=1e-6)
    assert_allclose(found.transform(whole), expected.transform(whole), rtol=1e-3)
