from io import StringIO

import numpy as np
import pandas as pd
import polars as pl
import pytest

from skdeconv.compare import compare_expression, compare_proportions
from skdeconv.compare._inputs import read_design

CLEAN = """sample,group,age,sex,donor
s0,healthy,31,f,p1
s1,healthy,45,m,p1
s2,healthy,52,m,p2
s3,healthy,28,f,p3
s4,sick,61,f,p4
s5,sick,39.5,m,p5
s6,sick,47,f,p5
s7,sick,55,m,p6
"""
UNTIDY = """sample,group,age,sex,donor
S0,healthy ,31,F,P1
s1 ,HEALTHY, 45,m,p1
,,,,
s2, healthy,52 ,M ,p2
s3,Healthy,28,f,p3
s4,Sick,61,f,p4
s5,SICK,39.5,m,p5
s6,sick\u00a0,47, F,P5
s7,sick,55,m,p6
,,,,
,,,,
"""
X = pd.DataFrame(np.ones((8, 2)), [f"s{i}" for i in range(8)])
SHEET = pd.read_csv(StringIO(CLEAN), index_col=0)


def read(group, covariates=None, subjects=None, samples=X):
    return read_design(samples, np.ones((8, 2)), group, covariates, subjects)


def assert_same(one, other):
    np.testing.assert_array_equal(one.group.values, other.group.values)
    np.testing.assert_array_equal(one.subjects, other.subjects)
    np.testing.assert_allclose(one.adjusted_group, other.adjusted_group)


@pytest.mark.parametrize(
    "load",
    [
        lambda text: pd.read_csv(StringIO(text), index_col=0),
        lambda text: pd.read_csv(StringIO(text), index_col=0, dtype=str, keep_default_na=False),
        lambda text: pd.read_csv(StringIO(text)).convert_dtypes(),
        lambda text: pd.read_csv(StringIO(text), dtype={"group": "category", "sex": "category"}),
        lambda text: pl.read_csv(StringIO(text)),
    ],
)
def test_an_untidy_sheet_reads_as_the_clean_one(load):
    sheet = load(UNTIDY)
    found = read(sheet["group"], sheet[["age", "sex"]], sheet["donor"])
    assert_same(found, read(SHEET.group, SHEET[["age", "sex"]], SHEET.donor))
    assert found.group.values.tolist() == 4 * [0] + 4 * [1]
    assert found.subjects.tolist() == [0, 0, 1, 2, 3, 4, 4, 5]


def test_every_container_reads_alike():
    expected = read(SHEET.group, SHEET[["age", "sex"]])
    numbers = np.c_[SHEET.age, SHEET.sex == "m"]
    for covariates in numbers, numbers.tolist(), dict(SHEET[["age", "sex"]].items()):
        for group in SHEET.group.tolist(), SHEET[["group"]], SHEET.group.to_numpy() == "sick":
            assert_same(read(group, covariates), expected)


def test_columns_of_obs_can_be_named():
    adata = pytest.importorskip("anndata").AnnData(X.to_numpy(), SHEET)
    expected = read(SHEET.group, SHEET[["age", "sex"]], SHEET.donor)
    assert_same(read("Group", ["age", "sex"], "donor", adata), expected)
    assert_same(read("group", "age", samples=adata), read(SHEET.group, SHEET.age))
    with pytest.raises(ValueError, match="covariates names 'weight'"):
        read("group", ["age", "weight"], samples=adata)


def test_a_declared_order_sets_the_direction():
    order = ["unused", "sick", "healthy"]
    categorical = pd.Categorical(SHEET.group, order)
    for group in (
        categorical,
        pd.Series(categorical),
        pl.Series(list(SHEET.group), dtype=pl.Enum(order)),
    ):
        assert read(group).group.labels == ["sick", "healthy"]
        assert read(group).group.values.tolist() == 4 * [1] + 4 * [0]


def test_covariates_that_add_nothing_change_nothing():
    more = SHEET[["age"]].assign(months=12 * SHEET.age, site="here", year=2020)
    assert_same(read(SHEET.group, more), read(SHEET.group, SHEET.age))


def test_dates_are_years_unless_they_are_categorical():
    dates = pd.Series(pd.Timestamp("2020-01-01") + pd.to_timedelta(100 * SHEET.age, "D"))
    text, expected = dates.dt.strftime("%Y-%m-%d"), read(SHEET.group, SHEET.age).adjusted_group
    for given in (
        dates,
        dates.to_numpy(),
        dates.dt.date,
        dates.dt.tz_localize("UTC"),
        dates - dates.min(),
        text,
        pl.Series(text.tolist()).str.to_date(),
    ):
        np.testing.assert_allclose(read(SHEET.group, given).adjusted_group, expected, atol=1e-3)
    assert read(dates).group.values[0] == pytest.approx(2020 + 3100 / 365.25, abs=0.01)
    batches = pd.Categorical(dates.iloc[[0, 1, 2, 0, 1, 2, 0, 1]])
    assert_same(read(SHEET.group, batches), read(SHEET.group, list("abcabcab")))


