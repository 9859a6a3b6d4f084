"""Reads the caller's tables and labels, and names what is wrong with them."""

from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from typing import Any

import narwhals as nw
import numpy as np
from joblib import effective_n_jobs
from narwhals.dependencies import is_into_dataframe, is_pandas_like_dataframe
from scipy.sparse import csr_array, issparse
from sklearn.utils import check_array, column_or_1d

from ..._core.types import Array, Table
from .._learn.moments import Cells

_SCAN_VALUES = 2**18


def listing(items: Sequence[Any] | Array, most: int = 5) -> str:
    """The first few items, for a message."""
    shown = ", ".join(repr(item) for item in np.asarray(items[:most], object).tolist())
    return shown + (f" and {len(items) - most:,} more" if len(items) > most else "")


def name_array(names: Any) -> Array:
    """One Python object a name, tuples included."""
    return np.fromiter(names.tolist() if hasattr(names, "tolist") else names, object)


def column_names(X: Table) -> Array | None:
    if is_pandas_like_dataframe(X):  # narwhals refuses repeated names, and gene lists have them
        return name_array(X.columns)
    return name_array(nw.from_native(X).columns) if is_into_dataframe(X) else None


def row_names(X: Table) -> Array | None:
    is_labelled = is_pandas_like_dataframe(X) or nw.dependencies.is_pandas_like_series(X)
    return name_array(X.index) if is_labelled else None


@dataclass(frozen=True)
class Expression:
    """A numeric table of rows by genes, with whatever names it came with."""

    values: Any  # an array, or a CSR or CSC matrix, which may be the caller's own
    genes: Array | None
    rows: Array | None
    has_negatives: bool

    def name_rows(self, positions: Array | list[int]) -> str:
        return listing(positions if self.rows is None else self.rows[positions])

    def cells(self, merge: csr_array | None = None) -> Cells:
        return Cells(self.values, merge)


def read_expression(X: Table, genes: Any = None, n_jobs: int | None = 1) -> Expression:
    """Check that ``X`` holds numbers or NaN, without copying it where it already does."""
    names = column_names(X)
    try:
        values = _to_numbers(X)
    except ValueError as error:
        if text := _text_columns(X):
            raise ValueError(
                f"X has text in the columns {listing(text)}. Every column must be a gene: drop "
                "sample names, and transpose a table that has genes in rows."
            ) from error
        raise
    if genes is not None:
        names = name_array(genes)
        if len(names) != values.shape[1]:
            raise ValueError(f"genes has {len(names)} names, but X has {values.shape[1]} columns.")
    extremes = _extremes(values, n_jobs)
    table = Expression(values, names, row_names(X), bool((extremes < 0).any()))
    if np.isinf(extremes).any():
        _refuse_infinity(table)
    return table


def _to_numbers(X: Table) -> Any:
    if is_pandas_like_dataframe(X):
        dtypes = set(X.dtypes)
        if any(dtype.kind == "O" for dtype in dtypes):
            X = X.to_numpy(object, na_value=np.nan)
        elif all(isinstance(dtype, np.dtype) and dtype.kind in "iuf" for dtype in dtypes):
            X = X.to_numpy()  # check_array would look at thousands of columns, one by one
        else:  # check_array refuses repeated names
            X = X.set_axis(range(X.shape[1]), axis=1)
    elif isinstance(X, np.ma.MaskedArray):
        X = np.ma.filled(X.astype(float), np.nan)
    options = {"accept_sparse": ("csr", "csc"), "ensure_all_finite": False, "input_name": "X"}
    values = check_array(X, **options)
    return values if values.dtype.kind in "biuf" else check_array(values, dtype=float, **options)


def _text_columns(X: Table) -> list[Any]:
    if is_pandas_like_dataframe(X):
        return [name for name, dtype in X.dtypes.items() if dtype.kind in "OSU"]
    schema = nw.from_native(X).schema if is_into_dataframe(X) else {}
    return [name for name, dtype in schema.items() if not dtype.is_numeric()]


def _extremes(values: Any, n_jobs: int | None) -> Array:
    """The least and the greatest value of each block, which is read from memory only once."""
    stored = values.data if issparse(values) else values
    stored = stored.T if stored.flags.f_contiguous else stored
    blocks = np.array_split(stored, min(len(stored), stored.size // _SCAN_VALUES) + 1)

    def extremes(block: Array) -> list[Any]:
        return [pick.reduce(block, None, initial=0) for pick in (np.fmin, np.fmax)]

    with ThreadPoolExecutor(effective_n_jobs(n_jobs)) as threads:
        return np.array(list(threads.map(extremes, blocks)))


def _refuse_infinity(table: Expression) -> None:
    rows, columns = (abs(table.values) == np.inf).nonzero()
    gene = listing(columns[:1] if table.genes is None else table.genes[columns[:1]])
    raise ValueError(
        f"X holds infinity in row {table.name_rows(rows[:1])}, gene {gene}. Use NaN for a value "
        "that was not measured."
    )


def read_labels(labels: Any, table: Expression, name: str) -> tuple[Array, Array]:
    """The distinct labels in sorted order, and each row's position among them."""
    if is_into_dataframe(labels) and labels.shape[1] != 1:
        raise ValueError(f"{name} must be one label a row, but has {labels.shape[1]} columns.")
    # As objects, so that a NaN in a list of strings does not become the label "nan".
    values = column_or_1d(np.asarray(labels, object), dtype=object)
    if len(values) != table.values.shape[0]:
        transposed = len(values) == table.values.shape[1]
        raise ValueError(
            f"Found inconsistent numbers of samples: X has {table.values.shape[0]} rows and {name} "
            f"has {len(values)}." + transposed * " X seems to have genes in rows: transpose it."
        )
    refuse_other_order(row_names(labels), table, name)
    distinct = set(values)
    if blanks := {label for label in distinct if _is_missing(label)}:
        rows = [i for i, label in enumerate(values) if label in blanks]
        raise ValueError(f"{name} is missing (NaN) in rows {table.name_rows(rows)}.")
    if len({isinstance(label, str) for label in distinct}) > 1:
        raise ValueError(f"{name} mixes text and numbers: {listing(list(distinct))}.")
    ordered = sorted(distinct)
    position = {label: i for i, label in enumerate(ordered)}
    names = name_array(map(str, ordered)) if isinstance(ordered[0], str) else np.array(ordered)
    return names, np.array([position[label] for label in values])


def _is_missing(label: Any) -> bool:
    if isinstance(label, str):
        return not label.strip()
    # pandas' NA answers a comparison with NA, and NaN with False.
    return label is None or str(label == label) != "True"


def refuse_other_order(index: Array | None, table: Expression, name: str) -> None:
    """Rows are paired by position, which an index in another order would contradict."""
    if index is None or table.rows is None or np.array_equal(index, table.rows):
        return
    if set(index) == set(table.rows):
        raise ValueError(
            f"{name} has the row names of X in another order. Pass {name}.loc[X.index], or "
            f"{name}.to_numpy() if its order is right."
        )
