"""Choose the number of markers on held-out donors.

Each fold's held-out cells are mixed into pseudobulk samples, whose proportions are known. The
bundled cells have no donor labels, so this example deals them out to six simulated donors.
"""

import numpy as np
from sklearn import set_config
from sklearn.model_selection import GridSearchCV, StratifiedGroupKFold

from skdeconv import ConvolutionDeconvolver, make_pseudobulk
from skdeconv.datasets import load_pbmc

data = load_pbmc()
random = np.random.default_rng(0)
donors = random.integers(6, size=len(data.cells))
capture_rates = random.uniform(0.5, 1, size=(6, len(data.genes)))
cells = random.binomial(data.cells, capture_rates[donors])


def score_across_platforms(model, cells, labels):
    """Give each gene a bias, as another platform would; the model's own score adds none."""
    bulk, proportions = make_pseudobulk(cells, labels, n_cells=2000, random_state=0)
    bias = np.random.default_rng(0).lognormal(0, 0.7, bulk.shape)
    return model.score(bulk * bias, proportions)


# With routing, the donors reach the deconvolver as well as the splitter.
set_config(enable_metadata_routing=True)
search = GridSearchCV(
    ConvolutionDeconvolver().set_fit_request(groups=True),
    {"n_markers": [3, 10, 30, 60, 150]},
    scoring=score_across_platforms,
    cv=StratifiedGroupKFold(n_splits=3),
)
search.fit(cells, data.labels, groups=donors)

print("n_markers  RMSE on held-out donors")
results = search.cv_results_
for n_markers, score in zip(results["param_n_markers"], results["mean_test_score"], strict=True):
    print(f"{n_markers:9}  {-score:.3f}")

model = search.best_estimator_
print(f"\nWith n_markers={model.n_markers}, in {', '.join(data.samples)}:")
for cell_type, proportions in zip(model.cell_types_, model.predict(data.bulk).T, strict=True):
    print(f"{cell_type:16}", *(f"{share:6.1%}" for share in proportions))
