"""Both jobs on real data: impute hidden microbe counts, and deconvolve blood samples."""

import numpy as np
from sklearn.impute import KNNImputer, SimpleImputer

from skdeconv import ConvolutionDeconvolver, PLNPCAImputer
from skdeconv.datasets import load_oaks, load_pbmc
from skdeconv.metrics import poisson_deviance

counts = load_oaks().counts
hidden = np.random.default_rng(0).random(counts.shape) < 0.2
visible, truth = np.where(hidden, np.nan, counts), counts[hidden]

print(f"Microbes on oak leaves: {hidden.sum():,} of {counts.size:,} counts hidden, then imputed")
print("Mean Poisson deviance on the hidden counts (lower is better):")
imputer = PLNPCAImputer(random_state=0)
for name, method in {
    "column mean": SimpleImputer(),
    "KNN": KNNImputer(),
    "skdeconv": imputer,
}.items():
    print(f"  {name:<12}{poisson_deviance(truth, method.fit_transform(visible)[hidden]):6.1f}")
lower, upper = (bound[hidden] for bound in imputer.predict_interval(visible, level=0.9))
covered = np.mean((lower <= truth) & (truth <= upper))
print(f"It chose rank {imputer.q_}. Its 90% intervals hold {covered:.0%} of the hidden counts.\n")

blood = load_pbmc()
model = ConvolutionDeconvolver().fit(blood.cells, blood.labels)
results = np.stack([model.predict(blood.bulk), *model.predict_interval(blood.bulk, level=0.95)])

print(f"Bulk blood samples, deconvolved with {len(blood.cells):,} labelled single cells")
print("Percent of cells (95% interval):")
print(" " * 18, *(f"{sample:>18}" for sample in blood.samples))
for cell_type, by_sample in zip(model.cell_types_, 100 * results.T, strict=True):
    cells = (f"{share:.1f} ({low:4.1f}-{high:4.1f})" for share, low, high in by_sample)
    print(f"  {cell_type:<16}", *(f"{cell:>18}" for cell in cells))
