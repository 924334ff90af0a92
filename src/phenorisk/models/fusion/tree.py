"""Units from covariates: the leaves of a tree that splits wherever the exposures' slopes differ most."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from scipy.special import chdtrc

from phenorisk.models.fusion.summaries import PATIENTS, ROWS, WEIGHT, Scores, Test, histogram

N_BINS = 16
MAX_DEPTH = 4
MIN_ROWS = 100
MIN_PATIENTS = 30
_MIN_WEIGHT = 5.0
_SPLIT_LEVEL = 0.2
"""Lenient, because fusion and the held-back rows undo a false split, and nothing undoes a missed one."""


@dataclass(frozen=True)
class Bins:
    """`codes` is (predictor, row). Each predictor's gaps are in the last of the `width` bins."""

    codes: np.ndarray
    width: int
    unordered: np.ndarray


class Split(NamedTuple):
    test: Test
    """Corrected for every cut that was tried."""
    predictor: int
    left: np.ndarray
    n_cuts: int


def bin_values(values: np.ndarray, n_levels: np.ndarray, edges: np.ndarray) -> Bins:
    """`edges` is (predictor, N_BINS - 1), padded with infinity. A value on an edge is in the lower bin."""
    width = max(N_BINS, n_levels.max()) + 1
    codes = np.empty(values.shape, np.uint16)
    for j, column in enumerate(values):
        found = column if n_levels[j] else (column > edges[j, :, None]).sum(axis=0, dtype=np.uint8)
        codes[j] = np.where(np.isnan(column), np.uint16(width - 1), found)
    return Bins(codes, width, n_levels > 2)


def best_split(scores: Scores, bins: Bins, modifiers: np.ndarray, rows: np.ndarray) -> Split | None:
    """The cut with the least corrected p-value, or None if none leaves enough on both sides.

    A category's levels are cut in the order of their slopes. Gaps, and levels absent here, go with the larger side.
    """
    sums = histogram(scores.moments, bins.codes, rows, bins.width)[modifiers]
    known, gaps = sums[:, :-1], sums[:, -1:]
    filled, unordered = known[..., ROWS] > 0, bins.unordered[modifiers]
    order = np.tile(np.arange(bins.width - 1), (len(modifiers), 1))
    if unordered.any():
        order[unordered] = np.argsort(scores.summarise(known[unordered]).estimates[..., 0], axis=1)
    left = np.take_along_axis(known, order[..., None], axis=1).cumsum(axis=1)
    right = left[:, -1:] - left
    gaps_left = left[..., ROWS] >= right[..., ROWS]
    sides = np.array([left + gaps * gaps_left[..., None], right + gaps * ~gaps_left[..., None]])
    enough = (sides[..., [ROWS, PATIENTS, WEIGHT]] >= [MIN_ROWS, MIN_PATIENTS, _MIN_WEIGHT]).all(axis=(0, 3))
    which, place = np.nonzero(enough & np.take_along_axis(filled, order, axis=1))
    if not len(which):
        return None
    gains = _gains(scores, sides[:, which, place])
    n_cuts = np.bincount(which, minlength=len(modifiers))
    tried = np.where(unordered, 2.0 ** (filled.sum(axis=1) - 1) - 1, n_cuts) * np.count_nonzero(n_cuts)
    p_values = np.minimum(chdtrc(scores.n_exposures, gains) * tried[which], 1)
    best = np.lexsort((-gains, p_values))[0]
    j, cut = which[best], place[best]
    goes_left = np.r_[np.argsort(order[j]) <= cut, gaps_left[j, cut]]
    if unordered[j]:
        goes_left[:-1][~filled[j]] = gaps_left[j, cut]
    return Split(Test(gains[best], scores.n_exposures, p_values[best]), modifiers[j], goes_left, len(which))


def _gains(scores: Scores, sides: np.ndarray) -> np.ndarray:
    """The chi-square statistic for equal slopes on the two sides (side, cut, moment) of each cut."""
    summaries = scores.summarise(sides)
    useful, gains = summaries.informative.all(axis=0), np.zeros(sides.shape[1])
    gaps = (summaries.estimates[0] - summaries.estimates[1])[useful, :, None]
    variances = np.linalg.inv(summaries.precisions[:, useful]).sum(axis=0)
    gains[useful] = (gaps * np.linalg.solve(variances, gaps)).sum(axis=(1, 2))
    return gains


def grow(scores: Scores, bins: Bins, modifiers: np.ndarray) -> tuple[np.ndarray, int]:
    """The leaves as (leaf, predictor, bin), true for the bins that each admits; and the number of cuts tried."""
    leaves, n_cuts = [], 0
    pending = [(np.ones((len(bins.codes), bins.width), bool), np.arange(len(scores.moments)), 0)]
    while pending:
        box, rows, depth = pending.pop()
        split = best_split(scores, bins, modifiers, rows) if depth < MAX_DEPTH else None
        n_cuts += split.n_cuts if split else 0
        if split is None or split.test.p_value > _SPLIT_LEVEL:
            leaves.append(box)
            continue
        for side in (~split.left, split.left):
            child = box.copy()
            child[split.predictor] &= side
            pending.append((child, rows[side[bins.codes[split.predictor, rows]]], depth + 1))
    return np.array(leaves), n_cuts


def find_leaves(leaves: np.ndarray, codes: np.ndarray) -> np.ndarray:
    """Each row's leaf."""
    found = np.zeros(codes.shape[1], np.int64)
    for position, box in enumerate(leaves[1:], start=1):
        found[np.logical_and.reduce([box[j].take(codes[j]) for j in np.flatnonzero(~box.all(axis=1))])] = position
    return found


def used_edges(leaves: np.ndarray, edges: np.ndarray) -> np.ndarray:
    """Edges that find the same leaves: each one that bounds no leaf is replaced by the next that does."""
    bounds = np.diff(leaves[:, :, :N_BINS], axis=2).any(axis=0)
    return np.minimum.accumulate(np.where(bounds, edges, np.inf)[:, ::-1], axis=1)[:, ::-1].copy()


def join_boxes(boxes: list[np.ndarray]) -> list[np.ndarray]:
    """The same set of patients in fewer rules: two boxes that differ in one predictor become one."""
    for second in range(len(boxes)):
        for first in range(second):
            if (boxes[first] != boxes[second]).any(axis=1).sum() == 1:
                others = [box for position, box in enumerate(boxes) if position not in (first, second)]
                return join_boxes([*others, boxes[first] | boxes[second]])
    return boxes


def group_boxes(leaves: np.ndarray, labels: np.ndarray) -> list[list[np.ndarray]]:
    return [join_boxes(list(leaves[labels == group])) for group in range(labels.max() + 1)]


def used_predictors(leaves: np.ndarray, labels: np.ndarray) -> np.ndarray:
    """Those that the groups' rules mention."""
    return np.flatnonzero(~np.array([box for boxes in group_boxes(leaves, labels) for box in boxes]).all(axis=(0, 2)))
