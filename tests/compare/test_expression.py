import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
from scipy import stats
from sklearn.base import clone

from skdeconv import ConvolutionDeconvolver, Reference
from skdeconv.compare import compare_expression
from skdeconv.compare._gene_fits import GeneFits


def change_in(tissue, j, n_genes=25):
    """A doubling or halving of some genes that type j supplies a fair part of."""
    means = tissue.means.to_numpy()
    genes = np.flatnonzero(means[j] > 0.3 * means.sum(axis=0))[:n_genes]
    change = np.zeros_like(means)
    change[j, genes] = np.log(2) * (-1) ** np.arange(len(genes))
    return change


def assert_finds(found, change, power=0.85):
    called = found.qvalue < 0.05
    assert called[change != 0].mean() >= power
    assert (change[called] == 0).mean() <= 0.15


def test_a_gene_is_a_weighted_regression():
    rng = np.random.default_rng(0)
    shares, profiles = rng.dirichlet([3, 3, 3], 30), rng.lognormal(0, 0.3, (3, 2))
    values, (group, age) = (
        shares @ profiles * rng.lognormal(0, 0.2, (30, 2)),
        rng.normal(size=(2, 30)),
    )
    values[:4, 1] = np.nan
    fits = GeneFits(values, shares, profiles, age[:, None])
    found, parts, weights = (
        fits.evidence(group),
        (shares * fits.profiles[:, 1])[4:],
        fits.weights[4:, 1],
    )
    design = np.c_[shares[4:], age[4:] * parts.sum(axis=1)]
    for k, part in enumerate([*parts.T, parts.sum(axis=1)]):
        oracle = sm.WLS(values[4:, 1], np.c_[group[4:] * part, design], weights).fit()
        assert found.changes[1, k] == pytest.approx(oracle.params[0])
        assert found.precisions[1, k] == pytest.approx(oracle.bse[0] ** -2)
        # The Bayes factor is the ratio of the t statistic's densities with and without the prior.
        t, scales = oracle.tvalues[0], np.hypot(1, np.array([0.5, 1, 2]) / oracle.bse[0])
        densities = stats.t.pdf(t, oracle.df_resid, scale=[1, *scales])
        assert found.log_odds[1, k] == pytest.approx(np.log(densities[1:].mean() / densities[0]))


def test_it_finds_the_genes_the_type_and_the_size(tissue):
    change = change_in(tissue, 1)
    bulk, _, cases = tissue.draw(80, shift=[0, 0.4, 0, 0], change=change)
    found = compare_expression(tissue.model, bulk, cases)
    assert_finds(found, change)
    table = pd.DataFrame(found.log_fold_change, found.cell_types, found.genes)
    assert (list(table.index), list(table)) == (list("abcd"), list(bulk))
    ratios = found.log_fold_change[change != 0] / (change[change != 0] / np.log(2))
    assert np.median(ratios) == pytest.approx(1, abs=0.2)
    assert np.abs(found.log_fold_change[change == 0]).mean() < 0.02

    mirrored = compare_expression(tissue.model, bulk, -10.0 * cases)
    np.testing.assert_allclose(-10 * mirrored.log_fold_change, found.log_fold_change, atol=1e-6)
    np.testing.assert_allclose(mirrored.qvalue, found.qvalue, atol=1e-6)


def test_a_change_in_all_types_is_reported_in_all(tissue):
    change = np.tile(1.0 * (np.arange(300) < 20), (4, 1))
    bulk, _, cases = tissue.draw(60, change=change)
    assert_finds(compare_expression(tissue.model, bulk, cases), change)


def test_other_proportions_and_genes_that_vary_together_are_no_change(tissue):
    n_runs_with_calls = 0
    for seed in range(10):
        rng = np.random.default_rng(seed)
        bulk, _, cases = tissue.draw(40, seed, shift=[1, 0, 0, 0])
        bulk *= np.exp(np.outer(rng.normal(size=40), rng.normal(0, 0.3, 300)))
        n_runs_with_calls += (compare_expression(tissue.model, bulk, cases).qvalue < 0.1).any()
    assert n_runs_with_calls <= 1


def with_hidden_factors(tissue, seed):
    """As in real blood, many genes vary together between donors."""
    rng, (bulk, _, cases) = np.random.default_rng(seed), tissue.draw(36, seed)
    return bulk * np.exp(rng.normal(size=(36, 5)) @ rng.normal(0, 0.1, (5, 300))), cases


def test_a_few_high_samples_do_not_hide_an_inducible_gene(tissue):
    found = []
    for seed in range(4):
        bulk, cases = with_hidden_factors(tissue, seed)
        is_infected = np.arange(36) % 12 == 0
        bulk.iloc[:, :15] *= np.outer(np.where(is_infected, 8, 1) * (1 + 4 * cases), np.ones(15))
        found.append(compare_expression(tissue.model, bulk, cases).qvalue[:, :15].min(axis=0))
    assert np.mean(np.less(found, 0.1)) > 0.9


