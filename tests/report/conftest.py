import numpy as np
import pandas as pd
import pytest
from scipy.special import expit

from phenorisk.evaluation import evaluate
from phenorisk.report import ReportContent


def _study(cells, *, seed=0, rows_per_patient=1, n_resamples=20, **changes):
    """Content with exactly {outcome: {population: (events, non-events)}} held-out patients."""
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
    cohort = pd.DataFrame(cohort, columns=["split", "population", "outcome", "rows", "events"])
    return ReportContent(**{"title": "A study", "design": "patient"} | changes, cohort=cohort, evaluation=evaluation)


@pytest.fixture(scope="session")
def make_study():
    return _study
