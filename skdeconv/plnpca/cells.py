"""The distribution of one cell, given a Gaussian belief about its linear predictor."""

from dataclasses import dataclass, field
from typing import Literal

import numpy as np
from scipy.special import digamma, expit, gammaln

from .._typing import Array
from .parameters import Parameters
from .table import Block, Histogram

Detail = Literal["predictor", "gradient", "information"]

# Three-point Gauss-Hermite: the nodes are the mean and the mean ± √3 standard deviations.
_WEIGHTS = np.array([1, 4, 1]) / 6
_MIN_VARIANCE = 1e-12
# Above its ceiling a rate grows as this power of exp(predictor). A flat top could not rank the
# largest rows, and a much steeper one lets the log-normal tail back in.
_TAIL_POWER = 0.1
_KNEE = 2  # how sharply it bends: at a tenth of the ceiling, a rate is held down by 0.5%
# Predictions are made once, and can afford a finer rule.
_FINE_NODES, _FINE_WEIGHTS = np.polynomial.hermite_e.hermegauss(21)
_FINE_WEIGHTS /= _FINE_WEIGHTS.sum()


@dataclass
class CellTerms:
    """Each cell's expected log-likelihood, without constants, and its derivatives. All (b, p).

    ``scores`` has the derivatives in the logs of ``"dispersion"`` and ``"ceiling"``, and in the
    logit of ``"presence"``. ``information`` has Fisher informations, which unlike ``curvature``
    are never negative, for those three, the ``"predictor"`` and ``"predictor,ceiling"``.
    """

    value: Array
    slope: Array  # the derivative in the predictor's mean
    curvature: Array  # minus twice the derivative in the predictor's variance
    scores: dict[str, Array] = field(default_factory=dict)
    information: dict[str, Array] = field(default_factory=dict)


def cell_terms(
    block: Block, mean: Array, variance: Array, parameters: Parameters, detail: Detail
) -> CellTerms:
    """Evaluate a block. ``variance`` is used as scratch space."""
    if parameters.model.dispersion:
        terms = _negative_binomial(block, mean, variance, parameters, detail)
    else:
        terms = _poisson(block, mean, variance)
    if parameters.model.zero_inflation:
        _inflate_zeros(terms, block, presence_logit(block, parameters))
    return terms


def _poisson(block: Block, mean: Array, variance: Array) -> CellTerms:
    expected = variance
    expected *= 0.5
    expected += mean
    np.exp(expected, out=expected)
    expected *= block.effort
    value = block.counts * mean
    value -= expected
    return CellTerms(value, block.counts - expected, expected, {}, {"predictor": expected})


def _negative_binomial(
    block: Block, mean: Array, variance: Array, parameters: Parameters, detail: Detail
) -> CellTerms:
    counts, dispersion = block.counts, parameters.dispersion
    expected, elasticity, inflation, scratch = np.empty((4, 3, *mean.shape))

    spread = np.maximum(variance, _MIN_VARIANCE, out=variance)
    spread *= 3
    np.sqrt(spread, out=spread)
    np.subtract(mean, spread, out=expected[0])
    expected[1] = mean
    np.add(mean, spread, out=expected[2])
    np.exp(expected, out=expected)

    crowding = np.multiply(expected, 1 / parameters.ceiling, out=elasticity)
    crowding **= _KNEE
    crowding += 1
    log_brake = np.log(crowding, out=scratch)
    log_brake *= (_TAIL_POWER - 1) / _KNEE
    value = mean + _average(log_brake)
    expected *= np.exp(log_brake, out=scratch)
    expected *= block.effort
    np.divide(1 - _TAIL_POWER, crowding, out=elasticity)
    elasticity += _TAIL_POWER  # the slope of log(expected) in the predictor

    np.multiply(expected, 1 / dispersion, out=inflation)
    inflation += 1  # the count's variance over its mean
    log_inflation = _average(np.log(inflation, out=scratch))
    value -= log_inflation
    value *= counts
    log_inflation *= dispersion
    value -= log_inflation

    residual = np.subtract(counts, expected, out=scratch)
    residual /= inflation
    mean_residual = _average(residual)
    slopes = np.multiply(residual, elasticity, out=scratch)
    curvature = slopes[0] - slopes[2]
    curvature /= spread
    curvature *= 0.5
    terms = CellTerms(value, _average(slopes), curvature)

    if detail != "predictor":
        log_inflation += mean_residual
        terms.scores["dispersion"] = np.negative(log_inflation, out=log_inflation)
        terms.scores["ceiling"] = mean_residual - terms.slope
    if detail == "information":
        weight = expected / inflation
        terms.information = {
            "predictor": _average(weight * elasticity**2),
            "predictor,ceiling": _average(weight * elasticity * (1 - elasticity)),
            "ceiling": _average(weight * (1 - elasticity) ** 2),
            "dispersion": _average((1 - 1 / inflation) ** 2) / 2,
        }
    return terms


def _average(at_nodes: Array) -> Array:
    return (_WEIGHTS @ at_nodes.reshape(3, -1)).reshape(at_nodes.shape[1:])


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
    brake = np.logaddexp(0, _KNEE * (predictor - np.log(ceiling))) / _KNEE
    return np.exp(predictor - (1 - _TAIL_POWER) * brake)


def expected_counts(block: Block, mean: Array, variance: Array, parameters: Parameters) -> Array:
    """The posterior mean of every cell of a block, observed or not."""
    if parameters.model.ceiling:
        deviation, expected = np.sqrt(np.maximum(variance, 0)), np.zeros_like(mean)
        for node, weight in zip(_FINE_NODES, _FINE_WEIGHTS, strict=True):
            expected += weight * rate(mean + node * deviation, parameters.ceiling)
    else:
        expected = np.exp(mean + variance / 2)
    if parameters.model.zero_inflation:
        expected *= expit(presence_logit(block, parameters))
    return expected * block.exposure
