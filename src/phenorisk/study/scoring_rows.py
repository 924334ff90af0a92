"""New rows for a saved model, from a table or an extract, and the model's risks for them."""

import warnings
from dataclasses import dataclass, field, replace
from datetime import date
from pathlib import Path
from typing import Self

import numpy as np
import pandas as pd

from phenorisk.cohort.warehouse_place import find_place
from phenorisk.errors import InputError, InputWarning
from phenorisk.evaluation.drift import find_drift
from phenorisk.models.hifm.estimator import HIFM
from phenorisk.numerics.runtime import Runtime
from phenorisk.study.columns import find_columns
from phenorisk.study.decisions import Described
from phenorisk.study.populations import ALL, parse_target, populations_by_column, populations_by_target
from phenorisk.study.scoring_model import SavedModel
from phenorisk.tables import Column, read_table, to_labels
from phenorisk.tables.cells import factorize, holds_numbers, level_key
from phenorisk.tables.dates import to_times
from phenorisk.tables.findings import Findings, fingerprint

DECISION_TIME = "decision_time"

Period = tuple[date | None, date | None]
"""The first and last day to keep."""


@dataclass(frozen=True)
class Source:
    """A row for each decision, labelled by its position in the data. `keys` tell one patient's rows apart.

    Only an extract has `lists`, which phenotypes are read from, and `marks`, with the columns unseen and dead.
    """

    table: pd.DataFrame
    times: pd.Series | None
    keys: pd.DataFrame
    flow: pd.DataFrame
    described: Described
    marks: pd.DataFrame | None = None
    lists: dict[str, pd.DataFrame] = field(default_factory=dict)

    def take(self, kept: np.ndarray, criterion: str, ids: pd.Series) -> Self:
        """`ids` are those of the rows before."""
        flow = self.flow.copy()
        flow.loc[len(flow)] = criterion, kept.sum(), ids[kept].nunique()
        parts = {name: getattr(self, name) for name in ("table", "times", "keys", "marks")}
        taken = {name: part[kept] for name, part in parts.items() if part is not None}
        return replace(self, flow=flow, lists={name: flags[kept] for name, flags in self.lists.items()}, **taken)


@dataclass(frozen=True)
class Scored:
    """`inputs` are the model's columns, and `risks` what `predict_risk` gave. `patients` is never missing."""

    source: Source
    ids: pd.Series
    patients: pd.Series
    inputs: pd.DataFrame
    populations: pd.Series
    risks: pd.DataFrame
    estimates: pd.DataFrame
    """A risk or mean under each outcome's own name."""

    def drift(self, saved: SavedModel, rows: np.ndarray) -> pd.DataFrame:
        if saved.study.baseline is None or not rows.any():
            return pd.DataFrame(columns=["column", "what", "before", "now", "size", "drifted"])
        tables = self.inputs[rows], self.estimates[rows]
        return find_drift(saved.study.baseline, *tables, saved.model.schema_, self.patients.to_numpy()[rows])


def score_rows(
    saved: SavedModel,
    path: Path,
    period: Period,
    runtime: Runtime | None,
    *,
    with_outcomes: bool = False,
    ends: date | None = None,
) -> tuple[Findings, Scored]:
    """Every mistake in the columns that the model reads is raised at once."""
    model, study = saved.model, saved.study
    is_extract = find_place(path) is not None or path.is_dir()
    if ends is not None and not is_extract:
        raise InputError("ends concerns an extract's folder. In a table, leave unfinished follow-up empty.")
    findings, source = _read_extract(saved, path, with_outcomes, ends) if is_extract else _read_flat(saved, path)
    if any(period):
        source = _within(source, period, saved, findings)
    table, population = source.table, None if study.target else model.population
    wanted = [study.id, *(column.name for column in model.schema_.columns), population]
    spelled = find_columns(table, filter(None, wanted), findings)
    inputs, populations = {}, pd.Series(ALL, table.index)
    for column in (column for column in model.schema_.columns if column.name in spelled):
        with findings.collecting():
            inputs[column.name] = _read_once(column, table[spelled[column.name]], findings)
    with findings.collecting():
        if study.target and (condition := parse_target(study.target, table, (), findings)):
            populations = populations_by_target(condition, table, findings)
        elif population in spelled:
            known = {level_key(name): name for name in model.populations_}
            populations = populations_by_column(table[spelled[population]])
            populations = populations.map({name: known.get(level_key(name), name) for name in populations.unique()})
    findings.raise_errors()

    frame = pd.DataFrame(inputs | ({model.population: populations} if model.population else {}), table.index)
    with findings.collecting(), warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always", InputWarning)
        risks = model.predict_risk(frame, runtime=runtime)
    findings.raise_errors()
    findings.warnings += dict.fromkeys(str(warning.message) for warning in caught)
    ids = table[spelled[study.id]].rename(study.id) if study.id else (table.index.to_series() + 1).rename("row")
    estimates = without_intervals(risks, model)
    return findings, Scored(source, ids, _patients(table, saved), frame, populations, risks, estimates)


