"""The wide pass that opens each round: the ELBO, its curvature, and the variances that it asks for.

It is the only work of a round that grows with the square of the rank.
"""

from dataclasses import replace
from functools import cached_property
from typing import NamedTuple

import numpy as np

from ..._core.types import Array
from .._inputs.count_table import CountTable
from .._model.block import Block
from .._model.elbo import row_elbos
from .._model.families import KNEE
from .._model.information import (
    family_blocks,
    family_sums,
    predictor_information,
    shared_information,
)
from .._model.linalg import apply, diagonals, gram, inverse_root, pack, ridged, row_dots, unpack
from .._model.parameters import COLUMN_PARTS, Parameters, Parts
from .._model.predictor import Predictor, factor_covariance, step_precision
from .._model.priors import CEILING_SD, column_precision, log_prior, shared_precision, unmoved_terms
from .._model.rows import Rows, reach_of, within_reach

DAMPING = 0.8  # full steps of the variances overshoot where they are large, and can cycle
_COVARIANCE_SWEEPS = 2  # between the columns' variances and their prior, which follow each other
_LONGEST_STEP = 2  # NLopt may go about this many Newton steps along a row's direction
# Without a prior, it bounds the step of a column that the data say next to nothing about.
_LEAST_INFORMATION = 1e-3
# Of a ceiling's curvature, by theta. The two are reckoned differently, so a small rest is noise.
_MOST_EXPLAINED = 0.9


class Pace(NamedTuple):
    """How a round is to go."""

    trust: float = 1.0  # the share of each proposed step that is taken
    overwrite: bool = False  # whether it may reuse the memory of the rows
    # A ceiling would sink to hide a start's misfit, and take many rounds to come back.
    hold_ceilings: bool = False


