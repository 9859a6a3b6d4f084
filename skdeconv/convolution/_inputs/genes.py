"""Matches genes by name."""

import re
from collections.abc import Iterable
from typing import Any

import numpy as np
from scipy.sparse import csr_array

from ..._core.types import Array

_ENSEMBL = re.compile(r"(ENS[A-Z]*\d{6,})(\.\d+)?")


def gene_keys(names: Iterable[Any]) -> list[str]:
    """The names without case, surrounding spaces or an Ensembl version."""
    return [_key(name) for name in names]


def _key(name: Any) -> str:
    if not isinstance(name, str):
        is_whole = isinstance(name, float | np.floating) and float(name).is_integer()
        name = str(int(name) if is_whole else name)
    key = name.strip().upper()
    ensembl = "." in key and _ENSEMBL.fullmatch(key)
    return ensembl[1] if ensembl else key


def match_genes(wanted: Array, offered: Array) -> tuple[Array, csr_array]:
    """Find the ``wanted`` genes, which are distinct, among the ``offered`` ones.

    Returns the positions of those found, and a matrix with a row for each that sums the
    offered columns of that name.
    """
    position = {key: i for i, key in enumerate(gene_keys(wanted))}
    targets = np.array([position.get(key, -1) for key in gene_keys(offered)], int)
    columns = np.flatnonzero(targets >= 0)
    found, rows = np.unique(targets[columns], return_inverse=True)
    return found, csr_array((np.ones(len(columns)), (rows, columns)), (len(found), len(offered)))


def merge_repeats(names: Array | None) -> tuple[Array | None, csr_array | None]:
    """The distinct genes as first spelt, and the matrix that sums repeats if there are any."""
    if names is None:
        return None, None
    _, first = np.unique(gene_keys(names), return_index=True)
    if len(first) == len(names):
        return names, None
    distinct = names[np.sort(first)]
    return distinct, match_genes(distinct, names)[1]


def naming_scheme(names: Array) -> str:
    """What kind of identifier most of the names are."""
    keys = gene_keys(names)
    if 2 * sum(bool(_ENSEMBL.fullmatch(key)) for key in keys) > len(keys):
        return "Ensembl ids"
    return "integer ids" if 2 * sum(map(str.isdigit, keys)) > len(keys) else "symbols"
