import warnings

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.base import clone

from skdeconv import ConvolutionDeconvolver, Reference


@pytest.fixture(scope="module")
def signatures(study):
    """Two signatures with their own biases, units and genes."""
    means, random = study.cells.groupby(study.labels).mean(), np.random.default_rng(0)
    first, second = (100 * means * random.lognormal(0, 0.3, means.shape) for _ in range(2))
    return first.iloc[:, :550], 7 * second.iloc[::-1, :49:-1]


def fit(*signatures, **options):
    references = [Reference(one) for one in signatures]
    model = ConvolutionDeconvolver(references if len(references) > 1 else references[0], **options)
    return model.set_output(transform="pandas").fit()


def test_every_table_is_the_mean_of_the_references_own(study, signatures):
    def tables(model, X=study.bulk):
        report = model.diagnose(X)[["r2", "noise", "unexplained"]]
        return [model.predict(X), *model.predict_interval(X), model.test_absence(X).pvalue, report]

    both = fit(*signatures)
    for found, one, other in zip(tables(both), *map(tables, map(fit, signatures)), strict=True):
        assert_allclose(found, (one + other)[one.columns] / 2)
    assert [len(one.genes) for one in both.reference_] == list(map(len, both.markers_))
    assert_array_equal(clone(both).fit().predict(study.bulk), both.predict(study.bulk))


def test_a_lacking_type_comes_from_the_reference_that_has_it(study, signatures):
    whole, part = signatures[0], signatures[1].drop("NK").rename(index=str.lower)
    model = fit(whole, part)
    assert model.reference_[1].cell_types.tolist() == ["t", "b", "NK"]
    assert set(model.reference_[1].genes) <= set(whole)
    found, (lower, upper) = model.predict(study.bulk), model.predict_interval(study.bulk)
    assert model.score(study.bulk, study.truth) > 1.1 * fit(*signatures).score(
        study.bulk, study.truth
    )
    assert ((lower <= found) & (found <= upper)).all(axis=None)
    assert_allclose(fit(part, whole).predict(study.bulk).rename(columns=str.upper)[[*found]], found)


@settings(max_examples=15, deadline=None, derandomize=True, database=None)
@given(st.integers(0, 2**32 - 1), st.sampled_from(["reference", None]))
def test_references_that_agree_give_the_truth_whichever_types_they_lack(seed, cell_size):
    random = np.random.default_rng(seed)
    truth, has = random.dirichlet([1] * 6, 2), random.random((3, 6)) < 0.6
    has[:, 0] = has[random.integers(3, size=6), range(6)] = has[:, 1] = True
    means, sizes = pd.DataFrame(random.lognormal(5, 2, (6, 60)), [*"ABCDEF"]), random.random(6) + 1
    references = [
        Reference(units * means[own], cell_sizes=units**2 * sizes[own])
        for own, units in zip(has, [1, 7, 100], strict=True)
    ]
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "One reference has")
        model = ConvolutionDeconvolver(references, cell_size=cell_size).fit()
    found = model.set_output(transform="pandas").predict(truth @ means)[means.index]
    truth *= 1 if cell_size else sizes
    assert_allclose(found, truth / truth.sum(axis=1, keepdims=True), atol=2e-3)


def test_a_lacking_type_does_not_leak_into_its_absent_relative():
    random = np.random.default_rng(0)
    means = pd.DataFrame(random.lognormal(4, 1.5, (4, 700)), ["B", "T", "Mono", "DC"])
    means.loc["DC"] = means.loc["Mono"] * random.lognormal(0, 1, 700)
    first, second, third = (means * random.lognormal(0, 0.2, 700) for _ in range(3))
    bulk = random.dirichlet([5, 5, 5], 10) @ third[:3] * random.lognormal(0, 0.1, (10, 700))
    assert fit(second.drop("Mono")).predict(bulk).DC.mean() > 0.15
    model = fit(first, second.drop("Mono"))
    lower, upper = model.predict_interval(bulk)
    assert model.predict(bulk).DC.mean() < 0.005
    assert (lower.DC == 0).all()
    assert upper.DC.max() < 0.08


