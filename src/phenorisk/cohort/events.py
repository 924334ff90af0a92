"""A source of coded rows: its canonical query, its distinct codes, and what is wrong with it."""

from collections import Counter
from dataclasses import dataclass
from datetime import date

import pandas as pd

from phenorisk.cohort import codes
from phenorisk.cohort.description import Coded, Events
from phenorisk.cohort.engine import count_where
from phenorisk.cohort.sources import Selected
from phenorisk.cohort.timeline import Timeline, code_columns, code_fields, with_layout
from phenorisk.errors import SMALL_COUNT, count_rows
from phenorisk.tables.cells import tidy
from phenorisk.tables.dates import DAY, day_number

_TROUBLES = {
    codes.EMPTY: "holds no code. They feed no code group.",
    codes.AMBIGUOUS: "is ambiguous: it could be ICD-9 or ICD-10, as E8889 can. It is in no group. Give version (a "
    "column) or icd10_from (a date).",
    codes.MISFILED: "is not of the declared ICD version, but of the other, and is read as that. Check the version.",
    codes.MALFORMED: "is not an ICD diagnosis code, so it is in no ICD group. Correct it, or check system.",
    codes.SHORTENED: "is too short for ICD-9, as if 038.9 had become 38.9. It is in no group. Restore the zeros.",
}


@dataclass(frozen=True)
class CodedRows:
    """`cells` has a row for each distinct value of the `keys`, with its number of `rows` and its list of `codes`."""

    source: Coded
    relation: str
    fields: frozenset[str]
    keys: list[str]
    cells: pd.DataFrame
    labels: dict[str, str]
    last_time: float = float("nan")


def read_events(line: Timeline, source: Events) -> CodedRows:
    """The relation has patient, recorded and happened; and any of until, amount, code, version, unit and label."""
    times = {"recorded": source.time, "not_before": source.not_before, "since": source.since, "until": source.until}
    rows = line.select(
        with_layout(source),
        {
            **{name: (column, "time") for name, column in times.items()},
            **code_fields(source),
            "amount": (source.value, "number"),
            "unit": (source.unit, "text"),
        },
    )
    recorded = line.known("recorded")
    for floor in (line.known(name) for name in ("not_before", "since") if name in rows.fields):
        recorded = f"CASE WHEN {floor} > {recorded} THEN {floor} ELSE {recorded} END"
    happened = f"COALESCE({line.known('since')}, " if "since" in rows.fields else "("
    columns = {"patient": "patient", "recorded": recorded, "happened": f"{happened}{line.known('recorded')})"}
    columns |= {"until": line.known("until")} if "until" in rows.fields else {}
    columns |= {name: name for name in ("amount", *rows.unjoined) if name in rows.fields}
    columns |= (meaning := code_columns(source, rows.fields, "recorded"))
    listed = ", ".join(f"{expression} AS {name}" for name, expression in columns.items())
    selected = Selected(f"(SELECT {listed} FROM {rows.relation} AS r)", frozenset(columns), rows.unjoined)
    tallies = _tally(line, selected, list(meaning))
    _audit(line, source, selected, tallies.drop(columns=list(meaning)).sum())
    return _with_codes(line, source, selected, tallies, tallies["last_time"].astype(float).max())


def read_planned_codes(line: Timeline, decisions: Selected) -> CodedRows:
    listed = ", ".join(name for name in ("code", "version", "label") if name in decisions.fields)
    query = f"SELECT {listed}, COUNT(*) AS n_rows FROM {decisions.relation} AS d GROUP BY {listed}"
    return _with_codes(line, line.extract.decisions, decisions, line.engine.fetch(query), float("nan"))


def _tally(line: Timeline, rows: Selected, meaning: list[str]) -> pd.DataFrame:
    """One pass gives both the distinct codes and every count that the audit needs."""
    today = (day_number(date.today()) + 2) * DAY
    counts = {
        "n_rows": "COUNT(*)",
        "named": "COUNT(e.patient)",
        "known": "COUNT(p.patient)",
        "dated": "COUNT(e.recorded)",
        "after_death": count_where(f"e.happened > p.death + {DAY}"),
        **{name: count_where(f"e.{name} = 1") for name in rows.unjoined},
        "last_time": f"MAX(CASE WHEN e.recorded < {today} THEN e.recorded END)",
    }
    keys = [f"e.{name}" for name in meaning]
    listed = ", ".join([*keys, *(f"{expression} AS {name}" for name, expression in counts.items())])
    return line.engine.fetch(
        f"SELECT {listed} FROM {rows.relation} AS e LEFT JOIN {line.people} AS p ON p.patient = e.patient "
        + (f"GROUP BY {', '.join(keys)}" if keys else "")
    )


