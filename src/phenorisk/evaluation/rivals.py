"""The tuned baselines that a model must be seen beside."""

import threading
import warnings
from collections.abc import Callable
from contextlib import nullcontext
from itertools import product
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike
from scipy.special import xlogy
from sklearn.ensemble import HistGradientBoostingClassifier, HistGradientBoostingRegressor
from sklearn.linear_model import Lasso, LogisticRegression, Ridge
from threadpoolctl import ThreadpoolController

from phenorisk.errors import InputError
from phenorisk.evaluation.splits import folds_by_patient, patient_codes
from phenorisk.numerics.runtime import threads
from phenorisk.tables import Encoded

_Folds = list[tuple[np.ndarray, np.ndarray]]

_MANY_ROWS = 5_000  # from here on, three folds tune as well as five
_MANY_CELLS = 5_000_000  # below this, threads cost more than they save
_FEW_CELLS = 100_000  # below this, a fit is mostly Python, which threads cannot share
_LIBLINEAR = threading.Lock()  # it has one random generator for all threads
_N_STRENGTHS = 12
_LEAF_COUNTS = (3, 8, 24)
_MAX_TREES = 500


def rival_predictions(
    train: Encoded,
    outcomes: np.ndarray,
    binary: ArrayLike,
    train_population: np.ndarray,
    test: Encoded,
    test_population: np.ndarray,
    *,
    groups: ArrayLike | None = None,
    seed: int | None = None,
    n_jobs: int | None = None,
    progress: Callable[[str, int, int], None] | None = None,
) -> dict[str, np.ndarray]:
    """Tune and fit each rival on the training rows, and return its (test row, outcome) risks or means, by name.

    `outcomes` is (training row, outcome) with NaN for unknown, and `binary` says which of its columns are 0/1.
    `groups` holds the training rows' patient ids. `progress` is called with (stage, done, total).
    """
    n_train, n_outcomes = outcomes.shape
    patient = patient_codes(groups, n_train)
    levels = np.unique(train_population)
    x_train, x_test = _design(train, train_population, levels), _design(test, test_population, levels)
    state = int(np.random.default_rng(seed).integers(2**31))
    rivals = {"Penalised regression": _regression, "Gradient boosting": _boosting}
    predictions = {name: np.empty((len(x_test), n_outcomes)) for name in rivals}
    is_binary, is_large = np.asarray(binary, dtype=bool), x_train.size >= _MANY_CELLS
    if (unknown := np.isnan(outcomes).all(axis=0)).any():
        raise InputError(f"Outcome {unknown.argmax() + 1} is missing in every training row. Leave it out.")
    openmp = ThreadpoolController().select(user_api="openmp")

    def fit(task: tuple[int, str]) -> np.ndarray | float:
        column, name = task
        with openmp.limit(limits=None if is_large else 1):  # this limit holds for one thread only
            return _fit(rivals[name], x_train, outcomes[:, column], is_binary[column], patient, x_test, state)

    # A large fit fills the cores by itself. Smaller ones go side by side, each on one thread.
    tasks = list(product(range(n_outcomes), rivals))
    sharing = nullcontext(map) if is_large else threads(1 if x_train.size < _FEW_CELLS else n_jobs)
    with warnings.catch_warnings(), sharing as mapper:  # scikit-learn's threads can leave the filters changed
        for done, ((column, name), predicted) in enumerate(zip(tasks, mapper(fit, tasks), strict=True), start=1):
            predictions[name][:, column] = predicted
            if progress is not None:
                progress("Tuning the rivals", done, len(tasks))
    return predictions


def _fit(
    rival: Callable[..., np.ndarray],
    x: np.ndarray,
    y: np.ndarray,
    binary: bool,
    patient: np.ndarray,
    x_new: np.ndarray,
    seed: int,
) -> np.ndarray | float:
    known = ~np.isnan(y)
    x, y = x[known], y[known]
    varies = np.fmax.reduce(x) > np.fmin.reduce(x)
    useful = varies | (np.isnan(x).any(0) & ~np.isnan(x).all(0))
    folds = _folds(y, binary, patient[known], seed)
    centre, scale = (0.0, 1.0) if binary else (y.mean(), y.std() or 1.0)
    if not (folds and useful.any()):
        return (y.sum() + 0.5) / (len(y) + 1) if binary else centre
    return centre + scale * rival(x[:, useful], (y - centre) / scale, binary, folds, x_new[:, useful], seed)


def _design(encoded: Encoded, population: np.ndarray, levels: np.ndarray) -> np.ndarray:
    flags = np.where(encoded.flags < 0, np.nan, encoded.flags)
    return np.hstack([flags, encoded.numbers, np.asarray(population)[:, None] == levels])


