"""Pictures of both estimators' results, in the manner of scikit-learn's displays.

Make one with ``from_estimator``, or from arrays and then ``plot``. Drawing needs matplotlib.
"""

from ._bulk import ProportionsDisplay, TruthDisplay
from ._counts import BiplotDisplay, ImputationDisplay, TotalsDisplay
from ._fit import ElboPathDisplay, RankCurveDisplay
from ._trend import TrendDisplay

__all__ = [
    "BiplotDisplay",
    "ElboPathDisplay",
    "ImputationDisplay",
    "ProportionsDisplay",
    "RankCurveDisplay",
    "TotalsDisplay",
    "TrendDisplay",
    "TruthDisplay",
]
