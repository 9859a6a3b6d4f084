"""Starting points, which need no complete row and no random numbers."""

from collections.abc import Callable
from dataclasses import replace
from functools import reduce

import numpy as np

from ..._core.types import Array
from .._model.counts import Block, CountTable
from .._model.elbo import over_columns
from .._model.linalg import apply, ridged_inverse, weighted_grams
from .._model.parameters import Model, Parameters

_POWER_STEPS = 3
_OVERSAMPLING = 10
_START_PRECISION = 10.0
_START_NOISE = 0.2, 1.0  # the range of 1 / dispersion
_MIN_LOADING = 0.05  # zero loadings are a stationary point, which no solver leaves


def initial_parameters(table: CountTable, model: Model, q: int) -> Parameters:
    """Regress the log rates on the covariates, and take loadings from the residuals' PCA."""
    p, e = table.cell_design.shape[1:]
    coef = _regress_columns(table)
    cell_coef = _regress_cells(table, coef)

    def residuals(block: Block) -> Array:
        fitted = block.design @ coef.T + block.cell_design @ cell_coef
        return _log_rates(block) - fitted * (block.effort > 0)

    scale = np.ones(p)
    if not model.dispersion:  # a Poisson column's information on its log rate is its mean count
        (totals,) = table.total(lambda block: (block.weights @ block.counts,))
        scale = np.sqrt(totals / (table.observed_weight + 1) + 1)
    eigenvalues, axes = _principal_axes(table, lambda block: residuals(block) * scale, q)
    axes /= scale[:, None]
    observed_share = max(table.observed_weight.mean() / table.weights.sum(), 1 / p)
    loadings = axes * np.maximum(np.sqrt(eigenvalues) / observed_share, _MIN_LOADING)
    theta = np.hstack([coef, loadings])
    variances = model.bayesian / (table.observed_weight + _START_PRECISION)
    n_extra = model.dispersion + model.ceiling + model.zero_inflation * coef.shape[1]
    extra = np.zeros((p, n_extra))
    if model.dispersion:
        # Too much noise at the start would get the weaker factors switched off for good.
        (squares,) = table.total(lambda block: (block.weights @ residuals(block) ** 2,))
        unexplained = (squares + 1) / (table.observed_weight + 1) - (loadings**2).sum(axis=1)
        extra[:, 0] = -np.log(np.clip(unexplained.mean(), *_START_NOISE))
    return Parameters(
        model,
        q,
        theta,
        extra=extra,
        shared=np.r_[cell_coef, np.zeros(e * model.zero_inflation)],
        covariance=variances[:, None, None] * np.eye(theta.shape[1]),
        ceiling_variance=model.ceiling / (table.observed_weight + _START_PRECISION),
        log_top_rates=_log_top_rates(table) if model.ceiling else np.zeros(p),
    )


def adapt_to_table(parameters: Parameters, table: CountTable) -> Parameters:
    """Measure the ceilings of a fit to a sample from the top rates of the whole table."""
    if not parameters.model.ceiling:
        return parameters
    tops, extra = _log_top_rates(table), parameters.extra.copy()
    extra[:, 1] += parameters.log_top_rates - tops
    return replace(parameters, extra=extra, log_top_rates=tops)


def _log_rates(block: Block) -> Array:
    """Smoothed log counts for a unit of effort, with zeros in the unobserved cells."""
    return np.where(block.effort > 0, np.log((block.counts + 0.5) / block.effort), 0)


def _log_top_rates(table: CountTable) -> Array:
    """Each column's largest log rate, raised where a richer row than any it has is a gap in it."""
    seen = table.observed_weight > 0
    (sums,) = table.total(lambda block: (block.weights @ _log_rates(block),))
    averages = sums / np.where(seen, table.observed_weight, 1)

    def maxima(block: Block) -> Array:
        observed, log_rates = block.effort > 0, _log_rates(block)
        # A row's richness is its median excess, which one freak count does not raise.
        ordered = np.sort(np.where(observed, log_rates - averages, np.inf), axis=1)
        richness = np.take_along_axis(ordered, (observed.sum(axis=1, keepdims=True) - 1) // 2, 1)
        values = np.array(np.broadcast_arrays(log_rates, richness))
        return values.max(axis=1, where=observed, initial=-np.inf)

    tops, richest = reduce(np.maximum, table.map(maxima))
    raised = np.full(len(tops), np.inf)
    raised[seen] = tops[seen] + richest.max() - richest[seen]
    return np.minimum(raised, tops.max())


def _regress_columns(table: CountTable) -> Array:
    def sums(block: Block) -> tuple[Array, Array]:
        weights = block.weights[:, None]
        grams = weighted_grams((weights * (block.effort > 0)).T, block.design)
        return grams, _log_rates(block).T @ (weights * block.design)

    grams, products = table.total(sums)
    # Each column also gets one row's worth of the whole table, so an empty one has an answer.
    share = 1 / max(table.observed_weight.sum(), 1)
    return _least_squares(grams + share * grams.sum(0), products + share * products.sum(0))


def _regress_cells(table: CountTable, coef: Array) -> Array:
    if not table.cell_design.shape[2]:
        return np.empty(0)

    def sums(block: Block) -> tuple[Array, Array]:
        weights, design = block.weights[:, None] * (block.effort > 0), block.cell_design
        residuals = _log_rates(block) - block.design @ coef.T
        products = over_columns(weights * residuals, design).sum(axis=0)
        return np.tensordot(weights[:, :, None] * design, design, axes=([0, 1], [0, 1])), products

    grams, products = table.total(sums)
    return _least_squares(grams[None], products[None])[0]


def _least_squares(grams: Array, products: Array) -> Array:
    return apply(ridged_inverse(grams), products)


def _principal_axes(
    table: CountTable, values: Callable[[Block], Array], q: int
) -> tuple[Array, Array]:
    """The q leading variances and axes of a matrix that is seen a block at a time."""
    p = table.shape[1]
    (squares,) = table.total(lambda block: (block.weights @ values(block) ** 2,))
    # Starting from the most variable columns makes the result ignore the order of the table.
    widest = np.argsort(-squares, kind="stable")[: q + _OVERSAMPLING]
    image = (np.arange(p)[:, None] == widest).astype(float)

    def covariance_times(basis: Array) -> Array:
        def product(block: Block) -> tuple[Array]:
            matrix = values(block)
            return (matrix.T @ (block.weights[:, None] * (matrix @ basis)),)

        return table.total(product)[0] / table.weights.sum()

    for _ in range(_POWER_STEPS):
        basis = np.linalg.qr(image)[0]
        image = covariance_times(basis)
    variances, rotation = np.linalg.eigh(basis.T @ image)
    return np.maximum(variances[::-1][:q], 0), basis @ rotation[:, ::-1][:, :q]