def _folds(y: np.ndarray, binary: bool, patient: np.ndarray, seed: int) -> _Folds:
    """Folds whose fitting part varies. None, where too few patients have each value for any tuning to mean anything."""
    fold = folds_by_patient(patient, y * binary, 3 if len(y) >= _MANY_ROWS else 5, seed)
    folds = [(np.flatnonzero(fold != held), np.flatnonzero(fold == held)) for held in np.unique(fold)]
    return folds if all(len(np.unique(y[fitting])) > 1 for fitting, _ in folds) else []


def _predict(model: Any, x: np.ndarray, binary: bool) -> np.ndarray:
    return model.predict_proba(x)[:, 1] if binary else model.predict(x)


def _total_loss(y: np.ndarray, predicted: np.ndarray, binary: bool) -> float:
    return -(xlogy(y, predicted) + xlogy(1 - y, 1 - predicted)).sum() if binary else ((y - predicted) ** 2).sum()


def _regression(x: np.ndarray, y: np.ndarray, binary: bool, folds: _Folds, x_new: np.ndarray, seed: int) -> np.ndarray:
    """Ridge or lasso, each weakened by steps of 3 until the cross-validated loss has stopped falling."""
    x, x_new = _fill_gaps(x, x_new)
    lasso_start = max(np.abs(x.T @ (y - y.mean())).max(), 1e-6)  # the weakest lasso that keeps no predictor
    ridge_start = 10 * len(y) * y.var()
    losses = {}
    for lasso, start in ((False, ridge_start), (True, lasso_start)):
        path: list[float] = []
        for strength in start / 3.0 ** np.arange(_N_STRENGTHS):
            path.append(0.0)
            for fitting, held in folds:
                model = _fit_linear(x[fitting], y[fitting], binary, lasso, strength, seed)
                path[-1] += _total_loss(y[held], _predict(model, x[held], binary), binary)
            losses[lasso, strength] = path[-1]
            if len(path) > 3 and path[-1] > min(path[:-1]) * (1 - 1e-4):
                break
    lasso, strength = min(losses, key=losses.__getitem__)
    return _predict(_fit_linear(x, y, binary, lasso, strength, seed), x_new, binary)


def _fit_linear(x: np.ndarray, y: np.ndarray, binary: bool, lasso: bool, strength: float, seed: int) -> Any:
    """`strength` weighs the penalty against the loss summed over rows."""
    if not binary:
        model = Lasso(strength / len(y), tol=1e-3, max_iter=5000, precompute=True) if lasso else Ridge(strength)
        return model.fit(x, y)
    if not lasso:
        return LogisticRegression(C=1 / strength, tol=1e-5, max_iter=1000).fit(x, y)
    # liblinear penalises its intercept; a large scaling makes that negligible.
    with _LIBLINEAR:
        return LogisticRegression(
            C=1 / strength, l1_ratio=1, solver="liblinear", intercept_scaling=100, tol=1e-3, random_state=seed
        ).fit(x, y)


def _fill_gaps(x: np.ndarray, x_new: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Centre on the training means, put the mean in each gap, and add a flag for each distinct pattern of gaps."""
    gaps = np.isnan(x)
    patterns = pd.Series([column.tobytes() for column in np.packbits(gaps, axis=0).T])
    flagged = gaps.any(0) & ~patterns.duplicated().to_numpy()
    x, x_new = (np.hstack([part, np.isnan(part[:, flagged])]) for part in (x, x_new))
    means = np.nanmean(x, axis=0)
    return np.nan_to_num(x - means), np.nan_to_num(x_new - means)


def _boosting(x: np.ndarray, y: np.ndarray, binary: bool, folds: _Folds, x_new: np.ndarray, seed: int) -> np.ndarray:
    """The number of trees with the least cross-validated loss, and larger trees while they lower it."""
    # Binning needs a value in each column of each fold, so gaps become a value below all others.
    below = np.nanmin(x, axis=0) - 1
    x, x_new = (np.where(np.isnan(part), below, part) for part in (x, x_new))
    booster = HistGradientBoostingClassifier if binary else HistGradientBoostingRegressor
    shared = {"learning_rate": 0.1, "l2_regularization": 5.0, "max_features": 0.5, "random_state": seed}
    scores = {}
    for n_leaves in _LEAF_COUNTS:
        total = np.zeros(_MAX_TREES + 1)
        for fitting, held in folds:
            model = booster(max_leaf_nodes=n_leaves, max_iter=_MAX_TREES, early_stopping=True, tol=1e-5, **shared)
            path = model.fit(x[fitting], y[fitting], X_val=x[held], y_val=y[held]).validation_score_
            total += len(held) * np.pad(path, (0, len(total) - len(path)), mode="edge")
        scores[n_leaves, int(total[1:].argmax()) + 1] = total[1:].max()
        if total[1:].max() < max(scores.values()):
            break
    n_leaves, n_trees = max(scores, key=scores.__getitem__)
    model = booster(max_leaf_nodes=n_leaves, max_iter=n_trees, early_stopping=False, **shared)
    return _predict(model.fit(x, y), x_new, binary)
