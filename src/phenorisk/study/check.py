"""One pass over a study's data: every problem in it, and if there is none, the split cohort that a run fits."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pandas as pd

from phenorisk.errors import SMALL_COUNT, InputError
from phenorisk.evaluation import Leak, find_leaks, split_by_patient
from phenorisk.models.hifm.estimator import HIFM
from phenorisk.study.columns import find_columns
from phenorisk.study.findings import Findings, count_rows
from phenorisk.study.populations import ALL, OTHER, TARGET, parse_target, populations_by_column, populations_by_target
from phenorisk.study.settings import locate_data
from phenorisk.study.study_file import Study
from phenorisk.tables import Encoded, Kind, Schema, guess_kind, read_table, to_labels, to_numbers

MIN_TRAINING_PATIENTS = 30
_MOST_NAMES = 10
_FEW_VALUES = 5


@dataclass(frozen=True)
class Cohort:
    """A study's rows, checked and split. `train` and `test` are positions; the encoding is learned on `train`."""

    table: pd.DataFrame
    outcomes: pd.DataFrame
    populations: pd.Series
    patients: np.ndarray
    train: np.ndarray
    test: np.ndarray
    encoded_train: Encoded
    encoded_test: Encoded
    leaks: list[Leak]


def describe_leaks(leaks: list[Leak]) -> list[str]:
    return [
        f"Possible leak: {leak.predictor!r} for the outcome {leak.outcome!r}. {leak.reason} "
        "Unless it is known before the outcome, move it to [left_out]."
        for leak in leaks
    ]


def build_cohort(study: Study, path: Path) -> tuple[Findings, Cohort | None]:
    """Each check runs on whatever passed the ones before it, so that one mistake does not hide the rest."""
    findings = Findings(locate_data(study.table.path, path.parent), study.conflicts())
    try:
        HIFM(**study.model.chosen()).check_settings()
    except InputError as error:
        findings.errors.append(f"Under [model] in {path}: {error}")
    table = _name_columns(read_table(findings.source), study, findings)
    patients = _identify_patients(table, study, findings)
    populations = _assign_populations(table, study, findings)
    outcomes = _read_outcomes(table, study, findings)
    predictors = table[_usable_predictors(table, study, findings)]
    if not study.outcomes:
        findings.errors.append(f'{path} names no outcome. Under [outcomes], add a line such as died = "binary".')
    if outcomes.columns.empty:
        return findings, None
    with findings.collecting():
        binary = [name for name in outcomes if study.outcomes[name] == "binary"]
        strata = outcomes.groupby([populations, *(outcomes[name].eq(1) for name in binary)]).ngroup()
        train, test = split_by_patient(patients, strata.to_numpy(), study.split.test_share, study.seed)
        if not _has_enough_patients(patients, train, test, findings):
            return findings, None
        _check_populations(populations, train, findings)
        for name in outcomes:
            _check_events(outcomes[name], name in binary, train, test, findings)
        schema = Schema.learn(predictors.iloc[train], kinds=study.predictors)
        encoded_train, encoded_test = (schema.encode(predictors.iloc[rows]) for rows in (train, test))
        findings.warnings += schema.notes
        if not schema.columns:
            findings.errors.append(f"No usable predictor is left. List some under [predictors] in {path}.")
            return findings, None
        leaks = find_leaks(encoded_train, schema, outcomes.iloc[train].reset_index(drop=True))
        return findings, Cohort(table, outcomes, populations, patients, train, test, encoded_train, encoded_test, leaks)
    return findings, None


def _name_columns(table: pd.DataFrame, study: Study, findings: Findings) -> pd.DataFrame:
    """The table with its columns spelled as the study spells them."""
    names = {spelling: name for name, spelling in find_columns(table, study.used_columns(), findings).items()}
    if unlisted := [name for name in table if name not in names and name not in study.left_out]:
        findings.warnings.append(f"Not listed in the study, so not predictors: {_some(unlisted)}.")
    findings.warnings += [f"{name}: left out ({reason})." for name, reason in study.left_out.items()]
    return table.rename(columns=names)


def _identify_patients(table: pd.DataFrame, study: Study, findings: Findings) -> np.ndarray:
    """A number for each row's patient."""
    rows = np.arange(len(table))
    if study.table.id is None:
        _doubt_one_row_per_patient(table, study, findings)
    elif study.table.id in table:
        with findings.collecting():
            ids = to_labels(table[study.table.id])
            if study.table.one_row_per_patient and ids.dropna().duplicated().any():
                findings.errors.append(f"Ids in {ids.name!r} repeat. Remove one_row_per_patient, or the repeats.")
            if n_missing := int(ids.isna().sum()):
                findings.warnings.append(
                    f"{ids.name}: the id is missing in {count_rows(n_missing)}; each counts as a patient of its own."
                )
            return pd.factorize(np.where(ids.isna(), len(table) + rows, pd.factorize(ids)[0]))[0]
    return rows


def _doubt_one_row_per_patient(table: pd.DataFrame, study: Study, findings: Findings) -> None:
    consequence = "If a patient has several rows, set id under [data], or the held-out results will flatter the model."
    with findings.collecting():
        for name in study.left_out:
            cells = table.get(name)
            if cells is not None and guess_kind(cells) == "id" and to_labels(cells).dropna().duplicated().any():
                findings.warnings.append(f"{name}: looks like an id, and its values repeat. {consequence}")


def _assign_populations(table: pd.DataFrame, study: Study, findings: Findings) -> pd.Series:
    column, text = study.populations.column, study.populations.target
    with findings.collecting():
        if column is not None and column in table:
            return populations_by_column(table[column])
        if text is not None and (target := parse_target(text, table, study.outcomes, findings)):
            populations = populations_by_target(target, table, findings)
            if {TARGET, OTHER} <= set(populations):
                return populations
            which = "Every" if TARGET in set(populations) else "No"
            findings.errors.append(f"{which} row meets the target {text!r}. Correct the condition, or remove it.")
    return pd.Series(ALL, index=table.index)


