"""Reads what is known of the samples: their group, their covariates and their subjects."""

import re
from collections.abc import Mapping
from datetime import timedelta
from typing import Any, NamedTuple

import numpy as np
from narwhals.dependencies import is_into_dataframe

from .._core.annotated import obs_column
from .._core.frames import TableReader, row_index
from .._core.labels import fold, is_blank, label_array, tidy
from .._core.messages import listing, warn
from .._core.times import read_times
from .._core.types import Array, Table

# A decimal comma is matched too, so that it is refused as a number and never taken for a label.
_NUMBER = re.compile(r"[-+]?(\d+[.,]?\d*|\.\d+)(e[-+]?\d+)?")
# Likewise a date that does not start with its year.
_DATE = re.compile(r"\d{1,4}([-/.])\d\d?\1\d{1,4}([ t].*)?")
_YEAR = timedelta(days=365.25)
_GAPS = "na", "n/a", "#n/a", "nan"


class Column(NamedTuple):
    """One value a sample: numbers, or positions among the ``labels``."""

    name: str
    values: Array
    labels: list[Any] | None

    def regressors(self) -> Array:
        if self.labels is None:
            return self.values[:, None]
        return self.values[:, None] == np.arange(1, len(self.labels))


class Design(NamedTuple):
    """What is known of the samples that have an estimate."""

    kept: Array  # a mask of the rows of X
    group: Column
    covariates: Array  # (n, k): orthonormal columns of mean zero, which span those given
    subjects: Array  # (n,): codes from zero

    @property
    def has_two_groups(self) -> bool:
        return len(np.unique(self.group.values)) == 2

    @property
    def ends(self) -> tuple[float, float]:
        """A typical low and high value of the group: its two, or the mean ± its deviation."""
        values = self.group.values
        if self.has_two_groups:
            return values.min(), values.max()
        return values.mean() - values.std(), values.mean() + values.std()

    @property
    def adjusted_group(self) -> Array:
        """The part of the group that neither a constant nor the covariates predict."""
        return _residual(self.group.values, self.covariates)


def read_design(
    X: Table, estimates: Array, group: Any, covariates: Any = None, subjects: Any = None
) -> Design:
    """The arguments are those of ``compare_proportions``, and the model's estimates for X."""
    reader = _Reader(X, kept=~np.isnan(estimates[:, 0]))
    if not reader.kept.all():
        left_out = listing(reader.names[~reader.kept], 20)
        warn(f"Sample {left_out} has no estimate, and is left out of the comparison.")

    compared = reader.single(group, "group")
    n_samples = len(compared.values)
    people = np.arange(n_samples)
    if subjects is not None:
        people = np.unique(reader.single(subjects, "subjects", True).values, return_inverse=True)[1]
    _check_group(compared, people, "sample" if subjects is None else "subject")

    others = [] if covariates is None else reader.columns(covariates, "covariates")
    design = Design(reader.kept, compared, _span(others, n_samples), people)
    _check_covariates(design, others)
    return design


def _check_group(group: Column, subjects: Array, unit: str) -> None:
    values = np.unique(group.values)
    shown = group.labels or values.tolist()
    if len(values) == 1:
        raise ValueError(
            f"group is constant: it is {shown[0]!r} for every sample, so there is nothing to "
            "compare. It must be two labels, or a number that varies."
        )
    if group.labels and len(values) > 2:
        raise ValueError(
            f"group has {len(values)} labels, {listing(shown)}, but only two can be compared. "
            "Pass the samples of two groups, or a number such as a dose."
        )
    for value, label in zip(values, shown, strict=True) if len(values) == 2 else ():
        if len(np.unique(subjects[group.values == value])) == 1:
            raise ValueError(
                f"The group {label!r} has only one {unit} with an estimate, and needs at least "
                f"two to show how {unit}s vary."
            )
    if not subjects.any():
        raise ValueError("subjects is the same for every sample. It needs at least two.")


