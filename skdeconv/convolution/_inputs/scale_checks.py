"""Recognises expression that was logged or centred, which no longer adds up as RNA does."""

import numpy as np
from scipy.stats import skew

from ..._core.types import Array
from .._model.counting import count_step
from .._model.nnls import nonnegative_fit

# Logged expression peaks in this range: 2**30 is a billion.
_LEAST_PEAK, _MOST_PEAK = 2, 30
_BASES = np.e, 2, 10
# The fewest genes that can show a sign or a fit, and that can show a shape.
_LEAST_GENES, _LEAST_FOR_SHAPE = 20, 50
# Linear expression is steeper than this, and its logarithm is flatter than this share of it.
_STEEP, _FLATTENED = 1, 0.45
# Linear references had about their samples' tail or more. These shares of it leave room for a
# microarray's against sequenced samples.
_SHORT_TAIL, _SHORT_TAIL_IF_SMALL = 1 / 3, 0.5
# Undoing a logarithm must cut the unexplained share this many times, from at least this much.
_BETTER_FIT, _POOR_FIT = 3, 0.005
# The logarithms of a whole transcriptome lean to the right. Simulated flat profiles do not.
_TRANSCRIPTOME, _LEANING = 500, 0.2
# No logarithm of a count is this many times that of one count.
_MOST_LOGGED_STEPS = 100
# Totals that agree this closely were made to, as no two rows' do by themselves.
_SAME_TOTAL = 1e-3


def unexplained_share(y: Array, means: Array) -> float:
    """The share of a sample's signal that no non-negative mixture of ``means`` reproduces.

    The weights come from the sample alone, so leaving a type out can only raise it.
    """
    if np.isnan(y).any():
        y, means = y[~np.isnan(y)], means.compress(~np.isnan(y), axis=1)
    if not y.any():
        return np.nan
    variance = np.abs(y) + np.abs(y).mean()
    residual = y - nonnegative_fit(means, y, variance, False) @ means
    return residual @ (residual / variance) / (y @ (y / variance))


def are_centred(rows: Array) -> Array:
    """Whether each row is about as negative as it is positive."""
    negative, positive = np.fmax(-rows, 0).sum(axis=1), np.fmax(rows, 0).sum(axis=1)
    return (negative > positive / 2) & (rows.shape[1] >= _LEAST_GENES)


def are_logged(rows: Array, means: Array) -> Array:
    """Whether each sample is on a log scale that ``means`` are not on.

    It must have small fractional values, and either top genes far flatter than any mixture's,
    or a far better fit once the logarithm is undone. The first sees through platform bias; the
    second needs no wide range of expression.
    """
    peaks = np.fmax.reduce(rows, axis=1, initial=0)
    logged = (peaks > _LEAST_PEAK) & (peaks < _MOST_PEAK)
    logged[logged] = (rows[logged] % 1 > 0).any(axis=1)
    expressed = means.any(axis=0)
    for i in np.flatnonzero(logged):
        genes = expressed & ~np.isnan(rows[i])
        logged[i] = _is_logged(rows[i, genes], means.compress(genes, axis=1))
    return logged


def _is_logged(y: Array, means: Array) -> bool:
    if len(y) < max(_LEAST_GENES, 4 * len(means)):
        return False
    if len(y) >= _LEAST_FOR_SHAPE and means.min() >= 0:
        shares = means / (means.sum(axis=1, keepdims=True) + 1e-300)
        flattest = _steepness(np.vstack([shares, shares.mean(axis=0)])).min()
        if flattest > _STEEP and _steepness(y - min(y.min(), 0)) < _FLATTENED * flattest:
            return True
    as_given = unexplained_share(y, means)
    undone = min(unexplained_share(base**y - (y.min() >= 0), means) for base in _BASES)
    return as_given > _POOR_FIT and undone < as_given / _BETTER_FIT


