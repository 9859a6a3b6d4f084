"""Solves each row's posterior given the columns. No row's answer depends on another row."""

from typing import NamedTuple

import numpy as np

from ..._core.types import Array
from .._inputs.count_table import CountTable
from .._model.block import Block
from .._model.elbo import row_elbos
from .._model.families import CellTerms
from .._model.linalg import apply, inverse_root, row_dots
from .._model.parameters import Parameters
from .._model.predictor import Belief, Predictor, with_cell_covariates
from .._model.rows import Paths, Rows

# A row is solved when a step changes its ELBO by less than this. Its predictors are then within
# about a hundredth of their own standard errors.
TOLERANCE = 1e-4
_MAX_STEPS = 200
# Far below a count the likelihood is nearly linear, and a Newton step flies past the optimum.
_MAX_REACH = 2.0  # the most that one step changes a log rate
_ROUNDING = 1e-14
_SHORTEST_STEP = 1e-3
_MAX_PATH_PRECISION = 1e8  # beyond it, what a path leaves to the factors is lost in rounding
# In the first guess, a log count varies at least this much. Otherwise the largest counts would
# decide alone, and could put huge rates on the zeros.
_LEAST_NOISE = 0.1
_ZERO_WEIGHT = 0.1  # in the first guess, for a zero that may be an absence


class Bearing(NamedTuple):
    """Where the ELBO of some rows points. Without times, the last two have no columns."""

    gradient: Array  # (b, q), in the factors' means
    pull: Array  # (b, q): the part of it that the columns' uncertainty causes
    precision: Array  # (b, q, q), that the cells ask for
    path_gradient: Array  # (b, p)
    path_precision: Array  # (b, p)


def solve_rows(
    table: CountTable,
    parameters: Parameters,
    max_steps: int = _MAX_STEPS,
    tolerance: float = TOLERANCE,
) -> Rows:
    """Find the posterior of every row of a table from scratch."""
    predictor, rows = Predictor(parameters), Rows.zeros(table.shape[0], parameters)
    table.each(lambda b: rows.put(b.rows, solve_block(b, predictor, max_steps, tolerance)))
    return rows


def guess_rows(table: CountTable, parameters: Parameters) -> Rows:
    """Take one step from the first guess, unchecked. It needs columns that are nearly right."""
    predictor, rows = Predictor(parameters), Rows.zeros(table.shape[0], parameters)

    def guess(block: Block) -> None:
        first, root = _first_guess(block, predictor)
        bearing = _assess(block, predictor, first, root)[1]
        rows.put(block.rows, _step(predictor, first, bearing, np.ones(len(root)))[0])

    table.each(guess)
    return rows


def solve_block(
    block: Block, predictor: Predictor, max_steps: int = _MAX_STEPS, tolerance: float = TOLERANCE
) -> Rows:
    """Take natural-gradient steps from a first guess, each row with its own step length."""
    rows, root = _first_guess(block, predictor)
    value, bearing = _assess(block, predictor, rows, root)
    noise = _ROUNDING * (np.abs(value) + block.counts.sum(axis=1))
    length, active = np.ones(len(value)), np.arange(len(value))
    for _ in range(max_steps):
        here = Bearing(*(part[active] for part in bearing))
        trial, root, promise = _step(predictor, rows.take(active), here, length[active])
        part = block if len(active) == len(length) else block.take(active)
        reached, there = _assess(part, predictor, trial, root)

        gain = reached - value[active]
        accepted = np.isfinite(reached) & ~(gain < -noise[active])
        moved = active[accepted]
        rows.put(moved, trial.take(accepted))
        for old, new in zip((value, *bearing), (reached, *there), strict=True):
            old[moved] = new[accepted]

        enough = np.maximum(tolerance * length[active], noise[active])
        done = (np.maximum(np.abs(gain), promise / 2) < enough) | (length[active] < _SHORTEST_STEP)
        # On a parabola, the best step gains half of what the slope promises.
        factor = np.where(accepted, np.where(gain < 0.3 * promise, 0.6, 1.5), 0.3)
        length[active] = np.minimum(length[active] * factor, 1)
        active = active[~done]
        if not active.size:
            break
    return rows


