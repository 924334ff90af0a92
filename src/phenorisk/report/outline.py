"""Which sections a report has, in what order, and the closing ones that describe the rest."""

from dataclasses import asdict

import pandas as pd

from phenorisk.numerics.counts import with_counts_rounded
from phenorisk.report.checklist import checklist
from phenorisk.report.cohort import cohort_section
from phenorisk.report.content import ReportContent, Section
from phenorisk.report.model import association_section, fit_section, map_section, shared_factor_section
from phenorisk.report.opening import Opening, ranking_opening
from phenorisk.report.performance import performance_section
from phenorisk.report.privacy import Published
from phenorisk.report.referral import referral_section
from phenorisk.report.referral_opening import referral_opening

_MANY_EVENTS = 100


def open_with(content: ReportContent, published: Published | None) -> Opening:
    if published is None:
        return Opening([section.headline for section in content.sections])
    general = ranking_opening(content, published)
    return referral_opening(content, published.referral, general) if published.referral else general


def arrange(content: ReportContent, published: Published | None) -> list[Section]:
    if published is None:
        return [*content.sections, _limits(content, None), _record(content, [])]
    optional = {section.name: section for section in content.sections}
    sections = [
        cohort_section(content, published),
        referral_section(content, published),
        performance_section(content, published),
        _drift(content),
        association_section(content),
        optional.pop("phenotypes", None),
        shared_factor_section(content),
        *optional.values(),
        map_section(content),
        fit_section(content),
        _limits(content, published),
    ]
    shown = [section for section in sections if section]
    return [*shown, _record(content, shown)]


def _drift(content: ReportContent) -> Section | None:
    tables = {"drift": content.drift, "recalibration": content.recalibration}
    if not (tables := {name: table for name, table in tables.items() if len(table)}):
        return None
    context = {
        "n_columns": len(content.drift),
        "drifted": [row for row in content.drift.itertuples() if row.drifted],
        "recalibration": list(content.recalibration.itertuples()),
    }
    return Section("drift", "Changes since training", tables=tables, context=context)


def _limits(content: ReportContent, published: Published | None) -> Section:
    context = {
        "design": content.design,
        "leaks": content.leaks,
        "notes": list(map(with_counts_rounded, content.notes)),
        "scarce": [],
    }
    if published is None:
        return Section("limits", "Limits", context=context)
    tested = published.cohort.query("split == 'test'").drop_duplicates("outcome")
    scarce = tested.loc[(tested["events"] < _MANY_EVENTS).fillna(False) | (tested["status"] != ""), "outcome"]
    leaks = pd.DataFrame(map(asdict, content.leaks), columns=["predictor", "outcome", "reason"])
    return Section("limits", "Limits", tables={"leaks": leaks}, context=context | {"scarce": list(scarce)})


def _record(content: ReportContent, sections: list[Section]) -> Section:
    title = "Methods and record"
    context = {"definitions": content.definitions, "settings": content.settings, "design": content.design}
    if not sections:
        return Section("record", title, context=context | {"checklist": []})
    titles = {section.name: section.title for section in sections}
    parts = {  # each with whether this report has it
        "dates": (titles["cohort"], bool(content.dates)),
        "flow": (titles["cohort"], bool(content.definitions)),
        "characteristics": (titles["cohort"], len(content.characteristics) > 0),
        "groups": (titles["performance"], bool(content.evaluation and content.evaluation.audits)),
        "drift": (titles.get("drift", titles["cohort"]), True),
        "recalibration": (titles.get("drift", ""), len(content.recalibration) > 0),
        "notes": (titles["limits"], True),
        "definitions": (title, bool(content.definitions)),
        "building": (title, content.design != "frozen"),
        "record": (title, True),
    }
    headings = {part: titles[part] for part in ("cohort", "performance", "limits")}
    table = checklist(headings | {part: heading for part, (heading, is_here) in parts.items() if is_here})
    return Section("record", title, tables={"tripod": table}, context=context | {"checklist": list(table.itertuples())})
