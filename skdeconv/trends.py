"""Indices, trends and change points of a population, as monitoring schemes report them."""

from collections.abc import Iterable
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike
from scipy import stats
from sklearn.utils import Bunch
from sklearn.utils.validation import check_is_fitted

from ._core.messages import listing
from ._core.times import read_times
from ._core.types import Array, Table
from ._core.validation import LEVEL, validated
from .plnpca.imputer import PLNPCAImputer

__all__ = ["TimeTotals"]

_STRONG_CHANGE = 0.05  # a year, where TRIM's trend classes part moderate from strong
_ROUNDING = 1e-4  # of a covariance that was copied from another program's output
_SHAPES_AT_A_TIME = 3  # that noise can mimic: a bend, a step of two bends, and a spike of three


class TimeTotals:
    """A population's totals over time, with the covariance of their errors.

    Make one with :meth:`from_estimator`, or from the results of another program. Add two for
    independent strata or regions, as in ``north + south`` or ``sum(regions)``.

    Parameters
    ----------
    times : sequence of p numbers or dates
    estimate : array-like of shape (p,)
        The total at each time.
    covariance : array-like of shape (p, p)
        Of the totals' errors.

    Attributes
    ----------
    times, estimate, covariance : ndarray
        The same, in order of time. Dates are in years: 2 July 2020 is 2020.5.

    Examples
    --------
    >>> import numpy as np
    >>> totals = TimeTotals(range(2020, 2025), [500, 470, 400, 380, 330], 100 * np.eye(5))
    >>> totals.index(base=2020).estimate
    array([1.  , 0.94, 0.8 , 0.76, 0.66])
    >>> totals.trend().category
    'strong decrease'
    """

    def __init__(self, times: Iterable[Any], estimate: ArrayLike, covariance: ArrayLike) -> None:
        times = read_times(times, lambda position: f"total {position}")
        estimate, covariance = np.asarray(estimate, float), np.asarray(covariance, float)
        _check_totals(times, estimate, covariance)
        order = np.argsort(times)
        self.times = times[order].astype(float if (times % 1).any() else int)
        self.estimate, self.covariance = estimate[order], covariance[np.ix_(order, order)]

    @classmethod
    def from_estimator(
        cls, imputer: PLNPCAImputer, X: Table, *, weights: ArrayLike | None = None
    ) -> Self:
        """Sum a survey over its sites, with each gap filled by an imputer.

        The errors describe the population. They include the noise of the observed counts, so a
        table without gaps has error bars too.

        Parameters
        ----------
        imputer : PLNPCAImputer
            Fitted with ``times``.
        X : array, sparse matrix, DataFrame or AnnData of shape (n, n_features)
            The sites to sum, with the columns of ``fit``.
        weights : array-like of shape (n,), optional
            What each site's counts are multiplied by, such as the number of sites it stands for.

        Returns
        -------
        TimeTotals
        """
        check_is_fitted(imputer)
        if imputer.times_ is None:
            raise ValueError(
                "The imputer was fitted without times. Fit PLNPCAImputer(times='columns') if the "
                "count columns' labels are years or dates, or pass the times themselves."
            )
        return cls(imputer.times_, *imputer._population_totals(imputer._read_to_sum(X, weights)))

    @validated(level=[LEVEL])
    def interval(self, level: float = 0.95) -> Bunch:
        """Bound each total.

        Parameters
        ----------
        level : float, default=0.95
            The probability that an interval holds its total.

        Returns
        -------
        Bunch of arrays of shape (p,), which ``pandas.DataFrame`` accepts
            ``time``, ``estimate``, its standard error ``se``, ``lower`` and ``upper``.
        """
        return self._report(self.estimate, np.diag(self.covariance), level)

    @validated(level=[LEVEL])
    def index(self, base: Any = None, level: float = 0.95) -> Bunch:
        """Divide each total by that of a base time, or by the mean total of a base period.

        Parameters
        ----------
        base : time or list of times, optional
            By default, the first time.
        level : float, default=0.95
            The probability that an interval holds its index.

        Returns
        -------
        Bunch of arrays of shape (p,), which ``pandas.DataFrame`` accepts
            As from :meth:`interval`. At a single base time the index is 1, with no error.
        """
        in_base = self._find_base(base)
        shares = in_base / in_base.sum()
        unit = shares @ self.estimate
        if not unit:
            raise ValueError("The total at the base time is 0. Choose another base, or several.")
        index = self.estimate / unit
        jacobian = (np.eye(len(index)) - np.outer(index, shares)) / unit
        return self._report(index, (jacobian @ self.covariance * jacobian).sum(axis=1), level)

    @validated(level=[LEVEL])
    def trend(self, start: Any = None, stop: Any = None, level: float = 0.95) -> Bunch:
        """Fit a straight line to the log totals, and name the class of its slope.

        Parameters
        ----------
        start, stop : time, optional
            The first and the last time of the stretch, both included. By default, all times.
        level : float, default=0.95
            Of the interval, and so of the class.

        Returns
        -------
        Bunch
            - ``slope``: the change of the log total in one unit of time. The total is multiplied
              by ``exp(slope)`` each year, if the times are years or dates.
            - ``se``, ``lower``, ``upper``: the slope's standard error and interval.
            - ``pvalue``: of the test that the slope is 0.
            - ``category``: "strong increase", "moderate increase", "stable", "uncertain",
              "moderate decrease" or "strong decrease".
        """
        inside = self._stretch(start, stop)
        logs, covariance = self._logs(inside)
        centred = self.times[inside] - self.times[inside].mean()
        operator = centred / (centred @ centred)
        slope, se = operator @ logs, np.sqrt(max(operator @ covariance @ operator, 0))
        student = stats.t(len(logs) - 2)
        reach = student.ppf((1 + level) / 2) * se
        return Bunch(
            slope=float(slope),
            se=float(se),
            lower=float(slope - reach),
            upper=float(slope + reach),
            pvalue=float(2 * student.sf(_wald(slope, se**2))),
            category=_category(np.exp(slope - reach), np.exp(slope + reach)),
        )

    @validated(level=[LEVEL])
    def change_points(self, level: float = 0.95) -> Array:
        """Find the times at which the slope of the log totals changes.

        A broken line starts with a bend at every inner time. The least significant bend is then
        dropped, and the line fitted again, until all that are left pass a Wald test.

        Parameters
        ----------
        level : float, default=0.95
            About the probability that a population with one steady slope gets no change point.
            The tests are corrected for the number of times.

        Returns
        -------
        ndarray of shape (n_change_points,)
            Pass two neighbours to :meth:`trend` for the slope between them.
        """
        logs, covariance = self._logs(self._stretch(None, None))
        elapsed = (self.times - self.times[0]) / np.ptp(self.times)
        # The level, the first slope, and a change of slope at each inner time.
        line = np.column_stack([np.ones(len(logs)), np.maximum(elapsed[:, None] - elapsed[:-1], 0)])
        operator = np.linalg.inv(line)
        terms, errors, gram = operator @ logs, operator @ covariance, operator @ operator.T
        bends = list(range(2, len(logs)))
        needed = stats.norm.isf((1 - level) / 2 / (_SHAPES_AT_A_TIME * len(bends)))
        while bends:
            scores = _wald(terms[bends], (errors[bends] * operator[bends]).sum(axis=1))
            if scores.min() > needed:
                break
            # Least squares without one term is a rank-one update of least squares with it.
            weakest = bends.pop(scores.argmin())
            shift = gram[weakest] / gram[weakest, weakest]
            for values in terms, errors, operator, gram:
                values -= np.multiply.outer(shift, values[weakest])
        return self.times[np.array(bends, int) - 1]

    def __add__(self, other: "TimeTotals") -> Self:
        if not isinstance(other, TimeTotals):
            return NotImplemented
        if len(unshared := np.setxor1d(self.times, other.times)):
            raise ValueError(
                f"Only one of the two has totals for {listing(unshared)}. Give both tables the "
                "same columns, with NaN for a time that was not surveyed."
            )
        estimate, covariance = self.estimate + other.estimate, self.covariance + other.covariance
        return type(self)(self.times, estimate, covariance)

    def __radd__(self, other: int) -> Self:
        return self if other == 0 else NotImplemented  # sum() starts from 0

    def __repr__(self) -> str:
        return f"<TimeTotals at {len(self.times)} times, {self.times[0]:g} to {self.times[-1]:g}>"

    def _report(self, estimate: Array, variance: Array, level: float) -> Bunch:
        """The bounds are a gamma distribution's: near the normal's, but never below zero."""
        se, tail = np.sqrt(np.maximum(variance, 0)), (1 - level) / 2
        with np.errstate(divide="ignore", invalid="ignore"):
            gamma = stats.gamma((estimate / se) ** 2, scale=se**2 / estimate)
            # The gamma is NaN if either is 0, and its upper bound collapses if se is far larger.
            lower = np.fmin(gamma.ppf(tail), estimate)
            upper = np.fmax(gamma.isf(tail), estimate + stats.norm.isf(tail) * se)
        return Bunch(
            time=self.times.copy(), estimate=estimate.copy(), se=se, lower=lower, upper=upper
        )

    def _find_base(self, base: Any) -> Array:
        if base is None:
            return self.times == self.times[0]
        is_period = isinstance(base, Iterable) and not isinstance(base, str)
        given = list(base) if is_period else [base]
        wanted = read_times(given, lambda _: "base")
        if absent := [time for time, at in zip(given, wanted, strict=True) if at not in self.times]:
            raise ValueError(
                f"base has {listing(absent)}, which is not among the times of the totals: "
                f"{listing(self.times, 12)}."
            )
        if not given:
            raise ValueError("base is empty. Give one time, or a list of times.")
        return np.isin(self.times, wanted)

    def _stretch(self, start: Any, stop: Any) -> Array:
        first = self.times[0] if start is None else read_times([start], lambda _: "start")[0]
        last = self.times[-1] if stop is None else read_times([stop], lambda _: "stop")[0]
        inside = (first <= self.times) & (self.times <= last)
        if inside.sum() < 3:
            raise ValueError(
                f"A slope with an error needs at least 3 times, but there are {inside.sum()} from "
                f"{first:g} to {last:g}. The totals run from {self.times[0]:g} to "
                f"{self.times[-1]:g}."
            )
        return inside

    def _logs(self, inside: Array) -> tuple[Array, Array]:
        """Some log totals, and their covariance by the delta method."""
        totals = self.estimate[inside]
        if not totals.all():
            raise ValueError(
                f"The total is 0 at {listing(self.times[inside][totals == 0])}, and a trend is "
                "fitted to the log totals. Use times at which some were counted."
            )
        return np.log(totals), self.covariance[np.ix_(inside, inside)] / np.outer(totals, totals)


