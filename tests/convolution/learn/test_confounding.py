import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

from skdeconv import ConvolutionDeconvolver, Reference
from skdeconv.datasets import make_convolution


def fit(cells, labels, **options):
    return ConvolutionDeconvolver(**options).fit(cells, labels)


def test_identical_types_are_named_and_keep_their_sum(study):
    labels = np.where((study.labels == "T") & (np.arange(240) % 2 == 0), "T2", study.labels)
    with pytest.warns(UserWarning, match="apart: 'T', 'T2'[.]"):
        found = fit(study.cells, labels).predict(study.bulk)
    assert found.min() >= 0
    assert_allclose(found[:, 2:].sum(axis=1), study.truth["T"], atol=0.06)


def test_identical_given_types_get_intervals_that_admit_any_split():
    data = make_convolution(correlation=0, variation=0.05, random_state=0)
    means, variances = data.reference.means[[0, 1, 1]], data.reference.variances[[0, 1, 1]]
    with pytest.warns(UserWarning, match="apart: 1, 2"):
        model = ConvolutionDeconvolver(Reference(means, variances)).fit()
    bulk = [0.4 * data.profiles[0, 0] + 0.6 * data.profiles[0, 1]]
    lower, upper = model.predict_interval(bulk)
    assert (lower[0, 1:] < 0.1).all()
    assert (upper[0, 1:] > 0.5).all()


def test_losing_the_genes_that_separate_two_types_warns():
    means = pd.DataFrame(np.kron(np.eye(3), np.ones(10)) + 1, index=list("abc")).add_prefix("g")
    means.iloc[1:, 10:20] = 2
    model = ConvolutionDeconvolver(Reference(means, means / 100)).fit()
    with pytest.warns(UserWarning, match="markers in X cannot tell.*'b', 'c'"):
        model.predict(means.iloc[:1, :20])


def test_types_in_one_group_are_not_named(study):
    labels = np.where((study.labels == "T") & (np.arange(240) % 2 == 0), "T2", study.labels)
    model = fit(study.cells, labels, type_groups={"T": ["T", "T2"]})
    assert_allclose(model.predict(study.bulk), study.truth, atol=0.06)


def test_few_noisy_cells_of_distinct_types_are_not_named():
    """With dropouts, no gene of 16 cells differs beyond doubt, but hundreds differ together."""
    random = np.random.default_rng(0)
    rates = random.lognormal(3, 1, 3000) * random.lognormal(0, 1, (4, 3000))
    types = np.repeat(range(4), 16)
    cells = random.poisson(rates[types] * random.gamma(0.3, 1 / 0.3, (64, 3000)))
    truth = random.dirichlet(np.ones(4), 20)
    found = fit(cells, types).predict(truth @ rates)
    assert min(np.corrcoef(found[:, j], truth[:, j])[0, 1] for j in range(4)) > 0.95
