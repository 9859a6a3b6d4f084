"""Pairs the columns of bulk samples with the genes that were fitted, or says why it cannot."""

import numpy as np

from ..._core.labels import label_array
from ..._core.messages import listing, names_mismatch, warn
from ..._core.types import Array
from .expression import Expression
from .genes import AMBIGUOUS, GeneIndex, are_names, naming_scheme


class Pairing:
    """The columns seen in fit, and the distinct ``genes`` that they were summed to."""

    def __init__(self, columns: Array | None, n_columns: int, genes: Array | None) -> None:
        self.columns, self.n_columns = columns, n_columns
        self.index = None if genes is None else GeneIndex(genes)

    def targets(self, table: Expression, by_name: bool) -> Array:
        """Each column's position among the genes, or a negative number if it is none of them."""
        index, names = self.index, table.genes
        has_names = are_names(self.columns) or are_names(names)
        if by_name and has_names and index is not None and names is not None:
            targets = index.find(names)
            if (targets == AMBIGUOUS).any():
                warn(
                    f"The genes {listing(names[targets == AMBIGUOUS])} of X are left out: they "
                    "match the reference only if letter case is ignored, and then not one to one."
                )
            return targets
        self._check_positions(table)
        if index is None or self.columns is None:
            return np.arange(self.n_columns)
        return index.find(self.columns)

    def knows_any(self, names: Array) -> bool:
        return self.index is not None and bool((self.index.find(names) >= 0).any())

    def _check_positions(self, table: Expression) -> None:
        """Check that a table's columns can be taken for those seen in fit, one for one."""
        genes, n_columns = self.columns, self.n_columns
        if genes is not None and table.genes is not None and not np.array_equal(genes, table.genes):
            mismatch = names_mismatch(list(map(str, genes)), list(map(str, table.genes)))
            raise ValueError(f"{mismatch}Set align_genes=True to match genes by name.")
        if table.n_columns != n_columns:
            hint = "Genes are matched by name only with align_genes, and names in both tables."
            if table.n_rows == n_columns:
                hint = "X seems to have genes in rows: transpose it (X.T)."
            raise ValueError(
                f"X has {table.n_columns} features, but ConvolutionDeconvolver is expecting "
                f"{n_columns} features as input. {hint}"
            )
        ours, theirs = are_names(genes), are_names(table.genes)
        if theirs and not ours:
            warn(
                "X has feature names, but the reference has none, so genes are paired by position. "
                "Name the reference's genes to match them."
            )
        if ours and not theirs:
            warn(
                "X does not have valid feature names, but the reference has, so genes are paired "
                "by position. Pass a DataFrame or an AnnData to match them by name."
            )


def overlap_message(
    table: Expression, genes: Array | None, markers: Array, n_found: int, n_shared: int, needed: int
) -> str:
    """Say how few markers a table has, and the likely reason."""
    theirs, rows = table.genes, table.index
    assert genes is not None
    assert theirs is not None
    message = (
        f"X has {n_found} of the {len(markers)} markers, and needs at least {needed}; its "
        f"{len(theirs)} columns share {n_shared} of the reference's {len(genes)} genes. "
        f"The reference has {listing(genes[markers])}. X has {listing(theirs)}."
    )
    if rows is not None and (GeneIndex(genes).find(label_array(rows)) >= 0).sum() >= needed:
        return f"{message} Its row names do match, so it has genes in rows: transpose it (X.T)."
    if (our_scheme := naming_scheme(genes)) != (their_scheme := naming_scheme(theirs)):
        return f"{message} The reference has {our_scheme} and X has {their_scheme}: convert one."
    return message
