"""The Gibbs update of one cell. The CPU's loops and the GPU's threads both call these."""

import math

import numpy as np
from numpy import float32, int8, int32

from phenorisk.numerics import draws, special
from phenorisk.numerics.compiled import scalar

FAR_TAIL = float32(-4)
"""A latent mean this far on the wrong side of its threshold gets a fresh draw, which is exact at any distance."""
JOSTLE_EVERY = 4
"""One column in this many takes a short Metropolis step before it jumps."""
_TINY = float32(1e-18)


@scalar
def contradicts(flag: int8, latent: float32) -> bool:
    return (flag >= 0) & ((latent > 0) != (flag > 0))


@scalar
def _opposite_tail(offset: float32, margin: float32) -> float32:
    """N(0, 1)'s mass beyond the opposite quantile of its truncation at -margin; negative if that is below zero."""
    beyond, cut = special.tail(offset), special.tail(margin)
    removed, kept = (cut, float32(1) - cut) if margin > 0 else (float32(1) - cut, cut)
    # Each side is worked out from small masses, which float32 holds precisely.
    above = kept - beyond if offset > 0 else beyond - removed
    below = removed + (beyond if offset > 0 else float32(1) - beyond)
    return max(above, _TINY) if above < below else -below


@scalar
def aim(flag: int8, mean: float32, latent: float32, memory: float32, jolt: float32) -> tuple[float32, float32]:
    """How far the mean lies inside its threshold, and the tail mass of the quantile opposite the jostled latent."""
    sign = float32(1) if flag > 0 else float32(-1)
    margin, offset = float32(np.inf) if flag < 0 else sign * mean, sign * (latent - mean)
    proposal = memory * offset + jolt
    return margin, _opposite_tail(proposal if proposal > -margin else offset, margin)


@scalar
def jump(flag: int8, mean: float32, margin: float32, tail: float32) -> float32:
    """The latent value that `aim` chose."""
    distance = special.inverse_tail(abs(tail))
    offset = max(distance if tail > 0 else -distance, -margin)
    return mean + (offset if flag > 0 else -offset)


@scalar
def fill_gap(number: float32, mean: float32, latent: float32, memory: float32, jolt: float32) -> float32:
    """The number where it is known, and else the next draw about its mean."""
    draw = mean + memory * (latent - mean) + jolt
    return draw if math.isnan(number) else number


@scalar
def laplace_precision(score: float32, normal: float32, bits: int32) -> np.floating:
    """1/v given f, where f ~ N(0, v) and v ~ Exponential(1): an inverse Gaussian.

    The two roots of Michael, Schucany and Haas (1976), written for v so that f = 0 is harmless.
    """
    centre, quarter = abs(score) / math.sqrt(2.0) + 1e-12, normal**2 / 4
    large = centre + quarter + math.sqrt(quarter * (quarter + 2 * centre))
    return 1 / large if draws.uniform(bits) * (large + centre) <= large else large / centre**2
