import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

from skdeconv import ConvolutionDeconvolver
from skdeconv.datasets import load_pbmc, make_convolution


def fit(cells, labels, groups=None, **options):
    return ConvolutionDeconvolver(**options).fit(cells, labels, groups)


@pytest.fixture(scope="module")
def pbmc():
    """The counts and labels of four types that are easily told apart."""
    data = load_pbmc()
    rows = np.flatnonzero(~np.char.endswith(data.labels.astype(str), "T cells"))[::2]
    return data.cells[rows].astype(float), data.labels[rows]


def test_a_type_with_one_cell_is_named(study):
    with pytest.warns(UserWarning, match="'B' has one row"):
        model = fit(study.cells[79:], study.labels[79:])
    assert_allclose(model.predict(study.bulk), study.truth, atol=0.15)


@pytest.mark.parametrize("n_cells", [2, 3, 5])
def test_a_type_with_a_few_cells_is_named(study, n_cells):
    with pytest.warns(UserWarning, match="type 'B' has at most 5 cells"):
        fit(study.cells[80 - n_cells :], study.labels[80 - n_cells :])


def test_six_cells_or_three_purified_replicates_are_enough(study, draw_counts):
    assert_allclose(
        fit(study.cells[74:], study.labels[74:]).predict(study.bulk), study.truth, atol=0.08
    )
    types = np.repeat([0, 1, 2], [3, 3, 8])
    found = fit(draw_counts(types, 0, 100), types).predict(study.bulk.to_numpy())
    assert_allclose(found, study.truth, atol=0.08)


def test_empty_cells_are_named_and_change_nothing(study):
    cells = pd.concat([study.cells, 0 * study.cells[:2]], ignore_index=True)
    with pytest.warns(UserWarning, match="Rows 240, 241 of X are empty"):
        model = fit(cells, [*study.labels, "B", "T"])
    assert_allclose(model.predict(study.bulk), study.clean, atol=1e-8)


def test_normalised_cells_say_that_they_give_rna_fractions(study):
    normalised = 1e6 * study.cells.div(study.cells.sum(axis=1), axis=0)
    with pytest.warns(UserWarning, match="RNA fractions"):
        found = fit(normalised, study.labels).predict(study.bulk)
    assert_allclose(found, fit(normalised, study.labels, cell_size=None).predict(study.bulk), 1e-6)


EDITS = {
    "seen in three cells": lambda x: x[:, (x > 0).sum(axis=0) >= 3],
    "without the strongest": lambda x: x[:, np.argsort(x.mean(axis=0))[:-100]],
    "variable genes": lambda x: x[:, np.argsort(x.var(axis=0) / (x.mean(axis=0) + 1))[-1000:]],
    "half of the genes, rounded": lambda x: x[:, ::2].round(1),
    "whole numbers": np.round,
}


@pytest.mark.parametrize("edit", EDITS.values(), ids=EDITS)
def test_normalised_cells_are_named_after_a_filter_or_rounding(pbmc, edit):
    counts, labels = pbmc
    with pytest.warns(UserWarning, match="normalised.*RNA fractions"):
        fit(edit(1e4 * counts / counts.sum(axis=1, keepdims=True)), labels)
    sizes = fit(edit(2.5 * counts), labels).reference_.cell_sizes
    assert sizes.max() > 1.5 * sizes.min()


def test_normalised_replicates_are_named_after_a_filter():
    random, types = np.random.default_rng(0), np.repeat([0, 1, 2], 6)
    rows = random.lognormal(0, 2, (3, 2000))[types] * random.lognormal(0, 0.3, (18, 2000))
    kept = rows.mean(axis=0) > np.quantile(rows.mean(axis=0), 0.6)
    with pytest.warns(UserWarning, match="RNA fractions"):
        fit((1e6 * rows / rows.sum(axis=1, keepdims=True))[:, kept], types)
    fit(rows[:, kept], types)


@pytest.mark.parametrize("n_cells", [2, 3, 30])
def test_rows_that_happen_to_have_like_totals_are_not_called_normalised(n_cells):
    for seed in range(10):
        data = make_convolution(n_genes=400, n_cells=n_cells, random_state=seed)
        fit(data.cells, data.labels, covariance="diagonal")


def test_types_that_share_no_group_are_named_unless_sizes_are_not_needed(study):
    donors, is_second = np.arange(240) % 2, study.labels == "NK"
    for groups in is_second, np.c_[donors, is_second]:
        with pytest.warns(UserWarning, match="share no group: 'B', 'T'; 'NK'.*cell sizes"):
            fit(study.cells, study.labels, groups)
    # The T cells are in both studies, and so link B cells with NK cells.
    fit(study.cells, study.labels, is_second | (np.arange(240) >= 200))


def test_given_sizes_need_no_warning(study):
    sizes, is_second = {"B": 1, "NK": 2, "T": 4}, study.labels == "NK"
    cells = study.cells.mul(np.where(is_second, 4, 1), axis=0)
    found = fit(cells, study.labels, is_second, cell_size=sizes).predict(study.bulk)
    assert_allclose(found, study.clean, atol=0.02)
