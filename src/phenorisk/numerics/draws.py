"""Random draws inside kernels: many SFC64 streams side by side, so that whole vectors are drawn at once."""

import math
from collections.abc import Callable

import numpy as np
from numpy import float32, int32, uint64

from phenorisk.numerics import special
from phenorisk.numerics.compiled import kernel, scalar, template

LANES = 64
"""Streams that advance together. Buffers of random words are a multiple of this long."""


@kernel
def fill_words(stream: np.ndarray, words: np.ndarray) -> None:
    """Fill a uint64 buffer; word i comes from lane i % LANES."""
    for start in range(len(words) // LANES):
        for lane in range(LANES):
            a, b, c, counter = stream[lane], stream[LANES + lane], stream[2 * LANES + lane], stream[3 * LANES + lane]
            word = a + b + counter
            stream[lane] = b ^ (b >> uint64(11))
            stream[LANES + lane] = c + (c << uint64(3))
            stream[2 * LANES + lane] = ((c << uint64(24)) | (c >> uint64(40))) + word
            stream[3 * LANES + lane] = counter + uint64(1)
            words[uint64(start * LANES + lane)] = word


@scalar
def word_at(key: uint64, place: uint64) -> uint64:
    """A word of the key's SplitMix64 sequence. It needs no state, so a GPU's threads can each take their own."""
    mixed = key + (place + uint64(1)) * uint64(0x9E3779B97F4A7C15)
    mixed = (mixed ^ (mixed >> uint64(30))) * uint64(0xBF58476D1CE4E5B9)
    mixed = (mixed ^ (mixed >> uint64(27))) * uint64(0x94D049BB133111EB)
    return mixed ^ (mixed >> uint64(31))


@kernel
def open_stream(key: uint64) -> np.ndarray:
    """The lanes' state, spread from one key."""
    stream = np.empty(4 * LANES, uint64)
    for i in range(len(stream)):
        stream[i] = word_at(uint64(key), uint64(i))
    return stream


@kernel
def random_bits(stream: np.ndarray, count: int) -> np.ndarray:
    """At least `count` random int32 values."""
    words = np.empty(-(-count // (2 * LANES)) * LANES, uint64)
    fill_words(stream, words)
    return words.view(int32)


@scalar
def uniform(bits: int32) -> float32:
    """Uniform on (0, 1], with its fine steps near zero, where the logarithm needs them."""
    return (float32(int32(bits & 0x7FFFFFFF)) + float32(0.5)) * float32(2.0**-31)


@scalar
def normal_pair(radial: int32, angular: int32) -> tuple[float32, float32]:
    """Two standard normal draws, by Box-Muller."""
    radius = math.sqrt(abs(float32(2) * special.log(uniform(radial))))
    sine, cosine = special.sin_cos_pi(float32(angular) * float32(2.0**-32))
    return radius * sine, (radius if radial < 0 else -radius) * cosine


@scalar
def propose_positive(mean: float32, bits: int32, test: int32) -> tuple[float32, bool]:
    """A proposal for N(mean, 1) given that it is positive, and whether it is refused.

    Exponential proposals (Robert, 1995) give the distance from zero directly, so nothing cancels in the tail.
    """
    scale = float32(2) / (math.sqrt(mean * mean + float32(4)) - mean)
    proposal = scale * abs(special.log(uniform(bits)))
    return proposal, (proposal - scale) ** 2 > float32(-2) * special.log(uniform(test))


@kernel
def fill_normal(stream: np.ndarray, out: np.ndarray) -> None:
    """Standard normal float32 draws, into a flat buffer of even length."""
    half = len(out) // 2
    bits = random_bits(stream, len(out))
    radial, angular, first, second = bits[:half], bits[half:], out[:half], out[half:]
    for i in range(half):
        first[i], second[i] = normal_pair(radial[i], angular[i])


@kernel
def positive_normal(stream: np.ndarray, means: np.ndarray) -> np.ndarray:
    """Draws of N(mean, 1) given that they are positive; exact however far below zero the mean is."""
    draws = np.empty_like(means)
    waiting, places = means.copy(), np.arange(len(means)).astype(np.uint32)
    proposals, refused = np.empty_like(means), np.empty(len(means), np.uint8)
    count = len(means)
    while count:
        bits = random_bits(stream, 2 * count)
        tests = bits[count:]
        for i in range(count):
            proposals[i], refused[i] = propose_positive(waiting[i], bits[i], tests[i])
        kept = uint64(0)
        for i in range(count):
            draws[places[i]] = proposals[i]
            waiting[kept], places[kept] = waiting[i], places[i]
            kept += uint64(refused[i])
        count = int(np.int64(kept))
    return draws


@template
def slice_sample(
    log_density: Callable[[float, tuple], float], terms: tuple, start: float, width: float, rng: np.random.Generator
) -> float:
    """One slice-sampling update of a scalar (Neal, 2003): step out at most 32 widths, then shrink."""
    level = log_density(start, terms) - rng.standard_exponential()
    low = start - width * rng.random()
    high = low + width
    steps_down = int(32 * rng.random())
    for _ in range(steps_down):
        if not log_density(low, terms) > level:
            break
        low -= width
    for _ in range(31 - steps_down):
        if not log_density(high, terms) > level:
            break
        high += width
    chosen = start
    for _ in range(200):  # By then the interval has shrunk onto the start.
        point = low + (high - low) * rng.random()
        if log_density(point, terms) >= level:
            chosen = point
            break
        if point < start:
            low = point
        else:
            high = point
    return chosen
