"""Warns of tables that can be fitted, but would give wrong totals because of what they hold."""

import re
from typing import Any

import numpy as np
from scipy import sparse

from ..._core.frames import TableReader
from ..._core.messages import listing, warn
from ..._core.types import Array
from .count_table import CountTable
from .layout import Layout

# A large table is judged on this many of its rows or columns, so the checks cost little.
_FEW, _MANY = 32, 2000
_TOTAL_LABEL = re.compile(r"\b(sub)?totals?\b|\bsum\b|^all$", re.IGNORECASE)
_LEAST_PARTS = 3  # fewer lines add up to another one by chance, or in toy tables
_ROUNDING = 1e-9
_CHANCE = 1e-4  # that a clean table is named
_MOSTLY = 2 / 3  # the means of two visits are fractions half of the time, and do little harm
_CLEAR_MISFIT = 4  # standard errors
_NEARLY_HALF = 0.45  # a margin is half of its table's sum
_MARGIN = (
    "In X, {} seems to hold the totals of other counts, which would then be counted twice. Drop "
    "it, and any other totals."
)


def warn_of_empty_columns(reader: TableReader, layout: Layout, table: CountTable) -> None:
    """With times, a column without counts is a time between others, and needs no warning."""
    empty = [layout.counts[j] for j in np.flatnonzero(table.observed_weight == 0)]
    if empty and layout.times is None:
        warn(
            f"No count was observed in column {listing([reader.all_labels[j] for j in empty])}. "
            "Such a column is filled as an average of the other columns. If the columns are "
            "times, set `times` to fill it from its neighbours."
        )


def warn_of_margins(reader: TableReader, layout: Layout, table: CountTable) -> None:
    """Look for a row and for a column of totals."""
    n, p = table.shape
    if (row := _find_margin(_part(table, n, _FEW)[0], reader.index)) is not None:
        warn(_MARGIN.format(reader.row_name(row)))
    labels = [reader.all_labels[j] for j in layout.counts]
    if (column := _find_margin(_part(table, _FEW, p)[0].T, labels)) is not None:
        warn(_MARGIN.format(reader.column_name(layout.counts[column])))


def warn_of_suspects(reader: TableReader, layout: Layout, table: CountTable) -> None:
    """Look for margins, values that are no counts, and effort that was not logged."""
    warn_of_margins(reader, layout, table)
    values, offsets = _part(table, _MANY, _FEW)
    positive = values[values > 0]
    fractions = positive[~np.isclose(positive, positive.round(), rtol=0, atol=1e-6)]
    if len(fractions) > _MOSTLY * len(positive):
        warn(
            f"Most values of X are not whole numbers, such as {fractions[0]:.4g}. The model's "
            "noise is that of counts, so densities, rates and normalised or logged values get "
            "wrong fills and intervals. Pass the raw counts, with the log of the area or effort "
            "as `offset`."
        )
    as_given = (offsets + layout.offset_centre).round(12)
    if layout.offsets and _follows_offsets_unlogged(values, as_given):
        warn(
            f"The offset in {reader.column_name(layout.offsets[0])} looks like the effort itself: "
            "the counts do not grow as its exponential. Give the natural log of the effort."
        )


def _part(table: CountTable, n_rows: int, n_columns: int) -> tuple[Array, Array]:
    """The counts and offsets of at most so many evenly spaced rows and columns."""
    n, p = table.shape
    where = np.s_[:: -(-n // n_rows), :: -(-p // n_columns)]
    counts = table.counts[where]
    counts = np.array(counts.toarray() if sparse.issparse(counts) else counts, float)
    counts[counts == table.missing_value] = np.nan
    return counts, np.broadcast_to(table.offsets, (n, p))[where]


def _find_margin(lines: Array, labels: Any) -> int | None:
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
        for end in ends[np.argsort(-sizes[order][ends])[:_FEW]]:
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


def _follows_offsets_unlogged(counts: Array, offsets: Array) -> bool:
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
