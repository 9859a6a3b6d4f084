"""The distribution of one cell, given a Gaussian belief about its linear predictor."""

import math
from typing import NamedTuple

import numpy as np

from ..._core.compiled import inlined, kernel
from ..._core.elementary import exp, log1p, log_rising_ratio, softplus
from ..._core.types import Array
from .block import Block
from .parameters import Parameters

# Above its ceiling a rate grows as this power of exp(predictor). A flat top could not rank the
# largest rows, and a much steeper one lets the log-normal tail back in.
_TAIL_POWER = 0.1
KNEE = 2  # how sharply it bends: at a tenth of the ceiling, a rate is held down by 0.5%
_MAX_LOG_RATE = 200.0  # an overflow in a gap would survive its zero effort, as NaN
_MAX_LOG_DISPERSION = 50.0  # no count can tell this from the Poisson law
_MIN_VARIANCE = 1e-12
# Predictions are made once, and can afford a finer rule than the fit's three points.
_NODES, _WEIGHTS = np.polynomial.hermite_e.hermegauss(21)
_WEIGHTS /= math.sqrt(2 * math.pi)


class CellTerms(NamedTuple):
    """Each cell's expected log-likelihood, less ``fixed_terms``, and derivatives. All (b, p)."""

    value: Array
    slope: Array  # the derivative in the predictor's mean
    curvature: Array  # minus twice the derivative in the predictor's variance
    information: Array  # Fisher's, on the log of the expected count
    # The rest is filled only for a model that has these parts.
    elasticity: Array  # the slope of that log in the predictor
    dispersion_score: Array  # the derivative in the log dispersion
    noise_score: Array  # in the slope of the log dispersion
    gamma_share: Array  # the share of the count's variance that the dispersion causes
    ceiling_score: Array  # the derivative in the log ceiling
    presence_score: Array  # in the logit of presence


def cell_terms(block: Block, mean: Array, variance: Array, parameters: Parameters) -> CellTerms:
    # One allocation, which the allocator hands back for the next block. Separate arrays come as
    # fresh pages each time, and faulting those in took longer than the arithmetic.
    space, model = np.empty((len(CellTerms._fields), *mean.shape)), parameters.model
    # The kernels run along all cells at once, as the rows of a narrow table would not vectorise.
    flat = CellTerms(*space.reshape(len(space), -1))
    cells = block.counts.ravel(), block.effort.ravel(), mean.ravel(), variance.ravel()
    if model.dispersion or model.ceiling:
        of_columns = np.empty((3, *mean.shape))
        np.add(parameters.log_ceilings, block.headroom[:, None], out=of_columns[0])
        of_columns[1] = parameters.ceiling_variance
        of_columns[2] = finite_dispersions(parameters.log_dispersions)
        falling = parameters.noise_slope if model.falling_noise else None
        noise = falling, parameters.log_typical_rate
        _negative_binomial(*cells, *of_columns.reshape(3, -1), *noise, flat)
    else:
        _poisson(*cells, flat)
    if model.zero_inflation:
        _inflate_zeros(cells[0], presence_logit(block, parameters).ravel(), flat)
    return CellTerms(*space)


@kernel
def _poisson(counts: Array, effort: Array, mean: Array, variance: Array, out: CellTerms) -> None:
    """Without a ceiling or a dispersion, the expectation has a closed form."""
    for i in range(len(counts)):
        expected = effort[i] * exp(min(mean[i] + variance[i] / 2, _MAX_LOG_RATE))
        out.value[i] = counts[i] * mean[i] - expected
        out.slope[i] = counts[i] - expected
        out.curvature[i] = out.information[i] = expected


@inlined
def log_rate(predictor: float, log_ceiling: float) -> tuple[float, float]:
    """The log of the expected count for one unit of effort, and its slope in the predictor."""
    brake, braking = softplus(KNEE * (predictor - log_ceiling))
    level = predictor - (1 - _TAIL_POWER) / KNEE * brake
    return min(level, _MAX_LOG_RATE), 1 - (1 - _TAIL_POWER) * braking


def finite_dispersions(log_dispersions: Array) -> Array:
    """Dispersions for the kernels, in which Poisson counts have a huge one."""
    return np.exp(np.clip(log_dispersions, -_MAX_LOG_DISPERSION, _MAX_LOG_DISPERSION))


@inlined
def dispersion_at(level: float, dispersion: float, noise_slope: float, typical: float) -> float:
    """The ``r`` of the variance ``mean + mean² / r``, at the log rate ``level``."""
    if noise_slope == 0:
        return dispersion
    change = noise_slope * (level - typical)
    return dispersion * exp(min(max(change, -_MAX_LOG_DISPERSION), _MAX_LOG_DISPERSION))


@inlined
def _dispersion_terms(
    count: float, level: float, dispersion: float, noise_slope: float, typical: float
) -> tuple[float, float, float]:
    """The dispersion r at one log rate, with the log-gamma terms and their slope in log r."""
    r = dispersion_at(level, dispersion, noise_slope, typical)
    value, slope = log_rising_ratio(count, r)
    return r, value, slope


@inlined
def _node(
    count: float,
    effort: float,
    level: float,
    gammas: tuple[float, float, float],
    noise_slope: float,
) -> tuple[float, float, float, float]:
    """At one log rate: the log-likelihood, its slopes in that and in log r, and the information."""
    r, value, in_r = gammas
    expected = effort * exp(level)
    log_inflation, calm = log1p(expected / r), r / (r + expected)
    residual = (count - expected) * calm
    value += count * level - (count + r) * log_inflation
    in_r += count - residual - r * log_inflation
    return value, residual + noise_slope * in_r, in_r, expected * calm


