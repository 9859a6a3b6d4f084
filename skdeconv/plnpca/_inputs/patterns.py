"""The marks that common mistakes leave in a table of counts."""

import re
from typing import Any

import numpy as np

from ..._core.types import Array

_TOTAL_LABEL = re.compile(r"\b(sub)?totals?\b|\bsum\b|^all$", re.IGNORECASE)
_NEARLY_HALF = 0.45  # a margin is half of its table's sum
_LEAST_PARTS = 3  # fewer lines add up to another one by chance, or in toy tables
_MOST_RUNS = 32  # that are tried as the parts of a subtotal
_ROUNDING = 1e-9
_CHANCE = 1e-4  # that a clean table is named
_CLEAR_MISFIT = 4  # standard errors


def is_whole(values: Array) -> Array:
    return np.abs(values - values.round()) < 1e-6


def find_numbering(lines: Array, least_length: int) -> int | None:
    """The one line, of some rows or columns, that always rises and mostly does so by one."""
    lines = lines[:, ~np.isnan(lines).all(axis=0)]
    if lines.shape[1] < least_length:
        return None
    steps = np.diff(lines)
    found = np.flatnonzero((steps > 0).all(axis=1) & (np.median(steps, axis=1) == 1))
    return int(found[0]) if len(found) == 1 else None  # several make a toy table


def has_thousands_points(fractions: Array, largest: float) -> bool:
    """Whether 2,490 was read as 2.49: whole counts then reach hundreds, but no fraction does."""
    if not len(fractions) or fractions.min() < 1 or not 5 * fractions.max() < largest < 1000:
        return False
    # The means of two to six visits are sixtieths, perhaps rounded to three decimals.
    are_means = np.abs(fractions - (60 * fractions).round() / 60).max() < 5e-4
    return bool(is_whole(1000 * fractions).all() and not are_means)


def find_margin(lines: Array, labels: Any) -> int | None:
    """The first of some rows or columns that holds the totals of others."""
    values = np.where(np.isnan(lines), 0, lines)
    sizes = values.sum(axis=1)
    # A margin that is rounded, or older than the table's last edit, is known by its label.
    largest = int(sizes.argmax())
    label = "" if labels is None else str(labels[largest]).replace("_", " ")
    is_half = len(lines) > 2 and sizes[largest] > _NEARLY_HALF * sizes.sum()
    if is_half and _TOTAL_LABEL.search(label):
        return largest

    places = np.arange(len(lines))
    top_is_half = np.isclose(2 * values.max(axis=0), values.sum(axis=0), rtol=_ROUNDING)
    for line in np.unique(values.argmax(axis=0)[top_is_half]):
        if _is_sum(lines, line, places != line):
            return line
    # A subtotal follows its run of lines, or heads it. Their sizes show which runs to try.
    for order in places, places[::-1]:
        before = np.concatenate([[0], sizes[order].cumsum()])
        starts = np.searchsorted(before, before[:-1] - sizes[order])
        fits = before[:-1] - before[starts] == sizes[order]
        ends = np.flatnonzero(fits & (places - starts >= _LEAST_PARTS))
        for end in ends[np.argsort(-sizes[order][ends])[:_MOST_RUNS]]:
            if _is_sum(lines, order[end], order[starts[end] : end]):
                return order[end]
    return None


def _is_sum(lines: Array, line: int, parts: Array) -> bool:
    """Whether a line is the sum of others, in more and larger counts than chance allows."""
    total, terms = lines[line], lines[parts]
    if not (np.isclose(np.nansum(terms, axis=0), total, rtol=_ROUNDING) | np.isnan(total)).all():
        return False
    # A count of size v equals a given sum with a chance of about 1 / v.
    evidence = np.log(np.fmax(total, 1)) @ ((terms > 0).sum(axis=0) >= _LEAST_PARTS)
    return bool(evidence > np.log(len(lines) / _CHANCE))


def follows_offsets_unlogged(counts: Array, offsets: Array) -> bool:
    """Whether counts rise with their offsets as they would with effort, not with log effort."""
    seen = ~np.isnan(counts) & np.isfinite(offsets)
    counts, offsets = np.where(seen, counts, 0), np.where(seen, offsets, 0)
    if (offsets < 0).any() or (counts[offsets == 0] > 0).any() or _is_round(np.exp(offsets)).all():
        return False
    n_seen = np.maximum(seen.sum(axis=0), 1)
    centred = (offsets - offsets.sum(axis=0) / n_seen).round(9) * seen * counts.any(axis=0)

    def rise(values: Array) -> Array:
        """Each row's part in how much values grow with the offset, relative to their mean."""
        means = values.sum(axis=0) / n_seen
        return (values / np.where(means > 0, means, 1) * centred).sum(axis=1)

    observed, if_unlogged, if_logged = rise(counts), rise(offsets), rise(np.exp(offsets) * seen)
    error = np.linalg.norm(observed - if_unlogged)
    misfit, excess = abs((observed - if_logged).sum()), abs((observed - if_unlogged).sum())
    if _is_round(offsets).all():  # as logs hardly ever are
        return bool(misfit > excess)
    # Counts often follow a logged effort only loosely, so here the evidence must be clear.
    is_clear = min(misfit, 2 * observed.sum()) > _CLEAR_MISFIT * error
    return bool(is_clear and 2 * excess < min(misfit, if_unlogged.sum()))


def _is_round(values: Array) -> Array:
    """Whether values are multiples of 0.05, as recorded hours, visits and areas mostly are."""
    steps = 20 * values
    return (np.abs(steps - steps.round()) < 1e-3) & (values < 1e9)  # floats beyond are all round
