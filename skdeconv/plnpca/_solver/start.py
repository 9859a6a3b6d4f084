"""Starting points, which need no complete row and no random numbers."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial, reduce

import numpy as np

from ..._core.types import Array
from .._inputs.count_table import CountTable
from .._model.block import Block
from .._model.levels import crowding
from .._model.linalg import apply, over_columns, ridged_inverse
from .._model.moments import RowMoments
from .._model.parameters import AttendanceTerm, CountModel, Parameters
from .._model.priors import TYPICAL_LEVEL_SD, TYPICAL_LOG_CEILING, typical_log_process
from .._model.time_prior import TimePrior
from .._model.timeline import Timeline

Cells = Callable[[Block], Array]  # a value for each cell of a block

_BACKFITTING_SWEEPS = 2
_POWER_STEPS = 3
_OVERSAMPLING = 10
_START_PRECISION = 10.0
_START_NOISE = 0.2, 1.0  # the range of 1 / dispersion
_MIN_LOADING = 0.05  # zero loadings are a stationary point, which no solver leaves


def initial_parameters(table: CountTable, model: CountModel, q: int) -> Parameters:
    """Regress the log rates on the covariates, and take loadings from the residuals' PCA."""
    p, e = table.cell_design.shape[1:]
    log_rates = table.memoised(lambda block: _log_rates(block).astype(np.float32), lean=True)
    n_rows, d = table.weights.sum(), table.design.shape[1]
    # Many levels would explain the rows away, and get the factors pruned for good.
    ridge = n_rows * crowding(model, n_rows, p, d)
    coef = _regress_columns(table, log_rates, ridge)
    cell_coef = _regress_cells(table, log_rates, coef)

    scale = np.ones(p)
    if not model.dispersion:  # a Poisson column's information on its log rate is its mean count
        totals = table.total(lambda block: block.weights @ block.counts)
        scale = np.sqrt(totals / (table.observed_weight + 1) + 1)

    @table.memoised
    def residuals(block: Block) -> Array:
        fitted = block.design @ coef.T + np.tensordot(block.cell_design, cell_coef, 1)
        return (log_rates(block) - fitted * (block.effort > 0)) * scale

    squares = table.total(lambda block: block.weights @ residuals(block) ** 2)
    eigenvalues, axes = _principal_axes(table, residuals, squares, q)
    observed_share = max(table.observed_weight.mean() / table.weights.sum(), 1 / p)
    loadings = axes / scale[:, None] * np.maximum(eigenvalues**0.5 / observed_share, _MIN_LOADING)
    # Too much noise at the start would get the weaker factors switched off for good.
    unexplained = (squares + 1) / (table.observed_weight + 1) - (loadings**2).sum(axis=1)
    log_dispersion = -np.log(np.clip(unexplained.mean(), *_START_NOISE))
    # The half count in the log rates lifts a column of mostly zeros far above its mean, and
    # flattens it. Undoing that spares the solver several rounds.
    shortfall = _log_shortfall(table, coef, cell_coef)[:, None]
    coef, loadings = coef + shortfall * _as_constant(table), loadings * np.exp(-shortfall / 2)

    theta, variances = np.hstack([coef, loadings]), 1 / (table.observed_weight + _START_PRECISION)
    parameters = Parameters(
        model,
        theta,
        log_dispersion=np.full((p, int(model.dispersion)), log_dispersion),
        log_ceiling=np.full((p, int(model.fits_ceiling)), TYPICAL_LOG_CEILING),
        presence_coef=np.zeros((p, model.zero_inflation * coef.shape[1])),
        cell_coef=cell_coef,
        cell_presence_coef=np.zeros(e * model.zero_inflation),
        mark_coef=np.empty(0),
        noise_logit=np.zeros(int(model.falling_noise)),
        log_process=np.empty(0),
        theta_covariance=model.bayesian * variances[:, None, None] * np.eye(theta.shape[1]),
        ceiling_variance=model.fits_ceiling * variances,
        attendance=_attendance_term(table, np.zeros(q)),
        time_prior=None,
        log_top_rates=_log_top_rates(table, log_rates, model),
        log_usual_rates=_log_usual_rates(table, log_rates) if model.fits_ceiling else np.empty(0),
        log_typical_rate=_log_typical_rate(table, log_rates) if model.falling_noise else 0.0,
        n_rows=n_rows,
    )
    return _with_times(table, parameters, model.timeline) if model.timeline else parameters


