"""A user's expression table and its rows' labels, read a part at a time."""

from collections.abc import Iterator
from typing import Any

import numpy as np
from scipy.sparse import csr_array, issparse

from ..._core.frames import TableReader, obs_column, refuse_other_order, row_index
from ..._core.labels import is_blank, label_array
from ..._core.messages import listing
from ..._core.types import Array, Table

_BLOCK_VALUES = 2_000_000
# Each block of a CSC matrix costs a pass over all of it.
_MOST_BLOCKS = 32
_ADVICE = (
    "Every column must be a gene: drop sample names, and transpose a table with genes in rows."
)


class Expression:
    """A numeric table of rows by genes, with whatever names it came with.

    ``values`` is an array, or a CSR or CSC matrix. It may be the caller's own, and is only read.
    """

    def __init__(self, X: Table, layer: str | None = None, genes: Any = None) -> None:
        self.reader = TableReader(X, layer=layer, advice=_ADVICE)
        self.values, self.index = self.reader.numbers(), self.reader.index
        self.n_rows, self.n_columns = self.values.shape
        names = self.reader.labels if genes is None else genes
        self.genes = None if names is None else label_array(names)
        if self.genes is not None and len(self.genes) != self.n_columns:
            raise ValueError(
                f"genes has {len(self.genes)} names, but X has {self.n_columns} columns."
            )

    def name_rows(self, positions: Array | list[int]) -> str:
        return listing(positions if self.index is None else self.index[positions])

    def blocks(self, rows: Array, merge: csr_array | None = None) -> Iterator[tuple[Array, Any]]:
        """Yield some of ``rows`` and a private float copy of them, whose columns ``merge`` sums."""
        n_blocks = np.clip(self.values.size // _BLOCK_VALUES, 1, _MOST_BLOCKS)
        size = -(-self.n_rows // n_blocks)
        for first in range(0, len(rows), size):
            some = rows[first : first + size]
            block = self.values[some].astype(float, copy=False)
            block = csr_array(block) if issparse(block) else block
            yield some, block if merge is None else block @ merge.T

    def refuse_infinity(self, rows: Array, block: Any, columns: Array | None = None) -> None:
        """``block`` holds ``rows`` of some ``columns``, or of all."""
        if np.isinf(stored(block)).any():
            row, column = (found[:1] for found in (abs(block) == np.inf).nonzero())
            column = column if columns is None else columns[column]
            raise ValueError(
                f"X holds infinity in row {self.name_rows(rows[row])}, gene "
                f"{listing(column if self.genes is None else self.genes[column])}. Use NaN for a "
                "value that was not measured."
            )

    def labels(self, labels: Any, name: str) -> tuple[Array, Array]:
        """The distinct labels of the rows in sorted order, and each row's position among them."""
        labels = obs_column(self.reader.source, labels, name)
        # As objects, so that a NaN in a list of strings does not become the label "nan".
        values = np.asarray(labels, object)
        if values.ndim == 0 or values.size != len(values):
            raise ValueError(f"{name} must be one label a row, but has shape {values.shape}.")
        if len(values) != self.n_rows:
            hint = " X seems to have genes in rows: transpose it." * (len(values) == self.n_columns)
            raise ValueError(
                f"Found inconsistent numbers of samples: X has {self.n_rows} rows and {name} has "
                f"{len(values)}.{hint}"
            )
        refuse_other_order(row_index(labels), self.index, name)
        row_labels = values.ravel().tolist()
        distinct = set(row_labels)
        if blanks := set(filter(is_blank, distinct)):
            rows = [i for i, label in enumerate(row_labels) if label in blanks]
            raise ValueError(f"{name} is missing (NaN) in rows {self.name_rows(rows)}.")
        if len({isinstance(label, str) for label in distinct}) > 1:
            raise ValueError(f"{name} mixes text and numbers: {listing(list(distinct))}.")
        position = {label: i for i, label in enumerate(sorted(distinct))}
        return type_names(position), np.array([position[label] for label in row_labels])

    def donors(self, groups: Any) -> Array:
        """Each row's donor, as a code from zero."""
        return np.zeros(self.n_rows, int) if groups is None else self.labels(groups, "groups")[1]


def type_names(names: Any) -> Array:
    """Cell types as an array of numbers if they all are, and else of Python objects."""
    names = [name.item() if isinstance(name, np.generic) else name for name in names]
    is_numeric = all(isinstance(name, int | float) for name in names)
    return np.array(names) if is_numeric else label_array(names)


def stored(block: Any) -> Array:
    return block.data if issparse(block) else block
