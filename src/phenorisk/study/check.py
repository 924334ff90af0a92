"""One pass over a study's data: every problem in it, and if there is none, the split cohort that a run fits."""

from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pandas as pd

from phenorisk.errors import FEWER_CELLS, InputError, count_rows, require_at_most, some_names
from phenorisk.evaluation import Leak, find_leaks
from phenorisk.models.hifm.estimator import HIFM
from phenorisk.models.hifm.inputs import require_size
from phenorisk.study.decisions import Described, Predictors, read_decisions
from phenorisk.study.populations import (
    ALL,
    OTHER,
    TARGET,
    parse_target,
    populations_by_column,
    populations_by_target,
    read_groups,
)
from phenorisk.study.referral import Candidates, already_referred, read_candidates
from phenorisk.study.splitting import Partition, check_sizes, partition
from phenorisk.study.study_file import Study
from phenorisk.tables import Kind, Schema, guess_kind, to_labels, to_numbers
from phenorisk.tables.findings import Findings

MAX_CELLS = 500_000_000
"""Of training rows by encoded columns. The rivals hold several dense copies."""
_FEW_VALUES = 5


@dataclass(frozen=True)
class Cohort:
    """A study's rows, checked and split. Each table has every decision, those that `split` leaves out included.

    `study` reads as a flat table's, also for an extract. `predictors` and `leaks` are learned on `train`, and `learn`
    gives another fold's predictors. `groups` has the levels of each group to audit. `flow` has the columns criterion,
    decisions and patients: what is left after each. `times` are absent unless they are real dates.
    """

    study: Study
    table: pd.DataFrame
    outcomes: pd.DataFrame
    populations: pd.Series
    groups: pd.DataFrame
    patients: np.ndarray
    times: pd.Series | None
    split: Partition
    predictors: Predictors
    learn: Callable[[np.ndarray], Predictors]
    candidates: Candidates | None
    flow: pd.DataFrame
    described: Described
    leaks: list[Leak]

    @property
    def train(self) -> np.ndarray:
        """The positions of the rows that every saved model learns from."""
        return self.split.folds[0][0]

    @property
    def test(self) -> np.ndarray:
        """The rows held out from those models. Cross-validation evaluates more: see `split.evaluated`."""
        return self.split.folds[0][1]


def describe_leaks(leaks: list[Leak]) -> list[str]:
    return [
        f"Possible leak: {leak.predictor!r} for the outcome {leak.outcome!r}. {leak.reason} "
        "Unless it is known before the outcome, move it to [left_out]."
        for leak in leaks
    ]


def build_cohort(study: Study, path: Path) -> tuple[Findings, Cohort | None]:
    """Each check runs on whatever passed the ones before it, so that one mistake does not hide the rest."""
    findings, decisions = read_decisions(study, path)
    with findings.collecting(f"Under [model] in {path}: "):
        HIFM(**study.model.chosen()).check_settings()
    if decisions is None:
        return findings, None
    study, table, times = decisions.study, decisions.table, decisions.times
    patients = _identify_patients(table, study, findings)
    populations = _assign_populations(table, study, findings)
    groups = read_groups(study.audit.groups, table, findings)
    outcomes = _read_outcomes(table, study, findings)
    treated = already_referred(study.referral, table, study.outcomes, findings)
    candidates = read_candidates(study.referral, table, study.outcomes, populations, patients, times, findings)
    unreadable = _check_predictors(table, study, findings)
    if not study.outcomes:
        findings.errors.append(f'{path} names no outcome. Under [outcomes], add a line such as died = "binary".')
    if outcomes.columns.empty:
        return findings, None
    with findings.collecting():
        require_size(n_outcomes=outcomes.shape[1], n_populations=populations.nunique())
        binary = [name for name in outcomes if study.outcomes[name] == "binary"]
        strata = outcomes.groupby([populations, *(outcomes[name].eq(1) for name in binary)]).ngroup().to_numpy()
        split = partition(study.split, np.flatnonzero(~treated), patients, strata, times, study.seed, findings)
        check_sizes(split, outcomes, binary, populations, findings)
        train, test = split.folds[0]
        predictors = decisions.learn(train)
        inputs = predictors.table.drop(columns=unreadable, errors="ignore")
        schema = Schema.learn(inputs.iloc[train], kinds=predictors.kinds)
        require_size(schema.width)
        require_at_most(len(train) * schema.width, MAX_CELLS, "training cells", "a study", FEWER_CELLS)
        schema.encode(inputs.iloc[test])  # a bad cell stops the run before any fit
        findings.warnings += [*predictors.notes, *schema.notes]
        if not schema.columns:
            raise InputError(f"No usable predictor is left. List some under [predictors] in {path}.")
        dated = predictors.kinds.keys() - study.predictors.keys()  # an extract's features
        leaks = find_leaks(
            schema.encode(inputs.iloc[train]), schema, outcomes.iloc[train].reset_index(drop=True), dated
        )
        return findings, Cohort(
            *(study, table, outcomes, populations, groups, patients, times, split, predictors, decisions.learn),
            candidates=candidates,
            flow=_extend_flow(decisions.flow, study, treated, split, patients),
            described=decisions.described,
            leaks=leaks,
        )
    return findings, None


def _extend_flow(
    flow: pd.DataFrame, study: Study, treated: np.ndarray, split: Partition, patients: np.ndarray
) -> pd.DataFrame:
    steps = {}
    if study.referral is not None and study.referral.already_referred is not None:
        steps["Not already referred to the clinic"] = np.flatnonzero(~treated)
    if len(used := np.concatenate(split.folds[0])) < (~treated).sum():
        steps["Not a training patient's return in the test period"] = used
    added = [(criterion, len(rows), len(np.unique(patients[rows]))) for criterion, rows in steps.items()]
    return pd.DataFrame([*flow.itertuples(index=False, name=None), *added], columns=flow.columns)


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
            explained = study.extract is not None and study.extract.outcomes[name].column is None
            if outcomes[name].isna().any() and not explained:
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


def _check_predictors(table: pd.DataFrame, study: Study, findings: Findings) -> list[str]:
    """The listed predictors that cannot be used, going by held-out rows too. Nothing learned here is kept."""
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
    return [name for name in study.predictors if name not in usable or name in study.outcomes]


def describe_eventless(cohort: Cohort) -> list[str]:
    """A run leaves this warning to the fitted model."""
    binary = [name for name in cohort.outcomes if cohort.study.outcomes[name] == "binary"]
    events = cohort.outcomes[binary].iloc[cohort.train].groupby(cohort.populations).sum()
    return [
        f"{name}: no events among the training rows of the population {some_names(eventless)}, so risks there rest "
        "on the other populations and the prior."
        for name in binary
        if (eventless := events.index[events[name] == 0].tolist())
    ]