def _check_totals(times: Array, estimate: Array, covariance: Array) -> None:
    p = len(times)
    if not p or estimate.shape != (p,) or covariance.shape != (p, p):
        raise ValueError(
            f"For {p} times, estimate needs the shape ({p},) and covariance ({p}, {p}), not "
            f"{estimate.shape} and {covariance.shape}. For independent errors, pass np.diag(se**2)."
        )
    for j in np.flatnonzero(~np.isfinite(estimate) | (estimate < 0))[:1]:
        raise ValueError(f"estimate is {estimate[j]} at {times[j]:g}. A total is 0 or more.")
    slack = _ROUNDING * np.abs(covariance).max()
    is_symmetric = np.isfinite(slack) and np.abs(covariance - covariance.T).max() <= slack
    if not is_symmetric or np.linalg.eigvalsh(covariance)[0] < -p * slack:
        raise ValueError("covariance must be finite, symmetric and positive semi-definite.")


def _wald(estimate: Array, variance: Array) -> Array:
    """An estimate's size in standard errors. Where there is no error, rounding error stands in."""
    return np.abs(estimate) / np.sqrt(np.maximum(variance, np.finfo(float).eps))


def _category(lower: float, upper: float) -> str:
    """TRIM's class, from the interval of the factor by which the total changes in a year."""
    classes = {
        "strong increase": lower > 1 + _STRONG_CHANGE,
        "strong decrease": upper < 1 - _STRONG_CHANGE,
        "moderate increase": lower > 1,
        "moderate decrease": upper < 1,
        "stable": lower > 1 - _STRONG_CHANGE and upper < 1 + _STRONG_CHANGE,
    }
    return next((name for name, holds in classes.items() if holds), "uncertain")
