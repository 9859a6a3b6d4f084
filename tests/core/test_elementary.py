"""The kernels' polynomials against NumPy and SciPy."""

import math

import numba
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.special import expit

from skdeconv._core.elementary import exp, log1p, log_rising_ratio, softplus

many = settings(derandomize=True, max_examples=300, deadline=None)


@numba.njit
def evaluate(x, y):
    """The functions exist only inside a kernel."""
    return exp(x), log1p(y), softplus(x), log_rising_ratio(y, exp(x))


@many
@given(x=st.floats(-700, 700), log_y=st.floats(-300, 300))
def test_exp_log1p_and_softplus_keep_their_digits(x, log_y):
    y = math.exp(log_y)
    exponential, logarithm, soft, _ = evaluate(x, y)
    assert exponential == pytest.approx(math.exp(x), rel=1e-12, abs=0)
    assert logarithm == pytest.approx(math.log1p(y), rel=1e-13, abs=0)
    assert soft == pytest.approx((np.logaddexp(0, x), expit(x)), rel=1e-12, abs=0)


@many
@given(log_r=st.floats(-10, 50), count=st.integers(0, 2000))
def test_the_rising_factorial_is_the_product_of_its_terms(log_r, count):
    ratios = np.arange(count) / math.exp(log_r)
    expected = np.log1p(ratios).sum(), -(ratios / (1 + ratios)).sum()
    assert evaluate(log_r, float(count))[3] == pytest.approx(expected, rel=1e-10, abs=1e-9)
