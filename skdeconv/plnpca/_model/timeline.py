"""When each column was counted, and what that makes two columns have in common."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from ..._core.types import Array

_REACHES_IN_YEAR = 4  # a seasonal pattern forgets over a quarter of the seasons
_NEIGHBOURHOODS = 6  # in the span of a survey


@dataclass(frozen=True, eq=False)
class Timeline:
    """Times are in median steps, about the mean time of the counted cells.

    With seasons, several columns share a time. Arrays keep the table's own column order.
    """

    times: Array  # (T,): the distinct times, increasing
    steps: Array  # (p,): the position of each column's time among them
    seasons: Array  # (S,): the distinct seasons, increasing, as shares of the surveyed year
    season_steps: Array  # (p,)
    # Columns that nobody counted must change nothing, so these leave them out.
    span: float
    counted_share: float  # of the columns

    @classmethod
    def of(cls, times: Array, seasons: Array | None, counted: Array) -> "Timeline":
        """``counted`` is the weight of each column's counted cells."""
        centred = times - np.average(times, weights=counted)
        distinct, steps = np.unique(centred, return_inverse=True)
        unit = np.median(np.diff(distinct)) if len(distinct) > 1 else 1.0
        places, season_steps = np.unique(
            np.zeros(len(times)) if seasons is None else seasons, return_inverse=True
        )
        year = np.ptp(places) * len(places) / max(len(places) - 1, 1) or 1.0
        span = max(np.ptp(centred[counted > 0]) / unit, 1.0)
        share = float(np.mean(counted > 0))
        return cls(distinct / unit, steps, places / year, season_steps, span, share)

    @property
    def has_seasons(self) -> bool:
        return len(self.seasons) > 1

    @cached_property
    def order(self) -> Array:
        """(p,): the columns from first to last."""
        return np.argsort(self.steps, kind="stable")

    @cached_property
    def column_times(self) -> Array:
        return self.times[self.steps]

    @cached_property
    def lags(self) -> Array:
        """(p, p): the time between two columns."""
        return np.abs(self.column_times[:, None] - self.column_times)

    @cached_property
    def nearness(self) -> Array:
        """(p, p): how much a count weighs in its site's level at another time."""
        return np.exp(-_NEIGHBOURHOODS * self.lags / self.span)

    @cached_property
    def membership(self) -> Array:
        """(p, T): one where a column belongs to a time."""
        return np.eye(len(self.times))[self.steps]

    @cached_property
    def season_root(self) -> Array:
        """(p, S): a root of the correlation of a pattern that is smooth over the seasons."""
        lags = np.abs(self.seasons[:, None] - self.seasons)
        return np.linalg.cholesky(np.exp(-_REACHES_IN_YEAR * lags))[self.season_steps]
