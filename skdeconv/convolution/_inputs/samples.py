"""Reads bulk samples on an atlas's genes, and sorts out those that cannot be fitted."""

from collections import defaultdict
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np
from scipy.sparse import issparse

from ..._core.frames import to_dense
from ..._core.messages import warn
from ..._core.types import Array
from .._inference.plan import Options, Panel, make_panel
from .._model.atlas import Atlas
from .._model.counting import is_shallow
from .expression import Expression
from .pairing import overlap_message
from .scale_checks import are_centred, are_logged, unexplained_share

_BATCH_VALUES = 2**20
# With less than this share of the markers, choosing anew among a sample's genes is more accurate.
_SMALL_PANEL = 0.25
# A sample needs this share of the markers or this many a type, whichever is fewer.
_NEEDED_SHARE, _NEEDED_PER_TYPE = 0.2, 10
# The unknown share compares totals over all genes, which mean nothing on fewer than these.
LEAST_FOR_UNKNOWN = 1000
# With fewer counts a gene, the known types' markers go unseen, and their RNA passes for unknown.
_COUNTS_FOR_UNKNOWN = 2


class Cohort(NamedTuple):
    """Samples that are fitted on the same markers."""

    rows: Array
    panel: Panel


class Samples:
    """Bulk samples, whose columns are the genes ``targets`` of an atlas."""

    def __init__(self, table: Expression, targets: Array, atlas: Atlas) -> None:
        self.table, self.targets, self.atlas = table, targets, atlas
        is_shared = np.zeros(atlas.profiles.means.shape[1], bool)
        is_shared[targets[targets >= 0]] = True
        self.shared = atlas.usable[is_shared[atlas.usable]]

    def batches(self, rows: Array, genes: Array, most: int) -> Iterator[tuple[Array, Array]]:
        """Some of ``rows``, and their values on ``genes``: summed if repeated, NaN if absent."""
        slots = np.full(self.atlas.profiles.means.shape[1], -1)
        slots[genes] = range(len(genes))
        slots = np.where(self.targets >= 0, slots[np.maximum(self.targets, 0)], -1)
        columns = np.flatnonzero(slots >= 0)
        columns = columns[np.argsort(slots[columns], kind="stable")]
        present, firsts = np.unique(slots[columns], return_index=True)

        values = self.table.values
        by_row = values[:, columns].tocsr() if issparse(values) else None
        size = np.clip(_BATCH_VALUES // max(len(genes), 1), 1, most)
        for some in np.split(rows, range(size, len(rows), size)):
            block = values[np.ix_(some, columns)] if by_row is None else to_dense(by_row[some])
            block = np.ascontiguousarray(block, float)
            self.table.refuse_infinity(some, block, columns)
            if len(present) < len(columns):
                block = np.add.reduceat(block, firsts, axis=1)
            if len(present) < len(genes):
                block, found = np.full((len(some), len(genes)), np.nan), block
                block[:, present] = found
            yield some, block

    def unexplained(self) -> Array:
        """The share of each sample's signal that no mixture of the types reproduces."""
        means, n_rows = self.atlas.profiles.means.take(self.shared, axis=1), self.table.n_rows
        batches = self.batches(np.arange(n_rows), self.shared, n_rows)
        return np.array([unexplained_share(y, means) for _, block in batches for y in block])

    def cohorts(self, panel: Panel, options: Options, extra: Array | None) -> list[Cohort]:
        """The samples that can be fitted, with a warning about the others.

        ``panel`` is the reference's own. Each cohort's also holds the ``extra`` genes.
        """
        atlas, unknown, every_row = self.atlas, options.unknown, np.arange(self.table.n_rows)
        n_types, n_markers = len(atlas.cell_types), len(panel.markers)
        wanted = min(int(_NEEDED_SHARE * n_markers), _NEEDED_PER_TYPE * n_types)
        needed = min(n_markers, max(n_types - 1 + options.fit_scale, wanted))
        can_choose = unknown or panel.is_selected
        self._check_overlap(panel.genes[panel.markers], needed, can_choose, unknown)

        n_measured, is_zero = self._scan(panel, every_row)
        is_gappy = n_measured < max(needed, can_choose * _SMALL_PANEL * n_markers)
        is_zero &= ~is_gappy
        panel = panel if extra is None else make_panel(atlas, unknown, None, extra)
        cohorts = [Cohort(every_row[~is_gappy & ~is_zero], panel)]
        if can_choose and is_gappy.any():
            for rows, genes in self._by_gaps(every_row[is_gappy]):
                is_enough = len(genes) >= (LEAST_FOR_UNKNOWN if unknown else needed)
                if is_enough and atlas.profiles.means[:, genes].any(axis=1).all():
                    own = make_panel(atlas, unknown, genes, extra)
                    is_gappy[rows], is_zero[rows] = False, self._scan(own, rows)[1]
                    cohorts.append(Cohort(rows[~is_zero[rows]], own))

        is_thin = np.zeros_like(is_zero)
        for rows, own in cohorts if unknown else ():
            is_thin[rows] = self._are_thin(own, rows)

        absent = " (absent sparse entries are zeros)" * issparse(self.table.values)
        faults = {
            f"is NaN on too many markers: it needs values for at least {needed}": is_gappy,
            f"is zero on every marker{absent}": is_zero,
            f"has under {_COUNTS_FOR_UNKNOWN} counts a gene, too few for unknown=True (sum "
            "neighbouring spots)": is_thin,
        }
        message = " ".join(
            f"Sample {self.table.name_rows(np.flatnonzero(rows))} {fault}."
            for fault, rows in faults.items()
            if rows.any()
        )
        if (is_gappy | is_zero | is_thin).all():
            raise ValueError(message)
        if message:
            warn(f"{message} Its results are NaN.")
        return [
            Cohort(rows[~is_thin[rows]], own) for rows, own in cohorts if not is_thin[rows].all()
        ]

    def _are_thin(self, panel: Panel, rows: Array) -> list[bool]:
        blocks = (block for _, block in self.batches(rows, panel.genes, len(rows) or 1))
        return [is_shallow(y[~np.isnan(y)], _COUNTS_FOR_UNKNOWN) for block in blocks for y in block]

    def _scan(self, panel: Panel, rows: Array) -> tuple[Array, Array]:
        """Each row's number of markers, and whether all are zero. Refuses the wrong scale."""
        read = np.union1d(panel.markers, panel.probes.few)
        means, markers = panel.means.take(read, axis=1), np.searchsorted(read, panel.markers)
        may_be_negative = are_centred(means).any()
        findings: list[tuple[Any, ...]] = []
        for _, block in self.batches(rows, panel.genes[read], len(rows)):
            is_wrong = are_logged(block, means)
            if (block < 0).any() and not may_be_negative:
                is_wrong |= are_centred(block)
            y = block[:, markers]
            findings.append((np.isfinite(y).sum(axis=1), ~(np.abs(y) > 0).any(axis=1), is_wrong))
        n_measured, is_zero, is_wrong = map(np.concatenate, zip(*findings, strict=True))
        if is_wrong.any():
            raise ValueError(
                f"Sample {self.table.name_rows(rows[is_wrong])} seems to be on a log "
                "scale or centred, but the reference is linear, as RNA mixes. Pass linear "
                "expression: for log2(x + 1), that is 2**X - 1."
            )
        return n_measured, is_zero

    def _by_gaps(self, rows: Array) -> list[tuple[Array, Array]]:
        """The rows that have values for the same genes, and those genes."""
        patterns = defaultdict(list)
        for some, block in self.batches(rows, self.shared, len(rows)):
            for row, measured in zip(some, ~np.isnan(block), strict=True):
                patterns[measured.tobytes()].append(row)
        return [
            (np.array(alike), self.shared[np.frombuffer(measured, bool)])
            for measured, alike in patterns.items()
        ]

    def _check_overlap(self, markers: Array, needed: int, can_choose: bool, unknown: bool) -> None:
        n_found, n_shared = np.isin(markers, self.shared).sum(), len(self.shared)
        if (n_shared if can_choose else n_found) < needed:
            raise ValueError(
                overlap_message(self.table, self.atlas.genes, markers, n_found, n_shared, needed)
            )
        if unknown:
            require_genes_for_unknown(n_shared, "X shares")


def require_genes_for_unknown(n_genes: int, subject: str) -> None:
    if n_genes < LEAST_FOR_UNKNOWN:
        raise ValueError(
            f"unknown=True needs at least {LEAST_FOR_UNKNOWN:,} genes, as it compares totals over "
            f"the whole transcriptome, but {subject} only {n_genes}. The panel is too small."
        )
