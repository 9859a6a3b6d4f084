import warnings

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import sparse

from skdeconv import ConvolutionDeconvolver, Reference
from skdeconv.datasets import load_pbmc, make_convolution


def fit(cells, labels, **options):
    return ConvolutionDeconvolver(**options).fit(cells, labels)


LOGS = [np.log1p, lambda x: np.log2(x + 1), lambda x: np.log10(x + 1), lambda x: np.log2(x + 0.1)]


@pytest.fixture(scope="module")
def pbmc():
    data = load_pbmc()
    return data, fit(data.cells, data.labels)


@pytest.mark.parametrize("log", LOGS)
def test_logged_bulk_is_refused(study, pbmc, log):
    flat = make_convolution(2, 40, variation=0.05, random_state=0)
    for model, bulk in [
        (study.model, study.bulk),
        (pbmc[1], pbmc[0].bulk),
        (fit(flat.cells, flat.labels), flat.bulk),
    ]:
        with pytest.raises(ValueError, match="log scale"):
            model.predict(log(bulk))


@pytest.mark.parametrize("container", [np.asarray, sparse.csr_array])
def test_only_the_logged_and_centred_samples_are_named(study, container):
    bulk = np.tile(study.bulk, (100, 1))
    bulk[::2] *= 20 / bulk[::2].max(axis=1, keepdims=True)  # linear, in a logarithm's range
    bulk[[1, 3, 599]] = np.log2(1 + bulk[[1, 3, 599]])
    bulk[5] -= bulk[5].mean()
    bulk[2:4, :50] = np.nan
    model = fit(study.cells.to_numpy(), study.labels)
    with pytest.raises(ValueError, match="Sample 1, 3, 5, 599 seems"):
        model.predict(container(bulk))


def test_centred_bulk_is_refused(study):
    with pytest.raises(ValueError, match="centred"):
        study.model.predict(study.bulk - study.bulk.mean())


@pytest.mark.parametrize("peak", [1e-3, 3, 16, 1e9])
def test_linear_bulk_is_accepted_in_any_units(pbmc, peak):
    data, model = pbmc
    scaled = peak * data.bulk / data.bulk.max(axis=1, keepdims=True)
    assert_allclose(model.predict(scaled), model.predict(data.bulk), atol=1e-7)
    # A microarray has a background, and saturates.
    array = 20 + data.bulk / (1 + data.bulk / 3000)
    assert model.diagnose(peak * array / array.max()).converged.all()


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
def test_a_logged_reference_is_refused_and_a_linear_one_is_not(pbmc, edit):
    counts, labels = pbmc[0].cells[::3], pbmc[0].labels[::3]
    normalised = 1e4 * counts / counts.sum(axis=1, keepdims=True)
    for logged in (np.log1p(counts), np.log1p(normalised), np.log2(1 + 100 * normalised)):
        with pytest.raises(ValueError, match=r"log scale.*raw counts"):
            fit(edit(logged), labels)
    with warnings.catch_warnings(action="ignore"):  # so few genes may confound the T cells
        for linear in (counts, normalised):
            assert len(fit(edit(linear), labels, covariance="diagonal").cell_types_) == 6


def test_a_z_scored_reference_is_refused(study):
    expressed = study.cells.loc[:, study.cells.std() > 0]
    for cells in (expressed, np.log1p(expressed)):
        scores = ((cells - cells.mean()) / cells.std()).clip(upper=10)
        with pytest.raises(ValueError, match="z-scored"):
            fit(scores.iloc[40:, :100].round(2), study.labels[40:])
        with pytest.raises(ValueError, match="z-scored"):
            Reference(scores.groupby(study.labels).mean())


def test_logged_replicates_are_refused_by_the_first_linear_sample():
    data = make_convolution(2, 300, n_cells=3, correlation=0, variation=0.05, random_state=0)
    with pytest.raises(ValueError, match="reference seems to be on a log scale"):
        fit(10 * np.log2(data.cells), data.labels).predict(data.bulk)


@pytest.mark.parametrize("poisson", [False, True])
def test_flat_linear_references_are_accepted(poisson):
    random, types = np.random.default_rng(0), np.arange(60) % 3
    means = random.uniform(1, 10, (3, 1000)) if poisson else random.normal(20, 3, (3, 1000))
    cells = random.poisson(means[types]) if poisson else random.normal(means[types])
    found = fit(cells, types).predict([[0.2, 0.3, 0.5] @ means])
    assert_allclose(found, [[0.2, 0.3, 0.5]], atol=0.06)


