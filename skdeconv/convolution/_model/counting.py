"""The likelihood of shallow counts, such as a spatial spot's, where most markers are 0, 1 or 2.

No continuous density suits them: it can grow without limit on the zeros. Each count is instead
negative binomial, around the same mean.
"""

import math

import numpy as np
from scipy.special import gammaln

from ..._core.compiled import kernel
from ..._core.elementary import log1p, log_rising_ratio
from ..._core.types import Array
from .likelihood import START_STEPS, Likelihood, Point
from .signature import Signature, mean_size

# Stray RNA gives every gene this share of the average marker, so that no count is impossible.
_STRAY = 0.01
# The variance of a gene's relative bias: the least that so few counts can show, and the most.
_LEAST_BIAS, _MOST_BIAS = 1e-4, 4.0
# Values under these shares of the average, or of a count, are as good as zero.
_OF_AVERAGE, _OF_COUNT = 0.01, 0.04
# The default likelihood gives way to this one between these counts an average marker, and between
# these shares of zeros. Fewer markers than the last cannot show either.
_DEPTHS, _ZEROS, _LEAST_GENES = (20, 10), (0.05, 0.15), 20


def ramp(value: float, start: float, end: float) -> float:
    """From 0 at ``start`` to 1 at ``end``: a threshold would make results jump."""
    return min(max((value - start) / (end - start), 0.0), 1.0)


def least_count(values: Array) -> float:
    """What one count is worth at most: a low quantile of the values that are more than crumbs."""
    seen = np.sort(values[values > 0])
    seen = seen[seen > _OF_COUNT * seen[len(seen) // 2]]
    return seen[len(seen) // 50]


def without_crumbs(values: Array, step: float) -> Array:
    """Zero for what cleaning or rounding left in place of no count."""
    return np.where(values < _OF_COUNT * step, 0, values)


def pseudocount(y: Array) -> float:
    """What was added to every count: the least value, if as many share it as would be zeros."""
    least = y.item(y.argmin())
    if least <= 0 or len(y) < _LEAST_GENES:
        return 0.0
    n_ties = np.count_nonzero(y < (1 + _OF_COUNT) * least)
    return least * ramp(n_ties / len(y), *_ZEROS) * (n_ties < len(y))


def shallowness(y: Array) -> tuple[float, float]:
    """How far ``y`` looks like few counts, from 0 to 1, and what one count is worth in it."""
    if len(y) < _LEAST_GENES:
        return 0.0, 0.0
    sizes = np.sort(y)
    median = sizes.item(-1 - (np.count_nonzero(y > 0) - 1) // 2)
    if sizes[0] < 0:
        sizes = np.sort(np.abs(y))
    average = mean_size(sizes)
    # In shallow counts, that median is one count or a few.
    zeros, step = _zeros_and_step(sizes, max(_OF_AVERAGE * average, _OF_COUNT * median))
    return ramp(zeros, *_ZEROS) * ramp(average / step, *_DEPTHS), step


@kernel
def _zeros_and_step(ordered: Array, near_zero: float) -> tuple[float, float]:
    """The share of zeros, and a low quantile of the other values, which is a single count.

    A value may be a zero in part, and the quantile is a mean over its neighbours, so that neither
    jumps when the values change a little.
    """
    n_genes, n_zeros, total = len(ordered), 0.0, 0.0
    for g in range(n_genes):
        n_zeros += min(max(1.5 - ordered[g] / near_zero, 0.0), 1.0)
    rank = min(n_zeros / n_genes, 0.25) * (n_genes - n_zeros)
    first, width = n_zeros + rank / 2, max(rank, 1.0)
    for g in range(n_genes):
        total += ordered[g] * max(min(g + 1.0, first + width) - max(g + 0.0, first), 0.0)
    return n_zeros / n_genes, total / min(width, n_genes - first)


class CountingLikelihood(Likelihood):
    """Its one noise parameter is the variance of a gene's relative bias.

    ``step`` is what one count is worth in ``y``. The reference's covariances play no part: between
    single cells they are mostly counting noise.
    """

    noise_lower, noise_upper = (_LEAST_BIAS,), (_MOST_BIAS,)

    def __init__(self, signature: Signature, y: Array, fit_scale: bool, step: float) -> None:
        super().__init__(signature, y, fit_scale)
        self.step, self.stray = step / self.unit, _STRAY * signature.level
        self.counts = self.y / self.step

    def start(self, amounts: Array, improve: bool) -> Array:
        bias, mean = 0.3, self._mean(amounts)
        for _ in range(START_STEPS * improve):
            amounts = self._least_squares(self.y - self.stray, mean * (self.step + bias * mean))
            # One scoring step of a regression of the squared residuals.
            mean = self._mean(amounts)
            variance = mean * (self.step + bias * mean)
            slopes = mean * mean / variance
            bias += slopes.dot((self.y - mean) ** 2 / variance - 1) / slopes.dot(slopes)
            bias = min(max(bias, _LEAST_BIAS), _MOST_BIAS)
        return np.append(amounts, bias)

    def evaluate(self, x: Array) -> Point:
        mean, by_mean, gradient = self._mean(x[:-1]), np.empty(self.n_genes), np.empty(len(x))
        value, gradient[-1], misfit = _negative_binomial(
            self.counts, self.step, mean, 1 / x.item(-1), by_mean
        )
        gradient[:-1] = self.signature.means.dot(by_mean)
        return Point(x, value, gradient, mean, misfit)

    def information(self, point: Point) -> Array:
        """That of a normal density with the same variances."""
        means, slopes = self.signature.means, point.mean / (self.step + point.x[-1] * point.mean)
        information = np.zeros((len(point.x), len(point.x)))
        information[:-1, :-1] = self.weigh(point, means).dot(means.T)
        information[-1, -1] = slopes.dot(slopes) / 2
        return information

    def weigh(self, point: Point, rows: Array) -> Array:
        """The error of the reference's means counts here, where it cannot steer the estimate."""
        error = np.square(point.x[:-1]).dot(self.signature.mean_errors)
        return rows * (1 / (error + point.mean * (self.step + point.x[-1] * point.mean)))

    def dispersion(self, point: Point) -> float:
        return 1.0

    def log_likelihood(self, point: Point) -> float:
        return -point.value - gammaln(self.counts + 1).sum()

    def bias(self, point: Point) -> float:
        return math.sqrt(point.x[-1])

    def systematic(self, point: Point, misfit: float) -> float:
        return min(misfit, point.x[-1])

    def _mean(self, amounts: Array) -> Array:
        return amounts.dot(self.signature.means) + self.stray


@kernel
def _negative_binomial(
    counts: Array, step: float, mean: Array, shape: float, by_mean: Array
) -> tuple[float, float, float]:
    """Fill in the value's slopes in the means, and return the value without its factorials, its
    slope in the bias ``1 / shape``, and the misfit.
    """
    value = by_shape = distance = 0.0
    for g in range(len(counts)):
        count, expected = counts[g], mean[g] / step
        log_share, shortfall = log1p(expected / shape), (expected - count) / (shape + expected)
        log_expected = math.copysign(log1p(abs(expected - 1) / min(expected, 1.0)), expected - 1)
        rising, slope = log_rising_ratio(count, shape)
        value += (shape + count) * log_share - rising - count * log_expected
        by_shape += log_share - shortfall - (slope + count) / shape
        by_mean[g] = shape * shortfall / mean[g]
        distance += shape * shortfall * (expected - count) / expected
    return value, -by_shape * shape * shape, distance / len(counts)
