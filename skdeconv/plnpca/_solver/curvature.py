"""The ELBO's curvature, block by block: it whitens the solver's steps and sizes the errors."""

from dataclasses import dataclass, replace

import numpy as np

from ..._core.types import Array
from .._model.counts import Block, CountTable
from .._model.families import CellTerms
from .._model.linalg import gram, inverse_root, ridged, unpack, weighted_grams
from .._model.parameters import Parameters, Rows
from .._model.predictor import Moments, Predictor
from .._model.priors import LOG_CEILING, shared_precision, theta_prior, theta_summary

_COVARIANCE_SWEEPS = 3


@dataclass(frozen=True)
class Curvature:
    """What the data contribute to the curvature, without the columns' prior."""

    theta_hessians: Array  # (p, k, k), exact, so not always positive; only with a prior
    ceiling_information: Array  # (p,), that the ceilings' variances are charged for
    column_information: Array  # (p, k + m, k + m) for (theta, extra), positive semi-definite
    shared_information: Array  # for ``shared``, with the rows' response to it allowed for
    row_roots: Array  # (n, q, q): inverse roots of the rows' precisions
    row_response: Array  # (n, q, e): how far the rows' means fall as ``cell_coef`` rises


def measure_curvature(table: CountTable, parameters: Parameters, rows: Rows) -> Curvature:
    predictor = Predictor(parameters)
    row_roots = np.empty_like(rows.precision)
    row_response = np.empty((*rows.mean.shape, len(parameters.cell_coef)))

    def measure(block: Block) -> tuple[Array | float, ...]:
        posterior = rows[block.rows]
        moments, terms = predictor.evaluate(block, posterior, "information")
        if parameters.model.dispersion:
            _allow_for_surprises(terms, parameters.dispersion)
        row_roots[block.rows] = inverse_root(posterior.precision)
        shared, row_response[block.rows] = shared_information(block, terms, predictor)
        hessians = np.zeros(1)
        if predictor.bayesian:
            hessians = predictor.column_hessians(moments, block.weights[:, None] * terms.curvature)
        ceilings = block.weights @ terms.information["charged"] if parameters.model.ceiling else 0
        return hessians, ceilings, column_information(block, moments, terms, predictor), shared

    hessians, ceilings, columns, shared = table.total(measure)
    shared = shared + np.diag(shared_precision(parameters))
    return Curvature(unpack(hessians), ceilings, columns, shared, row_roots, row_response)


def _allow_for_surprises(terms: CellTerms, dispersion: Array) -> None:
    """A count far above its mean bends the likelihood more than the Fisher information says."""
    information = terms.information
    information["predictor"] = np.maximum(information["predictor"], terms.curvature)
    residual = np.maximum(terms.slope + terms.scores["ceiling"], 0)
    bend = residual**2 / (residual + dispersion + 1)
    information["dispersion"] = np.maximum(information["dispersion"], bend)


def column_information(
    block: Block, moments: Moments, terms: CellTerms, predictor: Predictor
) -> Array:
    parameters, weights = predictor.parameters, block.weights[:, None]
    model, (p, k) = parameters.model, parameters.theta.shape
    info = terms.information
    size = k + parameters.extra.shape[1]
    result = np.zeros((p, size, size))
    result[:, :k, :k] = unpack(predictor.column_hessians(moments, weights * info["predictor"]))
    if model.dispersion:
        result[:, k, k] = block.weights @ info["dispersion"]
    if model.ceiling:
        cross = info["predictor,ceiling"].T @ (weights * moments.regressors)
        result[:, :k, k + 1] = result[:, k + 1, :k] = cross
        result[:, k + 1, k + 1] = block.weights @ info["ceiling"]
    if model.zero_inflation:
        first = size - parameters.d
        result[:, first:, first:] = weighted_grams((weights * info["presence"]).T, block.design)
    return result


def shared_information(block: Block, terms: CellTerms, predictor: Predictor) -> tuple[Array, Array]:
    """A block's information on ``shared`` once its rows have adjusted, and their adjustment."""
    parameters, design = predictor.parameters, block.cell_design
    e = design.shape[2]
    result = np.zeros((len(parameters.shared),) * 2)
    if not e:
        return result, np.empty((len(design), parameters.q, 0))

    def total(left: Array, right: Array) -> Array:
        return np.tensordot(block.weights[:, None, None] * left, right, axes=([0, 1], [0, 1]))

    weighted = terms.information["predictor"][:, :, None] * design
    coupling = parameters.loadings.T @ weighted
    precision = predictor.row_precision(terms.information["predictor"])
    response = gram(inverse_root(precision)) @ coupling
    result[:e, :e] = total(weighted, design) - total(coupling, response)
    if parameters.model.zero_inflation:
        result[e:, e:] = total(terms.information["presence"][:, :, None] * design, design)
    return result, response


def update_variances(parameters: Parameters, curvature: Curvature) -> Parameters:
    """Move the columns' posterior variances towards their optimum, and the prior with them."""
    if parameters.model.ceiling:
        variance = 1 / (curvature.ceiling_information + LOG_CEILING.sd**-2)
        parameters = replace(parameters, ceiling_variance=variance)
    if not parameters.model.bayesian:
        return parameters
    root = np.linalg.cholesky(ridged(parameters.covariance))
    for _ in range(_COVARIANCE_SWEEPS):
        prior = theta_prior(*theta_summary(parameters), parameters).precision
        # The Hessians hold near the old covariance only, so no variance may more than double.
        ratios, axes = np.linalg.eigh(root.mT @ (curvature.theta_hessians + prior) @ root)
        new_root = root @ axes / np.sqrt(np.maximum(ratios, 0.5) ** 0.8)[:, None, :]
        parameters = replace(parameters, covariance=new_root @ new_root.mT)
    return parameters
