import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

from skdeconv import ConvolutionDeconvolver, loglik_multivariate
from skdeconv.datasets import make_convolution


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


@pytest.mark.parametrize("fit_noise", [True, False])
@pytest.mark.parametrize("kind", ["shuffled", "constant", "another tissue"])
def test_a_sample_that_the_reference_cannot_explain_is_named(study, kind, fit_noise):
    model = ConvolutionDeconvolver(study.model.reference_, fit_noise=fit_noise).fit()
    bulk, random = study.bulk.copy(), np.random.default_rng(0)
    if kind == "another tissue":  # it shares the ordinary genes, and has only a trace of markers
        bulk.loc["S2", model.reference_.genes] *= random.lognormal(-4, 1, len(model.markers_))
    else:
        bulk.loc["S2"] = random.permutation(bulk.loc["S2"]) if kind == "shuffled" else 100.0
    with pytest.warns(UserWarning, match="cannot explain sample 'S2', whose"):
        model.predict(bulk)


def spots(study, depth, seed=0):
    """Poisson counts of uneven mixtures, and their RNA fractions."""
    random, means = np.random.default_rng(seed), study.cells.groupby(study.labels).mean()
    truth = random.dirichlet([0.4] * 3, 100)
    rates = truth @ means.div(means.sum(axis=1), axis=0)
    return pd.DataFrame(random.poisson(depth * rates), columns=means.columns), truth


@pytest.mark.parametrize("depth", [100, 1000])
def test_shallow_spots_are_as_good_as_a_poisson_fit_in_any_units(study, depth):
    model = ConvolutionDeconvolver(study.model.reference_, cell_size=None).fit()
    counts, truth = spots(study, depth)
    profiles = model.reference_.means / model.reference_.cell_sizes[:, None]
    seen, amounts = counts[model.reference_.genes].to_numpy(), np.ones((100, 3))
    for _ in range(300):  # the EM algorithm
        amounts *= seen / (amounts @ profiles + 1e-12) @ profiles.T / profiles.sum(axis=1)
    poisson = np.sqrt(np.mean((amounts / amounts.sum(axis=1, keepdims=True) - truth) ** 2))
    assert -model.score(counts, truth) < 1.1 * poisson

    for marker_bias, widest in [(0, 1.2), ("auto", 2)]:
        lower, upper = model.set_params(marker_bias=marker_bias).fit().predict_interval(counts)
        assert ((lower <= truth) & (truth <= upper)).mean() > 0.92
        assert np.mean(upper - lower) < widest * 2 * 1.96 * poisson
    per_million = 1e6 * counts.div(counts.sum(axis=1), axis=0)
    assert_allclose(model.predict(per_million), model.predict(counts), atol=1e-6)


def test_a_spot_of_a_single_count_is_not_an_error(study):
    bulk = pd.DataFrame(0, [0], study.cells.columns).assign(**{study.model.reference_.genes[0]: 1})
    lower, upper = study.model.predict_interval(bulk)
    assert (upper - lower).min() > 0.5
