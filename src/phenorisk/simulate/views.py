"""Three tables of the same rows, with known factors: two in all three, one in each pair and one private to each."""

from dataclasses import dataclass

import numpy as np
import pandas as pd
from scipy.optimize import linear_sum_assignment
from scipy.special import ndtri

ACTIVITY = np.array([[1, 1, 1, 1, 0, 1, 0, 0], [1, 1, 1, 0, 1, 0, 1, 0], [1, 1, 0, 1, 1, 0, 0, 1]], bool)
VIEW_NAMES = ("a", "b", "c")


@dataclass(frozen=True)
class Views:
    views: dict[str, pd.DataFrame]
    """What a model is given, with its gaps."""
    complete: dict[str, pd.DataFrame]
    """The same tables before cells were removed."""
    scores: np.ndarray
    """(row, factor)"""
    loadings: dict[str, np.ndarray]
    """(column, factor) for each view."""
    noise_variance: dict[str, np.ndarray]

    def redrawn(self, seed: int) -> dict[str, np.ndarray]:
        """The same rows' continuous values, with new noise."""
        rng = np.random.default_rng(seed)
        return {
            name: rng.normal(self.scores @ self.loadings[name].T, np.sqrt(variance))
            for name, variance in self.noise_variance.items()
        }

    def pattern(self, scores: np.ndarray, active: np.ndarray) -> tuple[int, int]:
        """How many of the 24 (view, factor) cells a fit has right, and its number of extra factors.

        Factors are paired by their scores, and a pair must have a correlation above 0.5.
        """
        n_true = ACTIVITY.shape[1]
        agreement = np.abs(np.corrcoef(self.scores, scores, rowvar=False)[:n_true, n_true:])
        true, fitted = linear_sum_assignment(agreement, maximize=True)
        close = agreement[true, fitted] > 0.5
        right = (ACTIVITY[:, true[close]] == active[:, fitted[close]]).sum()
        return int(right), int(np.delete(active, fitted[close], axis=1).any(axis=0).sum())


def simulate_views(
    n_rows: int = 500,
    widths: tuple[int, int, int] = (1000, 500, 200),
    *,
    density: float = 0.3,
    loading_sd: float = 0.7,
    missing: float = 0.0,
    prevalence: float | None = None,
    random_state: int | np.random.Generator | None = None,
) -> Views:
    """Views "a", "b" and "c". A share `density` of an active factor's loadings are normal, and the rest zero.

    Noise variances are uniform from 0.5 to 1.5. A share `missing` of the cells is removed at random. With a
    `prevalence`, view "c" is binary, with that share of ones in each column.
    """
    rng = np.random.default_rng(random_state)
    scores = rng.standard_normal((n_rows, ACTIVITY.shape[1]))
    views, complete, loadings, noise = {}, {}, {}, {}
    for name, width, active in zip(VIEW_NAMES, widths, ACTIVITY, strict=True):
        shape = (width, len(active))
        loadings[name] = rng.normal(0, loading_sd, shape) * (rng.random(shape) < density) * active
        noise[name] = rng.uniform(0.5, 1.5, width)
        values = rng.normal(scores @ loadings[name].T, np.sqrt(noise[name]))
        if prevalence is not None and name == VIEW_NAMES[-1]:
            spread = np.sqrt(noise[name] + (loadings[name] ** 2).sum(axis=1))
            values = (values < spread * ndtri(prevalence)).astype(float)
        complete[name] = pd.DataFrame(values, columns=[f"{name}{j}" for j in range(width)], copy=False)
        views[name] = complete[name].mask(rng.random(values.shape) < missing) if missing else complete[name]
    return Views(views, complete, scores, loadings, noise)