def changed(column, value):
    return SHEET[column].astype(object).mask(SHEET.index == "s2", value)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ([["a"] + 7 * ["b"]], "group 'a' has only one sample"),
        ([[0] * 7 + [1]], "group 1.0 has only one sample"),
        ([SHEET.group, None, list("aaaabcde")], "'healthy' has only one subject"),
        ([SHEET.age, None, 8 * ["a"]], "subjects is the same"),
        ([8 * ["a"]], "constant: it is 'a'"),
        ([np.full(8, 2.5)], "constant: it is 2.5"),
        ([changed("group", "helthy")], "3 labels, 'healthy', 'helthy', 'sick'"),
        ([changed("group", None)], r"group is missing \(NaN\) for sample 's2'"),
        ([changed("group", " ")], "missing .* 's2'"),
        ([changed("age", "n/a")], "missing .* 's2'"),
        ([changed("age", np.inf)], "inf for sample 's2', where a finite number"),
        ([SHEET.group, changed("age", np.nan)], "covariates 'age' is missing .* 's2'"),
        ([SHEET.group, changed("age", "52,5")], "'age' has '52,5' for sample 's2'"),
        ([SHEET.group, changed("age", ">50")], "'age' has '>50' for sample 's2'"),
        ([SHEET.group, [f"0{i}/02/2020" for i in range(1, 9)]], "'s0' in covariates .* 1984-06-30"),
        ([SHEET.group, None, changed("donor", None)], "subjects is missing .* 's2'"),
        ([SHEET.group, SHEET[["age", "group"]]], "confounded with covariates 'group'"),
        ([SHEET.age, np.c_[SHEET.age - np.arange(8), range(8)]], "the covariates together"),
        ([SHEET.group, SHEET.reset_index()[["sample"]]], "too few .* 'sample' has 8 labels"),
        ([SHEET.group[::-1]], "group has the row names of X in another order"),
        ([SHEET.group, SHEET[["age"]][::-1]], "covariates has the row names of X in another"),
        ([SHEET.group.rename({"s2": "s9"})], "'s9' where X has sample 's2'"),
        ([SHEET.group[:7]], "X has 8 samples, but group has 7 rows"),
        ([SHEET[["group", "sex"]]], "one column, but has 2"),
        (["group"], "X is not an AnnData"),
        ([None], "one entry for each sample"),
    ],
)
def test_a_faulty_design_is_named(arguments, message):
    with pytest.raises(ValueError, match=message):
        read(*arguments)


def test_numbered_samples_must_agree_too():
    samples, numbers = X.set_axis(range(101, 109)), [101, 102, 103, 104, 106, 107, 108, 109]
    with pytest.raises(ValueError, match="106 where X has sample 105"):
        read(SHEET.group.set_axis(numbers), samples=samples)
    with pytest.raises(ValueError, match="another order"):
        read(SHEET.group.set_axis(np.arange(108.0, 100, -1)), samples=samples)
    assert_same(read(SHEET.group.reset_index(drop=True), samples=samples), read(SHEET.group))


@pytest.mark.parametrize("compare", [compare_proportions, compare_expression])
def test_a_sample_without_an_estimate_is_left_out_and_named(tissue, compare):
    bulk, _, cases = tissue.draw(20, change=np.eye(4, 300))
    group = pd.Series(cases, bulk.index, object)
    bulk.loc["s3"], group["s3"] = 0.0, None  # its group no longer matters
    with pytest.warns(UserWarning, match="'s3'") as caught:
        found = compare(tissue.model, bulk, group)
    assert "left out of the comparison" in str(caught[-1].message)
    expected = compare(tissue.model, bulk.drop("s3"), group.drop("s3"))
    np.testing.assert_allclose(found.qvalue, expected.qvalue)


@pytest.mark.parametrize("compare", [compare_proportions, compare_expression])
def test_every_kind_of_table_gives_one_result_and_is_left_as_it_was(tissue, compare):
    bulk, _, cases = tissue.draw(20, change=2 * np.eye(4, 300))
    before, expected = bulk.copy(), compare(tissue.model, bulk, cases)
    tables = [pl.DataFrame(bulk.to_dict("list")), bulk.iloc[:, ::-1], bulk.astype("Sparse[float]")]
    for table in tables:
        assert compare(tissue.model, table, cases).qvalue == pytest.approx(expected.qvalue)
    pd.testing.assert_frame_equal(bulk, before)
