"""Chooses the rank by how well it predicts held-out cells."""

from collections.abc import Callable, Iterator
from dataclasses import replace
from statistics import median_high
from typing import NamedTuple

import numpy as np
from joblib import Parallel, delayed

from .._core.threads import single_threaded_blas
from .._core.types import Array
from ._model.counts import Block, CountTable
from ._model.parameters import Model
from ._model.predictor import Predictor
from ._solver.rounds import Settings, maximize, start_fit

MAX_AUTO_RANK = 60
_N_FOLDS = 5
_ENOUGH_HELD_OUT = 20_000  # cells; a large table gets that many from its first folds
_MAX_ROWS = 2000
_MAX_CELLS = 2_000_000
_MIN_ROWS = 200
# The learnt prior switches spare factors off, so stopping too low costs more than going too high.
_PATIENCE = 6  # factors
_IDLE_FACTORS = 3
_ACTIVE_SHARE = 0.05  # of a factor's unit variance, that the rows' means account for
_NEGLIGIBLE_SHARE = 0.005
# Held-out scores settle long before the ELBO does.
_SETTINGS = Settings(ftol_rel=1e-4, max_rounds=20)


class RankCurve(NamedTuple):
    """The ranks that ``q="auto"`` tried, and how well each predicted.

    Attributes
    ----------
    ranks : ndarray of shape (n_ranks,)
    loss : ndarray of shape (n_ranks,)
        The mean squared error of the held-out counts, on the square-root scale.
    n_active : ndarray of shape (n_ranks,)
        How many of the factors most folds used. The learnt prior switches the others off.
    """

    ranks: Array
    loss: Array
    n_active: Array

    @property
    def chosen(self) -> int:
        """The active factors of the smallest rank whose loss is within 0.5% of the lowest.

        A fit that switched factors off only repeats a lower rank, and counts only if that rank
        was not tried: repeats would give it several draws at the lowest loss.
        """
        full = self.n_active == self.ranks
        loss = np.where(full | ~np.isin(self.n_active, self.ranks[full]), self.loss, np.inf)
        return int(self.n_active[np.argmax(loss <= loss.min() * (1 + _NEGLIGIBLE_SHARE))])


class _Fold(NamedTuple):
    training: CountTable
    held_out: Array  # (n, p) booleans


def search_rank(
    table: CountTable,
    model: Model,
    rng: np.random.Generator,
    n_jobs: int | None,
    on_rank: Callable[[], object],
) -> RankCurve:
    """Raise the rank until more factors neither lower the held-out loss nor get used."""
    sample, labels = _sample_and_label(table, rng)
    whole = sample.block(slice(None))
    folds = _make_folds(sample, whole, labels)
    if not folds:
        return RankCurve(np.array([1]), np.array([np.nan]), np.array([1]))
    weights = np.concatenate([whole.weights[np.nonzero(fold.held_out)[0]] for fold in folds])

    points = []
    with Parallel(n_jobs if len(folds) > 1 else 1, prefer="threads") as parallel:
        for q in _ladder(min(sample.shape[1] - 1, MAX_AUTO_RANK)):
            results = parallel(delayed(_try_rank)(fold, whole, model, q) for fold in folds)
            losses, in_use = zip(*results, strict=True)
            n_active = max(median_high(in_use), 1)
            points.append((q, np.average(np.hstack(losses), weights=weights), n_active))
            curve = RankCurve(*map(np.array, zip(*points, strict=True)))
            on_rank()
            if q >= min(curve.chosen + _PATIENCE, n_active + _IDLE_FACTORS):
                break
    return curve


def _ladder(largest: int) -> Iterator[int]:
    """1, 2, 3, 4, 5, 6, 8, 11, 15, 21, 29, 40, 56, and the largest allowed."""
    q = 1
    while q < largest:
        yield q
        q = max(q + 1, int(1.4 * q) if q > 5 else 0)
    yield max(largest, 1)


def _sample_and_label(table: CountTable, rng: np.random.Generator) -> tuple[CountTable, Array]:
    """Pick the rows to search on, and give each of their cells a fold.

    Both follow from what the rows and columns hold, not from where they stand, so shuffling the
    table or repeating a row in place of a weight leaves the choice as it is.
    """
    p = table.shape[1]
    sums = table.total(lambda b: (b.weights @ b.counts**2, b.weights @ b.counts))
    column_ranks = np.argsort(np.lexsort([table.observed_weight, *sums]))
    multipliers = rng.integers(2**63, size=p, dtype=np.uint64)[column_ranks] * 2 + 1

    def fingerprints(block: Block) -> Array:
        bits = np.where(block.gaps, -1, block.counts + 0.0).view(np.uint64)
        return (bits ^ (bits >> 32)) @ multipliers

    distinct, kind = np.unique(np.concatenate(list(table.map(fingerprints))), return_inverse=True)
    limit = min(_MAX_ROWS, max(_MAX_CELLS // p, _MIN_ROWS))
    kind = rng.permutation(len(distinct))[kind]
    rows = np.argsort(kind, kind="stable")
    # Few kinds of row in a very tall table: thin them all rather than keep a few kinds.
    rows = rows[kind[rows] < limit]
    rows = rows[:: max(len(rows) // limit, 1)]

    # Dealing a row's observed cells out in turn leaves it as many as possible in every fold.
    sample = table.take(rows)
    draws = rng.random((min(limit, len(distinct)), p + 1))[kind[rows]]
    keys = np.where(sample.block(slice(None)).effort > 0, draws[:, column_ranks], np.inf)
    turn = np.argsort(np.argsort(keys, axis=1), axis=1) + (draws[:, -1:] * _N_FOLDS).astype(int)
    return sample, turn % _N_FOLDS


def _make_folds(sample: CountTable, whole: Block, labels: Array) -> list[_Fold]:
    folds: list[_Fold] = []
    observed, n_held_out = whole.effort > 0, 0.0
    for label in range(_N_FOLDS):
        held_out = observed & (labels == label)
        if held_out.any() and (observed & ~held_out).any() and n_held_out < _ENOUGH_HELD_OUT:
            counts = np.where(whole.gaps | held_out, np.nan, whole.counts)
            folds.append(
                _Fold(
                    replace(sample, counts=counts, count_rows=None, missing_value=np.nan), held_out
                )
            )
            n_held_out += held_out.sum()
    if len(folds) == 1:
        return folds
    # Several folds share the jobs between them, where a single one spreads its blocks over them.
    return [_Fold(replace(training, n_threads=1), held_out) for training, held_out in folds]


def _try_rank(fold: _Fold, whole: Block, model: Model, q: int) -> tuple[Array, int]:
    """Return the loss of each held-out cell, and the number of factors in use.

    Each rank starts afresh: a factor added to a finished fit is often switched off unseen.
    """
    table = fold.training
    with single_threaded_blas():
        fit = maximize(table, start_fit(table, model, q, _SETTINGS), _SETTINGS)
        with np.errstate(over="ignore", invalid="ignore"):
            expected = Predictor(fit.parameters).expected_counts(whole, fit.rows)
    # The root evens out Poisson noise, so that a few huge counts do not pick the rank.
    losses = (np.sqrt(whole.counts) - np.sqrt(expected))[fold.held_out] ** 2
    means = fit.rows.mean
    explained = np.linalg.eigvalsh(means.T @ (means * table.weights[:, None])) / table.weights.sum()
    return np.where(np.isnan(losses), np.inf, losses), int((explained > _ACTIVE_SHARE).sum())
