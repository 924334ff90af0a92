"""The paper's procedure as one function, whose result shows what its groups are made of."""

import warnings
from dataclasses import dataclass
from typing import Any, Literal

import numpy as np
import pandas as pd
from sklearn.metrics import adjusted_rand_score

from phenorisk.errors import InputError, InputWarning
from phenorisk.models.fusion.estimator import FusedLogistic
from phenorisk.models.fusion.per_patient.path import per_patient_path
from phenorisk.numerics.runtime import threads

MAX_ROWS = 1_000
WARNING = (
    "Per-patient fusion sorts patients by their outcome, even on pure noise. Its groups are not subgroups, and it "
    "cannot assign or predict. To find subgroups, use FusedLogistic."
)


@dataclass(frozen=True)
class PerPatientResult:
    """`rows` has each fitted row's group, its slopes per unit of exposure, and the log-odds that all groups share.

    `agreement` is the adjusted Rand index of the groups with the outcome, and `shuffled_agreement` is the same after
    the outcome is shuffled and everything is run again. Where an exposure has both signs, the groups follow the sign
    of (2y - 1) x instead: `signed_agreement` measures that, for the first exposure.
    """

    n_groups: int
    rows: pd.DataFrame
    path: pd.DataFrame
    agreement: float
    signed_agreement: float
    shuffled_n_groups: int
    shuffled_agreement: float

    def summary(self) -> str:
        return (
            f"Groups: {self.n_groups}. Their agreement with the outcome is {self.agreement:.2f}, and with the outcome "
            f"times the exposure's sign, {self.signed_agreement:.2f}.\nWith the outcome shuffled, groups: "
            f"{self.shuffled_n_groups}. Their agreement with it is {self.shuffled_agreement:.2f}.\n{WARNING}"
        )

    __repr__ = summary


def reproduce_per_patient_fusion(
    X: Any, y: Any, *, exposure: str | list[str], penalty: Literal["mcp", "scad"] = "mcp", random_state: int | None = 0
) -> PerPatientResult:
    """Give each row its own slope, fuse all pairs, and choose by the paper's modified BIC with its sign corrected."""
    if len(X) > MAX_ROWS:
        raise InputError(f"Per-patient fusion joins every pair of rows, and takes at most {MAX_ROWS:,}. Take a sample.")
    data = FusedLogistic(exposure=exposure, penalty=penalty, curves=False).check_data(X, y)
    cohort, chosen = data.cohort, list(data.candidates)
    if exposure is None or not data.used.all() or np.isnan(cohort.values[chosen]).any():
        raise InputError("Per-patient fusion needs a named exposure, and that and the outcome in every row.")
    warnings.warn(WARNING, InputWarning, stacklevel=2)
    columns = [data.layout.schema.columns[j] for j in chosen]
    # As published, the exposure is not centred: each row's slope then also moves its baseline.
    exposures = cohort.values[chosen].T + [column.mean / column.scale for column in columns]
    covariates = cohort.design.basis(cohort.values, chosen)[0].T
    shuffled = np.random.default_rng(random_state).permutation(cohort.outcomes)
    with threads(1):
        paths = [per_patient_path(exposures, covariates, one, penalty == "scad") for one in (cohort.outcomes, shuffled)]
    best, control = (min(path, key=lambda solution: solution.bic) for path in paths)
    slopes = {f"slope_{c.name}": best.slopes[best.labels, a] / c.scale for a, c in enumerate(columns)}
    steps = [(step.strength, len(step.slopes), step.bic, step.converged) for step in paths[0]]
    return PerPatientResult(
        n_groups=len(best.slopes),
        rows=pd.DataFrame({"group": best.labels + 1, **slopes, "shared_log_odds": covariates @ best.shared}),
        path=pd.DataFrame(steps, columns=["strength", "n_groups", "bic", "converged"]),
        agreement=adjusted_rand_score(cohort.outcomes, best.labels),
        signed_agreement=adjusted_rand_score((2 * cohort.outcomes - 1) * exposures[:, 0] > 0, best.labels),
        shuffled_n_groups=len(control.slopes),
        shuffled_agreement=adjusted_rand_score(shuffled, control.labels),
    )
