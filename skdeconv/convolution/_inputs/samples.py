"""Lines bulk samples up with an atlas's genes, and sorts out those that cannot be fitted."""

from collections import defaultdict
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np
from scipy.sparse import issparse

from ..._core.labels import label_array
from ..._core.messages import listing, names_mismatch, warn
from ..._core.types import Array
from .._inference.plan import Options, Panel, make_panel
from .._model.atlas import Atlas
from .expression import Expression, to_dense
from .genes import AMBIGUOUS, GeneIndex, naming_scheme
from .rows import LOGGED_REFERENCE
from .scale_checks import are_centred, are_logged, is_logged_beside, unexplained_share

_BATCH_VALUES = 2**20
# With less than this share of the markers, choosing anew among a sample's genes is more accurate.
_SMALL_PANEL = 0.25
# A sample needs this share of the markers or this many a type, whichever is fewer.
_NEEDED_SHARE, _NEEDED_PER_TYPE = 0.2, 10
# The unknown share compares totals over all genes, which mean nothing on fewer than these.
LEAST_FOR_UNKNOWN = 1000


def pair_columns(table: Expression, index: GeneIndex | None, by_name: bool) -> Array | None:
    """Each column's gene in the atlas (negative if none), or None if they go by position."""
    if not by_name or index is None or table.genes is None:
        return None
    if is_numbered(index.genes) and is_numbered(table.genes.tolist()):
        return None
    targets = index.find(table.genes)
    if (targets == AMBIGUOUS).any():
        warn(
            f"The genes {listing(table.genes[targets == AMBIGUOUS])} of X are left out: they match "
            "the reference only if letter case is ignored, and then not one to one."
        )
    return targets


def is_numbered(names: list) -> bool:
    """Whether labels are 0, 1, ..., which are positions and not names."""
    return names == list(range(len(names)))


def check_positions(table: Expression, genes: Array | None, n_columns: int) -> None:
    """Check that a table's columns can be taken for those seen in fit, one for one."""
    if genes is not None and table.genes is not None and not np.array_equal(genes, table.genes):
        mismatch = names_mismatch(list(map(str, genes)), list(map(str, table.genes)))
        raise ValueError(f"{mismatch}Set align_genes=True to match genes by name.")
    if table.n_columns != n_columns:
        hint = "Genes are matched by name only if both tables have names and align_genes is True."
        transposed = "X seems to have genes in rows: transpose it (X.T)."
        raise ValueError(
            f"X has {table.n_columns} features, but ConvolutionDeconvolver is expecting "
            f"{n_columns} features as input. {transposed if table.n_rows == n_columns else hint}"
        )
    ours, theirs = (g is not None and not is_numbered(g.tolist()) for g in (genes, table.genes))
    if theirs and not ours:
        warn(
            "X has feature names, but the reference has none, so genes are paired by position. "
            "Name the reference's genes to match them."
        )
    if ours and not theirs:
        warn(
            "X does not have valid feature names, but the reference has, so genes are paired by "
            "position. Pass a DataFrame or an AnnData to match them by name."
        )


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

        absent = " (absent sparse entries are zeros)" * issparse(self.table.values)
        faults = {
            f"is NaN on too many markers: it needs values for at least {needed}": is_gappy,
            f"is zero on every marker{absent}": is_zero,
        }
        message = " ".join(
            f"Sample {self.table.name_rows(np.flatnonzero(rows))} {fault}."
            for fault, rows in faults.items()
            if rows.any()
        )
        if (is_gappy | is_zero).all():
            raise ValueError(message)
        if message:
            warn(f"{message} Its results are NaN.")
        return [cohort for cohort in cohorts if len(cohort.rows)]

    def _scan(self, panel: Panel, rows: Array) -> tuple[Array, Array]:
        """Each row's number of markers, and whether all are zero. Refuses the wrong scale."""
        read = np.union1d(panel.markers, panel.probes.few)
        means, markers = panel.means.take(read, axis=1), np.searchsorted(read, panel.markers)
        may_be_negative = are_centred(means).any()
        findings: list[tuple[Any, ...]] = []
        for _, block in self.batches(rows, panel.genes[read], len(rows)):
            if not findings and is_logged_beside(means, block, self.atlas.peak):
                raise ValueError(LOGGED_REFERENCE)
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
            raise ValueError(self._overlap_message(markers, n_found, needed))
        if unknown:
            require_genes_for_unknown(n_shared, "X shares")

    def _overlap_message(self, markers: Array, n_found: int, needed: int) -> str:
        ours, theirs, rows = self.atlas.genes, self.table.genes, self.table.index
        assert ours is not None
        assert theirs is not None
        message = (
            f"X has {n_found} of the {len(markers)} markers, and needs at least {needed}; its "
            f"{len(theirs)} columns share {len(self.shared)} of the reference's {len(ours)} genes. "
            f"The reference has {listing(ours[markers])}. X has {listing(theirs)}."
        )
        if rows is not None and (GeneIndex(ours).find(label_array(rows)) >= 0).sum() >= needed:
            return f"{message} Its row names do match, so it has genes in rows: transpose it (X.T)."
        if (our_scheme := naming_scheme(ours)) != (their_scheme := naming_scheme(theirs)):
            return (
                f"{message} The reference has {our_scheme} and X has {their_scheme}: convert one."
            )
        return message


def require_genes_for_unknown(n_genes: int, subject: str) -> None:
    if n_genes < LEAST_FOR_UNKNOWN:
        raise ValueError(
            f"unknown=True needs at least {LEAST_FOR_UNKNOWN:,} genes, as it compares totals over "
            f"the whole transcriptome, but {subject} only {n_genes}. The panel is too small."
        )
