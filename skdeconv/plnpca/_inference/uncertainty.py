"""How well the training table pins down the column parameters."""

from dataclasses import dataclass, replace

import numpy as np

from ..._core.types import Array
from .._model.counts import Block, CountTable
from .._model.elbo import over_columns
from .._model.families import KNEE, CellTerms
from .._model.linalg import (
    apply,
    gram,
    inverse_root,
    packed_outer,
    ridged,
    ridged_inverse,
    weighted_grams,
)
from .._model.parameters import Parameters, Rows
from .._model.predictor import Moments, Predictor
from .._model.priors import average_precision, column_precision, extra_pooling, shared_precision
from .._solver.curvature import column_information, shared_information

# A cell that alone decides its row's position would otherwise have an infinite residual.
_MAX_LEVERAGE = 0.9


@dataclass(frozen=True)
class Uncertainty:
    """A Gaussian error on the parameters: a part for each column, and a part that all share.

    The common part is the error of the priors' averages and of the cell covariates' coefficients.
    """

    own_roots: Array  # (p, k + m, k + m): maps white noise to a column's (theta, extra)
    common_loadings: Array  # (p, k + m, c): the same for the common noise
    shared_loadings: Array  # (len(shared), c)
    coef_covariance: Array  # (p, d, d), by the sandwich
    cell_coef_covariance: Array  # (e, e), by the sandwich

    def draw(self, parameters: Parameters, rng: np.random.Generator) -> Parameters:
        k = parameters.theta.shape[1]
        common = rng.standard_normal(self.shared_loadings.shape[1])
        error = apply(self.own_roots, rng.standard_normal(self.own_roots.shape[:2]))
        error += self.common_loadings @ common
        if parameters.model.ceiling:
            # Data bound a ceiling sharply from below, where they are linear in ceiling ** -KNEE.
            drop = np.maximum(-error[:, k + 1], 0)
            error[:, k + 1] += drop - np.log1p(KNEE * drop) / KNEE
        return replace(
            parameters,
            theta=parameters.theta + error[:, :k],
            extra=parameters.extra + error[:, k:],
            shared=parameters.shared + self.shared_loadings @ common,
        )


def measure_uncertainty(table: CountTable, parameters: Parameters, rows: Rows) -> Uncertainty:
    predictor = Predictor(parameters)
    k, d, e = parameters.theta.shape[1], parameters.d, len(parameters.cell_coef)
    prior = column_precision(parameters)
    # Without a prior, a column with no data has no finite error: give it a very wide one.
    prior[:k, :k] += 0 if parameters.model.bayesian else np.diag(average_precision(k)) / 10

    def informations(block: Block) -> tuple[Array, ...]:
        moments, terms, _, leverage = _examine(block, rows, predictor)
        plain = column_information(block, moments, terms, predictor)
        weighted = block.weights[:, None] * terms.information["predictor"]
        coupling = moments.regressors.T @ (weighted[:, :, None] * block.cell_design).swapaxes(0, 1)
        shared = shared_information(block, terms, predictor)[0]
        # The share of a cell that goes into placing its own row says nothing about its column.
        for name in {"predictor", "predictor,ceiling", "ceiling"} & terms.information.keys():
            terms.information[name] = terms.information[name] * (1 - leverage)
        # Nor does the unknown part of a row's position say anything about loadings.
        known = packed_outer(moments.regressors) if predictor.bayesian else 0 * moments.row_moments
        reduced = column_information(block, moments._replace(row_moments=known), terms, predictor)
        return plain, reduced, coupling, shared

    plain, reduced, coupling, shared = table.total(informations)
    own_roots = inverse_root(ridged(reduced + prior)).mT
    pooled = _pooled_loadings(own_roots @ own_roots.mT, prior, parameters)

    bread = ridged_inverse(plain + prior)
    # How far each column's parameters fall as cell_coef rises.
    response = bread[:, :, :k] @ coupling
    coef_covariance, cell_coef_covariance = _sandwich(
        table, rows, predictor, bread, prior, response
    )
    coef_covariance += pooled[:, :d] @ pooled[:, :d].mT

    shared = shared + np.diag(shared_precision(parameters))
    shared_root = inverse_root(ridged(shared[None]))[0].T
    shared_root[:e, :e] = np.linalg.cholesky(ridged(cell_coef_covariance))
    return Uncertainty(
        own_roots,
        np.concatenate([pooled, -response @ shared_root[:e]], axis=2),
        np.hstack([np.zeros((len(shared), pooled.shape[2])), shared_root]),
        coef_covariance,
        cell_coef_covariance,
    )


