"""What each decision's look-back holds: the groups of codes present, or their latest values."""

from collections import defaultdict
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Self

import numpy as np
import pandas as pd

from phenorisk.cohort.code_lists import CodeLists
from phenorisk.cohort.code_maps import Groups
from phenorisk.cohort.codes import DIAGNOSIS_SYSTEMS, plain_unit
from phenorisk.cohort.description import DECISIONS, Feature
from phenorisk.cohort.events import CodedRows
from phenorisk.cohort.timeline import Timeline
from phenorisk.errors import InputError, count_rows, some_names
from phenorisk.tables.dates import DAY

OTHER = "other"
_ROWS_THAT_SHOULD_MATCH = 1_000


@dataclass(frozen=True)
class Grouping:
    """`table` has a source's keys and the `slot` of a group, as positions in `groups`."""

    groups: list[str]
    table: pd.DataFrame


@dataclass(frozen=True)
class Found:
    """An entry for each decision and group present, with its latest value if that was asked for."""

    groups: list[str]
    rows: np.ndarray
    slots: np.ndarray
    values: np.ndarray | None

    def where(self, stays: np.ndarray) -> Self:
        if stays.all():
            return self
        values = None if self.values is None else self.values[stays]
        return replace(self, rows=self.rows[stays], slots=self.slots[stays], values=values)

    def without(self, groups: list[str]) -> Self:
        return self.where(~np.isin(self.groups, groups)[self.slots]) if groups else self


def group_codes(
    line: Timeline, name: str, feature: Feature, rows: CodedRows, maps: dict[str, Groups], frozen: bool
) -> Grouping:
    """Also reports the share of codes left unmapped. A small extract that is only being scored may match nothing."""
    lists = {name: feature.codes} if feature.codes else feature.groups
    lists = maps.get(lists, {}) if isinstance(lists, str) else lists
    matcher = CodeLists(lists, rows.source.system)

    def groups_of(code: str) -> list[str]:
        if not lists:
            version, colon, digits = code.rpartition(":") if rows.source.system.startswith("icd") else ("", "", code)
            return [version + colon + digits[: feature.prefix]]
        found = matcher.groups_of(code)
        return [code] if found and feature.codes and feature.take == "count" else found

    members = _members(rows, groups_of)
    n_coded, n_mapped = (int(rows.cells["n_rows"][column.map(bool)].sum()) for column in (rows.cells["codes"], members))
    if lists and n_coded:
        _report_coverage(line, name, feature, rows, n_mapped, n_coded, frozen)
        if not frozen and n_mapped and (feature.codes or isinstance(feature.groups, dict)) and not feature.groups_file:
            _report_unused(line, name, matcher)
    if feature.take == "latest" and "unit" in rows.cells:
        members = _by_unit(line, name, members, rows.cells["unit"].map(plain_unit), bool(lists))
    if feature.source == DECISIONS and feature.take == "flags" and not feature.codes:
        members = members.where(members.map(bool) | ~rows.cells["codes"].map(bool), pd.Series([[OTHER]] * len(members)))
    return _grouping(rows, members, [] if feature.codes and feature.take == "count" else list(lists))


def match_codes(line: Timeline, name: str, entries: list[str], rows: CodedRows) -> Grouping:
    matcher = CodeLists({name: entries}, rows.source.system)
    members = _members(rows, matcher.groups_of)
    _report_unused(line, name, matcher)
    return _grouping(rows, members, [name])


def joined(line: Timeline, rows: CodedRows, grouping: Grouping | None) -> str:
    """The source as `e`, joined to its groups as `g`."""
    if grouping is None:
        return f"{rows.relation} AS e"
    same = " AND ".join(f"g.{key} = e.{key}" for key in rows.keys)
    return f"{rows.relation} AS e JOIN {line.engine.put(grouping.table)} AS g ON {same}"


def looking_back(days: int | None) -> str:
    """Strictly before the decision `d`. Nothing at its very time is known yet."""
    return "e.recorded < d.decided" + ("" if days is None else f" AND e.recorded >= d.decided_day - {days * DAY}")


