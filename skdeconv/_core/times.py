"""Reads times, which are numbers or dates."""

import re
from collections.abc import Callable, Iterable
from contextlib import suppress
from datetime import date, datetime
from numbers import Real
from typing import Any

import numpy as np

from .labels import tidy
from .types import Array

_NUMBER = re.compile(r"[-+]?(\d+\.?\d*|\.\d+)([eE][-+]?\d+)?")
# The year must come first: 01/02/2020 is January to some and February to others.
_DATE = re.compile(r"\d{4}(-\d\d|[-/]\d\d[-/]\d\d([ T]\d\d:\d\d(:\d\d)?)?)")


def spells_number(text: str) -> bool:
    return bool(_NUMBER.fullmatch(text))


def read_times(values: Iterable[Any], name: Callable[[int], str], advice: str = "") -> Array:
    """Distinct times as float64, with dates in years: 2 July 2020 is 2020.5.

    ``name`` says what the time at a position belongs to, and ``advice`` ends the message about
    one that cannot be read.
    """
    times: dict[float, int] = {}
    kinds = set()
    for position, value in enumerate(values):
        number, year = _as_number(value), _as_year(value)
        time = year if np.isnan(number) else number
        if not np.isfinite(time):
            raise ValueError(
                f"The time of {name(position)} is {value!r}, which is not a number or a date. "
                f"Write a year as 1984 and a date as 1984-06-30. {advice}".strip()
            )
        kinds.add(np.isnan(number))
        if len(kinds) > 1:
            raise ValueError(f"Of {name(0)} and {name(position)}, only one has a date as its time.")
        if times.setdefault(time, position) != position:
            raise ValueError(
                f"The time {value!r} is repeated, in {name(times[time])} and {name(position)}."
            )
    return np.array(list(times))


def _as_number(value: Any) -> float:
    if isinstance(value, str):
        return float(tidy(value)) if spells_number(tidy(value)) else np.nan
    is_number = isinstance(value, Real) and not isinstance(value, bool | np.timedelta64)
    return float(value) if is_number else np.nan


def _as_year(value: Any) -> float:
    value = getattr(value, "start_time", value)  # of a pandas Period
    if isinstance(value, datetime):
        value = value.replace(tzinfo=None).isoformat()
    elif isinstance(value, str) and _DATE.fullmatch(tidy(value)):
        value = tidy(value).replace("/", "-")
    elif not isinstance(value, date | np.datetime64):
        return np.nan
    with suppress(ValueError):  # such as a 13th month
        moment = np.datetime64(value, "s")
        year = moment.astype("datetime64[Y]")
        start, end = np.array([year, year + 1], moment.dtype)
        return 1970 + year.astype(int) + (moment - start) / (end - start)
    return np.nan
