"""The columns' prior with times, and their joint posterior.

The coefficients φ are laid out as one series over the columns for the intercept, for each
covariate and for each factor's loadings, and then ``cell_coef`` and ``mark_coef``. They are
N(0, P), where each series' block of P is a sum of variances times kernels. Given the sites'
information H, their posterior is Gaussian with covariance ``V = (H + P⁻¹)⁻¹`` (Laplace's method).
"""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple

import numpy as np
from scipy.linalg import block_diag, lapack

from ..._core.types import Array
from .linalg import ridged
from .timeline import Timeline

# For each role of a series, the typical standard deviation of each learnt kernel.
_TYPICAL = {
    "intercept": {"smooth": 0.1, "year": 0.2},
    "covariate": {"mean": 1.0, "slope": 0.1, "smooth": 0.1, "column": 0.05},
    "loading": {"rough": 0.07},  # of the first factor, which is the sites' level
    "further loading": {"rough": 0.1},
}
_TYPICAL_WITH_SEASONS = {
    "intercept": {"season": 0.3, "same season": 0.1, "year's season": 0.1, "column": 0.1},
    "covariate": {"season": 0.1},
    "loading": {"season": 0.1},
}
_TYPICAL_MARKS = 0.5, 0.07  # how late a site was counted competes with the trend, so it gets less
# How many effects a typical value is worth, if more than one. The largest sites multiply any noise
# in the loadings. A year's two make it Student's t, so that a crash is believed.
_DEGREES = {"loading": 30, "year": 2}
_FREE_VARIANCE = 100.0
_SWEEPS = 3  # of the variances in one round


class Kernels(NamedTuple):
    """The parts of P that a fit never changes."""

    free: Array  # (k, p, p): leaves the overall level, slope and first loading to the data
    shapes: Array  # (m, p, p)
    series: Array  # (m, k): a shape's weight in a series. Series of one role share its variance.
    years: Array  # (p, T): the intercept's shape for its years is ``years diag(weights) yearsᵀ``
    year_shape: int  # which of the m that is
    n_cell_terms: int
    # The variances are those of the m shapes, the T years' weights, and those of the two marks.
    # Each has the prior of a variance that was seen to be ``typical`` in ``degrees`` values.
    typical: Array
    degrees: Array

    @classmethod
    def of(cls, timeline: Timeline, d: int, q: int, e: int, crowding: Array) -> "Kernels":
        """``crowding`` narrows each of the d terms, as the levels' doubts add up in every cell."""
        t, p = timeline.column_times, len(timeline.steps)
        smooth = np.exp(-timeline.lags / max(timeline.span / 2, 2))
        same_time = 1.0 * (timeline.lags == 0)
        season = timeline.season_root @ timeline.season_root.T
        shapes = {
            "mean": np.ones((p, p)),
            "slope": np.outer(t, t) * (4 / timeline.span) ** 2,
            "smooth": smooth,
            "rough": smooth + 0.3 * np.eye(p),
            "year": same_time,
            "column": np.eye(p),
            "season": season,
            "same season": timeline.season_steps[:, None] == timeline.season_steps,
            "year's season": same_time * season,
        }
        roles = np.repeat(list(_TYPICAL), [min(d, 1), max(d - 1, 0), 1, q - 1])
        tables = [_TYPICAL, _TYPICAL_WITH_SEASONS][: 1 + timeline.has_seasons]
        terms = [(role, *term) for by in tables for role in by for term in by[role].items()]
        of_roles, names, sds = zip(*terms, strict=True)
        n_times = len(timeline.times)
        free = {"intercept": _FREE_VARIANCE + np.outer(t, t), "loading": _FREE_VARIANCE}
        return cls(
            np.array([np.zeros((p, p)) + free.get(role, 0) for role in roles]),
            np.array([shapes[name] for name in names]),
            (np.array(of_roles)[:, None] == roles) / (1 + np.pad(crowding, (0, q))) ** 2,
            timeline.membership,
            names.index("year"),
            e,
            np.r_[np.square(sds), np.ones(n_times), np.square(_TYPICAL_MARKS)],
            np.r_[[_DEGREES.get(role, 1) for role in of_roles], [_DEGREES["year"]] * n_times, 1, 1],
        )


