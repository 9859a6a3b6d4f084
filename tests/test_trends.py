"""Indices, slopes and change points, against TRIM's results and against simulations."""

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
from numpy.testing import assert_allclose, assert_array_equal

from skdeconv.trends import TimeTotals

# The totals that TRIM 3.61 reports for its skylark example, and their covariance, rounded.
YEARS = np.arange(1984, 1992)
TOTALS = np.array([511, 372, 424, 427, 470, 519, 559, 602])
COVARIANCE = np.array(
    [
        [1862, 276, 189, 148, 110, 70, 24, -40],
        [276, 643, 394, 285, 192, 92, -17, -173],
        [189, 394, 597, 289, 172, 108, 52, -21],
        [148, 285, 289, 594, 278, 169, 128, 98],
        [110, 192, 172, 278, 627, 309, 233, 240],
        [70, 92, 108, 169, 309, 717, 421, 420],
        [24, -17, 52, 128, 233, 421, 887, 715],
        [-40, -173, -21, 98, 240, 420, 715, 1274],
    ]
)
SKYLARK = TimeTotals(YEARS, TOTALS, COVARIANCE)


def with_log_errors(times, logs, covariance):
    return TimeTotals(times, np.exp(logs), covariance * np.exp(logs[:, None] + logs))


def test_the_slope_and_its_class_are_trims():
    trend = SKYLARK.trend()
    assert (trend.slope, trend.se) == pytest.approx((0.0463, 0.0135), abs=1e-4)
    assert trend.category == "moderate increase"
    assert trend.upper - trend.slope == pytest.approx(2.447 * trend.se, rel=1e-3)  # t with 6 df


def test_the_index_is_trims():
    index = pd.DataFrame(SKYLARK.index()).set_index("time")
    assert_allclose(index.loc[1984], [1, 0, 1, 1])
    assert_allclose(index.estimate[[1985, 1991]], [0.728, 1.178], atol=1e-3)
    assert_allclose(index.se[[1985, 1991]], [0.069, 0.123], atol=1e-3)


def test_the_one_change_point_is_trims():
    assert SKYLARK.change_points().tolist() == [1985]
    after = SKYLARK.trend(start=1985)
    assert (after.slope, after.se) == pytest.approx((0.0800, 0.0164), abs=3e-3)


def test_a_stretch_is_least_squares_at_any_spacing():
    times, rng = np.array([0, 1, 2.5, 3, 7, 8, 12]), np.random.default_rng(0)
    logs = rng.normal(5, 0.1, 7)
    ols = sm.OLS(logs[1:6], sm.add_constant(times[1:6])).fit()
    trend = with_log_errors(times, logs, ols.scale * np.eye(7)).trend(1, 9, level=0.9)
    assert_allclose([trend.slope, trend.se], [ols.params[1], ols.bse[1]])
    assert_allclose(
        [trend.lower, trend.upper, trend.pvalue], [*ols.conf_int(0.1)[1], ols.pvalues[1]]
    )


def test_errors_and_bounds_are_those_of_drawn_totals():
    draws = np.random.default_rng(0).multivariate_normal(TOTALS, COVARIANCE, 20_000)
    indices = draws / draws[:, 1:4].mean(axis=1, keepdims=True)
    for ours, drawn in (
        (SKYLARK.interval(0.9), draws),
        (SKYLARK.index([1985, 1986, 1987], 0.9), indices),
    ):
        assert_allclose(ours.se, drawn.std(axis=0), rtol=0.03)
        assert_allclose([ours.lower, ours.upper], np.quantile(drawn, [0.05, 0.95], 0), rtol=0.01)


def test_bounds_of_a_rare_species_stay_positive_and_in_reach():
    bounds = TimeTotals([1, 2, 3], [0, 0.01, 2], np.diag([0.25, 0.25, 4])).interval()
    assert (bounds.lower >= 0).all()
    assert (bounds.lower <= bounds.estimate).all()
    assert_allclose(bounds.upper, [0.98, 0.99, 7.38], atol=0.01)


