"""What a block's cells say about the columns' parameters, and about those that all share."""

import numpy as np

from ..._core.types import Array
from .block import Block
from .families import CellTerms
from .linalg import gram, inverse_root, weighted_grams
from .parameters import COLUMN_PARTS, SHARED_PARTS, CountModel, Parameters, Parts
from .predictor import Predictor


def predictor_information(terms: CellTerms, model: CountModel) -> Array:
    """Fisher's, on each cell's predictor."""
    return terms.information * np.square(terms.elasticity) if model.ceiling else terms.information


def family_sums(
    block: Block, regressors: Array, terms: CellTerms, information: Array, model: CountModel
) -> Parts:
    """A block's share of ``family_blocks``, given the cells' ``information`` on the predictors."""
    weights, sums = block.weights, {}
    if model.dispersion:
        sums["dispersion"] = weights @ terms.dispersion_information
    if model.fits_ceiling:
        sums["ceiling"] = weights @ terms.ceiling_information
        both = terms.ceiling_information * information
        sums["cross"] = np.sqrt(both, out=both).T @ (weights[:, None] * regressors)
    if model.zero_inflation:
        on_presence = weights[:, None] * np.square(terms.presence_score)
        sums["presence"] = weighted_grams(on_presence.T, block.design)
    return sums


def family_blocks(sums: Parts, parameters: Parameters) -> tuple[Array, Array]:
    """Each column's information on its m ``COLUMN_PARTS`` after theta, and between them and theta.

    The shapes are (p, m, m) and (p, m, k).
    """
    model, (p, k) = parameters.model, parameters.theta.shape
    dispersion, ceiling, presence = parameters.slots(COLUMN_PARTS[1:]).values()
    own, cross = np.zeros((p, presence.stop, presence.stop)), np.zeros((p, presence.stop, k))
    if model.dispersion:
        own[:, dispersion.start, dispersion.start] = sums["dispersion"]
    if model.fits_ceiling:
        own[:, ceiling.start, ceiling.start] = sums["ceiling"]
        cross[:, ceiling.start] = sums["cross"]
    if model.zero_inflation:
        own[:, presence, presence] = sums["presence"]
    return own, cross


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
        response = gram(inverse_root(predictor.row_precision(block, information))) @ coupling
        result[cell, cell] = total(weighted, design) - total(coupling, response)
    if parameters.cell_presence_coef.size:
        on_presence = np.square(terms.presence_score)[:, :, None]
        result[presence, presence] = total(on_presence * design, design)
    return result, response
