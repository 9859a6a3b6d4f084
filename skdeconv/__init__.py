"""Count imputation and cell-type deconvolution as scikit-learn estimators."""

from .plnpca.imputer import PLNPCAImputer
from .plnpca.miss_plnpca import PLNPCAResult, miss_plnpca

__all__ = ["PLNPCAImputer", "PLNPCAResult", "miss_plnpca"]
