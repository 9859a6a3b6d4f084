"""Mistakes that would not stop a fit are named, and clean tables never are."""

import io

import numpy as np
import pandas as pd
import pytest
from scipy import sparse

from skdeconv import PLNPCAImputer
from skdeconv.datasets import load_oaks, make_counts


def check(X, **settings):
    """All that a fit does before it solves. Any warning fails a test that does not expect it."""
    return PLNPCAImputer(**settings)._learn_input(X, None)


def with_row(X, position, label, values):
    return pd.concat([X[:position], values.to_frame(label).T, X[position:]])


MARGINS = {
    "row 'All sites'": lambda X: with_row(X, 30, "All sites", X.sum()),
    "row 'Gesamt'": lambda X: with_row(X, 11, "Gesamt", X.sum()),
    "row 'north'": lambda X: with_row(X, 20, "north", X[8:20].sum()),
    "row 'south'": lambda X: with_row(X, 8, "south", X[8:20].sum()),
    "row 'Grand total'": lambda X: with_row(X, 30, "Grand total", X.sum().round(-1) + 5),
    "row 30": lambda X: sparse.csr_array(with_row(X, 30, "", X.sum()).to_numpy()),
    "column 'all years'": lambda X: X.assign(**{"all years": X.sum(axis=1)}),
    "column 'Total'": lambda X: X[[2010, 2011]].assign(Total=X.sum(axis=1)),
    "column 6": lambda X: np.c_[
        X.fillna(1).mask(np.eye(30, 6) > 0), X.fillna(1).sum(axis=1).mask(np.arange(30) < 6)
    ],
}


@pytest.mark.parametrize("name", MARGINS)
def test_a_margin_is_named(survey, name):
    with pytest.warns(UserWarning, match=f"{name} seems to hold the totals"):
        check(MARGINS[name](survey))


def test_totals_name_a_margin_that_fit_never_saw_from_the_callers_line(survey):
    imputer = PLNPCAImputer(1).fit(survey)
    with pytest.warns(UserWarning, match="row 'All sites'") as caught:
        imputer.totals(MARGINS["row 'All sites'"](survey), n_draws=2)
    assert caught[0].filename == __file__


@pytest.mark.parametrize("convert", [lambda X: X / 1000, lambda X: X / 0.37, np.log1p])
def test_values_that_are_no_counts_are_named(survey, convert):
    with pytest.warns(UserWarning, match="not whole numbers.*raw counts"):
        check(convert(survey))


@pytest.mark.parametrize(
    "draw",
    [
        lambda rng: rng.integers(1, 9, (200, 1)),
        lambda rng: rng.choice([15, 30, 60], (200, 6)),
        lambda rng: rng.choice([0.25, 0.5, 1], (200, 6)),
        lambda rng: rng.uniform(1, 20, (200, 6)),
    ],
)
def test_effort_is_named_unless_it_was_logged(draw):
    rng = np.random.default_rng(0)
    effort = draw(rng)
    counts = rng.poisson(effort * rng.lognormal(1, 0.7, (200, 1)), (200, 6))
    offset = range(6, 6 + effort.shape[1])
    check(np.c_[counts, np.log(effort)], offset=offset)
    with pytest.warns(UserWarning, match="offset in column 6 looks like the effort itself"):
        check(np.c_[counts, effort], offset=offset)


def test_site_numbers_and_a_header_among_the_counts_are_named(survey):
    saved = survey.set_axis(np.r_[1:20, 25:36]).to_csv(index_label="site")
    with pytest.warns(UserWarning, match="column 'site' seems to number the rows"):
        check(pd.read_csv(io.StringIO(saved)))
    with pytest.warns(UserWarning, match="row 'site' seems to hold years"):
        check(pd.read_csv(io.StringIO("Skylarks,,,,,,\n,,,,,,\n" + saved), index_col=0))


@pytest.mark.parametrize("typo", ["site 01 ", "Site 01", "site\xa001"])
def test_a_site_under_two_spellings_is_named(survey, typo):
    records = survey.rename_axis("site").reset_index().melt("site").dropna()
    records.loc[(records.site == "site 01").idxmax(), "site"] = typo
    with pytest.warns(UserWarning, match="'site 01'.* one site under two spellings"):
        check(records.pivot(index="site", columns="variable", values="value"))
    check(survey.fillna(3).rename({"site 02": typo}))  # both were counted in one year


def test_points_that_separate_thousands_are_named(survey):
    counts = 37 * survey
    with pytest.warns(UserWarning, match="points may separate thousands"):
        check(counts.mask(counts > 999, counts / 1000))
    means = counts.clip(upper=900)
    means.iloc[0, :2] = 2.333, 4.5
    check(means)


def test_clean_tables_are_never_named(survey):
    oaks, rng = load_oaks(), np.random.default_rng(0)
    check(np.c_[oaks.counts, oaks.offsets], offset=range(114, 228))
    check((survey + survey[::-1].to_numpy()) / 2)  # the means of two visits
    check(survey.rename({"site 01": "Total Wipeout Marsh"}))
    check(np.arange(1990, 2050).reshape(12, 5))
    check(np.outer(range(1, 9), range(10, 60, 10)))
    for seed in range(60):
        n, p, mean = rng.choice([6, 30, 3000]), rng.choice([3, 5, 20]), rng.choice([0.3, 3, 300])
        data = make_counts(n, p, mean_count=mean, dispersion=1, missing=0.1, random_state=seed).data
        check(np.c_[data, rng.normal(3, 0.5, n)], offset=-1)
