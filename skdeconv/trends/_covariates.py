"""A covariate of the records, as numbers."""

from dataclasses import dataclass
from typing import Any, Self

import numpy as np

from .._core.labels import label_array
from .._core.types import Array
from ._records import BLANK, Records, as_number, find_labels

_MOST_LEVELS = 300


@dataclass(frozen=True)
class Covariate:
    key: Any
    levels: list[Any] | None  # if it is categorical; the first is the baseline

    @classmethod
    def learn(cls, records: Records, key: Any) -> Self:
        labels = [label for label in records.labels(key, "covariates")[0] if label != "NA"]
        is_categorical = records.is_categorical(key, "covariates")
        # One stray word among amounts is a fault, and no reason to make each amount a level.
        if not is_categorical and 2 * np.isnan(list(map(as_number, labels))).sum() < len(labels):
            return cls(key, None)
        if len(labels) > _MOST_LEVELS:
            raise ValueError(
                f"Covariate {key!r} has {len(labels):,} levels, over the limit of {_MOST_LEVELS}. "
                "Group them. Each site has its own level already."
            )
        if declared := records.ordered_levels(key, "covariates"):
            labels = [labels[k] for k in np.argsort(find_labels(labels, declared))]
        return cls(key, labels)

    @property
    def names(self) -> list[str]:
        """Of the terms."""
        if self.levels is None:
            return [str(self.key)]
        return [f"{self.key}={level}" for level in self.levels[1:]]

    def read(self, records: Records) -> Array:
        """Each line's amount, or the position of its level, or NaN."""
        if self.levels is None:
            return records.numbers(self.key, "covariates")
        labels, codes = records.labels(self.key, "covariates")
        found = np.append(find_labels(labels, self.levels), BLANK)[codes]
        written = label_array([*labels, "NA"])[codes]  # as R writes a gap
        fault = f"{self.key!r} has a level that fit did not see"
        records.refuse((found < 0) & (written != "NA"), fault, "", written)
        return np.where(found < 0, np.nan, found)

    def encode(self, values: Array) -> Array:
        """What ``read`` gave, with a last axis for the terms."""
        if self.levels is None:
            return values[..., None]
        flags = values[..., None] == np.arange(1, len(self.levels))
        return np.where(np.isnan(values)[..., None], np.nan, flags)
