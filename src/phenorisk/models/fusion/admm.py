"""Concave pairwise fusion by ADMM: minimise loss(b) + sum over edges (u, v) of P(||b_u - b_v||), for MCP or SCAD."""

from collections.abc import Callable, Iterator
from typing import NamedTuple

import numpy as np
from scipy import sparse
from scipy.sparse.csgraph import connected_components, laplacian
from scipy.sparse.linalg import splu
from scipy.spatial import KDTree

from phenorisk.numerics.compiled import kernel, scalar

CONCAVITY = 3.0
"""The penalty is flat beyond this many times its strength."""
RIDGE_FUSION = 1e-3
N_NEIGHBOURS = 10

Step = Callable[[np.ndarray, np.ndarray], np.ndarray]
"""step(b, pull) minimises, or descends on, loss(b) + b'Lb / 2 - b'pull, for the graph's Laplacian L. All (unit, p)."""


class Edges(NamedTuple):
    first: np.ndarray
    second: np.ndarray


class PathPoint(NamedTuple):
    strength: float
    values: np.ndarray
    """(unit, exposure)"""
    labels: np.ndarray
    converged: bool


def complete_graph(n_units: int) -> Edges:
    return Edges(*(ends.astype(np.uint32) for ends in np.triu_indices(n_units, 1)))


def neighbour_graph(points: np.ndarray) -> Edges:
    """Each point is joined to its nearest neighbours, and to those that count it among theirs."""
    nearest = KDTree(points).query(points, range(1, min(N_NEIGHBOURS + 1, len(points)) + 1))[1]
    pairs = np.column_stack([np.repeat(np.arange(len(points)), nearest.shape[1]), nearest.ravel()])
    pairs = np.unique(np.sort(pairs[pairs[:, 0] != pairs[:, 1]], axis=1), axis=0)
    return Edges(*np.ascontiguousarray(pairs.T, np.uint32))


def complete_solver(blocks: np.ndarray, coupling: float = 1.0) -> Callable[[np.ndarray], np.ndarray]:
    """Solves (blockdiag(H_u) + coupling * L) b = r on the complete graph in O(units), for r of (unit, p, column).

    With G_u = (H_u + coupling m I)^-1 and t_u = G_u r_u, b_u = t_u + G_u (I / coupling - sum G_v)^-1 sum t_v.
    """
    n_units, p, _ = blocks.shape
    inverses = np.linalg.inv(blocks + coupling * n_units * np.eye(p))
    # I / coupling - sum G_v equals sum G_v H_v / (coupling m), which does not cancel when H is small.
    spread = inverses @ np.linalg.inv((inverses @ blocks).sum(axis=0) / (coupling * n_units))

    def solve(right: np.ndarray) -> np.ndarray:
        own = inverses @ right
        return own + spread @ own.sum(axis=0)

    return solve


def quadratic_step(estimates: np.ndarray, precisions: np.ndarray, edges: Edges, coupling: float = 1.0) -> Step:
    """The exact step for the loss sum (b_u - c_u)' H_u (b_u - c_u) / 2, with the Laplacian scaled by `coupling`."""
    n_units, p = estimates.shape
    anchor = np.einsum("uab,ub->ua", precisions, estimates)
    if len(edges.first) == n_units * (n_units - 1) // 2:
        solve = complete_solver(precisions, coupling)
        return lambda _, pull: solve((anchor + pull)[..., None])[..., 0]
    graph = sparse.kron(laplacian(_adjacency(edges, n_units), symmetrized=True), sparse.eye_array(p))
    diagonal = sparse.bsr_array((precisions, np.arange(n_units), np.arange(n_units + 1)))
    factors = splu(sparse.csc_array(diagonal + coupling * graph))
    return lambda _, pull: factors.solve((anchor + pull).ravel()).reshape(n_units, p)


def _adjacency(edges: Edges, n_units: int) -> sparse.csr_array:
    return sparse.csr_array((np.ones(len(edges.first)), tuple(edges)), (n_units, n_units))


@scalar
def shrinkage(size: float, strength: float, scad: bool, concavity: float) -> float:
    """The factor s for which d = s z minimises ||d - z||^2 / 2 + P(||d||), where `size` is ||z||."""
    if size > concavity * strength:
        return 1.0
    if size <= strength:
        return 0.0
    if not scad:
        return (1 - strength / size) / (1 - 1 / concavity)
    if size <= 2 * strength:
        return 1 - strength / size
    return (1 - concavity * strength / ((concavity - 1) * size)) / (1 - 1 / (concavity - 1))


@kernel
def _sweep(
    values: np.ndarray,
    edges: Edges,
    multipliers: np.ndarray,
    fused: np.ndarray,
    width: tuple,
    strength: float,
    scad: bool,
    concavity: float,
) -> tuple[np.ndarray, float]:
    """Update each edge's difference and multiplier. Returns the next step's pull, and the largest primal residual.

    `width` has an item for each exposure. A tuple's length is known when compiling, so the inner loops unroll.
    """
    pull, worst = np.zeros_like(values), 0.0
    for edge in range(len(fused)):
        u, v, square = edges.first[edge], edges.second[edge], 0.0
        for a in range(len(width)):
            square += (values[u, a] - values[v, a] + multipliers[edge, a]) ** 2
        factor = shrinkage(np.sqrt(square), strength, scad, concavity)
        fused[edge] = factor == 0
        for a in range(len(width)):
            target = values[u, a] - values[v, a] + multipliers[edge, a]
            multiplier = (1 - factor) * target
            worst = max(worst, abs(multiplier - multipliers[edge, a]))
            multipliers[edge, a] = multiplier
            pull[u, a] += factor * target - multiplier
            pull[v, a] -= factor * target - multiplier
    return pull, worst


def admm_path(
    step: Step,
    start: np.ndarray,
    edges: Edges,
    strengths: np.ndarray,
    scad: bool,
    *,
    concavity: float = CONCAVITY,
    tolerance: float = 1e-4,
    max_iterations: int = 300,
) -> Iterator[PathPoint]:
    """The solution at each strength in turn, each started from the last, until one group remains."""
    values, width = np.ascontiguousarray(start), (0,) * start.shape[1]
    multipliers, fused = np.zeros((len(edges.first), len(width))), np.zeros(len(edges.first), bool)
    pull, _ = _sweep(values, edges, multipliers, fused, width, 0.0, scad, concavity)
    for strength in strengths:
        for _ in range(max_iterations):
            previous, values = values, np.ascontiguousarray(step(values, pull))
            pull, residual = _sweep(values, edges, multipliers, fused, width, strength, scad, concavity)
            if converged := residual < tolerance and np.abs(values - previous).max() < tolerance:
                break
        joined = _adjacency(Edges(edges.first[fused], edges.second[fused]), len(values))
        n_groups, labels = connected_components(joined, directed=False)
        yield PathPoint(strength, values, labels, bool(converged))
        if n_groups == 1:
            return
