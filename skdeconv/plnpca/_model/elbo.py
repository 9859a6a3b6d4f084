"""A block's share of the ELBO, and of its gradient in the cells' own parameters."""

from typing import Any

import numpy as np
from scipy.special import gammaln

from ..._core.types import Array
from .block import Block
from .families import ALL_TERMS, CellTerms, cell_terms
from .linalg import over_columns, row_dots
from .parameters import Parameters, Parts
from .predictor import Predictor
from .rows import Rows
from .sites import Sites

# The two priors of the rows. Each has a kind of belief and of root that only it reads.
RowPrior = Predictor | Sites
_LOG_FACTORIALS = gammaln(np.arange(1024) + 1)  # several times quicker to look up


def row_prior(parameters: Parameters) -> RowPrior:
    return Sites(parameters) if parameters.model.timeline else Predictor(parameters)


def row_elbos(
    block: Block, predictor: RowPrior, rows: Rows, root: Any = None, n_terms: int = ALL_TERMS
) -> tuple[Array, Any, CellTerms]:
    """Each row's ELBO, less ``fixed_terms``, with what it was computed from."""
    belief = predictor.believe(block, rows, root)
    terms = cell_terms(block, belief.mean, belief.variance, predictor.parameters, n_terms)
    return terms.value.sum(axis=1) - belief.divergence, belief, terms


def fixed_terms(block: Block) -> Array:
    """The part of each row's log-likelihood that no parameter touches."""
    offsets = np.log(np.where(block.exposure > 0, block.exposure, 1))
    listed = np.minimum(block.counts, len(_LOG_FACTORIALS) - 1).astype(int)
    log_factorials, others = _LOG_FACTORIALS.take(listed), listed != block.counts
    log_factorials[others] = gammaln(block.counts[others] + 1)
    return (block.counts * offsets - log_factorials).sum(axis=1)


def family_gradient(block: Block, terms: CellTerms, parameters: Parameters) -> Parts:
    """The gradient of a block's cells in the dispersions, the ceilings and the presence part."""
    model, weights, gradient = parameters.model, block.weights, {}
    if model.dispersion:
        gradient["log_dispersion"] = scores = (weights @ terms.dispersion_score)[:, None]
    if model.falling_noise:
        in_slope = (weights @ terms.noise_score).sum() - parameters.log_typical_rate * scores.sum(0)
        gradient["noise_logit"] = in_slope * parameters.noise_slope * (1 - parameters.noise_slope)
    if model.fits_ceiling:
        gradient["log_ceiling"] = (weights @ terms.ceiling_score)[:, None]
    if parameters.presence_coef.size:
        gradient["presence_coef"] = terms.presence_score.T @ (weights[:, None] * block.design)
    if parameters.cell_presence_coef.size:
        by_row = over_columns(terms.presence_score, block.cell_design)
        gradient["cell_presence_coef"] = weights @ by_row
    return gradient


def family_information(
    block: Block, mean: Array, terms: CellTerms, parameters: Parameters
) -> Parts:
    """A block's information on each entry of ``FAMILY_PARTS`` alone, under a fixed ceiling."""
    model, weights, information = parameters.model, block.weights, {}
    if model.dispersion:
        on_cells, slope = terms.dispersion_information, parameters.noise_slope
        information["log_dispersion"] = (weights @ on_cells)[:, None]
        levels = np.minimum(mean, parameters.log_ceilings) - parameters.log_typical_rate
        on_slope = weights @ row_dots(on_cells, levels**2)
        information["noise_logit"] = np.array([on_slope * (slope * (1 - slope)) ** 2])
    if model.zero_inflation:
        on_cells = weights[:, None] * np.square(terms.presence_score)
        information["presence_coef"] = on_cells.T @ block.design**2
        information["cell_presence_coef"] = over_columns(on_cells, block.cell_design**2).sum(axis=0)
    return information
