"""A block's share of the ELBO, and of its gradient in the cells' own parameters."""

import numpy as np

from ..._core.types import Array
from .block import Block
from .families import CellTerms, cell_terms, log_factorials
from .linalg import over_columns
from .parameters import Parameters, Parts
from .predictor import Belief, Predictor
from .rows import Rows


def row_elbos(
    block: Block, predictor: Predictor, rows: Rows, root: Array | None = None
) -> tuple[Array, Belief, CellTerms]:
    """Each row's ELBO, less ``fixed_terms``, with what it was computed from."""
    belief = predictor.believe(block, rows, root)
    terms = cell_terms(block, belief.mean, belief.variance, predictor.parameters)
    return terms.value.sum(axis=1) - belief.divergence, belief, terms


def fixed_terms(block: Block) -> Array:
    """The part of each row's log-likelihood that no parameter touches."""
    offsets = np.log(np.where(block.exposure > 0, block.exposure, 1))
    return (block.counts * offsets).sum(axis=1) - log_factorials(block.counts)


def family_gradient(block: Block, terms: CellTerms, parameters: Parameters) -> Parts:
    """The gradient of a block's cells in the dispersions, the ceilings and the presence part."""
    model, weights, gradient = parameters.model, block.weights, {}
    if model.dispersion:
        gradient["log_dispersion"] = (weights @ terms.dispersion_score)[:, None]
    if model.falling_noise:
        in_slope = (weights @ terms.noise_score).sum(keepdims=True)
        gradient["noise_logit"] = in_slope * parameters.noise_slope * (1 - parameters.noise_slope)
    if model.fits_ceiling:
        gradient["log_ceiling"] = (weights @ terms.ceiling_score)[:, None]
    if parameters.presence_coef.size:
        gradient["presence_coef"] = terms.presence_score.T @ (weights[:, None] * block.design)
    if parameters.cell_presence_coef.size:
        by_row = over_columns(terms.presence_score, block.cell_design)
        gradient["cell_presence_coef"] = weights @ by_row
    return gradient
