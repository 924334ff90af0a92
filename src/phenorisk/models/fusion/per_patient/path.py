"""The fusion path with one coefficient vector for each row, under the exact logistic loss."""

from typing import NamedTuple

import numpy as np
from scipy.special import expit

from phenorisk.models.fusion import admm
from phenorisk.models.fusion.logistic import RIDGE

_LEAST_WEIGHT = 1e-4
_N_START_STEPS = 50


class Solution(NamedTuple):
    strength: float
    labels: np.ndarray
    slopes: np.ndarray
    """(group, exposure)"""
    shared: np.ndarray
    bic: float
    converged: bool


class JointNewton:
    """ADMM's first step as one capped Newton step in the rows' slopes and the shared coefficients, which it keeps."""

    def __init__(self, exposures: np.ndarray, covariates: np.ndarray, outcomes: np.ndarray) -> None:
        self.exposures, self.covariates, self.outcomes = exposures, covariates, outcomes
        self.shared = np.zeros(covariates.shape[1])

    def log_odds(self, slopes: np.ndarray) -> np.ndarray:
        return self.covariates @ self.shared + (self.exposures * slopes).sum(axis=1)

    def __call__(self, slopes: np.ndarray, pull: np.ndarray | float, coupling: float = 1.0) -> np.ndarray:
        x, z, risks = self.exposures, self.covariates, expit(self.log_odds(slopes))
        weights, residuals = np.maximum(risks * (1 - risks), _LEAST_WEIGHT), self.outcomes - risks
        weighted = (x * weights[:, None])[:, :, None]
        gradient = x * residuals[:, None] + pull - coupling * (len(x) * slopes - slopes.sum(axis=0))
        cross = weighted * z[:, None]
        solve = admm.complete_solver(weighted * x[:, None] + 1e-12 * np.eye(x.shape[1]), coupling)
        solved = solve(np.concatenate([gradient[..., None], cross], axis=2))
        absorbed = cross.reshape(x.size, -1).T @ solved.reshape(x.size, -1)
        information = (z.T * weights) @ z - absorbed[:, 1:] + RIDGE * np.eye(z.shape[1])
        shared_step = np.linalg.solve(information, residuals @ z - absorbed[:, 0])
        step = solved[..., 0] - solved[..., 1:] @ shared_step
        length = max(1, np.abs(step).max(), np.abs(shared_step).max())
        self.shared = self.shared + shared_step / length
        return slopes + step / length

    def settle(self, coupling: float) -> np.ndarray:
        """The slopes that minimise the loss plus coupling / 2 times the sum of all squared differences."""
        slopes = np.zeros_like(self.exposures)
        for _ in range(_N_START_STEPS):
            slopes = self(slopes, 0.0, coupling)
        return slopes

    def solution(self, point: admm.PathPoint) -> Solution:
        """Scored by the modified BIC: the deviance plus log(np) log(n) for each slope."""
        n, p = point.values.shape
        sizes = np.bincount(point.labels)
        slopes = np.column_stack([np.bincount(point.labels, column) / sizes for column in point.values.T])
        deviance = 2 * np.logaddexp(0, (1 - 2 * self.outcomes) * self.log_odds(slopes[point.labels])).sum()
        bic = deviance + np.log(n * p) * np.log(n) * slopes.size
        return Solution(point.strength, point.labels, slopes, self.shared, bic, point.converged)


def per_patient_path(exposures: np.ndarray, covariates: np.ndarray, outcomes: np.ndarray, scad: bool) -> list[Solution]:
    """Arrays are (row, column). The path starts from ridge fusion, and always ends with the pooled fit."""
    newton, pooled = (JointNewton(exposures, covariates, outcomes) for _ in range(2))
    start = newton.settle(admm.RIDGE_FUSION)
    strengths = max(np.ptp(start, axis=0).max(), 1e-3) * np.geomspace(0.01, 1, 20)
    points = admm.admm_path(newton, start, admm.complete_graph(len(start)), strengths, scad, max_iterations=200)
    path = [newton.solution(point) for point in points]
    return [*path, pooled.solution(admm.PathPoint(np.inf, pooled.settle(1e4), np.zeros(len(start), int), True))]
