"""The imputer inside scikit-learn's containers and searches."""

import numpy as np
import pandas as pd
import polars as pl
import pytest
from numpy.testing import assert_allclose
from sklearn.compose import make_column_transformer
from sklearn.impute import SimpleImputer

from skdeconv import PLNPCAImputer
from skdeconv.datasets import make_counts


def test_year_columns_get_the_names_that_simple_imputer_gives_them():
    table = pd.DataFrame(make_counts(40, 5, random_state=0).data, columns=range(2010, 2015))
    ours, theirs = (
        make_column_transformer((step, [0, 1, 2]), verbose_feature_names_out=False).fit(table)
        for step in (PLNPCAImputer(1), SimpleImputer())
    )
    assert list(ours.get_feature_names_out()) == list(theirs.get_feature_names_out())
    filled = ours.set_output(transform="pandas").fit_transform(table)
    assert_allclose(filled, PLNPCAImputer(1).fit_transform(table.iloc[:, :3]))


@pytest.mark.parametrize("library", ["pandas", "polars"])
def test_a_declared_level_that_fit_lacks_gets_the_average_effect(library):
    rng, levels = np.random.default_rng(0), ["dune", "farm", "wood"]
    habitat = np.array(["dune", "farm", "wood"] + ["farm", "wood"] * 50)
    counts = rng.poisson(np.where(habitat == "wood", 80, 20)[:, None], (103, 4)).astype(float)
    counts[:3] = np.nan
    table = pd.DataFrame(counts, columns=list("abcd"))
    if library == "pandas":
        table["habitat"] = pd.Categorical(habitat, levels)
    else:
        table = pl.DataFrame(
            table.to_dict("list") | {"habitat": pl.Series(habitat, dtype=pl.Enum(levels))}
        )
    imputer = PLNPCAImputer(1, covariates="habitat", output="counts").fit(table[3:])
    assert list(imputer.covariate_names_) == ["habitat=wood"]
    assert_allclose(imputer.transform(table[:3]).mean(axis=1), [40, 20, 80], rtol=0.1)
    assert np.isfinite(imputer.score(table))