def is_logged_beside(means: Array, rows: Array, peak: float) -> bool:
    """Whether a reference's means are far flatter than the typical sample, which is linear.

    A mixture's top genes cannot stand out much more than those of its steepest type. ``peak`` is
    the reference's largest mean: where it is a logarithm's, less evidence will do.
    """
    if means.shape[1] < _LEAST_FOR_SHAPE or means.min() < 0:
        return False
    rows = np.nan_to_num(rows)
    steepest = _steepness(means).max()
    if steepest < _STEEP and _typical(_steepness(rows)) > max(_STEEP, steepest / _FLATTENED):
        return True
    # Faint genes pass through log(x + 1) almost unchanged, so it may show only at the very top.
    share = _SHORT_TAIL_IF_SMALL if _LEAST_PEAK < peak < _MOST_PEAK else _SHORT_TAIL
    return bool(_typical(_tail(rows)) > max(_STEEP, _tail(means).max() / share))


def _typical(values: Array) -> float:
    finite = values[np.isfinite(values)]
    return float(np.median(finite)) if len(finite) else 0.0


def are_logged_counts(rows: Array) -> bool:
    """Whether a few of a reference's rows are logarithms of counts, normalised or not."""
    rows = rows[rows.any(axis=1)]
    if len(rows) < 3 or rows.shape[1] < _LEAST_FOR_SHAPE or rows.min() < 0:
        return False
    if np.mean([_has_shrinking_steps(row) for row in rows]) > 0.5:
        return True
    if not _LEAST_PEAK < rows.max() < _MOST_PEAK:
        return False
    # Undoing the logarithm of normalised rows gives them all the same total.
    totals = [(base**rows - 1).sum(axis=1) for base in _BASES]
    return not are_equal(rows.sum(axis=1)) and any(map(are_equal, totals))


def are_equal(totals: Array) -> bool:
    return bool(np.ptp(totals) <= _SAME_TOTAL * totals.max())


def _has_shrinking_steps(row: Array) -> bool:
    """Counts rise in equal steps from that of one count, which many genes share. Logs do not."""
    one = row[row > 0].min()
    is_a_count = np.count_nonzero(row == one) > 2 and row.max() < _MOST_LOGGED_STEPS * one
    return bool(is_a_count and count_step(row) < _FLATTENED * one)


def is_logged_reference(means: Array, variances: Array | None) -> bool:
    """Whether a reference is logged, in any units, however it was cut or rounded.

    In linear expression, the variance over the mean is least for faint genes, where it is that of
    counting. A logarithm squeezes it far below that for strong genes, and flattens their means.
    ``variances`` is None for a signature of means, where only the flatness can show.
    """
    expressed = means > 0
    if means.shape[1] < _LEAST_GENES or not expressed.any():
        return False
    is_flat = _steepness(means).max() < _STEEP
    is_flat = is_flat and means.shape[1] > _TRANSCRIPTOME and skew(means.ravel()) > _LEANING
    if variances is None:
        return is_flat
    # At a fixed depth, a gene that is much of a small panel's total has less room to vary.
    room = 1 - means / np.abs(means).sum(axis=1, keepdims=True)
    variances, order = variances / np.maximum(room, 1e-9), np.argsort(means[expressed])
    levels, ratios = means[expressed][order], (variances[expressed] / means[expressed])[order]
    n_strong = max(len(order) // 200, 5)
    faint, strong = np.median(ratios[: len(order) // 2 + 1]), np.median(ratios[-n_strong:])
    # ``faint`` is about the value of one count, of which a logarithm never reaches many.
    is_small = np.median(levels[-n_strong:]) < _MOST_PEAK * faint
    return bool(strong < faint / 2 and (is_small or is_flat))


def _tail(values: Array) -> Array:
    """The log ratio of the 99th to the 90th percentile, which a few globins cannot move."""
    size = values.shape[-1]
    ordered = np.sort(values, axis=-1)
    top, edge = ordered[..., -max(size // 100, 5)], ordered[..., 9 * size // 10]
    return np.log(np.divide(top, edge, out=np.full_like(top, np.inf), where=edge > 0))


def _steepness(values: Array) -> Array:
    """How far the top genes stand above the upper quartile, on a log scale and in any units."""
    ordered, size = np.sort(values, axis=-1), values.shape[-1] - 1
    upper, top = (ordered[..., round(quantile * size)] for quantile in (0.75, 0.99))
    return np.log(np.divide(top, upper, out=np.full_like(top, np.inf), where=upper > 0))
