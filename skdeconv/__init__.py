"""Count imputation and cell-type deconvolution as scikit-learn estimators."""
