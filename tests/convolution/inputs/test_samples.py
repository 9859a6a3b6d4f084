import numpy as np
import pytest
from numpy.testing import assert_array_equal
from scipy import sparse

from skdeconv import ConvolutionDeconvolver


@pytest.mark.parametrize("convert", [np.asarray, sparse.csr_array])
@pytest.mark.parametrize(("value", "fault"), [(0, "is zero on every marker"), (np.nan, "is NaN")])
def test_an_unusable_sample_is_nan_and_named_unless_all_are(study, convert, value, fault):
    model = ConvolutionDeconvolver().fit(study.cells.to_numpy(), study.labels)
    bulk, expected = study.bulk.to_numpy(copy=True), study.clean.copy()
    bulk[3], expected[3] = value, np.nan
    with pytest.warns(UserWarning, match=f"Sample 3 {fault}.*NaN"):
        assert_array_equal(model.predict(convert(bulk)), expected)
    with pytest.raises(ValueError, match=f"Sample 0 {fault}"):
        model.predict(convert(bulk[3:4]))


def test_every_method_passes_over_an_empty_sample(study):
    bulk = study.bulk.mul([1, 0, 1, 1, 1, 1], axis=0)

    def call(method):
        with pytest.warns(UserWarning, match="'S1' is zero"):
            return method(bulk)

    model = study.model
    tables = [*call(model.predict_interval), call(model.test_absence).pvalue]
    for table in (*tables, call(model.predict_profiles)[..., 0]):
        assert np.isnan(table).any(axis=1).tolist() == [False, True, False, False, False, False]
    assert call(model.diagnose).converged.tolist() == [True, False, True, True, True, True]
    assert -0.03 < call(lambda X: model.score(X, study.truth)) < 0


def test_an_empty_sample_on_a_small_panel(study):
    model = ConvolutionDeconvolver(n_markers=10).fit(study.cells, study.labels)
    panel = study.bulk.drop(columns=model.reference_.genes).mul([1, 0, 1, 1, 1, 1], axis=0)
    with pytest.warns(UserWarning, match="'S1' is zero"):
        assert np.isnan(model.predict(panel)).sum() == 3
