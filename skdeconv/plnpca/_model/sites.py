"""The rows' prior with times: each site has a level, a path and a liking for some seasons.

Together they are a Gaussian process over the site's cells, with covariance K. ``Rows`` holds two
(n, p) arrays: the ``mean`` α, such that the site's departures have the posterior mean ``K α``, and
the ``precision`` λ of ``Smoother``. At the optimum, they are each cell's score and curvature.
"""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from sklearn.utils import gen_batches

from ..._core.types import Array
from .block import Block
from .families import CellTerms
from .linalg import over_columns, row_dots
from .parameters import Parameters
from .predictor import with_cell_covariates
from .process import Process
from .rows import Bearing, Rows, Step, reach_of, within_reach
from .smoother import Smoother

_MAX_PRECISION = 1e8  # beyond it, what a path leaves to the factors is lost in rounding
_QUARTERS = 4  # a site's two marks are in quarters of the survey, where they are about 1
_ERRORS_AT_ONCE = 16  # bounds the working arrays


class Sites:
    """It has the methods of ``Predictor``, with a ``Smoother`` for the rows' inverse roots."""

    def __init__(self, parameters: Parameters) -> None:
        assert parameters.model.timeline
        self.parameters, self.timeline = parameters, parameters.model.timeline
        self.process = Process(parameters, self.timeline)

    def empty_rows(self, n: int) -> Rows:
        return Rows(*np.zeros((2, n, len(self.timeline.steps))))

    def prior_rows(self, block: Block) -> Rows:
        return self.empty_rows(len(block.counts))

    def marks(self, block: Block) -> Array:
        """How often and how late each site was counted, (b, 2), which say how large it is.

        Without the second, later sites that are smaller would pass for a decline.
        """
        timeline, counted = self.timeline, block.effort > 0
        often = self.parameters.attendance.excess(block.attendance) / timeline.counted_share
        late = counted @ timeline.column_times / np.maximum(counted.sum(axis=1), 1) / timeline.span
        return _QUARTERS * np.column_stack([often, late])

    def prior_factors(self, block: Block) -> Array:
        """The marks move the first factor, which is the site's level."""
        level = self.marks(block) @ self.parameters.mark_coef
        return level[:, None] * np.eye(1, self.parameters.q)

    def factors(self, block: Block, rows: Rows) -> Array:
        return self.prior_factors(block) + rows.mean @ self.parameters.loadings

    def prior_mean(self, block: Block) -> Array:
        """Of the predictors, (b, p)."""
        product = np.hstack([block.design, self.prior_factors(block)]) @ self.parameters.theta.T
        return with_cell_covariates(product, block, self.parameters)

    def believe(self, block: Block, rows: Rows, root: Smoother | None = None) -> "SiteBelief":
        smoother = root or self.process.smoother(block, rows.precision)
        departures = self.process.departures(rows.mean, smoother)
        mean = self.prior_mean(block) + departures
        return SiteBelief(self, block, rows, smoother, departures, mean)

    def regress(self, block: Block, precision: Array, scores: Array) -> tuple[Rows, Smoother]:
        share = _MAX_PRECISION / np.maximum(precision, _MAX_PRECISION)
        smoother = self.process.smoother(block, share * precision)
        return Rows(smoother.unexplained(share * scores), smoother.precision), smoother

    def bearing(self, block: Block, rows: Rows, belief: "SiteBelief", terms: CellTerms) -> Bearing:
        """The gradient is that in the departures."""
        return Bearing(terms.slope - rows.mean, np.clip(terms.curvature, 0, _MAX_PRECISION))

    def step(self, block: Block, rows: Rows, bearing: Bearing, length: Array) -> Step:
        precision = rows.precision + length[:, None] * (bearing.precision - rows.precision)
        smoother = self.process.smoother(block, precision)
        change = smoother.solve(bearing.gradient)
        reach = reach_of(change)
        share = length[:, None] * within_reach(reach)
        mean = rows.mean + share * (bearing.gradient - precision * change)
        promise = row_dots(share * change, bearing.gradient)
        return Step(Rows(mean, precision), smoother, promise, reach)