def without_intervals(risks: pd.DataFrame, model: HIFM) -> pd.DataFrame:
    """`predict_risk`'s estimates, each under its outcome's name."""
    return risks.iloc[:, ::3].set_axis(list(model.outcomes_), axis="columns")


def _read_once(column: Column, cells: pd.Series, findings: Findings) -> pd.Series:
    """Text as numbers or categories, which the several passes that follow read quickly."""
    if holds_numbers(cells.dtype):
        return cells
    codes, labels = factorize(cells.array, column.name)
    values, note = column.encode_labels(labels)
    if column.kind == "continuous":
        findings.warnings += [note] if note else []
        return pd.Series(values[codes], cells.index, name=column.name)
    return pd.Series(pd.Categorical(labels).take(codes), cells.index, name=column.name)


def _patients(table: pd.DataFrame, saved: SavedModel) -> pd.Series:
    """A row with no id counts as a patient of its own. No label is padded, so these cannot meet a real id."""
    found = find_columns(table, filter(None, [saved.study.id]), Findings(saved.path))
    ids = to_labels(table[found.popitem()[1]]) if found else pd.Series(None, table.index, "str")
    return ids.fillna(" " + table.index[ids.isna()].to_series().astype("str"))


def _read_flat(saved: SavedModel, path: Path) -> tuple[Findings, Source]:
    table, findings, times = read_table(path), Findings(path), None
    time = DECISION_TIME if saved.study.extract else saved.study.time  # as `write_cohort` names it
    keys = table[list(find_columns(table, filter(None, [time]), Findings(path)).values())]
    if saved.study.extract:
        findings.warnings.append(
            "The model was fitted on an extract, and a table may pool rare codes otherwise than it did. For the exact "
            "predictors, give the extract's folder."
        )
    if not keys.columns.empty:
        try:
            times = to_times(keys.iloc[:, 0], saved.study.date_order)
        except InputError as error:
            findings.warnings.append(f"The rows count as undated. {error}")
    flow = pd.DataFrame(
        {"criterion": ["Rows in the table"], "decisions": len(table), "patients": _patients(table, saved).nunique()}
    )
    return findings, Source(table, times, keys, flow, Described({path.name: fingerprint(path)}))


def _read_extract(saved: SavedModel, path: Path, with_outcomes: bool, ends: date | None) -> tuple[Findings, Source]:
    from phenorisk.study.extract import decisions_from  # so that a flat table never loads the cohort's code

    if saved.study.extract is None:
        raise InputError(f"{path} is a folder or a warehouse, but {saved.path} was fitted on a table. Name a file.")
    findings, decisions = decisions_from(saved.study.extract, path, with_outcomes, ends)
    findings.raise_errors()
    assert decisions is not None
    predictors, times, flow = decisions.learn(np.arange(0)), decisions.times, decisions.flow
    table = pd.DataFrame(dict(decisions.table.items()) | dict(predictors.table.items()), copy=False)
    keys = table.filter(["decision_id"]).assign(**{} if times is None else {DECISION_TIME: times})
    findings.warnings += predictors.notes
    marks = pd.DataFrame({"unseen": predictors.unseen, "dead": decisions.dead}, table.index)
    return findings, Source(table, times, keys, flow, decisions.described, marks, predictors.lists)


def require_times(source: Source, saved: SavedModel, findings: Findings, purpose: str) -> pd.Series:
    if source.times is None or source.times.isna().any():
        where = f"the column {saved.study.time!r}" if saved.study.time else "a study with real dates, or time in [data]"
        undated = "".join(f" {warning}" for warning in findings.warnings if "undated" in warning)
        raise InputError(f"{purpose} needs a date in every row of {findings.source}, from {where}.{undated}")
    return source.times


def _within(source: Source, period: Period, saved: SavedModel, findings: Findings) -> Source:
    days = require_times(source, saved, findings, "Choosing rows by date").dt.normalize()
    kept = days.between(pd.Timestamp(period[0] or days.min()), pd.Timestamp(period[1] or days.max())).to_numpy()
    words = " and ".join(f"on or {side} {day}" for side, day in zip(("after", "before"), period, strict=True) if day)
    if not kept.any():
        span = f"{days.min():%Y-%m-%d} to {days.max():%Y-%m-%d}"
        raise InputError(f"No row of {findings.source} is dated {words}. They run from {span}.")
    return source.take(kept, f"Dated {words}", _patients(source.table, saved))
