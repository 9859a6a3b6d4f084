import gc
import signal
import weakref

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy.optimize import rosen, rosen_der

from skdeconv._core.optimize import ALGORITHMS, minimize


def rosenbrock(x):
    return rosen(x), rosen_der(x)


def is_flat(x, gradient):
    return np.abs(gradient).max() < 1e-6


def never(x, gradient):
    return False


@pytest.mark.parametrize("algorithm", ALGORITHMS)
def test_finds_a_minimum_from_numpy_scalars_and_float32(algorithm):
    def bowl(x):
        return np.float32(((x - 2) ** 2).sum()), (2 * (x - 2)).astype(np.float32)

    start = np.zeros(3, np.float32)
    found = minimize(
        bowl, start, is_converged=is_flat, max_evals=np.int64(200), algorithm=algorithm
    )
    assert found.converged
    assert_allclose(found.x, 2, atol=1e-6)


def test_the_evaluation_limit_keeps_the_best_point_and_is_not_convergence():
    values = []

    def recorded(x):
        values.append(rosen(x))
        return rosenbrock(x)

    found = minimize(recorded, np.zeros(6), is_converged=is_flat, max_evals=9)
    assert not found.converged
    assert found.n_evals == len(values) == 9
    assert found.value == min(values) == rosen(found.x)


def test_a_wrong_gradient_is_not_convergence():
    found = minimize(lambda x: (x @ x, -x - 1), np.ones(2), is_converged=is_flat, max_evals=500)
    assert not found.converged


@pytest.mark.parametrize("algorithm", ALGORITHMS)
@pytest.mark.parametrize(
    ("trouble", "error"),
    [(lambda: signal.raise_signal(signal.SIGINT), KeyboardInterrupt), (lambda: {}[0], KeyError)],
)
def test_ctrl_c_and_errors_stop_the_run(algorithm, trouble, error):
    calls = []

    def troubled(x):
        calls.append(x)
        if len(calls) == 3:
            trouble()
        return rosenbrock(x)

    with pytest.raises(error):
        minimize(troubled, np.zeros(4), is_converged=is_flat, max_evals=99, algorithm=algorithm)
    assert len(calls) == 3


def test_steps_back_from_an_overflow():
    def cliff(x):
        return (np.inf, x * np.nan) if x[0] > 0.2 else (50 * (x[0] - 0.1) ** 2, 100 * (x - 0.1))

    found = minimize(cliff, np.zeros(1), is_converged=is_flat, max_evals=50)
    assert_allclose(found.x, 0.1)


def test_refuses_a_start_that_is_not_finite():
    with pytest.raises(FloatingPointError, match="starting point"):
        minimize(lambda x: (np.nan, x), np.ones(2), is_converged=is_flat, max_evals=5)


def test_inequalities_hold_at_the_point_that_is_returned():
    """The nearest point with x >= 0 and a sum of at most one."""
    target, matrix = np.array([0.9, 0.5, -0.4]), np.vstack([-np.eye(3), np.ones(3)])
    bound = np.array([0, 0, 0, 1.0])
    found = minimize(
        lambda x: (((x - target) ** 2).sum(), 2 * (x - target)),
        np.full(3, 0.1),
        is_converged=never,
        max_evals=30,
        algorithm="slsqp",
        inequalities=(matrix, bound),
    )
    assert_allclose(found.x, [0.7, 0.3, 0], atol=1e-8)
    assert (matrix @ found.x <= bound + 1e-9).all()


def test_releases_the_objective():
    def objective(x):
        return rosenbrock(x)

    alive = weakref.ref(objective)
    minimize(objective, np.zeros(2), is_converged=is_flat, max_evals=5)
    del objective
    gc.collect()
    assert alive() is None
