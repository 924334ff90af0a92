"""An extract as a cohort: every problem in one pass, and if none is an error, a row for each decision."""

from collections import Counter
from dataclasses import dataclass, replace

import numpy as np
import pandas as pd

from phenorisk.cohort import outcomes
from phenorisk.cohort.code_maps import Groups
from phenorisk.cohort.codes import plain_unit
from phenorisk.cohort.description import DECISIONS, Extract, Source
from phenorisk.cohort.engine import Engine
from phenorisk.cohort.events import CodedRows, read_events, read_planned_codes, report_duplicates
from phenorisk.cohort.features import Found, Grouping, find_groups, group_codes, match_codes
from phenorisk.cohort.rows import Flow, carried_columns, fetch_rows
from phenorisk.cohort.sources import Selected
from phenorisk.cohort.timeline import Timeline, add_deaths, id_reading, read_decision_rows, read_lives, read_patients
from phenorisk.cohort.vocabulary import as_columns, count_groups, named_groups
from phenorisk.errors import InputError, count_rows, some_names
from phenorisk.tables.dates import from_seconds
from phenorisk.tables.expression import Condition
from phenorisk.tables.findings import Findings
from phenorisk.tables.frames import find_column, loose


@dataclass(frozen=True)
class Built:
    """`table` has the ids, age, carried columns, named features and outcomes. `found` is by feature, for its rows.

    `units` has the unit of each named value.
    """

    table: pd.DataFrame
    times: pd.Series | None
    owners: np.ndarray
    flow: pd.DataFrame
    found: dict[str, Found]
    sources: dict[str, CodedRows]
    dead: np.ndarray
    units: dict[str, str]


def column_names(extract: Extract, maps: dict[str, Groups]) -> list[str]:
    """Those that are known at the decision."""
    ids = ["patient_id", *["decision_id"] * bool(extract.decisions.id or extract.patients.person)]
    features = [column for name, feature in extract.features.items() for column in named_groups(name, feature, maps)]
    return [*ids, *["age"] * extract.has_age, *extract.patients.columns, *extract.decisions.columns, *features]


def build(
    engine: Engine, extract: Extract, maps: dict[str, Groups], findings: Findings, frozen: bool, quick: bool
) -> Built | None:
    """`frozen` says that a model is being applied, so that the extract may be small and lack many codes."""
    conditions = _conditions(extract, maps, findings)
    tables: list[Source | None] = [extract.patients, extract.decisions, extract.deaths, extract.observation]
    line = Timeline(engine, extract, findings, id_reading(engine, [*filter(None, tables), *extract.events.values()]))
    line, patients = _read_people(line)
    decisions, flow, columns, sources = None, None, {}, {}
    with findings.collecting():
        decisions = read_decision_rows(line)
        if any(feature.source == DECISIONS for feature in extract.features.values()):
            sources[DECISIONS] = read_planned_codes(line, decisions)
        if patients is not None:
            flow = fetch_rows(line, decisions, patients)
            columns = carried_columns(extract, flow.rows)
    for name, source in extract.events.items():
        with findings.collecting():
            sources[name] = read_events(line, source)
            if not quick:
                report_duplicates(line, name, sources[name])
    groupings = _group(line, sources, maps, frozen)
    if findings.errors or decisions is None or flow is None:
        return None

    numbered = engine.keep(
        f"SELECT DISTINCT n, patient, decided, begins, {line.day_of('decided')} AS decided_day, "
        f"{line.day_of('begins')} AS begins_day FROM {decisions.relation} AS d WHERE decided IS NOT NULL"
    )
    found = _find_features(line, numbered, sources, groupings, flow.rows["n"].to_numpy())
    table = pd.DataFrame(columns | _named_columns(extract, maps, found, len(flow.rows)))
    flow.rows["position"] = np.arange(len(table))
    _apply_criteria(line, flow, table, conditions)
    if flow.rows.empty:
        emptied = flow.table().query("decisions == 0")["criterion"].iloc[0]
        raise InputError(f"No decision in {extract.decisions.file} is left after: {emptied}. Check that criterion.")
    if len(flow.rows) < len(table):
        found = {name: _restrict(entries, flow.rows["position"].to_numpy()) for name, entries in found.items()}
        table = table.loc[flow.rows.index]
    table = pd.concat([table, _label(line, numbered, flow.rows, sources, groupings)], axis="columns")
    times = from_seconds(flow.rows["decided"]).reset_index(drop=True) if extract.dates == "real" else None
    owners, dead = flow.rows["owner"].to_numpy(), flow.rows["death"].notna().to_numpy()
    return Built(
        table.reset_index(drop=True), times, owners, flow.table(), found, sources, dead, _units(extract, groupings)
    )


def _conditions(extract: Extract, maps: dict[str, Groups], findings: Findings) -> dict[str, Condition]:
    names, conditions = column_names(extract, maps), {}
    uses = Counter(map(loose, [*names, *extract.outcomes]))
    if twice := [name for name in dict.fromkeys([*names, *extract.outcomes]) if uses[loose(name)] > 1]:
        findings.errors.append(f"Two columns, features or outcomes are named {some_names(twice)}. Rename one of each.")
    for criterion, text in extract.eligible.items():
        with findings.collecting(f"Under [extract.eligible], {criterion!r}: "):
            conditions[criterion] = Condition.parse(text)
            for column in conditions[criterion].columns:
                if loose(column) in map(loose, extract.outcomes):
                    raise InputError(f"{column!r} is an outcome, which is not known at the decision. Remove it.")
                find_column(names, column)
    return conditions


