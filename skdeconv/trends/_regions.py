"""The sum of regions, which need not have totals for the same times.

From one time to the next, the regions that have both give a rate of growth. A region is carried
at those rates from its nearest total to each time that it lacks.
"""

from itertools import combinations

import numpy as np

from .._core.types import Array
from ._series import Series


def add_regions(regions: list[Series]) -> Series:
    times = np.unique(np.concatenate([region.times for region in regions]))
    has = np.array([np.isin(times, region.times) for region in regions])

    def spread(values: list[Array]) -> Array:
        table = np.zeros(has.shape, values[0].dtype)
        table[has] = np.concatenate(values)
        return table

    totals = spread([region.estimate for region in regions])
    if has.all():
        estimate, covariance = totals.sum(axis=0), np.zeros((len(times), len(times)))
        jacobians = [np.eye(len(times))] * len(regions)
    else:
        floors = np.array([[r.floor if r.seen.any() else np.finfo(float).tiny] for r in regions])
        estimate, jacobians, covariance = _carried(times, np.maximum(totals, has * floors), has)
        estimate += totals.sum(axis=0)
    for region, jacobian in zip(regions, jacobians, strict=True):
        covariance += jacobian @ region.covariance @ jacobian.T
    strata = [(r.stratum, j) for r, j in zip(regions, jacobians, strict=True) if r.stratum]
    for ((g, a, joint), left), ((h, b, other), right) in combinations(strata, 2):
        if joint is other:  # two strata of one fit share some of their errors
            shared = a * b * left @ joint[g, :, h] @ right.T
            covariance += shared + shared.T

    visited = spread([region.visited for region in regions]).max(axis=0)
    seen = spread([region.seen for region in regions]).max(axis=0)
    sizes = totals.sum(axis=1) + np.finfo(float).tiny
    individual = np.average([region.individual for region in regions], weights=sizes)
    freedom = min(region.freedom for region in regions)
    return Series(times, estimate, covariance, visited, seen, float(individual), freedom=freedom)


def _carried(times: Array, totals: Array, has: Array) -> tuple[Array, list[Array], Array]:
    """What the regions add at the times they lack, the Jacobian of the whole sum in each region's
    totals, and the covariance that comes from a region's own trend being another."""
    identity, links = np.eye(len(times)), has[:, 1:] & has[:, :-1]
    shared = links & (links.sum(axis=0) > 1)
    for step in np.flatnonzero(~links.any(axis=0))[:1]:
        raise ValueError(
            f"No region has totals for both {times[step]:g} and {times[step + 1]:g}, so the times "
            "before and after cannot be compared. Regions need two successive times in common."
        )
    for own in has[~has.all(axis=1) & ~shared.any(axis=1)][:1]:
        raise ValueError(
            f"The region with totals from {times[own][0]:g} to {times[own][-1]:g} does not have "
            "two successive times in common with another, so it cannot be carried to theirs."
        )
    before, after = links * totals[:, :-1], links * totals[:, 1:]
    level = np.append(0, np.log(after.sum(axis=0) / before.sum(axis=0)).cumsum())

    added, jacobians = np.zeros(len(times)), []
    by_level, drift = np.zeros((2, len(times), len(times)))
    for r, own in enumerate(has):
        nearest = np.where(own, np.abs(times[:, None] - times), np.inf).argmin(axis=1)
        growth = np.exp(level - level[nearest])
        carried = ~own * totals[r, nearest] * growth
        added += carried
        jacobians.append(growth[:, None] * identity[nearest])
        by_level += carried[:, None] * (identity - identity[nearest])
        if not own.all():
            others = [np.delete(side, r, axis=0).sum(axis=0)[shared[r]] for side in (before, after)]
            lead = np.log(after[r, shared[r]] / before[r, shared[r]] * others[0] / others[1])
            lead /= np.diff(times)[shared[r]]
            # It may have differed from the others as much as it does where both are known.
            reach = carried * (times - times[nearest])
            drift += (lead.mean() ** 2 + lead.var() / len(lead)) * np.outer(reach, reach)

    steps = identity[1:] / after.sum(axis=0)[:, None] - identity[:-1] / before.sum(axis=0)[:, None]
    by_step = by_level @ np.tri(len(times), len(times) - 1, -1)
    for r, own in enumerate(has):
        jacobians[r] = (jacobians[r] + by_step * links[r] @ steps)[:, own]
    return added, jacobians, drift
