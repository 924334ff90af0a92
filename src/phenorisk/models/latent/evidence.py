"""Which factors the data support."""

import numpy as np

_THRESHOLD = 2.3
"""In units of sqrt(columns / rows), the strength below which a factor cannot be told from sampling noise.

Noise alone reaches a little over 2: the edge of the Marchenko-Pastur law.
"""


def unsupported_factors(
    loadings: np.ndarray, information: np.ndarray, n_rows: float, at_most: int
) -> tuple[np.ndarray, np.ndarray]:
    """Find directions of the loadings (column, k) that are too weak to trust.

    A direction's strength is the signal-to-noise ratio that it shares between columns, so it depends neither on
    their units nor on how the factors are rotated; loading on one column alone counts for nothing. Returns the
    smallest rotation that turns each weak direction into one factor, and those factors.
    """
    p, k = loadings.shape
    whitened = loadings * np.sqrt(information)[:, None]
    rotation, off = np.eye(k), np.zeros(k, bool)
    for _ in range(min(at_most, k)):
        on = np.flatnonzero(~off)
        remaining = whitened @ rotation[:, on]
        directions = np.linalg.eigh(remaining.T @ remaining)[1]
        squares = (remaining @ directions) ** 2
        shared = squares.sum(axis=0) ** 2 - (squares**2).sum(axis=0)
        if shared.min() > _THRESHOLD**2 * p / n_rows:
            break
        weakest = directions[:, shared.argmin()]
        nearest = np.abs(weakest).argmax()
        # This reflection swaps the weak direction with its nearest axis, and barely moves the others.
        weakest[nearest] += np.sign(weakest[nearest])
        rotation[:, on] -= np.outer(rotation[:, on] @ weakest, weakest / abs(weakest[nearest]))
        off[on[nearest]] = True
    return rotation, np.flatnonzero(off)
