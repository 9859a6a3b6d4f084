"""Maximises the ELBO in rounds: closed-form moves, then a short run of NLopt."""

from collections.abc import Callable
from dataclasses import dataclass, field

import numpy as np

from ..._core.optimize import minimize
from ..._core.types import Array
from .._model.counts import CountTable
from .._model.elbo import elbo
from .._model.parameters import Model, Parameters, Rows
from .._model.predictor import Predictor
from .._model.priors import variance_terms
from .curvature import measure_curvature, update_variances
from .rotation import regauge
from .row_posteriors import refine_block, solve_rows
from .start import adapt_to_table, initial_parameters
from .whitening import Whitening

_EVALS_PER_ROUND = 10
_ROW_STEPS_PER_ROUND = 1
_ROW_STEPS_AT_START = 4
_ROUND_SHARE = 0.01  # NLopt stops once it could add only this share of the last round's gain
_PILOT_ROWS = 4000


@dataclass(frozen=True)
class Settings:
    """When to stop.

    A fit has converged once both the gain of its last round and the gain that its gradient still
    promises are below ``ftol_abs + ftol_rel * |ELBO|``.
    """

    algorithm: str = "lbfgs"
    ftol_rel: float = 1e-6
    ftol_abs: float = 1e-4
    maxeval: float = np.inf
    max_rounds: float = np.inf


@dataclass
class Fit:
    """The state of the solver, and in the end its result."""

    parameters: Parameters
    rows: Rows
    elbo_path: list[float] = field(default_factory=list)  # one entry a round
    n_evals: int = 0
    promised_gain: float = np.inf
    converged: bool = False


def start_fit(table: CountTable, model: Model, q: int, settings: Settings) -> Fit:
    """Start from the data alone. A tall table starts from the fit to a sample of its rows."""
    if table.shape[0] >= 2 * _PILOT_ROWS:
        # Not every k-th row, which could miss a whole group of an interleaved table.
        sample = np.random.default_rng(0).choice(table.shape[0], _PILOT_ROWS, replace=False)
        pilot = table.take(np.sort(sample))
        fit = maximize(pilot, start_fit(pilot, model, q, settings), settings)
        parameters = adapt_to_table(fit.parameters, table)
    else:
        parameters = initial_parameters(table, model, q)
    return Fit(parameters, solve_rows(table, parameters, _ROW_STEPS_AT_START))


def maximize(
    table: CountTable, fit: Fit, settings: Settings, on_round: Callable[[], object] = lambda: None
) -> Fit:
    """Run rounds on ``fit``, in place, until it converges or its budget is spent."""
    previous, gain, tolerance = -np.inf, 0.0, settings.ftol_abs
    while fit.n_evals < settings.maxeval and len(fit.elbo_path) < settings.max_rounds:
        _refine_rows(table, fit, tolerance)
        fit.parameters = regauge(table, fit.parameters, fit.rows, tolerance / 10)
        value = _climb(table, fit, settings, _ROUND_SHARE * max(gain, tolerance))
        fit.elbo_path.append(value)
        on_round()

        tolerance = settings.ftol_abs + settings.ftol_rel * abs(value)
        fit.converged = max(abs(value - previous), fit.promised_gain) <= tolerance
        if fit.converged or value == previous:
            break
        previous, gain = value, value - previous if np.isfinite(previous) else 0.0
    return fit


def _refine_rows(table: CountTable, fit: Fit, tolerance: float) -> None:
    """Update the rows' variances, which NLopt does not see, along with their means."""
    predictor = Predictor(fit.parameters)
    per_row = tolerance / table.weights.sum()
    table.each(
        lambda block: refine_block(
            block, predictor, fit.rows[block.rows], _ROW_STEPS_PER_ROUND, per_row
        )
    )


def _climb(table: CountTable, fit: Fit, settings: Settings, tolerance: float) -> float:
    """Run NLopt on all the means and point estimates at once, and return the ELBO reached."""
    curvature = measure_curvature(table, fit.parameters, fit.rows)
    fit.parameters = update_variances(fit.parameters, curvature)
    whitening = Whitening(table, fit.parameters, fit.rows, curvature)

    round_ends = fit.n_evals + _EVALS_PER_ROUND

    def is_enough(x: Array, gradient: Array) -> bool:
        """Asked at each new best point, so a long line search is not cut short."""
        return fit.n_evals >= round_ends or bool(x.any() and gradient @ gradient / 2 < tolerance)

    def loss(x: Array) -> tuple[float, Array]:
        fit.n_evals += 1
        with np.errstate(all="ignore"):
            value, gradient = elbo(table, *whitening.point(x))
            return -value, -whitening.gradient(gradient)

    best = minimize(
        loss,
        np.zeros(whitening.size),
        is_converged=is_enough,
        max_evals=int(min(3 * _EVALS_PER_ROUND, settings.maxeval - fit.n_evals)),
        algorithm=settings.algorithm,
    )
    fit.parameters, fit.rows = whitening.point(best.x)
    fit.promised_gain = float(best.gradient @ best.gradient) / 2
    return variance_terms(fit.parameters) - best.value
