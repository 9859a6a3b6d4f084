"""Pictures of an imputed count table."""

from dataclasses import dataclass
from typing import Self

import numpy as np
from numpy.typing import ArrayLike

from .._core.frames import TableReader
from .._core.types import Array, Table
from ..convolution._inputs.expression import row_names
from ..plnpca.imputer import PLNPCAImputer
from ._display import BLUE, GREY, Axes, Display, label_ticks, point_styles, side_legend


@dataclass(eq=False)
class TotalsDisplay(Display):
    """Each column's total with its band, such as a population's size by year.

    Parameters
    ----------
    totals : ndarray of shape (p, 3)
        The estimates, lower bounds and upper bounds.
    names : array-like of shape (p,)
    level : float, default=0.95
    counted : ndarray of shape (p,), optional
        The sums of the observed cells alone.

    Examples
    --------
    >>> from skdeconv import PLNPCAImputer, datasets
    >>> X = datasets.make_counts(random_state=0).data
    >>> display = TotalsDisplay.from_estimator(PLNPCAImputer(q=2).fit(X), X)
    """

    totals: Array
    names: ArrayLike
    level: float = 0.95
    counted: Array | None = None

    @classmethod
    def from_estimator(
        cls, imputer: PLNPCAImputer, X: Table, *, level: float = 0.95, ax: Axes = None
    ) -> Self:
        """Draw ``imputer.totals(X, level)``."""
        counts, gaps = _complete(imputer, X)
        counted = counts.sum(axis=0, where=~gaps)
        return cls(imputer.totals(X, level), imputer.count_names_, level, counted).plot(ax)

    def _draw(self, ax: Axes) -> None:
        estimate, lower, upper = np.transpose(self.totals)
        x = np.arange(len(estimate))
        ax.plot(x, estimate, "o-", color=BLUE, markersize=4, label="Estimate")
        band = f"{100 * self.level:g}% interval"
        ax.fill_between(x, lower, upper, color=BLUE, alpha=0.2, linewidth=0, label=band)
        if self.counted is not None:
            ax.plot(x, self.counted, "x:", color=GREY, markersize=4, label="Counted")
        label_ticks(ax.xaxis, self.names)
        ax.set(ylabel="Total count", ylim=(0, None))
        ax.legend(loc="lower center", bbox_to_anchor=(0.5, 1), ncols=3, frameon=False)


@dataclass(eq=False)
class ImputationDisplay(Display):
    """A heat map with the observed cells in blue and the imputed ones in orange.

    Parameters
    ----------
    counts : ndarray of shape (n, p)
        The completed table.
    gaps : ndarray of shape (n, p)
        True where a cell was imputed.
    column_names : array-like of shape (p,)
    row_names : array-like of shape (n,), optional

    Examples
    --------
    >>> from skdeconv import PLNPCAImputer, datasets
    >>> X = datasets.make_counts(random_state=0).data
    >>> display = ImputationDisplay.from_estimator(PLNPCAImputer(q=2).fit(X), X)
    """

    counts: Array
    gaps: Array
    column_names: ArrayLike
    row_names: ArrayLike | None = None

    @classmethod
    def from_estimator(cls, imputer: PLNPCAImputer, X: Table, *, ax: Axes = None) -> Self:
        """Draw the count columns of ``imputer.transform(X)``."""
        return cls(*_complete(imputer, X), imputer.count_names_, row_names(X)).plot(ax)

    def _draw(self, ax: Axes) -> None:
        from matplotlib import colormaps, colors

        scale = colors.SymLogNorm(1, linscale=0.3, vmin=0, vmax=max(self.counts.max(), 1))
        layers = [("Imputed", "Oranges", ~self.gaps), ("Observed", "Blues", self.gaps)]
        for name, shades, masked in layers:
            # The palest shades are left out, as they would look alike in the two hues.
            palette = colors.ListedColormap(colormaps[shades](np.linspace(0.15, 1, 256)))
            cells = np.ma.array(self.counts, mask=masked)
            image = ax.imshow(cells, palette, scale, aspect="auto", interpolation="nearest")
            ax.figure.colorbar(image, ax=ax, label=f"{name} count", format="%g", pad=0.02)
        label_ticks(ax.xaxis, self.column_names)
        if self.row_names is not None:
            label_ticks(ax.yaxis, self.row_names, most=15)
        ax.set(ylabel="Row")