def _examine(
    block: Block, rows: Rows, predictor: Predictor
) -> tuple[Moments, CellTerms, Array, Array]:
    """A block's terms, with the variance that its row gives each cell, and the cell's leverage."""
    moments, terms = predictor.evaluate(block, rows[block.rows], "information")
    information = terms.information["predictor"]
    variance = predictor.latent_variance(gram(inverse_root(predictor.row_precision(information))))
    return moments, terms, variance, np.minimum(information * variance, _MAX_LEVERAGE)


def _pooled_loadings(covariances: Array, prior: Array, parameters: Parameters) -> Array:
    """How the error of the priors' averages passes into each column that leans on them."""
    reliance = covariances @ prior
    k = parameters.theta.shape[1]
    hyperprior = np.r_[average_precision(k), 1 / extra_pooling(parameters)[2] ** 2]
    precision = (prior - prior @ reliance).sum(axis=0) + np.diag(hyperprior)
    return reliance @ inverse_root(precision[None])[0].T


def _sandwich(
    table: CountTable,
    rows: Rows,
    predictor: Predictor,
    bread: Array,
    prior: Array,
    response: Array,
) -> tuple[Array, Array]:
    """The covariances of the coefficients, from the squares of the rows' influences on them.

    A row moves a column's coefficients twice: through its cell's leave-one-out residual, and
    through its latent position, whose chance correlation with the covariates they absorb.
    """
    parameters = predictor.parameters
    k, d = parameters.theta.shape[1], parameters.d

    def meats(block: Block) -> tuple[Array, ...]:
        moments, terms, variance, leverage = _examine(block, rows, predictor)
        t, weights = moments.regressors, block.weights[:, None]
        residual = terms.slope / (1 - leverage)
        latent = t[:, d:] @ parameters.loadings.T - variance * residual
        cross = (weights * residual * latent).T @ (t[:, :, None] * t[:, None, :d]).reshape(
            len(t), -1
        )

        unexplained = block.cell_design - np.tensordot(t, response[:, :k], axes=(1, 1))
        scores = over_columns(terms.slope, unexplained)
        e = scores.shape[1]
        return (
            weighted_grams((weights * residual**2).T, t),
            cross.reshape(len(cross), k, d),
            weighted_grams((weights * latent**2).T, block.design),
            scores.T @ (weights * scores),
            shared_information(block._replace(cell_design=unexplained), terms, predictor)[0][
                :e, :e
            ],
        )

    own, cross, latent, cell_meat, cell_information = table.total(meats)

    from_priors = (response.mT @ prior @ response).sum(axis=0)
    from_priors += np.diag(shared_precision(parameters)[: len(from_priors)])
    cell_bread = ridged_inverse((cell_information + from_priors)[None])[0]
    cell_covariance = cell_bread @ (cell_meat + from_priors) @ cell_bread

    design_gram = table.design.T @ (table.weights[:, None] * table.design)
    design_bread = ridged_inverse(design_gram[None])[0]
    cross = bread[:, :d, :k] @ cross @ design_bread
    covariance = bread[:, :d, :k] @ own @ bread[:, :d, :k].mT + cross + cross.mT
    covariance += design_bread @ latent @ design_bread
    # Residuals fall short of the errors by the parameters fitted to them (as in HC3).
    n_observed = table.observed_weight
    covariance *= (n_observed / np.maximum(n_observed - k, 1))[:, None, None] ** 2
    covariance += _shrinkage_error(parameters, bread, prior)[:, :d, :d]
    covariance += response[:, :d] @ cell_covariance @ response[:, :d].mT
    return covariance, cell_covariance


def _shrinkage_error(parameters: Parameters, bread: Array, prior: Array) -> Array:
    """The bias that the prior may leave, and the error of having learnt it from p columns.

    The second is Morris's correction: a share of the square of the pull that a column underwent.
    """
    p, k = parameters.theta.shape
    columns, reliance = np.hstack([parameters.theta, parameters.extra]), bread @ prior
    pull = apply(reliance, columns - columns.mean(axis=0))
    pull += apply(reliance, pull)  # the deviation is itself shrunk
    share = (k + 1) / max(p - k - 2, k + 1)
    return reliance @ bread + share * pull[:, :, None] * pull[:, None, :]
