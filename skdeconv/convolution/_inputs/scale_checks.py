"""Recognises expression that was logged or centred, which no longer adds up as RNA does."""

import numpy as np
from scipy.stats import skew

from ..._core.types import Array
from .._model.counting import count_step
from .._model.nnls import nonnegative_fit

# Logged expression peaks in this range: 2**30 is a billion.
_LEAST_PEAK, _MOST_PEAK = 2, 30
_BASES = np.e, 2, 10
# The fewest genes that can show a sign or a fit, a shape, and the height of their top.
_LEAST_GENES, _LEAST_FOR_SHAPE, _LEAST_FOR_TOP = 20, 50, 200
# Linear expression is steeper than this, and its logarithm is flatter than this share of it.
_STEEP, _FLATTENED = 1, 0.45
# Heights of the top genes, which are near 1 in sequenced data and seldom below 0.42 in any cut of
# them. A reference is doubted below the first and flat below the second. A sample is steep above
# the third.
_DOUBTED_TOP, _FLAT_TOP, _STEEP_TOP = 0.45, 0.35, 0.55
# Without other evidence, a sample's top must be higher than strong platform bias alone makes it.
_BEYOND_BIAS = 0.95
# Platform bias did not make a sample's top this many times as high as a flat reference's.
_STEEPER = 1.5
# The natural logarithms that a reference's largest value may stand for: from 20 to 440,000.
_TRIED_PEAKS = 3, 4.5, 6.5, 9, 13
# Undoing them improved the fit of no doubted linear reference by more than 1.2 times.
_BETTER_REFERENCE = 1.4
# A linear microarray's largest value is more than this many times its least.
_ARRAY_RANGE = 20
# Undoing a logarithm must cut the unexplained share this many times, from at least this much.
_BETTER_FIT, _POOR_FIT = 3, 0.005
# The logarithms of a whole transcriptome lean to the right. Simulated flat profiles do not.
_TRANSCRIPTOME, _LEANING = 500, 0.2
# In real logarithms, the top genes' fold changes were at most this share of the faint genes'.
_SQUEEZED = 0.7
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


def may_be_logged(means: Array) -> bool:
    """Whether a reference's top genes are as level as a logarithm makes them, in any units.

    So are those of a microarray that saturates. It is known by its background, which leaves no
    zeros, and by its wide range, unless it was scaled to the very units of a logarithm.
    """
    highest = means.max(axis=0)
    if _top_height(highest) >= _DOUBTED_TOP:
        return False
    peak = highest.max()
    is_like_an_array = means.all() and peak > _ARRAY_RANGE * means.min()
    return bool(_LEAST_PEAK < peak < _MOST_PEAK or not is_like_an_array)


def is_logged_beside(means: Array, rows: Array) -> bool:
    """Whether most of a few linear samples show that a reference which may be logged is.

    A sample shows it by a better fit once the logarithm is undone, in whatever base and units.
    Where platform bias hides that, its own top genes still stand out far more than the types'.
    """
    if not means.max() > 0:
        return False
    undone = [np.expm1(peak * np.fmax(means, 0) / means.max()) for peak in _TRIED_PEAKS]
    votes = []
    for y in rows:
        measured = ~np.isnan(y)
        if measured.sum() < max(_LEAST_FOR_SHAPE, 4 * len(means)) or (y > 0).sum() < _LEAST_GENES:
            continue
        best = min(unexplained_share(y, linear) for linear in undone)
        fits_better = unexplained_share(y, means) > _BETTER_REFERENCE * best + _POOR_FIT
        votes.append(fits_better or _is_steeper(y[measured], means[:, measured]))
    return 2 * sum(votes) > len(votes)


def _is_steeper(y: Array, means: Array) -> bool:
    """Whether the top genes of ``y`` stand out as those of no mixture of flat types would."""
    pooled = _top_height(means.max(axis=0))
    if pooled >= _FLAT_TOP:
        return False
    is_telling = len(y) >= _LEAST_FOR_TOP and _has_shrinking_changes(means)
    steep = _STEEP_TOP if is_telling else _BEYOND_BIAS
    # A type's own markers can stand out among the others', but not without limit.
    steepest = min(max(map(_top_height, means)), 2 * pooled)
    return max(_STEEPER * steepest, steep) < _top_height(y) < np.inf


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
    is_a_count &= not row.all()  # or it is a microarray's floor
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
    is_flat = _is_flat_transcriptome(means)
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


def _is_flat_transcriptome(means: Array) -> bool:
    if means.shape[1] <= _TRANSCRIPTOME or not may_be_logged(means):
        return False
    is_flat = _steepness(means).max() < _STEEP and skew(means.ravel()) > _LEANING
    return bool(is_flat and _has_shrinking_changes(means))


def _has_shrinking_changes(means: Array) -> bool:
    """Whether fold changes between types shrink as genes rise. In flat simulations, they do not."""
    levels = means.mean(axis=0)
    order = np.argsort(levels)[np.count_nonzero(levels <= 0) :]
    changes = means[:, order].std(axis=0) / levels[order]
    faint, top = changes[: len(order) // 2], changes[-_n_top(order) :]
    return len(order) > 1 and bool(np.median(top) < _SQUEEZED * np.median(faint))


def _n_top(values: Array) -> int:
    """Enough to average over in a panel, and only the very top of a transcriptome."""
    return int(2 * len(values) ** 0.5)


def _top_height(values: Array) -> float:
    """The mean log ratio of the top values to the next: Hill's index of a power-law tail."""
    if len(values) < _LEAST_GENES:
        return np.inf
    edge, *top = np.sort(values)[-_n_top(values) - 1 :]
    return float(np.log(top / edge).mean()) if edge > 0 else np.inf


def _steepness(values: Array) -> Array:
    """How far the top genes stand above the upper quartile, on a log scale and in any units."""
    ordered, size = np.sort(values, axis=-1), values.shape[-1] - 1
    upper, top = (ordered[..., round(quantile * size)] for quantile in (0.75, 0.99))
    return np.log(np.divide(top, upper, out=np.full_like(top, np.inf), where=upper > 0))
