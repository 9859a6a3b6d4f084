"""Solves each row's posterior given the columns. No row's answer depends on another row."""

from typing import NamedTuple

import numpy as np

from ..._core.types import Array
from .._model.counts import Block, CountTable
from .._model.linalg import apply, diagonals, inverse_root, unpack
from .._model.parameters import Parameters, Rows
from .._model.predictor import Predictor

# A row is solved when a full step promises to raise its ELBO by less than this.
_TOLERANCE = 1e-9
_MAX_STEPS = 500
# Far below a count the likelihood is nearly linear, and a Newton step flies past the optimum.
_MAX_REACH = 2.0  # the most that one step changes a log rate
_ROUNDING = 1e-14


class _Standing(NamedTuple):
    """A set of rows' ELBOs, and where the natural gradient points from there."""

    value: Array
    noise: Array  # the rounding error of value
    gradient: Array
    target_precision: Array


def solve_rows(table: CountTable, parameters: Parameters, max_steps: int = _MAX_STEPS) -> Rows:
    """Find the posterior of every row of a table from scratch."""
    predictor = Predictor(parameters)
    rows = Rows.empty(table.shape[0], parameters.q, parameters.model)

    def solve(block: Block) -> None:
        rows[block.rows] = solve_block(block, predictor, max_steps)

    table.each(solve)
    return rows


def solve_block(block: Block, predictor: Predictor, max_steps: int = _MAX_STEPS) -> Rows:
    rows = _first_guess(block, predictor)
    refine_block(block, predictor, rows, max_steps, _TOLERANCE)
    return rows


def _first_guess(block: Block, predictor: Predictor) -> Rows:
    """Regress each row's log rates on the loadings, weighted by their rough precision."""
    parameters, observed = predictor.parameters, block.effort > 0
    counts = block.counts + 0.5
    weights = observed / (1 / counts + 1 / parameters.dispersion)
    if parameters.model.zero_inflation:
        weights *= np.where(block.counts > 0, 1, 0.1)
    known = block.design @ parameters.coef.T + block.cell_design @ parameters.cell_coef
    residual = np.log(counts / np.where(observed, block.effort, 1)) - known
    # A zero where little is expected agrees with the model: it must not pull the row up.
    residual = np.where(block.counts > 0, residual, np.minimum(residual, 0))
    precision = predictor.row_precision(weights)
    root = inverse_root(precision)
    mean = apply(root.mT, apply(root, (weights * residual) @ parameters.loadings))
    return Rows.from_precision(mean, precision, parameters.model, root)


def refine_block(
    block: Block, predictor: Predictor, rows: Rows, max_steps: int, tolerance: float
) -> None:
    """Improve ``rows`` in place by natural-gradient steps, each row with its own step length."""
    standing = _assess(block, predictor, rows)
    length = np.ones(len(rows.mean))
    active = np.arange(len(rows.mean))
    for _ in range(max_steps):
        here = _Standing(*(part[active] for part in standing))
        trial, promise = _step(rows[active], here, length[active], predictor)
        part = block if len(active) == len(length) else block.take(active)
        there = _assess(part, predictor, trial)

        gain = there.value - here.value
        accepted = (gain >= -here.noise) | ~np.isfinite(here.value)
        accepted &= np.isfinite(there.value)
        rows[active[accepted]] = trial[accepted]
        for old, new in zip(standing, there, strict=True):
            old[active[accepted]] = new[accepted]

        # On a parabola, the best step gains half of what the slope promises.
        achieved = np.nan_to_num(gain / (promise * length[active]), nan=-1)
        factor = np.where(achieved < 0.3, np.where(accepted, 0.6, 0.3), 1 + (achieved > 0.7))
        done = promise * length[active] < np.maximum(tolerance * length[active], here.noise)
        length[active] = np.minimum(length[active] * factor, 1)
        active = active[~done]
        if not active.size:
            break


def _assess(block: Block, predictor: Predictor, rows: Rows) -> _Standing:
    moments, terms = predictor.evaluate(block, rows)
    value = terms.value.sum(axis=1) - rows.divergence
    gradient = predictor.row_gradient(moments, terms, predictor.pull(moments, terms))
    noise = _ROUNDING * (np.abs(value) + block.counts.sum(axis=1))
    return _Standing(value, noise, gradient, predictor.row_precision(terms.curvature))


def _step(rows: Rows, here: _Standing, length: Array, predictor: Predictor) -> tuple[Rows, Array]:
    """Return the trial posteriors, and the ELBO's slope along the way to them."""
    change = here.target_precision - rows.precision
    precision = rows.precision + length[:, None, None] * change
    root = inverse_root(precision)
    direction = apply(root.mT, apply(root, here.gradient))
    reach = np.abs(direction @ predictor.parameters.loadings.T).max(axis=1, initial=0)
    direction /= np.maximum(reach / _MAX_REACH, 1)[:, None]
    mean = rows.mean + length[:, None] * direction
    trial = Rows.from_precision(mean, precision, predictor.parameters.model, root)
    shrinkage = rows.variance - trial.variance
    if predictor.bayesian:
        from_variance = np.einsum("iab,iab->i", change, unpack(shrinkage))
    else:
        from_variance = np.einsum("ia,ia->i", diagonals(change), shrinkage)
    return trial, np.einsum("ia,ia->i", direction, here.gradient) + from_variance / length / 2
