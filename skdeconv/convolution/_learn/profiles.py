"""Turns labelled rows, or a given reference, into what a deconvolver keeps."""

import warnings
from dataclasses import dataclass
from typing import Any

import numpy as np

from ..._core.types import Array
from .._inputs.expression import Expression, listing, read_labels
from .._inputs.genes import merge_repeats
from .._inputs.scale_checks import is_log_normalised
from .._model.covariance import Diagonal, require_room_for_full
from .._model.likelihood import Signature
from ..reference import Reference, Sizes
from .markers import confounded_types, select_markers
from .moments import Cells, Moments, summarise
from .shrinkage import choose_structure, estimate_covariances

_AUTO_MARKERS = 60
# A table of no more genes than this is a panel that someone has already chosen.
_PANEL = 500
_HANDFUL = 5
# More rows than this cost time and hardly sharpen a covariance.
_COVARIANCE_ROWS = 2000
_COVARIANCE_VALUES = 4_000_000


@dataclass(frozen=True)
class Atlas:
    """A reference on the markers, and the means of all genes, against which samples are checked."""

    reference: Reference
    markers: Array
    means: Array
    genes: Array | None
    sampling_errors: Array  # of the means on the markers
    # On a handful of genes, a row can be blank by chance, as the reference's own were.
    has_chance_blanks: bool = False

    def warn_if_confounded(self, found: Array | slice, free_scale: bool, markers: str) -> None:
        groups = confounded_types(
            self.reference.means[:, found],
            self.sampling_errors[:, found],
            n_candidates=self.means.shape[1],
            free_scale=free_scale,
        )
        if groups:
            names = "; ".join(listing(self.reference.cell_types[group], 10) for group in groups)
            warnings.warn(
                f"{markers} cannot tell these cell types apart: {names}. Their sum is sound, but "
                "not how it is split. Merge their labels, or add reference cells.",
                stacklevel=4,
            )


def atlas_from_reference(reference: Reference, n_markers: int | str, keep_all: bool) -> Atlas:
    signature = reference._signature
    if n_markers == "auto" and (keep_all or reference.structure != "diagonal"):
        n_markers = "all"
    # A given reference does not say how many rows it came from: allow for about a hundred.
    errors = signature.mean_errors if signature.mean_errors.any() else reference.variances / 100
    markers = _choose_markers(signature.means, errors, n_markers)
    genes = None if reference.genes is None else reference.genes[markers]
    parts = signature.take(markers), reference._sizes, reference.cell_types, genes
    chosen = reference if parts[0] is signature else Reference._assemble(*parts)
    return Atlas(chosen, markers, signature.means, reference.genes, 0 * chosen.means)


def atlas_from_rows(
    table: Expression, y: Any, groups: Any, n_markers: int | str, structure: str, verbose: bool
) -> Atlas:
    cell_types, types = read_labels(y, table, "y")
    if len(cell_types) < 2:
        raise ValueError(f"y has 1 class, {listing(cell_types)}; a mixture needs at least two.")
    donors = np.zeros_like(types) if groups is None else read_labels(groups, table, "groups")[1]
    genes, merge = merge_repeats(table.genes)
    cells = table.cells(merge)
    if _keeps_all(n_markers, cells.n_genes):
        _check_structure_fits(structure, len(cell_types), cells.n_genes)

    _refuse_log_normalised(cells)
    depths = cells.depths()
    _check_rows(table, depths, types, cell_types)
    moments = summarise(cells, depths, types, donors, verbose)
    usable = np.flatnonzero(np.isfinite(moments.means).all(axis=0))
    totals = np.abs(moments.means[:, usable]).sum(axis=1)
    if not totals.all():
        unmeasured = np.isnan(moments.means).all(axis=1)
        culprits = listing(cell_types[unmeasured if unmeasured.any() else totals == 0])
        raise ValueError(f"No gene that all types have a value for is expressed in {culprits}.")

    # A marker must also hold in a donor that the reference has not seen.
    doubts = moments.mean_errors + moments.donor_variances
    markers = usable[_choose_markers(moments.means[:, usable], doubts[:, usable], n_markers)]
    _check_structure_fits(structure, len(cell_types), len(markers))
    signature = _signature(cells, depths, moments, markers, structure)
    is_diagonal = isinstance(signature.covariances, Diagonal)
    sizes = Sizes(totals, moments.size_errors, moments.size_spreads * is_diagonal)
    names = None if genes is None else genes[markers]
    reference = Reference._assemble(signature, sizes, cell_types, names)
    errors = moments.sampling_errors[:, markers]
    blanks = cells.n_genes <= _HANDFUL and not (depths.all() and np.isfinite(table.values.sum()))
    return Atlas(reference, markers, moments.means, genes, errors, blanks)


