import warnings

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import sparse

from skdeconv import ConvolutionDeconvolver, Reference
from skdeconv.datasets import load_pbmc, make_convolution

MAY_BE_LOGGED = "largest value is only .* log scale"


def fit(cells, labels, **options):
    return ConvolutionDeconvolver(**options).fit(cells, labels)


@pytest.fixture(scope="module")
def pbmc():
    return load_pbmc(as_frame=True)


EDITS = {
    "whole": lambda cells: cells,
    "variable genes": lambda cells: cells[:, np.argsort(cells.var(axis=0))[-500:]],
    "some genes": lambda cells: cells[:, ::20],
    "rounded": lambda cells: cells[:, ::2].round(1),
    "whole numbers": lambda cells: cells[:, ::2].round(),
    "rescaled": lambda cells: 1000 * cells[:, ::2],
    "sparse": lambda cells: sparse.csr_array(cells[:, ::2]),
}


@pytest.mark.parametrize("edit", EDITS.values(), ids=EDITS)
def test_logged_cells_are_refused_and_linear_ones_are_not(pbmc, edit):
    counts, labels = pbmc.cells.to_numpy(float)[::3], pbmc.labels.to_numpy()[::3]
    normalised = 1e4 * counts / counts.sum(axis=1, keepdims=True)
    for logged in (np.log1p(counts), np.log1p(normalised), np.log2(1 + 100 * normalised)):
        with pytest.raises(ValueError, match=r"log scale.*raw counts"):
            fit(edit(logged), labels)
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", ".*cannot tell")  # so few genes confound the T cells
        for linear in (counts, normalised):
            assert len(fit(edit(linear), labels, cell_size=None).cell_types_) == 6


def test_a_z_scored_reference_is_refused(study):
    expressed = study.cells.loc[:, study.cells.std() > 0]
    for cells in (expressed, np.log1p(expressed)):
        scores = ((cells - cells.mean()) / cells.std()).clip(upper=10)
        with pytest.raises(ValueError, match="z-scored"):
            fit(scores.iloc[40:, :100].round(2), study.labels[40:])
        with pytest.raises(ValueError, match="z-scored"):
            Reference(scores.groupby(study.labels).mean())


@pytest.mark.parametrize("edit", [lambda x: x, lambda x: x / 7, lambda x: x.astype("float32")])
def test_logged_mean_counts_are_refused_however_small(edit):
    random = np.random.default_rng(0)
    means = random.poisson(random.lognormal(1, 1, (4, 200))) / 300  # log1p changes them by 1%
    with pytest.raises(ValueError, match="reference seems to be on a log scale"):
        Reference(edit(np.log1p(means)))
    for linear in (means, means.round(3), np.vectorize(lambda x: float(f"{x:.3g}"))(means)):
        assert_allclose(Reference(edit(linear)).means, edit(linear))


@pytest.mark.parametrize("n_genes", [100, 4488])
@pytest.mark.parametrize("decimals", [1, 2, 3, 12])
def test_other_logged_signatures_get_a_warning_and_linear_ones_do_not(pbmc, n_genes, decimals):
    cells = 1e4 * pbmc.cells.div(pbmc.cells.sum(axis=1), axis=0)
    linear, mean_logs = (table.groupby(pbmc.labels).mean() for table in (cells, np.log1p(cells)))
    for logged in np.log2(1 + linear), np.log10(1 + 100 * linear), mean_logs:
        genes = logged.var().nlargest(n_genes).index
        with pytest.warns(UserWarning, match=MAY_BE_LOGGED):
            Reference(logged[genes].round(decimals))
    for means in linear, linear / 1e4:  # shares of one peak below any logarithm
        assert_allclose(Reference(means[genes].round(6)).means, means[genes], atol=1e-6)


def test_logged_replicates_get_a_warning_or_are_refused():
    data = make_convolution(2, 300, n_cells=3, correlation=0, variation=0.05, random_state=0)
    with pytest.raises((UserWarning, ValueError), match="log scale"):
        fit(np.log2(data.cells), data.labels)


@pytest.mark.parametrize("n_cells", [1, 3, 20, 150])
@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_mean_counts_with_a_low_peak_get_no_warning(n_cells, dtype):
    random = np.random.default_rng(0)
    rates = random.gamma(2, 0.5, 2000) * random.lognormal(0, 0.1, (3, 2000))
    means = (random.poisson(n_cells * rates) / n_cells).astype(dtype)
    assert 2 < means.max() < 30
    assert_allclose(Reference(means).means, means)


@pytest.mark.parametrize("poisson", [False, True])
def test_flat_linear_references_are_accepted(poisson):
    random, types = np.random.default_rng(0), np.arange(60) % 3
    means = random.uniform(1, 10, (3, 1000)) if poisson else random.normal(20, 3, (3, 1000))
    cells = random.poisson(means[types]) if poisson else random.normal(means[types])
    found = fit(cells, types).predict([[0.2, 0.3, 0.5] @ means])
    assert_allclose(found, [[0.2, 0.3, 0.5]], atol=0.06)


def test_a_small_panel_that_a_few_genes_dominate_is_not_taken_for_logs():
    random, types = np.random.default_rng(0), np.arange(600) % 3
    rates = random.lognormal(-3, 0.5, (3, 40))
    rates[[0, 0, 1, 1, 2, 2], range(6)] = [20, 3, 20, 3, 20, 3]
    model = fit(random.poisson(rates[types]), types)
    assert_allclose(model.predict([[0.2, 0.3, 0.5] @ rates]), [[0.2, 0.3, 0.5]], atol=0.03)
