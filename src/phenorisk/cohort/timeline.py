"""Patients and their decisions. Every time is a whole number of seconds, so all engines do the same arithmetic."""

from dataclasses import dataclass

from phenorisk.cohort.description import Coded, Extract, Source
from phenorisk.cohort.engine import Engine, Reading, count_where
from phenorisk.cohort.sources import RESPELLED, Fields, Selected, bare, count_repeated, holds_integers, select
from phenorisk.errors import InputError, count_rows
from phenorisk.tables.dates import DAY, day_number
from phenorisk.tables.findings import Findings

_SAMPLE = 1_000


@dataclass(frozen=True)
class Timeline:
    """What every query shares. `lives` has a row for each patient, with the time of any death."""

    engine: Engine
    extract: Extract
    findings: Findings
    ids: Reading
    lives: str | None = None

    @property
    def people(self) -> str:
        """`lives`, or no one if the patients cannot be read, so that the other files can still be checked."""
        kind = "BIGINT" if self.ids == "integer" else "VARCHAR"
        return self.lives or f"(SELECT CAST(NULL AS {kind}) AS patient, CAST(NULL AS BIGINT) AS death)"

    def select(self, source: Source, fields: Fields) -> Selected:
        return select(self.engine, source, {"patient": (source.patient, self.ids), **fields}, self.findings)

    def known(self, time: str) -> str:
        """A date with no time of day could mean any hour, so what it dates is known only when that day ends."""
        if self.extract.dates == "minutes":
            return time
        return f"CASE WHEN {time} % {DAY} = 0 THEN {time} + {DAY - 1} ELSE {time} END"

    def day_of(self, time: str) -> str:
        """Where windows are counted from: midnight, if there are dates."""
        return time if self.extract.dates == "minutes" else f"({time} - ({time} % {DAY} + {DAY}) % {DAY})"

    def report(self, source: Source, n_rows: int, problem: str) -> None:
        if n_rows:
            self.findings.warnings.append(f"{source.file}: in {count_rows(int(n_rows))}, {problem}")

    def report_orphans(self, source: Source, relation: str, n_orphans: int, n_rows: int) -> None:
        """Rows of an unknown patient are left out, unless the ids look like two spellings of the same ones."""
        if not n_orphans or self.lives is None:
            return
        problem = f"{source.patient!r} is not in {self.extract.patients.file}"
        if self.ids == "id" and self._orphans_are_respelled(relation):
            self.findings.errors.append(f"{source.file}: in {count_rows(int(n_orphans))}, {problem}{RESPELLED}")
        elif n_orphans == n_rows:
            self.findings.errors.append(f"{source.file}: in every row, {problem}. Check that both hold the same ids.")
        else:
            self.report(
                source, n_orphans, f"{problem} (orphan ids). They are left out: add those patients to use them."
            )

    def _orphans_are_respelled(self, relation: str) -> bool:
        strangers = (
            f"SELECT DISTINCT e.patient FROM {relation} AS e LEFT JOIN {self.lives} AS p ON p.patient = e.patient "
            f"WHERE p.patient IS NULL AND e.patient IS NOT NULL ORDER BY 1 LIMIT {_SAMPLE}"
        )
        same = f"{bare('s.patient')} = {bare('p.patient')}"
        query = f"SELECT COUNT(*) AS n FROM ({strangers}) AS s JOIN {self.lives} AS p ON {same}"
        return bool(self.engine.fetch(query).iat[0, 0])

    def check_ids(self, source: Source, relation: str) -> None:
        counts = self.engine.fetch(
            f"SELECT {count_where('e.patient IS NULL')} AS nameless, COUNT(e.patient) - COUNT(p.patient) AS orphans, "
            f"COUNT(e.patient) AS named FROM {relation} AS e LEFT JOIN {self.people} AS p ON p.patient = e.patient"
        ).iloc[0]
        self.report(source, counts["nameless"], f"{source.patient!r} is empty. They are left out: fill it in.")
        self.report_orphans(source, relation, counts["orphans"], counts["named"])


def id_reading(engine: Engine, sources: list[Source]) -> Reading:
    """Ids are text, unless every table stores them as integers, which join faster."""
    try:
        return "integer" if all(holds_integers(engine, source, source.patient) for source in sources) else "id"
    except InputError:  # reported where that source is read
        return "id"


def code_fields(source: Coded) -> Fields:
    return {
        "code": (source.code, "text" if source.system == "number" else "code"),
        "version": (source.version, "text"),
        "label": (source.label, "text"),
    }


def code_columns(source: Coded, fields: frozenset[str], time: str) -> dict[str, str]:
    """The texts that together say what a row's code means. All can be joined on, but for a missing code.

    That is in no group anyway, and a code left as stored is filtered and joined by its file's dictionary.
    """
    texts = sorted(fields & {"code", "version", "unit", "label"})
    columns = {name: name if name == "code" else f"COALESCE({name}, '')" for name in texts}
    if source.icd10_from is not None and "version" not in fields:
        columns["version"] = f"CASE WHEN {time} >= {day_number(source.icd10_from) * DAY} THEN '10' ELSE '9' END"
    return columns