@pytest.mark.parametrize("n_genes", [300, 2000])
@pytest.mark.parametrize("total", [1e4, 1e6])
def test_a_logged_signature_is_refused_and_a_linear_one_is_not(n_genes, total):
    blood = load_pbmc(as_frame=True)
    means = blood.cells.groupby(blood.labels).mean()
    linear = total * means.div(means.sum(axis=1), axis=0)
    genes = np.log1p(linear).var().nlargest(n_genes).index
    with pytest.raises(ValueError, match="reference seems to be on a log scale"):
        ConvolutionDeconvolver(Reference(np.log1p(linear[genes]))).fit().predict(blood.bulk)
    small = linear[genes] * 15 / linear[genes].max(axis=None)  # a logarithm's range
    assert np.isfinite(ConvolutionDeconvolver(Reference(small)).fit().predict(blood.bulk)).all()


def test_a_small_panel_that_a_few_genes_dominate_is_not_taken_for_logs():
    random, types = np.random.default_rng(0), np.arange(600) % 3
    rates = random.lognormal(-3, 0.5, (3, 40))
    rates[[0, 0, 1, 1, 2, 2], range(6)] = [20, 3, 20, 3, 20, 3]
    model = fit(random.poisson(rates[types]), types)
    assert_allclose(model.predict([[0.2, 0.3, 0.5] @ rates]), [[0.2, 0.3, 0.5]], atol=0.03)


@pytest.fixture(scope="module")
def blood():
    """A signature in counts per 10,000, the mean of its cells' logarithms, and real samples."""
    data = load_pbmc(as_frame=True)
    cells = 1e4 * data.cells.div(data.cells.sum(axis=1), axis=0)
    return *(table.groupby(data.labels).mean() for table in (cells, np.log1p(cells))), data.bulk


@pytest.mark.parametrize("n_genes", [300, 1000, 4488])
@pytest.mark.parametrize("edit", [lambda x: x, lambda x: x.round(1), lambda x: 100 * x])
def test_a_logged_signature_of_mostly_small_values_is_refused(blood, n_genes, edit):
    linear, mean_logs, bulk = blood
    for logged in (np.log2(1 + linear), mean_logs):
        genes = logged.var().nlargest(n_genes).index
        with pytest.raises(ValueError, match="reference seems to be on a log scale"):
            ConvolutionDeconvolver(Reference(edit(logged[genes]))).fit().predict(bulk)


@pytest.mark.parametrize("edit", [lambda x: x, lambda x: x / 7, lambda x: x.astype("float32")])
def test_logged_mean_counts_are_refused_without_a_sample_however_small(edit):
    random = np.random.default_rng(0)
    means = random.poisson(random.lognormal(1, 1, (4, 200))) / 300  # log1p changes them by 1%
    with pytest.raises(ValueError, match="reference seems to be on a log scale"):
        Reference(edit(np.log1p(means)))
    for linear in (means, means.round(3), np.vectorize(lambda x: float(f"{x:.3g}"))(means)):
        assert_allclose(Reference(edit(linear)).means, edit(linear))


def test_a_gene_that_tops_every_type_does_not_pass_for_a_common_total():
    means = np.random.default_rng(0).uniform(0, 5, (3, 100))
    means[:, 0] = 25
    assert_allclose(Reference(means).means, means)


def test_a_logged_transcriptome_is_refused_beside_samples_that_it_hardly_fits():
    random = np.random.default_rng(0)
    linear = random.lognormal(-2, 2.5, 8000) * random.lognormal(0, 0.7, (4, 8000))
    bulk = random.dirichlet(np.ones(4), 3) @ linear * random.lognormal(0, 1.5, 8000)
    logged = np.log2(1 + linear).round(2)
    with pytest.raises(ValueError, match="reference seems to be on a log scale"):
        ConvolutionDeconvolver(Reference(logged)).fit().predict(bulk)
    assert np.isfinite(ConvolutionDeconvolver(Reference(linear)).fit().predict(bulk)).all()


