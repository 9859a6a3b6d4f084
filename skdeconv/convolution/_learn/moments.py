"""Each cell type's mean, variance and RNA content, from one block of rows at a time."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy.sparse import csr_array, issparse
from tqdm.auto import tqdm

from ..._core.types import Array

_BLOCK_VALUES = 2_000_000
_MOST_BLOCKS = 32
# A variance from few rows or donors leans on the trend as if that had been seen this often.
_PRIOR_DEGREES = 4
# A gene never seen in a type might have shown up to about two counts.
_UNSEEN_COUNTS = 2


class Cells:
    """Reads a dense or sparse table as float64, never copying more than a small part of it."""

    def __init__(self, table: Any, merge: csr_array | None = None) -> None:
        self.table, self.merge = table, merge
        self.n_rows = table.shape[0]
        self.n_genes = table.shape[1] if merge is None else merge.shape[0]
        # Each block of a CSC matrix costs a pass over all of it, so their number is capped.
        n_blocks = np.clip(table.size // _BLOCK_VALUES, 1, _MOST_BLOCKS)
        self.block_rows = -(-self.n_rows // n_blocks)

    def blocks(self, rows: Array) -> Iterator[tuple[Array, Any]]:
        """Yield some of ``rows`` and a private copy of their values."""
        for first in range(0, len(rows), self.block_rows):
            some = rows[first : first + self.block_rows]
            block = self.table[some].astype(float, copy=False)
            block = csr_array(block) if issparse(block) else block
            yield some, block if self.merge is None else block @ self.merge.T

    def dense(self, rows: Array, genes: Array) -> Array:
        return np.vstack([to_dense(block[:, genes]) for _, block in self.blocks(rows)])

    def columns(self, genes: Array) -> Array:
        """Some genes of every row, without reading the others."""
        if self.merge is None:
            return np.ascontiguousarray(to_dense(self.table[:, genes]), float)
        merge = self.merge[genes]
        sources = to_dense(self.table[:, merge.indices]).astype(float, copy=False)
        return np.ascontiguousarray(np.add.reduceat(sources, merge.indptr[:-1], axis=1))

    def depths(self) -> Array:
        """Each row's total over the genes without gaps, or ones where totals mean nothing."""
        rows = np.arange(self.n_rows)
        totals, gaps = np.zeros(self.n_rows), np.zeros(self.n_genes)
        for some, block in self.blocks(rows):
            if (_values(block) < 0).any():
                return np.ones(self.n_rows)
            totals[some] = block.sum(axis=1)
            gaps += block.sum(axis=0)
        complete = ~np.isnan(gaps)
        if complete.all():
            return totals
        if complete.mean() < 0.5:
            return np.ones(self.n_rows)
        return np.concatenate([block[:, complete].sum(axis=1) for _, block in self.blocks(rows)])


def _values(block: Any) -> Array:
    return block.data if issparse(block) else block


def to_dense(block: Any) -> Array:
    return block.toarray() if issparse(block) else block


@dataclass(frozen=True)
class Moments:
    """Statistics of one row of each type, at that type's mean depth. Types are in rows.

    A gene that some type never shows a value for is NaN.
    """

    means: Array
    variances: Array
    sampling_errors: Array  # variance of the mean, for these donors
    mean_errors: Array  # the same, as an estimate for all donors
    donor_variances: Array  # of a donor's own mean
    size_errors: Array  # the same for the RNA content, relative to it
    size_spreads: Array  # relative variance of a row's depth, beyond what independent genes give
    rows: list[Array]  # each type's rows, the shallowest first
    row_scales: Array  # what brings each row's donor to the common depth


def summarise(
    cells: Cells, depths: Array, types: Array, donors: Array, verbose: bool = False
) -> Moments:
    """Pool the rows of each type. ``types`` and ``donors`` are codes; empty rows are skipped."""
    scales = _donor_depths(depths, types, donors)[donors]
    members = [np.flatnonzero((types == j) & (depths > 0)) for j in range(types.max() + 1)]
    progress = tqdm(members, desc="Summarising", unit="type", disable=not verbose)
    pools = [_Pool(cells, rows, depths, scales, donors) for rows in progress]

    def stacked(name: str) -> Array:
        return np.array([getattr(pool, name) for pool in pools])

    means, n_rows, n_donors = stacked("mean"), stacked("n_rows"), stacked("n_donors")
    variances = _moderate_variances(means, stacked("variance"), n_rows)
    between = _moderate_donor_variances(means, stacked("between"), variances / n_rows, n_donors)
    unseen = (_UNSEEN_COUNTS * _size_of_a_count(means, variances) / n_rows) ** 2
    independent = np.nansum(variances, axis=1) / stacked("size") ** 2
    return Moments(
        means=means,
        # The rows show the variation between their own donors, but not that of their mean.
        variances=variances + unseen + between / n_donors,
        sampling_errors=variances / n_rows + unseen,
        mean_errors=variances / n_rows + unseen + between / n_donors,
        donor_variances=between,
        size_errors=stacked("size_error"),
        size_spreads=np.maximum(stacked("size_spread") - independent, 0),
        rows=[rows[np.argsort(depths[rows], kind="stable")] for rows in members],
        row_scales=1 / scales,
    )


