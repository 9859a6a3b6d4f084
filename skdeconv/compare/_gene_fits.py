"""Weighted regressions of many genes on the samples' proportions, all at once.

Gene g of sample i has the mean m = Σ_j p_ij μ_jg. A change in type j adds β x_i p_ij μ_jg, for the
group x, and a change in all types adds β x_i m. These are the J + 1 *candidates*. A value y enters
as m (1 + log(y / m)), so β is a log fold change, and a few high samples cannot swamp a gene.
"""

from typing import NamedTuple

import numpy as np

from .._core.types import Array

# The variance of a sample's technical noise, over that of a type's expression between donors.
_TECHNICAL = 0.15
# The deviation of a type's log expression in the cohort from that in the reference.
_REFERENCE_ERROR = 1.0
# This share of a gene's typical value is added before logs, so that zeros are no outliers.
_PSEUDO_COUNT = 0.3
# The prior of β is an even mixture of normals with these deviations. 1 is a threefold change.
_CHANGES = np.array([0.5, 1, 2])


class Evidence(NamedTuple):
    """One row a gene, and one column a candidate, with the change in all types last."""

    changes: Array  # the least-squares β
    precisions: Array  # its inverse variance
    df: Array  # (n_genes, 1): the residuals' degrees of freedom

    @property
    def squares(self) -> Array:
        """The squared t statistics."""
        return self.changes**2 * self.precisions

    @property
    def log_odds(self) -> Array:
        """The log Bayes factors against no change, which widens t's density by 1 + k."""
        k, ratios = np.multiply.outer(_CHANGES**2, self.precisions), self.squares / self.df
        odds = (self.df + 1) * (np.log1p(ratios) - np.log1p(ratios / (1 + k))) - np.log1p(k)
        return np.logaddexp.reduce(odds / 2) - np.log(len(k))

    @property
    def shrunk_changes(self) -> Array:
        """The posterior mean of β if it is not zero, under the middle prior."""
        return self.changes * self.precisions / (self.precisions + np.median(_CHANGES) ** -2)


class GeneFits:
    """Genes regressed on the proportions and the covariates, without the group.

    ``values`` (n_samples, n_genes) and ``profiles`` (n_types, n_genes) are from ``linearised``.
    """

    def __init__(self, values: Array, shares: Array, profiles: Array, covariates: Array) -> None:
        self.shares, self.profiles, self.covariates = shares, profiles, covariates
        measured, values = ~np.isnan(values), np.nan_to_num(values)
        means, self.weights = _means_and_weights(measured, shares, profiles)
        # A covariate scales a gene in all types, so its regressor is its product with the mean.
        self.by_mean = self.weights * means

        cross = _products(self.by_mean, covariates, shares)
        last_rows = np.dstack([cross, _products(self.by_mean * means, covariates, covariates)])
        self.inverse = _inverse(np.hstack([self._products_with_design(shares), last_rows]))
        totals = np.hstack(
            [(self.weights * values).T @ shares, (self.by_mean * values).T @ covariates]
        )
        fit = np.einsum("gkl,gl->kg", self.inverse, totals)
        residuals = (
            values - shares @ fit[: len(profiles)] - means * (covariates @ fit[len(profiles) :])
        )
        self.weighted_residuals = self.weights * residuals
        self.squares = np.einsum("ig,ig->g", self.weighted_residuals, residuals)[:, None]
        n_terms = np.linalg.matrix_rank(shares) + covariates.shape[1] + 1
        self.df = measured.sum(axis=0)[:, None] - n_terms

    def evidence(self, group: Array) -> Evidence:
        """What adding each candidate to the regression shows."""
        terms, profiles = group[:, None] * self.shares, self.profiles.T
        cross = self._products_with_design(terms)
        # The candidates' sums of squares q, with the design projected out, and their scores s.
        left = _products(self.weights, terms, terms) - cross @ self.inverse @ cross.mT
        in_all = np.einsum("gj,gjk,gk->g", profiles, left, profiles)
        q = np.column_stack([profiles**2 * np.einsum("gjj->gj", left), in_all])
        q = np.maximum(q, 0) + 1e-10 * len(group)
        scores = profiles * (self.weighted_residuals.T @ terms)
        s = np.column_stack([scores, scores.sum(axis=1)])

        # Rounding is the least noise, so that a gene which is fitted exactly shows no change.
        noise = (np.maximum(self.squares - s**2 / q, 0) + 1e-10 * len(group)) / self.df
        return Evidence(s / q, q / noise, self.df)

    def _products_with_design(self, terms: Array) -> Array:
        with_shares = _products(self.weights, terms, self.shares)
        return np.dstack([with_shares, _products(self.by_mean, terms, self.covariates)])


def linearised(values: Array, shares: Array, profiles: Array) -> tuple[Array, Array]:
    """The values as they enter the regressions, and the profiles moved toward them.

    The move is one step of ridge regression on the profiles' logs. Gaps stay NaN.
    """
    measured = ~np.isnan(values)
    means, weights = _means_and_weights(measured, shares, profiles)
    residuals = np.nan_to_num(means * _log_ratios(values, means))
    noise = (weights * residuals**2).sum(axis=0) / measured.sum(axis=0) + 1e-10
    penalties = (noise / (_REFERENCE_ERROR * profiles) ** 2).T[:, None] * np.eye(len(profiles))
    scores = (weights * residuals).T @ shares
    steps = np.linalg.solve(_products(weights, shares, shares) + penalties, scores[..., None])
    # A linear step holds only so far.
    profiles = profiles * np.exp(np.clip(steps[..., 0].T / profiles, -2, 2))
    means = shares @ profiles
    return means * (1 + _log_ratios(values, means)), profiles


def _log_ratios(values: Array, means: Array) -> Array:
    """Centred for each gene, and with a slope of one at its typical ratio."""
    ratios = values / means
    typical = np.exp(np.nanmean(np.log(np.where(ratios > 0, ratios, np.nan)), axis=0))
    logs = (1 + _PSEUDO_COUNT) * np.log(ratios / typical + _PSEUDO_COUNT)
    return logs - np.nanmean(logs, axis=0)


def _means_and_weights(measured: Array, shares: Array, profiles: Array) -> tuple[Array, Array]:
    means = shares @ profiles
    return means, measured / (shares**2 @ profiles**2 + _TECHNICAL * means**2)


def _products(weights: Array, left: Array, right: Array) -> Array:
    """Each gene's ``left.T @ diag(weights) @ right``, in one product of matrices."""
    pairs = (left[:, :, None] * right[:, None]).reshape(len(left), -1)
    return (weights.T @ pairs).reshape(weights.shape[1], left.shape[1], right.shape[1])


def _inverse(matrices: Array) -> Array:
    """With a ridge that matters only for a type that no sample has."""
    ridges = 1e-12 * np.einsum("gkk->g", matrices)[:, None, None] * np.eye(matrices.shape[1])
    return np.linalg.inv(matrices + ridges)
