"""Takes a table from nothing to a fit: the rank to start from, and a pilot for a tall table."""

from collections.abc import Callable
from dataclasses import replace
from typing import Literal

from .._inputs.checks import check_size
from .._inputs.count_table import CountTable
from .._model.parameters import CountModel
from .neighbours import lean_on_neighbours
from .rounds import Fit, StoppingRule, maximize
from .row_posteriors import guess_rows, solve_rows
from .start import adapt_to_table, initial_parameters

_START_RANKS = 30, 60  # the second, if the data use every factor of the first
_START_RANKS_WITH_TIMES = (1,)  # further factors carry a site's trend on into its gaps
_ROW_STEPS_AT_START = 2
_TIGHTER_FOR_ESTIMATES, _TIGHTER_WITHOUT_PRIORS = 3, 300
_PILOT_ROWS = 4000  # they fix the columns nearly as well as any number


def stopping_rule(
    table: CountTable, model: CountModel, tol: float, max_rounds: int
) -> StoppingRule:
    """Fills settle long before the ELBO does, but coefficients and trends lie along flat ridges."""
    has_terms = table.design.shape[1] > 1 or table.cell_design.size or model.zero_inflation
    if not model.bayesian:
        tol /= _TIGHTER_WITHOUT_PRIORS
    elif has_terms or model.timeline:
        tol /= _TIGHTER_FOR_ESTIMATES
    return StoppingRule(ftol_rel=tol, max_rounds=max_rounds)


def fit_rank(
    table: CountTable,
    model: CountModel,
    q: int | Literal["auto"],
    stopping: StoppingRule,
    on_round: Callable[[], object],
) -> Fit:
    """Fit ``q`` factors or, for ``"auto"``, plenty. The learnt prior prunes the idle ones."""

    def fit(model: CountModel, q: int) -> Fit:
        result = maximize(table, start_fit(table, model, q, stopping), stopping, on_round)
        if model.timeline and model.bayesian:
            result.parameters = lean_on_neighbours(result.parameters, model.timeline)
        return result

    if q != "auto":
        return fit(model, int(q))
    largest = max(min(table.shape[1], round(table.weights.sum())) - 1, 1)
    for start in _START_RANKS_WITH_TIMES if model.timeline else _START_RANKS:
        result = fit(replace(model, alpha="auto"), min(start, largest))
        if result.parameters.q < start or start >= largest:
            break
    # Only the learnt prior prunes, so any other takes its rank from it.
    return result if model.alpha == "auto" else fit(model, result.parameters.q)


def start_fit(table: CountTable, model: CountModel, q: int, stopping: StoppingRule) -> Fit:
    """Start from the data alone. A tall table starts from the fit to a sample of its rows."""
    pilot, _ = table.sample(_PILOT_ROWS)
    check_size(pilot, q)
    parameters = initial_parameters(pilot, model, q)
    fit = Fit(parameters, solve_rows(pilot, parameters, _ROW_STEPS_AT_START))
    if pilot is table:
        return fit
    parameters = adapt_to_table(maximize(pilot, fit, stopping).parameters, table)
    check_size(table, parameters.q)
    if not model.bayesian:
        return Fit(parameters, solve_rows(table, parameters, _ROW_STEPS_AT_START))
    return Fit(parameters, guess_rows(table, parameters), piloted=True)