def _read_people(line: Timeline) -> tuple[Timeline, Selected | None]:
    patients = None
    with line.findings.collecting():
        patients = read_patients(line)
        line = replace(line, lives=read_lives(line, patients))
    if line.extract.deaths is not None:
        with line.findings.collecting():
            lives = add_deaths(line)
            line = replace(line, lives=line.lives and lives)
    return line, patients


def _group(line: Timeline, sources: dict[str, CodedRows], maps: dict[str, Groups], frozen: bool) -> dict[str, Grouping]:
    groupings = {}
    for name, feature in line.extract.features.items():
        if feature.source in sources:
            with line.findings.collecting(f"{name}: "):
                groupings[name] = group_codes(line, name, feature, sources[feature.source], maps, frozen)
    for name, outcome in line.extract.outcomes.items():
        if outcome.source in sources and outcome.codes:
            with line.findings.collecting(f"{name}: "):
                groupings[f"outcome {name}"] = match_codes(line, name, outcome.codes, sources[outcome.source])
    return groupings


def _units(extract: Extract, groupings: dict[str, Grouping]) -> dict[str, str]:
    units: dict[str, str] = {}
    for name, feature in extract.features.items():
        table, named = groupings[name].table, feature.codes or feature.groups != "codes"
        if feature.take == "latest" and named and "unit" in table:
            pairs = zip(table["slot"], table["unit"].map(plain_unit), strict=True)
            units |= {groupings[name].groups[slot]: unit for slot, unit in pairs if unit}
    return units


def _find_features(
    line: Timeline, decisions: str, sources: dict[str, CodedRows], groupings: dict[str, Grouping], numbers: np.ndarray
) -> dict[str, Found]:
    """Flags and a count of the same groups share one query."""
    found, asked = {}, dict[str, Found]()
    for name, feature in line.extract.features.items():
        question = repr(
            (feature.source, feature.take == "latest", line.extract.days_of(feature), feature.active)
            + ((name,) if feature.codes or feature.source == DECISIONS else (feature.groups, feature.prefix))
        )
        if question not in asked:
            entries = find_groups(line, decisions, feature, sources[feature.source], groupings[name])
            asked[question] = _restrict(entries, numbers)
        found[name] = asked[question]
    return found


def _restrict(found: Found, kept: np.ndarray) -> Found:
    """Only the entries of the rows `kept`, which are numbered anew in that order."""
    position = np.full(max(found.rows.max(initial=0), kept.max(initial=0)) + 1, -1, dtype=np.int32)
    position[kept] = np.arange(len(kept))
    rows = position[found.rows]
    return replace(found, rows=rows).where(rows >= 0)


def _named_columns(extract: Extract, maps: dict[str, Groups], found: dict[str, Found], n_rows: int) -> dict:
    columns: dict[str, np.ndarray] = {}
    for name, feature in extract.features.items():
        if feature.take == "count":
            columns[name] = count_groups(feature, found[name], n_rows)
        elif groups := named_groups(name, feature, maps):
            columns |= as_columns(found[name], {group: group for group in groups}, n_rows)
    return columns


def _apply_criteria(line: Timeline, flow: Flow, table: pd.DataFrame, conditions: dict[str, Condition]) -> None:
    for criterion, condition in conditions.items():
        meets = condition.evaluate(table).loc[flow.rows.index]
        if n_unknown := int(meets.isna().sum()):
            line.findings.warnings.append(
                f"{criterion!r} is unknown in {count_rows(n_unknown)}, where a value is missing: they are left out."
            )
        flow.keep(criterion, meets.fillna(False).astype(bool), always=True)
    if line.extract.decisions.keep == "first":
        in_order = flow.rows if line.extract.dates == "minutes" else flow.rows.sort_values("decided", kind="stable")
        flow.keep("Each patient's first", ~in_order["owner"].duplicated().reindex(flow.rows.index), always=True)


def _label(
    line: Timeline, decisions: str, rows: pd.DataFrame, sources: dict[str, CodedRows], groupings: dict[str, Grouping]
) -> pd.DataFrame:
    labels, ends, observed = pd.DataFrame(index=rows.index), {}, None
    if any(outcome.days is not None for outcome in line.extract.outcomes.values()):
        events = {name: source for name, source in sources.items() if name != DECISIONS}
        ends, observed = outcomes.records_ends(line, events), outcomes.observation_ends(line, decisions)
    for j, (name, outcome) in enumerate(line.extract.outcomes.items()):
        if outcome.column:
            labels[name] = outcomes.from_column(outcome, rows[f"outcome_{j}"])
            continue
        if outcome.source and not sources[outcome.source].cells["n_rows"].sum():
            line.findings.warnings.append(f"{name} is unknown, not zero, because {outcome.source} has no rows.")
            labels[name] = np.nan
            continue
        seen = None
        if outcome.source:
            grouping = groupings.get(f"outcome {name}")
            seen = outcomes.find_events(line, decisions, outcome, sources[outcome.source], grouping)
        labels[name] = outcomes.label(line, name, outcome, rows, seen, ends[outcome.source], observed)
    return labels
