"""How well the training table pins down the column parameters."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from sklearn.utils import gen_batches

from ..._core.types import Array
from .._inputs.count_table import CountTable
from .._model.block import Block
from .._model.elbo import row_elbos
from .._model.families import CellTerms
from .._model.information import (
    family_blocks,
    family_sums,
    predictor_information,
    shared_information,
)
from .._model.linalg import (
    gram,
    inverse_root,
    over_columns,
    ridged,
    ridged_inverse,
)
from .._model.moments import RowMoments
from .._model.parameters import COLUMN_PARTS, SHARED_PARTS, Parameters, Parts
from .._model.predictor import Belief, Predictor, with_cell_covariates
from .._model.priors import (
    average_precision,
    column_precision,
    common_pull,
    shared_precision,
)
from .._model.rows import Rows

# A cell that alone decides its row's position would otherwise have an infinite residual.
_MAX_LEVERAGE = 0.9
_FLAT_PRIOR_SHARE = 0.1
# Where a column's rates are all alike, its ceiling trades against its intercept along a curved
# ridge, which a Gaussian draw would leave. This much more information keeps the draws on it.
_RIDGE_LIMIT = 1.2
_VALUES_AT_ONCE = 2**16  # bounds the working arrays


class Covariances(NamedTuple):
    """Of the coefficients of the counts, or of presence."""

    coef: Array  # (p, d, d)
    cell_coef: Array  # (e, e)


@dataclass(frozen=True)
class Uncertainty:
    """A Gaussian error on the parameters: a part for each column, and a part that all share.

    The common part is the error of the priors' averages and of ``SHARED_PARTS``. With times it is
    the whole error.
    """

    own_roots: Array  # (p, size, size or 0): maps white noise to a column's ``COLUMN_PARTS``
    common_loadings: Array  # (p, size, c): the same for the common noise
    shared_loadings: Array  # (len(SHARED_PARTS side by side), c)
    of_counts: Covariances
    of_presence: Covariances | None

    def covariance(self, slot: slice) -> Array:
        """Of some of each column's parts, with the common error."""
        roots = np.concatenate([self.own_roots[:, slot], self.common_loadings[:, slot]], axis=2)
        return roots @ roots.mT

    def draw(self, rng: np.random.Generator, n_draws: int) -> tuple[Array, Array]:
        """Errors of the column parts, (p, size, n_draws), and of the shared ones."""
        (p, _, size), c = self.own_roots.shape, self.common_loadings.shape[2]
        white = rng.standard_normal((n_draws, c + p * size)).T.copy()
        errors = self.own_roots @ white[c:].reshape(p, size, n_draws)
        errors += np.tensordot(self.common_loadings, white[:c], 1)
        return errors, self.shared_loadings @ white[:c]


class _Examined(NamedTuple):
    """A block's cells, and how much each has to do with placing its own row."""

    belief: Belief
    terms: CellTerms
    information: Array  # (b, p), on the predictor
    row_variance: Array  # (b, p): that the row's factors give the predictor
    leverage: Array  # (b, p)


def measure_uncertainty(table: CountTable, parameters: Parameters, rows: Rows) -> Uncertainty:
    predictor = Predictor(parameters)
    prior = column_precision(parameters)
    k, d, e = parameters.theta.shape[1], parameters.d, len(parameters.cell_coef)
    if not parameters.model.bayesian:  # a column with no data would have no finite error
        prior[:k, :k] += _FLAT_PRIOR_SHARE * np.diag(average_precision(parameters))
    examine = table.memoised(lambda b: _examine(b, rows.take(b.rows), predictor))

    def sums(block: Block, belief: Belief, terms: CellTerms, information: Array) -> Parts:
        of_family = family_sums(block, belief.regressors, terms, information, parameters.model)
        return of_family | {"theta": belief.moments.total(information, block.weights)}

    def inverse_roots(sums: Parts) -> Array:
        own, cross = family_blocks(sums, parameters)
        information = np.block([[table.terms.to_design(sums["theta"]), cross.mT], [cross, own]])
        return inverse_root(ridged(information + prior))

    def informations(block: Block) -> tuple[Any, ...]:
        belief, terms, information, _, leverage = examine(block)
        plain = sums(block, belief, terms, information)
        weighted = (block.weights[:, None] * information)[:, :, None] * block.cell_design
        coupling = belief.regressors.T @ weighted.swapaxes(0, 1)
        shared = shared_information(block, terms, information, predictor)[0]
        # The share of a cell that goes into placing its own row says nothing about its column. The
        # other columns' errors misplace the row about as much again.
        free = (1 - leverage) ** 2
        # Nor does the unknown part of a row's position say anything about loadings.
        known = belief._replace(moments=RowMoments(block.terms, belief.regressors[:, d:]))
        if parameters.model.fits_ceiling:
            terms = terms._replace(ceiling_information=terms.ceiling_information * free)
        reduced = sums(block, known, terms, information * free)
        return plain, reduced, coupling, shared

    plain, reduced, coupling, shared = table.total(informations)
    if parameters.model.fits_ceiling:
        reduced["ceiling"] *= _RIDGE_LIMIT
    own_roots = inverse_roots(reduced).mT
    own = own_roots @ own_roots.mT
    pooled = own @ common_pull(own.sum(axis=0), prior, parameters)

    bread = gram(inverse_roots(plain))
    # How far each column's parameters fall as cell_coef rises.
    response = bread[:, :, :k] @ coupling
    of_counts = _sandwich(table, examine, predictor, bread, prior, response)
    of_counts.coef[:] += pooled[:, :d] @ pooled[:, :d].mT

    shared_root = inverse_root(ridged(shared + np.diag(shared_precision(parameters)))[None])[0].T
    shared_root[:e, :e] = np.linalg.cholesky(ridged(of_counts.cell_coef))
    inflated = parameters.model.zero_inflation
    return Uncertainty(
        own_roots,
        np.concatenate([pooled, -response @ shared_root[:e]], axis=2),
        np.hstack([np.zeros((len(shared), pooled.shape[2])), shared_root]),
        of_counts,
        presence_covariances(table, examine, parameters) if inflated else None,
    )


