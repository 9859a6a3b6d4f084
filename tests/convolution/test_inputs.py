"""Tables as users bring them give the clean result, or a message that names the cause."""

import numpy as np
import pandas as pd
import polars as pl
import pytest
from numpy.testing import assert_allclose
from scipy import sparse

from skdeconv import ConvolutionDeconvolver, Reference
from skdeconv.datasets import load_pbmc, make_convolution


def fit(cells, labels, **options):
    return ConvolutionDeconvolver(**options).fit(cells, labels)


def to_polars(frame):
    return pl.DataFrame(frame.to_numpy(), schema=list(frame.columns))


def renamed(frame, name):
    return frame.set_axis([name(i) for i in range(frame.shape[1])], axis=1)


CONTAINERS = {
    "array": lambda frame: frame.to_numpy(),
    "list": lambda frame: frame.to_numpy().tolist(),
    "float32": lambda frame: frame.astype("float32"),
    "nullable": lambda frame: frame.convert_dtypes(),
    "object": lambda frame: frame.astype(object),
    "pandas sparse": lambda frame: frame.astype(pd.SparseDtype(float, 0)),
    "polars": to_polars,
    "csr": lambda frame: sparse.csr_matrix(frame.to_numpy()),
    "csc": lambda frame: sparse.csc_array(frame.to_numpy()),
    "coo": lambda frame: sparse.coo_array(frame.to_numpy()),
}


@pytest.mark.parametrize("convert", CONTAINERS.values(), ids=CONTAINERS)
def test_every_container_gives_the_same_result(study, convert):
    found = fit(convert(study.cells), study.labels).predict(convert(study.bulk))
    assert_allclose(found, study.clean, atol=1e-5)


@pytest.mark.parametrize("convert", [list, pd.Series, pd.Categorical, pl.Series, pd.DataFrame])
def test_labels_in_any_container(study, convert):
    model = fit(study.cells, convert(study.labels))
    assert list(model.cell_types_) == ["B", "NK", "T"]
    assert_allclose(model.predict(study.bulk), study.clean)


def test_small_integers_do_not_overflow(study):
    counts = study.cells.clip(upper=255)
    found = [fit(counts.astype(t), study.labels).predict(study.bulk) for t in ("uint8", float)]
    assert_allclose(*found)


def test_a_sparse_reference_with_gene_names(study):
    cells = sparse.csr_array(study.cells.to_numpy())
    model = ConvolutionDeconvolver().fit(cells, study.labels, genes=study.cells.columns)
    assert_allclose(model.predict(study.bulk.iloc[:, ::-1]), study.clean, atol=1e-8)


@pytest.mark.parametrize(
    ("ours", "theirs"),
    [
        ("Gene{}".format, " GENE{} ".format),
        ("ENSG{:011}.4".format, "ensg{:011}.12".format),
        ("AC1.{}".format, "AC1.{}".format),
        (int, int),
        (int, str),
        (lambda i: 7 * i + 100, lambda i: 7.0 * i + 100),
    ],
)
def test_genes_match_whatever_their_spelling_and_order(study, ours, theirs):
    bulk = renamed(study.bulk, theirs).sample(frac=1, axis=1, random_state=0)
    bulk = pd.concat([bulk, pd.Series(1e6, bulk.index, name=theirs(9999))], axis=1)
    assert_allclose(fit(renamed(study.cells, ours), study.labels).predict(bulk), study.clean)


def test_a_gene_named_twice_is_summed(study):
    def split(frame):
        return pd.concat(
            [frame.iloc[:, :50] / 4, frame.iloc[:, 50:], frame.iloc[:, :50] * 0.75], axis=1
        )

    assert_allclose(study.model.predict(split(study.bulk)), study.clean, atol=1e-8)
    assert_allclose(
        fit(split(study.cells), study.labels).predict(study.bulk), study.clean, atol=1e-8
    )


def test_missing_and_nan_genes_are_marginalised():
    data = make_convolution(3, 40, random_state=0)
    means, covariances = data.reference.means, data.reference.covariances
    genes = [f"g{i}" for i in range(40)]
    smaller = ConvolutionDeconvolver(Reference(means[:, 10:], covariances[:, 10:, 10:])).fit()
    expected = smaller.predict(data.bulk[:, 10:])
    model = ConvolutionDeconvolver(Reference(means, covariances, genes=genes)).fit()
    bulk = pd.DataFrame(data.bulk, columns=genes)
    gappy = bulk.mask(np.tile(np.arange(40) < 10, (3, 1)))
    nullable = gappy.astype("Float64")
    for table in (
        bulk.iloc[:, 10:],
        gappy,
        nullable,
        nullable.astype(object),
        to_polars(gappy).fill_nan(None),
    ):
        assert_allclose(model.predict(table), expected, atol=1e-8)


