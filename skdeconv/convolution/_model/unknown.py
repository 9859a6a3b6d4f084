"""The likelihood of a sample that holds a type which the reference lacks.

That type adds to every gene, by an amount that nothing describes. Two extra profiles absorb most
of it, and heavy tails the rest, so that the known types are sized by their best markers alone.
"""

import numpy as np

from ..._core.types import Array
from .covariance import Diagonal
from .likelihood import Likelihood, Point
from .signature import Signature

# As a share of the average gene: errors are relative above this level, and absolute below it.
KNEE = 0.1
# The degrees of freedom of Student's t, at their customary value for robust regression.
_DEGREES = 4
# The range of the log ratios' scale. Its lower end keeps a perfect fit finite.
_SCALES = 0.01, 10.0


def with_stand_ins(profiles: Array) -> Signature:
    """Profiles of mean one, then the missing type's stand-ins: what all share, and a constant."""
    means = np.vstack([profiles, profiles.min(axis=0), np.ones(profiles.shape[1])])
    return Signature(means, Diagonal(0 * means), 0 * means)


class OpenLikelihood(Likelihood):
    """Each marker's log ratio to the mixture follows Student's t, and counts with a weight.

    ``y`` is on the scale of the profiles. The one noise parameter is the log ratios' scale.
    """

    noise_names = ("scale",)
    noise_lower, noise_upper = _SCALES[:1], _SCALES[1:]

    def __init__(self, signature: Signature, y: Array, weights: Array) -> None:
        super().__init__(signature, y, fit_scale=True)
        self.y, self.unit, self.weights = y, 1.0, weights
        self.logs, self.n_effective = np.log(y + KNEE), weights.sum()

    def evaluate(self, x: Array) -> Point:
        amounts, scale = x[:-1], x[-1]
        mean = amounts @ self.signature.means
        ratios = self.logs - np.log(mean + KNEE)
        stretch = 1 + ratios * ratios / (_DEGREES * scale**2)
        value = (_DEGREES + 1) / 2 * self.weights @ np.log(stretch)
        pull = (1 + 1 / _DEGREES) / scale**2 * self.weights * ratios / stretch
        by_amount = -self.signature.means @ (pull / (mean + KNEE))
        misfit = pull @ ratios / self.n_effective
        gradient = np.append(by_amount, self.n_effective * (1 - misfit) / scale)
        return Point(x, value + self.n_effective * np.log(scale), gradient, mean, misfit)

    def information(self, point: Point) -> Array:
        """Fisher's, for the location and the scale of Student's t."""
        means, scale = self.signature.means, point.x[-1]
        information = np.zeros((len(point.x), len(point.x)))
        by_gene = self.weights / (point.mean + KNEE) ** 2
        information[:-1, :-1] = (_DEGREES + 1) * (means * by_gene) @ means.T
        information[-1, -1] = 2 * _DEGREES * self.n_effective
        return information / ((_DEGREES + 3) * scale**2)