def test_one_strong_gene_is_enough(tissue):
    sizes = []
    for seed in range(8):
        bulk, cases = with_hidden_factors(tissue, seed)
        bulk.iloc[cases, seed] *= 10
        found = compare_expression(tissue.model, bulk, cases)
        assert found.qvalue[:, seed].min() < 0.02
        sizes.append(2 ** found.log_fold_change[:, seed].max())
    assert np.median(sizes) == pytest.approx(10, rel=0.15)


def test_many_mild_changes_do_not_hide_the_strong_ones(tissue):
    change = np.random.default_rng(0).normal(0, 0.1, 300) + 0.4 * (np.arange(300) < 20)
    bulk, _, cases = tissue.draw(150, change=change)
    qvalues = compare_expression(tissue.model, bulk, cases).qvalue.min(axis=0)
    assert (qvalues[change > 0.3] < 0.05).all()


def test_sure_changes_in_all_types_make_no_room_for_false_genes(tissue):
    n_false = 0
    for seed in range(8):
        bulk, cases = with_hidden_factors(tissue, seed)
        bulk.iloc[cases, :20] *= 4
        called = (compare_expression(tissue.model, bulk, cases).qvalue < 0.1).any(axis=0)
        assert called[:20].all()
        n_false += called[20:].sum()
    assert n_false / (n_false + 8 * 20) <= 0.1


def test_deeper_sequencing_of_one_group_is_no_change(tissue):
    n_called = 0
    for seed in range(5):
        bulk, _, cases = tissue.draw(60, seed)
        depths = np.where(cases, 9000, 3000) / bulk.sum(axis=1)
        counts = np.random.default_rng(seed).poisson(bulk.mul(depths, axis=0))
        found = compare_expression(tissue.model, pd.DataFrame(counts, columns=bulk.columns), cases)
        n_called += (found.qvalue < 0.1).any(axis=0).sum()
    assert n_called <= 1


def test_covariates_take_their_own_genes(tissue):
    rng, change = np.random.default_rng(0), change_in(tissue, 0)
    bulk, _, cases = tissue.draw(100, change=change)
    known = pd.DataFrame({"age": rng.normal(cases), "batch": cases ^ (rng.random(100) < 0.25)})
    bulk *= np.exp(
        known.to_numpy(float) @ (rng.normal(0, 0.3, (2, 300)) * (rng.random((2, 300)) < 0.3))
    )
    plain = compare_expression(tissue.model, bulk, cases).qvalue < 0.05
    assert (change[plain] == 0).mean() > 0.5
    assert_finds(compare_expression(tissue.model, bulk, cases, covariates=known), change)


def test_a_number_gives_a_slope(tissue):
    bulk, _, _ = tissue.draw(60)
    dose = np.random.default_rng(0).uniform(0, 10, 60)
    bulk.iloc[:, :10] *= 2 ** (0.1 * dose[:, None])
    found = compare_expression(tissue.model, bulk, dose)
    assert (found.qvalue[:, :10] < 0.05).all()
    assert found.log_fold_change[:, :10].mean() == pytest.approx(0.1, abs=0.015)


def test_gaps_silent_genes_and_groups_of_types(tissue):
    change = change_in(tissue, 2)
    bulk, _, cases = tissue.draw(100, change=change)
    bulk = bulk.mask(np.random.default_rng(0).random(bulk.shape) < 0.05)
    bulk["G299"], bulk.iloc[3:, 298] = 0.0, np.nan
    model = clone(tissue.model).set_params(type_groups={"ab": ["a", "b"]}).fit()
    found = compare_expression(model, bulk, cases)
    assert_finds(found, change[1:], power=0.8)
    assert (found.qvalue[:, 298:] == 1).all()
    assert not found.log_fold_change[:, 298:].any()


def test_several_references_test_each_gene_once(tissue):
    change = change_in(tissue, 1)
    bulk, _, cases = tissue.draw(80, change=change)
    ids = {gene: f"ENSG{g:011}" for g, gene in enumerate(bulk)}
    partial = tissue.means.iloc[:3, 50:].rename(columns=ids)
    references = [Reference(tissue.means.iloc[:, :250]), Reference(partial)]
    found = compare_expression(
        ConvolutionDeconvolver(references, gene_aliases=ids).fit(), bulk, cases
    )
    assert list(found.genes) == [*bulk.columns[:250], *partial.columns[200:]]
    assert_finds(found, change)


def test_too_few_samples_are_refused(tissue):
    bulk, _, cases = tissue.draw(6)
    with pytest.raises(ValueError, match="at least 7 samples for 4 cell types"):
        compare_expression(tissue.model, bulk, cases)
