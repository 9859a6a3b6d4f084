import numpy as np
import pandas as pd
import polars as pl
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from skdeconv import ConvolutionDeconvolver

GROUPS = {"lymphoid": ["T", "nk"]}


def test_a_group_is_the_sum_of_its_types_in_every_result(study):
    model = ConvolutionDeconvolver(type_groups=GROUPS).fit(study.cells, study.labels)
    assert list(model.cell_types_) == list(model.get_feature_names_out()) == ["B", "lymphoid"]
    assert list(model.reference_.cell_types) == ["B", "NK", "T"]
    assert_allclose(model.predict(study.bulk), study.clean @ [[1, 0], [0, 1], [0, 1]])
    lower, upper = model.predict_interval(study.bulk)
    assert_allclose(upper[:, 1], 1 - lower[:, 0], atol=0.02)
    assert model.test_absence(study.bulk).pvalue[:, 1].max() < 1e-6

    parts = study.model.predict_profiles(study.bulk)[:, 1:] * study.clean[:, 1:, None]
    expected = parts.sum(axis=1) / study.clean[:, 1:].sum(axis=1, keepdims=True)
    assert_allclose(model.predict_profiles(study.bulk)[:, 1], expected)
    errors = study.clean[:, 0] - study.truth.B
    assert model.score(study.bulk, study.truth) == pytest.approx(-np.sqrt(np.mean(errors**2)))
    assert -0.03 < model.score(study.cells, study.labels) < 0


@pytest.mark.parametrize(
    ("groups", "message"),
    [
        ({"L": ["T", "CD4"]}, "names 'CD4', which is not"),
        ({"L": ["T", "B"], "M": ["T"]}, "puts 'T' in both 'L' and 'M'"),
        ({"B": ["T", "NK"]}, "group 'B' has the name of a cell type"),
        ({"L": []}, "no cell type for 'L'"),
    ],
)
def test_a_bad_group_is_named(study, groups, message):
    with pytest.raises(ValueError, match=message):
        ConvolutionDeconvolver(study.model.reference_, type_groups=groups).fit()


def test_one_group_of_all_types_is_certain(study):
    model = ConvolutionDeconvolver(study.model.reference_, type_groups={"all": ["B", "NK", "T"]})
    assert_allclose(model.fit().predict_interval(study.bulk), 1)
    assert model.test_absence(study.bulk).pvalue.max() < 1e-12


GENES = [f"Gene{i}" for i in range(600)]
BY_TYPE = {"B": GENES[:30], "T": GENES[30:60]}
MASK = pd.Series(np.arange(600) < 60, GENES)
MARKERS = {
    "mask in another order": MASK[::-1],
    "mask of fewer genes": MASK[:100],
    "mask without names": MASK.reset_index(drop=True),
    "list of NumPy flags": list(MASK.to_numpy()),
    "series of lists": pd.Series(BY_TYPE),
    "padded table": pd.DataFrame({"B": pd.Series(GENES[:20]), "T": pd.Series(GENES[20:60])}),
    "polars table": pl.DataFrame(BY_TYPE),
    "records": pd.DataFrame(BY_TYPE).to_records(index=False),
}


@pytest.mark.parametrize("markers", MARKERS.values(), ids=MARKERS)
def test_markers_are_read_as_users_hold_them(study, markers):
    model = ConvolutionDeconvolver(study.model.reference_, markers=markers).fit()
    assert_array_equal(model.markers_, range(60))


def test_a_mask_of_the_wrong_length_is_named(study):
    with pytest.raises(ValueError, match="mask of 100 values, but the reference has 600"):
        ConvolutionDeconvolver(study.model.reference_, markers=np.ones(100, bool)).fit()
