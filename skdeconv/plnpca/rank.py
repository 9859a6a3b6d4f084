"""Chooses the rank by how well it predicts held-out cells."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
from joblib import Parallel, delayed

from .._parallel import single_threaded_blas
from .._typing import Array
from .cells import log_predictive
from .parameters import Model
from .predictor import Predictor
from .solver import Fit, Settings, cold_start, maximize, warm_start
from .start import add_factors
from .table import Block, CountTable

MAX_AUTO_RANK = 60
_N_FOLDS = 5
_ENOUGH_HELD_OUT = 20_000  # cells; a large table gets that many from its first folds
_MAX_ROWS = 2000
_MAX_CELLS = 2_000_000
_MIN_ROWS = 200
_PATIENCE = 2
# Held-out scores settle long before the ELBO does.
_SETTINGS = Settings(ftol_rel=3e-4, max_rounds=12)


class RankCurve(NamedTuple):
    """The ranks that ``q="auto"`` tried, and how well each predicted.

    Attributes
    ----------
    ranks : ndarray of shape (n_ranks,)
    loss : ndarray of shape (n_ranks,)
        Minus the mean log probability of the held-out counts. Lower is better.
    standard_error : ndarray of shape (n_ranks,)
        The standard error of the difference between each loss and the lowest.
    """

    ranks: Array
    loss: Array
    standard_error: Array

    @property
    def chosen(self) -> int:
        """The smallest rank within one standard error of the best."""
        return int(self.ranks[np.argmax(self.loss <= self.loss.min() + self.standard_error)])


@dataclass
class _Fold:
    training: CountTable
    held_out: Array  # (n, p) booleans
    fit: Fit | None = None


def search_rank(
    table: CountTable,
    model: Model,
    rng: np.random.Generator,
    n_jobs: int | None,
    on_rank: Callable[[], object],
) -> RankCurve:
    """Raise the rank, each fit starting from the last, until the held-out loss stops falling."""
    sample, labels = _sample_and_label(table, rng)
    whole = sample.block(slice(None))
    folds = _make_folds(sample, whole, labels)
    if not folds:
        return RankCurve(np.array([1]), np.array([np.nan]), np.array([np.nan]))
    weights = np.concatenate([whole.weights[np.nonzero(fold.held_out)[0]] for fold in folds])

    ranks, losses = [], []
    with Parallel(n_jobs if len(folds) > 1 else 1) as parallel:
        for q in _ladder(min(sample.shape[1] - 1, MAX_AUTO_RANK)):
            results = parallel(delayed(_advance)(fold, whole, model, q) for fold in folds)
            for fold, (fit, _) in zip(folds, results, strict=True):
                fold.fit = fit
            ranks.append(q)
            losses.append(np.concatenate([loss for _, loss in results]))
            curve = _summarise(np.array(ranks), np.array(losses), weights)
            on_rank()
            if (curve.ranks > curve.chosen).sum() >= _PATIENCE:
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
            folds.append(_Fold(replace(sample, counts=counts, missing_value=np.nan), held_out))
            n_held_out += held_out.sum()
    # Several folds share the jobs between them; a single one spreads its blocks over them.
    if len(folds) > 1:
        for fold in folds:
            fold.training = replace(fold.training, n_threads=1)
    return folds


def _advance(fold: _Fold, whole: Block, model: Model, q: int) -> tuple[Fit, Array]:
    """Fit a fold at the next rank, and return the loss of each cell that it holds out."""
    table = fold.training
    with single_threaded_blas():
        if fold.fit is None:
            fit = cold_start(table, model, q, _SETTINGS)
        else:
            fit = warm_start(table, add_factors(table, fold.fit.parameters, fold.fit.rows, q))
        maximize(table, fit, _SETTINGS)
        moments = Predictor(fit.parameters).moments(whole, fit.rows)
        with np.errstate(over="ignore", invalid="ignore"):
            scores = log_predictive(
                whole, moments.mean, moments.variance, fit.parameters, fold.held_out
            )
    return fit, -np.nan_to_num(scores, nan=-1e100, neginf=-1e100)


def _summarise(ranks: Array, losses: Array, weights: Array) -> RankCurve:
    loss = np.average(losses, axis=1, weights=weights)
    excess = losses - losses[np.argmin(loss)] - (loss - loss.min())[:, None]
    return RankCurve(ranks, loss, np.sqrt(excess**2 @ weights) / weights.sum())
