"""The likelihood of shallow counts, such as a spatial spot's, where most markers are 0, 1 or 2.

No continuous density suits them: it can grow without limit on the zeros. Each count is instead
negative binomial, around the same mean.
"""

import math

import numpy as np

from ..._core.compiled import kernel
from ..._core.elementary import log_rising_ratio
from ..._core.types import Array
from .likelihood import Likelihood, Point
from .platform import MOST_NOISE
from .signature import ERROR, MEAN, SIZE, Signature, add_amount_slopes, mix_layers

# Stray RNA gives every gene this share of the average marker, so that no count is impossible.
_STRAY = 0.01
# Less bias than this cannot show in so few counts.
_LEAST_PLATFORM = 1e-4
# From this many counts an average marker, the default likelihood does as well and is more robust.
_DEEP = 20
# Among fewer values, a common step could be chance.
_LEAST_GENES = 20
# Gaps below this share of the range are rounding errors between equal values.
_ROUNDING = 1e-7


def count_step(y: Array) -> float:
    """What one count is worth in ``y``, in any units: the least gap between its values and zero."""
    gaps = np.diff(np.sort(np.append(y, 0.0)))
    return gaps[gaps > _ROUNDING * gaps.sum()].min(initial=np.inf)


def is_shallow(y: Array, enough: float = _DEEP) -> bool:
    """Whether ``y`` holds counts, in any units, with zeros and fewer than ``enough`` a gene."""
    if len(y) < _LEAST_GENES or np.count_nonzero(y) == len(y) or y.min() < 0:
        return False
    return y.sum() < enough * len(y) * count_step(y)


class CountingLikelihood(Likelihood):
    """Its one noise parameter is the variance of a gene's relative bias.

    The reference's covariances play no part: between single cells they are mostly counting noise.
    """

    noise_names = ("platform",)
    noise_lower, noise_upper = (_LEAST_PLATFORM,), (MOST_NOISE.platform,)

    def __init__(self, signature: Signature, y: Array, fit_scale: bool) -> None:
        super().__init__(signature, y, fit_scale)
        self.step, self.stray = count_step(self.y), _STRAY * signature.level
        self.counts = self.y / self.step

    def evaluate(self, x: Array) -> Point:
        return Point(x, *_evaluate(x, self.signature.layers, self.counts, self.step, self.stray))

    def information(self, point: Point) -> Array:
        """That of a normal density with the same variances."""
        size, variance = self._moments(point)
        magnitudes = np.abs(self.signature.means)
        information = np.zeros((len(point.x), len(point.x)))
        information[:-1, :-1] = magnitudes / variance @ magnitudes.T
        information[-1, -1] = np.sum((size**2 / variance) ** 2) / 2
        return information

    def weigh(self, point: Point, rows: Array) -> Array:
        return rows / self._moments(point)[1]

    def dispersion(self, point: Point) -> float:
        return 1.0

    def _moments(self, point: Point) -> tuple[Array, Array]:
        _, size, _, error = mix_layers(self.signature.layers, point.x)
        size += self.stray
        return size, error + size * (self.step + self.noise(point.x)["platform"] * size)


@kernel
def _evaluate(x: Array, layers: Array, counts: Array, step: float, stray: float) -> tuple:
    """The value, its gradient, the mean and the misfit. ``by_a`` is the value's slope in ``a``."""
    _, n_types, n_genes = layers.shape
    platform, mixed, by_mixed = x[n_types], mix_layers(layers, x), np.zeros((4, n_genes))
    value = by_platform = distance = 0.0
    for g in range(n_genes):
        count, size = counts[g], mixed[SIZE, g] + stray
        excess = mixed[ERROR, g] + platform * size**2
        expected, shape = size / step, size**2 / excess
        distance += (count - expected) ** 2 / (expected + excess / step**2)

        log_share, shortfall = math.log1p(expected / shape), (expected - count) / (shape + expected)
        value += shape * log_share
        by_shape = log_share - shortfall
        if count > 0:
            rising, slope = log_rising_ratio(count, shape)
            value += math.lgamma(count + 1) - rising + count * (log_share - math.log(expected))
            by_shape -= (slope + count) / shape

        by_excess = by_mixed[ERROR, g] = -by_shape * shape / excess
        by_size = shape * (shortfall + 2 * by_shape) / size
        by_mixed[SIZE, g] = by_size + 2 * platform * size * by_excess
        by_platform += by_excess * size**2
    gradient = np.zeros(len(x))
    add_amount_slopes(gradient, layers, x, by_mixed)
    gradient[n_types] = by_platform
    return value, gradient, mixed[MEAN], distance / n_genes
