"""The columns' joint posterior against dense Gaussian algebra."""

from dataclasses import replace

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy.linalg import block_diag
from scipy.stats import invgamma, multivariate_normal

from skdeconv.plnpca._model.elbo import row_prior
from skdeconv.plnpca._model.parameters import LINEAR_PARTS


@pytest.fixture(autouse=True)
def only_with_times(model):
    if not model.timeline:
        pytest.skip("Columns without times are pooled.")


def test_the_information_and_the_error_variance_are_those_of_one_large_gaussian(problem):
    table, parameters, rows = problem(n=6, q=1)
    block, sites = table.block(slice(None)), row_prior(parameters)
    belief, size = sites.believe(block, rows), len(parameters.coefficients)

    def predictors(coefficients):
        """With the sites' own parts held."""
        moved = row_prior(replace(parameters, **parameters.split(coefficients, LINEAR_PARTS)))
        own = rows.mean @ parameters.loadings
        return (moved.prior_mean(block) + own @ moved.parameters.loadings.T).ravel()

    centre = parameters.coefficients
    slopes = (
        np.transpose([predictors(centre + h) - predictors(centre - h) for h in np.eye(size)]) / 2
    )
    noise = np.diag(1 / rows.precision.ravel())
    own = (
        sites.process.lasting_covariance
        + belief.smoother.scales[:, None] * sites.process.path_covariance
    )
    weight = np.linalg.inv(block_diag(*own) + noise)
    expected = slopes.T @ weight @ slopes
    scatter = weight.reshape(6, 5, 6, 5).sum(axis=2) @ parameters.loadings[:, 0]
    expected[10:15, 10:15] += scatter.T @ scatter
    assert_allclose(belief.information(np.ones(6)), expected, atol=1e-9)

    prior = replace(parameters.times, information=expected)
    left = noise @ weight @ slopes
    variance = np.diag(left @ np.linalg.inv(expected + prior.precision) @ left.T)
    belief = row_prior(replace(parameters, time_prior=prior)).believe(block, rows)
    assert_allclose(belief.error_variance.ravel(), variance, rtol=1e-6)


def test_the_learnt_variances_maximise_the_evidence_times_their_prior(problem, differences):
    prior, rng = problem()[1].times, np.random.default_rng(0)
    size, kernels = len(prior.information), prior.kernels
    seen, noise = rng.normal(0, 0.5, size), np.diag(rng.uniform(0.01, 0.1, size))

    def evidence(logs):
        variances, halves = np.exp(logs), kernels.degrees / 2
        covariance = np.linalg.inv(replace(prior, variances=variances).precision) + noise
        of_logs = invgamma.logpdf(variances, halves, scale=halves * kernels.typical) + logs
        return multivariate_normal.logpdf(seen, cov=covariance) + of_logs.sum()

    def objective(prior):
        mode = prior.root @ prior.root.T @ prior.information @ seen
        misfit = (seen - mode) @ prior.information @ (seen - mode) + mode @ prior.precision @ mode
        return prior.constant - misfit / 2

    first = learnt = replace(prior, information=np.linalg.inv(noise))
    for _ in range(60):
        learnt = learnt.learn(first.information, seen, np.zeros(size))
    assert_allclose(differences(evidence, np.log(learnt.variances), 1e-3), 0, atol=2e-3)
    gain = evidence(np.log(learnt.variances)) - evidence(np.log(first.variances))
    assert objective(learnt) - objective(first) == pytest.approx(gain, abs=1e-4)
