"""The Gaussian posterior of each row, and which way a step should move it."""

from typing import Any, NamedTuple

import numpy as np

from ..._core.types import Array

# Far below a count the likelihood is nearly linear, and a Newton step flies past the optimum.
_MAX_REACH = 2.0  # the most that one step changes a log rate


class Rows(NamedTuple):
    """What the solvers move. ``Predictor`` and ``Sites`` each say what the two mean."""

    mean: Array
    precision: Array

    def take(self, rows: Array | slice) -> "Rows":
        return Rows(*(part[rows] for part in self))

    def put(self, rows: Array | slice, other: "Rows") -> None:
        for part, new in zip(self, other, strict=True):
            part[rows] = new


class Bearing(NamedTuple):
    """Where the ELBO of some rows points."""

    gradient: Array  # shaped as the rows' means
    precision: Array  # that the cells ask for


class Step(NamedTuple):
    """Where some rows have gone."""

    rows: Rows
    root: Any  # of their new precisions, in their prior's own form
    promise: Array  # (b,): the ELBO that they would gain if it were linear
    reach: Array  # (b,): the most that a whole step would have changed one of a row's predictors


def reach_of(change: Array) -> Array:
    """For a (b, p) change of the predictors."""
    return np.maximum(change.max(axis=1), -change.min(axis=1))


def within_reach(reach: Array) -> Array:
    """The share of a change that each row may take in one step, (b, 1)."""
    return 1 / np.maximum(reach[:, None] / _MAX_REACH, 1)
