"""A simulated surgical hospital whose true risks are known.

Four hidden phenotypes give rise to each patient's comorbidities, laboratory values, operations and outcomes.
From the age of 75, frailty counts for more and cardiometabolic disease for less, so one pooled model fits
the old badly. The figures are plausible, not estimates from any real hospital.
"""

from dataclasses import dataclass

import numpy as np
import pandas as pd
from scipy.special import expit

from phenorisk.errors import InputError

TARGET_AGE = 75
OUTCOMES = ("complication_30d", "readmission_30d", "death_90d")

# Every tuple of four weights below follows this order.
_PHENOTYPES = ("cardiometabolic", "frail", "respiratory", "malignant")
_AGE_CORRELATION = np.array([0.35, 0.55, 0.15, 0.1])

# Probit threshold, and weights.
_COMORBIDITIES = {
    "hypertension": (0.1, (1.0, 0.1, 0.0, 0.0)),
    "diabetes": (1.3, (1.1, 0.0, 0.0, 0.0)),
    "coronary_disease": (1.6, (1.0, 0.0, 0.2, 0.0)),
    "heart_failure": (2.1, (0.9, 0.3, 0.2, 0.0)),
    "kidney_disease": (1.8, (0.9, 0.3, 0.0, 0.0)),
    "dementia": (2.5, (0.0, 1.2, 0.0, 0.0)),
    "recent_fall": (1.7, (0.0, 1.1, 0.0, 0.0)),
    "needs_daily_help": (1.9, (0.1, 1.4, 0.1, 0.0)),
    "copd": (1.9, (0.0, 0.0, 1.3, 0.0)),
    "smoker": (1.2, (0.0, -0.2, 0.9, 0.1)),
    "home_oxygen": (2.8, (0.1, 0.1, 1.1, 0.0)),
    "active_cancer": (1.5, (0.0, 0.0, 0.1, 1.5)),
    "chemotherapy": (2.3, (0.0, -0.1, 0.0, 1.2)),
    "weight_loss": (1.9, (0.0, 0.5, 0.0, 0.8)),
}
# Median, spread on the log scale, decimals, share not measured, and weights.
_MEASUREMENTS = {
    "bmi": (27.5, 0.16, 1, 0.04, (0.7, -0.5, 0.0, -0.3)),
    "albumin": (3.9, 0.08, 1, 0.35, (0.0, -0.7, 0.0, -0.6)),
    "haemoglobin": (13.2, 0.09, 1, 0.10, (-0.2, -0.5, 0.2, -0.7)),
    "creatinine": (0.95, 0.22, 2, 0.12, (0.9, 0.1, 0.0, 0.0)),
    "hba1c": (5.8, 0.10, 1, 0.55, (1.0, 0.0, 0.0, 0.0)),
    "bicarbonate": (25.0, 0.08, 0, 0.20, (-0.2, 0.0, 0.7, 0.0)),
}
# Severity in log-odds, log popularity, and weights.
_PROCEDURES = {
    "hernia repair": (-0.9, 1.0, (0.0, -0.2, 0.0, -0.2)),
    "cholecystectomy": (-0.5, 0.8, (0.2, -0.2, 0.0, -0.2)),
    "joint replacement": (-0.3, 1.0, (0.2, 0.2, -0.1, -0.3)),
    "spinal fusion": (0.1, 0.2, (0.0, 0.0, 0.1, -0.1)),
    "hip fracture repair": (0.4, -0.8, (0.0, 1.1, 0.0, 0.0)),
    "vascular bypass": (0.6, -0.6, (0.9, 0.0, 0.4, 0.0)),
    "lung resection": (0.6, -1.0, (0.0, -0.2, 0.7, 0.8)),
    "colectomy": (0.8, 0.1, (0.0, 0.0, 0.0, 0.9)),
}
# Intercept, weight of the operation's severity, weights below the target age, and weights from it on.
_RISKS = (
    (-2.2, 1.0, (0.5, 0.1, 0.5, 0.3), (0.1, 0.8, 0.5, 0.2)),
    (-2.4, 0.5, (0.6, 0.1, 0.3, 0.4), (0.2, 0.6, 0.3, 0.3)),
    (-4.3, 0.9, (0.6, 0.2, 0.4, 0.9), (0.2, 1.2, 0.5, 0.6)),
)
_OPERATIONS_PER_PATIENT = 1.25