def with_layout(source: Coded) -> Coded:
    """Rows whose code does not fit the layout belong to another source."""
    if source.layout is None or not source.code or source.code[0] in source.where:
        return source
    pattern = source.layout.replace("{code}", "*").replace("{version}", "*")
    return source.model_copy(update={"where": {**source.where, source.code[0]: [pattern]}})


def read_patients(line: Timeline) -> Selected:
    """One row for each patient."""
    source = line.extract.patients
    fields: dict[str, tuple[str | list[str] | None, Reading]] = {
        "person": (source.person, "id"),
        "birth": (source.birth, "time"),
        "birth_year": (source.birth_year, "number"),
        "patient_age": (source.age, "text"),
        "age_year": (source.age_year, "number"),
        "death": (source.death, "time"),
    }
    fields |= {f"patient_{j}": (column, "text") for j, column in enumerate(source.columns.values())}
    rows = line.select(source, fields)
    counts = line.engine.fetch(
        f"SELECT COUNT(*) AS n_rows, COUNT(patient) AS named, COUNT(DISTINCT patient) AS patients "
        f"FROM {rows.relation} AS p"
    ).iloc[0]
    if not counts["named"]:
        raise InputError(f"{source.file} has no patient. Check the file, and any where or unless.")
    line.report(source, counts["n_rows"] - counts["named"], f"{source.patient!r} is empty. They are left out.")
    repeats = counts["named"] - counts["patients"]
    patients = line.engine.keep(
        f"SELECT {'DISTINCT' if repeats else ''} * FROM {rows.relation} AS p WHERE patient IS NOT NULL"
    )
    if repeats and (n_rows := count_repeated(line.engine, f"{patients} AS p", "patient")):
        line.findings.errors.append(
            f"{source.file}: duplicates of {source.patient!r} disagree, in {count_rows(n_rows)}. Keep one row for "
            "each patient, and take columns that change from the decisions' file."
        )
    else:
        line.report(source, repeats, f"{source.patient!r} is a duplicate of another row that agrees. Each counts once.")
    return Selected(patients, rows.fields, {})


def read_lives(line: Timeline, patients: Selected) -> str:
    death = f"MIN({line.known('death')})" if "death" in patients.fields else "CAST(NULL AS BIGINT)"
    return line.engine.keep(f"SELECT patient, {death} AS death FROM {patients.relation} AS p GROUP BY patient")


def add_deaths(line: Timeline) -> str:
    """`lives`, with the deaths of a table of their own."""
    source = line.extract.deaths
    assert source is not None
    rows = line.select(source, {"death": (source.time, "time")}).relation
    line.check_ids(source, rows)
    deaths = line.engine.keep(
        f"SELECT patient, MIN({line.known('death')}) AS death, COUNT(DISTINCT death) AS dates FROM {rows} AS d "
        "GROUP BY patient"
    )
    counts = line.engine.fetch(
        f"SELECT {count_where('dates = 0')} AS undated, {count_where('dates > 1')} AS twice FROM {deaths} AS d"
    ).iloc[0]
    line.report(source, counts["undated"], f"{source.time[0]!r} is empty, so no death is counted. Fill it in.")
    line.report(source, counts["twice"], f"duplicates of {source.patient!r} disagree. The earliest death counts.")
    return line.engine.keep(
        f"SELECT p.patient, d.death FROM {line.people} AS p LEFT JOIN {deaths} AS d ON d.patient = p.patient"
    )


def read_decision_rows(line: Timeline) -> Selected:
    """The decisions' file, where `n` numbers each distinct patient, decision time and start of follow-up."""
    extract, source = line.extract, line.extract.decisions
    carried: dict[str, tuple[str | list[str] | None, Reading]] = {
        "decision_id": (source.id, "id"),
        "decision_age": (source.age, "text"),
        **{f"decision_{j}": (column, "text") for j, column in enumerate(source.columns.values())},
        **{f"outcome_{j}": (outcome.column, "text") for j, outcome in enumerate(extract.outcomes.values())},
    }
    times = {"decided": source.time, "begins": source.follow_up_from}
    dated: Fields = {name: (time, "time") for name, time in times.items() if not isinstance(time, int)}
    rows = line.select(with_layout(source), {**carried, **dated, **code_fields(source)})
    decided, begins = (
        f"CAST({60 * time} AS BIGINT)" if isinstance(time, int) else name for name, time in times.items()
    )
    decided = f"({decided} + {3600 * source.delay_hours})"
    if source.follow_up_from is None:
        begins = decided
    elif extract.dates != "minutes":  # surgery "on the 3rd" may follow a decision at 09:00 on the 3rd
        begins = f"CASE WHEN {begins} = {line.day_of(decided)} THEN {decided} ELSE {begins} END"
    columns = {"patient": "patient", "decided": decided, "begins": begins}
    columns |= {name: name for name in carried if name in rows.fields} | code_columns(source, rows.fields, begins)
    listed = ", ".join(f"{expression} AS {name}" for name, expression in columns.items())
    numbered = line.engine.keep(
        "SELECT CAST(DENSE_RANK() OVER (ORDER BY CAST(patient AS VARCHAR), decided, begins) AS INTEGER) AS n, d.* "
        f"FROM (SELECT {listed} FROM {rows.relation} AS r) AS d"
    )
    line.check_ids(source, numbered)
    return Selected(numbered, frozenset(columns), {})
