"""The samples and true proportions that a deconvolver is scored on."""

from dataclasses import replace
from typing import Any

import numpy as np
from sklearn.utils import check_array

from .._core.types import Array
from ._inputs.expression import (
    Expression,
    column_names,
    listing,
    read_labels,
    refuse_other_order,
    row_names,
)
from .pseudobulk import draw_cells, mix, share_by_type


def read_proportions(y: Any, table: Expression, cell_types: Array) -> Array:
    """A table of true proportions, with its columns in the order of ``cell_types``."""
    truth = check_array(y, dtype=float, input_name="y")
    if truth.shape != (table.values.shape[0], len(cell_types)):
        raise ValueError(
            f"y has shape {truth.shape}, but there are {table.values.shape[0]} samples and "
            f"{len(cell_types)} cell types: {listing(cell_types, 20)}."
        )
    if truth.min() < 0 or truth.max() > 1 + 1e-6:
        raise ValueError("y must hold proportions between 0 and 1, not percentages or counts.")
    refuse_other_order(row_names(y), table, "y")
    names = column_names(y)
    if names is None or (names.tolist() == list(range(len(names))) and 0 not in cell_types):
        return truth
    return truth[:, np.argsort(_positions(names, cell_types))]


def scoring_mixtures(
    table: Expression, y: Any, cell_types: Array, count_rna: bool, seed: Any
) -> tuple[Expression, Array]:
    """Pseudobulk of labelled rows, and its cell or RNA fractions."""
    labels, codes = read_labels(y, table, "y")
    types = _positions(labels, cell_types)[codes]
    weights = draw_cells(types, np.zeros_like(types), 30, 500, 1.0, seed)
    counted = weights * table.cells().depths() if count_rna else weights
    bulk = replace(table, values=mix(table, weights), rows=None)
    return bulk, share_by_type(counted, types, len(cell_types))


def _positions(labels: Array, cell_types: Array) -> Array:
    position = {str(name): j for j, name in enumerate(cell_types)}
    if unseen := [label for label in labels.tolist() if str(label) not in position]:
        raise ValueError(
            f"y has cell types that fit did not see: {listing(unseen)}. In a search, use "
            "stratified folds such as StratifiedKFold or StratifiedGroupKFold."
        )
    return np.array([position[str(label)] for label in labels])