@dataclass(frozen=True)
class Hospital:
    """One row per operation. `true_risks` holds the probability that each outcome was drawn with."""

    operations: pd.DataFrame
    true_risks: pd.DataFrame


def simulate_hospital(n_operations: int = 6000, *, seed: int = 0) -> Hospital:
    """Simulate three years of operations, in date order. Some patients come back."""
    if n_operations < 1:
        raise InputError(f"n_operations must be at least 1, not {n_operations}.")
    rng = np.random.default_rng(seed)
    patients, traits = _draw_patients(round(n_operations / _OPERATIONS_PER_PATIENT), rng)
    returning = rng.integers(len(patients), size=n_operations - len(patients))
    who = rng.permutation(np.concatenate([np.arange(len(patients)), returning]))
    table, phenotypes = patients.iloc[who].reset_index(drop=True), traits[who]

    days = np.sort(rng.integers(3 * 365, size=n_operations))
    table.insert(1, "surgery_date", (np.datetime64("2021-01-01") + days).astype(str))
    table["age"] += days // 365
    for name, (median, spread, decimals, unmeasured, weights) in _MEASUREMENTS.items():
        values = median * np.exp(spread * (phenotypes @ weights + 0.7 * rng.standard_normal(n_operations)))
        table[name] = np.where(rng.random(n_operations) < unmeasured, np.nan, values.round(decimals))
    table["procedure"], table["emergency"], severity = _draw_operations(phenotypes, rng)

    old = (table["age"] >= TARGET_AGE).to_numpy()
    risks = {}
    for outcome, (intercept, severity_weight, younger, older) in zip(OUTCOMES, _RISKS, strict=True):
        patient_effect = np.where(old, phenotypes @ older, phenotypes @ younger)
        risks[outcome] = expit(intercept + severity_weight * severity + patient_effect)
        table[outcome] = (rng.random(n_operations) < risks[outcome]).astype(int)
    _end_histories_at_death(table)
    return Hospital(table, pd.DataFrame(risks))


def _draw_patients(n_patients: int, rng: np.random.Generator) -> tuple[pd.DataFrame, np.ndarray]:
    """What stays the same over a patient's operations, and their phenotypes (patients, 4)."""
    age = 18 + 80 * rng.beta(3.6, 2.8, n_patients)
    own_part = np.sqrt(1 - _AGE_CORRELATION**2) * rng.standard_normal((n_patients, len(_PHENOTYPES)))
    phenotypes = np.outer((age - 63) / 14.6, _AGE_CORRELATION) + own_part
    patients = pd.DataFrame(
        {
            "patient_id": np.arange(n_patients),
            "age": age.astype(int),
            "sex": rng.choice(["female", "male"], n_patients, p=[0.54, 0.46]),
            "race": rng.choice(["White", "Black", "Asian", "Other"], n_patients, p=[0.64, 0.22, 0.07, 0.07]),
        }
    )
    for name, (threshold, weights) in _COMORBIDITIES.items():
        patients[name] = (phenotypes @ weights + rng.standard_normal(n_patients) > threshold).astype(int)
    return patients, phenotypes


def _draw_operations(phenotypes: np.ndarray, rng: np.random.Generator) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Each operation's procedure, whether it was an emergency, and the log-odds that the two add."""
    severity, popularity, weights = (np.array(part) for part in zip(*_PROCEDURES.values(), strict=True))
    preference = popularity + phenotypes @ weights.T
    chosen = (preference + rng.gumbel(size=preference.shape)).argmax(axis=1)
    emergency = rng.random(len(phenotypes)) < expit(-2.2 + severity[chosen])
    return np.array(list(_PROCEDURES))[chosen], np.where(emergency, "yes", "no"), severity[chosen] + 0.7 * emergency


def _end_histories_at_death(table: pd.DataFrame) -> None:
    """Number the patients, giving an operation that would follow a death to a new one. Its risks stay true."""
    earlier_deaths = table.groupby("patient_id")["death_90d"].cumsum() - table["death_90d"]
    patient, _ = pd.MultiIndex.from_arrays([table["patient_id"], earlier_deaths]).factorize()
    table["patient_id"] = [f"{number + 1:07d}" for number in patient]
