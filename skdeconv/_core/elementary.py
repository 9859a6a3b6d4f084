"""Elementary functions as polynomials, for the kernels.

A call into the C library keeps a loop from vectorising, which makes it several times slower.
"""

import math

import numpy as np
from numpy.polynomial import Chebyshev, Polynomial

from .compiled import inlined

_LOG_2 = math.log(2)
_MANTISSA_BITS = 52
_ROOT_HALF_BITS = int(np.float64(math.sqrt(0.5)).view(np.int64))
_EXPONENT_BIAS = 1023
_MAX_EXPONENT = 700.0  # exp of this is still a float


def _shortened(series: list[float], length: int, low: float, high: float) -> tuple[float, ...]:
    """Chebyshev's economised form of a power series, highest first. Its first term stays exact."""
    rest = Polynomial(series[1:]).convert([low, high], Chebyshev).truncate(length - 1)
    return *rest.convert(kind=Polynomial).coef[::-1].tolist(), series[0]


# Both reach 1e-13 on the reduced ranges below.
_EXP_SERIES = _shortened([1 / math.factorial(k) for k in range(13)], 10, -_LOG_2 / 2, _LOG_2 / 2)
_ATANH_SERIES = _shortened([2 / (2 * k + 1) for k in range(11)], 7, 0, (3 - math.sqrt(8)) ** 2)
# Stirling's series in 1/x², for log Γ(x) and for its derivative. From x = 5 on they reach 1e-11.
_STIRLING = (-691 / 360360, 1 / 1188, -1 / 1680, 1 / 1260, -1 / 360, 1 / 12)
_STIRLING_SLOPE = (691 / 32760, -1 / 132, 1 / 240, -1 / 252, 1 / 120, -1 / 12)
_STIRLING_SHIFT = 5


@inlined
def _polynomial(coefficients: tuple[float, ...], x: float) -> float:
    total = 0.0
    for coefficient in coefficients:
        total = total * x + coefficient
    return total


@inlined
def exp(x: float) -> float:
    """``exp(x)``, with ``x`` held within ±700."""
    x = min(max(x, -_MAX_EXPONENT), _MAX_EXPONENT)
    power = np.floor(x / _LOG_2 + 0.5)
    bits = np.int64(np.int64(np.int32(power) + _EXPONENT_BIAS) << _MANTISSA_BITS)
    return _polynomial(_EXP_SERIES, x - power * _LOG_2) * bits.view(np.float64)


@inlined
def log1p(x: float) -> float:
    """``log(1 + x)`` for a finite ``x`` of 0 or more."""
    bits = np.float64(1 + x).view(np.int64)
    power = np.int32((bits - _ROOT_HALF_BITS) >> _MANTISSA_BITS)
    mantissa = np.int64(bits - (np.int64(power) << _MANTISSA_BITS)).view(np.float64)
    excess = x if power == 0 else mantissa - 1
    ratio = excess / (2 + excess)
    return power * _LOG_2 + ratio * _polynomial(_ATANH_SERIES, ratio * ratio)


@inlined
def softplus(x: float) -> tuple[float, float]:
    """``log(1 + exp(x))`` and its slope."""
    small = exp(-abs(x))
    return max(x, 0.0) + log1p(small), (1.0 if x > 0 else small) / (1 + small)


@inlined
def log_rising_ratio(y: float, r: float) -> tuple[float, float]:
    """``log(Γ(r + y) / Γ(r) / rʸ)`` and its slope in ``log r``. Both hold for a huge ``r``."""
    # Γ(x + 1) = x Γ(x) carries both arguments to where Stirling's series holds.
    below, below_slope, above, above_slope = 1.0, 0.0, 1.0, 0.0
    for step in range(_STIRLING_SHIFT):
        below, below_slope = below * (r + step), below_slope * (r + step) + below
        above, above_slope = above * (r + y + step), above_slope * (r + y + step) + above
    low, high = 1 / (r + _STIRLING_SHIFT), 1 / (r + y + _STIRLING_SHIFT)
    growth, low_2, high_2 = log1p(y * low), low * low, high * high  # a power is slow to compile

    value = (r + y + _STIRLING_SHIFT - 0.5) * growth + y * (log1p(_STIRLING_SHIFT / r) - 1)
    value += high * _polynomial(_STIRLING, high_2) - low * _polynomial(_STIRLING, low_2)
    slope = growth + (low - high) / 2 + below_slope / below - above_slope / above
    slope += high_2 * _polynomial(_STIRLING_SLOPE, high_2)
    slope -= low_2 * _polynomial(_STIRLING_SLOPE, low_2)
    return value - log1p(above / below - 1), r * slope - y
