import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.base import clone
from sklearn.utils import Bunch

from skdeconv import ConvolutionDeconvolver, Reference
from skdeconv.plotting import ProportionsDisplay, TruthDisplay


@pytest.fixture(scope="module")
def tumours():
    """A signature of three types, and samples of which a fourth makes up to 80%."""
    random = np.random.default_rng(0)
    means = random.lognormal(0, 1.5, 2000) * random.lognormal(0, 0.3, (4, 2000))
    owners = random.integers(16, size=2000)
    means *= np.where((owners < 4) & (owners != np.arange(4)[:, None]), 0.02, 1)
    means = pd.DataFrame(means / means.mean(axis=1, keepdims=True), [*"BMT", "unknown"]).add_prefix(
        "g"
    )
    share = np.linspace(0, 0.8, 20)[:, None]
    truth = pd.DataFrame(
        np.hstack([(1 - share) * random.dirichlet([2] * 3, 20), share]), columns=means.index
    )
    bulk = 50 * truth @ means * random.lognormal(0, 0.3, 2000)
    model = ConvolutionDeconvolver(Reference(means[:3]), unknown=True).fit()
    return Bunch(means=means, bulk=bulk, truth=truth, model=model)


def test_the_missing_share_is_recovered_and_covered(tumours):
    model, truth = tumours.model, tumours.truth
    assert list(model.cell_types_) == ["B", "M", "T", "unknown"]
    found, (lower, upper) = model.predict(tumours.bulk), model.predict_interval(tumours.bulk)
    assert_allclose(found.sum(axis=1), 1)
    assert_allclose(found, truth, atol=0.1)
    assert -model.score(tumours.bulk, truth) < 0.04
    assert ((lower <= truth) & (truth <= upper)).mean(axis=None) > 0.9
    assert np.mean(upper - lower) < 0.35
    assert 0.25 < upper[0, -1] < 0.45  # a sample of known types alone cannot prove that it is
    pvalues = model.test_absence(tumours.bulk).pvalue[:, -1]
    assert pvalues[0] > 0.2
    assert pvalues[truth.unknown > 0.5].max() < 0.01


def test_a_spot_too_shallow_to_show_the_known_types_is_not_called_unknown(tumours):
    rates = tumours.bulk.iloc[0] / tumours.bulk.iloc[0].mean()
    counts = np.random.default_rng(0).poisson(np.outer([0.2, 5], rates))
    spots = pd.DataFrame(counts, ["thin", "deep"], rates.index)
    with pytest.warns(UserWarning, match="'thin' has under 2 counts a gene"):
        thin, deep = tumours.model.predict(spots)
    assert np.isnan(thin).all()
    assert_allclose(deep, tumours.truth.iloc[0], atol=0.1)
    with pytest.raises(ValueError, match="too few for unknown=True"):
        tumours.model.predict(spots[:1])


def test_a_result_depends_on_neither_units_nor_neighbours_nor_gene_order(tumours):
    expected = tumours.model.predict(tumours.bulk)[5:6]
    assert_allclose(tumours.model.predict(1e-4 * tumours.bulk.iloc[5:6, ::-1]), expected, atol=1e-7)
    assert_allclose(tumours.model.predict(tumours.bulk.iloc[5:6, :1500]), expected, atol=0.03)


def test_it_is_calibrated_stored_grouped_and_drawn(tumours, tmp_path):
    bulk, truth, options = tumours.bulk, tumours.truth, {"type_groups": {"L": ["B", "T"]}}
    model = clone(tumours.model).set_params(**options).fit().calibrate(bulk[5::5], truth[5::5])
    assert list(model.cell_types_) == ["L", "M", "unknown"]
    assert -model.score(bulk, truth) < 0.03
    model.reference_.save(tmp_path / "tumour.npz")
    reused = ConvolutionDeconvolver(Reference.load(tmp_path / "tumour.npz"), **options)
    with pytest.raises(ValueError, match="calibrated with unknown=True"):
        reused.fit()
    reused.set_params(unknown=True).fit()
    assert_array_equal(reused.predict_interval(bulk), model.predict_interval(bulk))
    assert ProportionsDisplay.from_estimator(model, bulk).proportions.shape == (20, 3)
    assert_allclose(TruthDisplay.from_estimator(model, bulk, truth).truth[:, -1], truth.unknown)
    assert model.diagnose(bulk).converged.all()


