"""Fits a batch of samples, which is what one of joblib's workers is given."""

from collections.abc import Callable
from functools import lru_cache
from typing import NamedTuple

import numpy as np

from ..._core.threads import single_threaded_blas
from ..._core.types import Array
from .._model.signature import Signature
from .open_sample import OpenSample
from .plan import Plan
from .sample import Sample

Task = Callable[[Sample], Array]


class Findings(NamedTuple):
    """One entry a sample: the result of a task, and what the user should be told."""

    results: Array
    not_converged: Array
    unexplained: Array
    false_zeros: Array


@single_threaded_blas()
def analyse(plan: Plan, rows: Array, task: Task) -> Findings:
    """Fit each row by itself, so that no result depends on the others."""

    @lru_cache(maxsize=1)  # neighbouring samples mostly lack the same genes
    def signature_on(mask: bytes) -> Signature:
        return plan.panel.signature.take(np.flatnonzero(np.frombuffer(mask, bool)))

    found = []
    for values in rows:
        sample = (OpenSample if plan.options.unknown else Sample)(plan, values, signature_on)
        result = task(sample)  # whose refits may fail to converge too
        found.append(
            (result, not sample.converged, sample.is_unexplained(), sample.has_false_zeros)
        )
    return Findings(*map(np.array, zip(*found, strict=True)))
