"""Shares bulk samples among joblib's workers."""

from collections.abc import Callable
from functools import partial
from math import ceil

import numpy as np
from joblib import Parallel, delayed, effective_n_jobs
from tqdm.auto import tqdm

from ..._core.types import Array
from .._solver.batch import stack_size
from .sample import Model, Sample, analyse, estimate

# Where samples take their turn, enough batches to balance the workers and move a progress bar.
_LEAST_BATCHES = 40
_MOST_SAMPLES = 100


def share_out(
    model: Model,
    samples: Array,
    task: Callable[[Sample], Array] | None,
    n_jobs: int | None,
    verbose: bool,
) -> tuple[Array, Array]:
    """Each sample's result of ``task``, or its proportions, and whether its fits converged."""
    work = estimate if task is None else partial(analyse, task=task)
    if task is None and (size := stack_size(model.signature, model.settings)):
        # One stack a batch, and the same number of them for each worker.
        n_workers = effective_n_jobs(n_jobs)
        n_batches = n_workers * ceil(len(samples) / (n_workers * size))
    else:
        n_batches = max(_LEAST_BATCHES, len(samples) // _MOST_SAMPLES)
    batches = np.array_split(samples, min(len(samples), n_batches))

    parallel = Parallel(n_jobs, batch_size=1, return_as="generator")
    results, converged = [], []
    with tqdm(total=len(samples), desc="Deconvolving", disable=not verbose) as progress:
        for found, flags in parallel(delayed(work)(model, batch) for batch in batches):
            results.append(found)
            converged.append(flags)
            progress.update(len(found))
    return np.concatenate(results), np.concatenate(converged)
