"""Matches genes by name: exactly first, and then by letter case where that is unambiguous."""

import re
from collections import defaultdict
from functools import cached_property
from typing import Any

import numpy as np
from scipy.sparse import csr_array

from ..._core.labels import tidy
from ..._core.types import Array

_ENSEMBL = re.compile(r"(ENS[A-Z]*\d{6,})(\.\d+)?", re.IGNORECASE)
ABSENT, AMBIGUOUS = -1, -2


def _key(name: Any) -> str:
    """A name without stray spaces or an Ensembl version. Its case counts: flies have dl and Dl."""
    is_whole = isinstance(name, float | np.floating) and float(name).is_integer()
    key = tidy(int(name) if is_whole else name)
    ensembl = _ENSEMBL.fullmatch(key)
    return ensembl[1].upper() if ensembl else key


def _loose(key: str) -> str:
    """Without letter case, and with the dot that R puts for a dash: HLA.DRA is HLA-DRA."""
    return key.casefold().replace("-", ".")


class GeneIndex:
    """Finds names among a reference's distinct genes."""

    def __init__(self, genes: Array) -> None:
        self.genes = genes.tolist()

    @cached_property
    def _by_key(self) -> dict[Any, int]:
        positions = {_key(name): i for i, name in enumerate(self.genes)}
        return positions | {name: i for i, name in enumerate(self.genes)}

    @cached_property
    def _by_case(self) -> dict[str, list[int]]:
        positions = defaultdict(list)
        for i, name in enumerate(self.genes):
            positions[_loose(_key(name))].append(i)
        return dict(positions)

    def find(self, names: Array) -> Array:
        """Each name's position, or ``ABSENT`` or ``AMBIGUOUS``. Several may share a position."""
        if names.tolist() == self.genes:
            return np.arange(len(names))
        by_key = self._by_key
        found = np.array([by_key.get(name, ABSENT) for name in names.tolist()], int)
        unmatched = defaultdict(list)
        for i in np.flatnonzero(found == ABSENT).tolist():
            if (key := _key(names[i])) in by_key:
                found[i] = by_key[key]
            elif _loose(key) in self._by_case:
                unmatched[_loose(key)].append((i, key))

        taken = set(found.tolist())
        for folded, spellings in unmatched.items():
            candidates, (columns, keys) = self._by_case[folded], zip(*spellings, strict=True)
            if not taken.issuperset(candidates):
                is_clear = len(candidates) == len(set(keys)) == 1
                found[list(columns)] = candidates[0] if is_clear else AMBIGUOUS
        return found


def merge_repeats(names: Array | None) -> tuple[Array | None, csr_array | None]:
    """The distinct genes as first spelt, and the matrix that sums repeats if there are any."""
    if names is None:
        return None, None
    position: dict[str, int] = {}
    targets = [position.setdefault(_key(name), len(position)) for name in names.tolist()]
    if len(position) == len(names):
        return names, None
    merge = csr_array((np.ones(len(names)), (targets, range(len(names)))))
    return names[np.unique(targets, return_index=True)[1]], merge


def naming_scheme(names: Array) -> str:
    """What kind of identifier most of the names are."""
    keys = list(map(_key, names))
    if 2 * sum(bool(_ENSEMBL.fullmatch(key)) for key in keys) > len(keys):
        return "Ensembl ids"
    return "integer ids" if 2 * sum(map(str.isdigit, keys)) > len(keys) else "symbols"


def are_names(labels: Array | None) -> bool:
    """Labels 0, 1, ... are positions, not names."""
    return labels is not None and labels.tolist() != list(range(len(labels)))
