from datetime import date

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

from skdeconv._core.times import read_times

DAYS = ["2020-07-02", "2020-01-01", "1969-01-01"]


@pytest.mark.parametrize(
    "times",
    [
        [2020.5, 2020, np.int16(1969)],
        ["2020.5", " 2020", "1969"],
        DAYS,
        ["2020/07/02", "2020/01/01", "1969/01/01"],
        ["2020-07-02T00:00", "2020-01", "1969-01-01 00:00:00"],
        list(map(date.fromisoformat, DAYS)),
        np.array(DAYS, "datetime64[ns]"),
        pd.to_datetime(DAYS),
        pd.to_datetime(DAYS).tz_localize("Europe/Paris"),
        pd.PeriodIndex(DAYS, freq="D"),
    ],
)
def test_numbers_and_dates_are_read_as_years(times):
    assert_allclose(read_times(times, str), [2020.5, 2020, 1969], rtol=1e-14)


@pytest.mark.parametrize(
    "bad",
    ["X1984", "01/02/2020", "2020-13-01", "1984-85", "2010/11", None, np.nan, np.inf, True, pd.NaT],
)
def test_an_unreadable_time_is_named(bad):
    with pytest.raises(ValueError, match=r"The time of b is .* not a number or a date"):
        read_times([1983, bad], "ab".__getitem__)


def test_repeats_and_mixed_kinds_are_named():
    with pytest.raises(ValueError, match="'1984' is repeated, in a and c"):
        read_times([1984, 1985, "1984"], "abc".__getitem__)
    with pytest.raises(ValueError, match="Of a and b, only one has a date"):
        read_times([14, "2020-01-01"], "ab".__getitem__)
