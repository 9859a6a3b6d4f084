"""Drops the factors that the learnt prior has switched off."""

from dataclasses import replace

import numpy as np

from ..._core.types import Array
from .._inputs.count_table import CountTable
from .._model.parameters import Parameters
from .._model.rows import Rows
from .rotation import change_frame

# A factor is live if the rows' means account for more than this share of its unit variance.
_LIVE_SHARE = 0.05


def prune(
    table: CountTable, parameters: Parameters, rows: Rows, n_spare: int
) -> tuple[Parameters, Rows]:
    """Keep the live factors and the ``n_spare`` next. One factor always stays."""
    second_moment = rows.mean.T @ (table.weights[:, None] * rows.mean) / table.weights.sum()
    shares, axes = np.linalg.eigh(second_moment)
    q = max(int((shares > _LIVE_SHARE).sum()) + n_spare, 1)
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
