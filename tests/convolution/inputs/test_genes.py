import pandas as pd
import polars as pl
import pytest
from numpy.testing import assert_allclose
from scipy import sparse

from skdeconv import ConvolutionDeconvolver


def fit(cells, labels, **options):
    return ConvolutionDeconvolver(**options).fit(cells, labels)


def to_polars(frame):
    return pl.DataFrame(frame.to_numpy(), schema=list(frame.columns))


def renamed(frame, name):
    return frame.set_axis([name(i) for i in range(frame.shape[1])], axis=1)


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
        ("HLA-{}".format, "HLA.{}".format),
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


def test_genes_that_differ_only_in_case_stay_apart(study):
    first, second = study.model.reference_.genes[:2]
    flies = {first: "dl", second: "Dl"}
    model = fit(study.cells.rename(columns=flies), study.labels)
    bulk = study.bulk.rename(columns=flies).iloc[:, ::-1]
    assert_allclose(model.predict(bulk), study.clean)

    with pytest.warns(UserWarning, match="'DL', 'DL' of X are left out"):
        found = model.predict(bulk.rename(columns=str.upper))
    assert_allclose(found, model.predict(bulk.drop(columns=["dl", "Dl"])))
    # A gene of X that the reference lacks is not added to its namesake.
    assert_allclose(study.model.predict(study.bulk.assign(**{first.upper(): 1e9})), study.clean)


def test_names_given_apart_are_missed_in_unnamed_samples(study):
    model = ConvolutionDeconvolver().fit(
        study.cells.to_numpy(), study.labels, genes=study.cells.columns
    )
    for named in (model, ConvolutionDeconvolver(model.reference_).fit()):
        with pytest.warns(UserWarning, match="does not have valid feature names"):
            assert_allclose(named.predict(study.bulk.to_numpy()), study.clean)
