"""Lines bulk samples up with a reference's genes, and refuses those that cannot be mixtures."""

import warnings
from collections.abc import Iterator
from functools import cached_property

import numpy as np
from scipy.sparse import issparse
from sklearn.utils import gen_batches

from ..._core.types import Array
from .._learn.moments import to_dense
from .._learn.profiles import Atlas
from .expression import Expression, listing
from .genes import gene_keys, match_genes, naming_scheme
from .scale_checks import could_be_logged, is_centred, is_logged, unexplained_share

_STACK_VALUES = 2**19


def can_match(ours: Array | None, theirs: Array | None) -> bool:
    """Whether both sides name their genes. Two default ranges are positions, not names."""
    if ours is None or theirs is None:
        return False
    return not (_is_range(ours) and _is_range(theirs))


def _is_range(names: Array) -> bool:
    return names.tolist() == list(range(len(names)))


def check_positions(table: Expression, genes: Array | None, n_genes: int) -> None:
    """Check that a table's columns can be taken for the reference's, one for one."""
    n_rows, n_columns = table.values.shape
    if n_columns != n_genes:
        hint = "Genes are matched by name only if both tables have names and align_genes is True."
        raise ValueError(
            f"X has {n_columns} features, but ConvolutionDeconvolver is expecting {n_genes} "
            "features as input. "
            + ("X seems to have genes in rows: transpose it (X.T)." if n_rows == n_genes else hint)
        )
    if table.genes is None:
        return
    if genes is not None and not np.array_equal(genes, table.genes):
        raise ValueError(
            "The feature names should match those that were passed during fit, in the same "
            "order. Set align_genes=True to match them by name."
        )
    if genes is None and not _is_range(table.genes):
        warnings.warn(
            "X has feature names, but the reference has none, so genes are paired by position. "
            "Name the reference's genes to match them.",
            stacklevel=4,
        )


class Bulk:
    """Bulk samples on the genes that they share with an atlas.

    ``columns`` names the table's columns, or is None if they are the atlas's genes in order.
    """

    def __init__(
        self, table: Expression, columns: Array | None, atlas: Atlas, n_unknowns: int
    ) -> None:
        self.table, self.atlas = table, atlas
        self.shared, merge = np.arange(atlas.means.shape[1]), None
        if columns is not None and atlas.genes is not None:
            self.shared, merge = match_genes(atlas.genes, columns)
        self.cells = table.cells(merge)
        self.found = np.flatnonzero(np.isin(atlas.markers, self.shared))
        n_types, n_markers = atlas.reference.means.shape
        self.needed = min(n_markers, max(n_unknowns, min(n_markers // 5, 10 * n_types)))
        if len(self.found) < self.needed:
            raise ValueError(self._overlap_message())

    def on_markers(self) -> tuple[Array, Array]:
        """The checked samples, on the markers that were found, and their row numbers."""
        values = self.cells.columns(np.searchsorted(self.shared, self.atlas.markers[self.found]))
        # The markers alone clear most samples, which spares reading their other genes.
        suspects = np.flatnonzero(could_be_logged(values) | self.table.has_negatives)
        logged: list[int] = []
        for rows, y in self._stacks(suspects):
            logged.extend(rows[is_centred(y, self._means) | is_logged(y, self._means)].tolist())
        if logged:
            raise ValueError(
                f"Sample {self.table.name_rows(logged)} seems to be on a log scale or centred, "
                "but the reference is linear, as RNA mixes. Pass linear expression: for "
                "log2(x + 1), that is 2**X - 1."
            )
        rows = self._usable_rows(values)
        return values[rows], rows

    def unexplained(self) -> Array:
        """The share of each sample's signal that no mixture of the types reproduces."""
        stacks = self._stacks(np.arange(self.cells.n_rows))
        return np.concatenate([unexplained_share(y, self._means).ravel() for _, y in stacks])

    @cached_property
    def _means(self) -> Array:
        return self.atlas.means[:, self.shared]

    def _stacks(self, rows: Array) -> Iterator[tuple[Array, Array]]:
        """Some of ``rows``, and their values on all shared genes."""
        for some, block in self.cells.blocks(rows):
            for part in gen_batches(len(some), max(_STACK_VALUES // self._means.size, 1)):
                yield some[part], np.ascontiguousarray(to_dense(block[part]))[:, None]

    def _usable_rows(self, values: Array) -> Array:
        is_sparse = issparse(self.table.values)
        gappy = np.isfinite(values).sum(axis=1) < self.needed
        empty = ~np.nan_to_num(values).any(axis=1) & ~gappy
        usable = ~(gappy | empty)
        faults = {
            f"is NaN on too many markers: it needs values for at least {self.needed}": gappy,
            "is zero on every marker" + is_sparse * " (absent sparse entries are zeros)": empty,
        }
        for fault, rows in faults.items():
            if not rows.any():
                continue
            message = f"Sample {self.table.name_rows(np.flatnonzero(rows))} {fault}."
            if is_sparse or not (self.atlas.has_chance_blanks and usable.any()):
                raise ValueError(message)
            warnings.warn(f"{message} Its results are NaN.", stacklevel=5)
        return np.flatnonzero(usable)

    def _overlap_message(self) -> str:
        ours, theirs, rows = self.atlas.genes, self.table.genes, self.table.rows
        assert ours is not None
        assert theirs is not None
        message = (
            f"X has {len(self.found)} of the {len(self.atlas.markers)} markers, and needs at least "
            f"{self.needed}; its {len(theirs)} columns share {len(self.shared)} of the reference's "
            f"{len(ours)} genes. The reference has {listing(ours[self.atlas.markers])}. X has "
            f"{listing(theirs)}."
        )
        if rows is not None and len(set(gene_keys(rows)) & set(gene_keys(ours))) >= self.needed:
            return f"{message} Its row names do match, so it has genes in rows: transpose it (X.T)."
        if (our_scheme := naming_scheme(ours)) != (their_scheme := naming_scheme(theirs)):
            return (
                f"{message} The reference has {our_scheme} and X has {their_scheme}: convert one."
            )
        return message