class Curvature:
    """The ELBO at one point, and what the next climb holds fixed.

    The columns' new variances wait until they are asked for, as the last round needs none.
    """

    def __init__(self, table: CountTable, parameters: Parameters, rows: Rows, pace: Pace) -> None:
        self._table, self._measured, self._old_rows = table, parameters, rows
        self._predictor, self._length = Predictor(parameters), DAMPING * pace.trust
        self._holds_ceilings = pace.hold_ceilings
        doubt = diagonals(parameters.theta_covariance)[:, parameters.d :].sum(axis=1)
        self._doubt, self._aliases = doubt / (doubt.mean() or 1), table.cell_aliases

        n, q = rows.mean.shape
        self.rows = rows if pace.overwrite else self._predictor.empty_rows(n)  # with new precisions
        self.row_roots = np.empty((n, q, q))  # the inverse roots of those precisions
        self.row_covariances = np.empty((n, q * (q + 1) // 2))  # packed
        # Shortens a row's steps where a Newton step would fly too far.
        self.row_scale = np.empty((n, 1))
        # The gradient that the columns' variances add to the rows' means.
        self.row_pull = np.empty((n, q))
        # How many times the columns' average covariance resists a row's move.
        self.row_stiffness = np.empty(n)
        # How far the rows' means fall as ``cell_coef`` rises.
        self.row_response = np.empty((n, q, len(parameters.cell_coef)))

        value, self._hessians, resistance, self._sums, shared = table.total(self._measure)
        self.elbo = value + log_prior(parameters)[0] + unmoved_terms(parameters)  # less fixed terms
        # (p, q, q): how the rows' variances resist each column's loadings.
        self.loading_stiffness = unpack(resistance)
        # On ``SHARED_PARTS`` net of their aliases, with their prior.
        self.shared_information = shared + np.diag(shared_precision(parameters))

    def _measure(self, block: Block) -> tuple[Array | Parts, ...]:
        predictor, parameters, model = self._predictor, self._measured, self._measured.model
        old, at, weights = self._old_rows.take(block.rows), block.rows, block.weights
        value, belief, terms = row_elbos(block, predictor, old)
        bearing = predictor.bearing(block, old, belief, terms)
        length = np.full(len(value), self._length)
        precision, root = step_precision(old.precision, bearing.precision, length)
        self.rows.put(at, Rows(old.mean, precision))
        move = apply(root.mT, apply(root, bearing.gradient))
        reach = _LONGEST_STEP * reach_of(move @ parameters.loadings.T)
        self.row_roots[at], self.row_scale[at] = root, within_reach(reach)
        plain = terms.slope @ parameters.loadings + predictor.prior_factors(block) - old.mean
        self.row_pull[at] = bearing.gradient - plain
        self.row_stiffness[at] = np.maximum(terms.curvature @ self._doubt, 0)

        covariance = pack(factor_covariance(precision, model.bayesian, root)[0])
        self.row_covariances[at] = covariance
        # A count far above its mean bends the likelihood more than Fisher's information says.
        information = np.maximum(predictor_information(terms, model), terms.curvature)
        if self._aliases.size:
            explained = np.tensordot(block.design, self._aliases, (1, 1))
            block = block._replace(cell_design=block.cell_design - explained)
        shared, self.row_response[at] = shared_information(block, terms, information, predictor)
        return (
            weights @ value,
            # A posterior needs the true curvature. A mere guide for the steps must be positive.
            belief.moments.total(terms.curvature if model.bayesian else information, weights),
            terms.curvature.T @ (weights[:, None] * covariance),
            family_sums(block, belief.regressors, terms, information, model),
            shared,
        )

    @property
    def parameters(self) -> Parameters:
        """With the columns' new variances."""
        return self._updated[0]

    @cached_property
    def _updated(self) -> tuple[Parameters, Array]:
        """Also the inverse roots of the curvature in each column's theta."""
        table, parameters = self._table, self._measured
        hessians = table.terms.to_design(self._hessians)
        if parameters.model.fits_ceiling:
            variance = 1 / (self._sums["ceiling"] + CEILING_SD**-2)
            parameters = replace(parameters, ceiling_variance=variance)
        if parameters.model.bayesian:
            old = gram(self._measured.precision_roots)
            return _update_covariances(parameters, old, hessians, self._length)
        scales = np.r_[np.average(table.design**2, 0, table.weights), np.ones(parameters.q)]
        return parameters, inverse_root(ridged(hessians + np.diag(_LEAST_INFORMATION * scales)))

    def column_roots(self, prior: Array) -> Array:
        """The inverse roots of the curvature in ``COLUMN_PARTS``: those of theta, with a border."""
        (parameters, of_theta), k = self._updated, self._measured.theta.shape[1]
        own, cross = family_blocks(self._sums, parameters)
        overlap = cross @ of_theta.mT
        explained = row_dots(overlap, overlap) / _MOST_EXPLAINED
        excess = np.maximum(explained / np.maximum(diagonals(own), np.finfo(float).tiny), 1)
        overlap /= np.sqrt(excess)[:, :, None]
        rest = own - overlap @ overlap.mT + prior[k:, k:]
        # The charge for an uncertain ceiling has a curvature too.
        at = parameters.slots(COLUMN_PARTS[1:])["log_ceiling"]
        charge = parameters.ceiling_variance * self._sums.get("ceiling", 0)
        rest[:, at, at] += KNEE**2 * charge[:, None, None]

        roots = np.zeros((len(own), *prior.shape))
        roots[:, :k, :k], roots[:, k:, k:] = of_theta, inverse_root(ridged(rest))
        roots[:, k:, k:][:, at] *= not self._holds_ceilings
        roots[:, k:, :k] = -roots[:, k:, k:] @ overlap @ of_theta
        return roots


def _update_covariances(
    parameters: Parameters, old: Array, hessians: Array, length: float
) -> tuple[Parameters, Array]:
    """Move the columns' ``old`` precisions towards their optimum, and the prior with them."""
    p, k = parameters.theta.shape
    for _ in range(_COVARIANCE_SWEEPS):
        target = hessians + column_precision(parameters)[:k, :k]
        roots = step_precision(old, target, np.full(p, length))[1]
        parameters = replace(parameters, theta_covariance=gram(roots))
    return parameters, roots
