"""The data of one problem, served in cache-sized blocks of rows."""

from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import nullcontext
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, NamedTuple, TypeVar

import numpy as np
from scipy import sparse
from scipy.special import gammaln, xlogy
from tqdm.auto import tqdm

from ..._core.resources import keep_freed_pages
from ..._core.types import Array

T = TypeVar("T")

_BLOCK_CELLS = 2**16
_LARGE_BLOCK_CELLS = 3 * 2**15  # for a large table: with fewer calls, threads wait less for the GIL
_MIN_BLOCK_ROWS = 128  # fewer would leave the matrix products of a wide table memory-bound
_MAX_BLOCK_ROWS = 2048
_MAX_CACHED_CELLS = 2**21  # a larger table is never copied: its blocks are rebuilt on each pass


class Block(NamedTuple):
    """Some rows of a table, in float64. An unobserved cell has zero count and zero effort."""

    rows: Any  # a slice of the table's rows, or their positions
    counts: Array  # (b, p)
    effort: Array  # (b, p)
    gaps: Array  # (b, p) booleans
    exposure: Array  # (b, p) or (b, 1): exp(offset), in the gaps too
    design: Array  # (b, d)
    cell_design: Array  # (b, p, e)
    weights: Array  # (b,)

    def take(self, positions: Array) -> "Block":
        """Keep the rows at the given positions, which ``rows`` then holds."""
        return Block(positions, *(field[positions] for field in self[1:]))


class Histogram(NamedTuple):
    """The total row weight of each positive count in each column."""

    columns: Array
    counts: Array
    weights: Array


@dataclass(frozen=True)
class CountTable:
    """Counts with their offsets, covariates and row weights.

    ``counts`` is an array of any numeric dtype or a CSR matrix, and is never written to.
    """

    counts: Any  # (n, p)
    offsets: Array  # (n, p) or (n, 1)
    design: Array  # (n, d)
    cell_design: Array  # (n, p, e)
    weights: Array  # (n,)
    missing_value: float = np.nan
    count_rows: Array | None = None  # the n rows of ``counts`` in use, if not all
    n_threads: int = 1
    verbose: bool = False  # whether each pass shows a progress bar

    @property
    def shape(self) -> tuple[int, int]:
        return len(self.weights), self.counts.shape[1]

    def take(self, rows: Array | slice) -> "CountTable":
        """Some of the rows. The counts are not copied."""
        return replace(
            self,
            count_rows=(np.arange(self.shape[0]) if self.count_rows is None else self.count_rows)[
                rows
            ],
            offsets=self.offsets[rows],
            design=self.design[rows],
            cell_design=self.cell_design[rows],
            weights=self.weights[rows],
        )

    def informative(self) -> tuple["CountTable", Array]:
        """The rows that have a weight and an observed cell, and their positions."""
        has_data = np.concatenate(list(self.map(lambda block: block.effort.any(axis=1))))
        rows = np.flatnonzero(has_data & (self.weights > 0))
        if not rows.size:
            raise ValueError("The table has no observed count to learn from.")
        return self if len(rows) == self.shape[0] else self.take(rows), rows

    def block(self, rows: Array | slice) -> Block:
        stored = self.counts[rows if self.count_rows is None else self.count_rows[rows]]
        counts = np.array(stored.toarray() if sparse.issparse(stored) else stored, float, order="C")
        gaps = np.isnan(counts)
        # This zeroes the NaNs several times faster than assigning through their mask.
        np.add(np.fmin(counts, 0), np.fmax(counts, 0, out=counts), out=counts)
        if not np.isnan(self.missing_value):
            gaps |= counts == self.missing_value
            counts[gaps] = 0
        exposure = np.exp(self.offsets[rows])
        designs = self.design[rows], self.cell_design[rows]
        return Block(rows, counts, exposure * ~gaps, gaps, exposure, *designs, self.weights[rows])

    def map(self, work: Callable[[Block], T]) -> Iterator[T]:
        """Run ``work`` on every block. The blocks and their order are the same on any threads."""

        def run(index: int) -> T:
            # A trial step may overflow. The solvers see that in its value, and step back.
            with np.errstate(over="ignore", invalid="ignore", divide="ignore"):
                return work(
                    self._cached[index] if self._cached else self.block(self._slices[index])
                )

        keep_freed_pages()
        indices = range(len(self._slices))
        # Starting a thread costs as much as a pass over a small table.
        threaded = min(self.n_threads, len(indices)) > 1
        with ThreadPoolExecutor(self.n_threads) if threaded else nullcontext() as pool:
            results = pool.map(run, indices) if pool else map(run, indices)
            yield from (
                tqdm(results, total=len(indices), unit=" blocks") if self.verbose else results
            )

    def each(self, work: Callable[[Block], None]) -> None:
        """Run ``work`` on every block, for what it writes."""
        for _ in self.map(work):
            pass

    def total(self, work: Callable[[Block], tuple[Any, ...]]) -> list[Any]:
        """Add up each of the terms that ``work`` returns for a block."""
        results = self.map(work)
        totals = list(next(results))
        for terms in results:
            totals = [total + term for total, term in zip(totals, terms, strict=True)]
        return totals

    @cached_property
    def observed_weight(self) -> Array:
        """The weight of the informative cells in each column."""
        return self.total(lambda block: (block.weights @ (block.effort > 0),))[0]

    @cached_property
    def histogram(self) -> Histogram:
        """Lets log-gamma terms cost one call for each distinct count, not for each cell."""

        def tally(keys: Array, weights: Array) -> tuple[Array, Array]:
            distinct, inverse = np.unique(keys, return_inverse=True)
            return distinct, np.bincount(inverse, weights, len(distinct))

        def tally_block(block: Block) -> tuple[Array, Array]:
            rows, columns = np.nonzero(block.counts)
            return tally(columns + 1j * block.counts[rows, columns], block.weights[rows])

        parts: list[tuple[Array, Array]] = []
        for part in self.map(tally_block):
            parts.append(part)
            if sum(len(keys) for keys, _ in parts[1:]) > 4 * len(parts[0][0]):
                parts = [tally(*map(np.concatenate, zip(*parts, strict=True)))]
        keys, weights = tally(*map(np.concatenate, zip(*parts, strict=True)))
        return Histogram(keys.real.astype(int), keys.imag.copy(), weights)

    @cached_property
    def constant(self) -> float:
        """The part of the log-likelihood that no parameter touches."""
        (offset_term,) = self.total(lambda b: (b.weights @ xlogy(b.counts, b.effort).sum(axis=1),))
        return float(offset_term - self.histogram.weights @ gammaln(self.histogram.counts + 1))

    @cached_property
    def _slices(self) -> list[slice]:
        n, p = self.shape
        cells = _BLOCK_CELLS if n * p <= _MAX_CACHED_CELLS else _LARGE_BLOCK_CELLS
        size = min(max(cells // p, _MIN_BLOCK_ROWS), _MAX_BLOCK_ROWS)
        return [slice(start, min(start + size, n)) for start in range(0, n, size)]

    @cached_property
    def _cached(self) -> list[Block]:
        n, p = self.shape
        return [self.block(rows) for rows in self._slices] if n * p <= _MAX_CACHED_CELLS else []


def average_offsets(offsets: Array, weights: Array) -> tuple[Array, float]:
    """The average finite offset of each column, and of the whole table."""
    finite = np.isfinite(offsets)
    sums, masses = weights @ np.where(finite, offsets, 0), weights @ finite
    centre = float(sums.sum() / masses.sum()) if masses.any() else 0.0
    return np.divide(sums, masses, out=np.full(len(sums), centre), where=masses > 0), centre
