"""Cohorts whose true risks and coefficients are known, with effects drawn from the outcome layer's prior."""

from dataclasses import dataclass

import numpy as np
import pandas as pd
from scipy.special import expit, logit, ndtr

_MAX_SPREAD = 2.5
"""Truths whose log-odds vary more than this are drawn again: no clinical outcome is so predictable."""
_PRIOR = {"line": (-4, 2), "flag": (-3, 2), "bend": (-6, 2), "deviation": (-8.5, 3), "product": (-10, 4)}
"""The mean and standard deviation of each kind of effect's typical log variance."""


@dataclass(frozen=True)
class RiskTruth:
    """Predictors come from a factor model, flags first. Effects are (..., outcome)."""

    loadings: np.ndarray
    cuts: np.ndarray
    """Each flag's threshold."""
    intercepts: np.ndarray
    slopes: np.ndarray
    """(population, predictor, outcome); population 1 is the target."""
    bends: np.ndarray
    products: np.ndarray

    def predictors(self, n_rows: int, rng: np.random.Generator) -> pd.DataFrame:
        values = rng.standard_normal((n_rows, len(self.loadings))) @ self.loadings
        values = (values + rng.standard_normal(values.shape)) / np.sqrt(1 + (self.loadings**2).sum(axis=0))
        n_flags = len(self.cuts)
        values[:, :n_flags] = values[:, :n_flags] > self.cuts
        return pd.DataFrame(values, columns=[f"{'flag' if j < n_flags else 'lab'}_{j}_" for j in range(len(values.T))])

    def log_odds(self, table: pd.DataFrame, populations: np.ndarray) -> np.ndarray:
        values, n_flags = np.asarray(table), len(self.cuts)
        shares = ndtr(-self.cuts)
        centred = np.hstack([2 * (values[:, :n_flags] - shares), values[:, n_flags:]])
        linear = np.where(populations[:, None] == 1, centred @ self.slopes[1], centred @ self.slopes[0])
        curved = (np.abs(values[:, n_flags:]) - 0.8) / 0.6 @ self.bends
        return self.intercepts + linear + curved + (np.tensordot(centred, self.products, 1) * centred[..., None]).sum(1)

    def coefficients(self, table: pd.DataFrame, population: int) -> np.ndarray:
        """(predictor, outcome) for the typical patient of `table`: a flag on against off, or one SD either way."""
        is_flag = np.arange(table.shape[1]) < len(self.cuts)
        typical, step = np.where(is_flag, table.mean().round(), table.mean()), table.std().to_numpy()
        own, populations = np.eye(len(typical), dtype=bool), np.full(len(typical), population)
        high, low = (np.where(own, np.where(is_flag, side > 0, typical + side * step), typical) for side in (1, -1))
        change = self.log_odds(pd.DataFrame(high), populations) - self.log_odds(pd.DataFrame(low), populations)
        return change / np.where(is_flag, 1, 2 * step)[:, None]

    def outcomes(
        self,
        table: pd.DataFrame,
        populations: np.ndarray,
        rng: np.random.Generator,
        patients: np.ndarray | None = None,
        correlation: float = 0.0,
    ) -> pd.DataFrame:
        """Events at the true risks. A patient's rows share luck, with the given latent correlation."""
        risks = expit(self.log_odds(table, populations))
        luck = rng.standard_normal(risks.shape)
        if patients is not None:
            luck = np.sqrt(1 - correlation) * luck + np.sqrt(correlation) * rng.standard_normal(risks.shape)[patients]
        return pd.DataFrame(ndtr(luck) < risks, table.index, dtype=float).add_prefix("event_")


def risk_truth(
    rates: list[float], rng: np.random.Generator, *, n_flags: int = 20, n_numbers: int = 10, linear: bool = False
) -> RiskTruth:
    """`rates` are the outcomes' risks at the mean. `linear` leaves out curves, products and population differences."""
    p, n_outcomes = n_flags + n_numbers, len(rates)

    def effects(kind: str, *shape: int) -> np.ndarray:
        scales = np.exp(rng.normal(rng.normal(*_PRIOR[kind]), rng.uniform(0.5, 2), (*shape, 1)) / 2)
        shared, own = rng.standard_normal((*shape, 1)), rng.standard_normal((*shape, n_outcomes))
        on = not linear or kind in ("line", "flag")
        return on * scales * (np.sqrt(agreement) * shared + np.sqrt(1 - agreement) * own)

    while True:
        agreement = rng.uniform(0, 0.8)
        truth = RiskTruth(
            loadings=rng.normal(0, 0.45, (4, p)),
            cuts=rng.uniform(0.2, 2.1, n_flags),
            intercepts=logit(rates),
            slopes=np.vstack([effects("flag", n_flags) / 2, effects("line", n_numbers)]) + effects("deviation", 2, p),
            bends=effects("bend", n_numbers),
            products=effects("product", p, p) * np.tri(p, k=-1)[..., None],
        )
        if truth.log_odds(truth.predictors(1000, rng), np.arange(1000) % 2).std(axis=0).max() < _MAX_SPREAD:
            return truth
