import numpy as np
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose

from skdeconv.plnpca._model.linalg import gram, inverse_root
from skdeconv.plnpca._model.process import Process, Smoother, Timeline

some = settings(derandomize=True, max_examples=30, deadline=None)


@some
@given(n=st.integers(2, 70), size=st.integers(1, 30), seed=st.integers(0, 99))
def test_inverse_root_inverts_and_flags_only_the_indefinite(n, size, seed):
    matrices = gram(np.random.default_rng(seed).normal(size=(n, size + 5, size)))
    matrices[0, -1, -1] = -1
    root = inverse_root(matrices)
    assert np.isnan(root[0]).any()
    assert_allclose(gram(root[1:]), np.linalg.inv(matrices[1:]), rtol=1e-6, atol=1e-9)


@some
@given(p=st.integers(1, 20), log_range=st.floats(-3, 5), seed=st.integers(0, 99))
def test_the_smoother_agrees_with_full_matrices_at_any_spacing_and_order(p, log_range, seed):
    rng = np.random.default_rng(seed)
    timeline = Timeline.of(rng.permutation(rng.uniform(0.1, 5, p).cumsum()))
    precision, values = rng.exponential(3, (1, p)) * (rng.random(p) < 0.7), rng.normal(size=(1, p))
    smoother = Smoother(Process(timeline, -0.5, log_range), precision)
    prior = timeline.covariance(-0.5, log_range)
    posterior = np.linalg.inv(np.linalg.inv(prior) + np.diag(precision[0]))

    assert_allclose(smoother.solve(values), values @ posterior, atol=1e-9)
    assert_allclose(smoother.variance[0], posterior.diagonal())
    log_ratio = np.linalg.slogdet(prior)[1] - np.linalg.slogdet(posterior)[1]
    assert_allclose(smoother.log_det, log_ratio, atol=1e-8)
    root = smoother.colour(np.eye(p)[None])[0]
    assert_allclose(root @ root.T, posterior, atol=1e-9)