@inlined
def _average(low: float, middle: float, high: float) -> float:
    """Three-point Gauss-Hermite, whose nodes are the mean and √3 standard deviations from it."""
    return (low + 4 * middle + high) / 6


@kernel
def _negative_binomial(
    counts: Array,
    effort: Array,
    mean: Array,
    variance: Array,
    log_ceiling: Array,
    ceiling_variance: Array,
    dispersion: Array,
    falling_noise: float | None,
    typical: float,
    out: CellTerms,
) -> None:
    """Numba compiles this apart for a ``falling_noise`` of None, where the nodes share their r."""
    noise_slope = 0.0 if falling_noise is None else falling_noise
    for i in range(len(counts)):
        count, work, top = counts[i], effort[i], log_ceiling[i]
        reach = np.sqrt(3 * max(variance[i], _MIN_VARIANCE))
        level0, elasticity0 = log_rate(mean[i] - reach, top)
        level, elasticity = log_rate(mean[i], top)
        level2, elasticity2 = log_rate(mean[i] + reach, top)
        gammas = _dispersion_terms(count, level, dispersion[i], noise_slope, typical)
        gammas0 = gammas2 = gammas
        if falling_noise is not None:
            gammas0 = _dispersion_terms(count, level0, dispersion[i], noise_slope, typical)
            gammas2 = _dispersion_terms(count, level2, dispersion[i], noise_slope, typical)
        value0, in_level0, in_r0, _ = _node(count, work, level0, gammas0, noise_slope)
        value, in_level, in_r, information = _node(count, work, level, gammas, noise_slope)
        value2, in_level2, in_r2, _ = _node(count, work, level2, gammas2, noise_slope)
        slope0, slope2 = in_level0 * elasticity0, in_level2 * elasticity2

        # An uncertain ceiling costs half its variance times the cell's information on it.
        # Otherwise it would sink to fit the noise of its column's largest count. It is charged
        # at the middle node, whose weight is 2/3.
        charge = ceiling_variance[i] / 2 * information * (1 - elasticity) ** 2
        gamma_share = information / gammas[0]
        in_r -= 1.5 * charge * gamma_share
        in_level -= 1.5 * charge * (1 - (1 - noise_slope) * gamma_share)
        bend = charge * 2 * KNEE * (elasticity - _TAIL_POWER) / (1 - _TAIL_POWER)
        slope = _average(slope0, in_level * elasticity, slope2) - bend

        out.value[i] = _average(value0, value, value2) - charge
        out.slope[i] = slope
        out.curvature[i] = (slope0 - slope2) / (2 * reach)
        out.information[i] = information
        out.elasticity[i] = elasticity
        out.dispersion_score[i] = _average(in_r0, in_r, in_r2)
        out.gamma_share[i] = gamma_share
        out.ceiling_score[i] = _average(in_level0, in_level, in_level2) - slope
        if falling_noise is not None:
            out.noise_score[i] = _average(
                in_r0 * (level0 - typical), in_r * (level - typical), in_r2 * (level2 - typical)
            )


@kernel
def _inflate_zeros(counts: Array, logit: Array, out: CellTerms) -> None:
    """Let each zero be an absence, with its posterior probability of that maximised out."""
    for i in range(len(counts)):
        joint = out.value[i] + logit[i]
        value, present = softplus(joint)
        if counts[i] > 0:
            value, present = joint, 1.0
        normaliser, presence = softplus(logit[i])
        out.value[i] = value - normaliser
        out.presence_score[i] = present - presence
        out.slope[i] *= present
        out.curvature[i] *= present
        out.information[i] *= present
        out.dispersion_score[i] *= present
        out.noise_score[i] *= present
        out.gamma_share[i] *= present
        out.ceiling_score[i] *= present


@kernel
def log_factorials(counts: Array) -> Array:
    """``Σ_j log(counts_ij!)`` for each row."""
    sums = np.empty(len(counts))
    for i in range(counts.shape[0]):
        total = 0.0
        for j in range(counts.shape[1]):
            total += log_rising_ratio(counts[i, j], 1.0)[0]
        sums[i] = total
    return sums


def local_law(predictor: Array, headroom: Array, parameters: Parameters) -> tuple[Array, Array]:
    """The elasticity and the dispersion at each of a block's predictors."""
    dispersions = finite_dispersions(parameters.log_dispersions)
    noise = dispersions, parameters.noise_slope, parameters.log_typical_rate
    return _local_law(predictor, parameters.log_ceilings + headroom[:, None], *noise)


@kernel
def _local_law(
    predictor: Array, log_ceiling: Array, dispersion: Array, noise_slope: float, typical: float
) -> tuple[Array, Array]:
    elasticity, local = np.empty_like(predictor), np.empty_like(predictor)
    for i in range(predictor.shape[0]):
        for j in range(predictor.shape[1]):
            level, elasticity[i, j] = log_rate(predictor[i, j], log_ceiling[i, j])
            local[i, j] = dispersion_at(level, dispersion[j], noise_slope, typical)
    return elasticity, local


@kernel
def mean_rates(mean: Array, variance: Array, log_ceiling: Array) -> Array:
    """The expected rate under each Gaussian predictor. All are flat arrays of one length."""
    rates = np.zeros(len(mean))
    deviation = np.sqrt(np.maximum(variance, 0))
    for index, node in enumerate(_NODES):
        for cell in range(len(mean)):
            predictor = mean[cell] + node * deviation[cell]
            rates[cell] += _WEIGHTS[index] * exp(log_rate(predictor, log_ceiling[cell])[0])
    return rates


def presence_logit(block: Block, parameters: Parameters) -> Array:
    logit = block.design @ parameters.presence_coef.T
    if parameters.cell_presence_coef.size:
        logit += block.cell_design @ parameters.cell_presence_coef
    return logit
