"""Some rows of a count table, as the plain arrays that the model reads."""

from typing import Any, NamedTuple

from ..._core.types import Array
from .moments import Terms


class Block(NamedTuple):
    """All in float64. An unobserved cell has zero count and zero effort."""

    rows: Any  # a slice of the table's rows, or their positions
    counts: Array  # (b, p)
    effort: Array  # (b, p)
    gaps: Array  # (b, p) booleans
    exposure: Array  # (b, p) or (b, 1): exp(offset), in the gaps too
    design: Array  # (b, d)
    terms: Terms  # the same, in the form that is quickest to multiply
    cell_design: Array  # (b, p, e)
    weights: Array  # (b,)
    attendance: Array  # (b,): the share of each row's cells that were observed with some effort
    headroom: Array  # (b,): the log of the factor by which each row's ceilings are raised

    def take(self, positions: Array) -> "Block":
        """Keep the rows at the given positions, which ``rows`` then holds."""
        fields: tuple[Any, ...] = self[1:]
        return Block(positions, *(field[positions] for field in fields))