def _check_covariates(design: Design, covariates: list[Column]) -> None:
    group, (n_samples, n_terms) = design.group.values, design.covariates.shape

    def is_determined(by: Array) -> bool:
        return bool(_residual(group, by).std() < 1e-6 * group.std())

    if n_samples < n_terms + 3:
        widest = max(covariates, key=lambda column: column.regressors().shape[1])
        hint = f" {widest.name} has {len(widest.labels)} labels." if widest.labels else ""
        raise ValueError(
            f"{n_samples} samples are too few for the group and {n_terms} terms of covariates."
            f"{hint} Use fewer covariates, or fewer labels."
        )
    if is_determined(design.covariates):
        alone = [one.name for one in covariates if is_determined(_span([one], n_samples))]
        raise ValueError(
            f"The group is confounded with {alone[0] if alone else 'the covariates together'}: "
            "one follows from the other, so their effects cannot be told apart. Leave out that "
            "covariate, or pass it as subjects if it names the donors."
        )


def _span(columns: list[Column], n_samples: int) -> Array:
    """An orthonormal basis of the centred columns. Those that add nothing do no harm."""
    matrix = np.hstack([np.empty((n_samples, 0)), *(column.regressors() for column in columns)])
    matrix = matrix[:, np.ptp(matrix, axis=0) > 0]
    scaled = (matrix - matrix.mean(axis=0)) / (matrix.std(axis=0) * n_samples**0.5)
    axes, lengths, _ = np.linalg.svd(scaled, full_matrices=False)
    return axes[:, lengths > 1e-8]


def _residual(values: Array, basis: Array) -> Array:
    centred = values - values.mean()
    return centred - basis @ (basis.T @ centred)


