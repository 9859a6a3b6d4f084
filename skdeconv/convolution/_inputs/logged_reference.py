"""Recognises a logged reference: by its counts, its variances, its shape, or linear samples.

Only the first two are proof. The weights of the others were set on cuts of real and simulated
tables, so that a miss is far more likely than the refusal of linear data.
"""

import numpy as np
from scipy.stats import skew

from ..._core.types import Array
from .._model.counting import count_step
from .._model.nnls import nonnegative_fit
from .scale_checks import (
    BASES,
    LEAST_FOR_SHAPE,
    LEAST_GENES,
    MOST_PEAK,
    STEEP,
    are_centred,
    has_logged_peak,
    steepness,
)

_MESSAGE = (
    "The reference seems to be on a log scale, centred or z-scored, but RNA mixes on a linear "
    "scale. Pass raw counts, which also hold the cell sizes. For an AnnData, name their layer."
)

# Totals that agree this closely were made to, as no two rows' do by themselves.
_SAME_TOTAL = 1e-3
# A logarithm soon shrinks the step between counts to this share of the first.
_SHRUNKEN_STEP = 0.45
# No logarithm of a count is this many times that of one count.
_MOST_LOGGED_STEPS = 100
# So many steps do not follow a logarithm's by chance, to within this share, and beyond rounding.
_N_STEPS, _STEP_TOLERANCE, _ROUNDING = 5, 0.3, 1e-4

# The logarithms of a whole transcriptome lean to the right. Simulated flat profiles do not.
_TRANSCRIPTOME, _LEANING = 500, 0.2
# In real logarithms, the top genes' differences and fold changes were at most these multiples of
# the faint genes'.
_EVEN, _SQUEEZED = 2, 0.7
# A linear microarray's largest value is more than this many times its least.
_ARRAY_RANGE = 20

# In sequenced data, the height of the top values is seldom below the first, and near the second.
_DOUBTED_TOP, _SEQUENCED_TOP = 0.5, 0.8
# Up to this many counts, counting noise makes a level top steep.
_TOP_COUNTS = 3
# The natural logarithms that a reference's largest value may stand for: from 20 to 440,000.
_TRIED_PEAKS = 3, 4.5, 6.5, 9, 13
# What the fits to a sample, and an array's range, count for beside the heights of the tops.
_WEIGHT = 0.4
# The evidence that is needed beyond its standard error.
_MARGIN = 0.1
# Below this share of the mean gene, errors no longer shrink. Below this misfit, fits are as good.
_KNEE, _EXACT_FIT = 0.3, 0.005


def refuse_transformed(means: Array, variances: Array | None) -> None:
    """Refuse a centred or logged reference. ``variances`` is None for a signature of means."""
    if are_centred(means).any() or _is_logged(means, variances):
        raise ValueError(_MESSAGE)


def refuse_logged_counts(rows: Array) -> None:
    """Refuse a few rows of a reference if they are logarithms of counts, or of their means."""
    rows = rows[rows.any(axis=1)]
    if len(rows) < 2 or rows.shape[1] < LEAST_FOR_SHAPE:
        return
    if sum(map(_has_logarithmic_steps, rows)) > 1:
        raise ValueError(_MESSAGE)
    if len(rows) > 2 and rows.min() >= 0:
        is_coarse = np.mean([_has_shrunken_steps(row) for row in rows]) > 0.5
        if is_coarse or _were_normalised_then_logged(rows):
            raise ValueError(_MESSAGE)


def are_equal(totals: Array) -> bool:
    return bool(np.ptp(totals) <= _SAME_TOTAL * totals.max())


def _were_normalised_then_logged(rows: Array) -> bool:
    """Whether undoing a logarithm gives all rows the same total."""
    if not has_logged_peak(rows.max()) or are_equal(rows.sum(axis=1)):
        return False
    # Beyond what all rows share, as one strong gene would otherwise make up every total.
    return any(are_equal((base**rows - base ** rows.min(axis=0)).sum(axis=1)) for base in BASES)


def _has_logarithmic_steps(row: Array) -> bool:
    """Whether the least values are ``log(c + k)`` for counts k in a run, in any units.

    The step from one to the next is then close to 1 / (c + k + ½), so its inverse rises evenly.
    That shows even where the logarithm is all but linear, if the values were not rounded.
    """
    inverses = 1 / np.diff(np.unique(row)[: _N_STEPS + 1])
    rises = np.diff(inverses)
    if len(inverses) < _N_STEPS or rises.min() < _ROUNDING * inverses[0]:
        return False
    return bool(np.ptp(rises) < _STEP_TOLERANCE * rises.mean())


def _has_shrunken_steps(row: Array) -> bool:
    """Counts rise in equal steps from that of one count, which many genes share. Logs do not."""
    one = row[row > 0].min()
    is_a_count = np.count_nonzero(row == one) > 2 and row.max() < _MOST_LOGGED_STEPS * one
    is_a_count &= not row.all()  # or it is a microarray's floor
    return bool(is_a_count and count_step(row) < _SHRUNKEN_STEP * one)


