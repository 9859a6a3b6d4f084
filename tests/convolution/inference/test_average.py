import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.base import clone

from skdeconv import ConvolutionDeconvolver, Reference
from skdeconv.convolution._inference.average import average, known_shares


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


@pytest.mark.filterwarnings("ignore:The reference cannot explain")
def test_a_lacking_type_comes_from_the_reference_that_has_it(study, signatures):
    whole, part = signatures[0], signatures[1].drop("NK").rename(index=str.lower)
    full, rest = fit(whole).predict(study.bulk), fit(part).predict(study.bulk)
    rest = rest.rename(columns=str.upper).mul(1 - full.NK, axis=0).assign(NK=full.NK)
    model = fit(whole, part)
    found, (lower, upper) = model.predict(study.bulk), model.predict_interval(study.bulk)
    assert_allclose(found, (full + rest)[found.columns] / 2)
    assert ((lower <= found) & (found <= upper)).all(axis=None)
    assert_allclose(upper.NK, fit(whole).predict_interval(study.bulk)[1].NK)


@settings(max_examples=40, deadline=None, derandomize=True, database=None)
@given(st.integers(0, 2**32 - 1))
def test_references_that_agree_give_the_truth_whichever_types_they_lack(seed):
    random = np.random.default_rng(seed)
    truth, has = random.dirichlet([1] * 6, 4), random.random((3, 6)) < 0.6
    has[:, 0] = has[random.integers(3, size=6), range(6)] = True
    own = has[:, None] * truth
    own /= own.sum(axis=2, keepdims=True)
    assert_allclose(average(known_shares(own, has)[..., None] * own, has), truth, atol=1e-9)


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
    assert [len(one.calibration) for one in model.reference_] == [3, 2]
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
    for reference in ([], [signatures[0]]):
        with pytest.raises(ValueError, match="must be a Reference, or a list"):
            ConvolutionDeconvolver(reference).fit()