def test_cells_of_an_unseen_type_score_as_unknown(tumours):
    assert -0.05 < tumours.model.score(tumours.means, [*"BMT", "malignant"]) < 0


def test_the_unknown_profile_is_what_the_others_leave(tumours):
    found = tumours.model.predict_profiles(tumours.bulk, all_genes=True)
    assert found.min() >= 0
    assert np.corrcoef(np.log1p(found[-1, -1]), np.log1p(tumours.means.iloc[-1]))[0, 1] > 0.9
    assert found[-1, -1].mean() == pytest.approx(1, abs=0.15)


def test_a_sample_without_the_known_types_is_all_unknown(tumours):
    bulk = tumours.means[3:].mask(tumours.means[3:] < 0.2 * tumours.means.max(), 0)
    assert tumours.model.predict(bulk)[0, -1] > 0.95
    assert tumours.model.predict_interval(bulk)[0][0, -1] > 0.7


def test_what_it_cannot_do_is_refused(tumours):
    with pytest.raises(ValueError, match=r"1,000 genes.*X shares only 900"):
        tumours.model.predict(tumours.bulk.iloc[:, :900])
    for means, options, message in [
        (tumours.means.iloc[:3, :900], {}, "the reference has only 900"),
        (tumours.means.rename(index=str.title), {}, "already is a type 'Unknown'"),
        (tumours.means[:3], {"fit_noise": False}, "needs fit_scale=True and fit_noise=True"),
    ]:
        with pytest.raises(ValueError, match=message):
            ConvolutionDeconvolver(Reference(means), unknown=True, **options).fit()


@pytest.fixture(scope="module")
def other_platform(tumours):
    """Samples with 0, 20 and 50% of foreign RNA, on a platform that shows the known genes less."""
    random, means = np.random.default_rng(1), tumours.means
    is_marker = means[:3].max() > 5 * means[:3].median()
    bias = random.lognormal(0, 0.7, 2000) * np.where(is_marker, 0.65, 1)
    known = random.dirichlet([4] * 3, 15)
    truths = [np.c_[(1 - share) * known, np.full(15, share)] for share in (0, 0.2, 0.5)]
    noise = random.lognormal(0, 0.2, (15, 2000))
    return [(50 * truth @ means * bias * noise, truth) for truth in truths]


def test_a_mismatch_of_platforms_is_not_called_an_unknown_type(tumours, other_platform):
    model, (bulk, _) = tumours.model, other_platform[0]
    assert model.predict(bulk)[:, -1].mean() > 0.2
    assert model.test_absence(bulk).pvalue[:, -1].min() > 0.05
    assert not model.predict_interval(bulk)[0][:, -1].any()


@pytest.mark.parametrize("measured", [["unknown"], [*"BMT", "unknown"]])
def test_controls_set_the_baseline_of_the_unknown_share(tumours, other_platform, measured):
    controls, truth = (table[:3] for table in other_platform[0])
    truth = pd.DataFrame(truth, columns=tumours.truth.columns)[measured]
    model = clone(tumours.model).fit().calibrate(controls, truth)
    none, some, half = (model.predict(bulk[3:])[:, -1].mean() for bulk, _ in other_platform)
    assert none < 0.05
    assert 0.1 < some < 0.3
    assert 0.35 < half < 0.6
    for bulk, truth in other_platform:
        lower, upper = (bound[:, -1] for bound in model.predict_interval(bulk[3:]))
        assert ((lower <= truth[0, -1]) & (truth[0, -1] <= upper)).all()
        assert np.mean(upper - lower) < 0.6
        assert np.mean(lower > 0) == (truth[0, -1] > 0.3) or truth[0, -1] == 0.2
