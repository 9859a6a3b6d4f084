"""Drops the factors that the learnt prior has switched off."""

from dataclasses import replace

import numpy as np

from ..._core.types import Array
from .._inputs.count_table import CountTable
from .._model.linalg import diagonals
from .._model.parameters import Parameters
from .._model.priors import theta_summary
from .._model.rows import Rows
from .rotation import change_frame

# Shares of a factor's unit variance that the rows' means account for.
_DEAD_SHARE = 0.05  # below it, a factor hardly ever revives
_LEAST_SHARE = 0.2  # a weaker one only stands in for some columns' own noise
_LITTLE_DOUBT = 0.05  # of the attendance term: about four standard errors from zero


def prune(
    table: CountTable, parameters: Parameters, rows: Rows, closing: bool
) -> tuple[Parameters, Rows]:
    """Drop the factors that have died and, in a ``closing`` fit, those that do not pay their way.

    One factor always stays.
    """
    n = table.weights.sum()
    shares, axes = np.linalg.eigh(rows.mean.T @ (table.weights[:, None] * rows.mean) / n)
    kept = shares > (_LEAST_SHARE if closing else _DEAD_SHARE)
    # Where the gaps depend on the rows' sizes, even a weak factor helps to keep totals unbiased.
    if closing and parameters.attendance.doubt > _LITTLE_DOUBT:
        kept &= _evidence(parameters, shares, axes, n) > 0
    q = max(int(kept.sum()), 1)
    if q >= parameters.q:
        return parameters, rows
    return _keep(table, parameters, rows, axes[:, ::-1], q)


def _evidence(parameters: Parameters, shares: Array, axes: Array, n: float) -> Array:
    """About what the factor on each axis adds to the ELBO.

    The rows gain from the signal in their means, and the columns pay for knowing their loadings.
    """
    d, p = parameters.d, len(parameters.theta)
    signal = shares / np.maximum(1 - shares, np.finfo(float).eps)
    prior = diagonals(axes.T @ theta_summary(parameters)[1][d:, d:] @ axes) / p
    posterior = diagonals(axes.T @ parameters.theta_covariance[:, d:, d:] @ axes)
    return (n * (signal - np.log1p(signal)) - np.log(prior / posterior).sum(axis=0)) / 2


def _keep(
    table: CountTable, parameters: Parameters, rows: Rows, axes: Array, q: int
) -> tuple[Parameters, Rows]:
    """Turn the factors to these orthonormal axes, and keep the first ``q``."""
    d = parameters.d
    frame = np.eye(d + parameters.q)
    frame[d:, d:] = axes
    turned, k = change_frame(table, parameters, rows, frame), d + q
    kept = replace(
        turned,
        theta=turned.theta[:, :k].copy(),
        theta_covariance=turned.theta_covariance[:, :k, :k].copy(),
        attendance=turned.attendance._replace(effect=turned.attendance.effect[:q]),
    )
    mean, precision = rows.mean[:, :q].copy(), rows.precision[:, :q, :q].copy()
    return kept, rows._replace(mean=mean, precision=precision)
