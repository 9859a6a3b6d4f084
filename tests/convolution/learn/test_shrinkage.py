import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import sparse

from skdeconv import ConvolutionDeconvolver
from skdeconv.datasets import make_convolution


def test_the_structure_follows_the_data():
    def structure(rows, labels):
        return ConvolutionDeconvolver().fit(rows, labels).reference_.structure

    for correlation, expected in [(0, "diagonal"), (0.7, "low_rank")]:
        data = make_convolution(correlation=correlation, random_state=0)
        assert structure(data.cells, data.labels) == expected
    # Neighbouring genes are correlated, which no few factors describe.
    random, labels = np.random.default_rng(0), np.arange(1200) % 2
    noise = random.normal(size=(1200, 121))
    rows = random.uniform(20, 60, (2, 120))[labels] + noise[:, 1:] + noise[:, :-1]
    assert structure(rows, labels) == "full"


@pytest.mark.parametrize("covariance", ["low_rank", "full"])
def test_covariances_approach_the_truth(covariance):
    data = make_convolution(n_genes=30, n_cells=1500, correlation=0.8, random_state=0)
    model = ConvolutionDeconvolver(covariance=covariance).fit(data.cells, data.labels)
    truth = data.reference.covariances
    assert np.linalg.norm(model.reference_.covariances - truth) < 0.15 * np.linalg.norm(truth)


@pytest.mark.parametrize("covariance", ["auto", "diagonal", "low_rank", "full"])
@pytest.mark.parametrize("n_cells", [3, 15])
def test_far_fewer_rows_than_genes_serve_the_exact_model(covariance, n_cells):
    data = make_convolution(5, n_cells=n_cells, variation=0.1, random_state=0)
    model = ConvolutionDeconvolver(covariance=covariance, fit_scale=False, fit_noise=False)
    found = model.fit(data.cells, data.labels).predict(data.bulk)
    assert_allclose(found, data.proportions, atol=0.06)


def test_full_covariances_that_cannot_fit_in_memory_are_refused():
    cells = sparse.eye_array(6, 2_000_000, format="csr")
    with pytest.raises(MemoryError, match=r"2,000,000 genes.*GB.*n_markers"):
        ConvolutionDeconvolver(n_markers="all", covariance="full").fit(cells, np.arange(6) % 2)
