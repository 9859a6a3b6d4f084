"""Chooses the genes that tell the cell types apart, and finds the types that none does."""

import numpy as np
from scipy.sparse.csgraph import connected_components
from scipy.stats import norm

from ..._core.types import Array
from .._model.nnls import nonnegative_fit

# Background and unlisted cell types swamp a gene far below the average expression.
_BACKGROUND = 0.5
# A gene much weaker than the best adds more bias than information.
_WEAKEST = 0.25


def select_markers(means: Array, mean_errors: Array, n_markers: int) -> Array:
    """Positions of each type's best genes against all others, and against each other type.

    A type gets up to ``n_markers`` of the first kind, and a third as many for each rival. Those
    are what separates two close types, whose differences a third type often shares.
    """
    sizes = np.abs(means).sum(axis=1, keepdims=True)
    profiles, errors = means / sizes, mean_errors / sizes**2
    levels = np.abs(profiles)
    background = _BACKGROUND * levels[:, levels.any(axis=0)].mean()
    chosen = []
    for j in range(len(means)):
        rivals = np.arange(len(means)) != j
        # A difference is trusted only as far as it exceeds its standard error.
        margins = profiles[j] - profiles[rivals] - np.sqrt(errors[j] + errors[rivals])
        contrasts = margins / (levels[j] + levels[rivals] + background)
        chosen.append(_best(contrasts.min(axis=0), n_markers))
        chosen.extend(_best(contrast, -(-n_markers // 3)) for contrast in contrasts)
    markers = np.unique(np.concatenate(chosen))
    if len(markers) > len(means):
        return markers
    # Next to nothing differs beyond doubt, so the best-measured genes are all there is to go on.
    return np.union1d(markers, _best(levels.sum(axis=0), n_markers * len(means), weakest=0))


def _best(scores: Array, n: int, weakest: float = _WEAKEST) -> Array:
    """The ``n`` highest positive scores and their ties, so that gene order plays no part."""
    nth = np.partition(scores, -n)[-n] if n < len(scores) else -np.inf
    return np.flatnonzero(
        (scores >= nth - 1e-9 * abs(nth)) & (scores > weakest * max(scores.max(), 0))
    )


def confounded_types(
    means: Array, mean_errors: Array, *, n_candidates: int, free_scale: bool
) -> list[Array]:
    """Sets of types in which a mixture of the others matches one on every gene, within error.

    The markers are the best of ``n_candidates`` genes, which the test allows for.
    """
    levels = np.abs(means)
    errors = mean_errors + (1e-3 * (levels + levels.mean())) ** 2 + 1e-300
    critical = norm.isf(0.005 / n_candidates)
    linked = np.zeros((len(means), len(means)), bool)
    for j in range(len(means)):
        others = np.flatnonzero(np.arange(len(means)) != j)
        variance = errors[j] + errors[others].mean(axis=0)
        mix = nonnegative_fit(means[others], means[j], variance, not free_scale)
        gaps = (means[j] - mix @ means[others]) / np.sqrt(errors[j] + mix**2 @ errors[others])
        if np.abs(gaps).max() < critical:
            shares = mix * levels[others].sum(axis=1)
            linked[j, j] = linked[j, others[shares > 0.1 * shares.sum()]] = True
    groups = connected_components(linked, directed=False)[1]
    return [np.flatnonzero(groups == group) for group in np.unique(groups[linked.diagonal()])]
