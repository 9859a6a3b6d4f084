"""The methods that the deconvolution benchmarks run beside ours. Signatures are genes by types."""

import numpy as np
from scipy.linalg import cho_factor, cho_solve, lapack
from scipy.optimize import minimize, nnls
from sklearn.svm import NuSVR


def least_squares(signature, samples):
    return np.array([nnls(signature, y)[0] for y in samples])


def nu_svr(signature, samples):
    """Linear nu-SVR on standardised values, keeping the best fit of three values of nu."""
    signature = (signature - signature.mean()) / signature.std()
    best = []
    for y in samples:
        y = (y - y.mean()) / y.std()
        fits = [NuSVR(nu=nu, kernel="linear").fit(signature, y) for nu in (0.25, 0.5, 0.75)]
        weights = [np.maximum(fit.coef_[0], 1e-12) for fit in fits]
        best.append(min(weights, key=lambda w: np.linalg.norm(signature @ w / w.sum() - y)))
    return np.array(best)


def poisson_fit(signature, counts):
    """Poisson maximum likelihood, by expectation-maximisation."""
    amounts = np.ones((len(counts), signature.shape[1]))
    for _ in range(500):
        amounts *= (counts / (amounts @ signature.T + 1e-12)) @ signature / signature.sum(axis=0)
    return amounts


def plain_markers(reference, n_rows, n_markers=50):
    """Each type's best genes by the smallest pairwise Welch statistic, with a CV floor of 15%."""
    sizes = reference.cell_sizes[:, None]
    means = reference.means / sizes
    errors = reference.variances / sizes**2 / n_rows[:, None] + (0.15 * means) ** 2
    welch = (means[:, None] - means) / np.sqrt(errors[:, None] + errors)
    welch[range(len(means)), range(len(means))] = np.inf
    return np.unique(np.argsort(-welch.min(axis=1))[:, :n_markers])


def scipy_slsqp(y, means, covariances):
    """The exact model from the uniform start; value and gradient share one Cholesky factor."""
    n_types, n_genes = means.shape
    flat = covariances.reshape(n_types, -1)

    def objective(p):
        factor = cho_factor((p**2 @ flat).reshape(n_genes, -1), lower=True, check_finite=False)
        residual = y - p @ means
        pull = cho_solve(factor, residual, check_finite=False)
        inverse = np.tril(lapack.dpotri(factor[0], lower=True)[0])
        excess = inverse + np.tril(inverse, -1).T - np.outer(pull, pull)
        value = np.log(factor[0].diagonal()).sum() + residual @ pull / 2
        return value, p * (flat @ excess.ravel()) - means @ pull

    return minimize(
        objective,
        np.full(n_types, 1 / n_types),
        jac=True,
        method="SLSQP",
        bounds=[(0, 1)] * n_types,
        constraints={"type": "eq", "fun": lambda p: p.sum() - 1, "jac": np.ones_like},
    ).x