def take_bearing(
    block: Block, predictor: Predictor, rows: Rows, belief: Belief, terms: CellTerms
) -> Bearing:
    parameters = predictor.parameters
    precision, pull = predictor.row_curvature(belief, terms.curvature)
    gradient = terms.slope @ parameters.loadings + pull
    gradient += parameters.attendance.prior_mean(block) - rows.mean
    if not predictor.process:
        return Bearing(gradient, pull, precision, *np.empty((2, len(pull), 0)))
    path_gradient = terms.slope - predictor.process.times_precision(rows.path)
    path_precision = np.clip(terms.curvature, 0, _MAX_PATH_PRECISION)
    return Bearing(gradient, pull, precision, path_gradient, path_precision)


def step_precisions(
    predictor: Predictor, rows: Rows, bearing: Bearing, length: Array
) -> tuple[Rows, Array, Paths | None]:
    """Move the rows' precisions a share ``length`` of the way. Also return their inverse roots."""
    change = length[:, None] * (bearing.path_precision - rows.path_precision)
    if paths := predictor.paths(rows.path_precision + change):
        rows = rows._replace(path_precision=paths.precision)
        precision = predictor.row_precision(paths.precision, paths)
    else:
        precision = bearing.precision - rows.precision
        precision *= length[:, None, None]
        precision += rows.precision
    root = inverse_root(precision)
    # Zeros under a ceiling bend the likelihood the wrong way, and can ask for an indefinite one.
    if (failed := ~np.isfinite(root[:, -1, -1])).any():
        precision[failed] = rows.precision[failed]
        root[failed] = inverse_root(precision[failed])
    return rows._replace(precision=precision), root, paths


def within_reach(change: Array) -> Array:
    """The share of a (b, p) change of the predictors that each row may take in one step."""
    return 1 / np.maximum(np.abs(change).max(axis=1, keepdims=True) / _MAX_REACH, 1)


def _first_guess(block: Block, predictor: Predictor) -> tuple[Rows, Array]:
    """Regress each row's log rates on the loadings, weighted by their rough precision."""
    parameters, observed = predictor.parameters, block.effort > 0
    counts, zero = block.counts + 0.5, block.counts == 0
    weights = observed / (
        1 / counts + np.maximum(np.exp(-parameters.log_dispersions), _LEAST_NOISE)
    )
    if parameters.model.zero_inflation:
        weights[zero] *= _ZERO_WEIGHT
    rows = Rows.zeros(len(counts), parameters)
    rows.mean[:] = parameters.attendance.prior_mean(block)
    known = np.hstack([block.design, rows.mean]) @ parameters.theta.T
    residual = np.log(counts / (block.effort + ~observed))
    residual -= with_cell_covariates(known, block, parameters)
    # A zero where little is expected agrees with the model: it must not pull the row up.
    residual *= weights * ~(zero & (residual > 0))

    if paths := predictor.paths(np.minimum(weights, _MAX_PATH_PRECISION)):
        rows.path_precision[:] = paths.precision
        weights = paths.precision
    rows.precision[:] = predictor.row_precision(weights, paths)
    root = inverse_root(rows.precision)
    move, path_move = _newton_move(root, paths, residual @ parameters.loadings, residual)
    return rows._replace(mean=rows.mean + move, path=path_move), root


def _assess(block: Block, predictor: Predictor, rows: Rows, root: Array) -> tuple[Array, Bearing]:
    value, belief, terms = row_elbos(block, predictor, rows, root)
    return value, take_bearing(block, predictor, rows, belief, terms)


def _newton_move(
    root: Array, paths: Paths | None, gradient: Array, path_gradient: Array
) -> tuple[Array, Array]:
    """The joint Newton step of the factors and the path."""
    if not paths:
        return apply(root.mT, apply(root, gradient)), path_gradient[:, :0]
    alone = paths.solve(path_gradient)
    move = apply(root.mT, apply(root, gradient - (paths.precision * alone) @ paths.loadings))
    return move, alone - apply(paths.response, move)


def _step(
    predictor: Predictor, rows: Rows, bearing: Bearing, length: Array
) -> tuple[Rows, Array, Array]:
    """Return the trial posteriors, their inverse roots, and the gain that their means promise."""
    trial, root, paths = step_precisions(predictor, rows, bearing, length)
    move, path_move = _newton_move(root, paths, bearing.gradient, bearing.path_gradient)
    change = move @ predictor.parameters.loadings.T
    share = length[:, None] * within_reach(change + path_move if paths else change)
    move, path_move = share * move, share * path_move
    promise = row_dots(move, bearing.gradient) + row_dots(path_move, bearing.path_gradient)
    return trial._replace(mean=rows.mean + move, path=rows.path + path_move), root, promise
