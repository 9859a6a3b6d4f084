"""The model's variants, and the parameters that all rows share."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Literal, NamedTuple

import numpy as np
from scipy.special import expit

from ..._core.types import Array
from .block import Block
from .linalg import inverse_root
from .time_prior import TimePrior
from .timeline import Timeline

# What NLopt moves, by name. A part that the model lacks has no columns, or no entries.
COLUMN_PARTS = ("theta", "log_dispersion", "log_ceiling", "presence_coef")
SHARED_PARTS = ("cell_coef", "cell_presence_coef", "mark_coef", "noise_logit", "log_process")
# With times the same parts are grouped by what they act on: the predictor, or a count given it.
LINEAR_PARTS = ("theta", "cell_coef", "mark_coef")
FAMILY_PARTS = (
    "log_dispersion",
    "log_ceiling",
    "presence_coef",
    "cell_presence_coef",
    "noise_logit",
)
Parts = dict[str, Array]  # a value, a gradient or a step for some of those names

_LOG_CEILING_OF_TIMES = np.log(1.5)  # above the table's largest rate
MAX_LOG_DISPERSION = 50.0  # no count can tell this from the Poisson law
ATTENDANCE_SCALE = 2.0  # of the change of a row's level between no attendance and all
_CHANCE_SQUARE = 3.84  # of a z score: random gaps reach it in one table out of twenty


@dataclass(frozen=True)
class CountModel:
    """Which extensions of Poisson log-normal PCA are on. The defaults are the exact model."""

    dispersion: bool = False
    ceiling: bool = False
    zero_inflation: bool = False
    alpha: float | Literal["auto"] = 0.0
    timeline: Timeline | None = None
    n_level_terms: int = 0  # the design's last, from the covariates with the most levels

    @property
    def bayesian(self) -> bool:
        """Whether the columns have a prior and a posterior, and the rows a full covariance."""
        return self.alpha != 0

    @property
    def prunes(self) -> bool:
        """Whether the prior switches off the factors that the data do not support."""
        return self.alpha == "auto" and self.timeline is None

    @property
    def fits_ceiling(self) -> bool:
        """Times share a fixed one. A fitted one would sink, and take over their levels."""
        return self.ceiling and self.timeline is None

    @property
    def falling_noise(self) -> bool:
        """Whether the dispersion changes with a cell's rate.

        Without times that fills cells about 2% better, but makes the bounds of totals too narrow.
        """
        return self.dispersion and self.timeline is not None


class AttendanceTerm(NamedTuple):
    """How the prior mean of a row's factors follows the share of its cells that were observed.

    Schemes count their best sites most often, so a thinly counted site is no average site.
    """

    low: float  # the range of the training rows' shares, which new rows are held to
    high: float
    centre: float
    doubt: float  # 1 for an effect that chance could give, and 0 for a certain one
    effect: Array  # (q,)

    @property
    def precision(self) -> float:
        """How the effect's Cauchy prior pulls at it: firmly if it is small, hardly if large."""
        return 2 / (ATTENDANCE_SCALE**2 + self.effect @ self.effect)

    def judged(self, z: float) -> "AttendanceTerm":
        """With the doubt of an effect that is ``z`` standard errors from zero."""
        return self._replace(doubt=(_CHANCE_SQUARE / max(z * z, _CHANCE_SQUARE)) ** 2)

    def excess(self, attendance: Array) -> Array:
        held = np.minimum(np.maximum(attendance, self.low), self.high)
        # A row far thinner than any in training comes from another design, whose gaps mean nothing.
        relevance = np.minimum(attendance / self.low, 1) ** 2
        # A row with no data rests on this term alone, so it follows only as far as that is sure.
        relevance[attendance == 0] = 1 - self.doubt
        return relevance * (held - self.centre)

    def prior_mean(self, block: Block) -> Array:
        return self.excess(block.attendance)[:, None] * self.effect