@pytest.mark.filterwarnings("ignore:The markers cannot tell")
def test_types_that_may_be_the_same_are_named(signatures):
    renamed = signatures[1].rename(index={"B": "B cells"})
    with pytest.warns(UserWarning, match="has 'B' and another has 'B cells'.*type_groups"):
        fit(signatures[0], renamed)
    fit(signatures[0], renamed, type_groups={"B": ["B", "B cells"]})


def test_a_groups_size_serves_its_members(study, signatures):
    def predict(**sizes):
        return fit(*signatures, type_groups={"L": ["NK", "T"]}, cell_size=sizes).predict(study.bulk)

    assert_array_equal(predict(B=1, L=3), predict(B=1, NK=3, T=3))
    assert_array_equal(predict(B=1, L=3, T=2), predict(B=1, NK=3, T=2))
    with pytest.raises(ValueError, match=r"given for 'L'\."):
        predict(B=1)


def test_a_group_joins_one_references_subtypes_to_anothers_type(study, signatures):
    coarse = signatures[1].drop("NK").rename(index={"T": "L"})
    model = fit(signatures[0], coarse, type_groups={"L": ["NK", "T"]})
    assert list(model.cell_types_) == ["B", "L"]
    first = fit(signatures[0], type_groups={"L": ["NK", "T"]}).predict(study.bulk)
    assert_allclose(model.predict(study.bulk), (first + fit(coarse).predict(study.bulk)) / 2)


def test_each_reference_is_calibrated(study, signatures):
    truth = study.truth * [2, 1, 0.7]
    truth = truth.div(truth.sum(axis=1), axis=0)
    model = fit(signatures[0], signatures[1].drop("B"))
    before = -model.score(study.bulk, truth)
    assert -model.calibrate(study.bulk, truth).score(study.bulk, truth) < before / 3
    assert [len(one.calibration) for one in model.reference_] == [3, 3]
    again = ConvolutionDeconvolver(model.reference_).fit()
    assert_array_equal(again.predict(study.bulk), model.predict(study.bulk))


def test_profiles_are_averaged_on_the_first_references_genes_and_units(study, signatures):
    first = signatures[0]
    alone = fit(first).predict_profiles(study.bulk, all_genes=True)
    twice = fit(first, 7 * first.iloc[::-1, ::-1]).predict_profiles(study.bulk, all_genes=True)
    assert_allclose(twice, alone, rtol=1e-3)
    both = fit(*signatures).predict_profiles(study.bulk, all_genes=True)
    assert_allclose(both[..., :50], alone[..., :50])
    means = study.cells.groupby(study.labels).mean().to_numpy()[:, 50:550] + 0.01
    errors = [np.log(one[..., 50:] / 100 + 0.01) - np.log(means) for one in (both, alone)]
    assert errors[0].std(axis=1).mean() < 0.9 * errors[1].std(axis=1).mean()


def test_a_sample_that_one_reference_cannot_fit_has_no_result(study, signatures):
    bulk = study.bulk.copy()
    bulk.loc["S1", signatures[1].columns] = 0.0
    with pytest.warns(UserWarning, match="'S1' is zero") as caught:
        found = fit(signatures[0], signatures[1].drop("B")).predict(bulk)
    assert len(caught) == 1
    assert found.isna().sum(axis=1).tolist() == [0, 3, 0, 0, 0, 0]


def test_lists_that_cannot_be_averaged_are_refused(signatures):
    with pytest.raises(ValueError, match="no cell type in common"):
        fit(signatures[0], signatures[1].add_prefix("other ", axis=0))
    wide = pd.DataFrame(np.random.default_rng(0).lognormal(3, 2, (3, 1000)), [*"ABC"])
    with pytest.raises(ValueError, match="only some have 'C'"):
        fit(wide, wide[:2], unknown=True)
    with pytest.raises(ValueError, match="lacks 'B', and shares too few genes"):
        fit(signatures[0], signatures[1].drop("B").add_prefix("other "))
    calibrated = fit(wide[:2]).calibrate(wide[:2], np.eye(2)).reference_
    with pytest.raises(ValueError, match="calibrated reference lacks 'C'"):
        ConvolutionDeconvolver([Reference(wide), calibrated]).fit()
    for reference in ([], [signatures[0]]):
        with pytest.raises(ValueError, match="must be a Reference, or a list"):
            ConvolutionDeconvolver(reference).fit()
