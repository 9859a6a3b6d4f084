import numpy as np
import pytest
from numpy.testing import assert_allclose

from skdeconv import ConvolutionDeconvolver, loglik_multivariate, make_pseudobulk
from skdeconv.datasets import make_convolution


def test_known_profile_interval(exact):
    means = np.array([[20, 40], [40, 20], [15, 25]])
    lower, upper = exact(means).predict_interval([means @ [0.6, 0.4]], level=0.95)
    assert_allclose(lower, [[0.5530429, 1 - 0.6473202]], atol=1e-6)
    assert_allclose(upper, [[0.6473202, 1 - 0.5530429]], atol=1e-6)


def test_known_test_of_absence(exact):
    means = np.array([[20, 18, 20], [22, 22, 24]])
    result = exact(means).test_absence([means @ [0.5, 0.5, 0]])
    assert result.statistic[0, 2] == pytest.approx(0.2785736, abs=1e-6)
    assert result.pvalue[0, 2] == pytest.approx(0.2988188, abs=1e-6)


@pytest.mark.parametrize("options", [{}, {"fit_scale": False, "fit_noise": False}])
def test_intervals_cover_data_from_the_model(options):
    data = make_convolution(150, 40, concentration=0.5, random_state=0)
    model = ConvolutionDeconvolver(data.reference, **options).fit()
    lower, upper = model.predict_interval(data.bulk)
    assert 0.93 <= np.mean((lower <= data.proportions) & (data.proportions <= upper)) <= 0.975


def test_intervals_at_the_boundary(exact):
    means = np.array([[20, 40], [40, 20], [15, 25]])
    model, y = exact(means), [means @ [1.02, -0.02]]
    lower, upper = model.predict_interval(y)
    assert (lower[0, 1], upper[0, 0]) == (0, 1)
    assert 0 < upper[0, 1] < 0.1
    assert_allclose(lower[0, 0], 1 - upper[0, 1], atol=1e-6)
    assert model.test_absence(y).pvalue[0, 1] == 1


def test_a_gene_that_only_one_type_can_explain_proves_that_type_present(exact):
    means = np.array([[20, 0], [0, 20], [10, 10]])
    model, y = exact(means, means.T / 4), [means @ [0.7, 0.3]]
    lower, upper = model.predict_interval(y)
    assert 0 < lower[0, 0] < 0.7 < upper[0, 0] < 1
    assert (model.test_absence(y).pvalue == 0).all()


def test_intervals_nest_and_cover_under_platform_bias(study):
    narrow, wide = (study.model.predict_interval(study.bulk, level) for level in (0.5, 0.95))
    assert (np.diff([wide[0], narrow[0], study.clean, narrow[1], wide[1]], axis=0) >= 0).all()
    assert ((wide[0] <= study.truth) & (study.truth <= wide[1])).all(axis=None)
    plain = ConvolutionDeconvolver(marker_bias=0).fit(study.cells, study.labels)
    assert np.ptp(plain.predict_interval(study.bulk), axis=0).mean() < np.ptp(wide, axis=0).mean()


@pytest.mark.parametrize("level", [0, 1, 95, np.nan])
def test_refuses_a_level_outside_zero_to_one(study, level):
    with pytest.raises(ValueError, match="level"):
        study.model.predict_interval(study.bulk, level)


def test_the_test_of_absence_has_its_size_under_the_model():
    data = make_convolution(300, 40, correlation=0, random_state=1)
    bulk = 0.6 * data.profiles[:, 0] + 0.4 * data.profiles[:, 1]
    pvalues = ConvolutionDeconvolver(data.reference).fit().test_absence(bulk).pvalue
    assert 0.02 < np.mean(pvalues[:, 2] < 0.05) < 0.08
    assert pvalues[:, :2].max() < 1e-3


def test_the_choice_of_markers_does_not_make_an_absent_type_appear(draw_counts):
    types = np.repeat([0, 1, 2], 10)
    present = np.repeat([0, 1], 500)
    bulk, _ = make_pseudobulk(draw_counts(present, 0), present, n_samples=3, random_state=0)
    models = [ConvolutionDeconvolver().fit(draw_counts(types, s), types) for s in range(1, 9)]
    assert np.mean([model.test_absence(bulk).pvalue[:, 2] < 0.05 for model in models]) < 0.1
    assert np.mean([model.predict_interval(bulk)[0][:, 2] > 0 for model in models[:3]]) < 0.1


def test_profiles_follow_the_closed_form_even_where_a_gene_is_missing():
    data = make_convolution(2, 12, random_state=0)
    means, covariances = data.reference.means, data.reference.covariances
    model = ConvolutionDeconvolver(data.reference, fit_scale=False, fit_noise=False).fit()
    bulk = data.bulk.copy()
    bulk[1, 4] = np.nan
    for y, p, found in zip(bulk, model.predict(bulk), model.predict_profiles(bulk), strict=True):
        seen = ~np.isnan(y)
        total = np.tensordot(p**2, covariances, 1)[seen][:, seen]
        pull = np.linalg.solve(total, (y - p @ means)[seen])
        assert_allclose(found, means + p[:, None] * (covariances[:, :, seen] @ pull))
        assert_allclose((p @ found)[seen], y[seen])


def test_default_profiles_beat_the_means_in_any_units():
    data = make_convolution(10, correlation=0.8, random_state=0)
    found = ConvolutionDeconvolver(data.reference).fit().predict_profiles(1e3 * data.bulk)
    errors = [np.mean((guess - data.profiles) ** 2) for guess in (found, data.reference.means)]
    assert errors[0] < 0.6 * errors[1]


def test_diagnostics_of_the_exact_model():
    data = make_convolution(20, 60, random_state=0)
    model = ConvolutionDeconvolver(data.reference, fit_scale=False, fit_noise=False).fit()
    report, p = model.diagnose(data.bulk), model.predict(data.bulk)
    arrays = data.reference.means.T, data.reference.covariances.T
    assert_allclose(report.log_likelihood[0], loglik_multivariate(p[0], data.bulk[0], *arrays))
    assert report.converged.all()
    assert (report.n_markers == 60).all()
    assert report.misfit.mean() == pytest.approx(1, abs=0.15)
    assert model.diagnose(2 * data.bulk).misfit.min() > 3


def test_the_platform_noise_is_recovered():
    data = make_convolution(
        5, 300, correlation=0, variation=0.05, platform_noise=0.5, random_state=0
    )
    report = ConvolutionDeconvolver(data.reference).fit().diagnose(data.bulk)
    assert_allclose(report.noise, 0.5, atol=0.08)


def test_a_type_left_out_of_the_reference_is_unexplained(study):
    kept = study.labels != "T"
    partial = ConvolutionDeconvolver().fit(study.cells[kept], study.labels[kept])
    whole, part = study.model.diagnose(study.bulk), partial.diagnose(study.bulk)
    common = study.truth["T"].to_numpy() > 0.1
    assert (part.unexplained >= whole.unexplained).all()
    assert (part.unexplained > 1.5 * whole.unexplained)[common].all()
    assert (part.r2 < whole.r2)[common].all()
