"""From a monitoring scheme's records to its indices, trends and indicators."""

from ._indicator import indicator
from ._species import fit_species
from ._survey import SurveyModel
from ._totals import TimeTotals

__all__ = ["SurveyModel", "TimeTotals", "fit_species", "indicator"]