def _with_times(table: CountTable, parameters: Parameters, timeline: Timeline) -> Parameters:
    """The first factor becomes the sites' level, which moves all times alike."""
    theta, d, e = parameters.theta.copy(), parameters.d, len(parameters.cell_coef)
    variances = np.mean(theta[:, d] ** 2), TYPICAL_LEVEL_SD**2
    theta[:, d] = np.sqrt(np.average(variances, weights=[parameters.n_rows, 2]))
    log_process = typical_log_process(timeline)
    # A path that soon forgets is like the counts' own noise, and the fit would stall between them.
    log_process[1] = np.log(timeline.span)
    odds = crowding(parameters.model, parameters.n_rows, len(theta), d)
    return replace(
        parameters,
        theta=theta,
        theta_covariance=np.zeros_like(parameters.theta_covariance),
        log_dispersion=parameters.log_dispersion + np.log(2),  # the paths take half of the noise
        mark_coef=np.zeros(2),
        log_process=log_process,
        time_prior=TimePrior.start(timeline, d, parameters.q, e, odds),
    )


def add_factors(fitted: Parameters, start: Parameters) -> Parameters:
    """Keep what was fitted, and take the further factors from a start of a higher rank."""
    k, theta, covariance = fitted.theta.shape[1], start.theta.copy(), start.theta_covariance.copy()
    theta[:, :k], covariance[:, :k, :k] = fitted.theta, fitted.theta_covariance
    return replace(fitted, theta=theta, theta_covariance=covariance, attendance=start.attendance)


def adapt_to_table(parameters: Parameters, table: CountTable) -> Parameters:
    """Measure a fit to a sample against the extremes of the whole table."""
    attendance = _attendance_term(table, parameters.attendance.effect)
    tops = _log_top_rates(table, _log_rates, parameters.model)
    log_ceiling = parameters.log_ceiling + (parameters.log_top_rates - tops)[:, None]
    return replace(
        parameters,
        attendance=attendance,
        log_ceiling=log_ceiling,
        log_top_rates=tops,
        n_rows=table.weights.sum(),
    )


def _attendance_term(table: CountTable, effect: Array) -> AttendanceTerm:
    centre = np.average(table.attendance, weights=table.weights)
    return AttendanceTerm(table.attendance.min(), table.attendance.max(), centre, 1.0, effect)


def _log_rates(block: Block) -> Array:
    """Smoothed log counts for a unit of effort, with zeros in the unobserved cells."""
    observed = block.effort > 0
    return np.log((block.counts + 0.5) / (block.effort + ~observed)) * observed


def _log_shortfall(table: CountTable, coef: Array, cell_coef: Array) -> Array:
    """The log of each column's total over that of its fitted rates, where the total is less."""

    def totals(block: Block) -> tuple[Array, Array]:
        rates = np.exp(block.design @ coef.T + np.tensordot(block.cell_design, cell_coef, 1))
        return block.weights @ block.counts, block.weights @ (block.effort * rates)

    counted, fitted = table.total(totals)
    return np.fmin(np.log((counted + 0.5) / (fitted + 0.5)), 0)


def _as_constant(table: CountTable) -> Array:
    """The coefficients that come nearest to adding 1 to every row."""
    return np.linalg.lstsq(table.design, np.ones(table.shape[0]))[0]


def _log_usual_rates(table: CountTable, log_rates: Cells) -> Array:
    """Each column's geometric mean rate or, if mostly zeros make it less, its arithmetic one."""

    def sums(block: Block) -> tuple[Array, ...]:
        return tuple(
            block.weights @ part for part in (log_rates(block), block.counts, block.effort)
        )

    logs, counts, effort = table.total(sums)
    return np.minimum(logs / (table.observed_weight + 1), np.log((counts + 0.5) / (effort + 1)))


def _log_typical_rate(table: CountTable, log_rates: Cells) -> float:
    """The mean log rate of the positive counts."""

    def sums(block: Block) -> tuple[float, float]:
        positive = block.weights[:, None] * (block.counts > 0)
        return np.vdot(positive, log_rates(block)), positive.sum()

    total, mass = table.total(sums)
    return float(total / (mass or 1))


