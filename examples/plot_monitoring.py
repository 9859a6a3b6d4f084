"""Yearly totals of a simulated bird survey, in which sites start late and skip years."""

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd

from skdeconv import PLNPCAImputer
from skdeconv.plotting import ImputationDisplay, TotalsDisplay

rng, n_sites, years = np.random.default_rng(0), 60, np.arange(2005, 2025)
time = np.linspace(-1, 1, len(years))
levels, trends = rng.normal(3, 1, (n_sites, 1)), rng.normal(-0.4, 0.4, (n_sites, 1))
expected = np.exp(np.sort(levels, axis=0) + trends * time + rng.normal(0, 0.1, len(years)))
birds = pd.DataFrame(rng.poisson(expected * rng.gamma(8, 1 / 8, expected.shape)), columns=years)

too_early = years < rng.integers(1998, 2016, (n_sites, 1))
survey = birds.mask(too_early | (rng.random(birds.shape) < 0.25))
imputer = PLNPCAImputer(random_state=0).fit(survey)

figure, (left, right) = plt.subplots(1, 2, figsize=(11, 4), layout="constrained")
ImputationDisplay.from_estimator(imputer, survey, ax=left)
left.set(xlabel="Year", ylabel="Site")
TotalsDisplay.from_estimator(imputer, survey, ax=right)
right.plot(birds.sum().to_numpy(), "k_", markersize=10, label="Truth")
right.legend(loc="upper right", frameon=False)
right.set(xlabel="Year", ylabel="Birds at all sites")
plt.show()
