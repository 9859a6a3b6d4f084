"""The deviance: twice the log-likelihood lost by fixing the share of some types.

The exact model refits for it. With fitted noise, an interval is mostly the errors that no
likelihood sees, so a quadratic approximation serves as well at a fraction of the cost.
"""

import numpy as np

from ..._core.compiled import kernel
from ..._core.types import Array
from .._model.nnls import EQUALITY_WEIGHT, nonnegative_minimum
from .sample import Sample


class QuadraticDeviance:
    """Of the quadratic approximation at the optimum, with no share below zero."""

    def __init__(self, sample: Sample) -> None:
        self.sample = sample
        self.gradient, self.information = sample.quadratic()
        self.covariance = np.linalg.inv(self.information)

    def standard_error(self, members: Array) -> float:
        """Of the summed share of the types where ``members`` is one, if there were no bounds."""
        contrast = members - members @ self.sample.shares
        return np.sqrt(abs(contrast @ self.covariance @ contrast))

    def __call__(self, members: Array, share: float) -> float:
        return _quadratic(self.sample.shares, self.gradient, self.information, members - share)


class ProfileDeviance(QuadraticDeviance):
    """Of the exact model, refitted by NLopt. The approximation gives the start."""

    def __call__(self, members: Array, share: float) -> float:
        sample, contrast, is_member = self.sample, members - share, members > 0
        direction = self.covariance @ contrast
        guess = sample.shares - direction * (contrast @ sample.shares) / (contrast @ direction)
        # Made feasible, and with a little of each type, so that every gene has a variance.
        guess = np.maximum(guess, 1e-3 * sample.shares + 1e-12)
        inside, outside = guess[is_member].sum(), guess[~is_member].sum()
        guess *= np.where(is_member, share / inside, (1 - share) / outside)

        yields = sample.report.yields * sample.report.factors
        amounts = guess / yields * sample.amounts.sum() / (guess / yields).sum()
        held = np.eye(len(yields))[contrast != 0] if share in (0, 1) else (contrast * yields)[None]
        return max(2 * (sample.refit(amounts, held).point.value - sample.point.value), 0.0)


@kernel
def _quadratic(shares: Array, gradient: Array, information: Array, contrast: Array) -> float:
    """The approximation's least deviance at any ``x >= 0`` for which ``contrast @ x`` is zero."""
    size, gram, variance = len(shares), information.copy(), 0.0
    for i in range(size):
        variance += contrast[i] ** 2 / information[i, i]
    for i in range(size):
        for j in range(size):
            gram[i, j] += EQUALITY_WEIGHT / variance * contrast[i] * contrast[j]
    move = nonnegative_minimum(gram, np.dot(information, shares) - gradient) - shares
    return max(2 * np.dot(gradient, move) + np.dot(move, np.dot(information, move)), 0.0)
