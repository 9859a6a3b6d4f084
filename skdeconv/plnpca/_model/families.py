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
# Predictions are made once, and can afford a finer rule than the fit's three points.
_NODES, _WEIGHTS = np.polynomial.hermite_e.hermegauss(21)
_WEIGHTS /= math.sqrt(2 * math.pi)


class CellTerms(NamedTuple):
    """Each cell's expected log-likelihood, less ``fixed_terms``, and derivatives. All (b, p).

    A model fills only what it needs.
    """

    value: Array
    slope: Array  # the derivative in the predictor's mean
    dispersion_score: Array  # in the log dispersion
    noise_score: Array  # in the slope of the log dispersion
    ceiling_score: Array  # in the log ceiling
    curvature: Array  # minus twice the derivative in the predictor's variance
    information: Array  # Fisher's, on the log of the expected count
    elasticity: Array  # the slope of the log rate in the predictor, at its mean
    gamma_share: Array  # the share of the count's variance that the dispersion causes
    presence_score: Array  # the derivative in the logit of presence


_N_TERMS, _N_FIRST_ORDER = len(CellTerms._fields), CellTerms._fields.index("curvature")

_TILE = 192  # cells, whose working arrays take 36 kB
_WORK_ARRAYS = (
    *("y", "log_ceiling", "doubt", "dispersion", "reach", "level", "expected", "r"),
    *("log_inflation", "gammas", "gammas_in_r", "some_y", "some_r"),
)
# In one record the arrays are known not to overlap, which the compiler needs to vectorise.
_WORK = np.dtype(
    (
        np.record,
        [
            ("terms", float, (_N_TERMS - 1, _TILE)),
            ("counted", np.uint64, _TILE),
            *((name, float, _TILE) for name in _WORK_ARRAYS),
        ],
    ),
    align=True,
)


def cell_terms(
    block: Block, mean: Array, variance: Array, parameters: Parameters, first_order: bool = False
) -> CellTerms:
    """``first_order`` saves the writing of the curvature and the three terms after it."""
    # One allocation, which the allocator hands back for the next block. Separate arrays come as
    # fresh pages each time, and faulting those in took longer than the arithmetic.
    space, model = np.empty((_N_TERMS, *mean.shape)), parameters.model
    # The kernels run along all cells at once, as the rows of a narrow table would not vectorise.
    flat = space.reshape(_N_TERMS, -1)
    cells = block.counts.ravel(), block.effort.ravel(), mean.ravel(), variance.ravel()
    written = flat[: _N_FIRST_ORDER if first_order else -1]
    if model.dispersion or model.ceiling:
        dispersions = finite_dispersions(parameters.log_dispersions)
        columns = parameters.log_ceilings, parameters.ceiling_variance, dispersions
        noise = parameters.noise_slope, parameters.log_typical_rate
        _negative_binomial(*cells, block.headroom, *columns, *noise, np.empty(1, _WORK), written)
    else:
        _poisson(*cells, CellTerms(*flat))
    if model.zero_inflation:
        _inflate_zeros(cells[0], presence_logit(block, parameters).ravel(), CellTerms(*flat))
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
    return _bend(predictor, log_ceiling, _nearness(predictor, log_ceiling))


@inlined
def _nearness(predictor: float, log_ceiling: float) -> float:
    """1 at the ceiling, and falling to 0 on either side."""
    return exp(-KNEE * abs(predictor - log_ceiling))


