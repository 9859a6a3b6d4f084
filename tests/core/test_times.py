from datetime import date

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

from skdeconv._core.times import read_times, warn_of_odd_times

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


@pytest.mark.parametrize("form", ["{}-{:02}", "{}/{:02}", " {} – {:02}"])
def test_winters_are_their_first_years(form):
    for years in range(2000, 2012), range(1997, 2015):
        labels = [form.format(year, (year + 1) % 100) for year in years]
        assert_allclose(read_times(labels, str), years)
    assert_allclose(read_times(["1999/2000", "2000/2001"], str), [1999, 2000])


def test_a_month_that_looks_like_a_winter_and_a_mistyped_winter():
    assert_allclose(read_times(["2005-06", "2005-07"], str), [2005.41, 2005.5], atol=0.01)
    with pytest.raises(ValueError, match="time of c is '2006-08', which is not a winter"):
        read_times(["2004-05", "2005-06", "2006-08"], "abc".__getitem__)


@pytest.mark.parametrize(
    ("times", "gap"),
    [
        (np.r_[2010:2015, 2105, 2016:2022], "2021, of 11, and 2105, of 5"),
        (np.r_[201, 2011:2022], "201, of 0, and 2011, of 1"),
        (np.arange(1994, 2006) % 100, "5, of 11, and 94, of 0"),
        (np.arange(1966, 2024) % 100, "23, of 57, and 66, of 0"),
        (np.r_[2020 + np.arange(12) / 12, 2202.5], "2020.92, of 11, and 2202.5, of 12"),
    ],
)
def test_a_time_far_from_the_others_is_named(times, gap):
    with pytest.warns(UserWarning, match=f"No time lies between {gap}"):
        warn_of_odd_times(times, str)


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize(
    "times",
    [
        np.r_[1968:1973, 1988:1992],  # two atlases
        np.r_[1900:1930, 1955:2020],
        np.r_[1900:2001:25],
        np.r_[2020.4:2020.6:0.02, 2021.4:2021.6:0.02],  # weekly in two summers
        np.r_[1950, 2020],
    ],
)
def test_pauses_of_real_schemes_are_not_named(times):
    warn_of_odd_times(times, str)
