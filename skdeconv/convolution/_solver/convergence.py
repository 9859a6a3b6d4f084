"""When a fit is done. Distances are in standard errors, for one sample or a stack."""

from dataclasses import dataclass

import numpy as np

from ..._core.types import Array
from .._model.likelihood import Evaluation, Objective
from .._model.stacks import diagonal, dot, total

EVALS_PER_ROUND = 20
# Keeps the proportions defined where no mixture resembles the sample.
LEAST_TOTAL = 1e-4


@dataclass(frozen=True)
class Settings:
    """What to fit, and how hard to try."""

    fit_scale: bool
    fit_noise: bool
    tol: float
    max_evals: int


def ridged_information(point: Evaluation) -> Array:
    """Fisher's information, plus enough to keep steps finite along flat directions."""
    information, n_types = point.information(), point.amounts.shape[-1]
    own = diagonal(information)
    ridge = np.where(own > 0, 1e-3 * own, 1.0)
    ridge[..., :n_types] = 1e-12 * own[..., :n_types] + total(point.amounts) ** -2
    # A parameter pressed hard against its bound gets a smaller unit, for SLSQP's sake.
    ridge += (point.gradient / point.dispersion) ** 2 / (100 * point.n_genes)
    return information + np.eye(ridge.shape[-1]) * ridge


def largest_error(amounts: Array, covariance: Array) -> Array:
    """The largest standard error of an amount, as a share of their sum."""
    variances = diagonal(covariance)[..., : amounts.shape[-1]]
    return np.sqrt(variances.max(axis=-1, keepdims=True)) / total(amounts)


def kkt_tolerance(tol: float, amounts: Array, covariance: Array) -> Array:
    """The Karush-Kuhn-Tucker residual that leaves the proportions within ``tol``."""
    # Rounding hides a gain much below 1e-6 standard errors.
    return np.clip(tol / (largest_error(amounts, covariance) + 1e-300), 2e-6, 0.02)


def is_local(objective: Objective, move: Array, information: Array) -> Array:
    """Whether the information at a round's start still gives fair units at its end."""
    return dot(move @ information, move) < 4 * objective.n_genes


def has_many_genes(n_genes: Array | int, n_types: int) -> Array:
    """Whether the means can pin the amounts down, and so rule out rival optima."""
    return np.greater(n_genes, 5 * n_types)
