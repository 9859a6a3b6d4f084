"""A picture of the cell types that differ between groups."""

from dataclasses import dataclass
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike

from .._core.types import Array, Table
from .._core.validation import LEVEL, validated
from ..compare._proportions import comparison
from ..convolution import ConvolutionDeconvolver
from ._display import Axes, Display, panels, panels_size, type_styles


@dataclass(eq=False)
class ComparisonDisplay(Display):
    """Each type's proportions by group, under its effect, interval and q-value.

    Lines show the groups' means, or the slope along a number. They are not adjusted for
    covariates, as the effects are.

    Parameters
    ----------
    proportions : ndarray of shape (n_samples, n_types)
    group : ndarray of shape (n_samples,)
        A number for each sample, or its position among the ``labels``.
    effects : Bunch or DataFrame
        The result of :func:`~skdeconv.compare.compare_proportions`.
    labels : array-like of shape (2,), optional
    level : float, default=0.95

    Attributes
    ----------
    axes_ : list of matplotlib Axes
        Those of the types. They lie within ``ax_``, which keeps the axes' labels.

    Examples
    --------
    >>> from skdeconv import ConvolutionDeconvolver, datasets
    >>> data = datasets.make_convolution(random_state=0)
    >>> model = ConvolutionDeconvolver().fit(data.cells, data.labels)
    >>> display = ComparisonDisplay.from_estimator(model, data.bulk, ["before", "later"] * 10)
    """

    proportions: Array
    group: Array
    effects: Any
    labels: ArrayLike | None = None
    level: float = 0.95

    @classmethod
    @validated(model=[ConvolutionDeconvolver], level=[LEVEL])
    def from_estimator(
        cls,
        model: ConvolutionDeconvolver,
        X: Table,
        group: Any,
        *,
        covariates: Any = None,
        subjects: Any = None,
        level: float = 0.95,
        ax: Axes = None,
    ) -> Self:
        """Compare the groups, and draw them. The result is kept as ``effects``.

        Parameters
        ----------
        model, X, group, covariates, subjects, level
            As for :func:`~skdeconv.compare.compare_proportions`.
        ax : matplotlib Axes, optional

        Returns
        -------
        ComparisonDisplay
        """
        effects, proportions, design = comparison(model, X, group, covariates, subjects, level)
        return cls(proportions, design.group.values, effects, design.group.labels, level).plot(ax)

    def _draw(self, ax: Axes) -> None:
        names, x = np.asarray(self.effects["cell_type"]).astype(str), np.asarray(self.group, float)
        rows = np.transpose([self.effects[key] for key in ("effect", "lower", "upper", "qvalue")])
        labels = None if self.labels is None else np.asarray(self.labels).astype(str)
        self.axes_ = panels(ax, len(names))
        columns = self.axes_, np.asarray(self.proportions).T, names, rows, type_styles(names)
        for panel, y, name, (effect, lower, upper, qvalue), style in zip(*columns, strict=True):
            points = {"s": 12, "color": style["color"], "alpha": 0.7, "linewidths": 0}
            if labels is None:
                panel.scatter(x, y, **points)
                ends = np.array([x.min(), x.max()])
                panel.plot(ends, np.polyval(np.polyfit(x, y, 1), ends), color="black")
            else:
                # Steps of the golden ratio spread the points evenly, with nothing random.
                panel.scatter(x + 0.4 * (0.618 * np.arange(len(x)) % 1 - 0.5), y, **points)
                means = [y[x == k].mean() for k in range(2)]
                panel.hlines(means, [-0.3, 0.7], [0.3, 1.3], color="black")
                panel.set(xticks=[0, 1], xticklabels=labels, xlim=(-0.6, 1.6))
            title = f"{name}, q = {qvalue:.2g}\n{effect:+.2g} ({lower:+.2g} to {upper:+.2g})"
            panel.set_title(title, fontsize="small")
        effect = "change for each unit" if labels is None else f"{labels[1]} − {labels[0]}"
        ax.set(xlabel=f"Titles: {effect} ({100 * self.level:g}% interval)", ylabel="Proportion")

    def _figure_size(self) -> tuple[float, float]:
        return panels_size(len(self.effects["cell_type"]))