def _log_top_rates(table: CountTable, log_rates: Cells, model: CountModel) -> Array:
    """Each column's largest log rate, raised where a richer row than any it has is a gap in it.

    Times all count the same thing, so they share the table's largest.
    """
    if model.timeline or not model.ceiling:
        tops = table.map(lambda block: np.where(block.effort > 0, log_rates(block), -np.inf).max())
        return np.full(table.shape[1], max(tops))
    seen = table.observed_weight > 0
    sums = table.total(lambda block: block.weights @ log_rates(block))
    averages = sums / np.where(seen, table.observed_weight, 1)

    def maxima(block: Block) -> Array:
        observed, rates = block.effort > 0, log_rates(block)
        # A row's richness is its median excess, which one freak count does not raise.
        ordered = np.sort(np.where(observed, rates - averages, np.inf), axis=1)
        richness = np.take_along_axis(ordered, (observed.sum(axis=1, keepdims=True) - 1) // 2, 1)
        return np.array([np.where(observed, v, -np.inf).max(axis=0) for v in (rates, richness)])

    tops, richest = reduce(np.maximum, table.map(maxima))
    raised = np.full(len(tops), np.inf)
    raised[seen] = tops[seen] + richest.max() - richest[seen]
    return np.minimum(raised, tops.max())


def _regress_columns(table: CountTable, log_rates: Cells, ridge: Array) -> Array:
    """Allow for each row's level, or a column that only rich rows observe would look rich too."""

    def gram(block: Block) -> Array:
        return RowMoments(block.terms, block.design[:, :0]).total(block.effort > 0, block.weights)

    def products(coef: Array | None, block: Block) -> Array:
        values, observed = log_rates(block), block.effort > 0
        if coef is not None:
            excess = (values - observed * (block.design @ coef.T)).sum(axis=1, keepdims=True)
            values = values - observed * (excess / (observed.sum(axis=1, keepdims=True) + 1))
        return values.T @ (block.weights[:, None] * block.design)

    def pooled(sums: Array) -> Array:
        """Each column also gets a row's worth of the whole table, so an empty one has an answer."""
        return sums + sums.sum(axis=0) / max(table.observed_weight.sum(), 1)

    inverses = ridged_inverse(pooled(table.terms.to_design(table.total(gram))) + np.diag(ridge))
    coef = apply(inverses, pooled(table.total(partial(products, None))))
    for _ in range(_BACKFITTING_SWEEPS):
        coef = apply(inverses, pooled(table.total(partial(products, coef))))
    return coef


def _regress_cells(table: CountTable, log_rates: Cells, coef: Array) -> Array:
    if not table.cell_design.shape[2]:
        return np.empty(0)

    def sums(block: Block) -> tuple[Array, Array]:
        weights, design = block.weights[:, None] * (block.effort > 0), block.cell_design
        residuals = log_rates(block) - block.design @ coef.T
        products = over_columns(weights * residuals, design).sum(axis=0)
        return np.tensordot(weights[:, :, None] * design, design, axes=([0, 1], [0, 1])), products

    grams, products = table.total(sums)
    return ridged_inverse(grams[None])[0] @ products


def _principal_axes(
    table: CountTable, values: Cells, squares: Array, q: int
) -> tuple[Array, Array]:
    """The q leading variances and axes of a matrix that is seen a block at a time."""
    p = table.shape[1]
    # Starting from the most variable columns makes the result ignore the order of the table.
    widest = np.argsort(-squares, kind="stable")[: q + _OVERSAMPLING]
    image = (np.arange(p)[:, None] == widest).astype(float)

    def covariance_times(basis: Array) -> Array:
        def product(block: Block) -> Array:
            matrix = values(block)
            return matrix.T @ (block.weights[:, None] * (matrix @ basis))

        return table.total(product) / table.weights.sum()

    for _ in range(_POWER_STEPS):
        basis = np.linalg.qr(image)[0]
        image = covariance_times(basis)
    variances, rotation = np.linalg.eigh(basis.T @ image)
    return np.maximum(variances[::-1][:q], 0), basis @ rotation[:, ::-1][:, :q]
