"""Fits samples to one reference, each by itself, and notes what is wrong with any."""

from collections import defaultdict
from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import lru_cache
from typing import Any, NamedTuple

import numpy as np
from joblib import Parallel, delayed, effective_n_jobs

from ..._core.threads import single_threaded_blas
from ..._core.types import Array
from .._inputs.samples import LEAST_FOR_UNKNOWN, Samples
from .._model.counting import least_count
from .._model.signature import Signature
from .faults import COUNTS_FOR_UNKNOWN, Fault
from .plan import Plan, make_panel
from .sample import Sample, fits

Task = Callable[[Sample], Array]

# Enough batches to balance the workers, each short enough for a progress bar to move.
_BATCHES_PER_WORKER, _LARGEST_BATCH = 4, 250


class Findings(NamedTuple):
    """One entry a sample, which is NaN or empty if it was not fitted."""

    shares: Array  # of the fitted types
    results: Array  # of a task
    faults: Array
    markers: Array  # of objects: the positions in the atlas of the markers that it was fitted on


def analyse(
    plan: Plan,
    task: Task | None,
    shape: tuple[int, ...],
    extra: Array | None,
    n_jobs: int | None,
    progress: Callable[[int], Any] | None,
    samples: Samples,
) -> Findings:
    """Fit samples that are in memory. ``task`` gives results of ``shape``, from ``extra`` genes."""
    n_rows = samples.table.n_rows
    cohorts, faults = _cohorts(samples, plan, extra)
    size = min(-(-n_rows // (_BATCHES_PER_WORKER * effective_n_jobs(n_jobs))), _LARGEST_BATCH)
    order = []

    def jobs() -> Iterator[Any]:
        for rows, own in cohorts:
            for some, block in samples.batches(rows, own.panel.genes, size):
                order.append(some)
                yield delayed(_analyse_batch)(own, block, task, shape)
                if progress:
                    progress(len(some))

    # Memory maps would be read-only, for which Numba compiles its kernels anew.
    batches = Parallel(n_jobs, batch_size=1, max_nbytes=None)(jobs())
    shares, results = (np.full((n_rows, *one), np.nan) for one in (plan.members.shape[1:], shape))
    markers = np.empty(n_rows, object)
    markers.fill(np.array([], int))
    for rows, batch in zip(order, batches, strict=True):
        shares[rows], results[rows], faults[rows], markers[rows] = batch
    return Findings(shares, results, faults, markers)


def _cohorts(
    samples: Samples, plan: Plan, extra: Array | None
) -> tuple[list[tuple[Array, Plan]], Array]:
    """The rows that can be fitted on the same markers, with their plan, and the others' faults."""
    atlas, every_row = samples.atlas, np.arange(samples.table.n_rows)
    faults, needed = np.zeros(len(every_row), int), plan.n_needed

    def screened(rows: Array, own: Plan, least: float) -> tuple[Array, Plan]:
        panel = own.panel
        n_measured, is_zero = samples.scan(
            rows, panel.genes[panel.markers], panel.genes[panel.probes.few]
        )
        faults[rows] = np.select([n_measured < least, is_zero], [Fault.GAPS, Fault.EMPTY])
        return rows[faults[rows] == 0], own

    if extra is not None:
        plan = replace(plan, panel=make_panel(atlas, plan.unknown, None, extra))
    cohorts = [screened(every_row, plan, plan.n_wanted)]
    for rows, genes in _by_gaps(samples, every_row[plan.can_choose & (faults == Fault.GAPS)]):
        is_enough = len(genes) >= (LEAST_FOR_UNKNOWN if plan.unknown else needed)
        if is_enough and atlas.profiles.means[:, genes].any(axis=1).all():
            own = replace(plan, panel=make_panel(atlas, plan.unknown, genes, extra))
            cohorts.append(screened(rows, own, 0))
    return cohorts, faults


def _by_gaps(samples: Samples, rows: Array) -> Iterator[tuple[Array, Array]]:
    """The rows that have values for the same genes, and those genes."""
    patterns = defaultdict(list)
    for some, block in samples.batches(rows, samples.shared):
        for row, measured in zip(some, ~np.isnan(block), strict=True):
            patterns[measured.tobytes()].append(row)
    for measured, alike in patterns.items():
        yield np.array(alike), samples.shared[np.frombuffer(measured, bool)]


@single_threaded_blas()
def _analyse_batch(plan: Plan, rows: Array, task: Task | None, shape: tuple[int, ...]) -> Findings:
    """What one of joblib's workers is given. A row that has several fits gets their average."""

    @lru_cache(maxsize=1)  # neighbouring samples mostly lack the same genes
    def signature_on(mask: bytes) -> Signature:
        return plan.panel.signature.take(np.flatnonzero(np.frombuffer(mask, bool)))

    shares, results = (np.zeros((len(rows), *one)) for one in (plan.members.shape[1:], shape))
    faults = np.zeros(len(rows), int)
    for i, values in enumerate(rows):
        if plan.unknown and _is_thin(values[plan.panel.checked]):
            shares[i], results[i], faults[i] = np.nan, np.nan, Fault.THIN
            continue
        doubt = plan.fit_noise and plan.fit_scale and plan.panel.probes.false_zeros(values)
        unexplained = 0.0
        for weight, sample in _fits_in_doubt(plan, values, signature_on, doubt):
            shares[i] += weight * sample.shares
            if task:  # whose refits may fail to converge too
                results[i] += weight * task(sample)
            unexplained += weight * sample.is_unexplained()
            if not sample.converged:
                faults[i] |= Fault.NOT_CONVERGED
        if doubt >= 0.5:
            faults[i] |= Fault.FALSE_ZEROS
        if unexplained >= 0.5:
            faults[i] |= Fault.UNEXPLAINED
    markers = np.empty(len(rows), object)
    markers.fill(plan.panel.genes[plan.panel.markers])
    return Findings(shares, results, faults, markers)


def _fits_in_doubt(
    plan: Plan, values: Array, signature_on: Callable[[bytes], Signature], doubt: float
) -> Iterator[tuple[float, Sample]]:
    """A row's fits and their weights, if there is this much ``doubt`` that its zeros are real."""
    if doubt < 1:
        yield from fits(plan, values, signature_on, 1 - doubt)
    if doubt > 0:
        yield from fits(plan, np.where(values == 0, np.nan, values), signature_on, doubt)


def _is_thin(values: Array) -> bool:
    has_counts = not values.all() and (values > 0).any()
    return bool(has_counts and np.nanmean(values) < COUNTS_FOR_UNKNOWN * least_count(values))