@inlined
def _bend(predictor: float, log_ceiling: float, nearness: float) -> tuple[float, float]:
    excess = max(predictor - log_ceiling, 0.0) + log1p(nearness) / KNEE
    braking = (1.0 if predictor > log_ceiling else nearness) / (1 + nearness)
    level = predictor - (1 - _TAIL_POWER) * excess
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
    headroom: Array,
    log_ceilings: Array,
    ceiling_variances: Array,
    dispersions: Array,
    noise_slope: float,
    typical: float,
    tiles: Array,
    out: Array,
) -> None:
    """Average over three nodes of the predictor, and write the first ``len(out)`` cell terms.

    It works on a tile of cells at a time, which stays in the processor's nearest cache. Several
    short loops are faster than one long one, as the processor can overlap their turns.
    """
    tile, p = tiles[0], len(dispersions)
    terms, y, counted, r = tile.terms, tile.y, tile.counted, tile.r
    value, slope, in_dispersion, in_noise = terms[0], terms[1], terms[2], terms[3]
    in_ceiling, curvature, information = terms[4], terms[5], terms[6]
    elasticity, gamma_share, reach, level = terms[7], terms[8], tile.reach, tile.level
    expected, log_inflation, log_ceiling = tile.expected, tile.log_inflation, tile.log_ceiling
    gammas, gammas_in_r, some_y, some_r = tile.gammas, tile.gammas_in_r, tile.some_y, tile.some_r
    doubt, dispersion = tile.doubt, tile.dispersion

    # Positions are unsigned, or Numba checks each for a minus sign and the loops do not vectorise.
    for first in range(0, len(counts), _TILE):
        size, start = min(_TILE, len(counts) - first), np.uint64(first)
        cells, n_counted = range(np.uint64(size)), np.uint64(0)
        for i in cells:
            y[i], reach[i] = counts[start + i], np.sqrt(3 * max(variance[start + i], _MIN_VARIANCE))
            value[i] = slope[i] = curvature[i] = in_dispersion[i] = in_noise[i] = in_ceiling[i] = 0
            gammas[i] = gammas_in_r[i] = 0
        for i in cells:
            counted[n_counted] = i
            n_counted += np.uint64(y[i] > 0)
        for row in range(first // p, (first + size - 1) // p + 1):
            low, high = max(row * p - first, 0), min((row + 1) * p - first, size)
            column, at, lift = np.uint64(first + low - row * p), np.uint64(low), headroom[row]
            for j in range(np.uint64(high - low)):
                log_ceiling[at + j] = log_ceilings[column + j] + lift
                doubt[at + j] = ceiling_variances[column + j]
                dispersion[at + j] = dispersions[column + j]

        for side, weight in THREE_NODES:
            for i in cells:
                level[i] = mean[start + i] + side * reach[i]
                elasticity[i] = _nearness(level[i], log_ceiling[i])
            for i in cells:
                level[i], elasticity[i] = _bend(level[i], log_ceiling[i], elasticity[i])
            for i in cells:
                expected[i] = effort[start + i] * exp(level[i])
            if side < 0 or noise_slope:  # or else the first node's still hold
                for i in cells:
                    r[i] = dispersion_at(level[i], dispersion[i], noise_slope, typical)
                # The gamma functions are the dearest part, and a zero has none.
                for k in range(n_counted):
                    some_y[k], some_r[k] = y[counted[k]], r[counted[k]]
                for k in range(n_counted):
                    some_y[k], some_r[k] = log_rising_ratio(some_y[k], some_r[k])
                for k in range(n_counted):
                    gammas[counted[k]], gammas_in_r[counted[k]] = some_y[k], some_r[k]
            for i in cells:
                log_inflation[i] = log1p(expected[i] / r[i])
            for i in cells:
                residual = (y[i] - expected[i]) * r[i] / (r[i] + expected[i])
                in_r = gammas_in_r[i] + y[i] - residual - r[i] * log_inflation[i]
                in_level = residual + noise_slope * in_r
                value[i] += weight * (
                    gammas[i] + y[i] * level[i] - (y[i] + r[i]) * log_inflation[i]
                )
                slope[i] += weight * in_level * elasticity[i]
                curvature[i] -= side * in_level * elasticity[i]
                in_dispersion[i] += weight * in_r
                in_noise[i] += weight * in_r * (level[i] - typical)
                in_ceiling[i] += weight * in_level * (1 - elasticity[i])

        # An uncertain ceiling costs half its variance times the cell's information on it.
        # Otherwise it would sink to fit the noise of its column's largest count.
        for i in cells:
            curvature[i] /= 2 * reach[i]
            gamma_share[i] = expected[i] / (r[i] + expected[i])
            information[i] = r[i] * gamma_share[i]
            charge = doubt[i] / 2 * information[i] * (1 - elasticity[i]) ** 2
            in_level = charge * (1 - (1 - noise_slope) * gamma_share[i])
            in_bend = charge * 2 * KNEE * (elasticity[i] - _TAIL_POWER) / (1 - _TAIL_POWER)
            value[i] -= charge
            slope[i] -= in_level * elasticity[i] + in_bend
            in_dispersion[i] -= charge * gamma_share[i]
            in_noise[i] -= charge * gamma_share[i] * (level[i] - typical)
            in_ceiling[i] -= in_level * (1 - elasticity[i]) - in_bend
        for term in range(len(out)):
            for i in cells:
                out[term, start + i] = terms[term, i]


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


def log_factorials(counts: Array) -> Array:
    """``Σ_j log(counts_ij!)`` for each row."""
    sums = np.empty(len(counts))
    _log_factorials(counts, sums)
    return sums


@kernel
def _log_factorials(counts: Array, sums: Array) -> None:
    for i in range(counts.shape[0]):
        total = 0.0
        for j in range(counts.shape[1]):
            total += log_rising_ratio(counts[i, j], 1.0)[0]
        sums[i] = total


def local_law(predictor: Array, headroom: Array, parameters: Parameters) -> tuple[Array, Array]:
    """The elasticity and the dispersion at each of a block's predictors."""
    dispersions = finite_dispersions(parameters.log_dispersions)
    noise = dispersions, parameters.noise_slope, parameters.log_typical_rate
    elasticity, local = np.empty((2, *predictor.shape))
    _local_law(predictor, parameters.log_ceilings + headroom[:, None], *noise, elasticity, local)
    return elasticity, local


@kernel
def _local_law(
    predictor: Array,
    log_ceiling: Array,
    dispersion: Array,
    noise_slope: float,
    typical: float,
    elasticity: Array,
    local: Array,
) -> None:
    for i in range(predictor.shape[0]):
        for j in range(predictor.shape[1]):
            level, elasticity[i, j] = log_rate(predictor[i, j], log_ceiling[i, j])
            local[i, j] = dispersion_at(level, dispersion[j], noise_slope, typical)


def mean_rates(mean: Array, variance: Array, log_ceiling: Array) -> Array:
    """The expected rate under each Gaussian predictor. All are flat arrays of one length."""
    if np.isinf(log_ceiling).all():
        return np.exp(np.minimum(mean + variance / 2, _MAX_LOG_RATE))
    rates, deviation = np.zeros(len(mean)), np.sqrt(np.maximum(variance, 0))
    _add_rates(mean, deviation, log_ceiling, rates)
    return rates


@kernel
def _add_rates(mean: Array, deviation: Array, log_ceiling: Array, rates: Array) -> None:
    for node in range(len(_NODES)):
        for cell in range(len(mean)):
            predictor = mean[cell] + _NODES[node] * deviation[cell]
            rates[cell] += _WEIGHTS[node] * exp(log_rate(predictor, log_ceiling[cell])[0])


def presence_logit(block: Block, parameters: Parameters) -> Array:
    logit = block.design @ parameters.presence_coef.T
    if parameters.cell_presence_coef.size:
        logit += block.cell_design @ parameters.cell_presence_coef
    return logit
