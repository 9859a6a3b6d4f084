"""Looks for a likelihood's best optimum, with as few descents as its shape allows."""

import math

import numpy as np

from .._model.exact import ExactLikelihood
from .._model.likelihood import Likelihood, Point
from .slsqp import Optimum, Stopping, descend, variances

# With this many genes a type, the means can pin the amounts down and so rule out rival optima.
_GENES_PER_TYPE = 5
# In simulations, rivals appeared from this standard error of a share, and once an absent type's
# covariance cancelled this part of the curvature.
_LOOSE, _ATTRACTED = 0.1, 0.2
# A rehearsal whose log-likelihood is this close to the real one has the same optima.
_FAITHFUL = 0.01
# Rivals are compared by their values, which need only rough proportions. Closer values are a tie.
_ROUGH_TOL, _TIE = 1e-2, 1e-6


def solve(likelihood: Likelihood, stopping: Stopping) -> Optimum:
    """Descend from a good start, and from more wherever there may be a better optimum."""
    n_types, rehearsal = likelihood.n_types, likelihood.rehearsal()
    centre = np.array([1 / n_types] * n_types)
    if rehearsal is None:
        first = descend(likelihood, likelihood.start(centre, True), stopping)
    else:
        rehearsed = solve(rehearsal, stopping).point
        first = descend(likelihood, rehearsed.x, stopping)
        if first.converged and abs(first.point.value - rehearsed.value) < _FAITHFUL:
            return first  # the rehearsal has already looked for rivals
    if first.converged and _has_no_rival(likelihood, first.point):
        return first

    best, rough = first, stopping._replace(tol=_ROUGH_TOL)
    near_vertices = 0.98 * np.eye(n_types) + 0.02 * centre
    for amounts in (centre, *near_vertices):
        found = descend(likelihood, likelihood.start(amounts, False), rough)
        # In a tie, prefer one that converged, and then the earlier.
        margin = _TIE if found.converged and not best.converged else -_TIE
        if found.point.value < best.point.value + margin:
            best = found
            if best.converged and _has_no_rival(likelihood, best.point):
                break
    return first if best is first else descend(likelihood, best.point.x, stopping)


def _has_no_rival(likelihood: Likelihood, point: Point) -> bool:
    """Rival optima come from the covariance's dependence on the amounts.

    They need slack in the means, a misfit that a larger variance could excuse, or an absent type
    whose covariance suits the sample.
    """
    if likelihood.n_genes <= _GENES_PER_TYPE * likelihood.n_types:
        return False
    if not isinstance(likelihood, ExactLikelihood):  # fitted noise absorbs the misfit
        return True
    slack = variances(likelihood, point)
    fits = point.misfit < 1 + 4 * math.sqrt(2 / likelihood.n_genes)  # four standard errors
    if not fits or slack.max() > (_LOOSE * point.x.sum()) ** 2:
        return False
    # A covariance enters by its amount squared, so at zero the gradient is blind to it.
    absent = point.x == 0
    return not absent.any() or (likelihood.attraction(point) * slack)[absent].max() < _ATTRACTED
