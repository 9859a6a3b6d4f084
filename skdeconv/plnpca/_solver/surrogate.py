"""The ELBO as NLopt sees it within a round, at a cost that grows only linearly with the rank.

The cells' variances are held at their values at the round's start. What a move would do to them
is charged at the cells' curvature: one quadratic for each row and one for each column. So the
gradient at the start is the ELBO's own, and the two share their optima.
"""

from typing import NamedTuple

import numpy as np

from ..._core.types import Array
from .._inputs.count_table import CountTable
from .._model.block import Block
from .._model.elbo import family_gradient
from .._model.families import cell_terms
from .._model.linalg import apply, over_columns, row_dots
from .._model.parameters import Parameters, Parts
from .._model.predictor import Predictor, path_process, with_cell_covariates
from .._model.priors import log_prior
from .._model.rows import Paths
from .curvature import Curvature


class Evaluation(NamedTuple):
    value: float  # up to a constant
    gradient: Parts
    row_gradient: Array  # (n, q)
    paths: Array  # (n, p), or (n, 0) without times: where the rows' paths have followed to


class _Frozen(NamedTuple):
    """What a block keeps from the round's start."""

    variance: Array  # (b, p)
    covariance: Array  # (b, q, q), for the paths
    path_target: Array  # (b, p): A f + λ (predictor - f), which the paths keep constant


class Surrogate:
    def __init__(self, table: CountTable, curvature: Curvature) -> None:
        self._table, self._curvature = table, curvature
        origin = curvature.parameters
        self._predictor = Predictor(origin)
        self._column_doubt = origin.theta_covariance[:, origin.d :, origin.d :].mean(axis=0)
        self._frozen = table.memoised(self._freeze)

    def _freeze(self, block: Block) -> _Frozen:
        rows = self._curvature.rows.take(block.rows)
        belief = self._predictor.believe(block, rows, self._curvature.row_roots[block.rows])
        if not belief.paths:
            return _Frozen(belief.variance, np.empty(0), np.empty(0))
        target = belief.paths.process.times_precision(rows.path) + rows.path_precision * belief.mean
        return _Frozen(belief.variance, belief.covariance, target)

    def __call__(self, parameters: Parameters, means: Array) -> Evaluation:
        start, process, d = self._curvature, path_process(parameters), parameters.d
        row_gradient, followed = np.empty_like(means), np.empty_like(start.rows.path)

        def evaluate(block: Block) -> tuple[float, Parts]:
            at, weights, frozen = block.rows, block.weights, self._frozen(block)
            regressors = np.concatenate([block.design, means[at]], axis=1)
            mean = with_cell_covariates(regressors @ parameters.theta.T, block, parameters)
            if process:
                paths = Paths(process, start.rows.path_precision[at], parameters.loadings)
                path = followed[at] = paths.solve(frozen.path_target - paths.precision * mean)
                mean += path
            terms = cell_terms(block, mean, frozen.variance, parameters, first_order=True)
            value, slope = terms.value.sum(axis=1), terms.slope
            gradient = family_gradient(block, terms, parameters)
            gradient["theta"] = np.zeros_like(parameters.theta)
            if process:
                cost, slope, gradient["theta"][:, d:], gradient["log_process"] = _path_terms(
                    paths, path, frozen.covariance, slope, weights
                )
                value -= cost

            gradient["theta"] += slope.T @ (weights[:, None] * regressors)
            if parameters.cell_coef.size:
                gradient["cell_coef"] = weights @ over_columns(slope, block.cell_design)
            centred = means[at] - parameters.attendance.prior_mean(block)
            move, pull = means[at] - start.rows.mean[at], start.row_pull[at]
            drag = start.row_stiffness[at, None] * (move @ self._column_doubt)
            value += row_dots(move, pull - drag / 2) - row_dots(centred, centred) / 2
            by_row = slope @ parameters.loadings + pull - drag - centred
            row_gradient[at] = weights[:, None] * by_row
            return weights @ value, gradient

        value, gradient = self._table.total(evaluate)
        resistance = apply(start.loading_stiffness, parameters.loadings)
        gradient["theta"][:, d:] -= resistance
        prior, prior_gradient = log_prior(parameters)
        value += prior - np.vdot(resistance, parameters.loadings) / 2
        gradient = {name: part + gradient[name] for name, part in prior_gradient.items()}
        return Evaluation(value, gradient, row_gradient, followed)


def _path_terms(
    paths: Paths, path: Array, covariance: Array, slope: Array, weights: Array
) -> tuple[Array, Array, Array, Array]:
    """The paths' share, with their means and variances following the other parameters.

    Returns each row's cost, the cells' slopes net of the paths' response, and the gradients in the
    loadings and in the process.
    """
    process, before = paths.process, paths.process.timeline.previous
    prior_pull = process.times_precision(path)
    resistance = paths.precision[:, :, None] * (paths.net_loadings @ covariance)
    cost = row_dots(path, prior_pull) + paths.log_det + np.tensordot(resistance, paths.loadings)

    lag = paths.solve(slope - prior_pull)  # zero where a path is at its optimum
    ahead, spread = path + lag, paths.response @ covariance
    squares = ahead**2 - lag**2 + paths.variance + row_dots(spread, paths.response)
    products = ahead * ahead[:, before] - lag * lag[:, before] + paths.neighbour_covariance
    products += row_dots(spread, paths.response[:, before])
    in_process = process.gradient(weights @ squares, weights @ products, weights.sum())
    return (
        cost / 2,
        slope - paths.precision * lag,
        -np.tensordot(weights, resistance, 1),
        in_process,
    )