def find_groups(line: Timeline, decisions: str, feature: Feature, rows: CodedRows, grouping: Grouping) -> Found:
    """`rows` of the result are the decisions' numbers."""
    events = joined(line, rows, grouping)
    slot = "CAST(g.slot AS INTEGER) AS slot"
    if feature.source == DECISIONS:
        query = f"SELECT DISTINCT e.n, {slot} FROM {events}"
    else:
        window = looking_back(line.extract.days_of(feature))
        if feature.active:
            window += " AND (e.until IS NULL OR e.until >= d.decided)"
        events += f" JOIN {decisions} AS d ON d.patient = e.patient WHERE {window}"
        query = f"SELECT DISTINCT d.n, {slot} FROM {events}"
    if feature.take == "latest":
        # Of two values at one time the higher counts, so that the order of rows never does.
        place = "ROW_NUMBER() OVER (PARTITION BY d.n, g.slot ORDER BY e.recorded DESC, e.amount DESC) AS place"
        ranked = f"SELECT d.n, {slot}, e.amount, {place} FROM {events} AND e.amount IS NOT NULL"
        query = f"SELECT n, slot, amount FROM ({ranked}) AS ranked WHERE place = 1"
    found = line.engine.fetch(query)
    values = found["amount"].to_numpy(np.float64) if "amount" in found else None
    return Found(grouping.groups, found["n"].to_numpy(np.int32), found["slot"].to_numpy(np.int32), values)


def _members(rows: CodedRows, groups_of: Callable[[str], list[str]]) -> pd.Series:
    members = [list(dict.fromkeys(group for code in cell for group in groups_of(code))) for cell in rows.cells["codes"]]
    return pd.Series(members, index=rows.cells.index, dtype=object)


def _grouping(rows: CodedRows, members: pd.Series, listed: list[str]) -> Grouping:
    members = members.explode().dropna()
    groups = list(dict.fromkeys([*listed, *sorted(set(members))]))
    slots = pd.Index(groups, dtype=object).get_indexer(members)
    return Grouping(groups, rows.cells.loc[members.index, rows.keys].assign(slot=slots).reset_index(drop=True))


def _by_unit(line: Timeline, name: str, members: pd.Series, units: pd.Series, listed: bool) -> pd.Series:
    """A test in another unit is another predictor. Where the user names the predictor, units must not mix."""
    if not listed:
        named = [[f"{g} ({unit})" if unit else g for g in groups] for groups, unit in zip(members, units, strict=True)]
        return pd.Series(named, index=members.index, dtype=object)
    seen = defaultdict(set)
    for groups, unit in zip(members, units, strict=True):
        for group in groups if unit else ():
            seen[group].add(unit)
    line.findings.errors += [
        f"{name}: {group!r} mixes the units {some_names(sorted(found))}. Convert them, or keep one with where."
        for group, found in seen.items()
        if len(found) > 1
    ]
    return members


def _report_coverage(
    line: Timeline, name: str, feature: Feature, rows: CodedRows, n_mapped: int, n_coded: int, frozen: bool
) -> None:
    where = f"{rows.source.file}, column {(rows.source.code or [''])[0]!r}"
    sparse_by_design = bool(feature.codes) or feature.groups == "elixhauser"
    if not n_mapped and (not frozen or (n_coded >= _ROWS_THAT_SHOULD_MATCH and not feature.codes)):
        hint = "" if rows.source.system in DIAGNOSIS_SYSTEMS else " Only ICD and NDC entries match by prefix without *."
        raise InputError(
            f"no code in {where} is in its lists, in {count_rows(n_coded)}. Check the lists and the system, or remove "
            f"the feature.{hint}"
        )
    if not feature.codes and feature.take == "flags" and n_mapped < n_coded:
        share = 1 - n_mapped / n_coded
        shown = "under 1%" if share < 0.01 else f"{min(share, 0.99 if n_mapped else 1):.0%}"
        remark = ", as most diagnoses are not comorbidities" * sparse_by_design
        line.findings.warnings.append(f"{name}: {shown} of the codes in {where} are unmapped{remark}.")


def _report_unused(line: Timeline, name: str, matcher: CodeLists) -> None:
    if matcher.unused:
        line.findings.warnings.append(f"{name}: no row matches {some_names(sorted(matcher.unused))}. Check for typos.")
