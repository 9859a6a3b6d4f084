"""Genes that span the reference's range of expression, and show faults that markers cannot."""

import math

import numpy as np

from ..._core.types import Array
from .._model.counting import count_step

# Enough to place a quantile well, and few enough to read in microseconds.
_MOST_PROBES, _LEAST_PROBES = 400, 100
# A floor shows in the ratio of a low quantile to a high one. It is removed only if that ratio
# exceeds the reference's by a factor that platform noise does not reach.
_LOW, _HIGH, _CLEAR_EXCESS = 0.05, 0.75, 1.5
# Zeros are suspect if they fill this share of the genes that every type expresses best (itself
# the same share of the probes), while the others there have this many counts or more.
_SUSPECT_SHARE, _SURELY_SEEN = 0.1, 20


def choose_probes(means: Array, every_gene: bool) -> Array:
    """Positions at even steps along the genes' ranking, from the faintest to the strongest."""
    order = np.argsort(_shares(means).mean(axis=0), kind="stable")
    return order if every_gene else order[_spaced(len(order), _MOST_PROBES)]


def _spaced(size: int, most: int) -> Array:
    return np.linspace(0, size - 1, min(size, most)).round().astype(int)


def _shares(means: Array) -> Array:
    return means / (np.abs(means).sum(axis=1, keepdims=True) + 1e-300)


class Probes:
    """Checks on one sample's values, which may be NaN. ``positions`` are in order of level."""

    def __init__(self, means: Array, positions: Array) -> None:
        shares = _shares(means[:, positions])
        self.positions, self.levels = positions, np.sort(shares.mean(axis=0))
        self.few = positions[_spaced(len(positions), _MOST_PROBES)]
        self.averages = means[:, positions].mean(axis=1)
        least = shares.min(axis=0)
        self.common = positions[(least > 0) & (least >= np.quantile(least, 1 - _SUSPECT_SHARE))]

    def has_false_zeros(self, values: Array) -> bool:
        """Whether zeros stand for genes that were not measured, as a join of tables leaves them."""
        common = values[self.common]
        n_zeros = len(common) - np.count_nonzero(common)
        if n_zeros <= _SUSPECT_SHARE * len(common) or len(self.positions) < _LEAST_PROBES:
            return False
        seen = common[common > 0]
        step = count_step(values[~np.isnan(values)])
        return len(seen) > 0 and bool(np.median(seen) > _SURELY_SEEN * step)

    def background(self, values: Array) -> float:
        """The floor under every gene, as microarrays and probe panels have, or else zero."""
        seen, levels = values[self.positions], self.levels
        seen.sort()  # which puts NaN last
        if math.isnan(seen[-1]):
            levels = levels[~np.isnan(values[self.positions])]
        if len(levels) < _LEAST_PROBES:
            return 0.0
        # The floor is where the line through two quantiles, against the reference's, meets zero.
        low, high = int(_LOW * len(levels)), int(_HIGH * len(levels))
        is_clear = seen[low] * levels[high] > _CLEAR_EXCESS * seen[high] * levels[low] >= 0
        if not (is_clear and 0 < seen[low] < seen[high]):
            return 0.0
        return seen[low] - levels[low] * (seen[high] - seen[low]) / (levels[high] - levels[low])

    def average(self, values: Array) -> float:
        """A sample's mean, with what its unmeasured probes would be expected to add."""
        seen = values[self.positions]
        expected_share = self.levels[~np.isnan(seen)].sum()
        return np.fmax(seen, 0).sum() / expected_share / len(seen)
