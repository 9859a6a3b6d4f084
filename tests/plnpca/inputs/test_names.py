"""Columns are known by their labels, and never read by position against them."""

import numpy as np
import pandas as pd
import polars as pl
import pytest
from numpy.testing import assert_array_equal

from skdeconv import PLNPCAImputer


@pytest.mark.parametrize(
    "relabel",
    [
        lambda X: X,
        lambda X: X.add_prefix("y"),
        lambda X: X.set_axis(range(6), axis=1),
        lambda X: X.set_axis(range(5, -1, -1), axis=1),
        lambda X: X.set_axis(pd.date_range("2020", periods=6), axis=1),
        lambda X: X.set_axis(["dl", "Dl", 2, 3, 4, 5], axis=1).iloc[:, :2],
        lambda X: pd.concat({"count": X}, axis=1),
    ],
)
def test_columns_in_another_order_are_refused(survey, relabel):
    X = relabel(survey)
    with pytest.raises(ValueError, match="same order"):
        PLNPCAImputer(1).fit(X).transform(X.iloc[:, ::-1])


def test_positions_are_the_labels_of_an_array(survey):
    X = survey.to_numpy()
    imputer = PLNPCAImputer(1).fit(X)
    assert_array_equal(imputer.transform(pd.DataFrame(X)), imputer.transform(X))
    with pytest.raises(ValueError, match="same order"):
        imputer.transform(pd.DataFrame(X).iloc[:, ::-1])


def test_labels_in_another_case_or_dtype_are_recognised(survey):
    X = survey.rename(columns={2010: "first"})
    imputer = PLNPCAImputer(1).fit(X)
    respelt = X.rename(columns=lambda label: f" {label}".upper())
    assert_array_equal(imputer.transform(respelt), imputer.transform(X))


def test_names_on_one_side_alone_are_warned_of_and_other_names_refused(survey):
    named, unnamed = PLNPCAImputer(1).fit(survey), PLNPCAImputer(1).fit(survey.to_numpy())
    with pytest.warns(UserWarning, match="does not have valid feature names"):
        named.transform(survey.to_numpy())
    with pytest.warns(UserWarning, match="fitted without feature names"):
        unnamed.transform(survey)
    with pytest.raises(ValueError, match=r"unseen at fit time:\n- 2016\n.*missing:\n- 2010"):
        named.transform(pl.DataFrame(survey.to_numpy(), list(map(str, range(2011, 2017)))))


def test_a_repeated_label_is_named(survey):
    with pytest.raises(ValueError, match="X has 2 columns named '2010'"):
        PLNPCAImputer(1).fit(survey.rename(columns={2011: 2010}))


def test_a_refused_refit_leaves_the_first_fit_whole(survey):
    imputer = PLNPCAImputer(1).fit(survey)
    before = imputer.transform(survey)
    with pytest.raises(ValueError, match="Negative"):
        imputer.fit(np.negative(survey.iloc[:, ::-1]))
    assert_array_equal(imputer.transform(survey), before)


@pytest.mark.parametrize("setting", [{"zero_inflation": "False"}, {"q": True}, {"tol": np.nan}])
def test_a_setting_of_the_wrong_kind_is_refused(survey, setting):
    with pytest.raises(ValueError, match=f"'{next(iter(setting))}' parameter of PLNPCAImputer"):
        PLNPCAImputer(**setting).fit(survey)
