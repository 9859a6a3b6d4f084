"""The deconvolver's way into ``_learn.rows``."""

from typing import Any

from .._learn.rows import learn_atlas
from .cells import row_totals
from .expression import Expression


class LabelledRows:
    @property
    def are_normalised(self) -> bool:
        totals = row_totals(self.given[0])[0]
        return totals is not None and totals.std() < 1e-4 * totals.mean()

    def __init__(self, table: Expression, y: Any, groups: Any) -> None:
        self.given = table, y, groups

    def learn(self, n_markers: Any, markers: Any, structure: str, verbose: bool) -> Any:
        keywords = {"n_markers": n_markers, "markers": markers, "covariance": structure}
        atlas, self.halves = learn_atlas(
            *self.given, **keywords, needs_sizes=False, verbose=verbose
        )
        return atlas
