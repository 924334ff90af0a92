"""How a study holds patients out, and whether each side is then large enough."""

from dataclasses import dataclass
from typing import Literal

import numpy as np
import pandas as pd

from phenorisk.errors import SMALL_COUNT, InputError, count_rows, some_names
from phenorisk.evaluation import folds_by_patient, split_by_patient, split_by_time
from phenorisk.study.evaluation_settings import Split
from phenorisk.tables.findings import Findings

MIN_TRAINING_PATIENTS = 30
SMALL_COHORT = 1000
"""With fewer patients than this, a study that does not choose its split is cross-validated."""
N_FOLDS = 5

NO_DATES = (
    "needs each decision's real date, and this study has none. Dates that were shifted for each patient say nothing "
    "of who came first or in the same week. A table names its date column with time, under [data]."
)


@dataclass(frozen=True)
class Partition:
    """`folds` has the positions of each fit's training and test rows. The first fit's model is the one saved.

    `words` say what was evaluated and what is saved, with no count.
    """

    kind: Literal["patient", "time", "cross-validation"]
    folds: list[tuple[np.ndarray, np.ndarray]]
    words: str

    @property
    def evaluated(self) -> np.ndarray:
        """The rows that some fit holds out, in order."""
        return np.sort(np.concatenate([test for _, test in self.folds]))


def partition(
    settings: Split,
    rows: np.ndarray,
    patients: np.ndarray,
    strata: np.ndarray,
    times: pd.Series | None,
    seed: int,
    findings: Findings,
) -> Partition:
    """Split the positions `rows`. The other arrays cover all rows."""
    if settings.by == "time" and times is None:
        findings.errors.append(f'Under [split]: by = "time" {NO_DATES} Or use by = "patient".')
    n_patients, split = len(np.unique(patients[rows])), None
    if n_patients <= MIN_TRAINING_PATIENTS:
        raise _too_few_patients("fit")
    if settings.folds or (n_patients < SMALL_COHORT and not settings.holds_out):
        n_folds = settings.folds or N_FOLDS
        fold = folds_by_patient(patients[rows], strata[rows], n_folds, seed)
        words = (
            f"{n_folds}-fold cross-validation by patient. Each patient's risks come from a model that learned from the "
            f"other folds alone, and the results pool all {n_folds} models. The saved model is the first of them: it "
            f"learned from {1 - 1 / n_folds:.0%} of the patients and was not refitted."
        )
        split = Partition("cross-validation", [(rows[fold != k], rows[fold == k]) for k in range(n_folds)], words)
    elif settings.by != "patient" and times is not None:
        split = _by_time(settings, rows, patients, times, findings)
    if split is None:
        train, test = split_by_patient(patients[rows], strata[rows], settings.test_share, seed)
        words = (
            f"A random {settings.test_share:.0%} of the patients were held out. The saved model is the one evaluated."
        )
        split = Partition("patient", [(rows[train], rows[test])], words)
    if min(len(np.unique(patients[train])) for train, _ in split.folds) < MIN_TRAINING_PATIENTS:
        raise _too_few_patients("fit")
    if len(np.unique(patients[split.evaluated])) <= SMALL_COUNT:
        raise _too_few_patients("evaluate")
    return split


def _by_time(
    settings: Split, rows: np.ndarray, patients: np.ndarray, times: pd.Series, findings: Findings
) -> Partition | None:
    """None where the study did not ask for it, and no day holds out anything like the share."""
    try:
        train, test, day = split_by_time(patients[rows], times.iloc[rows], settings.test_share)
        share = len(np.unique(patients[rows[test]])) / len(np.unique(patients[rows]))
        if not 0.5 <= share / settings.test_share <= 2:
            raise InputError(f"No day has about {settings.test_share:.0%} of the patients first seen on or after it.")
    except InputError as error:
        if settings.by == "time":
            findings.errors.append(f'Under [split]: {error} Change test_share, or use by = "patient".')
        else:
            findings.warnings.append(f"{error} So patients are held out at random, not by time.")
        return None
    if n_aside := len(rows) - len(train) - len(test):
        findings.warnings.append(
            f"The split by time sets aside {count_rows(n_aside)}: training patients' returns in the test period. "
            'To use every row, set by = "patient" under [split].'
        )
    words = (
        f"The models learned from earlier decisions. The newest {share:.0%} of patients, first seen from "
        f"{day:%B %Y} on, were held out. The saved model is the one evaluated."
    )
    return Partition("time", [(rows[train], rows[test])], words)


def _too_few_patients(task: str) -> InputError:
    return InputError(
        f"Too little data to {task}: a study needs at least {MIN_TRAINING_PATIENTS} patients to train on and more than "
        f"{SMALL_COUNT} to hold out. Add patients, or change [split]."
    )


def check_sizes(
    split: Partition, outcomes: pd.DataFrame, binary: list[str], populations: pd.Series, findings: Findings
) -> None:
    trains, otherwise = [train for train, _ in split.folds], ""
    if split.kind == "time":
        otherwise = ' The split is by time: by = "patient", under [split], may also help.'
    sizes = pd.DataFrame([populations.iloc[train].value_counts() for train in trains])
    sizes = sizes.reindex(columns=sorted(set(populations))).fillna(0).min()
    if small := sizes.index[sizes <= SMALL_COUNT].tolist():
        findings.errors.append(
            f"Too little data to fit the population {some_names(small)}: each needs more than {SMALL_COUNT} training "
            f"rows. Merge it with another, or widen the target.{otherwise}"
        )
    for name, outcome in outcomes.items():
        need = f"more than {SMALL_COUNT} " + (
            "with the event and as many without" if name in binary else "where it is known"
        )
        if any(_is_scarce(outcome.iloc[train], name in binary) for train in trains):
            findings.errors.append(
                f"Too little data to fit the outcome {name!r}: among the training rows it needs {need}. "
                f"Add patients, or choose a commoner outcome.{otherwise}"
            )
        elif _is_scarce(outcome.iloc[split.evaluated], name in binary):
            findings.warnings.append(
                f"Too little data to evaluate the outcome {name!r}: among the held-out rows it needs {need}. "
                f"It is fitted, but its results are hidden. Add patients, or set folds = {N_FOLDS} under [split]."
            )


def _is_scarce(values: pd.Series, binary: bool) -> bool:
    return bool((min((values == 1).sum(), (values == 0).sum()) if binary else values.count()) <= SMALL_COUNT)
