"""A round of the solver with times, in which the sites follow the columns.

Where sites come and go, a trend trades against their levels along a flat ridge, on which gradient
steps crawl. So NLopt moves only what all sites share. For the length of a round each cell stands
in as a Gaussian observation, under which every site's best answer is known in closed form.
"""

from collections.abc import Callable
from dataclasses import replace
from functools import cached_property

import numpy as np
from scipy.linalg import block_diag

from ..._core.types import Array
from .._inputs.count_table import CountTable
from .._model.block import Block
from .._model.elbo import family_gradient, family_information, row_elbos
from .._model.families import GRADIENT_TERMS, cell_terms
from .._model.linalg import over_columns, row_dots
from .._model.parameters import FAMILY_PARTS, LINEAR_PARTS, Parameters, Parts, end_to_end
from .._model.priors import family_root, log_prior, shared_precision, unmoved_terms
from .._model.rows import Rows
from .._model.sites import Sites
from .._model.smoother import Smoother
from .._model.time_prior import covariance_root
from .curvature import DAMPING, Pace

_NUDGE = 1e-3  # the step of a finite difference
_PARTS = (*LINEAR_PARTS, *FAMILY_PARTS, "log_process")


class SiteRound:
    """It has the methods of ``FactorRound``."""

    def __init__(self, table: CountTable, parameters: Parameters, rows: Rows, pace: Pace) -> None:
        sites, n = Sites(parameters), table.shape[0]
        self._table = table
        # What stands in for each cell: its precision, its score at a predictor of 0, and the
        # variance that those give its predictor.
        self._precision, self._shown, self._variance = np.empty((3, n, table.shape[1]))

        def measure(block: Block) -> tuple[Array | Parts, ...]:
            old, at, weights = rows.take(block.rows), block.rows, block.weights
            value, belief, terms = row_elbos(block, sites, old)
            bearing = sites.bearing(block, old, belief, terms)
            length = np.full(len(value), DAMPING * pace.trust)
            new, smoother, *_ = sites.step(block, old, bearing, length)
            belief = sites.believe(block, new, smoother)
            self._precision[at], self._variance[at] = new.precision, belief.variance
            self._shown[at] = new.mean + new.precision * belief.mean
            # The average information of the process, as in restricted likelihood.
            moves = sites.process.slopes(block, new.mean, smoother)
            weighed = weights[:, None, None] * smoother.weigh(moves)
            return (
                weights @ value,
                belief.information(weights),
                belief.score(weights),
                np.tensordot(moves, weighed, ([0, 1], [0, 1])) / 2,
                family_information(block, belief.mean, terms, parameters),
            )

        value, information, score, self._on_process, self._on_family = table.total(measure)
        self.elbo = value + log_prior(parameters)[0] + unmoved_terms(parameters)
        self._origin = origin = parameters
        if np.isfinite(value):
            prior = parameters.times.learn(information, parameters.coefficients, score)
            z = parameters.mark_coef[0] / np.linalg.norm(prior.root[-2])
            attendance = parameters.attendance.judged(z)
            self._origin = origin = replace(parameters, time_prior=prior, attendance=attendance)
        # Laplace's method is no bound, so a new H may lower the ELBO. The climb is not to blame.
        self.start = value + log_prior(origin)[0] + unmoved_terms(origin)

    @cached_property
    def _root(self) -> Array:
        """Maps NLopt's vector to a step, such that the curvature is close to the identity."""
        origin = self._origin
        process = self._on_process + np.diag(shared_precision(origin, ("log_process",)))
        roots = origin.times.root, family_root(origin, self._on_family), covariance_root(process)
        return block_diag(*roots)

    @cached_property
    def _variance_slopes(self) -> Callable[[Block], Array]:
        """(b, p, m): those of the cells' log variances in ``log_process``, by differences.

        Paths and dispersions explain the same scatter. With the variances held, the climb would
        not see that, and would run off along the ridge between them.
        """
        origin = self._origin
        points = origin.log_process + _NUDGE * np.eye(len(origin.log_process))
        nudged = [Sites(replace(origin, log_process=point)).process for point in points]

        def slopes(block: Block) -> Array:
            precision, variance = self._precision[block.rows], self._variance[block.rows]
            ratios = [process.smoother(block, precision).variance / variance for process in nudged]
            return np.log(np.stack(ratios, axis=2)) / _NUDGE

        return self._table.memoised(slopes, lean=True)

    @property
    def size(self) -> int:
        return len(self._root)

    def loss(self, x: Array) -> tuple[float, Array]:
        """Minus the ELBO, up to a constant, with its gradient."""
        sites = self._sites(x)
        parameters, d = sites.parameters, sites.parameters.d
        change = parameters.log_process - self._origin.log_process
        of_variances = self._variance_slopes

        def evaluate(block: Block) -> tuple[float, Parts]:
            weights, (smoother, alpha, prior_mean) = block.weights, self._follow(sites, block)
            departures, held = sites.process.departures(alpha, smoother), self._variance[block.rows]
            slopes = of_variances(block)
            variance = held * np.exp(np.tensordot(slopes, change, 1))
            terms = cell_terms(block, prior_mean + departures, variance, parameters, GRADIENT_TERMS)
            # The log determinant has charged for the change of variance already, at the precision.
            cost = row_dots(alpha, departures) + smoother.log_det
            cost -= row_dots(smoother.precision, variance - held)
            lag = smoother.unexplained(terms.slope - alpha)  # zero for a site at its optimum
            in_mean = weights[:, None] * (alpha + lag)
            gradient = family_gradient(block, terms, parameters)
            gradient["theta"] = in_mean.T @ np.hstack([block.design, sites.prior_factors(block)])
            gradient["cell_coef"] = over_columns(in_mean, block.cell_design).sum(axis=0)
            gradient["mark_coef"] = in_mean @ parameters.loadings[:, 0] @ sites.marks(block)
            # A change dK gains (α / 2 + lag)ᵀ dK α, and loses through the log determinant.
            pull, loadings = weights[:, None] * (alpha / 2 + lag), parameters.loadings
            in_loadings, in_process = sites.process.log_det_gradient(block, smoother)
            gained = pull.T @ (alpha @ loadings) + alpha.T @ (pull @ loadings)
            gradient["theta"][:, d:] += gained - in_loadings
            gained = np.tensordot(pull, sites.process.slopes(block, alpha, smoother))
            excess = weights[:, None] * (terms.curvature - smoother.precision) * variance / 2
            gradient["log_process"] = gained - in_process - np.tensordot(excess, slopes)
            return weights @ (terms.value.sum(axis=1) - cost / 2), gradient

        value, gradient = self._table.total(evaluate)
        prior, of_prior = log_prior(parameters)
        total = {name: part + gradient[name] for name, part in of_prior.items()}
        total["log_process"] *= 1 - change**2
        return -value - prior, -end_to_end(total, _PARTS) @ self._root

    def point(self, x: Array) -> tuple[Parameters, Rows]:
        sites = self._sites(x)
        means = self._table.map(lambda block: self._follow(sites, block)[1])
        return sites.parameters, Rows(np.vstack(list(means)), self._precision)

    def turn(self, parameters: Parameters, rows: Rows, tolerance: float) -> tuple[Parameters, None]:
        """The sites have followed the columns along every ridge already."""
        return parameters, None

    def _sites(self, x: Array) -> Sites:
        steps = self._origin.split(self._root @ x, _PARTS)
        # Under a dispersion that is still too large the paths would shrink to nothing at once, and
        # from there their gradient is too flat to bring them back.
        steps["log_process"] = np.tanh(steps["log_process"])
        moved = {name: getattr(self._origin, name) + step for name, step in steps.items()}
        return Sites(replace(self._origin, **moved))

    def _follow(self, sites: Sites, block: Block) -> tuple[Smoother, Array, Array]:
        """The sites' best answer to the stand-ins: their smoother and α, with the prior's mean."""
        smoother = sites.process.smoother(block, self._precision[block.rows])
        prior_mean = sites.prior_mean(block)
        alpha = smoother.unexplained(self._shown[block.rows] - smoother.precision * prior_mean)
        return smoother, alpha, prior_mean
