"""One face for the containers that a count table arrives in: arrays, frames and sparse matrices."""

import unicodedata
from collections.abc import Sequence
from numbers import Integral, Real
from typing import Any

import narwhals as nw
import numpy as np
from scipy import sparse
from sklearn.utils import check_array

from .types import Array, Table


class Sheet:
    """The user's table, read by column position. It is never written to.

    Attributes
    ----------
    data : ndarray, CSR matrix or DataFrame
        What scikit-learn should see. A DataFrame's labels are strings here, so that years and
        other integer labels get its checks of names and order too.
    labels : list or None
        A DataFrame's own column labels.
    """

    def __init__(self, X: Table) -> None:
        self.frame: Any = None
        self.labels: list[Any] | None = None
        self._sparse_format = X.format if sparse.issparse(X) else None
        if nw.dependencies.is_into_dataframe(X):
            self.frame = nw.from_native(X, eager_only=True)
            self.labels = list(self.frame.columns)
            if nw.dependencies.is_pandas_dataframe(X):
                self.frame = nw.from_native(X.set_axis(list(map(str, self.labels)), axis=1))
            unlabelled = self.labels == list(range(len(self.labels)))
            self.data = X if unlabelled else self.frame.to_native()
            if 0 in self.frame.shape:
                raise ValueError(f"X is empty: its shape is {self.frame.shape}.")
        else:
            if isinstance(X, np.ma.MaskedArray):
                X = np.ma.filled(X.astype(float), np.nan)
            self.data = check_array(X, accept_sparse="csr", dtype=None, ensure_all_finite=False)
            if self.data.dtype.kind in "US":  # NumPy turned a list's numbers into text as well
                self.data = np.array(X, dtype=object)
        self.shape: tuple[int, int] = self.data.shape

    def column_name(self, position: int) -> str:
        return f"column {position if self.labels is None else self.labels[position]!r}"

    def row_name(self, position: int) -> str:
        index = None if self.frame is None else nw.maybe_get_index(self.frame)
        label = position if index is None else index[position : position + 1].tolist()[0]
        return f"row {label!r}"

    def cell_name(self, row: int, column: int) -> str:
        return f"{self.column_name(int(column))}, {self.row_name(int(row))}"

    def respells(self, names: list[str]) -> bool:
        """Whether the labels are ``names``, in order, but for letter case and stray spaces."""
        folded = list(map(fold, names))
        return folded == list(map(fold, self.labels or [])) and len(set(folded)) == len(folded)

    def find(self, key: Any, parameter: str) -> int:
        """The position of a column given by label or, where no label matches, by position."""
        labels = self.labels or []
        if key in labels:
            return labels.index(key)
        if isinstance(key, Integral) and -self.shape[1] <= int(key) < self.shape[1]:
            return int(key) % self.shape[1]
        alike = [i for i, label in enumerate(labels) if fold(label) == fold(key)]
        if len(alike) == 1:
            return alike[0]
        known = f"its columns start {labels[:8]}" if labels else "an array has only positions"
        raise ValueError(
            f"{parameter} names {key!r}, but X has no such column among its {self.shape[1]}: "
            f"{known}."
        )

    def values(self, position: int) -> Array:
        """One column as it is, with None for a frame's missing text."""
        if self.frame is None:
            return self.dense([position])[:, 0] if self._sparse_format else self.data[:, position]
        series = self.frame[:, position]
        if _is_number(series.dtype):
            return self.numbers([position])[:, 0]
        values = np.fromiter(series.to_list(), object)
        values[series.is_null().to_numpy()] = None
        return values

    def is_declared_categorical(self, position: int) -> bool:
        return self.frame is not None and self.frame[:, position].dtype in (nw.Categorical, nw.Enum)

    def sorted_levels(self, position: int) -> list[Any]:
        """A categorical column's values, in the order of its dtype."""
        return self.frame[:, position].unique().sort().to_list()

    def holds_text(self, position: int) -> bool:
        values = self.values(position)
        has_text = values.dtype == object and any(isinstance(value, str) for value in values)
        return has_text or self.is_declared_categorical(position)

    def numbers(self, positions: Sequence[int]) -> Any:
        """Some columns as a numeric array or CSR matrix, without a copy where that is possible."""
        positions = [int(position) for position in positions]
        run = positions == list(range(positions[0], positions[0] + len(positions)))
        columns = slice(positions[0], positions[-1] + 1) if run else positions
        whole = run and len(positions) == self.shape[1]
        if self.frame is None and self.data.dtype != object:
            return self.data if whole else self.data[:, columns]
        if self.frame is not None:
            part = self.frame if whole else self.frame[:, columns]
            if all(map(_is_number, part.schema.dtypes())):
                floats = [np.float64, np.float32]
                return check_array(part.to_native(), dtype=floats, ensure_all_finite=False)
        return np.column_stack([self._parse(position) for position in positions])

    def dense(self, positions: Sequence[int]) -> Array:
        """Some columns as a new float64 array."""
        numbers = self.numbers(positions)
        return np.array(numbers.toarray() if self._sparse_format else numbers, float)

    def _parse(self, position: int) -> Array:
        values = self.values(position)
        if values.dtype != object:
            return values.astype(float)
        numbers = np.empty(len(values))
        for row, value in enumerate(values):
            try:
                numbers[row] = np.nan if is_blank(value) else float(value)
            except (TypeError, ValueError) as error:
                kind = TypeError if isinstance(value, dict | list) else ValueError
                raise kind(
                    f"X has {value!r} in {self.cell_name(row, position)}, where a number is "
                    f"expected ({error}). Leave a gap as NaN, and give dates as numbers. If the "
                    "column holds labels, name it in `covariates`."
                ) from None
        return numbers

    def writable_copy(self, positions: Sequence[int]) -> Any:
        """A floating-point copy of some columns."""
        numbers = self.numbers(positions)
        copy = numbers.astype(np.float32 if numbers.dtype == np.float32 else float, copy=True)
        if self._sparse_format:
            copy.sum_duplicates()
        return copy

    def in_own_container(self, numbers: Any, positions: Sequence[int]) -> Table:
        """What ``transform`` returns: the numbers alone, unless other columns hold text."""
        if len(positions) < self.shape[1]:
            return self.replace_columns(positions, numbers)
        return numbers.asformat(self._sparse_format) if self._sparse_format else numbers

    def replace_columns(self, positions: Sequence[int], numbers: Array) -> Table:
        """A dense copy of the table with new numbers in some columns. A frame stays a frame."""
        if self.frame is None:
            table = self.data.toarray() if self._sparse_format else self.data
            table = table.astype(object if table.dtype == object else float)
            table[:, positions] = numbers
            return table
        names = self.frame.columns
        frame = self.frame.with_columns(
            nw.new_series(names[position], column, backend=self.frame.implementation)
            for position, column in zip(positions, numbers.T, strict=True)
        )
        labels = zip(names, self.labels or [], strict=True)
        return frame.rename({name: label for name, label in labels if name != label}).to_native()


def tidy(label: Any) -> str:
    """A label without stray spaces, and with one encoding for each letter."""
    return unicodedata.normalize("NFKC", str(label)).strip()


def fold(label: Any) -> str:
    return tidy(label).casefold()


def is_blank(value: Any) -> bool:
    """Whether an entry of an object column is missing: None, NaN, pandas' NA or empty text."""
    if isinstance(value, Real):
        return bool(np.isnan(float(value)))
    return value is None or str(value).strip() in ("", "<NA>")


def _is_number(dtype: Any) -> bool:
    return bool(dtype.is_numeric() or dtype == nw.Boolean)
