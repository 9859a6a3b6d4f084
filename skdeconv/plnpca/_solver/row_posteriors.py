"""Solves each row's posterior given the columns. No row's answer depends on another row."""

from typing import Any

import numpy as np

from ..._core.types import Array
from .._inputs.count_table import CountTable
from .._model.block import Block
from .._model.elbo import RowPrior, row_elbos, row_prior
from .._model.families import ROW_TERMS
from .._model.parameters import Parameters
from .._model.predictor import with_cell_covariates
from .._model.rows import Bearing, Rows, Step

# A row is solved one step after a step that changes none of its log rates by this much. They are
# then mostly within a thousandth of their limits.
_TOLERANCE = 0.02
_MAX_STEPS = 200
_ROUNDING = 1e-14
_SHORTEST_STEP = 1e-3
# In the first guess, a log count varies at least this much. Otherwise the largest counts would
# decide alone, and could put huge rates on the zeros.
_LEAST_NOISE = 0.1


def solve_rows(
    table: CountTable,
    parameters: Parameters,
    max_steps: int = _MAX_STEPS,
    tolerance: float = _TOLERANCE,
) -> Rows:
    """Find the posterior of every row of a table from scratch."""
    predictor = row_prior(parameters)
    rows = predictor.empty_rows(table.shape[0])
    table.each(lambda b: rows.put(b.rows, solve_block(b, predictor, max_steps, tolerance)))
    return rows


def guess_rows(table: CountTable, parameters: Parameters) -> Rows:
    """Take a full step from the first guess, unchecked. It needs the columns' prior to be safe."""
    predictor = row_prior(parameters)
    rows = predictor.empty_rows(table.shape[0])

    def guess(block: Block) -> None:
        some, root = _first_guess(block, predictor)
        bearing = _assess(block, predictor, some, root)[1]
        rows.put(block.rows, predictor.step(block, some, bearing, np.ones(len(some.mean))).rows)

    table.each(guess)
    return rows


def solve_block(
    block: Block, predictor: RowPrior, max_steps: int = _MAX_STEPS, tolerance: float = _TOLERANCE
) -> Rows:
    """Take natural-gradient steps from a first guess, each row with its own step length."""
    rows, root = _first_guess(block, predictor)
    value, bearing = _assess(block, predictor, rows, root)
    noise = _ROUNDING * (np.abs(value) + block.counts.sum(axis=1))
    length, active = np.ones(len(value)), np.arange(len(value))
    settled = np.zeros(len(value), bool)

    def advance(some: Array) -> tuple[Block, Step]:
        part = block if len(some) == len(length) else block.take(some)
        here = Bearing(*(field[some] for field in bearing))
        return part, predictor.step(part, rows.take(some), here, length[some])

    for _ in range(max_steps):
        part, step = advance(active)
        reached, there = _assess(part, predictor, step.rows, step.root)

        gain = reached - value[active]
        accepted = np.isfinite(reached) & ~(gain < -noise[active])
        moved = active[accepted]
        rows.put(moved, step.rows.take(accepted))
        for old, new in zip((value, *bearing), (reached, *there), strict=True):
            old[moved] = new[accepted]

        settled[active] = accepted & (step.reach < tolerance)
        done = settled[active] | (length[active] < _SHORTEST_STEP)
        # On a parabola, the best step gains half of what the slope promises.
        factor = np.where(accepted, np.where(gain < 0.3 * step.promise, 0.6, 1.5), 0.3)
        length[active] = np.minimum(length[active] * factor, 1)
        active = active[~done]
        if not active.size:
            break
    # One more step needs no look at the cells. It is short by now, and so needs no check.
    rows.put(settled, advance(np.flatnonzero(settled))[1].rows)
    return rows


def factor_means(table: CountTable, parameters: Parameters, rows: Rows) -> Array:
    """(n, q): the posterior means of the rows' factors."""
    predictor = row_prior(parameters)
    return np.vstack(list(table.map(lambda block: predictor.factors(block, rows.take(block.rows)))))


def _first_guess(block: Block, predictor: RowPrior) -> tuple[Rows, Any]:
    """Regress each row's log rates on the loadings, weighted by their rough precision."""
    parameters, observed = predictor.parameters, block.effort > 0
    counts, zero = block.counts + 0.5, block.counts == 0
    weights = observed / (
        1 / counts + np.maximum(np.exp(-parameters.log_dispersions), _LEAST_NOISE)
    )
    known = np.hstack([block.design, predictor.prior_factors(block)]) @ parameters.theta.T
    residual = np.log(counts / (block.effort + ~observed))
    residual -= with_cell_covariates(known, block, parameters)
    # A zero where little is expected agrees with the model: it must not pull the row up.
    return predictor.regress(block, weights, residual * weights * ~(zero & (residual > 0)))


def _assess(block: Block, predictor: RowPrior, rows: Rows, root: Any) -> tuple[Array, Bearing]:
    value, belief, terms = row_elbos(block, predictor, rows, root, ROW_TERMS)
    return value, predictor.bearing(block, rows, belief, terms)
