"""The predictors' moments and the rows' divergences against full Gaussians."""

import numpy as np
from numpy.testing import assert_allclose
from scipy.linalg import block_diag

from skdeconv.plnpca._model.predictor import Predictor


def posterior_and_prior(parameters, rows, i):
    """The covariances of one row's factors and, after them, its path."""
    model, precision = parameters.model, rows.precision[i]
    factors = np.linalg.inv(precision if model.bayesian else np.diag(np.diag(precision)))
    if not model.timeline:
        return factors, np.eye(parameters.q)
    prior, cells = (
        model.timeline.covariance(*parameters.log_process),
        np.diag(rows.path_precision[i]),
    )
    given_factors = np.linalg.inv(np.linalg.inv(prior) + cells)
    mixing = np.vstack([np.eye(parameters.q), -given_factors @ cells @ parameters.loadings])
    posterior = mixing @ factors @ mixing.T + block_diag(0 * factors, given_factors)
    return posterior, block_diag(np.eye(parameters.q), prior)


def test_the_moments_match_simulation(problem):
    table, parameters, rows = problem(n=2)
    belief, rng = (
        Predictor(parameters).believe(table.block(slice(None)), rows),
        np.random.default_rng(0),
    )
    noise = rng.normal(size=(100_000, *parameters.theta.shape))
    theta = parameters.theta + noise * np.sqrt(parameters.theta_covariance.diagonal(0, 1, 2))
    for i in range(2):
        covariance = posterior_and_prior(parameters, rows, i)[0]
        latent = rng.multivariate_normal(np.r_[rows.mean[i], rows.path[i]], covariance, len(theta))
        predictor = theta[..., :2] @ table.design[i] + (theta[..., 2:] * latent[:, None, :2]).sum(2)
        predictor += table.cell_design[i] @ parameters.cell_coef
        predictor += latent[:, 2:] if parameters.model.timeline else 0
        assert_allclose(belief.mean[i], predictor.mean(axis=0), atol=0.015)
        assert_allclose(belief.variance[i], predictor.var(axis=0), rtol=0.03)


def test_the_divergence_is_that_of_two_full_gaussians(problem):
    table, parameters, rows = problem()
    block = table.block(slice(None))
    centred = np.hstack([rows.mean - parameters.attendance.prior_mean(block), rows.path])
    for i, found in enumerate(Predictor(parameters).believe(block, rows).divergence):
        posterior, prior = posterior_and_prior(parameters, rows, i)
        ratio = np.linalg.solve(prior, posterior)
        spread = np.trace(ratio) - len(ratio) - np.linalg.slogdet(ratio)[1]
        assert_allclose(found, (centred[i] @ np.linalg.solve(prior, centred[i]) + spread) / 2)
