import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from scipy.stats import multivariate_normal

from skdeconv import (
    gradient_loglik,
    hessian_loglik,
    isometric_logistic,
    isometric_logratio,
    loglik_multivariate,
)

quick = settings(max_examples=60, deadline=None, derandomize=True, database=None)


seeds = st.integers(0, 2**32 - 1)


def differences(function, x, step=1e-6):
    return np.array(
        [(function(x + h) - function(x - h)) / (2 * step) for h in step * np.eye(len(x))]
    )


def identities(n_genes, n_types):
    return np.dstack([np.eye(n_genes)] * n_types)


def test_known_value():
    means = np.array([[20, 22], [22, 20]])
    y = means @ [0.6, 0.4]
    for column in (y, y[:, None]):
        value = loglik_multivariate([0.6, 0.4], column, means, identities(2, 2))
        assert value == pytest.approx(0.6539265, abs=1e-7)


def test_known_hessian():
    means = np.array([[2, 1], [1, 2], [1, 1.2]])
    hessian = hessian_loglik([0.2, 0.3], means @ [0.5, 0.5], means, identities(3, 2))
    assert_allclose(hessian, [[-208.8794, -342.2303], [-342.2303, -391.7123]], atol=1e-4)


@quick
@given(seeds, st.integers(1, 7), st.integers(2, 4))
def test_value_and_derivatives_anywhere(seed, n_genes, n_types):
    random = np.random.default_rng(seed)
    roots = random.normal(size=(n_types, n_genes, n_genes))
    Sigma = (roots @ roots.mT + np.eye(n_genes)).T
    means, y = random.normal(size=(n_genes, n_types)), random.normal(size=n_genes)
    p = random.uniform(0.3, 1.5, n_types) * random.choice([-1, 1], n_types)
    data = y, means, Sigma

    density = multivariate_normal(means @ p, Sigma @ p**2).logpdf(y)
    assert_allclose(loglik_multivariate(p, *data), density + n_genes / 2 * np.log(2 * np.pi))
    slopes = differences(lambda q: loglik_multivariate(q, *data), p)
    assert_allclose(gradient_loglik(p, *data), slopes, rtol=1e-5, atol=1e-6)
    curvatures = differences(lambda q: gradient_loglik(q, *data), p)
    assert_allclose(hessian_loglik(p, *data), curvatures, rtol=1e-5, atol=1e-6)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"mean_signature_matrix": np.ones((2, 3))}, "2 genes .rows. and 3 types"),
        ({"Sigma": np.ones((2, 3, 3))}, r"Sigma has shape \(2, 3, 3\)"),
        ({"y": [1, np.nan, 1]}, "y must be finite"),
        ({"p": [0, 0]}, "not positive definite"),
        ({"Sigma": np.dstack([np.tri(3)] * 2)}, "symmetric"),
    ],
)
def test_bad_arguments_are_named(change, message):
    good = {"p": [0.5, 0.5], "y": np.ones(3), "mean_signature_matrix": np.ones((3, 2))}
    with pytest.raises(ValueError, match=message):
        loglik_multivariate(**good | {"Sigma": identities(3, 2)} | change)


@quick
@given(seeds, st.integers(2, 8))
def test_the_chart_is_an_isometry_with_an_inverse(seed, n_types):
    p = np.random.default_rng(seed).dirichlet(np.ones(n_types), 3)
    z = isometric_logratio(p)
    centred = np.log(p) - np.log(p).mean(axis=1, keepdims=True)
    assert_allclose(z @ z.T, centred @ centred.T, atol=1e-9)
    assert_allclose(isometric_logistic(z), p)


def test_the_chart_at_its_edges():
    assert_allclose(isometric_logistic([1e4]), [1, 0])
    with pytest.raises(ValueError, match="boundary"):
        isometric_logratio([0, 1])
