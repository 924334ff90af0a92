"""Fit recalibration lines to any model's predictions, with as many terms as the events allow."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike
from scipy.optimize import minimize
from scipy.special import expit

from phenorisk.evaluation.splits import folds_by_patient, patient_codes
from phenorisk.models.hifm.recalibration import Recalibration, to_linear

EVENTS_NEEDED = (20, 50)
"""Patients with the event, and as many without, for an intercept and for a slope: overall, or a population's own."""
N_FOLDS = 10

_PRIOR_SD = np.array([[2.0, 0.5], [0.4, 0.2]])
"""Of the shift and the log of the slope: for everyone, then for a population's departure from that."""
_TERMS = ("nothing: too few events", "intercept", "intercept and slope")


@dataclass(frozen=True)
class RecalibrationFit:
    """`cross_fitted` has each row's prediction from lines fitted without its patient: judge the gain on these alone.

    `table` has outcome, population, intercept, slope, and in words what was fitted. It holds no count.
    """

    recalibration: Recalibration
    cross_fitted: pd.DataFrame
    table: pd.DataFrame


def recalibrate(
    outcomes: pd.DataFrame,
    predictions: pd.DataFrame,
    binary: Sequence[bool],
    populations: pd.Categorical,
    patients: ArrayLike | None = None,
    seed: int | None = 0,
) -> RecalibrationFit:
    """A line for each column of `outcomes` (NaN where unknown) and each category of `populations`."""
    codes, names, owners = populations.codes.astype(int), populations.categories, patient_codes(patients, len(outcomes))
    lines, covariance = np.empty((len(names), len(binary), 2)), np.empty((len(names), len(binary), 2, 2))
    cross_fitted, records = predictions[outcomes.columns].astype(float), []
    for j, (outcome, is_binary) in enumerate(zip(outcomes, binary, strict=True)):
        observed, linear = outcomes[outcome].to_numpy(float), to_linear(predictions[outcome].to_numpy(float), is_binary)
        known = ~np.isnan(observed)
        n_terms = _count_terms(observed[known], codes[known], owners[known], len(names), is_binary)
        lines[:, j], covariance[:, j] = _fit(observed[known], linear[known], codes[known], n_terms, is_binary)
        if n_terms[0]:
            folds, moved = folds_by_patient(owners, 2 * codes + (observed == 1), N_FOLDS, seed), np.empty(len(linear))
            for fold in range(N_FOLDS):
                held, rest = folds == fold, known & (folds != fold)
                intercept, slope = _fit(observed[rest], linear[rest], codes[rest], n_terms, is_binary)[0][codes[held]].T
                moved[held] = intercept + slope * linear[held]
            cross_fitted[outcome] = expit(moved) if is_binary else moved
        for name, line, own in zip(names, lines[:, j], n_terms[1:], strict=True):
            words = _TERMS[n_terms[0]] + (f", with this population's own {_TERMS[own]}" if own else "")
            records.append((outcome, name, *line.round(3), words))
    table = pd.DataFrame(records, columns=["outcome", "population", "intercept", "slope", "fitted"])
    return RecalibrationFit(Recalibration(lines, covariance), cross_fitted, table)


def _count_terms(
    observed: np.ndarray, codes: np.ndarray, owners: np.ndarray, n_populations: int, binary: bool
) -> np.ndarray:
    """0, 1 (intercept) or 2 (and slope) for everyone together, and then for each population's departure."""
    classes = [observed == 0, observed == 1] if binary else [np.ones(len(observed), bool)]
    groups = [codes >= 0, *((codes == code) & (n_populations > 1) for code in range(n_populations))]
    fewest = [min(len(np.unique(owners[group & side])) for side in classes) for group in groups]
    return np.searchsorted(EVENTS_NEEDED, fewest, side="right")


def _fit(
    observed: np.ndarray, linear: np.ndarray, codes: np.ndarray, n_terms: np.ndarray, binary: bool
) -> tuple[np.ndarray, np.ndarray]:
    """Each population's line (2,) and its covariance (2, 2). One with no terms of its own takes the pooled line."""
    lines, covariance = _posterior(observed, linear, codes, n_terms, binary)
    if (thin := n_terms[1:] == 0).any() and not thin.all():
        pooled = _posterior(observed, linear, codes, np.r_[n_terms[0], 0 * n_terms[1:]], binary)
        lines[thin], covariance[thin] = (part[thin] for part in pooled)
    return lines, covariance


def _posterior(
    observed: np.ndarray, linear: np.ndarray, codes: np.ndarray, n_terms: np.ndarray, binary: bool
) -> tuple[np.ndarray, np.ndarray]:
    """Mode and curvature for new = centre + shift + exp(log slope) * (old - centre). Parameters are in prior SDs."""
    n_populations = len(n_terms) - 1
    if not n_terms[0]:
        return np.tile([0.0, 1.0], (n_populations, 1)), np.zeros((n_populations, 2, 2))
    centre, unit = linear.mean(), 1.0 if binary else float((observed - linear).std()) or 1.0
    x, y = (linear - centre) / unit, observed if binary else (observed - centre) / unit
    scales = _PRIOR_SD[[0] + [1] * n_populations] * (np.arange(2) < n_terms[:, None])
    # (population, shift or log slope, parameter)
    design = np.kron(np.c_[np.ones(n_populations), np.eye(n_populations)], np.eye(2)) * scales.ravel()
    design = design.reshape(n_populations, 2, -1)

    def sums(*columns: np.ndarray) -> np.ndarray:
        return np.stack([np.bincount(codes, column, n_populations) for column in columns], axis=1)

    def fitted(parameters: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        shift, log_slope = (design @ parameters).T
        stretched = np.exp(log_slope)[codes] * x
        return shift[codes] + stretched + centre * binary, stretched

    def loss(parameters: np.ndarray) -> tuple[float, np.ndarray]:
        value, stretched = fitted(parameters)
        misfit = np.logaddexp(0, value) - y * value if binary else (value - y) ** 2 / 2
        residual = (expit(value) if binary else value) - y
        gradient = np.einsum("pt,ptk->k", sums(residual, residual * stretched), design) + parameters
        return (misfit.sum() + parameters @ parameters / 2) / len(y), gradient / len(y)

    start = np.zeros(design.shape[2])
    mode = minimize(loss, start, jac=True, method="BFGS", options={"gtol": 1e-3 / len(y)}).x
    value, stretched = fitted(mode)
    weight = expit(value) * expit(-value) if binary else np.ones(len(y))
    information = sums(*(weight * stretched**power for power in (0, 1, 1, 2))).reshape(-1, 2, 2)
    doubt = design @ np.linalg.inv((design.mT @ information @ design).sum(axis=0) + np.eye(len(mode))) @ design.mT

    shift, slope = unit * (design @ mode)[:, 0], np.exp((design @ mode)[:, 1])
    jacobian = np.zeros((n_populations, 2, 2))
    jacobian[:, 0, 0], jacobian[:, :, 1] = unit, np.outer(slope, [-centre, 1])
    return np.c_[centre * (1 - slope) + shift, slope], jacobian @ doubt @ jacobian.mT
