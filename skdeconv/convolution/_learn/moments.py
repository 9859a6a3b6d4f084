"""Each cell type's mean, variance and RNA content, from sums over its rows."""

from collections.abc import Iterable
from typing import Any, NamedTuple

import numpy as np

from ..._core.types import Array
from .._model.atlas import Profiles, Sizes
from .._model.nnls import nonnegative_fit

# A variance from few rows or donors leans on the trend as if that had been seen this often.
_PRIOR_DEGREES = 4
# A gene never seen in a type might have shown up to about two counts.
_UNSEEN_COUNTS = 2
# A type with this many rows keeps its means as they are.
_AMPLE_ROWS = 100
# Below that, a mean moves half way to its relatives' if their squared gap is this many variances.
_DOUBT = 2
# The coefficient of variation assumed where no type has two rows. The fitted noise rescales it.
_ASSUMED_VARIATION = 0.1
# The mean-variance trend has up to this many bins, of at least so many values.
_TREND_BINS, _VALUES_PER_BIN = 30, 50
# Rounds of the fit of depth = donor × type, which settles in far fewer.
_DEPTH_ROUNDS = 50
_ROUNDING = 1e-9


class TypeSums(NamedTuple):
    """Sums over one type's rows, each divided by its donor's sequencing depth."""

    depths: Array  # (n_rows,) each row's total
    donors: Array  # (n_rows,) codes from 0
    sums: Array  # (n_donors, n_genes)
    lost: Array  # (n_donors, n_genes) the depths of the rows that have no value
    squares: Array  # (n_genes,) of the values, over their row's depth


def summarise(types: Iterable[TypeSums]) -> tuple[Profiles, Sizes]:
    """Statistics of one row of each type, at that type's mean depth."""
    pools = _Pool(*map(np.array, zip(*map(_pool, types), strict=True)))
    n_rows, n_donors = pools.n_rows[:, None], pools.n_donors[:, None]
    means = pools.mean
    variances = _moderate_variances(means, pools.variance, n_rows)
    between = _moderate_donor_variances(means, pools.between, variances / n_rows, n_donors)
    independent = np.nansum(variances, axis=1) / pools.size**2
    totals = np.abs(means[:, np.isfinite(means).all(axis=0)]).sum(axis=1)
    sizes = Sizes(totals, pools.size_error, np.maximum(pools.size_spread - independent, 0))
    return _profiles(means, variances, n_rows, between, n_donors), sizes


def profiles_of_means(means: Array) -> Profiles:
    """Profiles for a signature matrix, as if each type had been seen once."""
    return _profiles(means, (_ASSUMED_VARIATION * means) ** 2, 1, 0, 1)


def lean_on_others(profiles: Profiles, counts: Array) -> Profiles:
    """Move the means of a type with few rows toward its relatives', as far as they are in doubt.

    Its markers would otherwise be genes that its few rows overstate, and its share too low. Only
    the error beyond that of the best-measured type counts, as an even error favours no type.
    """
    excess = 1 / counts - 1 / min(counts.max(), _AMPLE_ROWS)
    means, genes = profiles.means.copy(), np.isfinite(profiles.means).all(axis=0)
    seen = means[:, genes]
    shares = seen / np.abs(seen).sum(axis=1, keepdims=True)
    levels = np.abs(shares).mean(axis=0) + np.abs(shares).mean()
    for j in np.flatnonzero(excess > 0):
        others = np.ascontiguousarray(np.delete(shares, j, axis=0))
        mix = nonnegative_fit(others, shares[j].copy(), levels, False)
        gaps = mix @ others * np.abs(seen[j]).sum() / (mix.sum() + 1e-300) - seen[j]
        doubts = _DOUBT * excess[j] * profiles.variances[j, genes]
        means[j, genes] += mix.any() * gaps * doubts / (doubts + gaps**2 + 1e-300)
    return profiles._replace(means=means)


def _profiles(means: Array, variances: Array, n_rows: Any, between: Any, n_donors: Any) -> Profiles:
    unseen = (_UNSEEN_COUNTS * size_of_a_count(means, variances) / n_rows) ** 2
    sampling, of_donors = variances / n_rows, between / n_donors
    # A type's own unseen counts serve only to choose markers. In the likelihood they would be noise
    # on every other type's markers, which a fit avoids by shrinking a type that has few rows.
    floor = np.min(unseen)
    # The rows show the variation between their own donors, but not that of their mean.
    return Profiles(
        means,
        variances + floor + of_donors,
        sampling + floor + of_donors,
        sampling + unseen + of_donors + between,
    )


