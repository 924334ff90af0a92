"""Slow, literal versions of the fusion routines: dense matrices, every pair, and every partition."""

from itertools import combinations

import numpy as np


def penalty(t, strength, scad, a=3.0):
    if not scad:
        return np.where(t <= a * strength, strength * t - t**2 / (2 * a), a * strength**2 / 2)
    middle = (2 * a * strength * t - t**2 - strength**2) / (2 * (a - 1))
    return np.select([t <= strength, t <= a * strength], [strength * t, middle], (a + 1) * strength**2 / 2)


def threshold(targets, strength, scad, a=3.0):
    """Group thresholding of each row, written as soft thresholds."""
    sizes = np.maximum(np.linalg.norm(targets, axis=1, keepdims=True), 1e-300)

    def soft(level):
        return targets * np.maximum(1 - level / sizes, 0)

    if scad:
        inner = np.where(sizes <= 2 * strength, soft(strength), soft(a * strength / (a - 1)) / (1 - 1 / (a - 1)))
    else:
        inner = soft(strength) / (1 - 1 / a)
    return np.where(sizes > a * strength, targets, inner)


def dense_admm(estimates, precisions, pairs, strength, scad, n_iterations):
    """With the edge-by-unit matrix written out, and started from the estimates."""
    n_units, p = estimates.shape
    differences = np.zeros((len(pairs[0]), n_units))
    differences[np.arange(len(differences)), pairs[0]], differences[np.arange(len(differences)), pairs[1]] = 1, -1
    blocks = np.zeros((n_units, p, n_units, p))
    blocks[np.arange(n_units), :, np.arange(n_units)] = precisions
    blocks = blocks.reshape(n_units * p, -1)
    inverse = np.linalg.inv(blocks + np.kron(differences.T @ differences, np.eye(p)))
    gaps = differences @ estimates
    multipliers = np.zeros_like(gaps)
    for _ in range(n_iterations):
        right = blocks @ estimates.ravel() + (differences.T @ (gaps - multipliers)).ravel()
        values = (inverse @ right).reshape(n_units, p)
        apart = differences @ values
        gaps = threshold(apart + multipliers, strength, scad)
        multipliers = multipliers + apart - gaps
    return values


def weighted_objective(values, estimates, weights, strength, scad, coupling):
    pairs = np.outer(weights, weights) * penalty(np.abs(values[:, None] - values), strength, scad)
    return weights @ (values - estimates) ** 2 / 2 + coupling * pairs.sum() / 2


def least_squares_of_segments(estimates, weights, n_groups):
    order = np.argsort(estimates)

    def squares(part):
        return weights[part] @ (estimates[part] - np.average(estimates[part], weights=weights[part])) ** 2

    cuts = combinations(range(1, len(order)), n_groups - 1)
    return min(sum(map(squares, np.split(order, places))) for places in cuts)


def slope_and_precision(x, y, risks, weights):
    """One scoring step for the slopes x (row, exposure) with a free intercept, and its sandwich precision."""
    spread = risks * (1 - risks)
    x = x - np.average(x, axis=0, weights=weights * spread)
    information, variance = (x.T * weights * spread) @ x, (x.T * weights**2 * spread) @ x
    step = np.linalg.solve(information, x.T @ (weights * (y - risks)))
    return step, information @ np.linalg.solve(variance, information)


def dense_logistic(design, y, weights, ridges, patients):
    """Penalised coefficients, and their sandwich covariance clustered by patient."""
    coefficients = np.zeros(design.shape[1])
    for _ in range(30):
        risks = 1 / (1 + np.exp(-design @ coefficients))
        bread = np.linalg.inv((design.T * weights * risks * (1 - risks)) @ design + np.diag(ridges))
        scores = design * (weights * (y - risks))[:, None]
        coefficients = coefficients + bread @ (scores.sum(axis=0) - ridges * coefficients)
    totals = np.array([scores[patients == patient].sum(axis=0) for patient in np.unique(patients)])
    return coefficients, bread @ totals.T @ totals @ bread
