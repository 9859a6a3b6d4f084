"""From a monitoring scheme's records to its indices, trends and indicators."""

from ._indicator import indicator
from ._totals import TimeTotals

__all__ = ["TimeTotals", "indicator"]
