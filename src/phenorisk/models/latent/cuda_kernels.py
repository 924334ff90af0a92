"""CUDA wrappers round the cell updates. Arrays are (column, row), so that a warp reads neighbouring rows."""

import math
from typing import Any

from numba import cuda
from numpy import float32, int8, int32, uint32, uint64

from phenorisk.models.latent import sampled_cells as cell
from phenorisk.models.latent.cells import PADDING
from phenorisk.numerics import draws, packed
from phenorisk.numerics.compiled import scalar

WARP, THREADS, ROWS_PER_THREAD = 32, 128, 16

_kernel: Any = cuda.jit(cache=True, fastmath={"contract", "nsz", "arcp", "afn"})


@scalar
def _bits(key: uint64, place: uint64) -> tuple[int32, int32]:
    word = draws.word_at(key, uint64(place))
    return int32(word >> uint64(32)), int32(word)


@scalar
def _normal(key: uint64, place: uint64) -> float32:
    radial, angular = _bits(key, place)
    return draws.normal_pair(radial, angular)[0]


@scalar
def _truncated(flag: int8, mean: float32, key: uint64) -> float32:
    sign, attempt = float32(2 * flag - 1), 1
    while True:
        bits, test = _bits(key, attempt)
        proposal, refused = draws.propose_positive(sign * mean, bits, test)
        if not refused:
            return sign * proposal
        attempt += 1


@scalar
def _flag_latent(flag: int8, mean: float32, latent: float32, memory: float32, key: uint64, row: uint32) -> float32:
    """A fresh draw where `memory` is 0; else a jump, jostled first unless `memory` is 1."""
    jolt = float32(0) if memory == 1 else math.sqrt(float32(1) - memory * memory) * _normal(key, row)
    if memory == 0:
        value = mean + jolt
        redraw = cell.contradicts(flag, value)
    else:
        margin, tail = cell.aim(flag, mean, latent, memory, jolt)
        value, redraw = cell.jump(flag, mean, margin, tail), margin < cell.FAR_TAIL
    if redraw:
        value = _truncated(flag, mean, draws.word_at(~key, uint64(row)))
    return float32(0) if flag == PADDING else value


@_kernel
def update_cells(
    flags: Any, numbers: Any, means: Any, stack: Any, squares: Any, scales: Any, relaxation: float32, key: uint64
) -> None:
    """Update the stack's latent values and its noise. `squares` gets each warp's sum of their squares.

    `scales` has what is owed to each flag's latent values, then each number's noise SD.
    """
    n_flags, p = len(flags), len(means)
    constant = p + (len(stack) - p) // 2
    j = cuda.blockIdx.y if cuda.blockIdx.y < p else cuda.blockIdx.y - p + constant + 1
    first = cuda.blockIdx.x * THREADS * ROWS_PER_THREAD + cuda.threadIdx.x
    rows = range(first, min(first + THREADS * ROWS_PER_THREAD, stack.shape[1]), THREADS)
    own_key, values, total = draws.word_at(key, uint64(j)), stack[j], float32(0)
    i: Any
    if j < n_flags:
        jostled = uint64(j) % uint64(cell.JOSTLE_EVERY) == key % uint64(cell.JOSTLE_EVERY)
        memory = -relaxation if jostled or relaxation == 0 else float32(1)
        own_flags, own_means, scale = flags[j], means[j], scales[j]
        for row in rows:
            i = uint32(row)  # Unsigned, so that no code is spent on counting from the end.
            values[i] = value = _flag_latent(own_flags[i], own_means[i], values[i] * scale, memory, own_key, i)
            total += value * value
    elif j < p:
        spread = math.sqrt(float32(1) - relaxation * relaxation) * scales[j]
        for i in rows:
            jolt = spread * _normal(own_key, i)
            value = cell.fill_gap(numbers[j - n_flags, i], means[j, i], values[i], relaxation, jolt)
            values[i] = value = value * stack[constant, i]
            total += value * value
    else:
        for i in rows:
            values[i] = _normal(own_key, i) * stack[constant, i]
        return
    for distance in (16, 8, 4, 2, 1):
        total += cuda.shfl_down_sync(0xFFFFFFFF, total, distance)
    if cuda.laneid == 0:
        squares[j, cuda.grid(1) // WARP] = total


@_kernel
def update_laplace_scores(precision: Any, shift: Any, noise: Any, scores: Any, relaxation: float, key: uint64) -> None:
    """Each row adds its own prior precisions to its copy of the shared triangle, and moves its scores."""
    i = cuda.grid(1)
    if i < scores.shape[1]:
        own_key = draws.word_at(key, uint64(i))
        for h in range(len(scores)):
            normal, bits = _normal(own_key, 2 * h), _bits(own_key, 2 * h + 1)[0]
            precision[packed.at(h, h), i] += cell.laplace_precision(scores[h, i], normal, bits)
        own = slice(i, i + 1)
        packed.gaussian_update(precision[:, own], shift[:, own], noise[:, own], scores[:, own], relaxation)
