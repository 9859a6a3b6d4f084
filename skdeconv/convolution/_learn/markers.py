"""Chooses the genes that tell the cell types apart."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from ..._core.types import Array
from .._model.atlas import Atlas, Profiles

# What a user asks for: a number a type, "auto" or "all", or the genes' increasing positions.
MarkerChoice = int | str | Array

_AUTO_MARKERS = 60
# A table of no more genes than this is a panel that someone has already chosen.
_PANEL = 500
# Background and unlisted cell types swamp a gene below this share of the average expression.
_BACKGROUND = 0.5
# A gene much weaker than the best adds more bias than information.
_WEAKEST = 0.25
# Beside an unknown type, a marker's weight halves at this rank, and it is dropped at twice that.
_HALF_WEIGHT_RANK = 100
# Scores this close differ only by rounding.
_TIE = 1e-9


def with_markers(atlas: Atlas, choice: MarkerChoice, is_exact: bool) -> Atlas:
    """A given atlas on the markers asked for. "auto" keeps those that a fit has settled."""
    if isinstance(choice, str) and choice == "auto":
        if atlas.n_markers is not None:
            return atlas
        if is_exact or atlas.covariances.name != "diagonal":
            choice = "all"
    markers, n_markers = choose_markers(atlas.profiles, atlas.usable, choice)
    covariances = atlas.covariances_on(markers)
    return replace(atlas, markers=markers, covariances=covariances, n_markers=n_markers)


def keeps_all(choice: MarkerChoice, n_genes: int) -> bool:
    if isinstance(choice, str):
        return choice == "all" or n_genes <= _PANEL
    return not isinstance(choice, np.ndarray) and choice >= n_genes


def choose_markers(profiles: Profiles, among: Array, choice: MarkerChoice) -> tuple[Array, int]:
    """The markers ``among`` some genes, and how many the rule chose a type, or 0 if it did not."""
    if isinstance(choice, np.ndarray):
        return np.intersect1d(choice, among), 0
    means = profiles.means[:, among]
    if keeps_all(choice, len(among)):
        return among[means.any(axis=0) | (choice == "all")], 0
    n_markers = _AUTO_MARKERS if isinstance(choice, str) else int(choice)
    chosen = among[_select(means, profiles.marker_errors[:, among], n_markers)]
    return chosen, n_markers * (len(chosen) < means.any(axis=0).sum())


def _select(means: Array, mean_errors: Array, n_markers: int) -> Array:
    """Positions of each type's best genes against all others, and against each other type.

    A type gets up to ``n_markers`` of the first kind, and a third as many for each rival. Those
    are what separates two close types, whose differences a third type often shares.
    """
    chosen = []
    for contrasts in _contrasts(means, mean_errors):
        chosen.append(_best(contrasts.min(axis=0), n_markers))
        chosen.extend(_best(contrast, -(-n_markers // 3)) for contrast in contrasts)
    markers = np.unique(np.concatenate(chosen))
    if len(markers) > len(means):
        return markers
    # Next to nothing differs beyond doubt, so the best-measured genes are all there is to go on.
    levels = np.abs(means) / _totals(means)
    return np.union1d(markers, _best(levels.sum(axis=0), n_markers * len(means), weakest=0))


def specific_markers(means: Array) -> Array:
    """A weight for each gene: high for those that one type has far more of than any other.

    An unknown type is least likely to share them.
    """
    weights = np.zeros(means.shape[1])
    for contrasts in _contrasts(means, np.zeros_like(means)):
        scores = contrasts.min(axis=0)
        best = _best(scores, 2 * _HALF_WEIGHT_RANK)
        ranks = np.searchsorted(np.sort(-scores[best]), -scores[best] - _TIE)
        weights[best] = 1 / (1 + (ranks / _HALF_WEIGHT_RANK) ** 4)
    return weights


def _totals(means: Array) -> Array:
    return np.abs(means).sum(axis=1, keepdims=True) + 1e-300


def _contrasts(means: Array, mean_errors: Array) -> Iterator[Array]:
    """For each type, its relative excess over each of its rivals, at every gene."""
    profiles, errors = means / _totals(means), mean_errors / _totals(means) / _totals(means)
    levels = np.abs(profiles)
    background = _BACKGROUND * levels[:, levels.any(axis=0)].mean()
    for j in range(len(means)):
        rivals = np.arange(len(means)) != j
        # A difference is trusted only as far as it exceeds its standard error.
        margins = profiles[j] - profiles[rivals] - np.sqrt(errors[j] + errors[rivals])
        yield margins / (levels[j] + levels[rivals] + background)


def _best(scores: Array, n: int, weakest: float = _WEAKEST) -> Array:
    """The ``n`` highest positive scores and their ties, so that gene order plays no part."""
    nth = np.partition(scores, -n)[-n] if n < len(scores) else -np.inf
    return np.flatnonzero(
        (scores >= nth - _TIE * abs(nth)) & (scores > weakest * max(scores.max(), 0))
    )