@pytest.mark.parametrize("convert", [np.asarray, sparse.csr_array])
def test_gaps_in_the_reference_are_not_zeros(study, convert):
    cells = study.cells.to_numpy(float, copy=True)
    cells[::2, :200] = cells[study.labels == "B", 200:210] = np.nan
    model = fit(convert(cells), study.labels)
    assert not np.isin(np.arange(200, 210), model.markers_).any()
    assert_allclose(model.predict(study.bulk.to_numpy()), study.clean, atol=0.03)


def test_too_small_an_overlap_gives_counts_and_examples(study):
    bulk = renamed(study.bulk, lambda i: f"Gene{i}" if i < 5 else f"Other{i}")
    with pytest.raises(
        ValueError, match=r"share 5 of the reference's 600.*has 'Gene.*X has 'Gene0'"
    ):
        study.model.predict(bulk)


def test_different_naming_schemes_are_named(study):
    with pytest.raises(ValueError, match="reference has symbols and X has Ensembl ids"):
        study.model.predict(renamed(study.bulk, "ENSG{:011}".format))


def test_genes_in_rows_suggest_transposing(study):
    with_names = to_polars(study.bulk.T).with_columns(gene=study.bulk.columns.to_numpy(str))
    for table in (study.bulk.T, with_names):
        with pytest.raises(ValueError, match="transpose"):
            study.model.predict(table)
    with pytest.raises(ValueError, match="transpose"):
        fit(study.cells.to_numpy(), study.labels).predict(study.bulk.to_numpy().T)
    with pytest.raises(ValueError, match="transpose"):
        fit(study.cells.T, study.labels)


@pytest.mark.parametrize("name", ["Gene{}".format, int])
def test_strict_mode_refuses_another_order(study, name):
    model = fit(renamed(study.cells, name), study.labels, align_genes=False)
    bulk = renamed(study.bulk, name)
    assert_allclose(model.predict(bulk), study.clean)
    with pytest.raises(ValueError, match="feature names should match"):
        model.predict(bulk.iloc[:, ::-1])


def test_names_on_one_side_only_warn(study):
    with pytest.warns(UserWarning, match="paired by position"):
        fit(study.cells.to_numpy(), study.labels).predict(study.bulk)
    with pytest.warns(UserWarning, match="does not have valid feature names"):
        study.model.predict(study.bulk.to_numpy())


LOGS = [np.log1p, lambda x: np.log2(x + 1), lambda x: np.log10(x + 1), lambda x: np.log2(x + 0.1)]


@pytest.fixture(scope="module")
def pbmc():
    data = load_pbmc()
    return data, fit(data.cells, data.labels)


@pytest.mark.parametrize("log", LOGS)
def test_logged_bulk_is_refused(study, pbmc, log):
    flat = make_convolution(2, 40, variation=0.05, random_state=0)
    for model, bulk in [
        (study.model, study.bulk),
        (pbmc[1], pbmc[0].bulk),
        (fit(flat.cells, flat.labels), flat.bulk),
    ]:
        with pytest.raises(ValueError, match="log scale"):
            model.predict(log(bulk))


@pytest.mark.parametrize("container", [np.asarray, sparse.csr_array])
def test_only_the_logged_and_centred_samples_are_named(study, container):
    bulk = np.tile(study.bulk, (100, 1))
    bulk[::2] *= 20 / bulk[::2].max(axis=1, keepdims=True)  # linear, in a logarithm's range
    bulk[[1, 3, 599]] = np.log2(1 + bulk[[1, 3, 599]])
    bulk[5] -= bulk[5].mean()
    bulk[2:4, :50] = np.nan
    model = fit(study.cells.to_numpy(), study.labels)
    with pytest.raises(ValueError, match="Sample 1, 3, 5, 599 seems"):
        model.predict(container(bulk))


def test_centred_bulk_is_refused(study):
    with pytest.raises(ValueError, match="centred"):
        study.model.predict(study.bulk - study.bulk.mean())


@pytest.mark.parametrize("peak", [1e-3, 3, 16, 1e9])
def test_linear_bulk_is_accepted_in_any_units(pbmc, peak):
    data, model = pbmc
    scaled = peak * data.bulk / data.bulk.max(axis=1, keepdims=True)
    assert_allclose(model.predict(scaled), model.predict(data.bulk), atol=1e-7)
    # A microarray has a background, and saturates.
    array = 20 + data.bulk / (1 + data.bulk / 3000)
    assert model.diagnose(peak * array / array.max()).converged.all()


def test_a_log_normalised_reference_is_refused(study):
    normalised = 1e4 * study.cells.div(study.cells.sum(axis=1), axis=0)
    with pytest.raises(ValueError, match="raw counts"):
        fit(np.log1p(normalised), study.labels)


