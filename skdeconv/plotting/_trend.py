"""The picture of a population's index and trend."""

from dataclasses import dataclass
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike

from .._core.types import Table
from ..plnpca.imputer import PLNPCAImputer
from ..trends import TimeTotals
from ._counts import draw_band
from ._display import GREY, ORANGE, Axes, Display, time_axis, top_legend


@dataclass(eq=False)
class TrendDisplay(Display):
    """A population's index with its band, and the fitted trend with its class.

    The legend gives the trend as the change in one unit of time, which for dates is a year.

    Parameters
    ----------
    totals : TimeTotals
    base : time or list of times, optional
        Where the index is 1. By default, the first time.
    start, stop : time, optional
        The stretch that the trend is fitted to. By default, all times.
    level : float, default=0.95
        Of the band, and of the trend's class.

    Examples
    --------
    >>> import numpy as np
    >>> from skdeconv.trends import TimeTotals
    >>> totals = TimeTotals(range(2020, 2025), [500, 470, 400, 380, 330], 100 * np.eye(5))
    >>> display = TrendDisplay(totals, base=2020).plot()
    """

    totals: TimeTotals
    base: Any = None
    start: Any = None
    stop: Any = None
    level: float = 0.95

    @classmethod
    def from_estimator(
        cls,
        imputer: PLNPCAImputer,
        X: Table,
        *,
        weights: ArrayLike | None = None,
        base: Any = None,
        start: Any = None,
        stop: Any = None,
        level: float = 0.95,
        ax: Axes = None,
    ) -> Self:
        """Draw the index of a survey.

        Parameters
        ----------
        imputer, X, weights
            As for :meth:`TimeTotals.from_estimator <skdeconv.trends.TimeTotals.from_estimator>`.
        base, start, stop, level
            As for the class.
        ax : matplotlib Axes, optional

        Returns
        -------
        TrendDisplay
        """
        totals = TimeTotals.from_estimator(imputer, X, weights=weights)
        return cls(totals, base, start, stop, level).plot(ax)

    def _draw(self, ax: Axes) -> None:
        index = self.totals.index(self.base, self.level)
        trend = self.totals.trend(self.start, self.stop, self.level)
        draw_band(ax, index.time, index.estimate, index.lower, index.upper, "Index", self.level)

        inside = self.totals._stretch(self.start, self.stop)
        times, middle = index.time[inside], np.log(index.estimate[inside]).mean()
        grid = np.linspace(times[0], times[-1])
        line = np.exp(middle + trend.slope * (grid - times.mean()))
        label = f"{trend.category.capitalize()}: {np.expm1(trend.slope):+.1%}"
        ax.plot(grid, line, "--", color=ORANGE, label=label)
        ax.axhline(1, color=GREY, linewidth=0.5, zorder=0)
        ax.set(ylabel="Index", ylim=(0, None))
        time_axis(ax)
        top_legend(ax)