def test_a_logged_signature_without_zeros_is_refused_in_other_units():
    random = np.random.default_rng(0)
    linear = random.lognormal(3, 2, 400) * random.lognormal(0, 0.7, (4, 400))
    logged = 100 * np.log2(1 + linear)
    assert logged.max() > 20 * logged.min() > 0  # as in a microarray
    with pytest.raises(ValueError, match="reference seems to be on a log scale"):
        ConvolutionDeconvolver(Reference(logged)).fit().predict([[0.1, 0.2, 0.3, 0.4] @ linear])


@pytest.mark.parametrize("depth", [0.03, 0.1, 0.3, 1])
@pytest.mark.parametrize("n_genes", [200, 2000])
def test_shallow_counts_do_not_make_a_flat_signature_seem_logged(n_genes, depth):
    random = np.random.default_rng(0)
    means = random.uniform(0, 10, (3, n_genes))
    spots = random.poisson(depth / 5 * random.dirichlet(np.ones(3), 5) @ means)
    with warnings.catch_warnings(action="ignore"):  # some spots are mostly noise
        assert_allclose(ConvolutionDeconvolver(Reference(means)).fit().predict(spots).sum(1), 1)


@pytest.mark.parametrize("n_genes", [200, 2000])
def test_steep_rna_of_another_type_does_not_make_a_flat_signature_seem_logged(n_genes):
    random = np.random.default_rng(0)
    means = random.gamma(2, 2, (3, n_genes))
    bulk = random.dirichlet(np.ones(3), 5) @ means + random.lognormal(0.5, 1.5, n_genes)
    with warnings.catch_warnings(action="ignore"):  # the reference explains little of them
        assert_allclose(ConvolutionDeconvolver(Reference(means)).fit().predict(bulk).sum(1), 1)


def test_empty_samples_do_not_hide_a_logged_signature(blood):
    samples = blood[2].reindex([*range(4), *blood[2].index], fill_value=0)
    with pytest.raises(ValueError, match="reference seems to be on a log scale"):
        ConvolutionDeconvolver(Reference(blood[1])).fit().predict(samples)


@pytest.mark.parametrize("n_genes", [100, 4488])
def test_a_saturated_microarray_with_a_floor_is_not_taken_for_logs(blood, n_genes):
    linear, _, bulk = blood
    array = 100 * (linear / (1 + linear / 30)).clip(lower=0.5).iloc[:, :n_genes]
    with warnings.catch_warnings(action="ignore"):  # so few genes may confound the T cells
        replicates = fit(array.iloc[np.repeat(range(6), 2)], np.repeat(array.index, 2))
        for model in (replicates, ConvolutionDeconvolver(Reference(array)).fit()):
            assert_allclose(model.predict(bulk).sum(axis=1), 1)


@pytest.mark.parametrize("n_genes", [100, 2000])
@pytest.mark.parametrize("shape", [0.6, 2])
def test_simulated_gamma_means_are_not_taken_for_logs(n_genes, shape):
    """Their tail is exactly that of a logged power law."""
    random = np.random.default_rng(0)
    means = random.gamma(shape, 2, n_genes) * random.lognormal(0, 0.2, (3, n_genes))
    bulk = [0.2, 0.3, 0.5] @ means * random.lognormal(0, [[0], [0.5], [1]], (3, n_genes))
    with warnings.catch_warnings(action="ignore"):  # the last sample is mostly noise
        found = ConvolutionDeconvolver(Reference(means)).fit().predict(bulk)
    assert np.isfinite(found).all()
    assert found[0].argsort().tolist() == [0, 1, 2]


@pytest.mark.parametrize("n_cells", [3, 20, 100])
def test_counting_noise_on_faint_genes_does_not_pass_for_a_logarithm(n_cells):
    random = np.random.default_rng(0)
    rates = random.gamma(2, 0.5, 2000) * random.lognormal(0, 0.1, (3, 2000))
    means = random.poisson(n_cells * rates) / n_cells
    assert_allclose(Reference(means).means, means)


def test_a_logged_signature_of_a_hundred_markers_is_refused(blood):
    linear, _, bulk = blood
    contrasts = (linear + 1) / (linear.mean() + 1)
    genes = contrasts.max().nlargest(100).index
    with pytest.raises(ValueError, match="reference seems to be on a log scale"):
        ConvolutionDeconvolver(Reference(np.log2(1 + 100 * linear[genes]))).fit().predict(bulk)
