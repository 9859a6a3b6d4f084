from dataclasses import replace

import numpy as np
import pytest

from skdeconv.plnpca._inputs.count_table import CountTable
from skdeconv.plnpca._model.linalg import gram
from skdeconv.plnpca._model.parameters import COLUMN_PARTS, SHARED_PARTS, CountModel
from skdeconv.plnpca._model.rows import Rows
from skdeconv.plnpca._model.timeline import Timeline
from skdeconv.plnpca._solver.start import initial_parameters

DEFAULT = CountModel(dispersion=True, ceiling=True, alpha="auto")
TIMELINE = Timeline.of(np.array([3.0, 0, 7.5, 1, 4]), None, np.ones(5))
SEASONS = Timeline.of(np.array([3.0, 0, 1, 0, 3]), np.array([1, 1, 4, 4, 4]), np.ones(5))
MODELS = {
    "exact": CountModel(),
    "ridge": CountModel(alpha=2.0),
    "dispersion": CountModel(dispersion=True),
    "zeros": CountModel(zero_inflation=True),
    "ceiling": CountModel(ceiling=True, alpha="auto"),
    "default": DEFAULT,
    "default with zeros": replace(DEFAULT, zero_inflation=True),
    "times": replace(DEFAULT, timeline=TIMELINE),
    "times with zeros": replace(DEFAULT, zero_inflation=True, timeline=TIMELINE),
    "seasons": replace(DEFAULT, timeline=SEASONS),
}


@pytest.fixture(params=MODELS)
def model(request):
    return MODELS[request.param]


@pytest.fixture
def problem(model):
    """Makes a small table with gaps, offsets and weights, and a point that is no optimum."""

    def make(n=9, d=2, e=1, p=5, q=2):
        rng = np.random.default_rng(0)
        counts = np.where(rng.random((n, p)) < 0.25, np.nan, rng.poisson(rng.gamma(1, 4, (n, p))))
        designs = rng.normal(size=(n, d)), rng.normal(size=(n, p, e))
        table = CountTable(counts, rng.normal(0, 0.3, (n, p)), *designs, rng.uniform(0.5, 2, n))
        start = initial_parameters(table, model, q)
        parts = {
            name: rng.normal(0, 0.4, getattr(start, name).shape)
            for name in COLUMN_PARTS + SHARED_PARTS
        }
        effect = model.bayesian * (not model.timeline) * rng.normal(size=q)
        tops = np.full(p, 4.0 if model.timeline else 1.0)  # no real count is above a fixed ceiling
        attendance = start.attendance._replace(effect=effect)
        parameters = replace(start, **parts, attendance=attendance, log_top_rates=tops)
        if model.timeline:
            parameters.theta[:, d] += 1  # the sites' level
            return table, parameters, Rows(rng.normal(0, 0.3, (n, p)), rng.uniform(0.5, 3, (n, p)))
        rows = Rows(rng.normal(size=(n, q)), gram(rng.normal(size=(n, q, q))) + 3 * np.eye(q))
        return table, parameters, rows

    return make


@pytest.fixture
def differences():
    """The gradient of a function of an array, by central differences."""

    def gradient(function, x, step=1e-6):
        steps = step * np.eye(x.size).reshape(x.size, *x.shape)
        slopes = [(function(x + h) - function(x - h)) / (2 * step) for h in steps]
        return np.reshape(slopes, x.shape)

    return gradient
