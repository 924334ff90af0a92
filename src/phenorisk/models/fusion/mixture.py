"""How many groups of units there are: c_u ~ sum_k share_k Normal(mean_k, precision_u^-1), scored by BIC."""

from typing import NamedTuple

import numpy as np
from scipy.optimize import minimize_scalar

from phenorisk.models.fusion.candidates import Fusion, in_order, partitions, whitening
from phenorisk.models.fusion.summaries import Summaries
from phenorisk.numerics.compiled import kernel

_MAX_ITERATIONS = 200
_TOLERANCE = 1e-3


class Choice(NamedTuple):
    labels: np.ndarray
    continuous: bool
    """Whether slopes from one normal distribution describe the units better than the groups do."""


def choose_groups(summaries: Summaries, fusion: Fusion) -> Choice:
    n_units, p = summaries.estimates.shape
    fits = [fit_mixture(summaries, labels) for labels in partitions(summaries, fusion)]
    scores = [deviance + (chances.shape[1] * (p + 1) - 1) * np.log(n_units) for chances, deviance in fits]
    labels = in_order(fits[np.argmin(scores)][0].argmax(axis=1), summaries.estimates)
    return Choice(labels, bool(continuous_deviance(summaries) + (p + 1) * np.log(n_units) < min(scores)))


def fit_mixture(summaries: Summaries, labels: np.ndarray) -> tuple[np.ndarray, float]:
    """EM from a partition. Returns each unit's chance of each group, and the deviance up to a constant."""
    estimates, precisions = summaries
    n_units, p = estimates.shape
    chances, deviance = np.eye(labels.max() + 1)[labels], np.inf
    weighted, flat = np.einsum("uab,ub->ua", precisions, estimates), precisions.reshape(n_units, -1)
    for _ in range(_MAX_ITERATIONS):
        totals = (chances.T @ flat).reshape(-1, p, p) + 1e-12 * np.eye(p)
        means = np.linalg.solve(totals, (chances.T @ weighted)[..., None])[..., 0]
        previous, (chances, deviance) = deviance, memberships(summaries, means, chances.sum(axis=0) / n_units)
        if previous - deviance < _TOLERANCE:
            break
    return chances, deviance


@kernel
def memberships(summaries: Summaries, means: np.ndarray, shares: np.ndarray) -> tuple[np.ndarray, float]:
    """(unit, group) posterior chances, and the deviance. A unit with no precision gets the shares."""
    estimates, precisions = summaries
    chances, deviance, log_shares = np.empty((len(estimates), len(means))), 0.0, np.log(shares)
    for u in range(len(estimates)):
        top, total = -np.inf, 0.0
        for k in range(len(means)):
            square = 0.0
            for a in range(means.shape[1]):
                for b in range(means.shape[1]):
                    square += (estimates[u, a] - means[k, a]) * precisions[u, a, b] * (estimates[u, b] - means[k, b])
            chances[u, k] = log_shares[k] - square / 2
            top = max(top, chances[u, k])
        for k in range(len(means)):
            chances[u, k] = np.exp(chances[u, k] - top)
            total += chances[u, k]
        for k in range(len(means)):
            chances[u, k] /= total
        deviance -= 2 * (top + np.log(total))
    return chances, deviance


def continuous_deviance(summaries: Summaries) -> float:
    """The least deviance of c_u ~ Normal(mean, precision_u^-1 + spread I), after whitening; on the mixture's scale."""
    root = whitening(summaries)
    inverse, points = np.linalg.inv(root), summaries.estimates @ root
    sizes, axes = np.linalg.eigh(inverse @ summaries.precisions @ inverse.T)

    def deviance(log_spread: float) -> float:
        widening = 1 + np.exp(log_spread) * sizes
        return Summaries(points, axes * (sizes / widening)[:, None] @ axes.mT).scatter() + np.log(widening).sum()

    return float(minimize_scalar(deviance, bounds=(-8, 14), method="bounded", options={"xatol": 1e-2}).fun)
