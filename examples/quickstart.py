"""Both jobs, with NumPy alone: survey records to a trend, and cells plus bulk to proportions."""

import numpy as np

from skdeconv import ConvolutionDeconvolver
from skdeconv.datasets import load_pbmc, make_survey
from skdeconv.trends import SurveyModel

survey = make_survey(slope=-0.04, random_state=0)  # its records have one line a visit
totals = SurveyModel(site="site", time="year", count="count").fit(survey.records).totals_
index, trend = totals.index(), totals.trend()

missed = np.isnan(survey.data).mean()
print(f"A simulated bird survey that falls by 3.9% a year, with {missed:.0%} of its visits missed")
print("Index (95% interval):")
for year, value, low, high in zip(
    index.time, index.estimate, index.lower, index.upper, strict=True
):
    print(f"  {year}  {value:.2f} ({low:.2f}-{high:.2f})")
change, low, high = np.expm1([trend.slope, trend.lower, trend.upper])
print(f"Trend: {trend.category}, {change:+.1%} a year ({low:+.1%} to {high:+.1%})\n")

blood = load_pbmc()
model = ConvolutionDeconvolver().fit(blood.cells, blood.labels)
results = np.stack([model.predict(blood.bulk), *model.predict_interval(blood.bulk, level=0.95)])

print(f"Real bulk blood samples, deconvolved with {len(blood.cells):,} labelled single cells")
print("Percent of cells (95% interval):")
print(" " * 18, *(f"{sample:>18}" for sample in blood.samples))
for cell_type, by_sample in zip(model.cell_types_, 100 * results.T, strict=True):
    entries = (f"{share:.1f} ({low:4.1f}-{high:4.1f})" for share, low, high in by_sample)
    print(f"  {cell_type:<16}", *(f"{entry:>18}" for entry in entries))
