import tracemalloc

import numpy as np
import pandas as pd
import polars as pl
import pytest
from numpy.testing import assert_allclose
from scipy import sparse

from skdeconv import ConvolutionDeconvolver, Reference
from skdeconv.convolution._inputs import expression
from skdeconv.datasets import make_convolution


def fit(cells, labels, **options):
    return ConvolutionDeconvolver(**options).fit(cells, labels)


def to_polars(frame):
    return pl.DataFrame(frame.to_numpy(), schema=list(frame.columns))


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


def test_a_text_column_is_named(study):
    with pytest.raises(ValueError, match="'S0' in column 'sample'"):
        study.model.predict(study.bulk.reset_index(names="sample"))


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


@pytest.mark.parametrize("layout", ["csr", "csc"])
def test_a_sparse_atlas_is_read_in_blocks_and_never_made_dense(layout, monkeypatch):
    random, types = np.random.default_rng(0), np.arange(20_000) % 4
    genes = random.integers(50, size=(20_000, 100)) + np.arange(0, 5000, 50)
    counts = 1.0 + random.poisson(random.lognormal(0, 1, (4, 5000))[types[:, None], genes])
    cells = sparse.csr_array((counts.ravel(), genes.ravel(), np.arange(0, genes.size + 1, 100)))
    cells = cells.asformat(layout)
    whole = ConvolutionDeconvolver(n_markers=5).fit(cells, types)

    monkeypatch.setattr(expression, "_BLOCK_VALUES", 1000)
    tracemalloc.start()
    in_blocks = ConvolutionDeconvolver(n_markers=5).fit(cells, types)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 8 * np.prod(cells.shape) / 20
    assert_allclose(in_blocks.reference_.variances, whole.reference_.variances)


def test_normalised_cells_say_that_they_give_rna_fractions(study):
    normalised = 1e6 * study.cells.div(study.cells.sum(axis=1), axis=0)
    with pytest.warns(UserWarning, match="RNA fractions"):
        found = fit(normalised, study.labels).predict(study.bulk)
    assert_allclose(found, fit(normalised, study.labels, cell_size=None).predict(study.bulk), 1e-6)


@pytest.mark.parametrize("convert", [np.array, sparse.csr_array])
def test_infinity_is_named(study, convert):
    cells = study.cells.to_numpy(float, copy=True)
    cells[7, study.model.markers_[0]] = np.inf
    message = f"infinity in row 7, gene {study.model.markers_[0]}"
    with pytest.raises(ValueError, match=message):
        fit(convert(cells), study.labels)
    with pytest.raises(ValueError, match=message):
        fit(study.cells.to_numpy(), study.labels).predict(convert(cells))
