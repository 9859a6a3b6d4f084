"""The multi-species indicator."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from ._series import Series
from ._totals import TimeTotals


def indicator(totals: Mapping[Any, Any], base: Any = None) -> TimeTotals:
    """Combine species into the geometric mean of their indices.

    Each step from one time to the next is the mean log change of the species that span it, so a
    species that starts late or stops early causes no jump. No total counts for less than 1% of the
    species' mean total, nor for less than half an individual where the counts are known. The
    species' errors are taken as independent, and the choice of species as fixed.

    Parameters
    ----------
    totals : mapping of species to TimeTotals
        Or to fitted models, as from :func:`fit_species`.
    base : time or list of times, optional
        Where the indicator is 1. By default, the first time at which anything was counted.

    Returns
    -------
    TimeTotals

    Examples
    --------
    >>> import numpy as np
    >>> lark = TimeTotals([2020, 2021, 2022], [400, 200, 100], 25 * np.eye(3))
    >>> wren = TimeTotals([2021, 2022], [50, 100], 25 * np.eye(2))
    >>> indicator({"lark": lark, "wren": wren}).estimate
    array([1. , 0.5, 0.5])
    """
    species = _read_species(totals)
    times = np.unique(np.concatenate([series.times for series in species]))
    spans = np.array([(s.times[0] <= times[:-1]) & (times[1:] <= s.times[-1]) for s in species])
    for step in np.flatnonzero(~spans.any(axis=0))[:1]:
        raise ValueError(
            f"No species has totals on both sides of the step from {times[step]:g} to "
            f"{times[step + 1]:g}, so the times before and after cannot be compared."
        )
    logs, covariance = np.zeros(len(times)), np.zeros((len(times), len(times)))
    summing = np.tri(len(times), len(times) - 1, -1) / spans.sum(axis=0)
    for series in species:
        # Interpolation is flat beyond a species' own times, where it so has no part in a step.
        at_times = [np.interp(times, series.times, unit) for unit in np.eye(len(series.times))]
        operator = summing @ np.diff(at_times).T
        own_logs, own_covariance = series.logs()
        logs += operator @ own_logs
        covariance += operator @ own_covariance @ operator.T

    visited = np.isin(times, np.concatenate([s.times[s.visited] for s in species]))
    seen = np.isin(times, np.concatenate([s.times[s.seen] for s in species]))
    index, freedom = np.exp(logs), min(series.freedom for series in species)
    chain = Series(
        times, index, covariance * np.outer(index, index), visited, seen, freedom=freedom
    )
    return TimeTotals._of(chain.relative_to(TimeTotals._of(chain)._find_base(base)))


def _read_species(totals: Mapping[Any, Any]) -> list[Series]:
    if not isinstance(totals, Mapping):
        raise TypeError(f"totals must map species to TimeTotals, not be a {type(totals).__name__}.")
    if not totals:
        raise ValueError("totals is empty. An indicator needs at least one species.")
    species = []
    for name, value in totals.items():
        found = getattr(value, "totals_", value)
        if not isinstance(found, TimeTotals):
            raise TypeError(
                f"totals[{name!r}] is a {type(value).__name__}, where a TimeTotals or a fitted "
                "SurveyModel is expected."
            )
        if not found._series.seen.any():
            raise ValueError(f"{name!r} was never counted, so it has no index. Leave it out.")
        species.append(found._series.span())
    return species
