"""Pictures of how the imputer's fit went."""

from dataclasses import dataclass
from typing import Self

import numpy as np
from sklearn.utils.validation import check_is_fitted

from .._core.types import Array
from ..plnpca.imputer import PLNPCAImputer
from ._display import BLUE, ORANGE, Axes, Display, top_legend


@dataclass(eq=False)
class RankCurveDisplay(Display):
    """The share of the variance that is left after each factor of a ``q="auto"`` fit.

    Each step down is what one more factor explains.

    Parameters
    ----------
    ranks, loss : ndarray of shape (n_ranks,)
        As in :class:`~skdeconv.plnpca.rank.RankCurve`.
    chosen : int
        The fitted rank.

    Examples
    --------
    >>> from skdeconv import PLNPCAImputer, datasets
    >>> imputer = PLNPCAImputer().fit(datasets.make_counts(40, 5, random_state=0).data)
    >>> display = RankCurveDisplay.from_estimator(imputer)
    """

    ranks: Array
    loss: Array
    chosen: int

    @classmethod
    def from_estimator(cls, imputer: PLNPCAImputer, *, ax: Axes = None) -> Self:
        """Draw the curve of an imputer that was fitted with ``q="auto"``.

        Parameters
        ----------
        imputer : PLNPCAImputer
            Already fitted.
        ax : matplotlib Axes, optional

        Returns
        -------
        RankCurveDisplay
        """
        check_is_fitted(imputer)
        if imputer.rank_curve_ is None:
            raise ValueError(f"An imputer with q={imputer.q_} has no rank curve: use q='auto'.")
        return cls(imputer.rank_curve_.ranks, imputer.rank_curve_.loss, imputer.q_).plot(ax)

    def _draw(self, ax: Axes) -> None:
        from matplotlib.ticker import PercentFormatter

        ax.plot(self.ranks, self.loss, "o-", color=BLUE, markersize=4)
        ax.axvline(self.chosen, color=ORANGE, linestyle="--", label=f"Chosen: q = {self.chosen}")
        ax.set(xlabel="Number of factors", ylabel="Variance unexplained", ylim=(0, 1))
        ax.yaxis.set_major_formatter(PercentFormatter(1))
        ax.locator_params("x", integer=True)
        top_legend(ax)


@dataclass(eq=False)
class ElboPathDisplay(Display):
    """The evidence lower bound (ELBO) after each round of the solver.

    Parameters
    ----------
    elbo_path : ndarray of shape (n_iter,)
        From an imputer, or from the result of :func:`~skdeconv.miss_plnpca`.

    Examples
    --------
    >>> display = ElboPathDisplay([-910.0, -884.2, -883.9]).plot()
    """

    elbo_path: Array

    @classmethod
    def from_estimator(cls, imputer: PLNPCAImputer, *, ax: Axes = None) -> Self:
        """Draw the path of a fitted imputer.

        Parameters
        ----------
        imputer : PLNPCAImputer
            Already fitted.
        ax : matplotlib Axes, optional

        Returns
        -------
        ElboPathDisplay
        """
        check_is_fitted(imputer)
        return cls(imputer.elbo_path_).plot(ax)

    def _draw(self, ax: Axes) -> None:
        ax.plot(np.arange(len(self.elbo_path)) + 1, self.elbo_path, ".-", color=BLUE)
        ax.set(xlabel="Round of the solver", ylabel="ELBO")
        ax.locator_params("x", integer=True)
        ax.ticklabel_format(axis="y", useOffset=False)
