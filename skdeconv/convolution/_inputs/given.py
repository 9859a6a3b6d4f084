"""Reads the means, and perhaps the covariances, that a user already has."""

from typing import Any, NamedTuple

import numpy as np
from narwhals.dependencies import is_pandas_dataframe
from scipy.linalg import lapack
from scipy.sparse import csr_array

from ..._core.frames import TableReader
from ..._core.labels import label_array
from ..._core.messages import listing
from ..._core.types import Array, Table
from .._model.covariance import Covariances, Diagonal, Full, require_room_for_full
from .choices import read_sizes
from .expression import type_names
from .genes import merge_repeats
from .logged_reference import check_rows

# On the scale of correlations: what rounding may do to symmetry and to the least eigenvalue.
_ROUNDING = 1e-5
_ADVICE = "Every column must be a gene: transpose a signature matrix that has genes in rows."


class Given(NamedTuple):
    """A user's profiles, checked, on distinct genes."""

    cell_types: Array
    genes: Array | None
    means: Array
    covariances: Covariances | None
    sizes: Array


def read_given(
    means: Table, covariances: Any, cell_types: Any, genes: Any, cell_sizes: Any
) -> Given:
    """The arguments are those of ``Reference``."""
    reader = TableReader(means, name="means", advice=_ADVICE)
    if is_pandas_dataframe(means) and covariances is None and genes is None:
        # A sheet's empty lines have neither a name nor a value.
        is_gene = means.columns.to_flat_index().notna() | means.notna().any().to_numpy()
        reader = TableReader(means.loc[:, is_gene], name="means", advice=_ADVICE)
    values = np.ascontiguousarray(reader.dense())
    n_types, n_genes = values.shape
    if n_types < 2:
        raise ValueError(f"means must be two or more types × genes, not {values.shape}.")
    if covariances is None and n_types > n_genes:
        raise ValueError(f"means has {n_types} cell types but only {n_genes} genes. {_ADVICE}")
    types = _names(reader.index if cell_types is None else cell_types, n_types, "rows")
    types = np.arange(n_types) if types is None else type_names(types)
    if len(set(types)) < n_types:
        raise ValueError(f"cell_types repeats a name: {listing(types, n_types)}.")
    if not np.isfinite(values).all():
        row, column = np.argwhere(~np.isfinite(values))[0]
        raise ValueError(
            f"The means of cell type {listing(types[[row]])} are not all finite: see "
            f"{reader.column_name(column)}. Fill it, or drop that gene or type."
        )
    names, merge = merge_repeats(
        _names(reader.labels if genes is None else genes, n_genes, "columns")
    )
    values = _merged(values, merge)

    if covariances is None:
        if (silent := ~values.any(axis=1)).any():
            raise ValueError(f"The means of cell type {listing(types[silent])} are all zero.")
        check_rows(values, values.max(), values, None)
    else:
        _refuse_other_labels(reader, covariances)
        covariances = _read_covariances(covariances, types, n_genes, merge)
    sizes = np.ones(n_types) if cell_sizes is None else read_sizes(cell_sizes, types)
    return Given(types, names, values, covariances, sizes)


def _names(names: Any, size: int, axis: str) -> Array | None:
    if names is None:
        return None
    if len(names) != size:
        raise ValueError(
            f"There are {len(names)} names for the {size} {axis} of means, which must have cell "
            "types in rows and genes in columns."
        )
    return label_array(names)


def _merged(rows: Array, merge: csr_array | None) -> Array:
    return rows if merge is None else np.ascontiguousarray(rows @ merge.T)


def _refuse_other_labels(means: TableReader, covariances: Any) -> None:
    if not (means.is_frame and type(covariances) is type(means.source)):
        return
    other = TableReader(covariances, name="covariances")
    if other.labels != means.labels or not (means.index is None or means.index.equals(other.index)):
        raise ValueError("means and covariances must have the same labels in the same order.")


def _read_covariances(
    covariances: Any, types: Array, n_genes: int, merge: csr_array | None
) -> Covariances:
    if not isinstance(covariances, list | tuple):
        covariances = np.atleast_1d(covariances)
    if len(covariances) != len(types):
        raise ValueError(
            f"covariances has {len(covariances)} entries on its first axis, but needs one for each "
            f"cell type ({listing(types)}): shape {(len(types), n_genes, n_genes)}, or "
            f"{(len(types), n_genes)} for variances."
        )
    shape = (n_genes,) if np.ndim(covariances[0]) < 2 else (n_genes, n_genes)
    if len(shape) == 2:
        remedy = "Give variances of shape (n_types, n_genes), or fewer genes."
        require_room_for_full(len(types), n_genes, remedy)
    arrays = [np.asarray(covariance, float) for covariance in covariances]
    for name, array in zip(types.tolist(), arrays, strict=True):
        if fault := _fault(array, shape):
            raise ValueError(f"The covariance of cell type {name!r} {fault}.")
    if len(shape) == 1:
        return Diagonal(_merged(np.array(arrays), merge))
    return Full([_merged(_merged(array, merge).T, merge).T for array in arrays])


def _fault(covariance: Array, shape: tuple[int, ...]) -> str | None:
    if covariance.shape != shape:
        return f"has shape {covariance.shape}, not {shape}"
    if not np.isfinite(covariance).all():
        return "is not finite"
    variances = covariance if len(shape) == 1 else covariance.diagonal()
    if (variances < 0).any():
        return "is not positive semi-definite: it has a negative variance"
    if len(shape) == 1:
        return None
    # On the scale of correlations, so that a fault among weak genes shows too.
    sd = np.sqrt(variances + 1e-30 * variances.max() + 1e-300)
    correlation = covariance / sd / sd[:, None]
    if np.abs(correlation - correlation.T).max() > _ROUNDING:
        return "is not symmetric"
    np.fill_diagonal(correlation, 1 + _ROUNDING)
    return "is not positive semi-definite" if lapack.dpotrf(correlation)[1] else None
