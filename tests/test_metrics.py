import numpy as np
import pandas as pd
import pytest
from sklearn.impute import KNNImputer, SimpleImputer
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline

from skdeconv import PLNPCAImputer
from skdeconv.datasets import make_counts
from skdeconv.metrics import HiddenCellScorer


def test_scores_a_constant_guess_by_the_closed_form():
    X = np.where(np.eye(10), np.nan, 4)
    guess = SimpleImputer(strategy="constant", fill_value=2).fit(X)
    assert HiddenCellScorer()(guess, X) == pytest.approx(-2 * (4 * np.log(2) - 2))
    assert np.isnan(X).sum() == 10


def test_hides_the_same_share_of_observed_cells_from_every_imputer():
    X, seen = np.where(np.eye(10), -1, np.arange(100).reshape(10, 10)), []
    scorer = HiddenCellScorer(0.3, metric=lambda truth, imputed: seen.append(sorted(truth)) or 0)
    scorer(SimpleImputer(missing_values=-1).fit(X), X)
    scorer(make_pipeline(KNNImputer(missing_values=-1)).fit(X), X)
    assert seen[0] == seen[1]
    assert len(set(seen[0]) - {-1}) == 27


def test_compares_imputers_in_one_search():
    X = pd.DataFrame(make_counts(random_state=0).data, columns=range(2000, 2012))
    grid = {"simpleimputer": [SimpleImputer(), KNNImputer(), PLNPCAImputer(2)]}
    search = GridSearchCV(make_pipeline(SimpleImputer()), grid, scoring=HiddenCellScorer(), cv=2)
    assert search.fit(X).cv_results_["rank_test_score"].tolist() == [3, 2, 1]


def test_leaves_covariates_alone():
    data = make_counts(40, 4, n_covariates=1, random_state=0).data
    X = pd.DataFrame(data, columns=list("abcdx")).assign(kind=["u", "v"] * 20)
    imputer = PLNPCAImputer(1, covariates=["x", "kind"]).fit(X)
    assert HiddenCellScorer()(imputer, X) == HiddenCellScorer(columns=list("abcd"))(imputer, X)


@pytest.mark.parametrize(
    "settings", [{"output": "latent"}, {"output": "counts", "add_indicator": True}]
)
def test_what_transform_returns_does_not_change_the_score(settings):
    X = make_counts(40, 4, n_covariates=1, random_state=0).data
    plain, other = (PLNPCAImputer(1, covariates=4, **more).fit(X) for more in ({}, settings))
    assert HiddenCellScorer()(make_pipeline(other), X) == HiddenCellScorer()(plain, X)
    assert other.output == settings["output"]


def test_an_imputer_that_drops_a_column_is_refused():
    X = np.array([[np.nan, 1, 2], [np.nan, 3, 4]])
    with (
        pytest.warns(UserWarning, match="Skipping"),
        pytest.raises(ValueError, match="3 columns into 2"),
    ):
        HiddenCellScorer()(SimpleImputer(add_indicator=True).fit(X), X)
