import numpy as np
import pytest
from sklearn.base import BaseEstimator

from skdeconv._core.validation import FLAG, LEVEL, POSITIVE_INTEGER, atomic_fit, validated


@validated(n=[POSITIVE_INTEGER], level=[LEVEL], exact=[FLAG])
def draw(n, level=0.9, *, exact=False):
    return n


class Mean(BaseEstimator):
    _parameter_constraints = {"n": [POSITIVE_INTEGER]}  # noqa: RUF012

    def __init__(self, n=1):
        self.n = n

    @atomic_fit
    def fit(self, X):
        self.size_ = len(X)
        self.mean_ = sum(X) / len(X)
        return self


@pytest.mark.parametrize(
    "bad", [{"n": True}, {"n": 1.0}, {"level": np.nan}, {"level": 95}, {"exact": "False"}]
)
def test_a_bad_argument_is_named(bad):
    with pytest.raises(ValueError, match=f"The '{next(iter(bad))}' parameter of draw"):
        draw(**{"n": 1} | bad)


def test_positional_arguments_are_checked_too():
    assert draw(np.int64(3), 0.5, exact=np.True_) == 3
    with pytest.raises(ValueError, match="'level'"):
        draw(3, 1)


def test_a_failed_fit_leaves_the_previous_fit_or_none():
    for model in Mean(), Mean().fit([1, 3]):
        before = dict(vars(model))
        with pytest.raises(ZeroDivisionError):
            model.fit([])
        assert vars(model) == before
    with pytest.raises(ValueError, match="'n' parameter of Mean"):
        Mean(0).fit([1])
