"""The ELBO against closed forms and SciPy's densities, and its gradient against differences."""

from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from scipy import stats
from scipy.special import expit

from skdeconv.plnpca._model.counts import CountTable
from skdeconv.plnpca._model.elbo import data_elbo, elbo
from skdeconv.plnpca._model.families import rate
from skdeconv.plnpca._model.linalg import gram, inverse_root
from skdeconv.plnpca._model.parameters import Model, Rows
from skdeconv.plnpca._model.predictor import Predictor
from skdeconv.plnpca._model.priors import variance_terms
from skdeconv.plnpca._solver.curvature import measure_curvature
from skdeconv.plnpca._solver.rotation import regauge
from skdeconv.plnpca._solver.row_posteriors import solve_rows
from skdeconv.plnpca._solver.start import initial_parameters
from skdeconv.plnpca._solver.whitening import Whitening

MODELS = [
    Model(),
    Model(alpha=2.0),
    Model(dispersion=True),
    Model(zero_inflation=True),
    Model(dispersion=True, ceiling=True, alpha="auto"),
    Model(dispersion=True, ceiling=True, zero_inflation=True, alpha="auto"),
]
DESIGNS = {"rowwise": (2, 0), "vectorised": (0, 3), "both": (2, 1)}


def problem(model, d=2, e=1, seed=0, n=9, p=5, q=2):
    """A small table with gaps, offsets and weights, at a point that is no optimum."""
    rng = np.random.default_rng(seed)
    counts = np.where(rng.random((n, p)) < 0.25, np.nan, rng.poisson(rng.gamma(1, 4, (n, p))))
    offsets, weights = rng.normal(0, 0.3, (n, p)), rng.uniform(0.5, 2, n)
    table = CountTable(
        counts, offsets, rng.normal(size=(n, d)), rng.normal(size=(n, p, e)), weights
    )
    start = initial_parameters(table, model, q)
    parameters = replace(
        start,
        theta=rng.normal(0, 0.4, start.theta.shape),
        extra=rng.normal(0, 0.5, start.extra.shape),
        shared=rng.normal(0, 0.3, start.shared.shape),
        log_top_rates=np.ones(p),
    )
    precision = gram(rng.normal(size=(n, q, q))) + 3 * np.eye(q)
    return table, parameters, Rows.from_precision(rng.normal(size=(n, q)), precision, model)


def differences(function, x, step=1e-6):
    steps = step * np.eye(x.size).reshape(x.size, *x.shape)
    return np.reshape([(function(x + h) - function(x - h)) / (2 * step) for h in steps], x.shape)


@pytest.mark.parametrize("design", DESIGNS)
@pytest.mark.parametrize("model", MODELS)
def test_gradient_matches_finite_differences(model, design):
    table, parameters, rows = problem(model, *DESIGNS[design])
    gradient = elbo(table, parameters, rows)[1]
    for name in ["theta", "extra", "shared"]:
        expected = differences(
            lambda x, name=name: elbo(table, replace(parameters, **{name: x}), rows)[0],
            getattr(parameters, name),
        )
        assert_allclose(getattr(gradient, name), expected, rtol=1e-5, atol=1e-5)
    expected = differences(lambda x: elbo(table, parameters, replace(rows, mean=x))[0], rows.mean)
    assert_allclose(gradient.row_means, expected, rtol=1e-5, atol=1e-5)


@pytest.mark.parametrize("model", MODELS)
def test_whitened_gradient_matches_finite_differences(model):
    table, parameters, _ = problem(model)
    rows = solve_rows(table, parameters)
    whitening = Whitening(table, parameters, rows, measure_curvature(table, parameters, rows))
    x = np.full(whitening.size, 0.01)
    expected = differences(lambda x: elbo(table, *whitening.point(x))[0], x)
    assert_allclose(whitening.gradient(elbo(table, *whitening.point(x))[1]), expected, atol=1e-5)


@pytest.mark.parametrize("model", MODELS)
def test_a_certain_posterior_gives_scipys_log_probability(model):
    table, parameters, rows = problem(model)
    parameters = replace(
        parameters, covariance=0 * parameters.covariance, ceiling_variance=np.zeros(5)
    )
    rows = Rows.from_precision(rows.mean, 1e12 * rows.precision, model)
    predictor = np.hstack([table.design, rows.mean]) @ parameters.theta.T
    predictor += table.cell_design @ parameters.cell_coef
    mean, r = np.exp(table.offsets) * rate(predictor, parameters.ceiling), parameters.dispersion
    law = stats.nbinom(r, r / (r + mean)) if model.dispersion else stats.poisson(mean)
    probability = law.pmf(table.counts)
    if model.zero_inflation:
        present = expit(
            table.design @ parameters.presence_coef.T
            + table.cell_design @ parameters.cell_presence_coef
        )
        probability = present * probability + (1 - present) * (table.counts == 0)
    expected = table.weights @ (np.nansum(np.log(probability), axis=1) - rows.divergence)
    assert data_elbo(table, parameters, rows)[0] == pytest.approx(expected, rel=1e-9)


def test_predictor_moments_match_simulation():
    table, parameters, rows = problem(MODELS[-1], n=3)
    rng = np.random.default_rng(0)

    def draws(means, covariances):
        pairs = zip(means, covariances, strict=True)
        return np.stack([rng.multivariate_normal(*pair, 200_000) for pair in pairs], axis=1)

    theta = draws(parameters.theta, parameters.covariance)
    latent = draws(rows.mean, np.linalg.inv(rows.precision))
    predictor = table.design @ theta[..., :2].mT + latent @ theta[..., 2:].mT
    moments = Predictor(parameters).moments(table.block(slice(None)), rows)
    assert_allclose(moments.variance, predictor.var(axis=0), rtol=0.03)


@pytest.mark.parametrize("model", MODELS)
def test_solved_rows_are_a_maximum_in_mean_and_variance(model):
    table, parameters, _ = problem(model)
    rows = solve_rows(table, parameters)

    def value(precision):
        symmetric = Rows.from_precision(rows.mean, (precision + precision.mT) / 2, model)
        return data_elbo(table, parameters, symmetric)[0]

    assert_allclose(data_elbo(table, parameters, rows)[1].row_means, 0, atol=1e-3)
    assert_allclose(differences(value, rows.precision), 0, atol=1e-4)


@pytest.mark.parametrize("model", MODELS)
def test_the_gauge_move_keeps_the_predictors_and_raises_the_elbo(model):
    table, parameters, _ = problem(model, n=40)
    rows, block = solve_rows(table, parameters), table.block(slice(None))
    means = Predictor(parameters).moments(block, rows).mean
    before = elbo(table, parameters, rows)[0] + variance_terms(parameters)
    moved = regauge(table, parameters, rows, 1e-8)
    assert_allclose(Predictor(moved).moments(block, rows).mean, means, atol=1e-10)
    assert elbo(table, moved, rows)[0] + variance_terms(moved) > before


@settings(derandomize=True, max_examples=30, deadline=None)
@given(size=st.integers(1, 30), seed=st.integers(0, 99))
def test_inverse_root_inverts_and_flags_only_the_indefinite(size, seed):
    matrices = gram(np.random.default_rng(seed).normal(size=(3, size + 2, size)))
    matrices[0, -1, -1] = -1
    root = inverse_root(matrices)
    assert np.isnan(root[0]).any()
    assert_allclose(gram(root[1:]), np.linalg.inv(matrices[1:]), rtol=1e-6, atol=1e-9)
