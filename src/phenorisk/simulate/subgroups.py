"""Cohorts in which a risk factor's slope differs between known groups of units, or of patients."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Literal, Self

import numpy as np
import pandas as pd
from scipy.special import expit

Pattern = Literal["none", "two", "three", "smooth"]


@dataclass(frozen=True)
class Planted:
    """`X` has the exposure "x". `log_odds` and `groups` are each row's truth."""

    X: pd.DataFrame
    y: np.ndarray
    log_odds: np.ndarray
    groups: np.ndarray

    def redrawn(self, log_odds: np.ndarray, rng: np.random.Generator) -> Self:
        """The same rows with new outcomes, from these log-odds."""
        return replace(self, y=(rng.random(len(log_odds)) < expit(log_odds)).astype(int), log_odds=log_odds)

    def take(self, rows: np.ndarray | slice) -> Self:
        return type(self)(
            self.X.iloc[rows].reset_index(drop=True), self.y[rows], self.log_odds[rows], self.groups[rows]
        )


def simulate_units(
    slopes: Sequence[float] | np.ndarray = (0.0, 0.8),
    *,
    n_units: int = 60,
    size: float = 200,
    baseline: float = -0.8,
    seed: int | np.random.Generator = 0,
) -> Planted:
    """Hospitals of about `size` rows, with their own baselines and mean exposures. They take the slopes in turn."""
    rng = np.random.default_rng(seed)
    sizes = np.maximum(2, np.rint(size * np.exp(rng.normal(-0.125, 0.5, n_units)))).astype(int)
    units = np.repeat(np.arange(n_units), sizes)
    z = rng.standard_normal((3, len(units)))
    x = rng.normal(0, 0.5, n_units)[units] + 0.3 * z[0] + rng.normal(0, 0.954, len(units))
    groups = units % len(slopes)
    log_odds = rng.normal(baseline, 0.5, n_units)[units] + [0.5, -0.4, 0.3] @ z + np.asarray(slopes)[groups] * x
    X = pd.DataFrame({"x": x, "z1": z[0], "z2": z[1], "z3": z[2], "hospital": units})
    return Planted(X, units, log_odds, groups).redrawn(log_odds, rng)


def simulate_subgroups(
    pattern: Pattern = "two", *, n_rows: int = 8000, baseline: float = -0.8, seed: int | np.random.Generator = 0
) -> Planted:
    """Six numbers w0 to w5, and two flags w6 and w7. The slope of x depends on w0 > 0 and w6; if smooth, on w0 + w1."""
    rng = np.random.default_rng(seed)
    w = np.vstack([rng.standard_normal((6, n_rows)), rng.integers(0, 2, (2, n_rows))])
    x, count = 0.4 * w[0] + rng.normal(0, 0.917, n_rows), (w[0] > 0) + w[6].astype(int)
    groups, slopes = {
        "none": (0 * count, 0.5),
        "two": (count // 2, 0.2 + 0.8 * (count // 2)),
        "three": (count, 0.8 * count - 0.4),
        "smooth": (0 * count, 0.4 + 0.3 * (w[0] + w[1])),
    }[pattern]
    log_odds = baseline + 0.5 * w[0] - 0.4 * w[1] + 0.3 * w[2] + 0.4 * w[6] + slopes * x
    X = pd.DataFrame({"x": x} | {f"w{j}": column if j < 6 else column.astype(int) for j, column in enumerate(w)})
    return Planted(X, count, log_odds, groups).redrawn(log_odds, rng)
