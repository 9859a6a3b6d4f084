"""Scores any scikit-learn imputer on cells that it was not shown."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from sklearn.metrics import mean_poisson_deviance
from sklearn.utils import check_random_state

from ._core.frames import TableReader
from ._core.sklearn_private import unlabelled
from ._core.types import Array, Table
from ._core.validation import LEVEL, check_parameters

__all__ = ["HiddenCellScorer", "poisson_deviance"]

_LEAST_IMPUTED = 1e-3


def poisson_deviance(counts: Array, imputed: Array) -> float:
    """Return the mean Poisson deviance, with imputed values floored at 0.001.

    The floor lets imputers that return zeros or negative values be scored too.

    Parameters
    ----------
    counts, imputed : ndarray of shape (n_cells,)

    Returns
    -------
    float
        Lower is better.

    Examples
    --------
    >>> from skdeconv.metrics import poisson_deviance
    >>> poisson_deviance([0, 4], [1, 4])
    1.0
    """
    return float(mean_poisson_deviance(counts, np.maximum(imputed, _LEAST_IMPUTED)))


@dataclass(frozen=True)
class HiddenCellScorer:
    """A ``scoring`` for imputers: hide some observed cells, impute them, return minus the error.

    Parameters
    ----------
    fraction : float, default=0.2
        The share of the observed cells to hide.
    columns : list of labels or positions, optional
        The columns to hide cells in. By default, an imputer's ``count_columns_`` if it has them,
        and else all. Give them to compare imputers on a table with covariates or offsets.
    metric : callable, default=poisson_deviance
        Maps the true and the imputed values of the hidden cells to an error.
    random_state : int, default=0
        With the same seed and table, every imputer meets the same hidden cells.

    Examples
    --------
    >>> from sklearn.impute import KNNImputer
    >>> from sklearn.model_selection import cross_val_score
    >>> from skdeconv import PLNPCAImputer
    >>> from skdeconv.datasets import make_counts
    >>> from skdeconv.metrics import HiddenCellScorer
    >>> X = make_counts(random_state=0).data
    >>> ours, knn = (
    ...     cross_val_score(imputer, X, scoring=HiddenCellScorer()).mean()
    ...     for imputer in (PLNPCAImputer(q=2), KNNImputer())
    ... )
    >>> bool(ours > knn)
    True
    """

    fraction: float = 0.2
    columns: Sequence[Any] | None = None
    metric: Callable[[Array, Array], float] = poisson_deviance
    random_state: int = 0

    def __post_init__(self) -> None:
        constraints: dict[str, list[Any]] = {
            "fraction": [LEVEL],
            "columns": ["array-like", None],
            "metric": [callable],
            "random_state": ["random_state"],
        }
        check_parameters(constraints, vars(self), type(self).__name__)

    def __call__(self, estimator: Any, X: Table, y: object = None) -> float:
        """Score an imputer on some rows.

        Parameters
        ----------
        estimator : imputer, or Pipeline that ends in one
            Already fitted. Its ``output`` and ``add_indicator`` do not change the score.
        X : array, sparse matrix, DataFrame or AnnData of shape (n, n_features)
        y : None
            Ignored.

        Returns
        -------
        float
            Minus the error on the hidden cells, so that higher is better.
        """
        steps = (
            [step for _, step in estimator.steps] if hasattr(estimator, "steps") else [estimator]
        )
        imputer = unlabelled(steps[-1])
        if hasattr(imputer, "output"):
            imputer.output = "table"
        reader = TableReader(X, layer=getattr(imputer, "layer", None))
        positions = self._positions(reader, imputer)
        counts, gap = reader.dense(positions), getattr(imputer, "missing_values", np.nan)
        gap = gap if isinstance(gap, int | float | np.number) else np.nan
        observed = np.flatnonzero(~np.isnan(counts) & (counts != gap))
        if not observed.size:
            raise ValueError("X has no observed cell to hide.")
        n_hidden = max(round(self.fraction * observed.size), 1)
        hidden = check_random_state(self.random_state).choice(observed, n_hidden, replace=False)

        truth = counts.flat[hidden]
        counts.flat[hidden] = gap
        masked = reader.with_numbers(positions, counts)
        masked = estimator[:-1].transform(masked) if steps[1:] else masked
        filled = TableReader(imputer.transform(masked))
        n_flags = len(getattr(getattr(imputer, "indicator_", None), "features_", ()))
        if filled.shape[1] - n_flags != reader.shape[1]:
            raise ValueError(
                f"The imputer turned {reader.shape[1]} columns into {filled.shape[1] - n_flags}. "
                "Set keep_empty_features=True on it."
            )
        return -self.metric(truth, filled.dense(positions).flat[hidden])

    def _positions(self, reader: TableReader, imputer: Any) -> list[int]:
        if self.columns is not None:
            return [reader.find(column, "columns") for column in self.columns]
        return list(getattr(imputer, "count_columns_", range(reader.shape[1])))
