"""The prior on loadings, and which columns each switch governs.

In each view a factor is off, with loadings of exactly zero, or on, with loadings that are close to Cauchy with a
learned scale. Scales, each loading's precision and the factor's chance of being on all live on grids, so every sum
over them is exact.
"""

from itertools import pairwise
from typing import NamedTuple

import numpy as np
from scipy.special import roots_legendre, softmax

from phenorisk.models.latent.cells import TILE


class Prior(NamedTuple):
    precisions: np.ndarray
    """The values that a loading's precision can take, rising."""
    mixture: np.ndarray
    """(scale, precision): the chance of each precision under each scale."""
    shares: np.ndarray
    """The values of a factor's chance of being on in a view."""
    share_weights: np.ndarray
    noise_shape: float = 1.0
    noise_rate: float = 0.3
    intercept_precision: float = 0.25


_PRECISIONS = np.exp(np.arange(-3.0, 12))
_SCALES = np.geomspace(0.015, 1, 24)


def make_prior(n_views: int, precisions: np.ndarray = _PRECISIONS, scales: np.ndarray = _SCALES) -> Prior:
    """Precision ~ Gamma(1/2, scale^2 / 2). The share is uniform: these nodes integrate it without error."""
    mixture = softmax((np.log(precisions) - scales[:, None] ** 2 * precisions) / 2, axis=1)
    mixture[mixture < 1e-15] = 0  # Denormal arithmetic is a hundred times slower.
    nodes, weights = roots_legendre(n_views // 2 + 1)
    return Prior(precisions.astype(np.float32), mixture.astype(np.float32), (nodes + 1) / 2, weights / 2)


def column_runs(views: np.ndarray) -> np.ndarray:
    """(run, 3): the start, stop and view of stretches of at most TILE neighbouring columns of one view."""
    edges = np.r_[0, np.flatnonzero(np.diff(views)) + 1, len(views)]
    return np.array(
        [
            (start, min(start + TILE, stop), views[start])
            for first, stop in pairwise(edges)
            for start in range(first, stop, TILE)
        ]
    )