def _is_logged(means: Array, variances: Array | None) -> bool:
    """In linear expression, the variance over the mean is least for faint genes.

    It is that of counting there. A logarithm squeezes it far below that for strong genes, and
    flattens their means. In a signature, only the flatness can show.
    """
    expressed = means > 0
    if means.shape[1] < LEAST_GENES or not expressed.any():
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
    is_small = np.median(levels[-n_strong:]) < MOST_PEAK * faint
    return bool(strong < faint / 2 and (is_small or is_flat))


def _is_flat_transcriptome(means: Array) -> bool:
    if means.shape[1] <= _TRANSCRIPTOME or _is_like_an_array(means) or not may_be_logged(means):
        return False
    is_flat = steepness(means).max() < STEEP and skew(means.ravel()) > _LEANING
    return bool(is_flat and _has_even_differences(means))


def _has_even_differences(means: Array) -> bool:
    """Whether types differ by about as much on top genes as on faint ones, and so by fewer fold.

    In linear expression the differences grow with the level, if only as counting noise does.
    """
    levels = means.mean(axis=0)
    order = np.argsort(levels)[np.count_nonzero(levels <= 0) :]
    if len(order) < 2:
        return False
    differences = means[:, order].std(axis=0)
    faint, top = np.s_[: len(order) // 2], np.s_[-int(2 * len(order) ** 0.5) :]
    changes = differences / levels[order]
    is_even = np.median(differences[top]) < _EVEN * np.median(differences[faint])
    return bool(is_even and np.median(changes[top]) < _SQUEEZED * np.median(changes[faint]))


def may_be_logged(means: Array) -> bool:
    """Whether a reference's top values are as level as a logarithm makes them, in any units."""
    return means.shape[1] >= LEAST_FOR_SHAPE and _reference_top(means) < _DOUBTED_TOP


def _is_like_an_array(means: Array) -> bool:
    """A microarray that saturates has a level top too. Its background leaves no zeros."""
    peak = means.max()
    return bool(peak > _ARRAY_RANGE * means.min() > 0 and not has_logged_peak(peak))


def refuse_logged_beside(means: Array, shared: Array, rows: Array) -> None:
    """Refuse a reference if most of a few linear samples show that it is logged.

    ``shared`` are its ``means`` on the genes of ``rows``.
    """
    margin = _MARGIN
    if _is_like_an_array(means):  # the wider its range, the less like a logarithm's
        margin += _WEIGHT * np.log(means.max() / np.quantile(means, 0.25))
    witnesses = [y for y in np.maximum(rows, 0) if _shows_a_top(y[~np.isnan(y)], len(means))]
    if not (witnesses and shared.max() > 0):
        return
    scaled = np.fmax(shared, 0) / shared.max()
    versions = np.array([scaled, *(np.expm1(peak * scaled) for peak in _TRIED_PEAKS)])
    n_unconvinced = 0
    for y in witnesses:
        genes = ~np.isnan(y)
        found = versions if genes.all() else versions.compress(genes, axis=2)
        # A height is a mean over √G genes, so its error falls with the fourth root of G.
        error = genes.sum() ** -0.25
        n_unconvinced += _evidence(y[genes], found) <= error + margin
        if 2 * n_unconvinced >= len(witnesses):
            return
    raise ValueError(_MESSAGE)


def _shows_a_top(y: Array, n_types: int) -> bool:
    if len(y) < max(LEAST_FOR_SHAPE, 4 * n_types):
        return False
    return np.count_nonzero(y > _TOP_COUNTS * count_step(y)) > 2 * len(y) ** 0.5


def _evidence(y: Array, versions: Array) -> float:
    """How much steeper ``y`` is at the top than the types, and how much better undone logs fit.

    ``versions`` are the means as given, and then with each logarithm undone. Platform bias makes
    a sample steeper too, so the misfit that is left counts against it.
    """
    misfits = [_misfit(y / y.mean(), means) for means in versions]
    as_given, undone = misfits[0], min(misfits[1:])
    if undone >= as_given:  # any steep top is of other genes, such as a tumour's
        return -np.inf
    n_top = int(len(y) ** 0.5)
    steeper = min((_top_height(y, n_top) + _top_height(y, 2 * n_top)) / 2, _SEQUENCED_TOP)
    steeper -= _reference_top(versions[0])
    return steeper + _WEIGHT * (np.log(as_given / undone) - undone**0.5)


def _misfit(y: Array, means: Array) -> float:
    """How far ``y``, of mean 1, is from a mixture. Square roots keep top genes from deciding."""
    fitted = 1 / (means.mean(axis=1) + 1e-300) @ means / len(means)
    for _ in range(2):
        fitted = nonnegative_fit(means, y, (fitted + _KNEE) * (y + _KNEE), False) @ means
    return _EXACT_FIT + 1 - np.sqrt(y * fitted).mean() ** 2 / (fitted.mean() + 1e-300)


def _reference_top(means: Array) -> float:
    """Over the values of all types. The more types, the more of them a strong gene takes."""
    n_types, n_genes = means.shape
    return _top_height(means.ravel(), int(max(2, n_types / 3) * int(n_genes**0.5)))


def _top_height(values: Array, n_top: int) -> float:
    """The mean log ratio of the top values to the next: Hill's index of a power-law tail."""
    edge, *top = np.partition(values, -n_top - 1)[-n_top - 1 :]
    return float(np.log(top / edge).mean()) if edge > 0 else np.inf
