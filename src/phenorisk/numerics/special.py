"""Branch-free float32 functions. A call into libm would stop a loop from being vectorised."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np
from numpy import float32, int32
from numpy.polynomial import Chebyshev, Polynomial
from scipy.special import erfcx, ndtri_exp

from phenorisk.numerics.compiled import scalar

_LOG_2, _INVERSE_LOG_2 = float32(np.log(2)), float32(1 / np.log(2))
_LOG_ROOT_2PI = float32(np.log(2 * np.pi) / 2)
_ROOT_HALF_BITS = float32(np.sqrt(0.5)).view(int32)
_HALF, _ONE = float32(0.5), float32(1)


def _polynomial(function: Callable[[np.ndarray], np.ndarray], degree: int, low: float, high: float) -> Any:
    """A compiled, near-minimax polynomial for the function on [low, high]."""
    terms = Chebyshev.interpolate(function, degree, [low, high]).convert(kind=Polynomial).coef.astype(float32)

    def evaluate(x: float32) -> float32:
        total = terms[degree]
        for i in range(degree):
            total = total * x + terms[degree - 1 - i]
        return total

    return scalar(evaluate)


def _tail_ratio(u: np.ndarray) -> np.ndarray:
    """Phi(-x) / phi(x) / u at u = 1 / (1 + x / 4), which is smooth over all x >= 0."""
    return np.sqrt(np.pi / 2) * erfcx((4 / u - 4) / np.sqrt(2)) / u


_exp2 = _polynomial(np.exp2, 5, -0.5, 0.5)
_log1p_over_x = _polynomial(lambda x: np.log1p(x) / x, 8, np.sqrt(0.5) - 1, np.sqrt(2) - 1)
_sine_over_x = _polynomial(lambda square: np.pi * np.sinc(np.sqrt(square)), 4, 0, 0.25)
_cosine = _polynomial(lambda square: np.cos(np.pi * np.sqrt(square)), 4, 0, 0.25)
_tail = _polynomial(lambda centred: _tail_ratio(centred + 0.5), 9, -0.5, 0.5)
_QUANTILE_CENTRE = float32(2)
_quantile = _polynomial(lambda centred: -ndtri_exp(-((centred + 2) ** 4) / 2), 9, -0.92, 1.05)


@scalar
def exp(x: float32) -> float32:
    """e^x for x < 88. It stops falling at about 1e-18, so that products of two never turn denormal."""
    power = max(x * _INVERSE_LOG_2, float32(-60))
    biased = int32(power + float32(127.5))
    return _exp2(power - float32(int32(biased - 127))) * int32(biased << 23).view(float32)


@scalar
def log(x: float32) -> float32:
    """Natural logarithm of a positive, normal number."""
    bits = float32(x).view(int32)
    exponent = int32(int32(bits - _ROOT_HALF_BITS) >> 23)
    excess = int32(bits - (exponent << 23)).view(float32) - _ONE
    return excess * _log1p_over_x(excess) + float32(exponent) * _LOG_2


@scalar
def sin_cos_pi(x: float32) -> tuple[float32, float32]:
    """Sine and cosine of pi x, for |x| <= 1/2."""
    return x * _sine_over_x(x * x), _cosine(x * x)


@scalar
def tail(x: float32) -> float32:
    """Phi(-|x|), for |x| up to 9."""
    u = _ONE / (_ONE + float32(0.25) * abs(x))
    return exp(-_HALF * x * x - _LOG_ROOT_2PI) * u * _tail(u - _HALF)


@scalar
def inverse_tail(mass: float32) -> float32:
    """The x >= 0 with Phi(-x) = mass. It stops rising at about 9."""
    return _quantile(math.sqrt(math.sqrt(float32(-2) * log(max(mass, float32(1e-18))))) - _QUANTILE_CENTRE)


@scalar
def log_cdf_and_slope(x: float32) -> tuple[float32, float32]:
    """log Phi(x) and its derivative phi(x) / Phi(x), in both tails."""
    u = _ONE / (_ONE + float32(0.25) * abs(x))
    ratio = u * _tail(u - _HALF)
    log_density = -_HALF * x * x - _LOG_ROOT_2PI
    density = exp(log_density)
    # Below zero the density cancels, so nothing underflows.
    top, bottom = (_ONE, ratio) if x < 0 else (density, _ONE - density * ratio)
    return log(bottom) + (log_density if x < 0 else float32(0)), top / bottom
