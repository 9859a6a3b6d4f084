"""Matches genes by name, by the parts of a label such as "ENSG00000010610|CD4", or by alias."""

import re
from collections.abc import Iterable
from functools import cached_property
from typing import Any

import numpy as np
from scipy.sparse import csr_array

from ..._core.labels import ABSENT, AMBIGUOUS, LabelIndex, is_blank, label_array, tidy
from ..._core.types import Array

_ENSEMBL = re.compile(r"(ENS[A-Z]*\d{6,})(?:\.\d+)?", re.IGNORECASE)


def _key(name: Any) -> str:
    """A name without stray spaces or an Ensembl version. Its case counts: flies have dl and Dl."""
    is_whole = isinstance(name, float | np.floating) and float(name).is_integer()
    key = tidy(int(name) if is_whole else name)
    if "|" in key:
        return "|".join(map(_key, key.split("|")))
    ensembl = _ENSEMBL.fullmatch(key)
    return ensembl[1].upper() if ensembl else key


def _loose(name: Any) -> str:
    """Without letter case, and with the dot that R puts for a dash: HLA.DRA is HLA-DRA."""
    return _key(name).casefold().replace("-", ".")


def _parts(name: Any) -> list[str]:
    """The names in a label that has several: split by bars, or set beside an Ensembl id."""
    text = str(name)
    if "|" not in text and (_ENSEMBL.fullmatch(text) or not _ENSEMBL.search(text)):
        return []
    parts = (part.strip(" _:;,-()") for part in _ENSEMBL.sub(r"|\1|", text).split("|"))
    # Ids first, as several genes may share a symbol.
    return sorted(map(_key, filter(None, parts)), key=lambda part: not _ENSEMBL.fullmatch(part))


class GeneIndex:
    """Finds names among a reference's distinct genes. ``aliases`` are pairs of names for a gene."""

    def __init__(self, genes: Array, aliases: Iterable[tuple[Any, Any]] = ()) -> None:
        self.genes, self.aliases = genes, list(aliases)
        self._index = LabelIndex(genes, (_key, _loose))

    def find(self, names: Array) -> Array:
        """Each name's position, or ``ABSENT`` or ``AMBIGUOUS``. Several may share a position."""
        found = _find(self._index, names)
        if len(left := np.flatnonzero(found == ABSENT)):
            if self._others:
                found[left] = self._find_others(names[left])
            if pairs := [(i, part) for i in left[found[left] < 0] for part in _parts(names[i])]:
                owners, parts = np.array([i for i, _ in pairs]), label_array(p for _, p in pairs)
                by_part = self.find(parts)
                owners, first = np.unique(owners[by_part >= 0], return_index=True)
                found[owners] = by_part[by_part >= 0][first]
        return found

    def _find_others(self, names: Array) -> Array:
        found = _find(self._other_index, names)
        return np.where(found >= 0, np.array(list(self._others.values()))[found.clip(0)], found)

    @cached_property
    def _other_index(self) -> LabelIndex:
        return LabelIndex(self._others, (_key, _loose))

    @cached_property
    def _others(self) -> dict[str, int]:
        """The genes' other names. One that stands for several genes is no single one's."""
        others: dict[str, int] = {}

        def add(name: Any, position: int) -> None:
            if others.setdefault(key := _key(name), position) != position:
                others[key] = ABSENT

        for position, gene in enumerate(self.genes):
            for part in _parts(gene):
                add(part, position)
        if self.aliases:
            plain, sides = (
                GeneIndex(self.genes),
                list(map(label_array, zip(*self.aliases, strict=True))),
            )
            for ours, theirs in sides, sides[::-1]:
                found = plain.find(ours)
                for name, position in zip(
                    theirs[found >= 0], found[found >= 0].tolist(), strict=True
                ):
                    add(name, position)
        return others


def _find(index: LabelIndex, names: Array) -> Array:
    """Letter case is overlooked only where that pairs one name with one gene."""
    found = index.find(names, n_spellings=1)
    left = np.flatnonzero(found == ABSENT)
    loosely = index.find(names[left])
    # A gene that the reference lacks is not added to a namesake that is there itself.
    loosely[np.isin(loosely, found)] = ABSENT
    spellings: dict[int, set[str]] = {}
    for name, position in zip(
        names[left[loosely >= 0]], loosely[loosely >= 0].tolist(), strict=True
    ):
        spellings.setdefault(position, set()).add(_key(name))
    loosely[np.isin(loosely, [at for at, own in spellings.items() if len(own) > 1])] = AMBIGUOUS
    found[left] = loosely
    return found


def read_pairs(mapping: Any) -> list[tuple[Any, Any]]:
    """The entries of a mapping or a Series, without its gaps. A list gives a pair for each item."""
    entries = () if mapping is None else mapping.items()
    lists = (
        (key, own if isinstance(own, list | set | np.ndarray) else [own]) for key, own in entries
    )
    return [(key, one) for key, own in lists for one in own if not (is_blank(one) or is_blank(key))]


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