@pytest.mark.parametrize(
    ("slope", "noise", "category"),
    [
        (0.08, 0.02, "strong increase"),
        (0.03, 0.02, "moderate increase"),
        (0.0, 0.02, "stable"),
        (0.0, 0.0, "stable"),
        (0.02, 0.5, "uncertain"),
        (-0.03, 0.02, "moderate decrease"),
        (-0.08, 0.02, "strong decrease"),
    ],
)
def test_every_class(slope, noise, category):
    totals = with_log_errors(range(10), 5 + slope * np.arange(10), noise**2 * np.eye(10))
    assert totals.trend().category == category
    assert totals.change_points().size == 0


@pytest.mark.parametrize("p", [6, 12, 40])
def test_change_points_are_rare_on_a_line_and_found_at_a_bend(p):
    times, rng = np.arange(p), np.random.default_rng(0)
    covariance = 0.05**2 * 0.4 ** np.abs(times[:, None] - times)
    noises = rng.multivariate_normal(np.zeros(p), covariance, 200)
    on_line = [with_log_errors(times, e - 0.02 * times, covariance).change_points() for e in noises]
    assert np.mean([found.size > 0 for found in on_line]) <= 0.1
    bent = -0.2 * np.abs(times - p // 2)
    at_bend = [with_log_errors(times, e + bent, covariance).change_points() for e in noises]
    assert np.mean([found.tolist() == [p // 2] for found in at_bend]) >= 0.8


def test_strata_add_up_in_any_order_of_times():
    backwards = TimeTotals(YEARS[::-1].astype(str), TOTALS[::-1], COVARIANCE[::-1, ::-1])
    both = SKYLARK + backwards
    assert_array_equal(both.estimate, 2 * TOTALS)
    assert both.trend().se == pytest.approx(SKYLARK.trend().se / np.sqrt(2))
    assert_array_equal(sum([SKYLARK] * 3).covariance, 3 * COVARIANCE)
    with pytest.raises(ValueError, match="Only one of the two has totals for 1984, 1992"):
        SKYLARK + TimeTotals(YEARS + 1, TOTALS, COVARIANCE)


def test_dates_name_a_base_and_a_stretch():
    dated = TimeTotals(pd.date_range("1984", periods=8, freq="YS"), TOTALS, COVARIANCE)
    assert_allclose(dated.index("1986-01-01").se, SKYLARK.index(1986).se)
    assert dated.trend(pd.Timestamp("1984-06-01")) == SKYLARK.trend(1985)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: SKYLARK.index(1980), "base has 1980, which is not among the times"),
        (lambda: SKYLARK.index([]), "base is empty"),
        (lambda: SKYLARK.index(level=95), "'level' parameter"),
        (lambda: SKYLARK.trend(1990), "at least 3 times, but there are 2 from 1990 to 1991"),
        (lambda: SKYLARK.trend(1990, 1985), "at least 3 times"),
        (lambda: TimeTotals([1, 2, 3], [4, 0, 5], np.eye(3)).trend(), "total is 0 at 2"),
        (lambda: TimeTotals([1, 2], [0, 5], np.eye(2)).index(), "base time is 0"),
        (lambda: TimeTotals([1, 2], [4, np.nan], np.eye(2)), "estimate is nan at 2"),
        (lambda: TimeTotals([1, 2], [4, 5], [1, 1]), r"covariance \(2, 2\)"),
        (lambda: TimeTotals([1, 2], [4, 5], [[1, 2], [2, 1]]), "positive semi-definite"),
        (lambda: TimeTotals([1, 1], [4, 5], np.eye(2)), "time 1 is repeated"),
    ],
)
def test_a_bad_request_is_named(call, message):
    with pytest.raises(ValueError, match=message):
        call()