@dataclass(frozen=True)
class Parameters:
    """Point estimates and posterior means, with the columns' posterior variances."""

    model: CountModel

    theta: Array  # (p, k): each column's d coefficients, then its q loadings
    log_dispersion: Array  # (p, 1), at the typical rate
    log_ceiling: Array  # (p, 1), above the column's top rate
    presence_coef: Array  # (p, d)
    cell_coef: Array  # (e,)
    cell_presence_coef: Array  # (e,)
    mark_coef: Array  # (2,): of how often and how late a site was counted, on its level
    noise_logit: Array  # (1,): of the slope of log dispersion in the log rate
    # Of the paths' standard deviation, their range, their steadying with a site's size and, with
    # seasons, the likings' standard deviation.
    log_process: Array

    theta_covariance: Array  # (p, k, k), zero without a prior, and with times
    ceiling_variance: Array  # (p,): of each log ceiling, zero without one
    attendance: AttendanceTerm
    time_prior: TimePrior | None
    log_top_rates: Array  # (p,), from the training table
    log_usual_rates: Array  # (p,), likewise, if the ceilings are fitted
    log_typical_rate: float  # the mean over its positive counts
    n_rows: float  # the sum of its weights

    @property
    def q(self) -> int:
        return len(self.attendance.effect)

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
    def times(self) -> TimePrior:
        assert self.time_prior
        return self.time_prior

    @property
    def coefficients(self) -> Array:
        """The φ of ``TimePrior``."""
        return end_to_end(vars(self), LINEAR_PARTS)

    @cached_property
    def precision_roots(self) -> Array:
        """(p, k, k): the inverse roots of ``theta_covariance``."""
        return inverse_root(self.theta_covariance)

    @cached_property
    def log_dispersions(self) -> Array:
        """(p,), infinite for Poisson counts."""
        return self.log_dispersion[:, 0].copy() if self.model.dispersion else self._infinite

    @cached_property
    def unit_dispersions(self) -> Array:
        """(p,): at a rate of 1. For the kernels' sake, Poisson counts have a huge one."""
        logs = self.log_dispersions - self.noise_slope * self.log_typical_rate
        return np.exp(np.clip(logs, -MAX_LOG_DISPERSION, MAX_LOG_DISPERSION))

    @cached_property
    def log_ceilings(self) -> Array:
        """(p,), infinite without a ceiling."""
        if not self.model.ceiling:
            return self._infinite
        fitted = self.model.fits_ceiling
        return self.log_top_rates + (self.log_ceiling[:, 0] if fitted else _LOG_CEILING_OF_TIMES)

    @property
    def top_rates(self) -> Array | None:
        return np.exp(self.log_top_rates) if self.model.ceiling else None

    @property
    def noise_slope(self) -> float:
        return float(expit(self.noise_logit[0])) if self.model.falling_noise else 0.0

    @property
    def _infinite(self) -> Array:
        return np.full(len(self.theta), np.inf)

    def slots(self, names: tuple[str, ...]) -> dict[str, slice]:
        """Where each part stands when the parts ``names`` are laid side by side."""
        slots, start = {}, 0
        for name in names:
            slots[name] = slice(start, start + getattr(self, name).shape[-1])
            start = slots[name].stop
        return slots

    def split(self, values: Array, names: tuple[str, ...]) -> Parts:
        """Undo ``end_to_end``, along the first axis of ``values``."""
        parts, start = {}, 0
        for name in names:
            part = getattr(self, name)
            some = values[start : start + part.size].reshape(part.T.shape + values.shape[1:])
            parts[name], start = some.swapaxes(0, part.ndim - 1), start + part.size
        return parts

    def moved(self, column_step: Array, shared_step: Array | None = None) -> "Parameters":
        """Add steps that hold ``COLUMN_PARTS`` and ``SHARED_PARTS`` side by side."""
        moved = {
            name: getattr(self, name) + step[..., slot]
            for step, names in [(column_step, COLUMN_PARTS), (shared_step, SHARED_PARTS)]
            for name, slot in self.slots(names).items()
            if slot.stop > slot.start and step is not None
        }
        return replace(self, **moved)


def side_by_side(parts: Parts, names: tuple[str, ...]) -> Array:
    """Join those of the parts ``names`` that the model has."""
    return np.concatenate([parts[name] for name in names if name in parts], axis=-1)


def end_to_end(parts: Parts, names: tuple[str, ...]) -> Array:
    """The same as one vector, with each series over the columns in one piece."""
    return np.concatenate([parts[name].T.ravel() for name in names if name in parts])