class _Reader:
    """Reads columns that describe the rows of X, and keeps the ``kept`` rows."""

    def __init__(self, X: Table, kept: Array) -> None:
        self.X, self.kept, index = X, kept, row_index(X)
        self.has_index = index is not None
        self.names = label_array(range(len(kept)) if index is None else index)

    def single(self, given: Any, parameter: str, as_labels: bool = False) -> Column:
        columns = self.columns(given, parameter, as_labels)
        if len(columns) != 1:
            raise ValueError(f"{parameter} must be one column, but has {len(columns)}.")
        return columns[0]

    def columns(self, given: Any, parameter: str, as_labels: bool = False) -> list[Column]:
        """Those of a table, a mapping, a single column, or names in an AnnData's ``obs``."""
        if parameter == "covariates" and _are_names(given, len(self.kept)):
            given = dict(zip(given, given, strict=True))
        if isinstance(given, Mapping) and parameter == "covariates":
            named = {
                f"{parameter} {key!r}": obs_column(self.X, given[key], parameter) for key in given
            }
            return [self.single(values, name) for name, values in named.items()]

        table = _as_table(obs_column(self.X, given, parameter), parameter)
        entries = [table.values(j) for j in range(table.shape[1])]
        is_gap = np.array([[_is_gap(value) for value in values.tolist()] for values in entries])
        rows = self._rows(table, np.logical_and.reduce(is_gap))[self.kept]
        columns = []
        for j, values in enumerate(entries):
            name = parameter
            if parameter == "covariates":
                name = f"{parameter} {table.all_labels[j]!r}"
            if is_gap[j, rows].any():
                raise ValueError(
                    f"{name} is missing (NaN) for sample {self._named(is_gap[j, rows])}. Fill it "
                    "in, or leave that sample out of X too."
                )
            columns.append(self._column(name, values[rows], table.declared_levels(j), as_labels))
        return columns

    def _rows(self, table: TableReader, is_empty: Array) -> Array:
        """The table's row for each sample: all of them, but for a sheet's empty lines."""
        name, rows, n_samples = table.name, np.arange(table.shape[0]), len(self.kept)
        if len(rows) > n_samples == (~is_empty).sum():
            rows = rows[~is_empty]
        elif len(rows) > n_samples and table.index is not None:
            rows = rows[~(is_empty & [is_blank(label) for label in table.index])]
        if len(rows) != n_samples:
            raise ValueError(
                f"X has {n_samples} samples, but {name} has {len(rows)} rows. Pass one for each "
                f"sample, in the same order: in pandas, {name}.loc[X.index]."
            )
        if self.has_index and table.index is not None:
            self._check_order(label_array(table.index[rows]), name)
        return rows

    def _check_order(self, names: Array, name: str) -> None:
        """Rows are paired by position, which their names must not contradict."""
        # A sheet's empty lines turn its whole numbers into floats.
        ours, theirs = (
            np.array([fold(label).removesuffix(".0") for label in one])
            for one in (self.names, names)
        )
        differs = (ours != theirs) & self.kept
        if differs.any() and set(ours) == set(theirs):
            raise ValueError(
                f"{name} has the row names of X in another order. Pass {name}.loc[X.index], or "
                f"{name}.to_numpy() if its order is right."
            )
        # Row numbers say nothing of the other table's names, unless those are the same numbers.
        are_named = [not all(map(str.isdigit, one)) for one in (ours, theirs)]
        are_ids = not any(
            np.array_equal(one, np.arange(len(one)).astype(str)) for one in (ours, theirs)
        )
        if differs.any() and (all(are_named) or (are_ids and set(ours) & set(theirs))):
            row = differs.argmax()
            raise ValueError(
                f"{name} has {names[row]!r} where X has sample {self.names[row]!r}. Pass "
                f"{name}.loc[X.index], or {name}.to_numpy() if its order is right."
            )

    def _column(self, name: str, values: Array, order: list[Any] | None, as_labels: bool) -> Column:
        keys = [fold(one / _YEAR if isinstance(one, timedelta) else one) for one in values.tolist()]
        is_number = np.array([bool(_NUMBER.fullmatch(key)) for key in keys])
        are_labels, advice = (
            as_labels or order is not None,
            "If it holds labels, make it categorical.",
        )
        if not are_labels and np.mean([bool(_DATE.fullmatch(key)) for key in keys]) > 0.5:
            names = self.names[self.kept]
            years = read_times(
                values, lambda i: f"sample {names[i]!r} in {name}", advice, repeats=True
            )
            return Column(name, years, None)
        if not are_labels and is_number.mean() > 0.5:
            if (is_wrong := ~is_number | np.array(["," in key for key in keys])).any():
                raise ValueError(
                    f"{name} has {listing(values[is_wrong])} for sample {self._named(is_wrong)}, "
                    f"where a finite number is expected. {advice}"
                )
            return Column(name, np.array(keys, float), None)
        # Labels that differ only in letter case or stray spaces are one, spelt as it came first.
        spelling = dict(zip(keys[::-1], values.tolist()[::-1], strict=True))
        ordered = sorted(spelling) if order is None else map(fold, order)
        levels = [key for key in dict.fromkeys(ordered) if key in spelling]
        position = {key: i for i, key in enumerate(levels)}
        codes = np.array([position[key] for key in keys], float)
        return Column(name, codes, [tidy(spelling[key]) for key in levels])

    def _named(self, among_kept: Array) -> str:
        return listing(self.names[self.kept][among_kept])


def _as_table(given: Any, name: str) -> TableReader:
    if hasattr(given, "categories"):  # a pandas Categorical, whose order must not be lost
        import pandas as pd

        given = pd.Series(given)
    if hasattr(given, "to_frame"):
        given = given.to_frame()
    if is_into_dataframe(given):
        return TableReader(given, name=name)
    values = np.asarray(given, object)
    if values.ndim not in (1, 2):
        raise ValueError(f"{name} must have one entry for each sample, but is {given!r:.60}.")
    return TableReader(values.reshape(len(values), -1), name=name)


def _are_names(given: Any, n_samples: int) -> bool:
    """Whether a list names columns, and does not hold a label for each sample."""
    is_list = isinstance(given, list | tuple) and len(given) != n_samples
    return is_list and all(isinstance(key, str) for key in given)


def _is_gap(value: Any) -> bool:
    return is_blank(value) or (isinstance(value, str) and fold(value) in _GAPS)
