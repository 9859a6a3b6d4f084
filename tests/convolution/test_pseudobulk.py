import pandas as pd
import polars as pl
import pytest
from numpy.testing import assert_allclose

from skdeconv import make_pseudobulk


@pytest.mark.parametrize("frame", [pd.DataFrame, pl.DataFrame])
def test_pseudobulk_is_the_mean_of_one_donors_cells(frame):
    cells = frame({"a": [1, 0, 10, 0], "b": [0, 1, 0, 10]})
    bulk, truth = make_pseudobulk(
        cells, list("xyxy"), groups=[0, 0, 1, 1], n_samples=4, random_state=0
    )
    assert isinstance(bulk, frame)
    assert (list(bulk.columns), list(truth.columns)) == (["a", "b"], ["x", "y"])
    assert_allclose(bulk.to_numpy(), truth.to_numpy() * [[1], [10], [1], [10]])


def test_pseudobulk_keeps_integer_ids_and_sums_repeated_ones():
    cells = pd.DataFrame([[1, 0, 2], [0, 3, 0]], columns=[7, 5, 7])
    bulk, truth = make_pseudobulk(cells, [0, 1], n_samples=3, random_state=0)
    assert list(bulk.columns) == [7, 5]
    assert_allclose(bulk, 3 * truth)
