"""The imputer on Dask arrays and on files, against the same table in memory."""

import dask.array as da
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy import sparse

from skdeconv import PLNPCAImputer
from skdeconv._core.frames import to_dense
from skdeconv.datasets import make_counts

METHODS = "transform", "latent", "expected_counts"


@pytest.fixture(scope="module")
def counts():
    return make_counts(600, 12, q=2, random_state=0).data


@pytest.mark.parametrize("kind", [np.asarray, sparse.csr_matrix, sparse.csr_array])
def test_lazy_results_equal_those_in_memory(counts, kind):
    lazy = da.from_array(counts, (250, 12)).map_blocks(kind, meta=kind(np.empty((0, 0))))
    whole, imputer = PLNPCAImputer().fit(counts), PLNPCAImputer().fit(lazy)
    for method in METHODS:
        result = getattr(imputer, method)(lazy)
        assert isinstance(result, da.Array)
        assert_allclose(to_dense(result.compute()), getattr(whole, method)(counts), atol=1e-8)


def test_nothing_is_read_until_a_result_is_computed(counts):
    def unreadable(chunk):
        raise AssertionError("read")

    lazy = da.from_array(counts, (250, 12)).map_blocks(unreadable, meta=counts[:0, :0])
    imputer = PLNPCAImputer(2, add_indicator=True).fit(counts)
    assert [getattr(imputer, m)(lazy).shape for m in METHODS] == [(600, 24), (600, 2), (600, 12)]
    with pytest.raises(ValueError, match="expecting 12 features"):
        imputer.transform(lazy[:, 1:])
    with pytest.raises(TypeError, match="a chunk at a time"):
        imputer.totals(lazy)
    with pytest.raises(ValueError, match="would load the whole result"):
        imputer.set_output(transform="pandas").transform(lazy)


def test_a_sample_of_rows_fills_nearly_as_the_whole_does(counts):
    gaps, whole = np.isnan(counts), PLNPCAImputer().fit_transform(counts)
    sampled = PLNPCAImputer(subsample=300).fit_transform(da.from_array(counts, (100, 12)))
    assert 0.005 < np.abs(np.log(sampled.compute()[gaps] / whole[gaps])).mean() < 0.1


def test_a_bad_count_in_the_sample_is_named_by_its_row_in_the_table(counts):
    bad, weights = counts.copy(), np.arange(600) >= 400
    bad[555, 3] = -1
    with pytest.raises(ValueError, match="column 3, row 555"):
        PLNPCAImputer().fit(da.from_array(bad, (100, 12)), sample_weight=weights)


def test_a_backed_file_with_a_batch_gives_the_same_and_stays_open(counts, tmp_path):
    anndata = pytest.importorskip("anndata")
    obs = pd.DataFrame({"batch": pd.Categorical(["a", "b"] * 300)}, list(map(str, range(600))))
    adata = anndata.AnnData(sparse.csr_matrix(counts), obs)
    adata.write_h5ad(tmp_path / "cells.h5ad")
    backed = anndata.read_h5ad(tmp_path / "cells.h5ad", backed="r")
    whole, imputer = (PLNPCAImputer(2, covariates="batch").fit(X) for X in (adata, backed))
    for method in METHODS:
        found, expected = getattr(imputer, method)(backed), getattr(whole, method)(adata)
        assert_allclose(to_dense(found), to_dense(expected), atol=1e-8)
    assert imputer.set_output(transform="pandas").latent(backed).index.equals(obs.index)
    assert backed.file.is_open
    backed.file.close()
