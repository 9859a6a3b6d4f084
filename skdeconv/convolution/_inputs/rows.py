"""Learns an atlas from labelled rows, which it checks and sums one block at a time."""

from typing import Any

import numpy as np
from scipy.sparse import csr_array
from tqdm import tqdm

from ..._core.frames import to_dense
from ..._core.messages import listing, warn
from ..._core.types import Array
from .._learn.markers import MarkerChoice, choose_markers, keeps_all
from .._learn.moments import TypeSums, donor_depths, summarise
from .._learn.shrinkage import learn_covariances
from .._model.atlas import Atlas
from .._model.covariance import Covariances, Diagonal, require_room_for_full
from .choices import read_markers
from .expression import Expression, stored
from .genes import merge_repeats
from .logged_reference import are_equal, refuse_logged_counts, refuse_transformed

# More rows or values of a type than these cost time and hardly sharpen a covariance.
_COVARIANCE_ROWS, _COVARIANCE_VALUES, _LEAST_COVARIANCE_ROWS = 2000, 4_000_000, 100
# The rows that are read whole to see whether they are logged.
_INSPECTED_ROWS = 20


class LabelledRows:
    """Single cells or pure replicates, with their types and donors."""

    def __init__(self, table: Expression, y: Any, groups: Any) -> None:
        self.table = table
        self.cell_types, self.types = table.labels(y, "y")
        if len(self.cell_types) < 2:
            raise ValueError(
                f"y has 1 class, {listing(self.cell_types)}; a mixture needs at least two."
            )
        self.donors = table.donors(groups)
        self.genes, self.merge = merge_repeats(table.genes)
        self.n_genes = table.n_columns if self.genes is None else len(self.genes)

    def learn(self, n_markers: int | str, markers: Any, structure: str, verbose: bool) -> Atlas:
        """``markers``, if given, takes the place of ``n_markers``."""
        n_types = len(self.cell_types)
        choice: MarkerChoice = n_markers
        if markers is not None:
            choice = read_markers(markers, self.genes, self.n_genes, n_types)
        if keeps_all(choice, self.n_genes):
            _require_room(structure, n_types, self.n_genes)
        self.totals = row_totals(self.table)
        self.depths = np.ones(self.table.n_rows) if self.totals is None else self.totals
        self._check_rows()
        self.scales = donor_depths(self.depths, self.types, self.donors)[self.donors]
        self.members = [
            np.flatnonzero((self.types == j) & (self.depths > 0)) for j in range(n_types)
        ]

        progress = tqdm(self.members, desc="Summarising", unit="type", disable=not verbose)
        # The means of two halves of each type's rows, to try each on the other.
        self.halves = np.empty((2, n_types, self.n_genes))
        profiles, sizes = summarise(self._sums(j, rows) for j, rows in enumerate(progress))
        usable = np.flatnonzero(np.isfinite(profiles.means).all(axis=0))
        self._check_profiles(profiles.means, profiles.variances, usable)
        chosen, n_chosen = choose_markers(profiles, usable, choice)
        _require_room(structure, n_types, len(chosen))
        means, variances = profiles.means.take(chosen, 1), profiles.variances.take(chosen, 1)
        covariances = self._covariances(chosen, means, variances, structure)
        return Atlas(self.cell_types, self.genes, profiles, sizes, chosen, covariances, n_chosen)

    @property
    def are_normalised(self) -> bool:
        """Whether the cells that :meth:`learn` read were all scaled to one total."""
        if self.totals is None or self.table.n_rows == len(self.cell_types):
            return False
        return are_equal(self.totals[self.totals > 0])

    def _sums(self, j: int, rows: Array) -> TypeSums:
        donors = np.unique(self.donors[rows], return_inverse=True)[1]
        depths = self.depths[rows] / self.scales[rows]
        sums, lost = np.zeros((2, donors.max() + 1, self.n_genes))
        squares, first_half = np.zeros((2, self.n_genes))
        # Every other row in order of depth, so that the halves are alike in any table order.
        is_first = np.argsort(np.argsort(depths, kind="stable")) % 2 == 0
        for some, block in self.table.blocks(rows, self.merge):
            at = np.searchsorted(rows, some)
            shape, entries = (len(sums), len(some)), (donors[at], np.arange(len(some)))
            if np.isnan(stored(block)).any():
                lost += to_dense(csr_array((depths[at], entries), shape) @ _take_gaps(block))
            sums += to_dense(csr_array((1 / self.scales[some], entries), shape) @ block)
            squares += 1 / (self.depths[some] * self.scales[some]) @ (block * block)
            first_half += is_first[at] / self.scales[some] @ block
        self.halves[:, j] = _half_means(first_half, sums.sum(axis=0), depths, is_first)
        self.halves[:, j, lost.any(axis=0)] = np.nan
        return TypeSums(depths, donors, sums, lost, squares)

    def _covariances(
        self, markers: Array, means: Array, variances: Array, structure: str
    ) -> Covariances:
        if structure == "diagonal":
            return Diagonal(variances)
        most = np.clip(_COVARIANCE_VALUES // len(markers), _LEAST_COVARIANCE_ROWS, _COVARIANCE_ROWS)
        types = []
        for rows in self.members:
            # At even steps in depth, so that the choice does not depend on the table's order.
            rows = rows[np.argsort(self.depths[rows], kind="stable")]
            rows = rows[np.linspace(0, len(rows) - 1, min(len(rows), most)).astype(int)]
            blocks = self.table.blocks(rows, self.merge)
            values = np.vstack([to_dense(block[:, markers]) for _, block in blocks])
            types.append((values / self.scales[rows, None], self.depths[rows] / self.scales[rows]))
        return learn_covariances(types, means, variances, structure)

    def _check_rows(self) -> None:
        first = self.table.blocks(np.arange(min(self.table.n_rows, _INSPECTED_ROWS)))
        refuse_logged_counts(np.nan_to_num(np.vstack([to_dense(block) for _, block in first])))
        counts = np.bincount(self.types, self.depths > 0)
        if not counts.all():
            empty = listing(self.cell_types[counts == 0])
            raise ValueError(f"Every row of cell type {empty} is empty.")
        if not self.depths.all():
            rows = self.table.name_rows(np.flatnonzero(self.depths == 0))
            warn(f"Rows {rows} of X are empty, and count for nothing.")
        if 1 == counts.min() < counts.max():  # one row for every type is a signature matrix
            warn(
                f"Cell type {listing(self.cell_types[counts == 1])} has one row, so its variances "
                "are borrowed from the other types."
            )

    def _check_profiles(self, means: Array, variances: Array, usable: Array) -> None:
        is_silent = ~means[:, usable].any(axis=1)
        if is_silent.any():
            unmeasured = np.isnan(means).all(axis=1)
            culprits = listing(self.cell_types[unmeasured if unmeasured.any() else is_silent])
            raise ValueError(f"No gene that all types have a value for is expressed in {culprits}.")
        has_replicates = max(map(len, self.members)) > 1
        refuse_transformed(means[:, usable], variances[:, usable] if has_replicates else None)


def row_totals(table: Expression) -> Array | None:
    """Each row's total over the genes without gaps, or None where totals mean nothing."""
    rows, has_negatives = np.arange(table.n_rows), False
    totals, gaps = np.zeros(table.n_rows), np.zeros(table.n_columns)
    for some, block in table.blocks(rows):
        table.refuse_infinity(some, block)
        has_negatives |= bool((stored(block) < 0).any())
        totals[some] = block.sum(axis=1)
        gaps += block.sum(axis=0)
    complete = ~np.isnan(gaps)
    if has_negatives or complete.mean() < 0.5:
        return None
    if complete.all():
        return totals
    return np.concatenate([block[:, complete].sum(axis=1) for _, block in table.blocks(rows)])


def _half_means(first: Array, total: Array, depths: Array, is_first: Array) -> list[Array]:
    """At the type's mean depth. A lone row stands for both halves."""
    if is_first.all():
        return [total, total]
    halves = (first, is_first), (total - first, ~is_first)
    return [sums * depths.mean() / depths[rows].sum() for sums, rows in halves]


def _take_gaps(block: Any) -> Any:
    """Set a block's NaNs to zero, and return a table with ones where they were."""
    gaps = block.copy()
    stored(gaps)[...] = np.isnan(stored(block))
    np.nan_to_num(stored(block), copy=False)
    return gaps


def _require_room(structure: str, n_types: int, n_genes: int) -> None:
    if structure == "full":
        require_room_for_full(n_types, n_genes, 'Lower n_markers, or use covariance="low_rank".')
