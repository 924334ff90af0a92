"""Partitions of units with one exposure. Groups are then runs of the sorted estimates, so no edge is ever visited."""

from collections.abc import Iterator

import numpy as np

from phenorisk.models.fusion.admm import CONCAVITY, PathPoint
from phenorisk.numerics.compiled import kernel

COUPLING = 10.0


def sorted_path(
    estimates: np.ndarray,
    precisions: np.ndarray,
    strengths: np.ndarray,
    scad: bool,
    *,
    coupling: float = COUPLING,
    concavity: float = CONCAVITY,
    max_iterations: int = 500,
) -> Iterator[PathPoint]:
    """Minimise sum w_u (b_u - c_u)^2 / 2 + coupling * sum over u < v of w_u w_v P(|b_u - b_v|), at each strength.

    The weights w are the precisions, scaled to sum to 1. Each strength starts from the last one's solution.
    """
    order = np.argsort(estimates)
    ranks, targets, weights = np.argsort(order), estimates[order], precisions[order] / precisions.sum()
    values = targets.copy()
    for strength in strengths:
        converged = _descend(values, targets, weights, strength, scad, coupling, concavity, max_iterations)
        labels = np.r_[0, np.cumsum(np.diff(values) > 0)]
        yield PathPoint(strength, values[ranks, None], labels[ranks], converged)
        if labels[-1] == 0:
            return


@kernel
def _descend(
    values: np.ndarray,
    targets: np.ndarray,
    weights: np.ndarray,
    strength: float,
    scad: bool,
    coupling: float,
    concavity: float,
    max_iterations: int,
) -> bool:
    """P is strength * t less a convex function. Linearise that, and the rest is an isotonic regression."""
    balance = 2 * np.cumsum(weights) - weights - 1  # the weight before a unit, less the weight after it
    start, end = strength if scad else 0.0, concavity * strength
    gain, tolerance = coupling * strength / (end - start), 1e-7 * (targets[-1] - targets[0])
    base, work = targets - coupling * strength * (balance + 1), np.empty_like(values)
    for _ in range(max_iterations):
        work[:] = base
        _add_ramps(work, values, weights, end, gain)
        _add_ramps(work, values, weights, -end, -gain)
        if scad:
            _add_ramps(work, values, weights, start, -gain)
            _add_ramps(work, values, weights, -start, gain)
        if _isotonic(work, weights, values) <= tolerance:
            return True
    return False


@kernel
def _add_ramps(total: np.ndarray, values: np.ndarray, weights: np.ndarray, shift: float, gain: float) -> None:
    """total_i += gain * sum_j w_j max(b_i + shift - b_j, 0), for sorted b."""
    below, mass, moment = 0, 0.0, 0.0
    for i in range(len(values)):
        point = values[i] + shift
        while below < len(values) and values[below] < point:
            mass += weights[below]
            moment += weights[below] * values[below]
            below += 1
        total[i] += gain * (mass * point - moment)


@kernel
def _isotonic(points: np.ndarray, weights: np.ndarray, values: np.ndarray) -> float:
    """Pool adjacent violators into `values`, and return the largest change. `points` is overwritten."""
    masses, ends, top = np.empty_like(weights), np.empty(len(points), np.int64), -1
    for i in range(len(points)):
        moment, mass = points[i] * weights[i], weights[i]
        while top >= 0 and points[top] * mass >= moment * masses[top]:
            moment, mass, top = moment + points[top], mass + masses[top], top - 1
        top += 1
        points[top], masses[top], ends[top] = moment, mass, i + 1
    change, first = 0.0, 0
    for block in range(top + 1):
        level = points[block] / masses[block]
        change = max(change, abs(level - values[first]), abs(level - values[ends[block] - 1]))
        values[first : ends[block]] = level
        first = ends[block]
    return change


def best_segments(estimates: np.ndarray, precisions: np.ndarray, most: int) -> Iterator[np.ndarray]:
    """For 1 to `most` groups, the labels with the least weighted sum of squares, by dynamic programming."""
    order = np.argsort(estimates)
    weights, centred = precisions[order], estimates[order] - np.average(estimates, weights=precisions)
    masses, moments = np.r_[0, np.cumsum(weights)], np.r_[0, np.cumsum(weights * centred)]
    explained, starts = np.r_[0.0, np.full(len(order), -np.inf)], []
    for _ in range(min(most, len(order))):
        explained, last_start = _add_segment(explained, masses, moments)
        starts.append(last_start)
        labels, end = np.empty(len(order), int), len(order)
        for group in reversed(range(len(starts))):
            labels[order[starts[group][end] : end]], end = group, starts[group][end]
        yield labels


@kernel
def _add_segment(explained: np.ndarray, masses: np.ndarray, moments: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """For each prefix, the most that one more segment explains, and where that segment starts.

    The start never moves left as the prefix grows, so halving the range takes O(m log m).
    """
    best, starts = np.full(len(masses), -np.inf), np.zeros(len(masses), np.int64)
    pending = [(1, len(masses) - 1, 0, len(masses) - 1)]
    while pending:
        low, high, earliest, latest = pending.pop()
        end = (low + high) // 2
        starts[end] = earliest
        for start in range(earliest, min(latest, end - 1) + 1):
            total = explained[start] + (moments[end] - moments[start]) ** 2 / (masses[end] - masses[start])
            if total > best[end]:
                best[end], starts[end] = total, start
        if low < end:
            pending.append((low, end - 1, earliest, starts[end]))
        if end < high:
            pending.append((end + 1, high, starts[end], latest))
    return best, starts
