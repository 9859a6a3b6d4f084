"""The error that near times share.

Where sites are counted in short stints, the years are linked like a chain, and the errors of the
links add up. That drift is slow, so a few cosine waves along the times hold it.
"""

from collections.abc import Callable

import numpy as np

from ..._core.types import Array
from .._inputs.count_table import CountTable
from .._model.block import Block
from .._model.linalg import ridged_inverse
from .._model.parameters import Parameters
from .._model.predictor import Belief
from .._model.priors import average_precision, column_precision
from .._model.process import Timeline
from .._model.rows import Paths

_N_WAVES = 8  # the variance of a random walk falls as the square of the wave's number


def net_waves(paths: Paths) -> Array:
    """What is left of each wave once each row's path and factors have adjusted to it, (b, p, m)."""
    left = paths.unabsorbed(_waves(paths.process.timeline)[None])
    weighted = paths.loadings.T * paths.precision[:, None]
    precision = weighted @ paths.net_loadings + np.eye(weighted.shape[1])
    return left - paths.net_loadings @ ridged_inverse(precision) @ (weighted @ left)


def drift_root(
    table: CountTable, believe: Callable[[Block], Belief], parameters: Parameters, own: Array
) -> Array:
    """Map white noise to the error of theta along each wave, (m, k, m k).

    ``own`` is each column's precision of theta, (p, k, k), whose error is drawn already.
    """
    k, timeline = parameters.theta.shape[1], parameters.model.timeline
    if not timeline:
        return np.empty((0, k, 0))
    waves = _waves(timeline)
    m = waves.shape[1]

    def information(block: Block) -> Array:
        belief = believe(block)
        assert belief.paths
        on_waves = waves.T @ (belief.paths.precision[:, :, None] * net_waves(belief.paths))
        t = belief.regressors
        pairs = block.weights[:, None, None] * t[:, :, None] * t[:, None]
        return np.tensordot(on_waves, pairs, axes=(0, 0)).swapaxes(1, 2).reshape(m * k, m * k)

    # The prior pools the times about their average, and leaves the flat wave free.
    varying = waves - waves.mean(axis=0)
    prior = np.kron(varying.T @ varying, column_precision(parameters)[:k, :k])
    prior += np.kron(waves.T @ waves, np.diag(average_precision(k))) / len(waves)
    apart = np.einsum("jm,jn,jab->manb", waves, waves, own, optimize=True).reshape(m * k, m * k)
    joint, apart = ridged_inverse(np.stack([table.total(information) + prior, apart]))
    variances, axes = np.linalg.eigh(joint - apart)
    return (axes * np.sqrt(np.maximum(variances, 0))).reshape(m, k, m * k)


def _waves(timeline: Timeline) -> Array:
    p = len(timeline.times)
    phases = np.pi * (np.argsort(timeline.order) + 0.5) / p
    return np.cos(phases[:, None] * np.arange(min(_N_WAVES, p)))