@dataclass(frozen=True)
class SiteBelief:
    """What the sites' posteriors say about the predictors of one block.

    ``Z`` is the slope of a site's predictors in the coefficients that ``TimePrior`` lays out.
    """

    sites: Sites
    block: Block
    rows: Rows
    smoother: Smoother
    departures: Array  # (b, p): from the common pattern
    mean: Array  # (b, p)

    @property
    def variance(self) -> Array:
        """(b, p), given the columns."""
        return self.smoother.variance

    @property
    def divergence(self) -> Array:
        """(b,): of each site's posterior from its prior."""
        alpha, precision = self.rows
        of_mean = row_dots(alpha, self.departures)
        return (of_mean + self.smoother.log_det - row_dots(precision, self.variance)) / 2

    @property
    def weighed_loadings(self) -> Array:
        """(b, p, q): ``W C``."""
        return self.smoother.weighed_factors[:, :, : self.sites.parameters.q]

    @property
    def covariance(self) -> Array:
        """(b, q, q): of the factors."""
        loadings = self.sites.parameters.loadings
        return np.eye(loadings.shape[1]) - loadings.T @ self.weighed_loadings

    @cached_property
    def error_variance(self) -> Array:
        """(b, p): what the columns' error adds to the variance, once each site has adjusted."""
        root, variance = self.sites.parameters.times.root, np.zeros_like(self.mean)
        for some in gen_batches(len(root), _ERRORS_AT_ONCE):
            errors = self.smoother.unabsorbed(self.shifts(root[:, some]))
            variance += row_dots(errors, errors)
        return variance

    @cached_property
    def regressors(self) -> Array:
        """(b, k): each site's covariates, and the means of its factors."""
        return np.hstack([self.block.design, self.sites.factors(self.block, self.rows)])

    @cached_property
    def cell_regressors(self) -> Array:
        """(b, p, e + 2): the part of Z for the cell covariates and the marks."""
        marks = self.sites.marks(self.block)[:, None] * self.sites.parameters.loadings[:, :1]
        return np.concatenate([self.block.cell_design, marks], axis=2)

    def shifts(self, changes: Array) -> Array:
        """``Z v``, (b, p, m), for (N, m) changes of the coefficients."""
        p, k = self.mean.shape[1], self.regressors.shape[1]
        of_columns = np.tensordot(self.regressors, changes[: k * p].reshape(k, p, -1), 1)
        return of_columns + self.cell_regressors @ changes[k * p :]

    def own_shifts(self, changes: Array) -> Array:
        """The same, (b, p), for (b, N) changes that are each site's own."""
        (b, p), k = self.mean.shape, self.regressors.shape[1]
        of_columns = np.einsum("ia,iaj->ij", self.regressors, changes[:, : k * p].reshape(b, k, p))
        return of_columns + row_dots(self.cell_regressors, changes[:, None, k * p :])

    def scores(self, cells: Array) -> Array:
        """``Σ_i Z_iᵀ v_i``, (N, m), for (b, p, m) values."""
        of_columns = np.tensordot(self.regressors, cells, (0, 0)).reshape(-1, cells.shape[2])
        return np.vstack([of_columns, np.tensordot(self.cell_regressors, cells, ([0, 1], [0, 1]))])

    def own_scores(self, cells: Array) -> Array:
        """Each site's ``Zᵀ v``, (b, N), for (b, p) values."""
        of_columns = (self.regressors[:, :, None] * cells[:, None]).reshape(len(cells), -1)
        return np.hstack([of_columns, over_columns(cells, self.cell_regressors)])

    def score(self, weights: Array) -> Array:
        """(N,): the gradient of the sites' ELBO in the coefficients, if each is at its optimum."""
        score = weights @ self.own_scores(self.rows.mean)
        score[self._of_loadings] -= np.tensordot(weights, self.weighed_loadings, 1).T.ravel()
        return score

    @property
    def _of_loadings(self) -> slice:
        parameters = self.sites.parameters
        return slice(parameters.coef.size, parameters.theta.size)

    def information(self, weights: Array) -> Array:
        """``Σ_i w_i Z_iᵀ W_i Z_i``, (N, N): what the sites say about the coefficients."""
        t, p = self.regressors, self.mean.shape[1]
        border = self.scores(weights[:, None, None] * self.smoother.weigh(self.cell_regressors))
        result = np.empty((len(border), len(border)))
        for a, c in zip(*np.triu_indices(t.shape[1]), strict=True):
            one, other = slice(a * p, (a + 1) * p), slice(c * p, (c + 1) * p)
            total = self.smoother.total_weight(weights * t[:, a] * t[:, c])
            result[one, other] = result[other, one] = total
        result[:, -border.shape[1] :], result[-border.shape[1] :] = border, border.T
        # The loadings also show in how widely the sites scatter.
        scatter = self.weighed_loadings.mT.reshape(len(t), -1)
        result[self._of_loadings, self._of_loadings] += weights * scatter.T @ scatter
        return result
