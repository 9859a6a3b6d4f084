"""The wide pass that opens each round: the ELBO, its curvature, and the variances that it asks for.

It is the only work of a round that grows with the square of the rank.
"""

from dataclasses import dataclass, replace

import numpy as np

from ..._core.types import Array
from .._inputs.count_table import CountTable
from .._model.block import Block
from .._model.elbo import row_elbos
from .._model.families import KNEE, CellTerms
from .._model.linalg import (
    apply,
    diagonals,
    gram,
    inverse_root,
    pack,
    ridged_inverse,
    unpack,
    weighted_grams,
)
from .._model.parameters import COLUMN_PARTS, SHARED_PARTS, CountModel, Parameters, Parts
from .._model.predictor import Belief, Predictor, factor_covariance, step_precision
from .._model.priors import CEILING_SD, column_precision, log_prior, shared_precision, unmoved_terms
from .._model.rows import Rows, reach_of, within_reach

DAMPING = 0.8  # full steps of the variances overshoot where they are large, and can cycle
_COVARIANCE_SWEEPS = 2  # between the columns' variances and their prior, which follow each other
_MAX_GROWTH = 6  # of a column's variances in one round
_LONGEST_STEP = 2  # NLopt may go about this many Newton steps along a row's direction
# The charge for an uncertain ceiling grows as the ceiling's information, and so has a curvature.
_CHARGE_CURVATURE = 2 * KNEE**2


@dataclass(frozen=True)
class Curvature:
    """The ELBO at one point, and what the next climb holds fixed."""

    elbo: float  # less the table's fixed terms
    parameters: Parameters  # with new variances
    rows: Rows  # with new precisions
    row_roots: Array  # (n, q, q): the inverse roots of those precisions
    row_scale: Array  # (n, 1): shortens a row's steps where a Newton step would fly too far
    row_pull: Array  # (n, q): the gradient that the columns' variances add to the rows' means
    row_stiffness: Array  # (n,): how many times the columns' average covariance resists a move
    row_response: Array  # (n, q, e): how far the rows' means fall as ``cell_coef`` rises
    loading_stiffness: Array  # (p, q, q): how the rows' variances resist each column's loadings
    column_information: Array  # (p, size, size) on ``COLUMN_PARTS``, without their prior
    shared_information: Array  # on ``SHARED_PARTS`` net of their aliases, with their prior


def measure_curvature(
    table: CountTable,
    parameters: Parameters,
    rows: Rows,
    trust: float = 1.0,
    overwrite: bool = False,
) -> Curvature:
    """``trust`` shortens the steps of the variances. ``overwrite`` reuses ``rows``."""
    predictor, (n, q), model = Predictor(parameters), rows.mean.shape, parameters.model
    new_rows, roots = rows if overwrite else predictor.empty_rows(n), np.empty((n, q, q))
    scale, pull, stiffness = np.empty((n, 1)), np.empty((n, q)), np.empty(n)
    response = np.empty((n, q, len(parameters.cell_coef)))
    doubt = diagonals(parameters.theta_covariance)[:, parameters.d :].sum(axis=1)
    doubt /= doubt.mean() or 1
    aliases = table.cell_aliases

    def measure(block: Block) -> tuple[Array | Parts | int, ...]:
        old, at, weights = rows.take(block.rows), block.rows, block.weights[:, None]
        value, belief, terms = row_elbos(block, predictor, old)
        bearing = predictor.bearing(block, old, belief, terms)
        length = np.full(len(value), DAMPING * trust)
        precision, roots[at] = step_precision(old.precision, bearing.precision, length)
        new = Rows(old.mean, precision)
        new_rows.put(at, new)
        move = apply(roots[at].mT, apply(roots[at], bearing.gradient))
        scale[at] = within_reach(_LONGEST_STEP * reach_of(move @ parameters.loadings.T))
        plain = terms.slope @ parameters.loadings + predictor.prior_factors(block) - old.mean
        pull[at], stiffness[at] = bearing.gradient - plain, np.maximum(terms.curvature @ doubt, 0)

        covariance = pack(factor_covariance(new.precision, model.bayesian, roots[at])[0])
        # A count far above its mean bends the likelihood more than Fisher's information says.
        information = predictor_information(terms, parameters, at_least=terms.curvature)
        net = block
        if aliases.size:
            net = block._replace(
                cell_design=block.cell_design - np.tensordot(block.design, aliases, (1, 1))
            )
        shared, response[at] = shared_information(net, terms, information, predictor)
        return (
            block.weights @ value,
            belief.moments.total(terms.curvature, block.weights) if model.bayesian else 0,
            terms.curvature.T @ (weights * covariance),
            column_sums(block, belief, terms, information, model),
            shared,
        )

    value, hessians, resistance, sums, shared = table.total(measure)
    columns = column_information(table, sums, parameters)
    value += log_prior(parameters)[0] + unmoved_terms(parameters)
    if model.fits_ceiling:
        variance = 1 / (sums["ceiling"] + CEILING_SD**-2)
        parameters = replace(parameters, ceiling_variance=variance)
    if model.bayesian and np.isfinite(value):
        parameters = _update_covariances(
            parameters, table.terms.to_design(hessians), DAMPING * trust
        )
    if model.fits_ceiling:
        ceiling = parameters.slots(COLUMN_PARTS)["log_ceiling"].start
        columns[:, ceiling, ceiling] += _CHARGE_CURVATURE * variance * sums["ceiling"]
    resistance = unpack(resistance)
    shared = shared + np.diag(shared_precision(parameters))
    return Curvature(
        value,
        parameters,
        new_rows,
        roots,
        scale,
        pull,
        stiffness,
        response,
        resistance,
        columns,
        shared,
    )


