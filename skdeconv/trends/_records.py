"""Reads the columns of a scheme's records, and names the lines that are wrong."""

from collections.abc import Mapping
from typing import Any

import narwhals.stable.v2 as nw
import numpy as np
from narwhals.dependencies import is_into_dataframe, is_pandas_dataframe

from .._core.frames import TableReader
from .._core.labels import LabelIndex, find_column, fold, is_blank, label_array, tidy
from .._core.messages import warn
from .._core.times import read_times, spells_number
from .._core.types import Array, Table

BLANK = -1
_MOST_NAMED = 3
_MONTHS = "january february march april may june july august september october november december"
_SEASONS = {"winter": 1, "spring": 4, "summer": 7, "autumn": 10, "fall": 10}  # as months


class Records:
    """A data frame or a mapping of columns. ``parameter`` is always the one that named ``key``."""

    def __init__(self, table: Table) -> None:
        if isinstance(table, Mapping):
            if len({len(column) for column in table.values()}) != 1:
                raise ValueError("records needs columns of one length.")
            self._reader = TableReader(
                np.column_stack([label_array(column) for column in table.values()]), name="records"
            )
            self._reader.labels = list(table)
        elif is_into_dataframe(table) or hasattr(table, "collect"):
            self._reader = TableReader(table, name="records")
        else:
            raise TypeError(
                "records must be a pandas or polars DataFrame, or a dict of columns, with one "
                f"line a visit. Got a {type(table).__name__}."
            )
        self.library = type(table).__module__.split(".")[0] if self._reader.is_frame else "default"

    def __len__(self) -> int:
        return self._reader.shape[0]

    def line(self, position: int) -> str:
        return self._reader.row_name(position)

    def refuse(self, bad: Array, fault: str, advice: str, values: Array | None = None) -> None:
        """Raise an error that names the first few of a mask of lines, if there are any."""
        if bad.any():
            raise ValueError(self._message(bad, fault, advice, values))

    def doubt(self, odd: Array, fault: str, advice: str, values: Array | None = None) -> None:
        """The same as a warning, for lines that may be right."""
        if odd.any():
            warn(self._message(odd, fault, advice, values))

    def has(self, key: Any) -> bool:
        try:
            find_column(self._reader.all_labels, key, "key", "records")
        except ValueError:
            return False
        return True

    def numbers(self, key: Any, parameter: str) -> Array:
        """A column of finite numbers, with NaN for a blank."""
        position = self._find(key, parameter)
        numbers = self._reader.dense([position])[:, 0]
        self.refuse(np.isinf(numbers), f"{key!r} is infinite", "")
        return numbers

    def distinct(self, key: Any, parameter: str) -> tuple[list[Any], Array]:
        """A column's distinct entries, and which of them each line has, or ``BLANK``."""
        values = self._reader.values(self._find(key, parameter))
        if values.dtype == object:
            entries = list(dict.fromkeys(values))
            positions = {entry: position for position, entry in enumerate(entries)}
            codes = np.fromiter(map(positions.__getitem__, values), int, len(values))
        else:
            unique, codes = np.unique(values, return_inverse=True)
            entries = unique.tolist()
        kept = np.array([not is_blank(entry) for entry in entries])
        recoded = np.where(kept, kept.cumsum() - 1, BLANK)
        return [entry for entry, keep in zip(entries, kept, strict=True) if keep], recoded[codes]

    def labels(self, key: Any, parameter: str) -> tuple[list[Any], Array]:
        """The same, sorted, and with entries merged that differ only in how they were typed.

        Each goes by its most common spelling.
        """
        entries, codes = self.distinct(key, parameter)
        entries = [_plain(entry) for entry in entries]
        keys = list(map(_essence, entries))
        uses = np.bincount(codes[codes != BLANK], minlength=len(entries))
        spellings = {keys[k]: entries[k] for k in np.argsort(uses, kind="stable")}
        order = sorted(spellings, key=lambda k: (float(k) if spells_number(k) else np.inf, k))
        places = {label: place for place, label in enumerate(order)}
        return [spellings[k] for k in order], np.array([*map(places.get, keys), BLANK])[codes]

    def times(self, key: Any) -> Array:
        """Each line's time, or NaN."""
        entries, codes = self.distinct(key, "time")
        times = read_times(entries, lambda k: self.line((codes == k).argmax()), repeats=True)
        return np.append(times, np.nan)[codes]

    def is_categorical(self, key: Any, parameter: str) -> bool:
        return self._reader.declared_levels(self._find(key, parameter)) is not None

    def ordered_levels(self, key: Any, parameter: str) -> list[Any] | None:
        """All the levels of an ordered categorical or an Enum. Else None."""
        if not self._reader.is_frame:
            return None
        table, position = self._reader.source, self._find(key, parameter)
        if is_pandas_dataframe(table):
            dtype = table.dtypes.iloc[position]
            return dtype.categories.tolist() if getattr(dtype, "ordered", False) else None
        dtype = nw.from_native(table, eager_only=True).schema.dtypes()[position]
        return list(dtype.categories) if dtype == nw.Enum else None

    def _message(self, mask: Array, fault: str, advice: str, values: Array | None) -> str:
        lines = np.flatnonzero(mask)
        shown = [
            self.line(line) + ("" if values is None else f" ({values[[line]].tolist()[0]!r})")
            for line in lines[:_MOST_NAMED]
        ]
        more = f" and {len(lines) - len(shown):,} more" * (len(lines) > len(shown))
        return f"In records, {fault} in {', '.join(shown)}{more}. {advice}".strip()

    def _find(self, key: Any, parameter: str) -> int:
        labels = self._reader.all_labels
        position = find_column(labels, key, parameter, "records")
        if labels.count(labels[position]) > 1:
            raise ValueError(f"records has several columns named {key!r}. Rename or merge them.")
        return position


def find_labels(labels: list[Any], known: list[Any]) -> Array:
    """Where labels are among those of other records, or a negative number."""
    return LabelIndex(known, [_essence]).find(labels)


def as_number(label: Any) -> float:
    """A label's value if it is a number or spells one, and else NaN."""
    return float(label) if isinstance(label, bool) or spells_number(str(label)) else np.nan


def as_season(label: Any) -> Any:
    """A season as a number if it is one or names a month, and else as text."""
    word = _essence(label)
    months = (k for k, name in enumerate(_MONTHS.split(), 1) if word[2:] and name.startswith(word))
    return float(word) if spells_number(word) else _SEASONS.get(word, next(months, word))


def _essence(label: Any) -> str:
    """A label without its letter case, stray spaces or final full stop."""
    return " ".join(fold(label).split()).rstrip(".")


def _plain(entry: Any) -> Any:
    """Site 3.0 is site 3, as a blank line turns a column of whole numbers into floats."""
    if isinstance(entry, str):
        return tidy(entry)
    entry = entry.item() if isinstance(entry, np.generic) else entry
    return int(entry) if isinstance(entry, float) and entry.is_integer() else entry
