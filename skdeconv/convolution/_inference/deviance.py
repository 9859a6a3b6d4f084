"""The exact model's deviance: twice the log-likelihood lost by fixing the share of some types."""

import numpy as np
from scipy.optimize import brentq

from ..._core.types import Array
from .._solver.slsqp import descend
from .sample import Sample

# Far beyond every critical value, a refit's exact loss of log-likelihood no longer matters.
_HOPELESS = 50
_TOLERANCE = 1e-8


def deviance(sample: Sample, members: Array, share: float) -> float:
    """With the summed share of the types where ``members`` is one held at ``share``."""
    contrast, is_member, per_amount = members - share, members > 0, sample.per_amount
    # The quadratic approximation gives the start.
    direction = per_amount * (sample.amount_covariance @ (contrast * per_amount))
    guess = sample.shares - direction * (contrast @ sample.shares) / (contrast @ direction)
    # Made feasible, and with a little of each type, so that every gene has a variance.
    guess = np.maximum(guess, 1e-3 * sample.shares + 1e-12)
    inside, outside = guess[is_member].sum(), guess[~is_member].sum()
    guess *= np.where(is_member, share / inside, (1 - share) / outside) / per_amount
    guess *= sample.amounts.sum() / guess.sum()

    held = np.eye(len(guess))[contrast != 0] if share in (0, 1) else (contrast * per_amount)[None]
    # The log-likelihood is flat at its maximum, so its value needs only a rough position.
    rough = sample.plan.stopping._replace(tol=np.sqrt(sample.plan.stopping.tol) / 10)
    point, converged = descend(sample.likelihood, guess, rough, held)
    loss = point.value - sample.point.value
    sample.converged &= converged or loss > _HOPELESS
    return max(2 * loss, 0.0)


def bound(sample: Sample, members: Array, end: int, z: float) -> float:
    """The share, on the way from the estimate to ``end``, where the deviance is ``z²``."""
    inner = min(float(members @ sample.shares), 1.0)
    if members.all():
        return inner
    known = {inner: -z}

    # The deviance's root is close to linear, which a secant method solves in a few steps.
    def excess(share: float) -> float:
        if share not in known:
            known[share] = min(deviance(sample, members, share), 1e12) ** 0.5 - z
        return known[share]

    step = max(1.1 * z * sample.errors(members[None])[0], _TOLERANCE)
    while inner != end:
        outer = min(inner + step, 1.0) if end else max(inner - step, 0.0)
        if excess(outer) > 0:
            return brentq(excess, inner, outer, xtol=_TOLERANCE)
        inner, step = outer, 2 * step
    return end
