"""A stored column as ids, codes, times or numbers, in DuckDB's SQL.

Plain spellings convert in SQL. Any other goes once through the readers of tables/, and is joined back.
"""

import re
from pathlib import Path

import pandas as pd

from phenorisk.cohort.description import Extract
from phenorisk.cohort.engine import Engine, Reading
from phenorisk.errors import InputError, count_rows
from phenorisk.tables.cells import MISSING_WORDS, ambiguous_mark, label_of, number_of
from phenorisk.tables.dates import CLOCK, DAY, read_clocks, read_days, shapes
from phenorisk.tables.findings import Findings
from phenorisk.tables.marks import settle_decimal_marks

_PLAIN_TIME = r"\d{4}-\d\d-\d\d([ T]\d\d:\d\d(:\d\d(\.\d+)?)?)?"
_PLAIN_NUMBER = r"-?(\d{1,15}|(0|\d{4,15})\.\d+|\d{1,3}\.(\d\d?|\d{4,}))"  # not 1.234, whose point may group thousands
_NEARLY_A_NUMBER = re.compile(r"\W*\d[\d\W]*[a-zA-Z/]{0,6}")  # longer text could be a note about a patient
_NUMBER_TYPES = ("INT", "DOUBLE", "FLOAT", "DECIMAL", "NUMBERS")


def literal(text: str) -> str:
    return "'" + text.replace("'", "''") + "'"


class Conversion:
    """Expressions over the relation `raw`, which hold once `joins` follow it."""

    def __init__(self, engine: Engine, extract: Extract, raw: str, findings: Findings) -> None:
        self._engine, self._extract, self._raw, self._findings = engine, extract, raw, findings
        self.joins: list[str] = []
        self.is_costly = False

    def read(self, column: str, stored: str, how: Reading, subject: str) -> str:
        with self._findings.collecting(f"{subject} "):
            if how == "time":
                return self._time(column, stored, subject)
            if how == "number":
                return self._number(column, stored, subject)
            if how == "code" and _is_number(stored) and self._count(f"nullif({column}::VARCHAR, '') IS NOT NULL"):
                self._findings.errors.append(
                    f"{subject} stores codes as numbers, so 042 and 42, or 250.10 and 250.1, can no longer be told "
                    'apart. Export it again as text. If the codes are plain numeric ids, set system = "number".'
                )
            if how == "integer":
                return column
            return self._id(column, stored) if how == "id" else _text(column, stored)
        return "NULL::BIGINT"

    def _count(self, condition: str) -> int:
        return int(self._engine.fetch(f"SELECT count(*) FROM {self._raw} WHERE {condition}").iat[0, 0])

    def _tally(self, expression: str, condition: str) -> dict[str, int]:
        query = f"SELECT {expression}, count(*) FROM {self._raw} WHERE {condition} GROUP BY 1 ORDER BY 1"
        return dict(self._engine.fetch(query).itertuples(index=False))

    def _look_up(self, expression: str, table: pd.DataFrame) -> str:
        alias = f"spelled_{len(self.joins)}"
        self.joins.append(f"LEFT JOIN {self._engine.put(table)} AS {alias} ON {alias}.spelling = {expression}")
        return alias

    def _id(self, column: str, stored: str) -> str:
        if not stored.startswith("VARCHAR"):
            return _text(column, stored)
        text = f"CASE WHEN {_is_filled(column)} THEN {_trimmed(column)} END"
        sample = self._engine.fetch(f"SELECT {text} FROM {self._raw} WHERE {_is_filled(column)} LIMIT 1000").iloc[:, 0]
        if sample.str.fullmatch(r"\d(\.\d+)?[eE]\+\d+").any():
            raise InputError("has ids that a spreadsheet rounded, as in 1.2E+11. Export it again as text.")
        self.is_costly = True
        went_through_floats = sample.str.fullmatch(r"\d+\.0").all()
        return rf"regexp_replace({text}, '\.0$', '')" if went_through_floats else text

    def _time(self, column: str, stored: str, subject: str) -> str:
        if self._extract.dates == "minutes":
            return f"round({self._number(column, stored, subject, strict=True)} * 60)::BIGINT"
        zone = literal(self._extract.time_zone)
        if stored == "TIMESTAMP WITH TIME ZONE":
            return _seconds(f"timezone({zone}, {column})")
        if stored.startswith(("DATE", "TIMESTAMP")):
            return _seconds(f"{column}::TIMESTAMP")
        self.is_costly, text = True, _text(column, stored)
        plain = _seconds(f"CASE WHEN regexp_full_match({text}, '{_PLAIN_TIME}') THEN try_cast({text} AS TIMESTAMP) END")
        unusual = f"{plain} IS NULL AND {_is_filled(text)}"
        day = f"regexp_replace({_trimmed(text)}, '{CLOCK}', '')"
        clock = rf"regexp_replace(regexp_extract({_trimmed(text)}, '{CLOCK}', 1), '(:\d\d:\d\d)[.,]\d+', '\1')"
        if not (written := self._tally(day, unusual)):
            return plain
        days = read_days(written, self._extract.date_order)
        clocks = {"": (0, False)} | read_clocks(self._tally(clock, f"{unusual} AND {clock} <> ''"))
        on_day = self._look_up(day, pd.DataFrame(days.items(), columns=["spelling", "days"]))
        rows = [(spelling, *read) for spelling, read in clocks.items()]
        at = self._look_up(clock, pd.DataFrame(rows, columns=["spelling", "seconds", "in_utc"]))
        seconds = f"({on_day}.days * {DAY} + {at}.seconds)"
        if self._extract.time_zone != "UTC":
            local = _seconds(f"timezone({zone}, to_timestamp({seconds}))")
            seconds = f"CASE WHEN {at}.in_utc THEN {local} ELSE {seconds} END"
        elif any(in_utc for _, in_utc in clocks.values()):
            self._findings.warnings.append(
                "Times with an offset are put in UTC. If other times are local, set time_zone under [extract]."
            )
        return f"coalesce({plain}, {seconds})"

    def _number(self, column: str, stored: str, subject: str, strict: bool = False) -> str:
        if _is_number(stored) and not stored.startswith("VARCHAR"):
            # Through its text, a float of 27.1 stays 27.1, as it would in a CSV file.
            return f"CASE WHEN isfinite({column}) THEN {column}{'::VARCHAR' * (stored == 'FLOAT')}::DOUBLE END"
        self.is_costly, text = True, _text(column, stored)
        is_plain = f"regexp_full_match({text}, '{_PLAIN_NUMBER}')"
        plain = f"CASE WHEN {is_plain} THEN {text}::DOUBLE END"
        if not (written := self._tally(text, f"NOT {is_plain} AND {_is_filled(text)}")):
            return plain
        has_point = f"{is_plain} AND contains({text}, '.')"
        evidence = self._engine.fetch(f"SELECT {text} FROM {self._raw} WHERE {has_point} LIMIT 1").iloc[:, 0].tolist()
        numbers = _read_numbers(list(written), evidence)
        if n_words := sum(rows for spelling, rows in written.items() if spelling not in numbers):
            if strict:
                raise InputError(f"is not a number of minutes in {count_rows(n_words)}. Correct or empty those cells.")
            near = [text for text in written if text not in numbers and _NEARLY_A_NUMBER.fullmatch(text)]
            like = f", some written like {shapes(near)}" if near else ""
            self._findings.warnings.append(
                f"{subject} is not a number in {count_rows(n_words)}{like}. They have no value: write any that should "
                "count as plain numbers."
            )
        table = pd.DataFrame({"spelling": list(numbers), "number": list(numbers.values())}).astype({"spelling": object})
        return f"coalesce({plain}, {self._look_up(text, table.astype({'number': float}))}.number)"


