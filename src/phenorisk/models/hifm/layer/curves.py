"""Smooth terms for one continuous predictor, as piecewise-linear functions on a few knots."""

import numpy as np
from scipy.special import ndtri, roots_hermitenorm

from phenorisk.errors import SMALL_COUNT

NODES, WEIGHTS = roots_hermitenorm(8)
WEIGHTS /= WEIGHTS.sum()
"""A quadrature rule for a standard normal."""

N_BENDS = 4
_LEVELS = np.r_[0.005, 0.025, np.linspace(0.05, 0.95, 13), 0.975, 0.995]
N_KNOTS = len(_LEVELS) + 2
_MIN_REACH = 3.0
"""Standard deviations within which a value is never clipped."""


def learn_knots(values: np.ndarray) -> np.ndarray:
    """Quantiles of a standardised column, between the two limits at which it is clipped.

    Where most patients share one value, as with a rare count, the limits come from the others.
    """
    ordered = np.sort(values[~np.isnan(values)])
    inner, unusual = _quantiles(ordered), ordered[ordered != ordered[len(ordered) // 2]]
    ends = _quantiles(unusual) if SMALL_COUNT < len(unusual) < len(ordered) / 2 else inner
    return np.r_[min(inner[0], ends[0], -_MIN_REACH), inner, max(inner[-1], ends[-1], _MIN_REACH)]


def _quantiles(ordered: np.ndarray) -> np.ndarray:
    """Each is a mean of neighbouring values, so that none is one patient's. The two most extreme do not count."""
    width = min(SMALL_COUNT + 1, len(ordered))
    starts = np.clip(np.rint(_LEVELS * len(ordered)).astype(int) - width // 2, 0, len(ordered) - width)
    return ordered.clip(*np.sort(ordered[[2, -3]]))[starts[:, None] + np.arange(width)].mean(axis=1)


def evaluate(knots: np.ndarray, heights: np.ndarray, values: np.ndarray) -> np.ndarray:
    """(row, bend), from the bends' heights (bend, knot)."""
    return np.column_stack([np.interp(values, knots, bend) for bend in heights])


def average(knots: np.ndarray, heights: np.ndarray, means: np.ndarray, variances: np.ndarray) -> np.ndarray:
    """Like `evaluate`, for values that are known only as Gaussians. A variance of zero is a known value."""
    bends, doubtful = evaluate(knots, heights, means), np.flatnonzero(variances)
    points = means[doubtful, None] + np.sqrt(variances[doubtful, None]) * NODES
    bends[doubtful] = WEIGHTS @ evaluate(knots, heights, points.ravel()).reshape(*points.shape, len(heights))
    return bends


def learn_bends(knots: np.ndarray, values: np.ndarray) -> np.ndarray:
    """Heights (bend, knot) of curves uncorrelated with the straight line. The wigglier a curve, the smaller it is.

    They are cosines on a scale halfway between the values and their ranks, which suits skewed laboratory results.
    """
    inner = knots[1:-1]
    ranks = ndtri([_LEVELS[inner == knot].mean() for knot in inner])
    position = np.interp(knots, inner, ranks / ranks.std() + inner / inner.std())
    frequencies = np.arange(1, N_BENDS + 2)[:, None]
    heights = np.cos(np.pi * frequencies * (position - position[0]) / np.ptp(position)) / frequencies**1.5
    values = values[~np.isnan(values)].clip(knots[0], knots[-1])
    intercepts, slopes = np.polynomial.polynomial.polyfit(values, evaluate(knots, heights, values), 1)
    heights -= intercepts[:, None] + slopes[:, None] * knots
    variances, directions = np.linalg.eigh(np.cov(evaluate(knots, heights, values).T))
    return directions[:, -N_BENDS:].T @ heights / np.sqrt(variances.sum() + 1e-4)
