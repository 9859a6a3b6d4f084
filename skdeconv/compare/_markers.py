"""How far the markers disagree on a difference in proportions."""

import numpy as np

from .._core.types import Array
from ..convolution._engine import Mixture
from ._regression import GroupEffect

# Errors are relative above this share of a typical marker's expression, and absolute below it.
_FLOOR = 0.1


def disagreement(mixture: Mixture, rows: Array, regress: GroupEffect) -> Array:
    """The variance that each reported type's effect has from markers that disagree on it.

    One robust Gauss-Newton step splits the error of a sample's shares into a pull from each
    marker. If only proportions differ, the pulls are alike in both groups. Those that differ by
    more than their own noise have moved the effect by as much, each in its own direction.
    """
    shares, means = mixture.shares[rows], mixture.means
    values, fitted = np.maximum(mixture.values[rows], 0), np.maximum(shares @ means, 0)
    measured = ~np.isnan(values)
    # Square roots keep a few strong genes from setting a sample's scale.
    scales = (np.nansum(values**0.5, axis=1) / (measured * fitted**0.5).sum(axis=1)) ** 2
    floor = _FLOOR * (fitted**0.5).mean() ** 2
    levels = fitted + floor
    residuals = np.where(measured, np.log((values / scales[:, None] + floor) / levels), 0)

    # The weights are those of Student's t with four degrees of freedom.
    scatter = (residuals**2).sum(axis=1, keepdims=True) / measured.sum(axis=1, keepdims=True)
    weights = measured / (1 + residuals**2 / (4 * scatter + 1e-300))
    information = np.array([(means * row) @ means.T for row in weights / levels**2])
    inverses, scores = np.linalg.pinv(information, hermitian=True), weights * residuals / levels

    variances = []
    for members in mixture.members:
        # A share moves with its own amount, and against the sum of all.
        gradients = members - (shares @ members)[:, None]
        pulls = np.einsum("ij,ijk->ik", gradients, inverses) @ means * scores
        effects, noise = regress(pulls)
        variances.append(max((effects**2 - noise).sum(), 0))
    return np.array(variances, float)
