"""The microbes of three oaks: the choice of rank, the solver's path, and the leaves' biplot."""

import matplotlib.pyplot as plt

from skdeconv import PLNPCAImputer
from skdeconv.datasets import load_oaks
from skdeconv.plotting import BiplotDisplay, ElboPathDisplay, RankCurveDisplay

oaks = load_oaks(as_frame=True)
X = oaks.counts.join(oaks.offsets)
imputer = PLNPCAImputer(offset=list(oaks.offsets)).fit(X)

figure, axes = plt.subplot_mosaic("rbb;ebb", figsize=(11, 5.5), layout="constrained")
RankCurveDisplay.from_estimator(imputer, ax=axes["r"])
ElboPathDisplay.from_estimator(imputer, ax=axes["e"])
BiplotDisplay.from_estimator(imputer, X, groups=oaks.covariates["tree"], ax=axes["b"])
plt.show()
