"""Pictures of estimated cell-type proportions."""

from dataclasses import dataclass
from typing import Self

import numpy as np
from numpy.typing import ArrayLike

from .._core.types import Array, Table
from ..convolution import ConvolutionDeconvolver
from ..convolution._inputs.expression import read_expression, row_names
from ..convolution.scoring import read_proportions
from ._display import COLORS, GREY, Axes, Display, label_ticks, point_styles, side_legend

_HATCHES = ["", "///", "...", "xxx"]  # for more types than colours


@dataclass(eq=False)
class ProportionsDisplay(Display):
    """A stacked bar of cell types for each sample.

    Parameters
    ----------
    proportions : ndarray of shape (n_samples, n_types)
    cell_types : array-like of shape (n_types,)
    samples : array-like of shape (n_samples,), optional

    Examples
    --------
    >>> display = ProportionsDisplay([[0.7, 0.3], [0.4, 0.6]], ["B", "T"]).plot()
    """

    proportions: Array
    cell_types: ArrayLike
    samples: ArrayLike | None = None

    @classmethod
    def from_estimator(cls, model: ConvolutionDeconvolver, X: Table, *, ax: Axes = None) -> Self:
        """Draw ``model.predict(X)``."""
        return cls(model.predict(X), model.cell_types_, row_names(X)).plot(ax)

    def _draw(self, ax: Axes) -> None:
        shares = np.transpose(self.proportions)
        x, bottoms = np.arange(shares.shape[1]), shares.cumsum(axis=0) - shares
        for j, name in enumerate(np.asarray(self.cell_types).astype(str)):
            lap, color = divmod(j, len(COLORS))
            style = {"color": COLORS[color], "hatch": _HATCHES[lap % len(_HATCHES)]}
            edge = {"edgecolor": "white", "linewidth": 0.5 * (len(x) <= 50)}
            ax.bar(x, shares[j], bottom=bottoms[j], label=name, **style, **edge)
        label_ticks(ax.xaxis, x if self.samples is None else self.samples)
        ax.set(xlabel="Sample", ylabel="Proportion", ylim=(0, 1))
        side_legend(ax, reverse=True)


@dataclass(eq=False)
class TruthDisplay(Display):
    """Estimated proportions against the true ones, with their intervals.

    Parameters
    ----------
    truth, estimates : ndarray of shape (n_samples, n_types)
    cell_types : array-like of shape (n_types,)
    interval : pair of ndarray of shape (n_samples, n_types), optional
        The lower and upper bounds.
    level : float, default=0.95

    Examples
    --------
    >>> from skdeconv import ConvolutionDeconvolver, datasets
    >>> data = datasets.make_convolution(random_state=0)
    >>> model = ConvolutionDeconvolver().fit(data.cells, data.labels)
    >>> display = TruthDisplay.from_estimator(model, data.bulk[:3], data.proportions[:3])
    """

    truth: Array
    estimates: Array
    cell_types: ArrayLike
    interval: tuple[Array, Array] | None = None
    level: float = 0.95

    @classmethod
    def from_estimator(
        cls,
        model: ConvolutionDeconvolver,
        X: Table,
        y: Table,
        *,
        level: float = 0.95,
        ax: Axes = None,
    ) -> Self:
        """Draw the samples ``X`` against their proportions ``y``, which is read as by ``score``."""
        estimates, interval = model.predict(X), model.predict_interval(X, level)
        truth = read_proportions(y, read_expression(X), model.cell_types_)
        return cls(truth, estimates, model.cell_types_, interval, level).plot(ax)

    def _draw(self, ax: Axes) -> None:
        truth, estimates = np.asarray(self.truth), np.asarray(self.estimates)
        names, label = np.asarray(self.cell_types).astype(str), "Estimate"
        ax.axline((0, 0), slope=1, color=GREY, linestyle="--", linewidth=1, zorder=0)
        for j, style in enumerate(point_styles(len(names))):
            ax.scatter(truth[:, j], estimates[:, j], s=18, label=names[j], zorder=3, **style)
            if self.interval is not None:
                lower, upper = (bound[:, j] for bound in self.interval)
                ax.vlines(truth[:, j], lower, upper, color=style["color"], alpha=0.5, linewidth=1)
                label = f"Estimate and {100 * self.level:g}% interval"
        limits = 0, max(ax.get_xlim()[1], ax.get_ylim()[1])
        ax.set(xlabel="True proportion", ylabel=label, xlim=limits, ylim=limits)
        side_legend(ax)
