"""Pseudobulk: mixtures of labelled cells, whose proportions are known."""

from typing import Any

import numpy as np
from narwhals.dependencies import is_polars_dataframe
from scipy.sparse import csr_array
from sklearn.utils import check_random_state

from .._core.frames import to_dense
from .._core.labels import labelled, match_labels
from .._core.messages import listing
from .._core.types import Array, Table
from .._core.validation import POSITIVE, POSITIVE_INTEGER, validated
from ._inputs.cells import row_totals
from ._inputs.choices import UNKNOWN, Types
from ._inputs.expression import Expression
from ._inputs.genes import merge_repeats

# The mixtures that ``score`` makes: enough for a steady figure, and of a small biopsy's size.
_SCORING_SAMPLES, _SCORING_CELLS = 30, 500


@validated(n_samples=[POSITIVE_INTEGER], n_cells=[POSITIVE_INTEGER], concentration=[POSITIVE])
def make_pseudobulk(
    X: Table,
    y: Any,
    *,
    groups: Any = None,
    n_samples: int = 50,
    n_cells: int = 500,
    concentration: float = 1.0,
    layer: str | None = None,
    random_state: Any = None,
) -> tuple[Table, Table]:
    """Mix labelled cells in random proportions, to check a reference on cells it has not seen.

    Parameters
    ----------
    X : array, sparse matrix, DataFrame or AnnData of shape (n_rows, n_genes)
        The cells, which may lie in a file or in Dask.
    y : array-like of shape (n_rows,) or str
        Their types, or the column of an AnnData's ``obs`` that holds them.
    groups : array-like, str or list of str, optional
        Their donors, in one column or several. Each sample then comes from one donor, and the
        donors take turns.
    n_samples : int, default=50
        The number of mixtures.
    n_cells : int, default=500
        The cells in each, drawn with replacement.
    concentration : float, default=1.0
        Of the Dirichlet distribution of the proportions. Lower values give more rare types.
    layer : str, optional
        The layer to read from an AnnData. The default is its ``X``.
    random_state : int or RandomState, optional
        Seeds the draws.

    Returns
    -------
    bulk : ndarray or DataFrame of shape (n_samples, n_genes)
        The mean of each sample's cells. A DataFrame if ``X`` is one or is an AnnData.
    proportions : ndarray or DataFrame of shape (n_samples, n_types)
        The cell fractions that were drawn, with the types in sorted order.

    Examples
    --------
    >>> cells, labels = np.array([[10, 0], [0, 10]]), ["B", "T"]
    >>> bulk, proportions = make_pseudobulk(cells, labels, n_samples=3, random_state=0)
    >>> np.allclose(bulk, 10 * proportions)
    True
    """
    table = Expression(X, layer)
    cell_types, types = table.labels(y, "y")
    donors = table.donors(groups)
    weights = _draw_cells(types, donors, n_samples, n_cells, concentration, random_state)
    bulk, proportions = _mix(table, weights), _share_by_type(weights, types, len(cell_types))
    genes, merge = merge_repeats(table.genes)
    if genes is None:
        return bulk, proportions
    library = "polars" if is_polars_dataframe(X) else "pandas"
    bulk = bulk if merge is None else bulk @ merge.T
    return labelled(library, bulk, genes), labelled(library, proportions, cell_types)


def scoring_mixtures(
    table: Expression, y: Any, known: Types, count_rna: bool, seed: Any
) -> tuple[Array, Array]:
    """Pseudobulk of labelled rows, and its cell or RNA fractions of the reported types."""
    labels, codes = table.labels(y, "y")
    positions = match_labels(labels, known.fitted)
    if (positions < 0).any() and known.fitted[-1] != UNKNOWN:
        raise ValueError(
            f"y has cell types that fit did not see: {listing(labels[positions < 0])}. In a "
            "search, use stratified folds such as StratifiedKFold or StratifiedGroupKFold."
        )
    types = positions.clip(-1)[codes]  # where -1 is the last type, the unknown one
    weights = _draw_cells(codes, 0 * codes, _SCORING_SAMPLES, _SCORING_CELLS, 1.0, seed)
    totals = row_totals(table)[0] if count_rna else None
    shares = _share_by_type(
        weights if totals is None else weights * totals, types, len(known.fitted)
    )
    return _mix(table, weights), shares @ known.members.T


def _draw_cells(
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


def _mix(table: Expression, weights: csr_array) -> Array:
    (bulk,) = table.chunks.sum(_mix_chunk, weights.T.tocsr())
    if not np.isfinite(bulk).all():
        row_totals(table)  # which names any infinity
    return bulk


def _mix_chunk(chunk: Any, weights: csr_array) -> tuple[Array]:
    return (to_dense(weights.T.tocsr() @ chunk),)


def _share_by_type(weights: csr_array, types: Array, n_types: int) -> Array:
    totals = weights @ np.eye(n_types)[types]
    return totals / totals.sum(axis=1, keepdims=True)
