"""The slope of the log totals, from two lines that agree wherever the totals lie on one.

TRIM's line is least squares on the logs, which one total near zero would dominate. A Poisson
regression takes zeros in its stride, but leans on the years in which the population was large.
Each gives a score for any slope, in standard errors. The estimate, its bounds and its test all
come from one blend of the two scores, so none of them jumps as a total nears zero.
"""

from typing import Any

import numpy as np
from scipy.optimize import brentq
from scipy.special import softmax
from scipy.stats import chi2
from sklearn.utils import Bunch

from .._core.messages import listing
from .._core.types import Array
from ._series import Series

_STRONG_CHANGE = 0.05  # a year, where TRIM's trend classes part moderate from strong
_BLEND = 1, 4  # the line becomes TRIM's as the least total passes these multiples of near zero
_STEEPEST = np.log(100)  # in one step. With counts at one end alone, the best slope is infinite
_MOST_PERSISTENCE = 0.8  # of fluctuations from one time to the next; beyond it they are a trend
_TINY = np.finfo(float).eps ** 2  # stands in for a variance of 0


class Slope:
    """The evidence on the slope of some totals, of which at least one is positive."""

    def __init__(self, series: Series, fluctuations: bool = False) -> None:
        self._step = float(np.median(np.diff(series.times)))
        steps = (series.times - series.times.mean()) / self._step
        share = float(np.interp(series.estimate.min() / series.near_zero, _BLEND, [0, 1]))
        self._lines = [
            (weight, line(steps, series, fluctuations))
            for weight, line in ((share, _LogLine), (1 - share, _PoissonLine))
            if weight
        ]

    def score(self, slope: float) -> float:
        """By how many standard errors the totals rise faster than at this slope."""
        return sum(weight * line.score(slope * self._step) for weight, line in self._lines)

    def at(self, score: float) -> float:
        """The slope that has this score: 0 for the estimate, and a quantile for a bound."""
        limit = 3 * _STEEPEST / self._step  # as good as infinite
        if self.score(-limit) <= score:
            return -limit
        if self.score(limit) >= score:
            return limit
        return brentq(lambda slope: self.score(slope) - score, -limit, limit, xtol=1e-16 * limit)

    @property
    def se(self) -> float:
        return (self.at(-1) - self.at(1)) / 2

    def gradient(self) -> Array:
        """How the estimate moves with each total."""
        precisions = [weight / np.sqrt(line.variance) for weight, line in self._lines]
        gradients = [line.gradient for _, line in self._lines]
        return np.average(gradients, axis=0, weights=precisions) / self._step


def compare_slopes(strata: dict[Any, Series], covariance: Array) -> Bunch:
    """Wald's test that strata share a slope, from their (G, p, G, p) joint covariance."""
    shared = np.all([series.visited for series in strata.values()], axis=0)
    if len(strata) < 2 or shared.sum() < 3:
        raise ValueError(
            "A comparison needs 2 strata or more, and 3 times at which all had a visit. "
            f"{listing(list(strata))} have {shared.sum()}."
        )
    for name in (name for name, series in strata.items() if not series.seen[shared].any()):
        raise ValueError(f"Nothing was counted in {name!r}, so it has no slope to compare.")
    lines = [Slope(series.take(shared)) for series in strata.values()]
    gradients = np.zeros((len(lines), len(shared)))
    gradients[:, shared] = [line.gradient() for line in lines]
    errors = np.einsum("gs,gsht,ht->gh", gradients, covariance, gradients)
    np.fill_diagonal(errors, np.maximum(np.diag(errors), [line.se**2 for line in lines]))
    contrasts = np.diff(np.eye(len(lines)), axis=0)
    gaps = contrasts @ [line.at(0) for line in lines]
    statistic = float(gaps @ np.linalg.solve(contrasts @ errors @ contrasts.T, gaps))
    return Bunch(statistic=statistic, df=len(gaps), pvalue=float(chi2.sf(statistic, len(gaps))))


class _LogLine:
    def __init__(self, steps: Array, series: Series, fluctuations: bool) -> None:
        logs, operator = np.log(series.estimate), steps / (steps @ steps)
        covariance = series.covariance / np.outer(series.estimate, series.estimate)
        self.slope, self.gradient = operator @ logs, operator / series.estimate
        if fluctuations:
            residuals = logs - logs.mean() - self.slope * steps
            covariance += _fluctuations(steps, residuals, covariance, np.ones(len(steps)))
        self.variance = max(operator @ covariance @ operator, _TINY)

    def score(self, slope: float) -> float:
        return (self.slope - slope) / np.sqrt(self.variance)


class _PoissonLine:
    """Its equation says that the mean time of all individuals is the same as under the line."""

    def __init__(self, steps: Array, series: Series, fluctuations: bool) -> None:
        self._steps, whole = steps, series.estimate.sum()
        self._rarity = series.individual / whole  # one over the number of individuals counted
        shares, covariance = series.estimate / whole, series.covariance / whole**2
        earliest, latest = self._moments(-_STEEPEST)[0], self._moments(_STEEPEST)[0]
        self._mean = np.clip(shares @ steps, earliest, latest)
        slope = brentq(lambda slope: self._moments(slope)[0] - self._mean, -_STEEPEST, _STEEPEST)
        if fluctuations:
            fitted = softmax(slope * steps)
            covariance += _fluctuations(steps, shares - fitted, covariance, fitted)
        centred, spread = steps - self._mean, self._moments(slope)[1]
        self._mean_variance = max(centred @ covariance @ centred, _TINY)
        self.gradient = centred / (whole * spread)
        self.variance = self._mean_variance / spread**2

    def score(self, slope: float) -> float:
        mean, spread = self._moments(slope)
        # A few individuals show little noise of their own, but have at least Poisson's.
        return (self._mean - mean) / np.sqrt(max(self._mean_variance, self._rarity * spread))

    def _moments(self, slope: float) -> tuple[float, float]:
        """The mean and the variance of an individual's time, under a line."""
        shares = softmax(slope * self._steps)
        mean = shares @ self._steps
        return mean, shares @ (self._steps - mean) ** 2


def _fluctuations(steps: Array, residuals: Array, covariance: Array, sizes: Array) -> Array:
    """The covariance of an AR(1) process that explains the scatter which the errors do not.

    ``sizes`` are the line's weights, to which each time's swing is proportional.
    """
    p, line = len(steps), np.column_stack([np.ones(len(steps)), steps])
    weighted = sizes[:, None] * line
    off_line = np.eye(p) - weighted @ np.linalg.solve(line.T @ weighted, line.T)
    scatter = residuals @ residuals
    lag_one = residuals[1:] @ residuals[:-1] / max(scatter, _TINY)
    # Residuals about a line look less correlated than they are, by about (2 + 5 rho) / p.
    persistence = np.clip(lag_one + (2 + 5 * lag_one) / p, 0, _MOST_PERSISTENCE)
    shape = np.outer(sizes, sizes) * persistence ** np.abs(steps[:, None] - steps)
    explained, unit = ((off_line @ part * off_line).sum() for part in (covariance, shape))
    return max(scatter - explained, 0) / unit * shape


def category(lower: float, upper: float) -> str:
    """TRIM's class, from the interval of the slope."""
    strong_rise, strong_fall = np.log1p([_STRONG_CHANGE, -_STRONG_CHANGE])
    classes = {
        "strong increase": lower > strong_rise,
        "strong decrease": upper < strong_fall,
        "moderate increase": lower > 0,
        "moderate decrease": upper < 0,
        "stable": lower > strong_fall and upper < strong_rise,
    }
    return next((name for name, holds in classes.items() if holds), "uncertain")
