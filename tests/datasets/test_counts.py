import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from skdeconv.datasets import load_oaks, make_counts


def test_simulated_counts_have_the_stated_moments():
    table = make_counts(20_000, 3, dispersion=2, missing=0.3, random_state=0)
    gaps, mean = np.isnan(table.data), table.expected
    assert gaps.mean() == pytest.approx(0.3, abs=0.01)
    assert_array_equal(table.data[~gaps], table.complete[~gaps])
    assert_allclose(np.log(mean), table.intercept + table.latent @ table.loadings.T)
    residuals = (table.complete - mean) / np.sqrt(mean + mean**2 / 2)
    assert_allclose([residuals.mean(), residuals.std()], [0, 1], atol=0.02)


def test_the_oaks_come_with_their_credit_and_effort():
    oaks, frames = load_oaks(), load_oaks(as_frame=True)
    assert "Jakuschkin" in oaks.DESCR
    assert "Permission is hereby granted" in oaks.DESCR
    assert (oaks.counts <= np.exp(oaks.offsets)).all()
    assert_array_equal(frames.counts, oaks.counts)
    assert frames.covariates.nunique()[["tree", "orientation"]].tolist() == [3, 2]