@dataclass(frozen=True)
class TimePrior:
    """The prior at some values of its variances, with the information that the sites gave."""

    kernels: Kernels
    variances: Array
    information: Array  # (N, N): H

    @classmethod
    def start(cls, timeline: Timeline, d: int, q: int, e: int, crowding: Array) -> "TimePrior":
        """Every variance starts wide: a crash that is smoothed away at first is never found."""
        kernels = Kernels.of(timeline, d, q, e, crowding)
        size = (d + q) * len(timeline.steps) + e + 2
        return cls(kernels, np.ones(len(kernels.typical)), np.zeros((size, size)))

    @cached_property
    def precision(self) -> Array:
        """(N, N): P⁻¹."""
        return block_diag(*(root @ root.T for root in self._prior_roots))

    @cached_property
    def root(self) -> Array:
        """(N, N), upper triangular: V is ``root rootᵀ``."""
        return covariance_root(self.information + self.precision)

    @cached_property
    def constant(self) -> float:
        """The ELBO's terms without φ: -½ log det(I + H P), and the prior of the variances."""
        of_prior = sum(np.log(root.diagonal()).sum() for root in self._prior_roots)
        ratios = self.kernels.typical / self.variances
        of_variances = self.kernels.degrees @ (np.log(ratios) - ratios + 1) / 2
        return float(np.log(self.root.diagonal()).sum() + of_prior + of_variances)

    def learn(self, information: Array, coefficients: Array, score: Array) -> "TimePrior":
        """Fit the variances to a Gaussian likelihood with this information and score at φ."""
        prior, shown = replace(self, information=information), information @ coefficients + score
        for _ in range(_SWEEPS):
            prior = replace(prior, variances=prior._next_variances(shown))
        return prior

    def _next_variances(self, shown: Array) -> Array:
        """One rule for every variance u of a term u M of P (Fellner and Schall's, with a prior):

            u ← (u² aᵀ M a + degrees × typical) / (u tr(M B) + degrees)

        Here a = P⁻¹ φ and B = P⁻¹ - P⁻¹ V P⁻¹. So u is the sum of squares of the term's effects,
        over the number of them that the data determine.
        """
        kernels, u, (k, p, _) = self.kernels, self.variances, self.kernels.free.shape
        pull = self.precision @ (self.root @ (shown @ self.root))
        # B's blocks are R (I - Rᵀ V R) Rᵀ, for the roots R of the blocks of P⁻¹.
        determined = []
        for root, rows in zip(
            self._prior_roots, np.split(self.root, p * np.arange(1, k + 1)), strict=True
        ):
            left = root.T @ rows
            determined.append(root @ (np.eye(len(root)) - left @ left.T) @ root.T)
        series = pull[: k * p].reshape(k, p)
        squares = self._traces(series[:, :, None] * series[:, None], pull[-2:] ** 2)
        counts = self._traces(np.array(determined[:k]), determined[k].diagonal()[-2:])
        degrees = kernels.degrees
        return (u**2 * squares + degrees * kernels.typical) / (u * np.maximum(counts, 0) + degrees)

    def _traces(self, of_series: Array, of_marks: Array) -> Array:
        """``tr(M X)`` for the M of each variance, given the (k, p, p) blocks of X and its end."""
        kernels, years = self.kernels, self.kernels.year_shape
        of_shapes = (np.tensordot(self._shapes, of_series, ([1, 2], [1, 2])) * kernels.series).sum(
            1
        )
        block = self.variances[years] * np.tensordot(kernels.series[years], of_series, 1)
        return np.r_[of_shapes, (block @ kernels.years * kernels.years).sum(axis=0), of_marks]

    @cached_property
    def _shapes(self) -> Array:
        kernels, shapes = self.kernels, self.kernels.shapes.copy()
        shapes[kernels.year_shape] *= kernels.years @ self.variances[len(shapes) : -2]
        return shapes

    @cached_property
    def _prior_roots(self) -> list[Array]:
        """A root of each block of P⁻¹: one for each series, and one for the rest."""
        kernels, m = self.kernels, len(self._shapes)
        learnt = np.tensordot(kernels.series.T * self.variances[:m], self._shapes, 1)
        rest = np.r_[[_FREE_VARIANCE] * kernels.n_cell_terms, self.variances[-2:]]
        return [*map(covariance_root, kernels.free + learnt), np.diag(rest**-0.5)]


def covariance_root(precision: Array) -> Array:
    """The upper triangular R for which ``R Rᵀ`` is the inverse of one large matrix."""
    factor, failed = lapack.dpotrf(ridged(precision))
    return factor * np.nan if failed else lapack.dtrtri(factor, overwrite_c=True)[0]
