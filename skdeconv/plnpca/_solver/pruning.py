"""Drops the factors that the learnt prior has switched off."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from ..._core.types import Array
from .._inputs.count_table import CountTable
from .._model.linalg import diagonals
from .._model.parameters import Parameters
from .._model.priors import theta_summary
from .._model.rows import Rows
from .rotation import change_frame

# Shares of a factor's variance that the rows' means account for.
_DEAD_SHARE = 0.05  # below it, a factor hardly ever revives
_LEAST_SHARE = 0.2  # a weaker one only stands in for some columns' own noise
# The ELBO overcharges a factor, as it takes rows and columns as independent. Held-out counts gain
# from one that earns about this share of the charge.
_FAIR_CHARGE = 0.35


class Appraisal(NamedTuple):
    """The principal axes of the rows' means, weakest first, with each one's share and worth."""

    axes: Array  # (q, q)
    shares: Array
    worths: Array  # in ELBO


def appraise_factors(
    table: CountTable, parameters: Parameters, rows: Rows, spread: Array
) -> Appraisal:
    """``spread`` is the weighted sum of the rows' covariances.

    The rows gain from the signal in their means, and the columns pay for knowing their loadings.
    """
    d, p, n = parameters.d, len(parameters.theta), table.weights.sum()
    explained, axes = np.linalg.eigh(rows.mean.T @ (table.weights[:, None] * rows.mean))
    signal = np.maximum(explained, 0) / diagonals(axes.T @ spread @ axes)
    prior = diagonals(axes.T @ theta_summary(parameters)[1][d:, d:] @ axes) / p
    loadings = parameters.theta_covariance[:, d:, d:].reshape(p, -1)
    posterior = loadings @ (axes[:, None] * axes).reshape(-1, len(axes))
    gain, charge = n * (signal - np.log1p(signal)), np.log(prior / posterior).sum(axis=0)
    return Appraisal(axes, signal / (1 + signal), (gain - _FAIR_CHARGE * charge) / 2)


def prune(
    table: CountTable, parameters: Parameters, rows: Rows, appraisal: Appraisal, closing: bool
) -> tuple[Parameters, Rows]:
    """Drop the factors that have died and, in a ``closing`` fit, those that do not pay their way.

    One factor always stays.
    """
    axes, shares, worths = appraisal
    kept = (shares > _LEAST_SHARE) & (worths > 0) if closing else shares > _DEAD_SHARE
    q = max(int(kept.sum()), 1)
    if q >= parameters.q:
        return parameters, rows
    return _keep(table, parameters, rows, axes[:, ::-1], q)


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
