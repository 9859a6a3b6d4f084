import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy import sparse

from skdeconv import ConvolutionDeconvolver, Reference
from skdeconv.datasets import make_convolution


def test_profiles_follow_the_closed_form_even_where_a_gene_is_missing():
    data = make_convolution(2, 12, random_state=0)
    means, covariances = data.reference.means, data.reference.covariances
    model = ConvolutionDeconvolver(data.reference, fit_scale=False, fit_noise=False).fit()
    bulk = data.bulk.copy()
    bulk[1, 4] = np.nan
    for y, p, found in zip(bulk, model.predict(bulk), model.predict_profiles(bulk), strict=True):
        seen = ~np.isnan(y)
        total = np.tensordot(p**2, covariances, 1)[seen][:, seen]
        pull = np.linalg.solve(total, (y - p @ means)[seen])
        assert_allclose(found, means + p[:, None] * (covariances[:, :, seen] @ pull))
        assert_allclose((p @ found)[seen], y[seen])


def test_default_profiles_beat_the_means_in_any_units():
    data = make_convolution(10, correlation=0.8, random_state=0)
    found = ConvolutionDeconvolver(data.reference).fit().predict_profiles(1e3 * data.bulk)
    errors = [np.mean((guess - data.profiles) ** 2) for guess in (found, data.reference.means)]
    assert errors[0] < 0.6 * errors[1]


@pytest.fixture(scope="module")
def cases_and_controls(study):
    """Cases have a tenth of the genes tripled in T cells. Also which types dominate which genes."""
    random, means = np.random.default_rng(0), study.cells.groupby(study.labels).mean().to_numpy()
    changed, truth = random.random(600) < 0.1, random.dirichlet([20] * 3, 40)
    own = np.tile(means, (40, 1, 1)) * random.lognormal(0, 0.1, (40, 3, 600))
    own[20:, 2, changed] *= 3
    bulk = np.einsum("ij,ijg->ig", truth, own) * random.lognormal(0, 0.5, 600)
    return pd.DataFrame(bulk, columns=study.cells.columns), changed, means[2] > 0.7 * means.sum(0)


def test_a_change_comes_back_in_the_type_that_dominates_the_gene(study, cases_and_controls):
    bulk, changed, dominated = cases_and_controls
    found = study.model.predict_profiles(bulk, all_genes=True)
    assert found.shape == (40, 3, 600)
    assert found.min() >= 0
    logs = np.log(found + 1e-9) / np.log(3)
    recovered = logs[20:].mean(axis=0) - logs[:20].mean(axis=0)
    assert 0.8 < recovered[2, changed & dominated].mean() < 1.1
    assert np.abs(recovered[:2, changed & dominated]).mean() < 0.25
    assert np.abs(recovered[:, ~changed]).mean() < 0.1
    assert_allclose(study.model.predict_profiles(bulk), found[..., study.model.markers_])


def test_all_genes_are_those_shared_in_the_references_order(study):
    bulk = study.bulk.iloc[:, :99:-1].rename(columns=str.upper).assign(other=1.0)
    assert list(study.model.shared_genes(bulk)) == list(study.cells.columns[100:])
    found = study.model.predict_profiles(bulk, all_genes=True)
    ratios = np.einsum("ij,ijg->ig", study.model.predict(bulk), found) / study.bulk.iloc[:, 100:]
    strong = ratios.loc[:, (study.bulk > study.bulk.mean(axis=None)).all()]
    assert (strong.std(axis=1) < 1e-3 * strong.mean(axis=1)).all()


def test_profiles_beyond_memory_are_refused():
    means = np.random.default_rng(0).lognormal(0, 2, (4, 50_000))
    model = ConvolutionDeconvolver(Reference(means)).fit()
    with pytest.raises(MemoryError, match="fewer samples"):
        model.predict_profiles(sparse.csr_array((5_000_000, 50_000)), all_genes=True)
