"""Estimates the types' covariances, with structure and shrinkage chosen on held-out rows."""

from collections.abc import Iterable, Iterator

import numpy as np

from ..._core.types import Array
from .._model.covariance import Covariances, Diagonal, Full, LowRank

_RANKS = (0, 1, 2, 3, 4, 6, 8, 12, 16, 24)
_SHRINKAGES = (1.0, 0.9, 0.7, 0.5, 0.3, 0.2, 0.1, 0.05, 0.02, 0.01, 0.003)
LEAST_ROWS = 10  # that can show a correlation
_LEAST_SPECIFIC = 0.003
# A richer structure must gain this much log-likelihood a gene, about a tenth of the variance.
# The weak correlations between single cells say little about those between samples.
_WORTHWHILE = 0.05
_MOST_GENES_FOR_AUTOMATIC_FULL = 1000
# A specific variance leans on the genes' average as if that had been seen in this many rows.
_PRIOR_ROWS = 4


def choose_structure(types: Iterable[tuple[Array, Array]], means: Array) -> str:
    """The simplest structure that no richer one clearly beats.

    ``types`` holds each type's rows and their depths.
    """
    shapes = (_shape(*one, mean)[0] for one, mean in zip(types, means, strict=True))
    scores = [_held_out_scores(_standardise(shape)) for shape in shapes]
    low_rank = np.mean([by_rank.max() - by_rank[0] for by_rank, _ in scores])
    full = np.mean([by_shrinkage.max() - by_shrinkage[0] for _, by_shrinkage in scores])
    if means.shape[1] <= _MOST_GENES_FOR_AUTOMATIC_FULL and full > low_rank + _WORTHWHILE:
        return "full"
    return "low_rank" if low_rank > _WORTHWHILE else "diagonal"


def learn_covariances(
    types: Iterable[tuple[Array, Array]], means: Array, variances: Array, structure: str
) -> Covariances:
    """Low-rank or full ones, from the same ``types``. ``variances`` are those at equal depths."""
    variances = variances.copy()

    def standardised() -> Iterator[tuple[Array, Array]]:
        """A type's rows and its standard deviations. Only one type is in memory at a time."""
        for j, (rows, depths) in enumerate(types):
            shape, shifts = _shape(rows, depths, means[j])
            # Correlated genes move a row's total too, so its depth returns as one more direction.
            deviations = shape + shifts * means[j]
            before, after = (shape**2).sum(axis=0), (deviations**2).sum(axis=0)
            variances[j] *= np.divide(
                after, before, out=np.ones_like(after), where=before * after > 0
            )
            yield _standardise(deviations), np.sqrt(variances[j])

    if structure == "full":
        return Full([_shrunk_covariance(rows, sd) for rows, sd in standardised()])
    factors = [_best_factors(rows) for rows, _ in standardised()]
    owners = np.repeat(np.arange(len(means)), [len(loadings) for loadings, _ in factors])
    if not len(owners):
        return Diagonal(variances)
    loadings = np.vstack([loadings for loadings, _ in factors]) * np.sqrt(variances[owners])
    return LowRank(np.array([specific for _, specific in factors]) * variances, loadings, owners)


def _shape(rows: Array, depths: Array, mean: Array) -> tuple[Array, Array]:
    """What the rows' depths leave unexplained, and how far each depth is from the average."""
    # An order set by content, so that the held-out rows do not depend on the table's order.
    order = np.argsort(np.nansum(np.sqrt(np.abs(rows)), axis=1), kind="stable")
    depth = depths[order, None] / depths.mean()
    return np.nan_to_num(rows[order] - depth * mean) / np.sqrt(depth), depth - 1


def _best_factors(rows: Array) -> tuple[Array, Array]:
    return _Spectrum(rows).factors(_RANKS[_held_out_scores(rows)[0].argmax()])


def _standardise(rows: Array) -> Array:
    sd = np.sqrt((rows**2).mean(axis=0))
    return rows / np.where(sd > 0, sd, 1)


