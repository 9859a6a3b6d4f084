import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import sparse

from skdeconv import ConvolutionDeconvolver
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