def _keeps_all(n_markers: int | str, n_genes: int) -> bool:
    if isinstance(n_markers, str):
        return n_markers == "all" or n_genes <= _PANEL
    return n_markers >= n_genes


def _choose_markers(means: Array, mean_errors: Array, n_markers: int | str) -> Array:
    if _keeps_all(n_markers, means.shape[1]):
        expressed = means.any(axis=0) | (n_markers == "all")
        return np.flatnonzero(expressed)
    count = _AUTO_MARKERS if isinstance(n_markers, str) else int(n_markers)
    return select_markers(means, mean_errors, count)


def _check_structure_fits(structure: str, n_types: int, n_genes: int) -> None:
    if structure == "full":
        require_room_for_full(n_types, n_genes, 'Lower n_markers, or use covariance="low_rank".')


def _signature(
    cells: Cells, depths: Array, moments: Moments, markers: Array, structure: str
) -> Signature:
    means, variances, errors = (
        np.ascontiguousarray(a[:, markers])
        for a in (moments.means, moments.variances, moments.mean_errors)
    )
    if structure == "diagonal":
        return Signature(means, Diagonal(variances), errors)

    most = np.clip(_COVARIANCE_VALUES // len(markers), 100, _COVARIANCE_ROWS)
    shapes, depth_shifts = [], []
    for rows, mean in zip(moments.rows, means, strict=True):
        rows = rows[np.linspace(0, len(rows) - 1, min(len(rows), most)).astype(int)]
        values = cells.dense(rows, markers) * moments.row_scales[rows, None]
        # An order set by content, so that the held-out rows do not depend on the table's order.
        order = np.argsort(np.nansum(np.sqrt(np.abs(values)), axis=1), kind="stable")
        depth = (depths * moments.row_scales)[rows[order], None]
        depth /= depth.mean()
        shapes.append(np.nan_to_num(values[order] - depth * mean) / np.sqrt(depth))
        depth_shifts.append(depth - 1)

    structure = choose_structure(shapes) if structure == "auto" else structure
    if structure == "diagonal":
        return Signature(means, Diagonal(variances), errors)
    # Correlated genes move a row's total too, so its depth returns as one more direction.
    deviations = []
    for j, (shape, shift) in enumerate(zip(shapes, depth_shifts, strict=True)):
        deviations.append(shape + shift * means[j])
        before, after = (shape**2).sum(axis=0), (deviations[j] ** 2).sum(axis=0)
        variances[j] *= np.divide(after, before, out=np.ones_like(after), where=before * after > 0)
    return Signature(means, estimate_covariances(deviations, variances, structure), errors)


def _check_rows(table: Expression, depths: Array, types: Array, cell_types: Array) -> None:
    counts = np.bincount(types, depths > 0)
    if not counts.all():
        raise ValueError(f"Every row of cell type {listing(cell_types[counts == 0])} is empty.")
    if not depths.all():
        rows = table.name_rows(np.flatnonzero(depths == 0))
        warnings.warn(f"Rows {rows} of X are empty, and count for nothing.", stacklevel=5)
    if (counts == 1).any():
        warnings.warn(
            f"Cell type {listing(cell_types[counts == 1])} has one row, so its variances are "
            "borrowed from the other types.",
            stacklevel=5,
        )


def _refuse_log_normalised(cells: Cells) -> None:
    first = cells.dense(np.arange(min(cells.n_rows, 20)), np.arange(cells.n_genes))
    if is_log_normalised(np.nan_to_num(first)):
        raise ValueError(
            "X is on a log scale (normalised, then log1p), but RNA mixes on a linear one. Pass "
            "raw counts, which also hold the cell sizes."
        )
