import numpy as np
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from scipy.optimize import nnls

from skdeconv.convolution._model.nnls import nonnegative_fit, nonnegative_minimum

quick = settings(max_examples=60, deadline=None, derandomize=True, database=None)


seeds = st.integers(0, 2**32 - 1)


@quick
@given(seeds, st.integers(1, 12), st.sampled_from([0, 30]))
def test_minima_and_their_zeros_are_scipys(seed, size, collinearity):
    random = np.random.default_rng(seed)
    design = random.normal(size=(15, size)) + collinearity * random.normal(size=(15, 1))
    target = random.normal(0, 5, 15)
    found, peer = (
        nonnegative_minimum(design.T @ design, target @ design),
        nnls(design, target, maxiter=500)[0],
    )
    assert_allclose(found, peer, atol=1e-7)
    assert_array_equal(found == 0, peer == 0)


@quick
@given(seeds, st.sampled_from([3, 40]))
def test_nonnegative_fits_are_as_close_as_scipys_in_any_units(seed, n_genes):
    random = np.random.default_rng(seed)
    rows = random.lognormal(0, 1, (5, n_genes))
    y, sd = random.lognormal(0, 1, (2, n_genes))
    least = nnls((rows / sd).T, y / sd)[1]
    # A repeated row and an empty one make the normal equations singular.
    rows = np.vstack([rows, rows[0], 0 * y]) * 10.0 ** random.integers(-8, 8, (7, 1))
    weights = nonnegative_fit(rows, y, sd**2, False)
    assert weights.min() >= 0
    assert_allclose(np.linalg.norm((y - weights @ rows) / sd), least, atol=1e-6)


def test_weights_can_be_made_to_sum_to_one():
    weights = nonnegative_fit(np.eye(3), np.array([0.9, 0.5, -1]), np.ones(3), sum_to_one=True)
    assert_allclose(weights, [0.7, 0.3, 0], atol=1e-6)
