"""The distribution of one cell, given a Gaussian belief about its linear predictor."""

from dataclasses import dataclass, field
from typing import Literal

import numpy as np
from scipy.special import digamma, expit, gammaln

from ..._core.types import Array
from .counts import Block, Histogram
from .parameters import Model, Parameters

Detail = Literal["predictor", "gradient", "information"]

# Three-point Gauss-Hermite: the nodes are the mean and the mean ± √3 standard deviations.
_WEIGHTS = np.array([1, 4, 1]) / 6
_MIN_VARIANCE = 1e-12
_MAX_LOG_RATE = 200.0  # an overflow in a gap would survive its zero effort, as NaN
# Above its ceiling a rate grows as this power of exp(predictor). A flat top could not rank the
# largest rows, and a much steeper one lets the log-normal tail back in.
_TAIL_POWER = 0.1
KNEE = 2  # how sharply it bends: at a tenth of the ceiling, a rate is held down by 0.5%
# Predictions are made once, and can afford a finer rule.
_FINE_NODES, _FINE_WEIGHTS = np.polynomial.hermite_e.hermegauss(21)
_FINE_WEIGHTS /= _FINE_WEIGHTS.sum()


@dataclass
class CellTerms:
    """Each cell's expected log-likelihood, without constants, and its derivatives. All (b, p).

    ``scores`` has the derivatives in the logs of ``"dispersion"`` and ``"ceiling"``, and in the
    logit of ``"presence"``. ``information`` has Fisher informations, which unlike ``curvature``
    are never negative, for those three, the ``"predictor"`` and ``"predictor,ceiling"``.
    ``"charged"`` is the ceiling's at the central node alone.
    """

    value: Array
    slope: Array  # the derivative in the predictor's mean
    curvature: Array  # minus twice the derivative in the predictor's variance
    scores: dict[str, Array] = field(default_factory=dict)
    information: dict[str, Array] = field(default_factory=dict)


def spare_planes(model: Model) -> int:
    """How many (b, p) arrays of working space ``cell_terms`` needs."""
    return 17 if model.dispersion else 2


def cell_terms(
    block: Block, mean: Array, variance: Array, spare: Array, parameters: Parameters, detail: Detail
) -> CellTerms:
    """Evaluate a block. ``variance`` and ``spare`` are overwritten, and hold some results."""
    if parameters.model.dispersion:
        terms = _negative_binomial(block, mean, variance, spare, parameters, detail)
    else:
        terms = _poisson(block, mean, variance, spare)
    if parameters.model.zero_inflation:
        _inflate_zeros(terms, block, presence_logit(block, parameters))
    return terms


def _poisson(block: Block, mean: Array, variance: Array, spare: Array) -> CellTerms:
    expected = variance
    expected *= 0.5
    expected += mean
    np.exp(np.minimum(expected, _MAX_LOG_RATE, out=expected), out=expected)
    expected *= block.effort
    value = np.multiply(block.counts, mean, out=spare[0])
    value -= expected
    slope = np.subtract(block.counts, expected, out=spare[1])
    return CellTerms(value, slope, expected, {}, {"predictor": expected})


def _negative_binomial(
    block: Block, mean: Array, variance: Array, spare: Array, parameters: Parameters, detail: Detail
) -> CellTerms:
    counts, dispersion = block.counts, parameters.dispersion
    expected, elasticity, inflation, scratch = spare[:12].reshape(4, 3, *mean.shape)
    value, slope, curvature, log_inflation, mean_residual = spare[12:]

    spread = np.maximum(variance, _MIN_VARIANCE, out=variance)
    spread *= 3
    np.sqrt(spread, out=spread)
    np.subtract(mean, spread, out=expected[0])
    expected[1] = mean
    np.add(mean, spread, out=expected[2])
    np.exp(expected, out=expected)

    crowding = np.multiply(expected, 1 / parameters.ceiling, out=elasticity)
    crowding **= KNEE
    crowding += 1
    log_brake = np.log(crowding, out=scratch)
    log_brake *= (_TAIL_POWER - 1) / KNEE
    _average(log_brake, out=value)
    value += mean
    expected *= np.exp(log_brake, out=scratch)
    expected *= block.effort
    np.divide(1 - _TAIL_POWER, crowding, out=elasticity)
    elasticity += _TAIL_POWER  # the slope of log(expected) in the predictor

    np.multiply(expected, 1 / dispersion, out=inflation)
    inflation += 1  # the count's variance over its mean
    _average(np.log(inflation, out=scratch), out=log_inflation)
    value -= log_inflation
    value *= counts
    log_inflation *= dispersion
    value -= log_inflation

    residual = np.subtract(counts, expected, out=scratch)
    residual /= inflation
    _average(residual, out=mean_residual)
    slopes = np.multiply(residual, elasticity, out=scratch)
    np.subtract(slopes[0], slopes[2], out=curvature)
    curvature /= spread
    curvature *= 0.5
    terms = CellTerms(value, _average(slopes, out=slope), curvature)

    if detail != "predictor":
        log_inflation += mean_residual
        terms.scores["dispersion"] = np.negative(log_inflation, out=log_inflation)
        terms.scores["ceiling"] = np.subtract(mean_residual, slope, out=mean_residual)
    if detail == "information":
        weight = expected / inflation
        terms.information = {
            "predictor": _average(weight * elasticity**2),
            "predictor,ceiling": _average(weight * elasticity * (1 - elasticity)),
            "ceiling": _average(weight * (1 - elasticity) ** 2),
            "dispersion": _average((1 - 1 / inflation) ** 2) / 2,
        }
    if parameters.model.ceiling:
        _charge_for_ceiling(terms, expected[1], inflation[1], elasticity[1], parameters, detail)
    return terms