def _read_outcomes(table: pd.DataFrame, study: Study, findings: Findings) -> pd.DataFrame:
    """The usable outcomes as 0/1 or in their own units, with NaN where unknown."""
    outcomes = pd.DataFrame(index=table.index)
    for name in filter(table.__contains__, study.outcomes):
        with findings.collecting():
            read = _read_binary if study.outcomes[name] == "binary" else _read_continuous
            outcomes[name] = read(table[name], findings)
            if outcomes[name].isna().any():
                findings.warnings.append(f"{name}: where this outcome is missing, it is unknown, not zero.")
    return outcomes


def _read_binary(cells: pd.Series, findings: Findings) -> np.ndarray:
    # Left undeclared, an outcome with several classes gets the error that says how to recode it.
    kinds: dict[str, Kind] = {} if guess_kind(cells) == "categorical" else {cells.name: "binary"}
    schema = Schema.learn(cells.to_frame(), kinds=kinds, outcomes=True)
    findings.warnings += schema.notes
    flags = schema.encode(cells.to_frame()).flags[:, 0]
    return np.where(flags < 0, np.nan, flags)


def _read_continuous(cells: pd.Series, findings: Findings) -> np.ndarray:
    findings.warnings += Schema.learn(cells.to_frame(), kinds={cells.name: "continuous"}, outcomes=True).notes
    numbers = to_numbers(cells)
    values = set(numbers[~np.isnan(numbers)].tolist())
    if values == {0, 1}:
        findings.errors.append(f'The outcome {cells.name!r} holds only 0 and 1. Declare it "binary".')
    elif len(values) <= _FEW_VALUES:
        findings.warnings.append(
            f"{cells.name}: modelled as a continuous outcome, though it has only {len(values)} values. If it is an "
            'event with a code such as 9 for unknown, empty those cells and declare it "binary".'
        )
    return numbers


def _usable_predictors(table: pd.DataFrame, study: Study, findings: Findings) -> list[str]:
    """Those whose every cell can be read, held-out rows included. Nothing learned here is kept."""
    usable, gaps = [], []
    for name in filter(table.__contains__, study.predictors):
        with findings.collecting():
            Schema.learn(table[[name]], kinds=study.predictors)
            usable.append(name)
            if guess_kind(table[name]) == "id":
                findings.warnings.append(f"{name}: looks like an id, but is a predictor. Move it to [left_out] if so.")
            if n_missing := int(to_labels(table[name]).isna().sum()):
                gaps.append(f"{name} ({count_rows(n_missing)})")
    if gaps:
        findings.warnings.append(f"Missing values are modelled as unknown, and no row is dropped: {', '.join(gaps)}.")
    return [name for name in usable if name not in study.outcomes]


def _has_enough_patients(patients: np.ndarray, train: np.ndarray, test: np.ndarray, findings: Findings) -> bool:
    n_train, n_test = (len(np.unique(patients[rows])) for rows in (train, test))
    enough = n_train >= MIN_TRAINING_PATIENTS and n_test > SMALL_COUNT
    if not enough:
        findings.errors.append(
            f"Too little data to {'fit' if n_train < MIN_TRAINING_PATIENTS else 'evaluate'}: a study needs at least "
            f"{MIN_TRAINING_PATIENTS} patients to train on and more than {SMALL_COUNT} to hold out. "
            "Add patients, or change test_share."
        )
    return enough


def _check_populations(populations: pd.Series, train: np.ndarray, findings: Findings) -> None:
    sizes = populations.iloc[train].value_counts().reindex(sorted(set(populations)), fill_value=0)
    if small := sizes.index[sizes <= SMALL_COUNT].tolist():
        findings.errors.append(
            f"Too little data to fit the population {_some(small)}: each needs more than {SMALL_COUNT} training rows. "
            "Merge it with another, or widen the target."
        )


def _check_events(outcome: pd.Series, binary: bool, train: np.ndarray, test: np.ndarray, findings: Findings) -> None:
    def is_scarce(values: pd.Series) -> bool:
        return bool((min((values == 1).sum(), (values == 0).sum()) if binary else values.count()) <= SMALL_COUNT)

    need = f"more than {SMALL_COUNT} " + ("with the event and as many without" if binary else "where it is known")
    if is_scarce(outcome.iloc[train]):
        findings.errors.append(
            f"Too little data to fit the outcome {outcome.name!r}: among the training rows it needs {need}. "
            "Add patients, or choose a commoner outcome."
        )
    elif is_scarce(outcome.iloc[test]):
        findings.warnings.append(
            f"Too little data to evaluate the outcome {outcome.name!r}: among the held-out rows it needs {need}. "
            "It is fitted, but its results are hidden. Add patients, or raise test_share."
        )


def describe_eventless(study: Study, cohort: Cohort) -> list[str]:
    """A run leaves this warning to the fitted model."""
    binary = [name for name in cohort.outcomes if study.outcomes[name] == "binary"]
    events = cohort.outcomes[binary].iloc[cohort.train].groupby(cohort.populations).sum()
    return [
        f"{name}: no events among the training rows of the population {_some(eventless)}, so risks there rest on the "
        "other populations and the prior."
        for name in binary
        if (eventless := events.index[events[name] == 0].tolist())
    ]


def _some(names: list[str]) -> str:
    more = f" and {len(names) - _MOST_NAMES:,} more" if len(names) > _MOST_NAMES else ""
    return ", ".join(map(repr, names[:_MOST_NAMES])) + more
