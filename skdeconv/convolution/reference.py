"""The cell types' expression profiles, as the caller gives or reads them."""

from dataclasses import dataclass
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike
from scipy.linalg import lapack

from .._core.types import Array, Table
from ._inputs.expression import column_names, listing, name_array, row_names
from ._inputs.genes import merge_repeats
from ._model.covariance import Covariances, Diagonal, Full, require_room_for_full
from ._model.likelihood import Signature


@dataclass(frozen=True)
class Sizes:
    """Each type's RNA content, and the relative variances of what a sample's cells hold."""

    totals: Array
    errors: Array
    spreads: Array  # of one row, where the covariances leave it out


class Reference:
    """The mean and covariance of each cell type's expression. It cannot be changed.

    Parameters
    ----------
    means : array-like or DataFrame of shape (n_types, n_genes)
        Expression on a linear scale. A DataFrame's labels are the default names.
    covariances : array-like of shape (n_types, n_genes, n_genes) or (n_types, n_genes)
        Symmetric positive semi-definite matrices, or the variances of independent genes.
    cell_types : array-like of shape (n_types,), optional
        Names. The default is 0, 1, ...
    genes : array-like of shape (n_genes,), optional
        Names to match bulk samples by. Genes with the same name are summed.
    cell_sizes : array-like of shape (n_types,), optional
        The RNA that each row of ``means`` stands for. The default is the same for all.

    Examples
    --------
    >>> Reference([[20, 40, 15], [40, 20, 25]], np.ones((2, 3)), cell_types=["B", "T"])
    Reference(2 cell types, 3 genes, diagonal covariances)
    """

    _signature: Signature
    _sizes: Sizes
    _cell_types: Array
    _genes: Array | None

    def __init__(
        self,
        means: Table,
        covariances: ArrayLike,
        cell_types: ArrayLike | None = None,
        genes: ArrayLike | None = None,
        *,
        cell_sizes: ArrayLike | None = None,
    ) -> None:
        _refuse_other_labels(means, covariances)
        values = np.array(means, float, order="C")
        if values.ndim != 2 or len(values) < 2 or not values.size:
            raise ValueError(f"means must be two or more types × genes, not {values.shape}.")
        n_types, n_genes = values.shape
        types = _names(row_names(means) if cell_types is None else cell_types, n_types, "rows")
        types = np.arange(n_types) if types is None else types
        if len(set(types)) < n_types:
            raise ValueError(f"cell_types repeats a name: {listing(types, n_types)}.")
        if (bad := ~np.isfinite(values).all(axis=1)).any():
            raise ValueError(f"The means of cell type {listing(types[bad])} are not all finite.")
        totals = np.ones(n_types) if cell_sizes is None else read_sizes(cell_sizes, types)

        signature = Signature(values, _read_covariances(covariances, types, n_genes), 0 * values)
        names = _names(column_names(means) if genes is None else genes, n_genes, "columns")
        names, merge = merge_repeats(names)
        self._signature = signature if merge is None else signature.project(merge)
        self._sizes = Sizes(totals, np.zeros(n_types), np.zeros(n_types))
        self._cell_types, self._genes = types, names

    @classmethod
    def _assemble(
        cls, signature: Signature, sizes: Sizes, cell_types: Array, genes: Array | None
    ) -> Self:
        """Make a reference from parts that need no checking."""
        reference = cls.__new__(cls)
        reference._signature, reference._sizes = signature, sizes
        reference._cell_types, reference._genes = cell_types, genes
        return reference

    @property
    def means(self) -> Array:
        """Array of shape (n_types, n_genes)."""
        return _read_only(self._signature.means)

    @property
    def variances(self) -> Array:
        """Array of shape (n_types, n_genes): the covariances' diagonals."""
        return _read_only(self._signature.covariances.variances)

    @property
    def covariances(self) -> Array:
        """Array of shape (n_types, n_genes, n_genes), or the variances if they are diagonal."""
        return _read_only(self._signature.covariances.to_array())

    @property
    def structure(self) -> str:
        """How the covariances are held: ``"diagonal"``, ``"low_rank"`` or ``"full"``."""
        return self._signature.covariances.name

    @property
    def cell_types(self) -> Array:
        """Array of shape (n_types,)."""
        return _read_only(self._cell_types)

    @property
    def genes(self) -> Array | None:
        """Array of shape (n_genes,), or None if the genes have no names."""
        return None if self._genes is None else _read_only(self._genes)

    @property
    def cell_sizes(self) -> Array:
        """Array of shape (n_types,): each type's RNA content."""
        return _read_only(self._sizes.totals)

    def __repr__(self) -> str:
        n_types, n_genes = self.means.shape
        return f"Reference({n_types} cell types, {n_genes} genes, {self.structure} covariances)"

    def __sklearn_clone__(self) -> Self:
        return self


def read_sizes(sizes: Any, cell_types: Array) -> Array:
    """One positive size a type, from a mapping or a sequence in the types' order."""
    if hasattr(sizes, "keys"):
        if missing := [name for name in cell_types.tolist() if name not in sizes]:
            raise ValueError(f"No cell size is given for {listing(missing)}.")
        sizes = [sizes[name] for name in cell_types.tolist()]
    values = np.array(sizes, float)
    if values.shape != cell_types.shape:
        raise ValueError(f"There are {values.size} cell sizes for {len(cell_types)} cell types.")
    if (bad := ~(np.isfinite(values) & (values > 0))).any():
        raise ValueError(f"The cell size of {listing(cell_types[bad])} is not a positive number.")
    return values


def _read_only(array: Array) -> Array:
    view = array.view()
    view.flags.writeable = False
    return view


def _names(names: Any, size: int, axis: str) -> Array | None:
    if names is None:
        return None
    names = name_array(names)
    if len(names) != size:
        raise ValueError(
            f"There are {len(names)} names for the {size} {axis} of means, which must have cell "
            "types in rows and genes in columns."
        )
    return names


def _refuse_other_labels(means: Table, covariances: Any) -> None:
    for names in (row_names, column_names):
        ours, theirs = names(means), names(covariances)
        if ours is not None and theirs is not None and not np.array_equal(ours, theirs):
            raise ValueError("means and covariances must have the same labels in the same order.")


def _read_covariances(covariances: Any, types: Array, n_genes: int) -> Covariances:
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
    return Diagonal(np.array(arrays)) if len(shape) == 1 else Full(arrays)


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
    if np.abs(correlation - correlation.T).max() > 1e-5:
        return "is not symmetric"
    np.fill_diagonal(correlation, 1 + 1e-5)
    return "is not positive semi-definite" if lapack.dpotrf(correlation)[1] else None