def predictor_information(
    terms: CellTerms, parameters: Parameters, at_least: Array | float = 0.0
) -> Array:
    information = terms.information
    if parameters.model.ceiling:
        information = information * np.square(terms.elasticity)
    return np.maximum(information, at_least)


def column_sums(
    block: Block, belief: Belief, terms: CellTerms, information: Array, model: CountModel
) -> Parts:
    """A block's share of ``column_information``, given the cells' on their predictors."""
    weights = block.weights
    sums = {"theta": belief.moments.total(information, weights)}
    if model.dispersion:
        sums["dispersion"] = weights @ terms.dispersion_information
    if model.fits_ceiling:
        on_ceiling = terms.information * np.square(1 - terms.elasticity)
        sums["ceiling"] = weights @ on_ceiling
        sums["cross"] = np.sqrt(information * on_ceiling).T @ (weights[:, None] * belief.regressors)
    if model.zero_inflation:
        on_presence = weights[:, None] * np.square(terms.presence_score)
        sums["presence"] = weighted_grams(on_presence.T, block.design)
    return sums


def column_information(table: CountTable, sums: Parts, parameters: Parameters) -> Array:
    """Each column's information on its ``COLUMN_PARTS``, from the total of ``column_sums``."""
    model = parameters.model
    theta, dispersion, ceiling, presence = parameters.slots(COLUMN_PARTS).values()
    result = np.zeros((len(parameters.theta), presence.stop, presence.stop))
    result[:, theta, theta] = table.terms.to_design(sums["theta"])
    if model.dispersion:
        result[:, dispersion.start, dispersion.start] = sums["dispersion"]
    if model.fits_ceiling:
        result[:, theta, ceiling.start] = result[:, ceiling.start, theta] = sums["cross"]
        result[:, ceiling.start, ceiling.start] = sums["ceiling"]
    if model.zero_inflation:
        result[:, presence, presence] = sums["presence"]
    return result


def shared_information(
    block: Block, terms: CellTerms, information: Array, predictor: Predictor
) -> tuple[Array, Array]:
    """A block's information on ``SHARED_PARTS`` once its rows have adjusted, and their response."""
    parameters, design, weights = predictor.parameters, block.cell_design, block.weights
    cell, presence, *_ = parameters.slots(SHARED_PARTS).values()
    result = np.zeros((presence.stop, presence.stop))
    response = np.empty((len(design), parameters.q, 0))

    def total(left: Array, right: Array) -> Array:
        return np.tensordot(weights[:, None, None] * left, right, axes=([0, 1], [0, 1]))

    if parameters.cell_coef.size:
        weighted = information[:, :, None] * design
        coupling = parameters.loadings.T @ weighted
        response = gram(inverse_root(predictor.row_precision(information))) @ coupling
        result[cell, cell] = total(weighted, design) - total(coupling, response)
    if parameters.cell_presence_coef.size:
        on_presence = np.square(terms.presence_score)[:, :, None]
        result[presence, presence] = total(on_presence * design, design)
    return result, response


def _update_covariances(parameters: Parameters, hessians: Array, length: float) -> Parameters:
    """Move the columns' posterior precisions towards their optimum, and the prior with them."""
    k, old = parameters.theta.shape[1], parameters.theta_covariance
    kept = (1 - length) * ridged_inverse(old) + length * hessians
    for _ in range(_COVARIANCE_SWEEPS):
        covariance = gram(inverse_root(kept + length * column_precision(parameters)[:k, :k]))
        # The Hessians hold near the old covariance only, and may be indefinite.
        usable = np.all(diagonals(covariance) < _MAX_GROWTH * diagonals(old), axis=1)
        parameters = replace(
            parameters, theta_covariance=np.where(usable.reshape(-1, 1, 1), covariance, old)
        )
    return parameters
