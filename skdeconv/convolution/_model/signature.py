"""A reference's profiles on some genes, as plain arrays."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from ..._core.compiled import kernel
from ..._core.types import Array
from .covariance import Covariances, LowRank
from .transport import Aligned

# A mixture's layers: its mean, the size of that mean, its variance and its estimate's variance.
# The first two grow with the amounts, and the others with their squares.
MEAN, SIZE, VARIANCE, ERROR = range(4)


@dataclass(frozen=True)
class Signature(Aligned):
    """Means and covariances, with types in rows and genes in columns."""

    means: Array
    covariances: Covariances
    mean_errors: Array  # the variances of the means, as estimates
    sketch: LowRank | None = None  # a quick approximation of full covariances

    @cached_property
    def layers(self) -> Array:
        """Shape (4, n_types, n_genes): what :func:`mix_layers` sums over the types."""
        variances = self.covariances.variances
        return np.array([self.means, np.abs(self.means), variances, self.mean_errors])

    @cached_property
    def level(self) -> float:
        """The size of an average value."""
        return float(np.abs(self.means).mean())

    def take(self, genes: Array) -> "Signature":
        """Marginalise out all but the given genes, whose positions increase."""
        if len(genes) == self.means.shape[1]:
            return self
        means, errors = self.means.take(genes, axis=1), self.mean_errors.take(genes, axis=1)
        sketch = self.sketch and self.sketch.take(genes)
        return Signature(means, self.covariances.take(genes), errors, sketch)


@kernel
def mix_layers(layers: Array, amounts: Array) -> Array:
    """Shape (4, n_genes): the layers of a mixture. Entries after the amounts are ignored."""
    _, n_types, n_genes = layers.shape
    mixed = np.zeros((4, n_genes))
    for layer in range(4):
        for j in range(n_types):
            weight = amounts[j] if layer <= SIZE else amounts[j] ** 2
            for g in range(n_genes):
                mixed[layer, g] += weight * layers[layer, j, g]
    return mixed


@kernel
def add_amount_slopes(gradient: Array, layers: Array, amounts: Array, by_mixed: Array) -> None:
    """The chain rule through :func:`mix_layers`, from the slopes in its result."""
    _, n_types, n_genes = layers.shape
    for layer in range(4):
        for j in range(n_types):
            slope = 0.0
            for g in range(n_genes):
                slope += layers[layer, j, g] * by_mixed[layer, g]
            gradient[j] += slope if layer <= SIZE else 2 * amounts[j] * slope
