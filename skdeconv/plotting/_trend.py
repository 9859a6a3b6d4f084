"""Pictures of a population's index and trend."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike

from .._core.types import Table
from ..plnpca.imputer import PLNPCAImputer
from ..trends import TimeTotals
from ._display import (
    GREY,
    ORANGE,
    Axes,
    Display,
    point_styles,
    side_legend,
    time_axis,
    top_legend,
)

_SERIES = "index"  # marks each series' points, so that a later one can take the next colour


@dataclass(eq=False)
class TrendDisplay(Display):
    """A population's index, with a smooth line and its band, and the class of its trend.

    The legend gives the trend as the change in one unit of time, which for dates is a year.
    Several series get their own colours, whether they come in a mapping or are drawn in turn on
    the same axes.

    Parameters
    ----------
    totals : TimeTotals, or a mapping of names to TimeTotals
    base : time or list of times, optional
        Where the index is 1. By default, the first time at which anything was counted.
    start, stop : time, optional
        The stretch that the trend is fitted to. By default, all times.
    level : float, default=0.95
        Of the band, and of the trend's class.
    smooth : bool, default=True
        Whether the line and the band are those of :meth:`~skdeconv.trends.TimeTotals.smooth`, on
        the scale of the points. If not, they are the index's own.
    name : str, optional
        What the legend calls a single series.

    Examples
    --------
    >>> import numpy as np
    >>> from skdeconv.trends import TimeTotals
    >>> totals = TimeTotals(range(2020, 2025), [500, 470, 400, 380, 330], 100 * np.eye(5))
    >>> display = TrendDisplay(totals, base=2020).plot()
    """

    totals: TimeTotals | Mapping[Any, TimeTotals]
    base: Any = None
    start: Any = None
    stop: Any = None
    level: float = 0.95
    smooth: bool = True
    name: str | None = None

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
        smooth: bool = True,
        name: str | None = None,
        ax: Axes = None,
    ) -> Self:
        """Draw the index of a table of sites by times.

        Parameters
        ----------
        imputer, X, weights
            As for :meth:`TimeTotals.from_estimator <skdeconv.trends.TimeTotals.from_estimator>`.
        base, start, stop, level, smooth, name
            As for the class.
        ax : matplotlib Axes, optional

        Returns
        -------
        TrendDisplay
        """
        totals = TimeTotals.from_estimator(imputer, X, weights=weights)
        return cls(totals, base, start, stop, level, smooth, name).plot(ax)

    def _draw(self, ax: Axes) -> None:
        named = self.totals if isinstance(self.totals, Mapping) else {self.name: self.totals}
        n_before = sum(line.get_gid() == _SERIES for line in ax.lines)
        styles = point_styles(n_before + len(named))[n_before:]
        is_alone = not n_before and list(named) == [None]
        for (name, totals), style in zip(named.items(), styles, strict=True):
            self._draw_series(ax, getattr(totals, "totals_", totals), name, style, is_alone)
        if not n_before:
            ax.axhline(1, color=GREY, linewidth=0.5, zorder=0)
        ax.set(ylabel="Index", ylim=(0, 1.05 * ax.dataLim.y1))
        time_axis(ax)
        (top_legend if len(ax.get_legend_handles_labels()[1]) < 5 else side_legend)(ax)

    def _draw_series(
        self, ax: Axes, totals: TimeTotals, name: Any, style: dict[str, str], is_alone: bool
    ) -> None:
        index = curve = totals.index(self.base, self.level)
        if self.smooth:
            unit = totals.estimate[totals._find_base(self.base)].mean()
            curve = (totals.smooth() / unit).interval(self.level)
        trend = totals.trend(self.start, self.stop, self.level)
        verdict = f"{trend.category}: {np.expm1(trend.slope):+.1%}"
        verdict = verdict.capitalize() if name is None else f"{name}, {verdict}"

        label = "Index" if is_alone else verdict
        ax.plot(index.time, index.estimate, ls="", markersize=4, label=label, gid=_SERIES, **style)
        ax.plot(curve.time, curve.estimate, color=style["color"])
        label = f"{100 * self.level:g}% interval" if is_alone else None
        band = {"color": style["color"], "alpha": 0.2, "linewidth": 0, "label": label}
        ax.fill_between(curve.time, curve.lower, curve.upper, **band)
        if is_alone:
            stretch = totals._stretch(self.start, self.stop)
            times, fitted = stretch.times, index.estimate[np.isin(index.time, stretch.times)]
            grid = np.linspace(times[0], times[-1])
            # The line is as high as the points on average, which holds with zeros too.
            top = times[-1] if trend.slope > 0 else times[0]
            height = fitted.sum() / np.exp(trend.slope * (times - top)).sum()
            ax.plot(
                grid, height * np.exp(trend.slope * (grid - top)), "--", c=ORANGE, label=verdict
            )
