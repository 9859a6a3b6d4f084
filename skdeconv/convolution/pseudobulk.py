"""Pseudobulk: mixtures of labelled cells, whose proportions are known."""

from numbers import Integral, Real
from typing import Any

import narwhals as nw
import numpy as np
from narwhals.dependencies import is_pandas_like_dataframe
from scipy.sparse import csr_array, issparse
from sklearn.utils import check_random_state, check_scalar

from .._core.types import Array, Table
from ._inputs.expression import Expression, column_names, read_expression, read_labels
from ._inputs.genes import merge_repeats


def make_pseudobulk(
    X: Table,
    y: Any,
    *,
    groups: Any = None,
    n_samples: int = 50,
    n_cells: int = 500,
    concentration: float = 1.0,
    random_state: Any = None,
) -> tuple[Table, Table]:
    """Mix labelled cells in random proportions, to check a reference on cells it has not seen.

    Parameters
    ----------
    X : array-like, sparse matrix or DataFrame of shape (n_rows, n_genes)
        The cells.
    y : array-like of shape (n_rows,)
        Their types.
    groups : array-like of shape (n_rows,), optional
        Their donors. Each sample then comes from one donor, and the donors take turns.
    n_samples : int, default=50
        The number of mixtures.
    n_cells : int, default=500
        The cells in each, drawn with replacement.
    concentration : float, default=1.0
        Of the Dirichlet distribution of the proportions. Lower values give more rare types.
    random_state : int or RandomState, optional

    Returns
    -------
    bulk : ndarray or DataFrame of shape (n_samples, n_genes)
        The mean of each sample's cells. A DataFrame if ``X`` is one.
    proportions : ndarray or DataFrame of shape (n_samples, n_types)
        The cell fractions that were drawn, with the types in sorted order.

    Examples
    --------
    >>> cells, labels = np.array([[10, 0], [0, 10]]), ["B", "T"]
    >>> bulk, proportions = make_pseudobulk(cells, labels, n_samples=3, random_state=0)
    >>> np.allclose(bulk, 10 * proportions)
    True
    """
    check_scalar(n_samples, "n_samples", Integral, min_val=1)
    check_scalar(n_cells, "n_cells", Integral, min_val=1)
    check_scalar(concentration, "concentration", Real, min_val=0, include_boundaries="neither")
    table = read_expression(X)
    cell_types, types = read_labels(y, table, "y")
    donors = np.zeros_like(types) if groups is None else read_labels(groups, table, "groups")[1]
    weights = draw_cells(types, donors, n_samples, n_cells, concentration, random_state)
    bulk, proportions = mix(table, weights), share_by_type(weights, types, len(cell_types))
    if column_names(X) is None:
        return bulk, proportions

    genes, merge = merge_repeats(table.genes)
    assert genes is not None
    bulk = bulk if merge is None else bulk @ merge.T
    return _frame_like(X, bulk, genes), _frame_like(X, proportions, cell_types)


def _frame_like(X: Table, values: Array, names: Array) -> Table:
    if is_pandas_like_dataframe(X):  # narwhals takes only text names, and ids may be integers
        return type(X)(values, columns=names.tolist())
    backend = nw.get_native_namespace(X)
    return nw.from_numpy(values, schema=list(map(str, names)), backend=backend).to_native()


def draw_cells(
    types: Array, donors: Array, n_samples: int, n_cells: int, concentration: float, seed: Any
) -> csr_array:
    """The weight of each row in each sample."""
    random = check_random_state(seed)
    drawn = []
    for sample in range(n_samples):
        rows = np.flatnonzero(donors == sample % (donors.max() + 1))
        _, kind, counts = np.unique(types[rows], return_inverse=True, return_counts=True)
        shares = random.dirichlet(np.full(len(counts), concentration))
        drawn.append(random.choice(rows, n_cells, p=(shares / counts)[kind]))
    entries = np.repeat(np.arange(n_samples), n_cells), np.concatenate(drawn)
    return csr_array((np.full(n_samples * n_cells, 1 / n_cells), entries), (n_samples, len(types)))


def mix(table: Expression, weights: csr_array) -> Array:
    bulk = np.zeros((weights.shape[0], table.values.shape[1]))
    for rows, block in table.cells().blocks(np.unique(weights.indices)):
        part = weights[:, rows] @ block
        bulk += part.toarray() if issparse(part) else part
    return bulk


def share_by_type(weights: csr_array, types: Array, n_types: int) -> Array:
    totals = weights @ np.eye(n_types)[types]
    return totals / totals.sum(axis=1, keepdims=True)
