"""The model's variants, its column parameters and the rows' posteriors."""

from dataclasses import dataclass, fields
from typing import Literal, NamedTuple

import numpy as np

from ..._core.types import Array
from .linalg import diagonals, gram, inverse_root, pack


@dataclass(frozen=True)
class Model:
    """Which extensions of Poisson log-normal PCA are on. The defaults are the exact model."""

    dispersion: bool = False
    ceiling: bool = False  # needs dispersion and a prior
    zero_inflation: bool = False
    alpha: float | Literal["auto"] = 0.0

    @property
    def bayesian(self) -> bool:
        """Whether the columns have a prior and a posterior, and the rows a full covariance."""
        return self.alpha != 0


@dataclass(frozen=True)
class Parameters:
    """Everything that the rows share."""

    model: Model
    q: int
    theta: Array  # (p, k): each column's d coefficients, then its q loadings
    extra: Array  # (p, m): log dispersion, log ceiling, d presence coefficients, where fitted
    shared: Array  # e coefficients of the cell covariates, then e for presence, where fitted
    covariance: Array  # (p, k, k): the posterior covariance of theta, zero without a prior
    ceiling_variance: Array  # (p,): the posterior variance of each log ceiling
    log_top_rates: Array  # (p,), from the training table; the ceilings are measured from them

    @property
    def d(self) -> int:
        return self.theta.shape[1] - self.q

    @property
    def coef(self) -> Array:
        return self.theta[:, : self.d]

    @property
    def loadings(self) -> Array:
        return self.theta[:, self.d :]

    @property
    def cell_coef(self) -> Array:
        return self.shared[: len(self.shared) // (1 + self.model.zero_inflation)]

    @property
    def dispersion(self) -> Array:
        return np.exp(self.extra[:, 0]) if self.model.dispersion else self._infinite

    @property
    def ceiling(self) -> Array:
        if not self.model.ceiling:
            return self._infinite
        return np.exp(self.log_top_rates + self.extra[:, 1])

    @property
    def presence_coef(self) -> Array:
        return self.extra[:, self.model.dispersion + self.model.ceiling :]

    @property
    def cell_presence_coef(self) -> Array:
        return self.shared[len(self.cell_coef) :]

    @property
    def _infinite(self) -> Array:
        return np.full(len(self.theta), np.inf)


class Gradient(NamedTuple):
    """The ELBO's gradient in what NLopt moves."""

    theta: Array
    extra: Array
    shared: Array
    row_means: Array


@dataclass
class Rows:
    """The Gaussian posterior of each row's latent vector. Solvers update it in place."""

    mean: Array  # (n, q)
    precision: Array  # (n, q, q); without a prior, only its diagonal shapes the posterior
    variance: Array  # the packed covariance (n, q(q+1)/2), or without a prior its diagonal (n, q)
    log_det: Array  # (n,) of the covariance
    trace: Array  # (n,) of the covariance

    @classmethod
    def from_precision(
        cls, mean: Array, precision: Array, model: Model, root: Array | None = None
    ) -> "Rows":
        """``root`` is the precision's inverse root, for a caller that has it already."""
        if model.bayesian:
            root = inverse_root(precision) if root is None else root
            covariance = gram(root)
            log_det = 2 * np.log(diagonals(root)).sum(axis=1)
            return cls(mean, precision, pack(covariance), log_det, diagonals(covariance).sum(1))
        variance = 1 / diagonals(precision)
        return cls(mean, precision, variance, np.log(variance).sum(axis=1), variance.sum(axis=1))

    @classmethod
    def empty(cls, n: int, q: int, model: Model) -> "Rows":
        width = q * (q + 1) // 2 if model.bayesian else q
        return cls(*(np.empty((n, *shape)) for shape in [(q,), (q, q), (width,), (), ()]))

    @property
    def divergence(self) -> Array:
        """Each row's Kullback-Leibler divergence from the standard normal prior."""
        squares = np.einsum("ik,ik->i", self.mean, self.mean)
        return (squares + self.trace - self.log_det - self.mean.shape[1]) / 2

    @property
    def entropy(self) -> Array:
        return (self.log_det + self.mean.shape[1] * np.log(2 * np.pi * np.e)) / 2

    def __getitem__(self, rows: Array | slice) -> "Rows":
        return Rows(*(getattr(self, field.name)[rows] for field in fields(self)))

    def __setitem__(self, rows: Array | slice, other: "Rows") -> None:
        for field in fields(self):
            getattr(self, field.name)[rows] = getattr(other, field.name)
