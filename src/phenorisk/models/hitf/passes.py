"""One pass over a block of patients. Only stored cells are visited."""

from typing import NamedTuple

import numpy as np
from numpy import float32

from phenorisk.models.hitf.lanes import aligned_zeros, exchange, row_dot
from phenorisk.models.hitf.records import Block
from phenorisk.numerics.compiled import kernel, scalar
from phenorisk.numerics.special import exp, log

FLOOR = float32(1e-10)
"""A multiplicative update never leaves zero, so no factor goes below this."""

_ZERO, _ONE = float32(0), float32(1)
_CACHED_ROWS = 32


class Trail(NamedTuple):
    """A block's scores at the last two accepted points, and after the latest step."""

    previous: np.ndarray
    current: np.ndarray
    proposed: np.ndarray


class Move(NamedTuple):
    """`accept` is the verdict on the step before this one."""

    profiles: np.ndarray
    momentum: float
    accept: bool


class Sums(NamedTuple):
    """The objective where the step began, and sum_i ratio[i, item] * scores[i]."""

    objective: float
    pull: np.ndarray


@scalar
def _ratio_and_loss(value: float32, mean: float32) -> tuple[float32, float32]:
    """A cell's expected count given what was seen, over its mean; and its loss beyond that of a zero."""
    series = _ONE - mean * (float32(1 / 6) - mean * (float32(1 / 24) - mean * float32(1 / 120))) * float32(2)
    # 1 - exp(-mean) cancels for a small mean.
    chance = mean * (_ONE - float32(0.5) * mean * series) if mean < float32(0.2) else _ONE - exp(-mean)
    is_count, is_binary = value > _ZERO, value < _ZERO
    weight = value if is_count else _ONE
    base = mean if is_count else chance if is_binary else _ONE
    return weight / base, -weight * log(base) - (_ZERO if is_count else mean)


@kernel
def ratios_and_loss(values: np.ndarray, means: np.ndarray) -> float:
    """Replace each mean with its ratio, and return the cells' loss less the sum of their means."""
    total = 0.0
    for entry in range(len(values)):
        means[entry], loss = _ratio_and_loss(values[entry], means[entry])
        total += loss
    return total


@kernel
def extrapolate(current: np.ndarray, previous: np.ndarray, momentum: float32, out: np.ndarray) -> float:
    """Carry on from `previous` through `current`, bending so as to stay positive. Returns the sum of `out`."""
    now, before, ahead = current.reshape(-1), previous.reshape(-1), out.reshape(-1)
    total = 0.0
    for entry in range(len(now)):
        x = now[entry]
        step = momentum * (x - before[entry])
        ahead[entry] = max(x + step if step >= _ZERO else x * x / (x - step), FLOOR)
        total += ahead[entry]
    return total


@kernel
def _fill_means(block: Block, first: int, scores: np.ndarray, profiles: np.ndarray, means: np.ndarray) -> None:
    starts, items, _ = block
    offset = starts[first]
    for row in range(len(scores)):
        for entry in range(starts[first + row], starts[first + row + 1]):
            means[np.uint64(entry - offset)] = row_dot(scores, row, profiles, items[np.uint64(entry)])


@kernel
def cell_means(block: Block, scores: np.ndarray, profiles: np.ndarray) -> np.ndarray:
    means = np.empty(len(block.values), float32)
    _fill_means(block, 0, scores, profiles, means)
    return means


@scalar
def _exchange_row(
    ratios: np.ndarray,
    items: np.ndarray,
    profiles: np.ndarray,
    pull: np.ndarray | None,
    scores: np.ndarray,
    gains: np.ndarray,
    row: int,
) -> None:
    whole = len(items) & ~3
    for n in range(0, whole, 4):
        four = (items[n], items[n + 1], items[n + 2], items[n + 3])
        exchange((ratios[n], ratios[n + 1], ratios[n + 2], ratios[n + 3]), four, profiles, pull, scores, gains, row)
    for n in range(whole, len(items)):
        exchange((ratios[n],), (items[n],), profiles, pull, scores, gains, row)


@kernel
def _em_rows(
    block: Block, trail: Trail, profiles: np.ndarray, momentum: float32, pull: np.ndarray, ahead: np.ndarray
) -> float:
    starts, items, values = block
    ratios = np.empty(len(values), float32)
    objective = 0.0
    for first in range(0, len(starts) - 1, _CACHED_ROWS):
        last = min(first + _CACHED_ROWS, len(starts) - 1)
        scores, new, offset = ahead[: last - first], trail.proposed[first:last], starts[first]
        objective += extrapolate(trail.current[first:last], trail.previous[first:last], momentum, scores)
        _fill_means(block, first, scores, profiles, ratios)
        objective += ratios_and_loss(values[offset : starts[last]], ratios)
        new[:] = 0
        for row in range(last - first):
            begin, end = starts[first + row], starts[first + row + 1]
            _exchange_row(ratios[begin - offset :], items[begin:end], profiles, pull, scores, new, row)
        gains, olds = new.reshape(-1), scores.reshape(-1)
        for entry in range(len(gains)):
            gains[entry] = max(gains[entry] * olds[entry], FLOOR)
    return objective


def em_step(block: Block, trail: Trail, move: Move, key: np.uint64) -> tuple[Trail, Sums]:
    """scores <- scores * (ratio @ profiles), from the extrapolated scores."""
    if move.accept:
        trail = Trail(trail.current, trail.proposed, trail.previous)
    pull = aligned_zeros(*move.profiles.shape)
    objective = _em_rows(
        block, trail, move.profiles, float32(move.momentum), pull, aligned_zeros(_CACHED_ROWS, pull.shape[1])
    )
    return trail, Sums(objective, pull)


@kernel
def project_rows(
    block: Block,
    profiles: np.ndarray,
    start: np.ndarray,
    pseudo_count: float32,
    exposure: np.ndarray,
    most_passes: int,
    tolerance: float32,
) -> np.ndarray:
    """Each patient's scores under fixed profiles: scores <- (expected counts + pseudo_count) / exposure.

    A patient stops alone, once a pass moves less than `tolerance` of their total, so no other row affects them.
    """
    starts, items, values = block
    width = profiles.shape[1]
    scores, gain = np.empty((len(starts) - 1, width), float32), np.empty((1, width), float32)
    ratios = np.empty(len(profiles), float32)
    for row in range(len(scores)):
        own, first, last = scores[row : row + 1], starts[row], starts[row + 1]
        own[0], own_values = start, values[first:last]
        for _ in range(most_passes):
            for entry in range(first, last):
                ratios[entry - first] = row_dot(own, 0, profiles, items[entry])
            ratios_and_loss(own_values, ratios)
            gain[:] = 0
            _exchange_row(ratios, items[first:last], profiles, None, own, gain, 0)
            moved = total = _ZERO
            for r in range(width):
                new = max((own[0, r] * gain[0, r] + pseudo_count) / exposure[r], FLOOR)
                moved, total = moved + abs(new - own[0, r]), total + new
                own[0, r] = new
            if moved <= tolerance * total:
                break
    return scores
