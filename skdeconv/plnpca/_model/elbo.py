"""The ELBO and its gradient, in one pass over the table."""

import numpy as np

from ..._core.types import Array
from .counts import Block, CountTable
from .families import CellTerms, dispersion_terms
from .parameters import Gradient, Parameters, Rows
from .predictor import Predictor
from .priors import log_prior


def data_elbo(table: CountTable, parameters: Parameters, rows: Rows) -> tuple[float, Gradient]:
    """The weighted sum of the rows' ELBOs, constants included, and its gradient."""
    predictor = Predictor(parameters)
    row_gradient = np.empty_like(rows.mean)

    def evaluate(block: Block) -> tuple[Array, ...]:
        posterior, weights = rows[block.rows], block.weights
        moments, terms = predictor.evaluate(block, posterior, "gradient")
        pull = predictor.pull(moments, terms)
        row_gradient[block.rows] = weights[:, None] * predictor.row_gradient(moments, terms, pull)
        return (
            (weights @ terms.value).sum() - weights @ posterior.divergence,
            *predictor.column_sums(moments, terms, pull, weights),
            *_extra_and_shared_gradients(block, terms, parameters),
        )

    value, linear, quadratic, extra, shared = table.total(evaluate)
    if parameters.model.dispersion:
        gamma_value, gamma_gradient = dispersion_terms(table.histogram, parameters.dispersion)
        value += gamma_value
        extra[:, 0] += gamma_gradient
    theta = predictor.theta_gradient(linear, quadratic)
    return float(value + table.constant), Gradient(theta, extra, shared, row_gradient)


def elbo(table: CountTable, parameters: Parameters, rows: Rows) -> tuple[float, Gradient]:
    """What a fit maximises, but for ``variance_terms``."""
    value, gradient = data_elbo(table, parameters, rows)
    prior, theta, extra, shared = log_prior(parameters)
    return value + prior, Gradient(
        gradient.theta + theta, gradient.extra + extra, gradient.shared + shared, gradient.row_means
    )


def _extra_and_shared_gradients(
    block: Block, terms: CellTerms, parameters: Parameters
) -> tuple[Array, Array]:
    model, weights = parameters.model, block.weights
    extra = [np.empty((block.counts.shape[1], 0))]
    shared = [weights @ over_columns(terms.slope, block.cell_design)]
    if model.dispersion:
        extra.append(weights @ terms.scores["dispersion"])
    if model.ceiling:
        extra.append(weights @ terms.scores["ceiling"])
    if model.zero_inflation:
        extra.append(terms.scores["presence"].T @ (weights[:, None] * block.design))
        shared.append(weights @ over_columns(terms.scores["presence"], block.cell_design))
    return np.column_stack(extra), np.concatenate(shared)


def over_columns(cells: Array, cell_design: Array) -> Array:
    """``Σ_j cells_ij x_ij`` for each row, (b, e)."""
    return (cells[:, None, :] @ cell_design)[:, 0]


def bic_penalty(table: CountTable, parameters: Parameters) -> float:
    """½ log(n) for each free parameter. Rotating the loadings changes nothing, so is not one."""
    q = parameters.q
    size = parameters.theta.size - q * (q - 1) / 2 + parameters.extra.size + parameters.shared.size
    return float(np.log(table.weights.sum()) * size / 2)