def _read_numbers(spellings: list[str], evidence: list[str]) -> dict[str, float]:
    """Those that spell a finite number. `evidence` are others of the column, which show its decimal mark."""
    labels = {spelling: label_of(spelling) or "" for spelling in spellings}
    labels = {
        spelling: text for spelling, text in labels.items() if number_of(text) is not None or ambiguous_mark(text)
    }
    column = pd.DataFrame({"value": [*labels.values(), *evidence]}, dtype=object)
    try:
        numbers = [number_of(text) for text in settle_decimal_marks(column, Path())["value"]]
    except InputError:
        numbers = [None]
    if None in numbers:
        raise InputError(
            "has ambiguous numbers such as 1,234 or 1.234, where the mark could be for decimals or for thousands. "
            "Save it with decimal points and no thousands marks."
        )
    return {text: number for text, number in zip(labels, numbers, strict=False) if abs(number or 0) < float("inf")}  # type: ignore[misc]


def _is_number(stored: str) -> bool:
    return any(word in stored for word in _NUMBER_TYPES) and stored != "INTERVAL"


def _text(column: str, stored: str) -> str:
    if stored.startswith(("DOUBLE", "FLOAT", "DECIMAL")):
        return rf"nullif(regexp_replace({column}::VARCHAR, '\.0+$', ''), 'nan')"
    return f"{column}::VARCHAR"


def _trimmed(text: str) -> str:
    return f"trim({text})"


def _is_filled(text: str) -> str:
    return f"lower({_trimmed(text)}) NOT IN ({', '.join(map(literal, sorted({*MISSING_WORDS, 'nat'})))})"


def _seconds(timestamp: str) -> str:
    return f"(epoch_us({timestamp}) // 1000000)"