def _shrunk_covariance(rows: Array, sd: Array) -> Array:
    shrinkage = _SHRINKAGES[_held_out_scores(rows)[1].argmax()]
    correlation = (1 - shrinkage) / len(rows) * (rows.T @ rows)
    np.fill_diagonal(correlation, 1)
    return sd[:, None] * correlation * sd


def _held_out_scores(rows: Array) -> tuple[Array, Array]:
    """Mean log-likelihood a gene of every third row, by rank and by shrinkage."""
    by_rank, by_shrinkage = np.zeros(len(_RANKS)), np.zeros(len(_SHRINKAGES))
    rows = rows[:, rows.any(axis=0)]
    if len(rows) < LEAST_ROWS or not rows.size:
        return by_rank, by_shrinkage
    held_out = np.arange(len(rows)) % 3 == 1
    centre = rows[~held_out].mean(axis=0)
    spectrum, test = _Spectrum(rows[~held_out] - centre), rows[held_out] - centre
    by_rank[:] = [spectrum.score_rank(test, rank) for rank in _RANKS]
    by_shrinkage[:] = spectrum.score_shrinkages(test)
    return by_rank / rows.shape[1], by_shrinkage / rows.shape[1]


class _Spectrum:
    """The principal axes of centred rows of about unit variance."""

    def __init__(self, rows: Array) -> None:
        self.n_rows, self.n_genes = rows.shape
        if self.n_rows > self.n_genes:  # several times quicker, in less memory
            squares, axes = np.linalg.eigh(rows.T @ rows)
            squares, self.axes = np.maximum(squares[::-1], 0), axes.T[::-1].copy()
        else:
            _, singular, self.axes = np.linalg.svd(rows, full_matrices=False)
            squares = singular**2
        self.values = squares / self.n_rows
        self.variances = (rows**2).mean(axis=0)

    def factors(self, rank: int) -> tuple[Array, Array]:
        """Loadings and specific variances, by probabilistic PCA."""
        rank = min(rank, self.n_rows // 3, self.n_genes // 2)
        if not rank:
            return self.axes[:0], np.ones(self.n_genes)
        axes, values = self.axes[:rank], self.values[:rank]
        # The axes were fitted to these rows, so new rows leave more unexplained.
        optimism = (self.n_rows + rank) / (self.n_rows - 1 - rank) / (1 - rank / self.n_genes)
        specific = optimism * np.maximum(self.variances - values @ axes**2, 0)
        specific += _PRIOR_ROWS / (self.n_rows + _PRIOR_ROWS) * (specific.mean() - specific)
        strengths = np.maximum(values - specific.mean() * (1 + self.n_genes / self.n_rows), 0)
        return np.sqrt(strengths)[:, None] * axes, np.maximum(specific, _LEAST_SPECIFIC)

    def score_rank(self, test: Array, rank: int) -> float:
        loadings, specific = self.factors(rank)
        # With specific variances of one, the covariance is the identity but along the factors.
        test, sd = test / np.sqrt(specific), np.sqrt(specific)
        _, singular, axes = np.linalg.svd(loadings / sd, full_matrices=False)
        along, strengths = ((test @ axes.T) ** 2).mean(axis=0), singular**2
        distance = (test**2).sum() / len(test) - along @ (strengths / (1 + strengths))
        return -(np.log(specific).sum() + np.log1p(strengths).sum() + distance) / 2

    def score_shrinkages(self, test: Array) -> Array:
        along = ((test @ self.axes.T) ** 2).mean(axis=0)
        across, n_across = (test**2).sum() / len(test) - along.sum(), self.n_genes - len(along)
        shrinkages = np.array(_SHRINKAGES)
        values = np.outer(1 - shrinkages, self.values) + shrinkages[:, None]
        inside = (np.log(values) + along / values).sum(axis=1)
        return -(inside + n_across * np.log(shrinkages) + across / shrinkages) / 2
