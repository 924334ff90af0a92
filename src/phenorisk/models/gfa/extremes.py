"""Numbers so far beyond all the others, such as 9999 for a sodium, that they would own a fit or a prediction."""

import numpy as np

from phenorisk.errors import SMALL_COUNT

USUAL_LIMIT = 20.0
"""In standard deviations of the other values."""
_QUARTILE_RANGES = 10
_TAIL_MARGIN = 3


def farthest(numbers: np.ndarray) -> np.ndarray:
    """Each column's largest absolute value, without a copy of the table. NaN for an empty one."""
    return np.fmax(np.fmax.reduce(numbers), -np.fmin.reduce(numbers))


def doubtful(numbers: np.ndarray, glance: np.ndarray) -> np.ndarray:
    """The standardised columns that need a close look. A wild value shrinks the others, as a few rows will show."""
    last = np.maximum((~np.isnan(glance)).sum(axis=0) - 1, 0)
    low, high = np.take_along_axis(np.sort(glance, axis=0), np.stack([last // 4, last - last // 4]), axis=0)
    return np.flatnonzero(~(farthest(numbers) < np.minimum(_QUARTILE_RANGES * (high - low), USUAL_LIMIT)))


def limit(distances: np.ndarray) -> float:
    """A long tail that more than a few rows share is real. A power of two gives no patient's value away."""
    shared = np.sort(distances[~np.isnan(distances)])[-1 - SMALL_COUNT] * _TAIL_MARGIN
    return USUAL_LIMIT if shared <= USUAL_LIMIT else float(2 ** np.ceil(np.log2(shared)))


def forget(numbers: np.ndarray, limits: np.ndarray) -> np.ndarray:
    """Make gaps, in place, of the values beyond their column's limit. Returns the columns that had any."""
    changed = np.flatnonzero(farthest(numbers) > limits)
    for j in changed:
        numbers[np.abs(numbers[:, j]) > limits[j], j] = np.nan
    return changed
