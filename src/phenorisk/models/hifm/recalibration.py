"""A straight line from a frozen model's answers to recalibrated ones, for each population and outcome."""

from dataclasses import dataclass
from typing import Self

import numpy as np
from scipy.special import expit, logit, ndtri

_RISK_FLOOR = 1e-12


def to_linear(values: np.ndarray, binary: np.ndarray | bool) -> np.ndarray:
    """A risk's log-odds; a continuous outcome stays in its own units."""
    return np.where(binary, logit(values.clip(_RISK_FLOOR, 1 - _RISK_FLOOR)), values)


@dataclass(frozen=True)
class Recalibration:
    """On the scale of `to_linear`. Slopes are positive, so patients keep their order within a population."""

    lines: np.ndarray
    """(population, outcome, 2): intercept and slope."""
    covariance: np.ndarray
    """(population, outcome, 2, 2): the doubt about each line; zero where none was fitted."""

    def apply(self, summary: np.ndarray, population: int, binary: np.ndarray, level: float) -> np.ndarray:
        """Move (3, row, outcome) estimates and their intervals, which widen by the doubt about the line."""
        (intercept, slope), covariance = self.lines[population].T, self.covariance[population]
        middle, low, high = to_linear(summary, binary)
        variance = covariance[:, 0, 0] + 2 * covariance[:, 0, 1] * middle + covariance[:, 1, 1] * middle**2
        doubt, moved = ndtri((1 + level) / 2) * np.sqrt(variance.clip(0)), intercept + slope * middle
        below, above = (np.hypot(slope * (end - middle), doubt) for end in (low, high))
        linear = np.stack([moved, moved - below, moved + above])
        return np.where(binary, expit(linear), linear)

    def after(self, earlier: Self) -> Self:
        """The one line that does what `earlier` and then this one do."""
        change = np.zeros_like(self.covariance)
        change[..., 0, 0], change[..., 1] = 1, earlier.lines
        refitted = self.covariance.any(axis=(2, 3), keepdims=True)
        covariance = np.where(refitted, change @ self.covariance @ change.mT, earlier.covariance)
        return type(self)((change @ self.lines[..., None])[..., 0], covariance)
