"""Each unit's slope and its precision, one scoring step from a fitted model. They stay finite under separation."""

from typing import NamedTuple, Self

import numpy as np
from scipy.special import chdtrc

from phenorisk.numerics.compiled import kernel

LEAST_INFORMATION = 1e-3
ROWS, PATIENTS, WEIGHT = 0, 1, 2
"""Positions in a row of moments. `WEIGHT` is the sum of p(1 - p)."""


class Summaries(NamedTuple):
    estimates: np.ndarray
    """(..., exposure)"""
    precisions: np.ndarray
    """(..., exposure, exposure); zero where the rows say nothing about a slope."""

    @property
    def informative(self) -> np.ndarray:
        return self.precisions[..., 0, 0] > 0

    def take(self, units: np.ndarray) -> Self:
        return type(self)(self.estimates[units], self.precisions[units])

    def scatter(self) -> float:
        """Cochran's Q: the weighted sum of squares about the units' weighted mean."""
        weighted = np.einsum("uab,ub->a", self.precisions, self.estimates)
        gaps = self.estimates - np.linalg.solve(self.precisions.sum(axis=0), weighted)
        return float(np.einsum("ua,uab,ub->", gaps, self.precisions, gaps))


class Test(NamedTuple):
    statistic: float = 0.0
    degrees: int = 0
    p_value: float = 1.0


class Scores(NamedTuple):
    """What the rows say about slopes, under a fitted model."""

    moments: np.ndarray
    """(row, moment), to be summed over any set of rows and then given to `summarise`."""
    n_exposures: int
    inflation: float
    """How much more the scores vary than the model says, through repeated patients and weights."""

    def summarise(self, sums: np.ndarray) -> Summaries:
        """Each set's step from the model's slope, H^-1 g, with an intercept of its own; and precision H V^-1 H."""
        steps, precisions = _summarise(sums.reshape(-1, sums.shape[-1]), self.n_exposures)
        shape = (*sums.shape[:-1], self.n_exposures)
        return Summaries(steps.reshape(shape), precisions.reshape(*shape, -1) / self.inflation)

    def by_unit(self, units: np.ndarray, n_units: int) -> Summaries:
        return self.summarise(histogram(self.moments, units[None], np.arange(len(units)), n_units)[0])


def read_scores(
    exposures: np.ndarray, outcomes: np.ndarray, risks: np.ndarray, weights: np.ndarray, patients: np.ndarray | None
) -> Scores:
    """`exposures` is (exposure, row), already centred or residualised, and 0 where missing."""
    shares = np.ones(len(risks)) if patients is None else 1 / np.bincount(patients)[patients]
    inflation = 1.0
    if patients is not None or np.ptp(weights) > 0:
        scores = exposures * (weights * (outcomes - risks))
        totals = scores if patients is None else np.array([np.bincount(patients, score) for score in scores])
        expected = (exposures**2 @ (weights**2 * risks * (1 - risks))).sum()
        inflation = ((totals**2).sum() + LEAST_INFORMATION) / (expected + LEAST_INFORMATION)
    return Scores(_moments(exposures, outcomes, risks, weights, shares), len(exposures), inflation)


@kernel
def _moments(
    exposures: np.ndarray, outcomes: np.ndarray, risks: np.ndarray, weights: np.ndarray, shares: np.ndarray
) -> np.ndarray:
    """Two counts; then for each pair a <= b of z = (1, x), s w z_a z_b and s^2 w z_a z_b; then the scores s r z."""
    q = len(exposures) + 1
    moments, z = np.empty((len(risks), 2 + q * (q + 2))), np.ones(q)
    for i in range(len(risks)):
        moments[i, ROWS], moments[i, PATIENTS], at = 1.0, shares[i], WEIGHT
        for a in range(1, q):
            z[a] = exposures[a - 1, i]
        for a in range(q):
            for b in range(a, q):
                moments[i, at] = weights[i] * risks[i] * (1 - risks[i]) * z[a] * z[b]
                moments[i, at + 1] = weights[i] * moments[i, at]
                at += 2
        for a in range(q):
            moments[i, at + a] = weights[i] * (outcomes[i] - risks[i]) * z[a]
    return moments


@kernel
def histogram(moments: np.ndarray, codes: np.ndarray, rows: np.ndarray, n_codes: int) -> np.ndarray:
    """(coding, code, moment): the sums over `rows`, for each of the codings (coding, row)."""
    sums = np.zeros((len(codes), n_codes, moments.shape[1]))
    for i in rows:
        for j in range(len(codes)):
            code = codes[j, i]
            for k in range(moments.shape[1]):
                sums[j, code, k] += moments[i, k]
    return sums


def _summarise(sums: np.ndarray, p: int) -> tuple[np.ndarray, np.ndarray]:
    q = p + 1
    low, high = np.minimum.outer(range(q), range(q)), np.maximum.outer(range(q), range(q))
    pairs = WEIGHT + 2 * (low * q - low * (low - 1) // 2 + high - low)
    information = sums[:, pairs]
    centring = np.tile(np.eye(q)[1:], (len(sums), 1, 1))
    centring[:, :, 0] = -information[:, 1:, 0] / np.maximum(information[:, :1, 0], 1e-300)
    information, variance = (centring @ part @ centring.mT for part in (information, sums[:, pairs + 1]))
    scores = centring @ sums[:, -q:, None]
    useful = np.linalg.eigvalsh(information)[:, 0] > LEAST_INFORMATION
    information[~useful] = variance[~useful] = np.eye(p)
    steps, precisions = np.linalg.solve(information, scores), information @ np.linalg.solve(variance, information)
    return steps[..., 0] * useful[:, None], precisions * useful[:, None, None]


def cochran_test(summaries: Summaries) -> Test:
    """Of one slope in all units. It holds only for units chosen without the outcome."""
    known = summaries.take(summaries.informative)
    n_units, p = known.estimates.shape
    if n_units < 2:
        return Test()
    statistic, degrees = known.scatter(), (n_units - 1) * p
    return Test(statistic, degrees, float(chdtrc(degrees, statistic)))