@dataclass(eq=False)
class BiplotDisplay(Display):
    """The rows on two latent axes, with arrows for the columns that weigh most on them.

    Parameters
    ----------
    scores : ndarray of shape (n, 2)
    components : ndarray of shape (2, p)
    names : array-like of shape (p,)
    axis_labels : pair of str
    groups : array-like of shape (n,), optional
        A label for each row, shown by colour and shape.
    n_arrows : int, default=6

    Examples
    --------
    >>> from skdeconv import PLNPCAImputer, datasets
    >>> X = datasets.make_counts(random_state=0).data
    >>> display = BiplotDisplay.from_estimator(PLNPCAImputer(q=2).fit(X), X)
    """

    scores: Array
    components: Array
    names: ArrayLike
    axis_labels: tuple[str, str]
    groups: ArrayLike | None = None
    n_arrows: int = 6

    @classmethod
    def from_estimator(
        cls,
        imputer: PLNPCAImputer,
        X: Table,
        *,
        groups: ArrayLike | None = None,
        components: tuple[int, int] = (0, 1),
        n_arrows: int = 6,
        ax: Axes = None,
    ) -> Self:
        """Draw two columns of ``imputer.latent(X)``, numbered from 0 by ``components``."""
        scores, pair = imputer.latent(X), list(components)
        if max(pair) >= imputer.q_:
            raise ValueError(f"components={components} needs q > {max(pair)}, not q={imputer.q_}.")
        x, y = (f"Axis {k + 1} ({imputer.explained_variance_ratio_[k]:.0%})" for k in pair)
        axes = imputer.components_[pair]
        return cls(scores[:, pair], axes, imputer.count_names_, (x, y), groups, n_arrows).plot(ax)

    def _draw(self, ax: Axes) -> None:
        groups = np.zeros(len(self.scores)) if self.groups is None else self.groups
        levels, codes = np.unique(np.asarray(groups).astype(str), return_inverse=True)
        for code, style in enumerate(point_styles(len(levels))):
            ax.scatter(*self.scores[codes == code].T, s=18, alpha=0.8, label=levels[code], **style)
        if self.groups is not None:
            side_legend(ax)

        reach = np.abs(self.scores).max(axis=0)
        tips = self.components.T * (reach / np.abs(self.components).max(axis=1)).min()
        drawn: list[Array] = []
        for column in np.argsort(-np.hypot(*tips.T)):
            tip = tips[column]
            # A name that would be written over another is passed over.
            clashes = any((np.abs(tip - other) < reach * [0.5, 0.13]).all() for other in drawn)
            if len(drawn) < self.n_arrows and not clashes:
                drawn.append(tip)
                _arrow(ax, tip, str(np.asarray(self.names)[column]))
        ax.set(xlabel=self.axis_labels[0], ylabel=self.axis_labels[1])
        ax.margins(0.15)


def _arrow(ax: Axes, tip: Array, name: str) -> None:
    ax.annotate("", tip, (0, 0), arrowprops={"arrowstyle": "->", "color": GREY})
    backing = {"facecolor": "white", "alpha": 0.7, "linewidth": 0, "pad": 1}
    side = "bottom" if tip[1] > 0 else "top"
    ax.text(*tip, name, ha="center", va=side, fontsize="small", bbox=backing)
    ax.update_datalim([tip])


def _complete(imputer: PLNPCAImputer, X: Table) -> tuple[Array, Array]:
    """The imputed count columns, and where their gaps were."""
    tables = imputer.transform(X), X
    filled, given = (TableReader(table).dense(list(imputer.count_columns_)) for table in tables)
    return filled, filled != given
