"""What a fit predicts for the gaps of a table: their means, and draws of their counts."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy.special import expit

from ..._core.resources import require_memory
from ..._core.types import Array
from .._model.counts import Block, CountTable
from .._model.families import presence_logit, rate
from .._model.linalg import apply, inverse_root
from .._model.parameters import Parameters
from .._model.predictor import Predictor
from .._solver.row_posteriors import solve_block
from .uncertainty import Uncertainty

_MAX_POISSON_MEAN = 1e18  # NumPy's limit; only a model without a ceiling gets near it


def expected_table(table: CountTable, parameters: Parameters) -> Array:
    """The expected count of every cell."""
    predictor, expected = Predictor(parameters), _allocate(1, table, "The expected counts")[0]

    def predict(block: Block) -> None:
        expected[block.rows] = predictor.expected_counts(block, solve_block(block, predictor))

    table.each(predict)
    return expected


class _Gaps:
    """A block's gaps in row order, and the posterior of the rows that have any."""

    def __init__(self, block: Block, predictor: Predictor) -> None:
        self.predictor, self.first_row = predictor, block.rows.start
        rows, self.columns = np.nonzero(block.gaps)
        self.rows = self.first_row + rows
        self.gappy = block.take(np.flatnonzero(block.gaps.any(axis=1)))
        self.posterior = solve_block(self.gappy, predictor)

    def means(self) -> Array:
        return self.predictor.expected_counts(self.gappy, self.posterior)[self.gappy.gaps]


def gap_means(table: CountTable, parameters: Parameters) -> Iterator[tuple[Array, Array, Array]]:
    """Yield, block by block, the rows and columns of the gaps and their expected counts."""
    predictor = Predictor(parameters)

    def predict(block: Block) -> tuple[Array, Array, Array]:
        gaps = _Gaps(block, predictor)
        return gaps.rows, gaps.columns, gaps.means()

    return table.map(predict)


@dataclass(frozen=True)
class GapSampler:
    """Draws of the gaps that carry parameter, latent and count noise.

    Draw number t uses the same parameters in every block, so sums over a table are right.
    """

    parameters: Parameters
    uncertainty: Uncertainty
    n_draws: int
    seed: int

    def tables(self, table: CountTable) -> Array:
        """Completed tables, (n_draws, n, p)."""
        tables = _allocate(self.n_draws, table, f"n_draws={self.n_draws} tables")

        def complete(block: Block) -> None:
            draws = self._draws(_Gaps(block, self._predictor))
            for completed, draw in zip(tables[:, block.rows], draws, strict=True):
                completed[:] = block.counts
                completed[block.gaps] = draw

        table.each(complete)
        return tables

    def cell_intervals(self, table: CountTable, level: float) -> tuple[Array, Array]:
        bounds = _allocate(2, table, "The intervals")

        def bound(block: Block) -> None:
            draws = np.empty((block.gaps.sum(), self.n_draws))
            for index, draw in enumerate(self._draws(_Gaps(block, self._predictor))):
                draws[:, index] = draw
            bounds[:, block.rows] = block.counts
            bounds[:, block.rows][:, block.gaps] = _central(draws, level)

        table.each(bound)
        return bounds[0], bounds[1]

    def totals(self, table: CountTable, level: float) -> Array:
        """Each column's expected total with its bounds, (p, 3)."""
        p = table.shape[1]

        def sums(block: Block) -> tuple[Array, Array, Array]:
            gaps = _Gaps(block, self._predictor)
            drawn = np.array([np.bincount(gaps.columns, draw, p) for draw in self._draws(gaps)])
            return block.counts.sum(axis=0), np.bincount(gaps.columns, gaps.means(), p), drawn

        observed, means, drawn = table.total(sums)
        return observed[:, None] + np.column_stack([means, *_central(drawn.T, level)])

    @cached_property
    def _predictor(self) -> Predictor:
        return Predictor(self.parameters)

    def _draws(self, gaps: _Gaps) -> Iterator[Array]:
        """Yield the counts in a block's gaps, one draw at a time."""
        parameter_rng = np.random.default_rng([self.seed, 0])
        rng = np.random.default_rng([self.seed, 1, gaps.first_row])
        gappy, posterior, columns = gaps.gappy, gaps.posterior, gaps.columns
        cells = np.flatnonzero(gappy.gaps)
        exposure = np.broadcast_to(gappy.exposure, gappy.gaps.shape).take(cells)
        roots, model = inverse_root(posterior.precision).mT, self.parameters.model

        for _ in range(self.n_draws):
            drawn = self.uncertainty.draw(self.parameters, parameter_rng)
            latent = posterior.mean + apply(roots, rng.standard_normal(posterior.mean.shape))
            predictor = np.hstack([gappy.design, latent]) @ drawn.theta.T
            if drawn.cell_coef.size:
                predictor += gappy.cell_design @ drawn.cell_coef
            mean = exposure * rate(predictor.take(cells), drawn.ceiling[columns])
            if model.dispersion:
                dispersion = drawn.dispersion[columns]
                mean *= rng.standard_gamma(dispersion) / dispersion
            if model.zero_inflation:
                mean *= rng.random(len(cells)) < expit(presence_logit(gappy, drawn).take(cells))
            yield rng.poisson(np.fmin(mean, _MAX_POISSON_MEAN))


def _allocate(n_tables: int, table: CountTable, request: str) -> Array:
    n, p = table.shape
    remedy = "Pass fewer rows at a time, or lower n_draws."
    require_memory(8 * n_tables * n * p, f"{request} for {n:,} rows and {p:,} columns", remedy)
    return np.empty((n_tables, n, p))


def _central(draws: Array, level: float) -> Array:
    """The equal-tailed interval of each row of draws, with ends that were themselves drawn."""
    tail = (1 - level) / 2
    return np.quantile(draws, [tail, 1 - tail], axis=1, method="inverted_cdf")
