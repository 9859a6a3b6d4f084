"""The sites' linear algebra against full matrices."""

from types import SimpleNamespace

import numpy as np
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose

from skdeconv.plnpca._model.smoother import Path, Smoother
from skdeconv.plnpca._model.timeline import Timeline


@settings(derandomize=True, max_examples=30, deadline=None)
@given(
    n_times=st.integers(1, 12),
    n_seasons=st.integers(1, 3),
    reach=st.floats(0.05, 100),
    seed=st.integers(0, 99),
)
def test_it_agrees_with_full_matrices_at_any_spacing_and_order(n_times, n_seasons, reach, seed):
    rng, p = np.random.default_rng(seed), n_times * n_seasons
    times = rng.permutation(np.repeat(rng.uniform(0.1, 5, n_times).cumsum(), n_seasons))
    timeline, factors = Timeline.of(times, None, np.ones(p)), rng.normal(size=(p, 2))
    precision = rng.exponential(3, (3, p)) * (rng.random((3, p)) < 0.7)
    scales = rng.uniform(0.5, 2, (3, 1))
    smoother = Smoother(Path(timeline, 0.6, reach), factors, precision, scales)

    prior = factors @ factors.T + 0.36 * scales[:, None] * np.exp(-timeline.lags / reach)
    spread = np.eye(p) + prior * precision[:, None]
    posterior, weight = (
        np.linalg.solve(spread, prior),
        precision[:, :, None] * np.linalg.inv(spread),
    )
    values, weights = rng.normal(size=(3, p, 2)), rng.normal(size=3)
    assert_allclose(smoother.solve(values), posterior @ values, atol=1e-9)
    assert_allclose(smoother.weigh(values), weight @ values, atol=1e-9)
    assert_allclose(smoother.weighed_factors, weight @ factors, atol=1e-9)
    assert_allclose(smoother.variance, posterior.diagonal(0, 1, 2))
    assert_allclose(smoother.log_det, np.linalg.slogdet(spread)[1], atol=1e-8)
    assert_allclose(smoother.total_weight(weights), np.tensordot(weights, weight, 1), atol=1e-9)

    units = SimpleNamespace(
        standard_normal=lambda shape: np.eye(shape[0])[:, None] + np.zeros(shape)
    )
    roots = smoother.draw(units, n_times + 2)
    assert_allclose(roots @ roots.mT, posterior, atol=1e-9)
