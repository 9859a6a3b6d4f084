"""Checks that a later table has the columns of the one that was fitted."""

from typing import Any

from sklearn.utils.validation import validate_data

from ..._core.frames import TableReader
from ..._core.labels import fold
from ..._core.messages import listing
from .layout import Layout


def check_columns(estimator: Any, layout: Layout, reader: TableReader) -> None:
    """Refuse other columns, or the same in another order. Letter case and spaces may differ."""
    if reader.obs_labels != layout.obs_labels:
        raise ValueError(
            f"X must be an AnnData whose obs has {listing(layout.obs_labels)}, as it was in fit."
        )
    if reader.labels is not None:
        if reader.labels == layout.labels:
            return
        # Positions serve as the labels of an array, so that pd.DataFrame(X)[[1, 0]] is refused.
        fitted = list(map(fold, layout.labels or range(estimator.n_features_in_)))
        given = list(map(fold, reader.labels))
        if given == fitted and len(set(given)) == len(given):
            return
        if given != fitted and sorted(given) == sorted(fitted):
            position = next(j for j, label in enumerate(given) if label != fitted[j])
            raise ValueError(
                "The feature names should match those that were passed during fit.\n"
                "Feature names must be in the same order as they were in fit.\n"
                f"X has {reader.column_name(position)} at position {position}."
            )
    validate_data(estimator, reader.header, skip_check_array=True, reset=False)
