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
# Gauss-Hermite: the sides, √3 standard deviations away, and the weights. The mean comes last, so
# that what the kernel leaves behind is the mean's.
THREE_NODES = (-1.0, 1 / 6), (1.0, 1 / 6), (0.0, 2 / 3)
_N_SUMS, _N_WORK_ARRAYS = 6, 7  # the first terms are sums over those nodes
# Predictions are made once, and can afford a finer rule than the fit's three points.
_NODES, _WEIGHTS = np.polynomial.hermite_e.hermegauss(21)
_WEIGHTS /= math.sqrt(2 * math.pi)


class CellTerms(NamedTuple):
    """Each cell's expected log-likelihood, less ``fixed_terms``, and derivatives. All (b, p)."""

    value: Array
    slope: Array  # the derivative in the predictor's mean
    curvature: Array  # minus twice the derivative in the predictor's variance
    # From here on, a model fills only what it needs.
    dispersion_score: Array  # the derivative in the log dispersion
    noise_score: Array  # in the slope of the log dispersion
    ceiling_score: Array  # in the log ceiling
    information: Array  # Fisher's, on the log of the expected count
    level: Array  # the log rate at the predictor's mean
    elasticity: Array  # its slope in the predictor
    gamma_share: Array  # the share of the count's variance that the dispersion causes
    presence_score: Array  # the derivative in the logit of presence


def cell_terms(block: Block, mean: Array, variance: Array, parameters: Parameters) -> CellTerms:
    # One allocation, which the allocator hands back for the next block. Separate arrays come as
    # fresh pages each time, and faulting those in took longer than the arithmetic.
    n_terms, model = len(CellTerms._fields), parameters.model
    space = np.empty((n_terms + _N_WORK_ARRAYS, *mean.shape))
    # The kernels run along all cells at once, as the rows of a narrow table would not vectorise.
    flat = space.reshape(len(space), -1)
    out = CellTerms(*flat[:n_terms])
    cells = block.counts.ravel(), block.effort.ravel(), mean.ravel(), variance.ravel()
    if model.dispersion or model.ceiling:
        noise = parameters.noise_slope, parameters.log_typical_rate
        space[:_N_SUMS] = 0
        np.add(parameters.log_ceilings, block.headroom[:, None], out=space[-2])
        space[-1] = finite_dispersions(parameters.log_dispersions)
        _negative_binomial(*cells, flat[-2], flat[-1], *noise, flat[n_terms:], out)
        space[-1] = parameters.ceiling_variance
        _charge_for_ceiling(flat[-1], *noise, out)
    else:
        _poisson(*cells, out)
    if model.zero_inflation:
        _inflate_zeros(cells[0], presence_logit(block, parameters).ravel(), out)
    return CellTerms(*space[:n_terms])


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


@kernel
def _negative_binomial(
    counts: Array,
    effort: Array,
    mean: Array,
    variance: Array,
    log_ceiling: Array,
    dispersion: Array,
    noise_slope: float,
    typical: float,
    work: Array,
    out: CellTerms,
) -> None:
    """Average over three nodes of the predictor.

    Several short loops are faster than one long one, as the processor can overlap their turns.
    """
    reach, expected, r, gammas, gammas_in_r = work[0], work[1], work[2], work[3], work[4]
    cells, level, elasticity = range(len(counts)), out.level, out.elasticity
    for i in cells:
        reach[i] = np.sqrt(3 * max(variance[i], _MIN_VARIANCE))
    for side, weight in THREE_NODES:
        for i in cells:
            level[i], elasticity[i] = log_rate(mean[i] + side * reach[i], log_ceiling[i])
        for i in cells:
            expected[i] = effort[i] * exp(level[i])
        if side < 0 or noise_slope:  # or else the first node's still hold
            for i in cells:
                r[i] = dispersion_at(level[i], dispersion[i], noise_slope, typical)
            for i in cells:
                gammas[i], gammas_in_r[i] = log_rising_ratio(counts[i], r[i])
        for i in cells:
            count, log_inflation = counts[i], log1p(expected[i] / r[i])
            residual = (count - expected[i]) * r[i] / (r[i] + expected[i])
            in_r = gammas_in_r[i] + count - residual - r[i] * log_inflation
            in_level = residual + noise_slope * in_r
            out.value[i] += weight * (gammas[i] + count * level[i] - (count + r[i]) * log_inflation)
            out.slope[i] += weight * in_level * elasticity[i]
            out.curvature[i] -= side * in_level * elasticity[i] / (2 * reach[i])
            out.dispersion_score[i] += weight * in_r
            out.noise_score[i] += weight * in_r * (level[i] - typical)
            out.ceiling_score[i] += weight * in_level * (1 - elasticity[i])
    for i in cells:
        out.gamma_share[i] = expected[i] / (r[i] + expected[i])
        out.information[i] = r[i] * out.gamma_share[i]


@kernel
def _charge_for_ceiling(
    variance: Array, noise_slope: float, typical: float, out: CellTerms
) -> None:
    """An uncertain ceiling costs half its variance times the cell's information on it.

    Otherwise it would sink to fit the noise of its column's largest count.
    """
    for i in range(len(variance)):
        elasticity, gamma_share = out.elasticity[i], out.gamma_share[i]
        charge = variance[i] / 2 * out.information[i] * (1 - elasticity) ** 2
        in_level = charge * (1 - (1 - noise_slope) * gamma_share)
        in_bend = charge * 2 * KNEE * (elasticity - _TAIL_POWER) / (1 - _TAIL_POWER)
        out.value[i] -= charge
        out.slope[i] -= in_level * elasticity + in_bend
        out.dispersion_score[i] -= charge * gamma_share
        out.noise_score[i] -= charge * gamma_share * (out.level[i] - typical)
        out.ceiling_score[i] -= in_level * (1 - elasticity) - in_bend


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


def mean_rates(mean: Array, variance: Array, log_ceiling: Array) -> Array:
    """The expected rate under each Gaussian predictor. All are flat arrays of one length."""
    if np.isinf(log_ceiling).all():
        return np.exp(np.minimum(mean + variance / 2, _MAX_LOG_RATE))
    return _mean_rates(mean, variance, log_ceiling)


@kernel
def _mean_rates(mean: Array, variance: Array, log_ceiling: Array) -> Array:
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
