"""The imputer as a scikit-learn estimator, and what it recovers."""

import pickle

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.base import clone
from sklearn.exceptions import ConvergenceWarning
from sklearn.impute import KNNImputer
from sklearn.utils.estimator_checks import parametrize_with_checks

from skdeconv import PLNPCAImputer
from skdeconv.datasets import load_oaks, make_counts
from skdeconv.metrics import poisson_deviance

EXACT = {"fit_dispersion": False, "alpha": 0}
VARIANTS = [
    PLNPCAImputer(random_state=0),
    PLNPCAImputer(2, **EXACT),
    PLNPCAImputer(2, zero_inflation=True),
    PLNPCAImputer(fit_dispersion=False),
]


@pytest.mark.filterwarnings("ignore:Most values of X are not whole")  # as theirs are not
@parametrize_with_checks([PLNPCAImputer(), PLNPCAImputer(1, **EXACT)])
def test_scikit_learn_checks(estimator, check):
    check(estimator)


@pytest.mark.parametrize("imputer", VARIANTS)
def test_invariances_hold_with_gaps(imputer):
    X, rng = make_counts(50, 6, dispersion=5, random_state=0).data, np.random.default_rng(0)
    fitted = clone(imputer).fit(X)
    filled, rows, columns = fitted.transform(X), rng.permutation(50), rng.permutation(6)

    assert_allclose(np.vstack([fitted.transform(row[None]) for row in X]), filled, rtol=1e-7)
    assert_allclose(fitted.transform(X[rows]), filled[rows], rtol=1e-7)
    assert_allclose(clone(imputer).fit_transform(X), filled, rtol=1e-7)
    assert_array_equal(pickle.loads(pickle.dumps(fitted)).transform(X), filled)
    shuffled = clone(imputer).fit_transform(X[rows][:, columns])
    assert_allclose(shuffled, filled[rows][:, columns], rtol=1e-5)

    weights = rng.integers(0, 4, 50)
    weighted = clone(imputer).fit(X, sample_weight=weights)
    repeated = clone(imputer).fit(np.repeat(X, weights, axis=0))
    assert_allclose(weighted.transform(X), repeated.transform(X), rtol=1e-5)


@settings(derandomize=True, max_examples=25, deadline=None)
@given(
    n=st.integers(1, 25),
    p=st.integers(1, 6),
    mean=st.sampled_from([0.1, 5, 1e5]),
    missing=st.floats(0, 0.7),
    seed=st.integers(0, 999),
)
def test_any_table_keeps_its_counts_and_gets_sane_fills(n, p, mean, missing, seed):
    data = make_counts(n, p, mean_count=mean, missing=missing, dispersion=1, random_state=seed)
    X = data.data
    X[0] = data.complete[0]
    before, observed = X.copy(), ~np.isnan(X)
    filled = PLNPCAImputer(min(p, 2)).fit_transform(X)
    assert_array_equal(X, before)
    assert_array_equal(filled[observed], X[observed])
    assert (filled >= 0).all()
    assert filled.max() <= 10 * max(np.nanmax(X), 1)


def test_beats_nearest_neighbours_on_the_oaks_and_stays_in_range():
    counts = load_oaks().counts
    hidden = np.random.default_rng(0).random(counts.shape) < 0.2
    X = np.where(hidden, np.nan, counts)
    ours, knn = (i.fit_transform(X)[hidden] for i in (PLNPCAImputer(8), KNNImputer()))
    assert poisson_deviance(counts[hidden], ours) < 0.7 * poisson_deviance(counts[hidden], knn)
    assert ours.max() < 2 * counts.max()


def test_recovers_coefficients_dispersion_and_covariance():
    data = make_counts(1500, 8, n_covariates=2, dispersion=4, random_state=1)
    imputer = PLNPCAImputer(2, covariates=data.covariates).fit(data.data)
    assert_allclose(imputer.coef_, data.coef, atol=0.1)
    assert_allclose(imputer.intercept_, data.intercept, atol=0.12)
    assert_allclose(imputer.dispersion_, 4, rtol=0.35)
    covariance = imputer.loadings_ @ imputer.loadings_.T
    assert_allclose(covariance, data.loadings @ data.loadings.T, atol=0.15, rtol=0.1)


def test_a_weak_factor_is_not_mistaken_for_dispersion():
    imputer = PLNPCAImputer(2).fit(make_counts(60, 6, mean_count=30, random_state=0).data)
    assert imputer.explained_variance_[1] > 0.25
    assert imputer.dispersion_.min() > 30


def test_fits_more_covariates_than_rows():
    X = make_counts(2, 2, n_covariates=3, mean_count=1e6, missing=0, random_state=0).data
    X[1, :2] = np.nan
    filled = PLNPCAImputer(1, covariates=[2, 3, 4]).fit_transform(X)
    assert 0 < filled[1, :2].max() < 10 * X[0].max()


