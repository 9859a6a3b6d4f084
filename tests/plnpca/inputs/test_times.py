"""How the imputer learns its columns' times."""

import io

import numpy as np
import pandas as pd
import polars as pl
import pytest
from numpy.testing import assert_array_equal

from skdeconv import PLNPCAImputer

YEARS = np.arange(2010, 2016)


def times_of(X, times="columns", **settings):
    return PLNPCAImputer(1, times=times, **settings).fit(X).times_


def test_times_come_from_any_header_and_skip_the_covariates(survey):
    saved = survey.assign(habitat=["dune", "wood"] * 15).to_csv(index=False)
    for X in pd.read_csv(io.StringIO(saved)), pl.read_csv(io.StringIO(saved)):
        assert_array_equal(times_of(X, covariates="habitat"), YEARS)
    assert_array_equal(times_of(pd.concat({"count": survey}, axis=1)), YEARS)
    assert_array_equal(times_of(survey.iloc[:, ::-1]), YEARS[::-1])
    assert_array_equal(times_of(survey.to_numpy(), range(2010, 2016)), YEARS)
    assert times_of(survey, None) is None


@pytest.mark.parametrize("codes", [40344 + 365 * np.arange(6), YEARS * 10_000 + 615])
def test_codes_for_dates_are_named_unless_they_are_passed_as_times(survey, codes):
    with pytest.warns(UserWarning, match=f"{codes[0]} look like codes for dates"):
        times_of(survey.set_axis(codes, axis=1))
    assert_array_equal(times_of(survey, codes), codes)


def test_a_bad_time_names_its_column(survey):
    with pytest.raises(ValueError, match="time of column 'X2010' is 'X2010'"):
        times_of(survey.add_prefix("X"))
    with pytest.raises(ValueError, match=r"column 'site'.*make it the index"):
        times_of(survey.reset_index(names="site"))
    with pytest.raises(ValueError, match="repeated, in column 2010 and column 2015"):
        times_of(survey, [1, 2, 3, 4, 5, 1])
    saved = survey.rename(columns={2015: 2014}).to_csv(index=False)
    with pytest.raises(ValueError, match=r"'2014.1' seems to repeat the time of column '2014'"):
        times_of(pd.read_csv(io.StringIO(saved)))
    with pytest.raises(ValueError, match="times has 5 entries, but needs one for each of the 6"):
        times_of(survey, YEARS[1:])
    with pytest.raises(TypeError, match="must be a sequence"):
        times_of(survey, set(YEARS))
    with pytest.raises(ValueError, match="needs a table with column labels"):
        times_of(survey.to_numpy())
    with pytest.raises(ValueError, match="'times' parameter"):
        times_of(survey, "years")
