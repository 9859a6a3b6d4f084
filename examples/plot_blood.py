"""Cell types in real blood samples, and a check of the reference on mixtures of held-out cells."""

import matplotlib.pyplot as plt
from sklearn.model_selection import train_test_split

from skdeconv import ConvolutionDeconvolver, make_pseudobulk
from skdeconv.datasets import load_pbmc
from skdeconv.plotting import ProportionsDisplay, TruthDisplay

blood = load_pbmc(as_frame=True)
known, new, known_types, new_types = train_test_split(
    blood.cells, blood.labels, stratify=blood.labels, random_state=0
)
model = ConvolutionDeconvolver().fit(known, known_types)
mixtures, truth = make_pseudobulk(new, new_types, n_samples=8, random_state=0)

figure, (left, right) = plt.subplots(
    1, 2, figsize=(11, 5), width_ratios=[2, 5], layout="constrained"
)
ProportionsDisplay.from_estimator(model, blood.bulk, ax=left)
TruthDisplay.from_estimator(model, mixtures, truth, panels=True, ax=right)
plt.show()
