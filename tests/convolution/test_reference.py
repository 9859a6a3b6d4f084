import tracemalloc

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from sklearn.base import clone

from skdeconv import ConvolutionDeconvolver, Reference
from skdeconv.convolution._learn import moments
from skdeconv.datasets import make_convolution

MEANS = np.array([[20.0, 40, 15], [40, 20, 25]])


@pytest.mark.parametrize(
    ("second", "fault"),
    [
        (np.tri(3), "is not symmetric"),
        (2 - np.eye(3), "is not positive semi-definite"),
        (-np.eye(3), "is not positive semi-definite"),
        (np.eye(2), r"has shape \(2, 2\)"),
        (np.eye(3) * np.nan, "is not finite"),
    ],
)
def test_a_bad_covariance_names_its_type(second, fault):
    with pytest.raises(ValueError, match=f"cell type 'T' {fault}"):
        Reference(MEANS, [np.eye(3), second], cell_types=["B", "T"])


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"covariances": np.ones((3, 3, 2))}, "3 entries on its first axis.*'B', 'T'"),
        ({"covariances": np.ones((2, 4))}, "'B' has shape"),
        ({"means": MEANS * [[1], [np.inf]]}, "cell type 'T' are not all finite"),
        ({"means": MEANS.T}, "types in rows"),
        ({"cell_types": ["B", "B"]}, "repeats"),
        ({"cell_sizes": [1, 0]}, "cell size of 'T'"),
    ],
)
def test_other_faults_of_a_reference(change, message):
    good = {"means": MEANS, "covariances": np.ones((2, 3)), "cell_types": ["B", "T"]}
    with pytest.raises(ValueError, match=message):
        Reference(**good | change)


def test_a_reference_is_frozen_and_survives_clone():
    means = MEANS.copy()
    reference = Reference(means, np.ones((2, 3)))
    means[0] = 0
    assert_array_equal(reference.means, MEANS)
    with pytest.raises(ValueError, match="read-only"):
        reference.means[0] = 0
    with pytest.raises(AttributeError):
        reference.means = means
    assert clone(ConvolutionDeconvolver(reference)).fit().reference_ is reference


def test_a_reference_takes_labels_from_a_frame_and_sums_repeated_genes():
    means = pd.DataFrame(MEANS, index=["B", "T"], columns=["a", "b", "A "])
    reference = Reference(means, [np.eye(3) + 1] * 2)
    assert (list(reference.cell_types), list(reference.genes)) == (["B", "T"], ["a", "b"])
    assert_allclose(reference.means, [[35, 40], [65, 20]])
    assert_allclose(reference.covariances[0], [[6, 2], [2, 2]])
    with pytest.raises(ValueError, match="same labels"):
        Reference(means, means[::-1])


def test_singular_covariances_need_fitted_noise():
    reference = Reference(MEANS, np.zeros((2, 3)))
    found = ConvolutionDeconvolver(reference).fit().predict([[0.3, 0.7] @ MEANS])
    assert_allclose(found, [[0.3, 0.7]], atol=1e-3)
    with pytest.raises(ValueError, match="fit_noise=True"):
        ConvolutionDeconvolver(reference, fit_noise=False).fit()


def test_means_and_sizes_are_those_of_the_rows(study):
    means = study.cells.groupby(study.labels).mean()
    reference = study.model.reference_
    assert_allclose(reference.means, means[reference.genes])
    assert_allclose(reference.cell_sizes, means.sum(axis=1))


def test_depth_is_normalised_out_of_the_variances(study):
    reference = study.model.reference_
    strong = reference.means > 5
    assert np.median(reference.variances[strong] / reference.means[strong]) == pytest.approx(1, 0.1)


def test_markers_are_the_genes_that_differ():
    random = np.random.default_rng(0)
    rates = np.full((3, 900), 5.0)
    rates[[0, 1, 2], np.arange(30).reshape(10, 3)] = 50
    types = np.repeat([0, 1, 2], 30)
    model = ConvolutionDeconvolver().fit(random.poisson(rates[types]), types)
    assert_array_equal(model.markers_, np.arange(30))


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


def test_variation_between_donors_enters_the_covariance_and_steers_the_markers(draw_counts):
    types, donors = np.tile([0, 1, 2], 160), np.repeat(np.arange(8), 60)
    unstable = np.arange(600) % 2 == 0
    effects = np.random.default_rng(0).lognormal(0, 0.8, (8, 3, 600)) ** unstable
    cells = draw_counts(types, 0, effects[donors, types])
    blind, aware = (ConvolutionDeconvolver().fit(cells, types, g) for g in (None, donors))
    assert unstable[aware.markers_].mean() < unstable[blind.markers_].mean() - 0.05

    everything = ConvolutionDeconvolver(n_markers="all", covariance="diagonal")
    blind, aware = (clone(everything).fit(cells, types, g).reference_ for g in (None, donors))
    assert np.median((aware.variances / blind.variances)[:, unstable]) > 1.02


def test_a_deeply_sequenced_donor_does_not_distort_the_cell_sizes(draw_counts):
    types = np.repeat([0, 1, 2, 0, 1, 2], [100, 20, 20, 20, 20, 100])
    donors = np.repeat([0, 1], 140)
    cells = draw_counts(types, 0, 1 + 9 * donors[:, None])
    sizes = ConvolutionDeconvolver().fit(cells, types, donors).reference_.cell_sizes
    assert_allclose(sizes / sizes[0], [1, 2, 4], rtol=0.1)


def test_one_donor_and_a_type_seen_in_one_donor(study):
    def predict(donors):
        return ConvolutionDeconvolver().fit(study.cells, study.labels, donors).predict(study.bulk)

    assert_allclose(predict(["only"] * 240), study.clean, atol=1e-8)
    assert_allclose(predict(np.arange(240) % 3 * (study.labels != "B")), study.truth, atol=0.06)


@pytest.mark.parametrize("layout", ["csr", "csc"])
def test_a_sparse_atlas_is_read_in_blocks_and_never_made_dense(layout, monkeypatch):
    random, types = np.random.default_rng(0), np.arange(20_000) % 4
    genes = random.integers(50, size=(20_000, 100)) + np.arange(0, 5000, 50)
    counts = 1.0 + random.poisson(random.lognormal(0, 1, (4, 5000))[types[:, None], genes])
    cells = sparse.csr_array((counts.ravel(), genes.ravel(), np.arange(0, genes.size + 1, 100)))
    cells = cells.asformat(layout)
    whole = ConvolutionDeconvolver(n_markers=5).fit(cells, types)

    monkeypatch.setattr(moments, "_BLOCK_VALUES", 1000)
    tracemalloc.start()
    in_blocks = ConvolutionDeconvolver(n_markers=5).fit(cells, types)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 8 * np.prod(cells.shape) / 20
    assert_allclose(in_blocks.reference_.variances, whole.reference_.variances)


def test_full_covariances_that_cannot_fit_in_memory_are_refused():
    cells = sparse.eye_array(6, 2_000_000, format="csr")
    with pytest.raises(MemoryError, match=r"2,000,000 genes.*GB.*n_markers"):
        ConvolutionDeconvolver(n_markers="all", covariance="full").fit(cells, np.arange(6) % 2)