def _examine(block: Block, rows: Rows, predictor: Predictor) -> _Examined:
    _, belief, terms = row_elbos(block, predictor, rows)
    information = predictor_information(terms, predictor.parameters.model)
    covariance = gram(inverse_root(predictor.row_precision(block, information)))
    variance = predictor.factor_variance(block, covariance)
    leverage = np.minimum(information * variance, _MAX_LEVERAGE)
    return _Examined(belief, terms, information, variance, leverage)


def _sandwich(
    table: CountTable,
    examine: Callable[[Block], _Examined],
    predictor: Predictor,
    bread: Array,
    prior: Array,
    response: Array,
) -> Covariances:
    """The covariances of the coefficients, from the squares of the rows' influences on them.

    A row moves a column's coefficients twice: through its cell's leave-one-out residual, and
    through its latent position, whose chance correlation with the covariates they absorb.
    """
    parameters = predictor.parameters
    (p, k), d, e = parameters.theta.shape, parameters.d, len(parameters.cell_coef)
    design_gram = table.design.T @ (table.weights[:, None] * table.design)
    design_bread = ridged_inverse(design_gram[None])[0]

    def meats(block: Block) -> tuple[Array, ...]:
        belief, terms, information, variance, leverage = examine(block)
        t, weights = belief.regressors, block.weights[:, None]
        residual = terms.slope / (1 - leverage)
        known = with_cell_covariates(block.design @ parameters.coef.T, block, parameters)
        latent = belief.mean - known - variance * residual
        squares, of_latent = np.empty((p, d, d)), block.design @ design_bread
        residual, latent = (np.sqrt(weights) * part for part in (residual, latent))
        for some in gen_batches(p, _VALUES_AT_ONCE // (len(t) * d + 1) + 1):
            own = bread[some, :d, :k]
            influence = (own.reshape(-1, k) @ t.T).reshape(len(own), d, len(t))
            influence *= residual.T[some, None]
            influence += latent.T[some, None] * of_latent.T
            squares[some] = gram(influence.mT)

        unexplained = block.cell_design - np.tensordot(t, response[:, :k], axes=(1, 1))
        scores = over_columns(terms.slope, unexplained)
        net = block._replace(cell_design=unexplained)
        return (
            squares,
            scores.T @ (weights * scores),
            shared_information(net, terms, information, predictor)[0][:e, :e],
        )

    covariance, cell_meat, cell_information = table.total(meats)

    from_priors = (response.mT @ prior @ response).sum(axis=0)
    from_priors += np.diag(shared_precision(parameters)[:e])
    cell_bread = ridged_inverse((cell_information + from_priors)[None])[0]
    cell_covariance = cell_bread @ (cell_meat + from_priors) @ cell_bread

    # Residuals fall short of the errors by the parameters fitted to them (as in HC3).
    n_observed = table.observed_weight
    covariance *= (n_observed / np.maximum(n_observed - k, 1))[:, None, None] ** 2
    covariance += bread[:, :d] @ prior @ bread[:, :, :d]  # the bias that pooling may leave
    covariance += response[:, :d] @ cell_covariance @ response[:, :d].mT
    return Covariances(covariance, cell_covariance)


def presence_covariances(
    table: CountTable, examine: Callable[[Block], tuple[Any, ...]], parameters: Parameters
) -> Covariances:
    """From the outer products of the cells' scores.

    A zero may be an absence or a low count, so the scores of all of a column's parts enter.
    """
    model, prior = parameters.model, column_precision(parameters)
    size = len(prior)

    def products(block: Block) -> Array:
        belief, terms = examine(block)[:2]
        presence = terms.presence_score[:, :, None]
        scores = [terms.slope[:, :, None] * belief.regressors[:, None]]
        scores += [terms.dispersion_score[:, :, None]] * model.dispersion
        scores += [terms.ceiling_score[:, :, None]] * model.fits_ceiling
        scores += [presence * block.design[:, None], presence * block.cell_design]
        by_column = np.concatenate(scores, axis=2).swapaxes(0, 1)
        return by_column.mT @ (block.weights[:, None] * by_column)

    information = table.total(products)
    own = ridged_inverse(information[:, :size, :size] + prior)
    response = own @ information[:, :size, size:]
    shared = (information[:, size:, size:] - information[:, size:, :size] @ response).sum(axis=0)
    slot = parameters.slots(SHARED_PARTS)["cell_presence_coef"]
    of_cells = ridged_inverse((shared + np.diag(shared_precision(parameters)[slot]))[None])[0]
    pooled = own @ common_pull(own.sum(axis=0), prior, parameters)
    covariance = own + pooled @ pooled.mT + response @ of_cells @ response.mT
    slot = parameters.slots(COLUMN_PARTS)["presence_coef"]
    return Covariances(covariance[:, slot, slot], of_cells)
