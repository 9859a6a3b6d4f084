"""AnnData as it comes gives what the same numbers give in a DataFrame."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy import sparse
from sklearn.model_selection import cross_val_score

from skdeconv import PLNPCAImputer
from skdeconv.metrics import HiddenCellScorer

anndata = pytest.importorskip("anndata")
ROLES = {"covariates": "batch", "offset": "log_depth", "random_state": 0}


@pytest.fixture
def adata(survey):
    counts = survey.rename(columns=str)
    adata = anndata.AnnData(np.log1p(counts), layers={"raw": sparse.csr_matrix(counts)})
    adata.obs["unused"], adata.obs["batch"] = np.nan, pd.Categorical(["b", "a"] * 15, ["b", "a"])
    adata.obs["log_depth"] = np.random.default_rng(0).normal(0, 0.2, 30)
    return adata


@pytest.fixture
def frame(adata):
    return adata.to_df("raw").join(adata.obs[["batch", "log_depth"]])


def test_every_method_reads_the_layer_and_obs(adata, frame):
    ours = PLNPCAImputer(1, layer="raw", **ROLES).fit(adata)
    theirs = PLNPCAImputer(1, output="counts", **ROLES).fit(frame)
    filled = ours.transform(adata)
    assert sparse.issparse(filled)
    assert np.isnan(adata.layers["raw"].data).any()
    assert_allclose(filled.toarray(), theirs.transform(frame))
    assert list(ours.get_feature_names_out()) == list(adata.var_names)
    assert list(ours.covariate_names_) == ["batch=a"]
    adata.obs = adata.obs.iloc[:, ::-1]
    for method in "expected_counts", "latent", "score", "sample", "totals", "predict_interval":
        assert_allclose(getattr(ours, method)(adata[:9]), getattr(theirs, method)(frame[:9]))


def test_results_carry_obs_names(adata):
    imputer = PLNPCAImputer(1, layer="raw", output="latent").set_output(transform="pandas")
    assert imputer.fit_transform(adata).index.equals(adata.obs_names)
    assert imputer.expected_counts(adata).columns.equals(adata.var_names)


def test_cross_validation_splits_it(adata, frame):
    imputer, scoring = PLNPCAImputer(1, layer="raw", **ROLES), HiddenCellScorer()
    ours, theirs = (cross_val_score(imputer, X, cv=2, scoring=scoring) for X in (adata, frame))
    assert_allclose(ours, theirs)


def test_a_missing_obs_column_is_named(adata):
    with pytest.raises(ValueError, match=r"names 'donor', but X.obs has no such column.*'batch'"):
        PLNPCAImputer(1, layer="raw", covariates="donor").fit(adata)
    imputer = PLNPCAImputer(1, layer="raw", **ROLES).fit(adata)
    with pytest.raises(ValueError, match="obs has 'batch', 'log_depth'"):
        imputer.transform(adata.layers["raw"])
