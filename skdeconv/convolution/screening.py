"""Checks of a whole sample against the types' means, on every gene and with no likelihood."""

import numpy as np

from .._typing import Array
from .least_squares import nonnegative_fit

# Logged expression peaks in this range: 2**30 is a billion.
_LOG_RANGE = 2, 30
_BASES = np.e, 2, 10


def unexplained_share(y: Array, means: Array) -> float:
    """The share of a sample's signal that no non-negative mixture of ``means`` reproduces.

    The weights come from the sample alone, so leaving a type out can only raise it.
    """
    measured = np.isfinite(y) & np.isfinite(means).all(axis=0)
    y, means = y[measured], means[:, measured]
    if not y.any():
        return np.nan
    sd = np.sqrt(np.abs(y) + np.abs(y).mean())
    residual = (y - nonnegative_fit(means, y, sd) @ means) / sd
    return float(residual @ residual / ((y / sd) ** 2).sum())


def is_logged_sample(y: Array, means: Array) -> bool:
    """Whether a sample is on a log scale that ``means`` are not on.

    It must have small fractional values, and either top genes far flatter than any mixture's,
    or a far better fit once the logarithm is undone. The first sees through platform bias; the
    second needs no wide range of expression.
    """
    if not _LOG_RANGE[0] < np.fmax.reduce(y) < _LOG_RANGE[1]:
        return False
    usable = np.isfinite(y) & np.isfinite(means).all(axis=0) & means.any(axis=0)
    y, means = y[usable], means[:, usable]
    if len(y) < max(20, 4 * len(means)) or (y == y.round()).all():
        return False
    if len(y) >= 50 and means.min() >= 0:
        shares = means / (means.sum(axis=1, keepdims=True) + 1e-300)
        flattest = min(_steepness(profile) for profile in (*shares, shares.mean(axis=0)))
        if flattest > 1 and _steepness(y - min(y.min(), 0)) < 0.45 * flattest:
            return True
    as_given = unexplained_share(y, means)
    undone = (unexplained_share(base**y - (y.min() >= 0), means) for base in _BASES)
    return as_given > 0.005 and min(undone) < as_given / 3


def _steepness(values: Array) -> float:
    """How far the top genes stand above the upper quartile, on a log scale and in any units."""
    upper, top = np.quantile(values, [0.75, 0.99])
    return np.log(top / upper) if upper > 0 else np.inf


def is_centred_sample(y: Array, means: Array) -> bool:
    """Whether a sample is about as negative as positive, although no mean is negative."""
    if len(y) < 20 or not np.fmin.reduce(y) < 0 or (means < 0).any():
        return False
    return bool(-y[y < 0].sum() > y[y > 0].sum() / 2)


def is_log_normalised(rows: Array) -> bool:
    """Whether rows are log1p of depth-normalised counts: undoing it gives all the same total."""
    rows = rows[rows.any(axis=1)]
    if len(rows) < 3 or rows.shape[1] < 50 or rows.min() < 0:
        return False
    if not _LOG_RANGE[0] < rows.max() < _LOG_RANGE[1]:
        return False
    totals = [(base**rows - 1).sum(axis=1) for base in _BASES]
    varies = [np.ptp(total) > 1e-3 * total.max() for total in (rows.sum(axis=1), *totals)]
    return varies[0] and not all(varies[1:])
