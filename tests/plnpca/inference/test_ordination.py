"""Shares of variance and covariances, with the noise in them."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

from skdeconv import PLNPCAImputer
from skdeconv.datasets import load_oaks, make_counts, make_survey


@pytest.mark.parametrize("dispersion", [5, 50])
def test_covariance_and_shares_are_those_of_the_log_counts(dispersion):
    data = make_counts(3000, 10, mean_count=200, dispersion=dispersion, random_state=0)
    imputer, covariance = PLNPCAImputer().fit(data.data), np.cov(np.log(data.complete + 0.5).T)
    assert_allclose(imputer.get_covariance(), covariance, atol=0.06, rtol=0.1)
    share = np.log(data.expected).var(axis=0).sum() / covariance.trace()
    assert imputer.explained_variance_ratio_.sum() == pytest.approx(share, abs=0.07)


def test_with_times_near_years_covary_more():
    survey = make_survey(1500, 10, mean_count=200, drift=0.5, dispersion=30, random_state=0)
    covariance = PLNPCAImputer(times=survey.times).fit(survey.data).get_covariance()
    assert_allclose(covariance, np.cov(np.log(survey.complete + 0.5).T), atol=0.1)


def test_few_pairs_of_the_oaks_taxa_are_strongly_correlated():
    covariance = PLNPCAImputer().fit(load_oaks().counts).get_covariance()
    deviations = np.sqrt(covariance.diagonal())
    correlations = (covariance / np.outer(deviations, deviations))[np.triu_indices(114, 1)]
    assert (correlations > 0.8).mean() < 0.03


def test_the_covariance_carries_the_columns_labels():
    X = make_survey(20, 4, as_frame=True, random_state=0).data
    covariance = PLNPCAImputer().set_output(transform="pandas").fit(X).get_covariance()
    assert list(covariance) == list(covariance.index) == list(X)
