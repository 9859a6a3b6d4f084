"""Each step of a round against finite differences of the ELBO."""

from dataclasses import replace

import numpy as np
import pytest
from numpy.testing import assert_allclose

from skdeconv.plnpca._model.elbo import fixed_terms, row_elbos, row_prior
from skdeconv.plnpca._model.parameters import COLUMN_PARTS, SHARED_PARTS
from skdeconv.plnpca._model.priors import log_prior, unmoved_terms
from skdeconv.plnpca._solver.curvature import Curvature, Pace
from skdeconv.plnpca._solver.factor_round import FactorRound
from skdeconv.plnpca._solver.rotation import realign
from skdeconv.plnpca._solver.rounds import Fit, StoppingRule, maximize
from skdeconv.plnpca._solver.row_posteriors import solve_rows
from skdeconv.plnpca._solver.site_round import SiteRound

DESIGNS = {"rowwise": {"d": 2, "e": 0}, "vectorised": {"d": 0, "e": 3}, "both": {"d": 2, "e": 1}}


def elbo(table, parameters, rows):
    of_rows = row_elbos(table.block(slice(None)), row_prior(parameters), rows)[0]
    return table.weights @ of_rows + log_prior(parameters)[0] + unmoved_terms(parameters)


@pytest.mark.parametrize("design", DESIGNS)
def test_nlopt_gets_the_gradient_of_the_value_that_it_gets(problem, differences, design):
    table, parameters, _ = problem(**DESIGNS[design])
    kind = SiteRound if parameters.model.timeline else FactorRound
    climb = kind(table, parameters, solve_rows(table, parameters), Pace())
    x = np.random.default_rng(0).normal(0, 0.1, climb.size)
    assert_allclose(climb.loss(x)[1], differences(lambda x: climb.loss(x)[0], x), atol=1e-5)


def test_solved_rows_are_a_maximum_in_mean_and_variance(problem, differences, model):
    table, parameters, _ = problem()
    rows = solve_rows(table, parameters, tolerance=1e-12)
    slope = differences(lambda x: elbo(table, parameters, rows._replace(mean=x)), rows.mean)
    assert_allclose(slope, 0, atol=1e-3)
    if not model.timeline:  # a cell's precision is held positive, and may rest at that bound
        slope = differences(
            lambda x: elbo(table, parameters, rows._replace(precision=(x + x.mT) / 2)),
            rows.precision,
        )
        assert_allclose(slope, 0, atol=1e-4)


def test_the_rounds_end_where_the_true_elbo_is_flat(problem, differences, model):
    if model.timeline and model.zero_inflation:
        pytest.skip("Zeros ask for a negative precision, so the rounds end a little short.")
    table, parameters, _ = problem(n=60, q=1 if model.timeline else 2)
    if not model.timeline:  # attendance is held to the mean loading, which a gradient does not see
        even = parameters.attendance._replace(low=0.5, high=0.5, centre=0.5, effect=np.zeros(2))
        parameters = replace(parameters, attendance=even)
    fit = Fit(parameters, solve_rows(table, parameters))
    maximize(table, fit, StoppingRule(ftol_rel=0, ftol_abs=1e-8, max_rounds=400))
    if not model.timeline:  # Laplace's method is no bound, and may fall as the curvature settles
        assert (np.diff(fit.elbo_path[5:]) > -1e-6).mean() > 0.95
    constant = table.weights @ fixed_terms(table.block(slice(None)))
    assert fit.elbo_path[-1] == pytest.approx(elbo(table, fit.parameters, fit.rows) + constant)
    for name in COLUMN_PARTS + SHARED_PARTS:
        slope = differences(
            lambda x, name=name: elbo(table, replace(fit.parameters, **{name: x}), fit.rows),
            getattr(fit.parameters, name),
        )
        assert_allclose(slope, 0, atol=0.01, err_msg=name)


def test_a_turn_of_the_frame_keeps_the_predictors_and_raises_the_elbo(problem, model):
    if model.timeline:
        pytest.skip("Sites follow the columns, and have no frame to turn.")
    table, parameters, _ = problem(n=40)
    parameters = replace(parameters, attendance=parameters.attendance._replace(effect=np.zeros(2)))
    curvature = Curvature(table, parameters, solve_rows(table, parameters), Pace())
    parameters, rows, block = curvature.parameters, curvature.rows, table.block(slice(None))
    means, before = row_prior(parameters).believe(block, rows).mean, elbo(table, parameters, rows)
    spread = np.tensordot(table.weights, row_prior(parameters).believe(block, rows).covariance, 1)
    turned, spread = realign(table, parameters, rows, spread, 1e-8)
    covariances = row_prior(turned).believe(block, rows).covariance
    if model.bayesian:
        assert_allclose(spread, np.tensordot(table.weights, covariances, 1), atol=1e-10)
    assert_allclose(row_prior(turned).believe(block, rows).mean, means, atol=1e-10)
    assert elbo(table, turned, rows) > before
