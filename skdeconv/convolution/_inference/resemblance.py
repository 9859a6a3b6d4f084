"""How closely a fitted mixture resembles its sample. Every sample is checked, so it is compiled."""

import math

import numpy as np

from ..._core.compiled import kernel
from ..._core.elementary import log1p
from ..._core.types import Array

# Values are compared on a scale that is logarithmic above this share of the median.
_KNEE = 0.1


def r2_and_correlation(y: Array, fitted: Array) -> tuple[float, float]:
    """Both on a log-like scale, so that the strongest genes do not decide them."""
    sizes = np.abs(y)
    sizes.sort()
    median = sizes.item(-1 - (np.count_nonzero(y) - 1) // 2)  # of those that are not zero
    return _compare(y, fitted, _KNEE * median or 1.0)


@kernel
def _compare(y: Array, fitted: Array, knee: float) -> tuple[float, float]:
    sum_a = sum_b = aa = ab = bb = 0.0
    for g in range(len(y)):
        a, b = abs(y[g]) / knee, abs(fitted[g]) / knee
        a = math.copysign(log1p(math.sqrt(1 + a * a) - 1 + a), y[g])  # their asinh
        b = math.copysign(log1p(math.sqrt(1 + b * b) - 1 + b), fitted[g])
        sum_a, sum_b, aa, ab, bb = sum_a + a, sum_b + b, aa + a * a, ab + a * b, bb + b * b
    # A constant sample has a variance of rounding errors, which must not pass for a fit.
    total = max(aa - sum_a * sum_a / len(y), 1e-9)
    spread, shared = max(bb - sum_b * sum_b / len(y), 1e-9), ab - sum_a * sum_b / len(y)
    return 1 - (aa - 2 * ab + bb) / total, shared / math.sqrt(total * spread)
