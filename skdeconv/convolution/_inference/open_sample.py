"""A bulk sample that may hold a type which the reference lacks, such as a tumour's."""

import numpy as np

from ..._core.types import Array
from .._model.likelihood import Likelihood
from .._model.signature import Signature
from .._model.unknown import OpenLikelihood
from .resemblance import explained_share
from .sample import Sample, marginal_information

# The standard error of the unknown type's RNA, relative to that of the known types.
_UNKNOWN_ERROR = 0.25
_TRACE = 1e-9


class OpenSample(Sample):
    """A sample with one more type, which gets the RNA that the known types leave unexplained."""

    def _likelihood(self, signature: Signature, y: Array) -> Likelihood:
        assert self.panel.marker_weights is not None
        # The sample gets a mean of one over all genes, as each profile in the signature has.
        self.levels, self.level = self.panel.probes.averages, self.panel.probes.average(self.values)
        weights = self.panel.marker_weights[self.measured]
        return OpenLikelihood(signature, np.maximum(y, 0) / self.level, weights)

    def _amounts(self) -> tuple[Array, float]:
        # A trace of each type keeps the shares defined in a sample that is all unknown.
        amounts = self.point.x[: len(self.levels)]
        amounts = (amounts + _TRACE * (not amounts.any())) * self.level / self.levels
        mixture = amounts @ self.panel.means
        self.known = min(explained_share(self.values, mixture, self.panel.probes.positions), 1)
        unit = amounts.sum() / self.known
        return amounts / unit, unit

    def _weights(self) -> Array:
        weights = super()._weights()
        return np.append(self.known * weights / weights.sum(), 1 - self.known)

    def is_unexplained(self) -> bool:
        return False  # its unknown share says so

    def quadratic(self) -> tuple[Array, Array]:
        n_known, factors = len(self.amounts), self.report.factors
        stand_ins = np.arange(n_known, self.likelihood.n_types)
        per_amount = self.unit * self.levels / self.level
        per_weight = super()._weights().sum() / self.known / self.report.yields
        per_share = per_amount * per_weight * self.total / factors[:-1]
        information = np.zeros((n_known + 1, n_known + 1))
        information[:-1, :-1] = marginal_information(self._amount_information, n_known, stand_ins)
        information[:-1, :-1] *= np.outer(per_share, per_share)
        # However little the known types explain, a tenth of the sample is in doubt.
        error = _UNKNOWN_ERROR * max(self.known, 0.1) * factors[-1] / self.total
        information[-1, -1] = error**-2
        return 0 * self.shares, information

    def size_variances(self) -> Array:
        return np.append(self.report.sizes.errors, 0.0)

    def platform_weight(self) -> float:
        return 1.0

    def leaks(self) -> Array:
        return 0 * self.shares