def test_recovers_a_cell_covariate_and_an_offset():
    rng = np.random.default_rng(0)
    wind, effort = rng.normal(5, 2, (200, 4)), rng.uniform(0.5, 4, (200, 4))
    counts = rng.poisson(effort * np.exp(3 - 0.2 * wind + rng.normal(0, 0.5, (200, 1))))
    imputer = PLNPCAImputer(1, cell_covariates={"wind": [4, 5, 6, 7]}, offset=[8, 9, 10, 11])
    imputer.fit(np.hstack([counts, wind, np.log(effort)]))
    assert imputer.cell_covariate_names_.tolist() == ["wind"]
    assert_allclose(imputer.cell_coef_, -0.2, atol=0.02)
    assert_allclose(imputer.intercept_, 3, atol=0.15)


def test_zero_inflation_is_recovered_and_imputes_better():
    data = make_counts(1000, 10, n_covariates=1, presence=0.6, dispersion=8, random_state=0)
    inflated, default = (
        PLNPCAImputer(2, covariates=data.covariates, zero_inflation=on).fit(data.data)
        for on in (True, False)
    )
    assert_allclose(inflated.presence_coef_, data.presence_coef, atol=0.35)
    assert_allclose(inflated.presence_intercept_, data.presence_intercept, atol=0.3)
    assert_allclose(inflated.coef_, data.coef, atol=0.12)
    gaps = np.isnan(data.data[:, :10])
    ours, plain = (i.transform(data.data)[:, :10][gaps] for i in (inflated, default))
    truth = data.complete[gaps]
    assert poisson_deviance(truth, ours) < 0.95 * poisson_deviance(truth, plain)
    assert ours.sum() == pytest.approx(truth.sum(), rel=0.1)


def test_latent_scores_lie_on_ordered_orthogonal_axes():
    X = make_counts(80, 10, q=3, random_state=0).data
    imputer = PLNPCAImputer(3).fit(X)
    covariance = np.cov(imputer.latent(X).T, ddof=0)
    assert_allclose(covariance, np.diag(imputer.explained_variance_), atol=1e-8)
    assert_allclose(imputer.components_ @ imputer.components_.T, np.eye(3), atol=1e-12)
    assert (np.diff(imputer.explained_variance_) < 0).all()


def test_fills_and_estimates_do_not_depend_on_the_seed():
    X = make_counts(60, 8, dispersion=2, random_state=0).data
    first, second = (PLNPCAImputer(random_state=seed).fit(X) for seed in (0, 1))
    assert_array_equal(first.transform(X), second.transform(X))
    assert_array_equal(first.totals(X)[:, 0], second.totals(X)[:, 0])
    assert_array_equal(first.intercept_se_, second.intercept_se_)


def test_a_larger_alpha_shrinks_the_loadings():
    X = make_counts(40, 8, random_state=0).data
    norms = [np.linalg.norm(PLNPCAImputer(2, alpha=a).fit(X).loadings_) for a in (0, 10, 1000)]
    assert norms[0] > norms[1] > norms[2]


def test_set_output_keeps_the_labels():
    X = pd.DataFrame(make_counts(20, 3, random_state=0).data, list("abcdefghijklmnopqrst"))
    X.columns = ["2001", "2002", "2003"]
    imputer = PLNPCAImputer(1).set_output(transform="pandas")
    filled = imputer.fit_transform(X)
    assert filled.index.equals(X.index)
    assert list(filled) == list(imputer.count_names_) == list(X)
    assert_allclose(filled, X.fillna(pd.DataFrame(imputer.expected_counts(X), X.index, list(X))))


def test_warns_when_the_rounds_run_out():
    with pytest.warns(ConvergenceWarning, match="max_iter"):
        imputer = PLNPCAImputer(2, max_iter=1).fit(make_counts(random_state=0).data)
    assert not imputer.converged_


def test_verbose_shows_progress_and_the_default_is_silent(capsys):
    X = make_counts(20, 3, random_state=0).data
    PLNPCAImputer().fit_transform(X)
    assert capsys.readouterr() == ("", "")
    PLNPCAImputer(verbose=True).fit_transform(X)
    shown = capsys.readouterr().err
    assert all(words in shown for words in ["Fitting", "rounds", "blocks"])


@pytest.mark.parametrize(
    "setting", [{"q": 0}, {"q": "best"}, {"q": 13}, {"alpha": -1}, {"tol": -1}, {"max_iter": 0}]
)
def test_a_bad_setting_is_named(setting):
    with pytest.raises(ValueError, match=f"^(The ')?{next(iter(setting))}"):
        PLNPCAImputer(**setting).fit(make_counts(random_state=0).data)


def test_refuses_at_once_what_memory_cannot_hold():
    with pytest.raises(MemoryError, match=r"GB of memory.*Lower q"):
        PLNPCAImputer(5000).fit(np.ones((2, 5000)))
    X = make_counts(random_state=0).data
    with pytest.raises(MemoryError, match=r"GB of memory.*n_draws"):
        PLNPCAImputer(1).fit(X).sample(X, 10**10)
