"""How closely a fitted mixture resembles its sample. Every sample is checked, so it is compiled."""

import math

import numpy as np

from ..._core.compiled import kernel
from ..._core.elementary import log1p
from ..._core.types import Array

# Values are compared on a scale that is logarithmic above this share of the median.
_KNEE = 0.1


@kernel
def r2_and_correlation(y: Array, fitted: Array) -> tuple[float, float]:
    """Both on a log-like scale, so that the strongest genes do not decide them."""
    sizes = np.abs(y[y != 0])
    middle = len(sizes) // 2
    knee = _KNEE * np.partition(sizes, middle)[middle] if len(sizes) else 1.0
    seen, expected = _asinh(y / knee), _asinh(fitted / knee)
    errors = seen - expected
    seen, expected = seen - seen.mean(), expected - expected.mean()
    total = np.dot(seen, seen) + 1e-300
    correlation = np.dot(seen, expected) / math.sqrt(total * np.dot(expected, expected) + 1e-300)
    return 1 - np.dot(errors, errors) / total, correlation


@kernel
def explained_share(values: Array, fitted: Array, genes: Array) -> float:
    """The share of a sample's RNA on some genes, of which any may be NaN, that a fit accounts for.

    Square roots keep a few strong genes, such as haemoglobin's, from deciding it.
    """
    seen = expected = 0.0
    for g in genes:
        if not math.isnan(values[g]):
            seen += math.sqrt(max(values[g], 0.0))
            expected += math.sqrt(max(fitted[g], 0.0))
    return (expected / seen) ** 2 if seen else 1.0


@kernel
def _asinh(values: Array) -> Array:
    result = np.empty(len(values))
    for g in range(len(values)):
        root = math.sqrt(1 + values[g] ** 2)
        result[g] = math.copysign(log1p(root - 1 + abs(values[g])), values[g])
    return result
