import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from scipy.integrate import quad
from scipy.sparse import csr_array
from scipy.stats import multivariate_normal

from skdeconv import (
    gradient_loglik,
    hessian_loglik,
    isometric_logistic,
    isometric_logratio,
    loglik_multivariate,
)
from skdeconv.convolution._model.covariance import Diagonal, Full, LowRank
from skdeconv.convolution._model.likelihood import Objective, Signature

quick = settings(max_examples=25, deadline=None, derandomize=True, database=None)
seeds = st.integers(0, 2**32 - 1)


def differences(function, x, step=1e-6):
    return np.array(
        [(function(x + h) - function(x - h)) / (2 * step) for h in step * np.eye(len(x))]
    )


def identities(n_genes, n_types):
    return np.dstack([np.eye(n_genes)] * n_types)


def random_covariances(structure, random, n_types, n_genes):
    """A structure, and the same covariances as dense matrices."""
    specific = random.uniform(0.5, 2, (n_types, n_genes))
    dense = np.array([np.diag(row) for row in specific])
    if structure == "diagonal":
        return Diagonal(specific), dense
    loadings, owners = random.normal(size=(4, n_genes)), random.integers(n_types, size=4)
    for loading, owner in zip(loadings, owners, strict=True):
        dense[owner] += np.outer(loading, loading)
    return (Full(dense) if structure == "full" else LowRank(specific, loadings, owners)), dense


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
    Sigma = random_covariances("full", random, n_types, n_genes)[1].T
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


structures = pytest.mark.parametrize("structure", ["diagonal", "low_rank", "full"])


@structures
@pytest.mark.parametrize("n_genes", [5, 6])
def test_structures_agree_with_dense_algebra(structure, n_genes):
    random = np.random.default_rng(0)
    covariances, dense = random_covariances(structure, random, 3, n_genes)
    vector = random.normal(size=n_genes)
    assert_allclose(covariances.times(vector), dense @ vector)

    merge = np.zeros((2, n_genes))
    merge[0, [0, 3]] = merge[1, 2] = 1
    projected, expected = covariances.project(csr_array(merge)), merge @ dense @ merge.T
    assert_allclose(projected.variances, expected.diagonal(axis1=1, axis2=2))
    assert_allclose(
        projected.to_array(), projected.variances if structure == "diagonal" else expected
    )


def random_objective(structure, seed, fit_noise, n_genes=9):
    random = np.random.default_rng(seed)
    covariances, dense = random_covariances(structure, random, 3, n_genes)
    means = random.normal(3, 3, (3, n_genes))
    signature = Signature(means, covariances, random.random(means.shape) * fit_noise)
    y = random.normal(3, 3, n_genes)
    objective = Objective(signature, y, fit_scale=False, fit_noise=fit_noise)
    return objective, dense, random.uniform(0.1, 1, 7 if fit_noise else 3)


@structures
@quick
@given(seeds)
def test_the_exact_objective_is_the_public_likelihood(structure, seed):
    objective, dense, x = random_objective(structure, seed, fit_noise=False)
    data = objective.y, objective.signature.means.T, dense.T
    value, gradient = objective(x)
    assert_allclose(value, -loglik_multivariate(x, *data))
    assert_allclose(gradient, -gradient_loglik(x, *data))


@structures
@quick
@given(seeds)
def test_the_wide_gradient_matches_differences(structure, seed):
    objective, _, x = random_objective(structure, seed, fit_noise=True)
    assert_allclose(objective(x)[1], differences(objective.value, x), rtol=1e-5, atol=1e-6)


@structures
def test_the_wide_model_contains_the_exact_one(structure):
    exact, _, x = random_objective(structure, 0, fit_noise=False)
    wide = Objective(exact.signature, exact.y, fit_scale=False, fit_noise=True)
    assert_allclose(wide.value(np.r_[x, 1e-12, 1, 0, 1e-12]), exact.value(x), rtol=1e-6)


def test_the_wide_likelihood_is_a_density():
    signature = Signature(np.array([[5.0], [2.0]]), Diagonal(np.ones((2, 1))), np.ones((2, 1)))

    def density(u):
        objective = Objective(signature, np.sinh([u]), fit_scale=False, fit_noise=True)
        objective.floor = 0
        return np.exp(-objective.value(np.array([0.3, 0.7, 0.2, 1, 0.1, 0.3]))) * np.cosh(u)

    assert_allclose(quad(density, -30, 30, points=[0, 2], limit=200)[0], np.sqrt(2 * np.pi), 1e-6)
