"""Maximises the ELBO in rounds: one wide pass over the table, then a short run of NLopt."""

from collections.abc import Callable
from dataclasses import dataclass, field
from functools import partial

import numpy as np

from ..._core.optimize import minimize
from ..._core.types import Array
from .._inputs.count_table import CountTable
from .._model.elbo import fixed_terms
from .._model.parameters import Parameters
from .._model.rows import Rows
from .curvature import Curvature, measure_curvature
from .pruning import prune
from .rotation import realign
from .row_posteriors import solve_rows
from .surrogate import Surrogate
from .whitening import Whitening

# More gain little, as the frozen variances go stale. Without priors, those are small.
_EVALS_PER_ROUND, _EVALS_WITHOUT_PRIORS, _EVALS_AFTER_PILOT = 5, 15, 4
_ROUND_SHARE = 0.01  # NLopt stops once it could add only this share of the last round's gain
_SETTLING_ROUNDS = 3  # before them, the start says more than the data do
_CLOSING_GAIN = 5  # tolerances; a round that gains less will revive no factor
_LEAST_TRUST = 1e-3  # a shorter step that still loses ELBO is lost in rounding
_ONE_STANDARD_ERROR = 0.5  # in ELBO; a fit that stalls this near its optimum has converged


@dataclass(frozen=True)
class StoppingRule:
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
    # Whether it starts from the fit to a sample. Rank and variances are then settled, so a round
    # takes nearly all that is left to gain.
    piloted: bool = False


def maximize(
    table: CountTable,
    fit: Fit,
    stopping: StoppingRule,
    on_round: Callable[[], object] = lambda: None,
) -> Fit:
    """Run rounds on ``fit``, in place, until it converges or its budget is spent."""
    constant = table.total(lambda block: block.weights @ fixed_terms(block))
    # A tall table has no room for a second copy of its rows.
    measure = partial(measure_curvature, table, overwrite=fit.piloted)
    curvature = measure(fit.parameters, fit.rows)
    elbo, gain, trust = curvature.elbo + constant, 0.0, 1.0
    prunes, closing = fit.parameters.model.alpha == "auto" and not fit.piloted, False
    while fit.n_evals < stopping.maxeval and len(fit.elbo_path) < stopping.max_rounds:
        tolerance = stopping.ftol_abs + stopping.ftol_rel * abs(elbo)
        enough = _ROUND_SHARE * max(gain, tolerance)
        parameters, rows = _climb(table, fit, curvature, stopping, enough, trust)
        if trust == 1 or parameters.model.bayesian:  # diagonal variances may lose by a turn
            parameters = realign(table, parameters, rows, curvature.row_roots, tolerance / 10)
        climbed = parameters
        del curvature  # a tall table's is large
        closing = closing or (len(fit.elbo_path) > 0 and gain < _CLOSING_GAIN * tolerance)
        if prunes and len(fit.elbo_path) + 1 >= _SETTLING_ROUNDS:
            parameters, rows = prune(table, parameters, rows, closing)

        curvature = measure(parameters, rows, trust)
        reached = curvature.elbo + constant
        comparable = parameters is climbed
        if not reached > (elbo - tolerance if comparable else -np.inf):
            # The surrogate is no bound, and has promised too much. Try again with shorter steps.
            trust /= 2
            fit.rows = solve_rows(table, fit.parameters) if fit.piloted else fit.rows
            curvature = measure(fit.parameters, fit.rows, trust)
            fit.elbo_path.append(elbo)
            if trust < _LEAST_TRUST:
                fit.converged = fit.promised_gain < _ONE_STANDARD_ERROR
                break
            continue
        gain, elbo, trust = reached - elbo, reached, min(1.5 * trust, 1)
        fit.parameters, fit.rows = parameters, rows
        fit.elbo_path.append(elbo)
        on_round()

        pruned = not prunes or (closing and len(fit.elbo_path) >= _SETTLING_ROUNDS)
        steady = (
            max(fit.promised_gain, abs(gain) / (_CLOSING_GAIN if fit.piloted else 1)) <= tolerance
        )
        fit.converged = bool(comparable and pruned and steady)
        if fit.converged or (pruned and gain == 0):
            break
    return fit


def _climb(
    table: CountTable,
    fit: Fit,
    curvature: Curvature,
    stopping: StoppingRule,
    tolerance: float,
    trust: float,
) -> tuple[Parameters, Rows]:
    """Run NLopt on all the means and point estimates at once, and go ``trust`` of the way."""
    surrogate, whitening = Surrogate(table, curvature), Whitening(table, curvature)
    budget = _EVALS_PER_ROUND if fit.parameters.model.bayesian else _EVALS_WITHOUT_PRIORS
    budget = _EVALS_AFTER_PILOT if fit.piloted else budget
    round_ends = fit.n_evals + budget

    def is_enough(x: Array, gradient: Array) -> bool:
        """Asked at each new best point, so a long line search is not cut short."""
        return bool(x.any() and (fit.n_evals >= round_ends or gradient @ gradient / 2 < tolerance))

    def loss(x: Array) -> tuple[float, Array]:
        fit.n_evals += 1
        with np.errstate(all="ignore"):
            evaluation = surrogate(*whitening.point(x))
            return -evaluation.value, -whitening.gradient(evaluation)

    best = minimize(
        loss,
        np.zeros(whitening.size),
        is_converged=is_enough,
        max_evals=int(min(4 * budget, stopping.maxeval - fit.n_evals)),
        algorithm=stopping.algorithm,
        memory=min(budget, _EVALS_PER_ROUND) - 1,
    )
    fit.promised_gain = float(best.gradient @ best.gradient) / 2
    parameters, means = whitening.point(trust * best.x)
    paths = surrogate(parameters, means).paths if parameters.model.timeline else curvature.rows.path
    return parameters, curvature.rows._replace(mean=means, path=paths)
