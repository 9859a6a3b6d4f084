"""The index of a simulated bird survey, in which small sites start late and 2020 was missed."""

import matplotlib.pyplot as plt
import numpy as np

from skdeconv import PLNPCAImputer
from skdeconv.datasets import make_survey
from skdeconv.plotting import ImputationDisplay, TrendDisplay

birds = make_survey(
    60, 20, first_year=2005, slope=-0.03, late_starts=True, as_frame=True, random_state=0
)
survey = birds.data.loc[birds.expected.mean(axis=1).sort_values(ascending=False).index]
survey[2020] = np.nan
imputer = PLNPCAImputer(times="columns").fit(survey)

figure, (left, right) = plt.subplots(
    1, 2, figsize=(11, 4), width_ratios=[2, 3], layout="constrained"
)
ImputationDisplay.from_estimator(imputer, survey, ax=left)
left.set(xlabel="Year", ylabel="Sites, from large to small", yticks=[])
TrendDisplay.from_estimator(imputer, survey, base=range(2005, 2010), ax=right)
right.set(xlabel="Year", ylabel="Index (2005 to 2009 = 1)")
plt.show()