def donor_depths(depths: Array, types: Array, donors: Array) -> Array:
    """Each donor's sequencing depth, from a fit of depth = donor × type.

    Without it, a type that is common in a deeply sequenced donor would pass for a large cell.
    """
    shape = donors.max() + 1, types.max() + 1
    pairs = np.ravel_multi_index((donors, types), shape)
    counts = np.bincount(pairs, depths > 0, np.prod(shape)).reshape(shape)
    totals = np.bincount(pairs, depths, np.prod(shape)).reshape(shape)
    scales, seen = np.ones(shape[0]), counts.sum(axis=1)
    for _ in range(_DEPTH_ROUNDS):
        sizes = (totals / scales[:, None]).sum(axis=0) / counts.sum(axis=0)
        scales = np.where(seen > 0, (totals / sizes).sum(axis=1) / np.maximum(seen, 1), 1)
    return scales


class _Pool(NamedTuple):
    """The raw statistics of one type, whose rows are weighted by their depth as a bulk's are."""

    mean: Array
    variance: Array
    between: Array  # the variance between donors, beyond sampling
    n_rows: Array
    n_donors: Array
    size: Array
    size_error: Array
    size_spread: Array


def _pool(rows: TypeSums) -> _Pool:
    depths, donors, sums, lost, squares = rows
    donor_depth, size = np.bincount(donors, depths), depths.mean()
    n_rows, n_donors = _effective_number(depths), _effective_number(donor_depth)

    seen = donor_depth[:, None] - lost
    seen[seen < _ROUNDING * donor_depth[:, None]] = 0
    total = np.where(seen.any(axis=0), seen.sum(axis=0), np.nan)
    share = sums.sum(axis=0) / total
    donor_shares = np.divide(sums, seen, out=np.zeros_like(sums), where=seen > 0)
    among_rows = np.maximum(squares / total - share**2, 0)
    among_donors = (seen * (donor_shares - share) ** 2).sum(axis=0) / total
    variance = size**2 * among_rows * _bessel(n_rows)
    sampling = variance * (len(donor_depth) - 1) / n_rows
    between = (size**2 * among_donors - sampling) * _bessel(n_donors)

    size_spread = depths.var() / size**2 * _bessel(len(depths))
    n_cells = np.bincount(donors)
    donor_spread = n_cells @ (donor_depth / n_cells / size - 1) ** 2 / len(depths)
    size_error = size_spread / len(depths) + donor_spread * _bessel(len(n_cells))
    return _Pool(size * share, variance, between, n_rows, n_donors, size, size_error, size_spread)


def _effective_number(weights: Array) -> Array:
    """Kish's effective sample size."""
    return weights.sum() ** 2 / (weights @ weights)


def _bessel(n: Any) -> float:
    """Bessel's correction, or zero where a single value shows no variance."""
    return n / (n - 1) if n > 1 + _ROUNDING else 0.0


def _moderate_variances(means: Array, variances: Array, n_rows: Array) -> Array:
    """Pull variances toward the mean-variance trend of all types."""
    levels = np.abs(means)
    informative = (levels > 0) & (variances > 0)
    if informative.any():
        x, ratios = np.log(levels[informative]), variances[informative] / levels[informative]
        n_bins = np.clip(len(x) // _VALUES_PER_BIN, 1, _TREND_BINS)
        edges = np.quantile(x, np.linspace(0, 1, n_bins, endpoint=False))
        # Genes with the same count share a bin, whatever their order and rounding.
        bins = np.digitize(x + _ROUNDING, edges)
        _, bins, sizes = np.unique(bins, return_inverse=True, return_counts=True)
        centres, typical = np.bincount(bins, x) / sizes, np.log(np.bincount(bins, ratios) / sizes)
        trend = np.exp(np.interp(np.log(levels + 1e-300), centres, typical))
    else:
        trend = _ASSUMED_VARIATION**2 * levels
    degrees = n_rows - 1
    return (degrees * variances + _PRIOR_DEGREES * trend * levels) / (degrees + _PRIOR_DEGREES)


def size_of_a_count(means: Array, variances: Array) -> float:
    """For counts in any units, it is the variance over the mean where that is least inflated."""
    levels = np.abs(means)
    expressed = levels > 0
    if not expressed.any():
        return 1.0
    return min(np.quantile(variances[expressed] / levels[expressed], 0.25), np.nanmax(levels))


def _moderate_donor_variances(
    means: Array, between: Array, sampling: Array, n_donors: Array
) -> Array:
    """Pull between-donor variances toward one coefficient of variation, learnt from all types."""
    # Only a mean that is over three standard errors from zero can show it.
    precise = (n_donors > 1 + _ROUNDING) & (means**2 > 10 * sampling)
    if not precise.any():
        return np.zeros_like(means)
    typical = max(np.minimum(between[precise] / means[precise] ** 2, 1).mean(), 0)
    degrees = n_donors - 1
    pooled = degrees * np.maximum(between, 0) + _PRIOR_DEGREES * typical * means**2
    return pooled / (degrees + _PRIOR_DEGREES)
