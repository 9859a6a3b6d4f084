import numpy as np
import pytest
from numpy.testing import assert_allclose

from skdeconv import ConvolutionDeconvolver
from skdeconv.datasets import make_convolution


@pytest.mark.parametrize("height", [0.5, 5])
def test_a_floor_under_every_gene_does_little_harm(study, height):
    raised = study.bulk.add(height * study.bulk.mean(axis=1), axis=0)
    assert_allclose(study.model.predict(raised), study.clean, atol=0.015)


def test_no_floor_is_taken_from_samples_without_one():
    data = make_convolution(
        30, 300, correlation=0, variation=0.1, platform_noise=0.2, random_state=0
    )
    model = ConvolutionDeconvolver(data.reference).fit()
    profiles = model.predict_profiles(data.bulk)
    ratios = np.einsum("ij,ijg->ig", model.predict(data.bulk), profiles) / data.bulk
    assert np.ptp(ratios, axis=1).max() < 0.01


def test_zeros_from_a_join_are_named_and_taken_as_missing(study):
    kept = study.bulk.loc[:, np.random.default_rng(0).random(600) > 0.4]
    with pytest.warns(UserWarning, match="'S0', 'S1'.* is zero on genes that every"):
        found = study.model.predict(kept.reindex(columns=study.bulk.columns, fill_value=0))
    assert_allclose(found, study.model.predict(kept), atol=0.01)
