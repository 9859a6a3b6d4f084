"""What the imputer hands to the next step of a Pipeline, and the labels on its results."""

import numpy as np
import pandas as pd
import polars as pl
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from sklearn import config_context
from sklearn.impute import SimpleImputer
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.utils import estimator_checks

from skdeconv import PLNPCAImputer
from skdeconv.datasets import make_counts, make_survey

YEARS = [2010, 2011, 2012, 2013]


@pytest.fixture
def X():
    survey = make_survey(20, 4, as_frame=True, random_state=0)
    survey.data[2011] = survey.complete[2011]
    survey.data.insert(1, "habitat", ["dune", "wood"] * 10)
    return survey.data


@pytest.mark.parametrize("output", ["table", "counts", "latent"])
@pytest.mark.parametrize("library", ["default", "pandas", "polars"])
@pytest.mark.parametrize("to_polars", [False, True])
def test_each_output_has_its_columns_and_then_the_gap_flags(X, output, library, to_polars):
    given = pl.DataFrame(X.rename(columns=str).to_dict("list")) if to_polars else X
    imputer = PLNPCAImputer(1, covariates="habitat", output=output, add_indicator=True)
    result = imputer.set_output(transform=library).fit_transform(given)
    imputer.set_output(transform="default")
    filled = np.where(X[YEARS].isna(), imputer.expected_counts(given), X[YEARS])
    names, values = {
        "table": (list(map(str, X)), filled),
        "counts": (list(map(str, YEARS)), filled),
        "latent": (["plnpcaimputer0"], imputer.latent(given)),
    }[output]
    names += [f"missingindicator_{year}" for year in (2010, 2012, 2013)]
    assert list(imputer.get_feature_names_out()) == names
    if library != "default":
        assert type(result).__module__.startswith(library)
        assert list(result.columns) == names
        assert result["2010" if output != "latent" else names[0]].to_numpy().dtype == float
    numbers = np.asarray(result)[:, np.array(names) != "habitat"].astype(float)
    assert_allclose(numbers, np.c_[values, X[[2010, 2012, 2013]].isna()])


@pytest.mark.parametrize("container", [np.float32, sparse.csc_matrix])
def test_the_indicator_is_scikit_learns(X, container):
    marked = container(X[YEARS].fillna(-1).to_numpy())
    settings = {"missing_values": -1, "add_indicator": True}
    ours, theirs = PLNPCAImputer(1, **settings).fit(marked), SimpleImputer(**settings).fit(marked)
    assert_array_equal(ours.get_feature_names_out(), theirs.get_feature_names_out())
    result, expected = ours.transform(marked), theirs.transform(marked)
    assert (type(result), result.dtype) == (type(marked), marked.dtype)
    assert not (result[:, 4:] != expected[:, 4:]).sum()


@pytest.mark.parametrize("output", ["counts", "latent"])
def test_q_is_tuned_through_a_pipeline_with_a_text_covariate(output):
    data = make_counts(200, 12, q=2, mean_count=30, missing=0.5, random_state=0)
    X = pd.DataFrame(data.data).add_prefix("s").assign(habitat=["dune", "wood"] * 100)
    minor = np.linalg.svd(data.latent @ data.loadings.T)[0][:, 1]
    imputer = PLNPCAImputer(covariates="habitat", output=output, add_indicator=True)
    pipeline = make_pipeline(imputer, StandardScaler(), LogisticRegression())
    search = GridSearchCV(pipeline, {"plnpcaimputer__q": [1, 2]}, cv=2).fit(X, minor > 0)
    assert search.best_params_ == {"plnpcaimputer__q": 2}
    assert search.best_score_ > 0.75


def test_every_table_carries_the_users_labels(X):
    imputer = PLNPCAImputer(1, covariates="habitat", random_state=0).fit(X)

    def results():
        bounds = imputer.confidence_intervals()
        by_row = imputer.expected_counts(X), *imputer.predict_interval(X, n_draws=9)
        return (
            *by_row,
            imputer.latent(X),
            imputer.totals(X, n_draws=9),
            *bounds.coef,
            bounds.intercept[0],
        )

    with config_context(transform_output="pandas"):
        frames = results()
    for frame, array in zip(frames, results(), strict=True):
        assert isinstance(array, np.ndarray)
        assert_array_equal(frame, array)
    assert [list(frame.index) for frame in frames] == 4 * [list(X.index)] + 4 * [YEARS]
    others = [["plnpcaimputer0"], ["estimate", "lower", "upper"], *2 * [["habitat=wood"]]]
    assert [list(frame) for frame in frames[:-1]] == 3 * [YEARS] + others

    imputer.set_output(transform="polars")
    assert imputer.totals(X, n_draws=9)["column"].to_list() == YEARS
    assert_array_equal(results()[0]["2012"], frames[0][2012])


@pytest.mark.filterwarnings("ignore:Most values of X are not whole", "ignore:X .* feature names")
@pytest.mark.parametrize("settings", [{}, {"output": "latent", "add_indicator": True}])
@pytest.mark.parametrize(
    "check",
    [
        "check_dataframe_column_names_consistency",
        "check_transformer_get_feature_names_out",
        "check_transformer_get_feature_names_out_pandas",
        "check_get_feature_names_out_error",
        "check_set_output_transform",
        "check_set_output_transform_pandas",
        "check_global_output_transform_pandas",
        "check_set_output_transform_polars",
        "check_param_validation",
    ],
)
def test_scikit_learns_checks_of_names_and_containers(check, settings):
    getattr(estimator_checks, check)("PLNPCAImputer", PLNPCAImputer(1, **settings))
