"""The fusion path of the units' summaries, and the partitions worth scoring."""

from typing import NamedTuple

import numpy as np
from scipy.cluster.hierarchy import fcluster, ward

from phenorisk.models.fusion import admm
from phenorisk.models.fusion.ordered import best_segments, sorted_path
from phenorisk.models.fusion.summaries import Summaries

MAX_GROUPS = 6
_N_STRENGTHS = 20


class Fusion(NamedTuple):
    scad: bool = False
    complete: bool = False
    """With several exposures, whether every pair of units is joined, or only neighbours."""


def fusion_path(summaries: Summaries, fusion: Fusion) -> list[admm.PathPoint]:
    """From each unit's own estimate, at strength 0, towards one group."""
    estimates, precisions = summaries
    path = [admm.PathPoint(0.0, estimates, np.arange(len(estimates)), True)]
    if (estimates == estimates[:1]).all():
        return path
    if estimates.shape[1] == 1:
        strengths = np.ptp(estimates) * np.geomspace(0.002, 0.5, _N_STRENGTHS)
        return [*path, *sorted_path(estimates[:, 0], precisions[:, 0, 0], strengths, fusion.scad)]
    root = whitening(summaries)
    inverse, points = np.linalg.inv(root), estimates @ root
    blocks = inverse @ precisions @ inverse.T
    edges = admm.complete_graph(len(points)) if fusion.complete else admm.neighbour_graph(points)
    start = admm.quadratic_step(points, blocks, edges, admm.RIDGE_FUSION)(points, np.zeros_like(points))
    reach = 2 * np.linalg.norm(points - points.mean(axis=0), axis=1).max()
    strengths = reach * np.geomspace(0.01, 0.7, _N_STRENGTHS)
    whitened = admm.admm_path(admm.quadratic_step(points, blocks, edges), start, edges, strengths, fusion.scad)
    return path + [point._replace(values=point.values @ inverse) for point in whitened]


def whitening(summaries: Summaries) -> np.ndarray:
    """R, such that the estimates times R have a mean precision of I."""
    return np.linalg.cholesky(summaries.precisions.mean(axis=0))


def partitions(summaries: Summaries, fusion: Fusion) -> list[np.ndarray]:
    """Distinct labellings with few groups: the path's, and exact segments or cuts of Ward's dendrogram."""
    estimates, precisions = summaries
    found = [np.zeros(len(estimates), int), *(point.labels for point in fusion_path(summaries, fusion))]
    if estimates.shape[1] == 1:
        found += best_segments(estimates[:, 0], precisions[:, 0, 0], MAX_GROUPS)
    else:
        tree = ward(estimates @ whitening(summaries))
        found += [fcluster(tree, count, "maxclust") - 1 for count in range(2, MAX_GROUPS + 1)]
    ordered = (in_order(labels, estimates) for labels in found if labels.max() < MAX_GROUPS)
    return list({labels.tobytes(): labels for labels in ordered}.values())


def in_order(labels: np.ndarray, estimates: np.ndarray) -> np.ndarray:
    """Groups renumbered from 0 without gaps, by their mean estimate for the first exposure."""
    labels = np.cumsum(np.bincount(labels) > 0)[labels] - 1
    return np.argsort(np.argsort(np.bincount(labels, estimates[:, 0]) / np.bincount(labels)))[labels]


def cheapest_partition(summaries: Summaries, fusion: Fusion, charge: float) -> np.ndarray:
    """The partition with the least sum of squares within groups, plus `charge` for each group."""

    def cost(labels: np.ndarray) -> float:
        return sum(summaries.take(labels == group).scatter() + charge for group in range(labels.max() + 1))

    return min(partitions(summaries, fusion), key=cost)
