"""Checks a stack of samples against the types' means, on every gene and with no likelihood."""

from collections import defaultdict

import numpy as np

from ..._core.types import Array
from .._model.nnls import nonnegative_fit
from .._model.stacks import total

# Logged expression peaks in this range: 2**30 is a billion.
_LOG_RANGE = 2, 30
_BASES = np.e, 2, 10


def unexplained_share(y: Array, means: Array) -> Array:
    """The share of each sample's signal that no non-negative mixture of ``means`` reproduces.

    The weights come from the sample alone, so leaving a type out can only raise it.
    """
    measured = np.isfinite(y) & np.isfinite(means).all(axis=0)
    y, means = np.where(measured, y, 0), np.nan_to_num(means)
    level = total(np.abs(y)) / np.maximum(total(measured), 1)
    variance = np.where(measured & (level > 0), np.abs(y) + level, np.inf)
    residual = y - nonnegative_fit(means, y, variance) @ means
    return total(residual**2 / variance) / np.where(level > 0, total(y**2 / variance), np.nan)


def could_be_logged(values: Array) -> Array:
    """Whether each row, of any few genes, has no value too large for a logarithm."""
    return np.fmax.reduce(values, axis=1, initial=0) < _LOG_RANGE[1]


def is_logged(samples: Array, means: Array) -> Array:
    """Whether each sample is on a log scale that ``means`` are not on.

    It must have small fractional values, and either top genes far flatter than any mixture's,
    or a far better fit once the logarithm is undone. The first sees through platform bias; the
    second needs no wide range of expression.
    """
    peaks = np.fmax.reduce(samples[:, 0], axis=1)
    logged = (_LOG_RANGE[0] < peaks) & (peaks < _LOG_RANGE[1])
    usable = np.isfinite(means).all(axis=0) & means.any(axis=0)
    # Samples with the same gaps are judged together, on the genes that they have.
    patterns = defaultdict(list)
    for i in np.flatnonzero(logged):
        patterns[np.isnan(samples[i]).tobytes()].append(i)
    for alike in patterns.values():
        genes = usable & ~np.isnan(samples[alike[0], 0])
        y = samples[alike].compress(genes, axis=-1)
        logged[alike] = _looks_logged(y, means[:, genes]).ravel()
    return logged


def _looks_logged(y: Array, means: Array) -> Array:
    n_types, n_genes = means.shape
    if n_genes < max(20, 4 * n_types):
        return np.zeros(len(y), bool)
    least = y.min(axis=-1, keepdims=True)
    as_given = unexplained_share(y, means)
    undone = [unexplained_share(base**y - (least >= 0), means) for base in _BASES]
    logged = (as_given > 0.005) & (np.min(undone, axis=0) < as_given / 3)
    if n_genes >= 50 and means.min() >= 0:
        shares = means / (total(means) + 1e-300)
        flattest = _steepness(np.vstack([shares, shares.mean(axis=0)])).min()
        logged |= (flattest > 1) & (_steepness(y - np.minimum(least, 0)) < 0.45 * flattest)
    return logged & (total(y != y.round()) > 0)


def _steepness(values: Array) -> Array:
    """How far the top genes stand above the upper quartile, on a log scale and in any units."""
    upper, top = np.quantile(values, [0.75, 0.99], axis=-1, keepdims=True)
    return np.log(np.divide(top, upper, out=np.full_like(top, np.inf), where=upper > 0))


def is_centred(samples: Array, means: Array) -> Array:
    """Whether each sample is about as negative as positive, although no mean is negative."""
    if means.shape[1] < 20 or (means < 0).any():
        return np.zeros(len(samples), bool)
    return (total(np.fmax(-samples, 0)) > total(np.fmax(samples, 0)) / 2).ravel()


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
