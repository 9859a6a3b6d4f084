"""Human genes' names and lengths, and a deconvolver for human blood that needs no cells."""

import csv
import gzip
import os
from importlib.resources import files
from pathlib import Path
from typing import Any

import numpy as np
from sklearn.utils import Bunch

from .._core.validation import FLAG, validated
from ..convolution import ConvolutionDeconvolver, Reference
from ._downloads import fetch

_BUNDLED = files("skdeconv.datasets") / "data" / "pbmc_totals.npz"
_FOLDER = [str, os.PathLike, None]
# Our name for each column of BLUEPRINT's table but the macrophages, which blood does not hold,
# and the RNA of one such cell, as quanTIseq has it (Finotello et al. 2019).
_SORTED_CELLS = {
    "CD38.negative.naive.B.cell": ("naive B", 65.66),
    "memory.B.cell": ("memory B", 65.66),
    "CD4.positive..alpha.beta.T.cell": ("CD4", 63.87),
    "memory.CD4.positive.alpha.beta.T.cell": ("memory CD4", 63.87),
    "memory.CD8.positive.alpha.beta.T.cell": ("CD8 T cells", 70.26),
    "cytotoxic.CD56.dim.natural.killer.cell": ("NK cells", 117.72),
    "CD14.positive..CD16.negative.classical.monocyte": ("monocyte", 130.65),
    "mature.neutrophil": ("Neutrophils", 27.74),
}
# Subtypes of either reference are fitted apart, but only their sums are sound.
_TYPE_GROUPS = {
    "B cells": ["naive B", "memory B"],
    "CD4 T cells": ["CD4", "memory CD4", "Treg"],
    "Monocytes": ["monocyte", "myeloid DC"],
}
# In bases. How much of a shorter RNA is sequenced depends on the protocol.
_SHORT = 300


class GeneTable(dict[str, Any]):
    """A dict that prints only its size: scikit-learn takes seconds to show one so long."""

    def __repr__(self) -> str:
        return f"<dict of {len(self):,} genes>"


@validated(data_home=_FOLDER)
def fetch_human_genes(*, data_home: str | os.PathLike[str] | None = None) -> Bunch:
    """The symbols and lengths of human genes, for ``gene_aliases`` and ``gene_lengths``.

    They are GENCODE 38's, as tabulated for CELLxGENE under the MIT licence. The table is
    downloaded once, checked and kept.

    Parameters
    ----------
    data_home : str or path-like, optional
        Where the file is kept, by default in the user's cache. If it is there, no network is used.

    Returns
    -------
    Bunch
        - ``aliases``: a dict from each Ensembl id, without its version, to its symbol.
        - ``lengths``: a dict from each id and each symbol to the bases in its exons. A symbol
          that several genes share has the longest's.

    Raises
    ------
    OSError
        If the download fails. The message says which file to put where.

    Examples
    --------
    >>> fetch_human_genes().aliases["ENSG00000010610"]  # doctest: +SKIP
    'CD4'
    """
    return _read_genes(*fetch(["genes"], data_home))


@validated(neutrophils=[FLAG], read_counts=[FLAG], data_home=_FOLDER)
def fetch_blood_deconvolver(
    *,
    neutrophils: bool = True,
    read_counts: bool = False,
    data_home: str | os.PathLike[str] | None = None,
) -> ConvolutionDeconvolver:
    """A fitted deconvolver for human blood, whose genes may be symbols or Ensembl ids.

    It gives the cell fractions of "B cells", "CD4 T cells", "CD8 T cells", "NK cells", "Monocytes"
    (with myeloid dendritic cells) and "Neutrophils". They are the average over two references:
    BLUEPRINT's sorted cells (Martens and Stunnenberg 2013) as averaged by Nadel et al. (2021), and
    the single cells of Hao et al. (2021). The first is downloaded once, with the table of
    :func:`fetch_human_genes`. The second is bundled, under the notice of :func:`load_pbmc`.

    Parameters
    ----------
    neutrophils : bool, default=True
        True for whole blood, and False for PBMCs, which have none.
    read_counts : bool, default=False
        Whether the samples' values grow with a gene's length, as read counts and CPM do. It is
        False for TPM, FPKM, arrays and protocols that read only the 3' end.
    data_home : str or path-like, optional
        Where the two files are kept, by default in the user's cache. If they are there, no network
        is used.

    Returns
    -------
    ConvolutionDeconvolver

    Raises
    ------
    OSError
        If a download fails. The message says which files to put where.

    Examples
    --------
    >>> model = fetch_blood_deconvolver(neutrophils=False)  # doctest: +SKIP
    >>> model.predict(load_pbmc(as_frame=True).bulk).shape  # doctest: +SKIP
    (3, 5)
    """
    gene_table, cell_table = fetch(["genes", "sorted cells"], data_home)
    genes = _read_genes(gene_table)
    model = ConvolutionDeconvolver(
        [_sorted_cells(cell_table, genes.lengths, neutrophils), _single_cells()],
        type_groups={name: list(members) for name, members in _TYPE_GROUPS.items()},
        gene_aliases=genes.aliases,
        gene_lengths=genes.lengths if read_counts else None,
    )
    return model.fit()


def _read_genes(path: Path) -> Bunch:
    aliases, lengths = GeneTable(), GeneTable()
    with gzip.open(path, "rt", encoding="utf-8", newline="") as file:
        for gene, label, _, length in csv.reader(file):
            aliases[gene] = symbol = label.partition("_ENSG")[0]  # which ends a shared symbol
            lengths[gene], lengths[symbol] = int(length), max(int(length), lengths.get(symbol, 0))
    return Bunch(aliases=aliases, lengths=lengths)


def _sorted_cells(path: Path, lengths: dict[str, int], neutrophils: bool) -> Reference:
    with path.open(encoding="utf-8", newline="") as file:
        header, *rows = csv.reader(file)
    rows = [row for row in rows if lengths.get(row[0], 0) > _SHORT]
    used = {k: v for k, v in _SORTED_CELLS.items() if neutrophils or v[0] != "Neutrophils"}
    table = np.array([row[1:] for row in rows], float).T[[header.index(k) - 1 for k in used]]
    names, sizes = zip(*used.values(), strict=True)
    # The table is normalised, so each row is scaled to its cells' RNA, at about the size of TPM.
    totals = 1e4 * np.array(sizes)
    means = table * (totals / table.sum(axis=1))[:, None]
    return Reference(means, cell_types=names, genes=[row[0] for row in rows], cell_sizes=totals)


def _single_cells() -> Reference:
    with _BUNDLED.open("rb") as file, np.load(file) as stored:
        means, names, genes = stored["counts"] / stored["n_cells"], stored["types"], stored["genes"]
    return Reference(means, cell_types=names, genes=genes, cell_sizes=means.sum(axis=1))
