import numpy as np
import pytest
import statsmodels.api as sm
from numpy.testing import assert_allclose, assert_array_equal

from skdeconv import PLNPCAImputer
from skdeconv.datasets import make_counts


def inside(bounds, truth):
    return (bounds[0] <= truth) & (truth <= bounds[1])


@pytest.fixture(scope="module")
def fitted():
    X = make_counts(60, 8, dispersion=5, missing=0.4, random_state=0).data
    return PLNPCAImputer(2, random_state=0).fit(X), X


def test_ninety_percent_intervals_cover_cells_totals_and_coefficients():
    cells, totals, coefs = [], [], []
    for seed in range(40):
        data = make_counts(n_covariates=1, dispersion=3, missing=0.4, random_state=seed)
        X = data.data
        imputer = PLNPCAImputer(2, covariates=data.covariates, random_state=0).fit(X)
        covered = inside(imputer.predict_interval(X, 0.9, n_draws=200), data.complete)
        cells.extend(covered[np.isnan(X[:, :12])])
        totals.extend(inside(imputer.totals(X, 0.9, n_draws=300).T[1:], data.complete.sum(axis=0)))
        coefs.extend(inside(imputer.confidence_intervals(0.9).coef, data.coef))
    assert 0.88 <= np.mean(cells) <= 0.96
    assert 0.85 <= np.mean(totals) <= 0.95
    assert 0.85 <= np.mean(coefs) <= 0.95


@pytest.mark.parametrize("kind", ["cell", "site", "year"])
def test_a_cell_coefficients_error_matches_its_spread_over_tables(kind):
    shape, scores = {"cell": (60, 10), "site": (60, 1), "year": (1, 10)}[kind], []
    for seed in range(40):
        rng = np.random.default_rng(seed)
        x = rng.normal(size=shape) + np.zeros((60, 10))
        log_rate = 2 + 0.3 * x + rng.normal(0, 0.7, (60, 1)) + rng.normal(0, 0.3, 10)
        counts = rng.poisson(np.exp(log_rate) * rng.gamma(5, 1 / 5, x.shape))
        imputer = PLNPCAImputer(1, cell_covariates={"x": range(10, 20)}).fit(np.hstack([counts, x]))
        scores.append((imputer.cell_coef_[0] - 0.3) / imputer.cell_coef_se_[0])
    assert 0.7 < np.sqrt(np.mean(np.square(scores))) < 1.35


def test_without_latent_structure_the_errors_are_statsmodels_sandwich():
    rng = np.random.default_rng(0)
    x = rng.normal(3, 2, 1000)
    counts = rng.binomial(np.round(np.exp(2 + 0.2 * x)).astype(int)[:, None], [0.5, 0.7])
    imputer = PLNPCAImputer(1, covariates=2, fit_dispersion=False, alpha=0, tol=1e-9)
    imputer.fit(np.column_stack([counts, x]))
    for j, y in enumerate(counts.T):
        glm = sm.GLM(y, sm.add_constant(x), family=sm.families.Poisson()).fit(cov_type="HC0")
        assert_allclose([imputer.intercept_se_[j], imputer.coef_se_[j, 0]], glm.bse, rtol=0.02)


def test_draws_are_whole_numbers_in_the_gaps_only(fitted):
    imputer, X = fitted
    draws, gaps = imputer.sample(X, 2000), np.isnan(X)
    assert draws.shape == (2000, 60, 8)
    assert (draws[:, ~gaps] == X[~gaps]).all()
    assert (draws % 1 == 0).all()
    assert_allclose(draws.mean(axis=0), imputer.transform(X), rtol=0.2)
    assert_array_equal(imputer.sample(X, 3), draws[:3])


def test_draws_carry_the_correlation_within_a_row(fitted):
    imputer, _ = fitted
    logs = np.log1p(imputer.sample(np.full((1, 8), np.nan), 3000)[:, 0])
    pairs = np.triu_indices(8, 1)
    expected = (imputer.loadings_ @ imputer.loadings_.T)[pairs]
    assert np.corrcoef(np.cov(logs.T)[pairs], expected)[0, 1] > 0.95


def test_parameter_error_does_not_average_out_over_rows(fitted):
    imputer, X = fitted
    widths = []
    for copies in (25, 100):
        estimate, lower, upper = imputer.totals(np.tile(X, (copies, 1)), n_draws=200).T
        widths.append(np.mean((upper - lower) / estimate))
    assert widths[1] > 0.75 * widths[0]  # independent noise alone would halve it


def test_totals_add_up_the_filled_table(fitted):
    imputer, X = fitted
    filled = imputer.transform(X)
    estimate, lower, upper = imputer.totals(X, 0.9).T
    assert_allclose(estimate, filled.sum(axis=0))
    assert ((np.nansum(X, axis=0) <= lower) & (lower < estimate) & (estimate < upper)).all()
    assert_allclose(imputer.totals(filled).T, [estimate] * 3)


def test_an_observed_cell_is_its_own_interval_and_levels_nest(fitted):
    imputer, X = fitted
    narrow, wide = imputer.predict_interval(X, 0.5), imputer.predict_interval(X, 0.99)
    assert all(inside(wide, bound).all() for bound in narrow)
    assert all((bound == X)[~np.isnan(X)].all() for bound in wide)
    with pytest.raises(ValueError, match="level must lie between 0 and 1"):
        imputer.predict_interval(X, 95)
