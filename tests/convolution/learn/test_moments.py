import warnings
from itertools import product

import numpy as np
import pytest
from numpy.testing import assert_allclose
from sklearn.base import clone

from skdeconv import ConvolutionDeconvolver, make_pseudobulk
from skdeconv.datasets import load_pbmc


def test_means_and_sizes_are_those_of_the_rows(study):
    means = study.cells.groupby(study.labels).mean()
    reference = study.model.reference_
    assert_allclose(reference.means, means[reference.genes])
    assert_allclose(reference.cell_sizes, means.sum(axis=1))


def test_depth_is_normalised_out_of_the_variances(study):
    reference = study.model.reference_
    strong = reference.means > 5
    assert np.median(reference.variances[strong] / reference.means[strong]) == pytest.approx(1, 0.1)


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


def test_a_type_with_ten_cells_keeps_most_of_its_share():
    blood, random = load_pbmc(), np.random.default_rng(0)

    def shares(name, n_cells):
        own = random.permutation(np.flatnonzero(blood.labels == name))[:n_cells]
        rows = np.append(np.flatnonzero(blood.labels != name), own)
        model = ConvolutionDeconvolver().fit(blood.cells[rows], blood.labels[rows])
        return model.predict(blood.bulk)[:, model.cell_types_ == name].mean()

    names = "Monocytes", "B cells", "NK cells"
    ratios = [np.mean([shares(name, 10) for _ in range(5)]) / shares(name, None) for name in names]
    assert 0.7 < min(ratios) <= max(ratios) < 1.3


def test_only_a_type_with_few_cells_moves_and_its_markers_are_then_less_overstated():
    random, types = np.random.default_rng(0), np.repeat([0, 1, 2], [8, 100, 400])
    rates = random.lognormal(0, 1, 3000) * random.lognormal(0, 0.4, (3, 3000))
    cells = random.poisson(rates[types])
    model = ConvolutionDeconvolver().fit(cells, types)
    found, truth = model.reference_.means, rates[:, model.markers_]
    plain = np.array([cells[types == j].mean(axis=0) for j in range(3)])[:, model.markers_]
    assert_allclose(found[1:], plain[1:])
    own = found.argmax(axis=0) == 0
    left, before = (np.log(means[0, own] / truth[0, own]).mean() for means in (found, plain))
    assert 0 < left < 0.7 * before


def test_intervals_cover_a_type_with_three_to_five_cells():
    blood, random = load_pbmc(), np.random.default_rng(0)
    cells, labels = blood.cells[::2], blood.labels[::2]
    bulk, truth = make_pseudobulk(
        blood.cells[1::2], blood.labels[1::2], n_samples=6, random_state=0
    )
    covered, widths = [], []
    for (j, name), n_cells in product(enumerate(np.unique(labels)), [3, 4, 5]):
        own = random.choice(np.flatnonzero(labels == name), n_cells, replace=False)
        rows = np.append(np.flatnonzero(labels != name), own)
        with warnings.catch_warnings(record=True, action="always") as said:
            model = ConvolutionDeconvolver().fit(cells[rows], labels[rows])
        assert f"{name}' has at most 5 cells" in str(said[0].message)
        lower, upper = (bounds[:, j] for bounds in model.predict_interval(bulk))
        covered.append((lower <= truth[:, j]) & (truth[:, j] <= upper))
        widths.append(upper - lower)
    assert np.mean(covered) >= 0.8
    assert np.mean(widths) < 0.25
