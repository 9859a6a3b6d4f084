"""Totals in order of time, with their errors and with what was really counted."""

from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np

from .._core.types import Array

_SMALL_SHARE = 0.01  # of a usual total


@dataclass(frozen=True, eq=False)
class Series:
    """The plain arrays behind a ``TimeTotals``."""

    times: Array  # (p,)
    estimate: Array  # (p,)
    covariance: Array  # (p, p)
    visited: Array  # (p,): whether any site was visited
    seen: Array  # (p,): whether any count was above 0
    individual: float = 0.0  # what one more in a count adds to a total on average; 0 if unknown
    # Of a stratum: its place among those of its fit, its scale, and their (G, p, G, p) covariance.
    stratum: tuple[int, float, Array] | None = None
    freedom: float = 1.0  # the degrees of freedom for each time, which smoothing takes below 1

    @property
    def se(self) -> Array:
        return np.sqrt(np.maximum(np.diag(self.covariance), 0))

    @property
    def floor(self) -> float:
        """The least that a total counts for under a logarithm."""
        return self.floor_beside(self.estimate[self.visited].mean())

    def floor_beside(self, usual: float) -> float:
        return max(_SMALL_SHARE * usual, self.individual / 2)

    def take(self, at: Any) -> Self:
        return replace(
            self,
            times=self.times[at],
            estimate=self.estimate[at],
            covariance=self.covariance[at][:, at],
            visited=self.visited[at],
            seen=self.seen[at],
            stratum=None,
        )

    def span(self) -> Self:
        """From the first time with a visit to the last."""
        first, last = np.flatnonzero(self.visited)[[0, -1]]
        return self.take(slice(first, last + 1))

    def mapped(self, estimate: Array, jacobian: Array) -> Self:
        """A function of the totals at the same times, with errors by the delta method."""
        covariance = jacobian @ self.covariance @ jacobian.T
        return replace(self, estimate=estimate, covariance=covariance, stratum=None)

    def scaled(self, factor: float) -> Self:
        return replace(
            self,
            estimate=factor * self.estimate,
            covariance=factor**2 * self.covariance,
            individual=factor * self.individual,
            stratum=self.stratum and (self.stratum[0], factor * self.stratum[1], self.stratum[2]),
        )

    def relative_to(self, in_base: Array) -> Self:
        """The totals over their mean in a base period."""
        shares = in_base / in_base.sum()
        unit = shares @ self.estimate
        index = self.estimate / unit
        jacobian = (np.eye(len(index)) - np.outer(index, shares)) / unit
        return replace(self.mapped(index, jacobian), individual=self.individual / unit)

    def logs(self, shares: Array | None = None, floor: float = 0) -> tuple[Array, Array]:
        """The logs of the totals, or of some (k, p) averages of them, and their covariance.

        A total below the floor is raised to it. The delta method fails there, so the further
        below it was, the more its log gets the error of a count at the floor, of at most 1.
        """
        shares = np.eye(len(self.times)) if shares is None else shares
        totals, covariance = shares @ self.estimate, shares @ self.covariance @ shares.T
        raised = np.maximum(totals, floor or self.floor)
        shortfall = 1 - totals / raised
        scale = raised + shortfall * np.sqrt(np.maximum(np.diag(covariance), 0))
        of_a_count = shortfall * np.minimum(self.individual / raised, 1)
        return np.log(raised), covariance / np.outer(scale, scale) + np.diag(of_a_count)
