import numpy as np
import pandas as pd
import pytest
from scipy.special import expit

from phenorisk.evaluation import evaluate
from phenorisk.report import ReportContent


def _study(cells, *, seed=0, rows_per_patient=1, n_resamples=20):
    """A cohort table and an evaluation with exactly {outcome: {population: (events, non-events)}} held-out patients."""
    rng = np.random.default_rng(seed)
    sizes = pd.DataFrame(cells).map(sum).max(axis=1) * rows_per_patient
    population = np.repeat(sizes.index, sizes)
    outcomes = pd.DataFrame(np.nan, index=range(len(population)), columns=list(cells))
    cohort = []
    for outcome, groups in cells.items():
        for name, counts in groups.items():
            events, others = np.multiply(counts, rows_per_patient)
            outcomes.loc[np.flatnonzero(population == name)[: events + others], outcome] = [1] * events + [0] * others
            cohort += [("train", name, outcome, 3 * (events + others), 3 * events)]
            cohort += [("test", name, outcome, events + others, events)]
    gaps = {"HIFM": 1.0, "Penalised regression": 0.5, "Gradient boosting": 1.5}
    predictions = {
        model: expit(gap * (gap * (outcomes.fillna(0) - 0.5) + rng.normal(size=outcomes.shape)) - 1.5)
        for model, gap in gaps.items()
    }
    patients = np.arange(len(population)) // rows_per_patient
    evaluation = evaluate(
        outcomes, predictions, populations=population, patients=patients, seed=seed, n_resamples=n_resamples
    )
    return pd.DataFrame(cohort, columns=["split", "population", "outcome", "rows", "events"]), evaluation


def _content(cohort, evaluation, *, predictors=("age", "bmi", "asa=3"), n_active=2, **changes):
    rng = np.random.default_rng(0)
    populations, factors = cohort["population"].unique(), [f"factor_{i}" for i in range(1, 16)]

    def grid(**levels):
        return pd.MultiIndex.from_product(levels.values(), names=levels).to_frame(index=False)

    def with_intervals(table):
        estimate = rng.normal(size=len(table)) / 2
        return table.assign(estimate=estimate, low=estimate - 0.2, high=estimate + 0.2)

    weights = grid(population=populations, factor=factors)
    rank = np.tile(np.arange(len(factors)), len(populations))
    coefficients = grid(population=populations, outcome=cohort["outcome"].unique(), predictor=predictors)
    fields = {
        "title": "A study",
        "coefficients": with_intervals(coefficients).assign(scale="log-odds per SD"),
        "loadings": with_intervals(grid(population=populations, factor=factors, column=predictors)),
        "factors": weights.assign(weight=0.7**rank, variance_explained=0.2 * 0.6**rank, active=rank < n_active),
        "diagnostics": pd.DataFrame({"quantity": ["log density", "risk"], "r_hat": [1.004, np.nan], "ess": [812, 90]}),
        "verdict": "The chains agree.",
        "notes": [],
        "leaks": [],
        "settings": {"seed": "0"},
    }
    return ReportContent(cohort=cohort, evaluation=evaluation, **(fields | changes))


@pytest.fixture(scope="session")
def make_study():
    return _study


@pytest.fixture(scope="session")
def make_content():
    return _content