@pytest.mark.parametrize(
    ("value", "message"),
    [
        (0, "'S3' is zero on every marker"),
        (np.nan, "'S3' is NaN"),
        (np.inf, "row 'S3', gene 'Gene"),
    ],
)
def test_an_unusable_sample_is_named(study, value, message):
    bulk = study.bulk.copy()
    bulk.loc["S3", study.model.reference_.genes] = value
    with pytest.raises(ValueError, match=message):
        study.model.predict(bulk)


def test_a_blank_row_of_a_few_genes_is_nan_if_the_reference_had_such_rows():
    cells = np.array([[9, 1], [8, 1], [9, 0], [0, 0], [1, 9], [0, 8], [1, 8]])
    with pytest.warns(UserWarning, match="Rows 3 of X are empty"):
        model = fit(cells, list("aaaabbb"))
    with pytest.warns(UserWarning, match="Sample 3 is zero on every marker"):
        found = model.predict(cells)
    assert np.isnan(found).any(axis=1).tolist() == [False] * 3 + [True] + [False] * 3


def test_a_text_column_is_named(study):
    with pytest.raises(ValueError, match="text in the columns 'sample'"):
        study.model.predict(study.bulk.reset_index(names="sample"))


def test_identical_types_are_named_and_keep_their_sum(study):
    labels = np.where((study.labels == "T") & (np.arange(240) % 2 == 0), "T2", study.labels)
    with pytest.warns(UserWarning, match="apart: 'T', 'T2'[.]"):
        found = fit(study.cells, labels).predict(study.bulk)
    assert found.min() >= 0
    assert_allclose(found[:, 2:].sum(axis=1), study.truth["T"], atol=0.06)


def test_identical_given_types_get_intervals_that_admit_any_split():
    data = make_convolution(correlation=0, variation=0.05, random_state=0)
    means, variances = data.reference.means[[0, 1, 1]], data.reference.variances[[0, 1, 1]]
    with pytest.warns(UserWarning, match="apart: 1, 2"):
        model = ConvolutionDeconvolver(Reference(means, variances)).fit()
    bulk = [0.4 * data.profiles[0, 0] + 0.6 * data.profiles[0, 1]]
    lower, upper = model.predict_interval(bulk)
    assert (lower[0, 1:] < 0.1).all()
    assert (upper[0, 1:] > 0.5).all()


def test_losing_the_genes_that_separate_two_types_warns():
    means = pd.DataFrame(np.kron(np.eye(3), np.ones(10)) + 1, index=list("abc")).add_prefix("g")
    means.iloc[1:, 10:20] = 2
    model = ConvolutionDeconvolver(Reference(means, means / 100)).fit()
    with pytest.warns(UserWarning, match="markers in X cannot tell.*'b', 'c'"):
        model.predict(means.iloc[:1, :20])


def test_a_type_with_one_cell_is_named(study):
    with pytest.warns(UserWarning, match="'B' has one row"):
        model = fit(study.cells[79:], study.labels[79:])
    assert_allclose(model.predict(study.bulk), study.truth, atol=0.15)


def test_empty_cells_are_named_and_change_nothing(study):
    cells = pd.concat([study.cells, 0 * study.cells[:2]], ignore_index=True)
    with pytest.warns(UserWarning, match="Rows 240, 241 of X are empty"):
        model = fit(cells, [*study.labels, "B", "T"])
    assert_allclose(model.predict(study.bulk), study.clean, atol=1e-8)


@pytest.mark.parametrize("blank", [np.nan, None, pd.NA, " "])
def test_missing_labels_name_their_rows(study, blank):
    labels = study.labels.tolist()
    labels[7] = labels[9] = blank
    with pytest.raises(ValueError, match=r"y is missing \(NaN\) in rows 7, 9"):
        fit(study.cells, labels)
    with pytest.raises(ValueError, match=r"groups is missing \(NaN\) in rows 7, 9"):
        ConvolutionDeconvolver().fit(study.cells, study.labels, labels)


def test_missing_numeric_labels_name_their_rows(study):
    labels = np.where(np.arange(240) == 7, np.nan, np.arange(240) // 80)
    with pytest.raises(ValueError, match=r"in rows 7\."):
        fit(study.cells, labels)


def test_labels_indexed_in_another_order_are_refused(study):
    with pytest.raises(ValueError, match="another order"):
        fit(study.cells, pd.Series(study.labels)[::-1])


@pytest.mark.parametrize("convert", [np.array, sparse.csr_array])
def test_the_callers_data_are_not_modified(study, convert):
    cells, bulk = study.cells.to_numpy(float, copy=True), study.bulk.to_numpy(copy=True)
    cells[0, 0] = bulk[0, 0] = np.nan
    tables = convert(cells), convert(bulk)
    fit(tables[0], study.labels).diagnose(tables[1])
    for table, original in zip(tables, (cells, bulk), strict=True):
        assert_allclose(sparse.csr_array(table).toarray(), original, rtol=0)