def _donor_depths(depths: Array, types: Array, donors: Array) -> Array:
    """Each donor's sequencing depth, from a fit of depth = donor × type.

    Without it, a type that is common in a deeply sequenced donor would pass for a large cell.
    """
    shape = donors.max() + 1, types.max() + 1
    cell = np.ravel_multi_index((donors, types), shape)
    counts = np.bincount(cell, depths > 0, np.prod(shape)).reshape(shape)
    totals = np.bincount(cell, depths, np.prod(shape)).reshape(shape)
    scales = np.ones(shape[0])
    for _ in range(50):
        sizes = (totals / scales[:, None]).sum(axis=0) / counts.sum(axis=0)
        seen = counts.sum(axis=1)
        scales = np.where(seen > 0, (totals / sizes).sum(axis=1) / np.maximum(seen, 1), 1)
    return scales


class _Pool:
    """The raw statistics of one type, whose rows are weighted by their depth as a bulk's are."""

    def __init__(self, cells: Cells, rows: Array, depths: Array, scales: Array, donors: Array):
        _, donor = np.unique(donors[rows], return_inverse=True)
        depth = depths[rows] / scales[rows]
        donor_depth = np.bincount(donor, depth)
        self.size = depth.mean()
        self.n_rows = _effective_number(depth)
        self.n_donors = _effective_number(donor_depth)

        sums, lost = np.zeros((2, len(donor_depth), cells.n_genes))
        squares = np.zeros(cells.n_genes)
        for some, block in cells.blocks(rows):
            at = np.searchsorted(rows, some)
            shape, entries = (len(donor_depth), len(some)), (donor[at], np.arange(len(some)))
            if np.isnan(_values(block)).any():
                lost += to_dense(csr_array((depth[at], entries), shape) @ _take_gaps(block))
            sums += to_dense(csr_array((1 / scales[some], entries), shape) @ block)
            squares += 1 / (depths[some] * scales[some]) @ (block * block)

        seen = donor_depth[:, None] - lost
        seen[seen < 1e-9 * donor_depth[:, None]] = 0
        total = np.where(seen.any(axis=0), seen.sum(axis=0), np.nan)
        share = sums.sum(axis=0) / total
        donor_shares = np.divide(sums, seen, out=np.zeros_like(sums), where=seen > 0)
        among_rows = np.maximum(squares / total - share**2, 0)
        among_donors = (seen * (donor_shares - share) ** 2).sum(axis=0) / total

        self.mean = self.size * share
        self.variance = self.size**2 * among_rows * _bessel(self.n_rows)
        sampling = self.variance * (len(donor_depth) - 1) / self.n_rows
        self.between = (self.size**2 * among_donors - sampling) * _bessel(self.n_donors)

        self.size_spread = depth.var() / self.size**2 * _bessel(len(rows))
        n_cells = np.bincount(donor)
        donor_spread = n_cells @ (donor_depth / n_cells / self.size - 1) ** 2 / len(rows)
        self.size_error = self.size_spread / len(rows) + donor_spread * _bessel(len(n_cells))


def _take_gaps(block: Any) -> Any:
    """Set a block's NaNs to zero, and return a table with ones where they were."""
    gaps = block.copy()
    _values(gaps)[...] = np.isnan(_values(block))
    np.nan_to_num(_values(block), copy=False)
    return gaps


def _effective_number(weights: Array) -> Array:
    """Kish's effective sample size, in an array that broadcasts over genes."""
    return np.array([weights.sum() ** 2 / (weights @ weights)])


def _bessel(n: Any) -> Any:
    return (n > 1 + 1e-9) * n / np.maximum(n - 1, 1e-9)


def _moderate_variances(means: Array, variances: Array, n_rows: Array) -> Array:
    """Pull variances toward the mean-variance trend of all types."""
    levels = np.abs(means)
    informative = (levels > 0) & (variances > 0)
    if informative.any():
        x, ratios = np.log(levels[informative]), variances[informative] / levels[informative]
        edges = np.quantile(x, np.linspace(0, 1, np.clip(len(x) // 50, 1, 30), endpoint=False))
        # Genes with the same count share a bin, whatever their order and rounding.
        bins = np.digitize(x + 1e-9, edges)
        _, bins, sizes = np.unique(bins, return_inverse=True, return_counts=True)
        centres, typical = np.bincount(bins, x) / sizes, np.log(np.bincount(bins, ratios) / sizes)
        trend = np.exp(np.interp(np.log(levels + 1e-300), centres, typical))
    else:  # one row a type: a coefficient of variation of 10%, for the fitted noise to rescale
        trend = 0.01 * levels
    degrees = n_rows - 1
    return (degrees * variances + _PRIOR_DEGREES * trend * levels) / (degrees + _PRIOR_DEGREES)


def _size_of_a_count(means: Array, variances: Array) -> float:
    """For counts in any units, it is the variance over the mean where that is least inflated."""
    levels = np.abs(means)
    expressed = levels > 0
    if not expressed.any():
        return 1.0
    return min(np.quantile(variances[expressed] / levels[expressed], 0.25), np.nanmax(levels))


def _moderate_donor_variances(
    means: Array, between: Array, sampling: Array, n_donors: Array
) -> Array:
    """Pull between-donor variances toward one coefficient of variation, learnt from all types."""
    precise = (n_donors > 1 + 1e-9) & (means**2 > 10 * sampling)
    if not precise.any():
        return np.zeros_like(means)
    typical = max(np.minimum(between[precise] / means[precise] ** 2, 1).mean(), 0)
    degrees = n_donors - 1
    pooled = degrees * np.maximum(between, 0) + _PRIOR_DEGREES * typical * means**2
    return pooled / (degrees + _PRIOR_DEGREES)
