"""What each further factor explains."""

from typing import NamedTuple

import numpy as np

from .._core.types import Array

_N_IDLE_SHOWN = 3  # enough to show the curve going flat


class RankCurve(NamedTuple):
    """How much of the variance the leading factors of a ``q="auto"`` fit leave unexplained.

    Attributes
    ----------
    ranks : ndarray of shape (n_ranks,)
        From 1 to a little beyond the fitted rank.
    loss : ndarray of shape (n_ranks,)
        The share of the variance of the log counts, noise included, that is left by so many
        factors. It is flat beyond the fitted rank, as the prior switched further factors off.
    n_active : ndarray of shape (n_ranks,)
        How many of those factors are in use.

    Examples
    --------
    >>> from skdeconv import PLNPCAImputer, datasets
    >>> curve = PLNPCAImputer().fit(datasets.make_counts(q=2, random_state=0).data).rank_curve_
    >>> curve.ranks, curve.n_active
    (array([1, 2, 3, 4, 5]), array([1, 2, 2, 2, 2]))
    """

    ranks: Array
    loss: Array
    n_active: Array


def rank_curve(explained_variance_ratio: Array, n_columns: int) -> RankCurve:
    q = len(explained_variance_ratio)
    ranks = np.arange(min(q + _N_IDLE_SHOWN, n_columns)) + 1
    n_active = np.minimum(ranks, q)
    return RankCurve(ranks, 1 - np.cumsum(explained_variance_ratio)[n_active - 1], n_active)
