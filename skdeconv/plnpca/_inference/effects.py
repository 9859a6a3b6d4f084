"""Restates a fit in the user's terms: their covariates' units, and principal axes."""

from typing import NamedTuple

import numpy as np
from sklearn.utils.extmath import svd_flip

from ..._core.types import Array
from .._inputs.layout import Layout
from .._model.linalg import diagonals
from .._model.parameters import Parameters
from .uncertainty import Uncertainty


class Effects(NamedTuple):
    """Coefficients, or their standard errors."""

    intercept: Array  # (p,)
    coef: Array  # (p, n_terms)
    cell_coef: Array  # (n_cell_terms,)


class Axes(NamedTuple):
    """The principal axes of the rows' fitted latent effects."""

    components: Array  # (q, p), orthonormal
    variances: Array  # (q,), decreasing
    projection: Array  # (q, q): from a posterior mean to its scores


def effects(layout: Layout, coef: Array, cell_coef: Array, shift: float = 0.0) -> Effects:
    """Undo the design's centring and whitening."""
    of_rows, cell_coef = coef @ _to_user(layout).T, layout.cell_design.basis @ cell_coef
    intercept = of_rows[:, 0] - layout.cell_design.mean @ cell_coef - shift
    return Effects(intercept, of_rows[:, 1:], cell_coef)


def standard_errors(layout: Layout, uncertainty: Uncertainty) -> Effects:
    to_user, cells = _to_user(layout), layout.cell_design
    variances = diagonals(to_user @ uncertainty.coef_covariance @ to_user.T)
    covariance = cells.basis @ uncertainty.cell_coef_covariance @ cells.basis.T
    intercept = variances[:, 0] + cells.mean @ covariance @ cells.mean
    parts = intercept, variances[:, 1:], np.diag(covariance)
    return Effects(*(np.sqrt(np.maximum(part, 0)) for part in parts))


def _to_user(layout: Layout) -> Array:
    """The map from a column's fitted coefficients to its intercept and its terms' coefficients."""
    basis, mean = layout.row_design.basis, layout.row_design.mean
    slopes = np.vstack([-mean @ basis, basis])
    return np.hstack([np.eye(len(slopes), int(layout.intercept)), slopes])


def principal_axes(parameters: Parameters, means: Array, weights: Array) -> Axes:
    covariance = np.atleast_2d(np.cov(means.T, aweights=weights, ddof=0))
    span, triangle = np.linalg.qr(parameters.loadings)
    variances, rotation = np.linalg.eigh(triangle @ covariance @ triangle.T)
    components = (span @ rotation[:, ::-1]).T
    components = svd_flip(None, components, u_based_decision=False)[1]
    return Axes(components, np.maximum(variances[::-1], 0), (components @ parameters.loadings).T)
