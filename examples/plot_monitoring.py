"""The index of a simulated bird survey, in which small sites start late and 2020 was missed."""

import matplotlib.pyplot as plt

from skdeconv.datasets import make_survey
from skdeconv.plotting import ImputationDisplay, TrendDisplay
from skdeconv.trends import SurveyModel

birds = make_survey(
    60, 20, first_year=2005, slope=-0.03, late_starts=True, as_frame=True, random_state=0
)
model = SurveyModel("site", "year", "count").fit(birds.records.query("year != 2020"))

figure, (left, right) = plt.subplots(
    1, 2, figsize=(11, 4), width_ratios=[2, 3], layout="constrained"
)
by_size = model.table_.mean(axis=1).sort_values(ascending=False).index
ImputationDisplay.from_estimator(model.imputer_, model.table_.loc[by_size], ax=left)
left.set(xlabel="Year", ylabel="Sites, from large to small", yticks=[])
TrendDisplay(model.totals_, base=range(2005, 2010)).plot(right)
right.set(xlabel="Year", ylabel="Index (2005 to 2009 = 1)")
plt.show()
