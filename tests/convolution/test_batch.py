from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from scipy.optimize import minimize

from skdeconv import ConvolutionDeconvolver, Reference
from skdeconv.convolution._model.likelihood import Objective
from skdeconv.convolution._solver import batch
from skdeconv.convolution._solver.slsqp import solve
from skdeconv.datasets import make_convolution

structures = pytest.mark.parametrize("covariance", ["diagonal", "low_rank"])


def problem(covariance, seed=0, noise=0.3, gaps=0.2):
    """A fitted model and ten samples, some with absent types and half with their own gaps."""
    data = make_convolution(10, 60, 4, platform_noise=noise, concentration=0.3, random_state=seed)
    data.bulk[::2][np.random.default_rng(seed).random((5, 60)) < gaps] = np.nan
    return ConvolutionDeconvolver(covariance=covariance).fit(data.cells, data.labels), data.bulk


def alone(signature, y):
    """One sample's objective, on a reference without the genes that it lacks."""
    genes = np.flatnonzero(~np.isnan(y))
    return Objective(signature.take(genes), y[genes], fit_scale=True, fit_noise=True)


@structures
def test_a_stack_with_gaps_evaluates_as_its_samples_do_alone(covariance):
    model, bulk = problem(covariance)
    signature = model._model.signature
    stack = Objective(signature, bulk[:, None], fit_scale=True, fit_noise=True)
    x, other = np.random.default_rng(0).uniform(0.1, 0.6, (2, 10, 1, 8))
    point = stack.evaluate(x)
    changes, information = point.value - stack.evaluate(other).value, point.information()
    for i, y in enumerate(bulk):
        objective = alone(signature, y)
        assert_allclose(changes[i], objective.value(x[i, 0]) - objective.value(other[i, 0]))
        assert_allclose(point.gradient[i, 0], objective.at(x[i, 0]).gradient)
        assert_allclose(information[i], objective.at(x[i, 0]).information())


@structures
@settings(max_examples=8, deadline=None, derandomize=True, database=None)
@given(seed=st.integers(0, 2**32 - 1), noise=st.sampled_from([0, 0.3, 1]))
def test_reaches_the_optima_that_nlopt_does(covariance, seed, noise):
    model, bulk = problem(covariance, seed, noise)
    signature, options = model._model.signature, model._model.settings
    for y, x in zip(bulk, batch.solve_together(signature, bulk, options), strict=True):
        objective = alone(signature, y)
        peer = solve(objective, replace(options, tol=1e-7))
        assert objective.value(x) == pytest.approx(peer.value, abs=1e-3)
        assert_allclose(x[:4], peer.x[:4], atol=3e-4)


@structures
def test_scipy_cannot_improve_on_an_optimum_or_leave_its_zeros(covariance):
    model, bulk = problem(covariance)
    optima = batch.solve_together(model._model.signature, bulk, model._model.settings)
    assert (optima[:, :4] == 0).any()
    for y, x in zip(bulk, optima, strict=True):
        objective = alone(model._model.signature, y)
        bounds = np.column_stack([objective.lower, objective.upper])
        peer = minimize(objective.value, x, bounds=bounds, tol=1e-13)
        assert peer.fun > objective.value(x) - 1e-4
        assert_array_equal(peer.x[:4] == 0, x[:4] == 0)


@structures
def test_no_bit_depends_on_how_the_samples_are_stacked(covariance, monkeypatch):
    model, bulk = problem(covariance)
    expected = model.predict(bulk)
    assert_array_equal(model.predict(np.asfortranarray(bulk[::-1])), expected[::-1])
    for n_samples in (1, 3):
        monkeypatch.setattr(batch, "_STACK_VALUES", 60 * n_samples)
        assert_array_equal(model.predict(bulk), expected)


def test_nlopt_takes_the_samples_that_a_stack_leaves(monkeypatch):
    model, bulk = problem("diagonal")
    expected = model.predict(bulk)
    monkeypatch.setattr(batch, "_ROUNDS", 1)
    monkeypatch.setattr(batch, "EVALS_PER_ROUND", 6)
    left = np.isnan(batch.solve_together(model._model.signature, bulk, model._model.settings))
    assert 0 < left[:, 0].sum() < len(bulk)
    assert_allclose(model.predict(bulk), expected, atol=3e-4)
    assert model.diagnose(bulk).converged.all()


def test_a_sample_with_few_genes_gets_the_search_from_several_starts():
    data = make_convolution(2, 30, 3, correlation=0, random_state=0)
    model = ConvolutionDeconvolver(data.reference).fit()
    data.bulk[0, 12:] = np.nan
    few = Reference(data.reference.means[:, :12], data.reference.variances[:, :12])
    expected = ConvolutionDeconvolver(few).fit().predict(data.bulk[:1, :12])
    assert_array_equal(model.predict(data.bulk)[:1], expected)
