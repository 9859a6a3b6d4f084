"""The predictors' moments and the rows' divergences against full Gaussians."""

import numpy as np
from numpy.testing import assert_allclose

from skdeconv.plnpca._model.elbo import row_prior


def latent_law(predictor, block, rows, i):
    """One row's latent variables: their loadings, prior mean, posterior mean and covariance."""
    parameters, precision = predictor.parameters, rows.precision[i]
    centre = predictor.prior_factors(block)[i]
    if not parameters.model.timeline:
        shaping = precision if parameters.model.bayesian else np.diag(np.diag(precision))
        return parameters.loadings, centre, rows.mean[i], np.linalg.inv(shaping)
    path = (
        predictor.process.smoother(block, rows.precision).scales[i]
        * predictor.process.path_covariance
    )
    rest = predictor.process.lasting_covariance + path - parameters.loadings @ parameters.loadings.T
    variances, axes = np.linalg.eigh(rest)
    loadings = np.hstack([parameters.loadings, axes * np.sqrt(np.abs(variances))])
    centre = np.pad(centre, (0, len(rest)))
    covariance = np.linalg.inv(np.eye(len(centre)) + loadings.T * precision @ loadings)
    return loadings, centre, centre + rows.mean[i] @ loadings, covariance


def test_the_moments_match_simulation(problem):
    table, parameters, rows = problem(n=2)
    predictor, block, rng = (
        row_prior(parameters),
        table.block(slice(None)),
        np.random.default_rng(0),
    )
    belief, noise = (
        predictor.believe(block, rows),
        rng.normal(size=(50_000, *parameters.theta.shape)),
    )
    errors = noise * np.sqrt(parameters.theta_covariance.diagonal(0, 1, 2))
    for i in range(2):
        loadings, _, mean, covariance = latent_law(predictor, block, rows, i)
        latent = rng.multivariate_normal(mean, covariance, len(errors))
        drawn = (parameters.coef + errors[..., :2]) @ table.design[i] + latent @ loadings.T
        drawn += (errors[..., 2:] * latent[:, None, :2]).sum(axis=2)
        drawn += table.cell_design[i] @ parameters.cell_coef
        assert_allclose(belief.mean[i], drawn.mean(axis=0), atol=0.015)
        assert_allclose(belief.variance[i], drawn.var(axis=0), rtol=0.03)
        assert_allclose(belief.covariance[i], covariance[:2, :2], atol=1e-10)


def test_the_divergence_is_that_of_two_full_gaussians(problem):
    table, parameters, rows = problem()
    predictor, block = row_prior(parameters), table.block(slice(None))
    for i, found in enumerate(predictor.believe(block, rows).divergence):
        _, centre, mean, covariance = latent_law(predictor, block, rows, i)
        spread = np.trace(covariance) - len(mean) - np.linalg.slogdet(covariance)[1]
        assert_allclose(found, (np.square(mean - centre).sum() + spread) / 2)