def _charge_for_ceiling(
    terms: CellTerms,
    expected: Array,
    inflation: Array,
    elasticity: Array,
    parameters: Parameters,
    detail: Detail,
) -> None:
    """Subtract ½ var(log ceiling) × the cell's information on it. The arrays are spent.

    This is the price of an uncertain ceiling. Without it a ceiling is a free parameter, and sinks
    to fit the noise of its column's largest count.
    """
    braking = 1 - elasticity
    calm = np.reciprocal(inflation, out=inflation)
    charge = expected
    charge *= calm
    charge *= braking
    charge *= braking
    if detail == "information":
        terms.information["charged"] = charge.copy()
    charge *= parameters.ceiling_variance / 2
    terms.value -= charge

    # The derivatives of log(charge), in the predictor and then in the other two.
    in_predictor = elasticity * calm
    elasticity -= _TAIL_POWER
    elasticity *= 2 * KNEE / (1 - _TAIL_POWER)
    in_predictor += elasticity
    in_predictor *= charge
    terms.slope -= in_predictor
    if detail != "predictor":
        calm *= charge
        terms.scores["ceiling"] += in_predictor - calm
        terms.scores["dispersion"] += calm - charge


def _average(at_nodes: Array, out: Array | None = None) -> Array:
    out = np.empty(at_nodes.shape[1:]) if out is None else out
    np.matmul(_WEIGHTS, at_nodes.reshape(3, out.size), out=out.reshape(-1))
    return out


def _inflate_zeros(terms: CellTerms, block: Block, logit: Array) -> None:
    """Let each zero be an absence, with its posterior probability of that maximised out."""
    seen, joint = block.counts > 0, terms.value + logit
    present = np.where(seen, 1, expit(joint))
    terms.value = np.where(seen, joint, np.logaddexp(0, joint)) - np.logaddexp(0, logit)
    terms.slope, terms.curvature = terms.slope * present, terms.curvature * present
    terms.scores = {name: score * present for name, score in terms.scores.items()}
    terms.information = {name: info * present for name, info in terms.information.items()}
    terms.scores["presence"] = present - expit(logit)
    terms.information["presence"] = terms.scores["presence"] ** 2


def dispersion_terms(histogram: Histogram, dispersion: Array) -> tuple[float, Array]:
    """The negative binomial's log-gamma terms, and their gradient in the log dispersions."""
    columns, counts, weights = histogram
    r = dispersion[columns]
    value = gammaln(counts + r) - gammaln(dispersion)[columns] - counts * np.log(r)
    slope = r * (digamma(counts + r) - digamma(dispersion)[columns])
    return float(weights @ value), np.bincount(columns, weights * slope, len(dispersion))


def presence_logit(block: Block, parameters: Parameters) -> Array:
    rowwise = block.design @ parameters.presence_coef.T
    return rowwise + block.cell_design @ parameters.cell_presence_coef


def rate(predictor: Array, ceiling: Array) -> Array:
    """The expected count for one unit of effort: exp(predictor), levelling off at the ceiling."""
    brake = np.logaddexp(0, KNEE * (predictor - np.log(ceiling))) / KNEE
    return np.exp(predictor - (1 - _TAIL_POWER) * brake)


def expected_counts(block: Block, mean: Array, variance: Array, parameters: Parameters) -> Array:
    """The posterior mean of every cell of a block, observed or not."""
    if parameters.model.ceiling:
        deviation, expected = np.sqrt(np.maximum(variance, 0)), np.zeros_like(mean)
        for node, weight in zip(_FINE_NODES, _FINE_WEIGHTS, strict=True):
            expected += weight * rate(mean + node * deviation, parameters.ceiling)
    else:
        expected = np.exp(np.minimum(mean + variance / 2, _MAX_LOG_RATE))
    if parameters.model.zero_inflation:
        expected *= expit(presence_logit(block, parameters))
    return expected * block.exposure
