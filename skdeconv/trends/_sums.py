"""What a fitted imputer says of the population, for all sites or by stratum."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from .._core.types import Array, Table
from ..plnpca.imputer import PLNPCAImputer
from ._series import Series

_TRACE = 1e-9


class Sums(NamedTuple):
    series: list[Series]  # of G strata
    covariance: Array  # (G, p, G, p)
    filled: Array  # (G, p): the part of each total that does not come from counts

    def adding_up_to(self, whole: Array) -> "Sums":
        """The same with the fills scaled, so that the strata add up to another fit's totals."""
        estimates = np.array([series.estimate for series in self.series])
        shares = self.filled + _TRACE * (estimates + _TRACE)  # a time may have no fill, or no count
        estimates += (whole - estimates.sum(axis=0)) * shares / shares.sum(axis=0)
        pairs = zip(self.series, np.maximum(estimates, 0), strict=True)
        return self._replace(series=[replace(series, estimate=new) for series, new in pairs])


def sum_sites(
    imputer: PLNPCAImputer, X: Table, weights: ArrayLike | None, strata: Array | None = None
) -> Sums:
    found = imputer._population(X, weights, strata)
    joint, series = found.covariance.reshape(2 * found.estimate.shape), []
    for g, (estimate, individuals) in enumerate(
        zip(found.estimate, found.individuals, strict=True)
    ):
        visited, seen = found.n_sites[g] > 0, individuals > 0
        individual = estimate[seen].sum() / individuals.sum() if seen.any() else 1.0
        stratum = None if strata is None else (g, 1.0, joint)
        own = joint[g, :, g]
        series.append(Series(found.times, estimate, own, visited, seen, individual, stratum))
    return Sums(series, joint, np.maximum(found.estimate - found.counted, 0))
