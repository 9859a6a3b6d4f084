import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.base import clone

from skdeconv import ConvolutionDeconvolver, Reference

MEANS = np.array([[20.0, 40, 15], [40, 20, 25]])


@pytest.mark.parametrize(
    ("second", "fault"),
    [
        (np.tri(3), "is not symmetric"),
        (2 - np.eye(3), "is not positive semi-definite"),
        (-np.eye(3), "is not positive semi-definite"),
        (np.eye(2), r"has shape \(2, 2\)"),
        (np.eye(3) * np.nan, "is not finite"),
    ],
)
def test_a_bad_covariance_names_its_type(second, fault):
    with pytest.raises(ValueError, match=f"cell type 'T' {fault}"):
        Reference(MEANS, [np.eye(3), second], cell_types=["B", "T"])


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"covariances": np.ones((3, 3, 2))}, "3 entries on its first axis.*'B', 'T'"),
        ({"covariances": np.ones((2, 4))}, "'B' has shape"),
        ({"means": MEANS * [[1], [np.inf]]}, "cell type 'T' are not all finite"),
        ({"means": MEANS.T}, "types in rows"),
        ({"cell_types": ["B", "B"]}, "repeats"),
        ({"cell_sizes": [1, 0]}, "cell size of 'T'"),
    ],
)
def test_other_faults_of_a_reference(change, message):
    good = {"means": MEANS, "covariances": np.ones((2, 3)), "cell_types": ["B", "T"]}
    with pytest.raises(ValueError, match=message):
        Reference(**good | change)


def test_a_reference_is_frozen_and_survives_clone():
    means = MEANS.copy()
    reference = Reference(means, np.ones((2, 3)))
    means[0] = 0
    assert_array_equal(reference.means, MEANS)
    with pytest.raises(ValueError, match="read-only"):
        reference.means[0] = 0
    with pytest.raises(AttributeError):
        reference.means = means
    assert clone(ConvolutionDeconvolver(reference)).reference is reference


def test_a_reference_takes_labels_from_a_frame_and_sums_repeated_genes():
    means = pd.DataFrame(MEANS, index=["B", "T"], columns=["a", "b", "a "])
    reference = Reference(means, [np.eye(3) + 1] * 2)
    assert (list(reference.cell_types), list(reference.genes)) == (["B", "T"], ["a", "b"])
    assert_allclose(reference.means, [[35, 40], [65, 20]])
    assert_allclose(reference.covariances[0], [[6, 2], [2, 2]])
    with pytest.raises(ValueError, match="same labels"):
        Reference(means, means[::-1])


def test_singular_covariances_need_fitted_noise():
    reference = Reference(MEANS, np.zeros((2, 3)))
    found = ConvolutionDeconvolver(reference).fit().predict([[0.3, 0.7] @ MEANS])
    assert_allclose(found, [[0.3, 0.7]], atol=1e-3)
    with pytest.raises(ValueError, match="fit_noise=True"):
        ConvolutionDeconvolver(reference, fit_noise=False).fit()


def every_result(model, bulk):
    tests, report = model.test_absence(bulk), model.diagnose(bulk)
    profiles = model.predict_profiles(bulk), model.predict_profiles(bulk, all_genes=True)
    bounds = model.predict_interval(bulk)
    return [model.predict(bulk), *bounds, *tests.values(), *report.values(), *profiles]


@pytest.mark.parametrize(
    ("learning", "predicting"),
    [
        ({"n_markers": 20}, {}),
        ({"covariance": "low_rank"}, {"cell_size": None}),
        ({"covariance": "full", "n_markers": 10}, {"fit_noise": False}),
        ({"markers": [f"Gene{i}" for i in range(100)]}, {"type_groups": {"L": ["B", "T"]}}),
    ],
)
@pytest.mark.filterwarnings("ignore:The reference cannot explain")
def test_a_stored_reference_gives_identical_results(study, tmp_path, learning, predicting):
    first = ConvolutionDeconvolver(**learning, **predicting)
    first.fit(study.cells, study.labels, np.arange(240) % 3).calibrate(study.bulk, study.truth)
    first.reference_.save(tmp_path / "reference.npz")
    for reference in (first.reference_, Reference.load(tmp_path / "reference.npz")):
        second = ConvolutionDeconvolver(reference, **predicting).fit()
        assert_array_equal(second.markers_, first.markers_)
        results = every_result(first, study.bulk[:2]), every_result(second, study.bulk[:2])
        for expected, found in zip(*results, strict=True):
            assert_array_equal(found, expected)


@pytest.mark.parametrize("unit", [1e-6, 1, 1e6])
def test_a_signature_needs_no_covariances_and_has_no_units(study, unit):
    means = study.cells.groupby(study.labels).mean()
    from_rows = ConvolutionDeconvolver().fit(means, means.index)  # a warning would be an error
    model = ConvolutionDeconvolver(Reference(unit * means)).fit()
    assert_allclose(model.predict(study.bulk), from_rows.predict(study.bulk), atol=1e-7)
    bounds = (one.predict_interval(study.bulk) for one in (model, from_rows))
    assert_allclose(*bounds, atol=1e-5)
    assert_allclose(model.predict(study.bulk), study.truth, atol=0.05)


def test_a_sheets_empty_lines_are_no_genes_of_a_signature(study):
    means = study.cells.groupby(study.labels).mean()
    assert_array_equal(Reference(means.reindex(columns=[np.nan, *means, np.nan])).means, means)


def test_a_normalised_signature_gives_rna_fractions_unless_sizes_are_given(study):
    means = study.cells.groupby(study.labels).mean()
    signature = Reference(means.div(means.sum(axis=1), axis=0))
    rna = study.truth * [1, 2, 4]
    found = ConvolutionDeconvolver(signature).fit().predict(study.bulk)
    assert_allclose(found, rna.div(rna.sum(axis=1), axis=0), atol=0.05)
    sized = ConvolutionDeconvolver(signature, cell_size={"B": 1, "NK": 2, "T": 4}).fit()
    assert_allclose(sized.predict(study.bulk), study.truth, atol=0.05)
    with pytest.raises(ValueError, match="transpose"):
        Reference(means.T)