def _audit(line: Timeline, source: Events, rows: Selected, total: pd.Series) -> None:
    n_rows, time = int(total["n_rows"]), repr(source.time[0])
    if not n_rows:
        line.findings.warnings.append(
            f"{source.file} has no rows{' that pass its filter' * bool(source.where or source.unless)}."
        )
        return
    line.report(source, n_rows - total["named"], f"{source.patient!r} is empty. They are left out: fill it in.")
    line.report_orphans(source, rows.relation, total["named"] - total["known"], total["named"])
    for name, problem in rows.unjoined.items():
        line.report(source, total[name], f"{problem} (orphan ids). Add the missing rows to that file.")
    if not any(repr(column).casefold() in error.casefold() for column in source.time for error in line.findings.errors):
        if not total["dated"] and n_rows > SMALL_COUNT:
            line.findings.errors.append(f"{source.file}: no row has a time in {time}. Check that column, and any join.")
        else:
            line.report(source, n_rows - total["dated"], f"{time} is empty. They are left out: fill it in to use them.")
    line.report(
        source,
        total["after_death"],
        f"{time} is more than a day after the patient's death. Check both dates: events after death are kept.",
    )


def report_duplicates(line: Timeline, name: str, rows: CodedRows) -> None:
    distinct = f"SELECT COUNT(*) AS n FROM (SELECT DISTINCT * FROM {rows.relation} AS e) AS d"
    n_repeats = rows.cells["n_rows"].sum() - line.engine.fetch(distinct).iat[0, 0]
    line.report(
        rows.source, n_repeats, f"the columns that {name} uses are duplicates of another row. Each counts once."
    )


def _with_codes(line: Timeline, source: Coded, rows: Selected, tallies: pd.DataFrame, last_time: float) -> CodedRows:
    keys = sorted(rows.fields & {"code", "version", "unit"})
    if "code" not in keys:
        return CodedRows(source, rows.relation, rows.fields, [], tallies[["n_rows"]], {}, last_time)
    tallies = tallies.assign(code=tallies["code"].astype("str").fillna(""))
    cells = tallies.groupby(keys, as_index=False)["n_rows"].sum()
    reader = codes.CodeReader(source)
    versions = cells["version"].tolist() if "version" in cells else [""] * len(cells)
    read = map(reader.read, cells["code"].tolist(), versions, cells["n_rows"].tolist())
    cells["codes"] = pd.Series(list(read), dtype=object)
    column = repr((source.code or [""])[0])
    zeros_survive = any(code.startswith("icd9:0") for found in cells["codes"] for code in found)
    if not zeros_survive and (n_short := reader.trouble.pop(codes.SHORTENED, 0)):
        line.findings.errors.append(
            f"{source.file}: {column} has been stored as numbers: in {count_rows(n_short)} it is like 38.9 or 42, and "
            "no code keeps a leading zero. Export it again as text, without opening it in a spreadsheet."
        )
    for trouble, n_rows in reader.trouble.items():
        line.report(source, n_rows, f"{column} {_TROUBLES[trouble]}")
    labels = _labels(tallies.merge(cells[[*keys, "codes"]], on=keys)) if "label" in rows.fields else {}
    return CodedRows(source, rows.relation, rows.fields, keys, cells, labels, last_time)


def _labels(tallies: pd.DataFrame) -> dict[str, str]:
    """Each code's commonest label. A rare one could be a note about one patient."""
    rows: Counter[tuple[str, str]] = Counter()
    for found, label, n_rows in zip(tallies["codes"], tallies["label"], tallies["n_rows"], strict=True):
        rows.update(dict.fromkeys(((code, tidy(label)) for code in found), n_rows))
    rarest_first = sorted(rows, key=lambda pair: (rows[pair], pair))
    return {code: label for code, label in rarest_first if label and rows[code, label] > SMALL_COUNT}
