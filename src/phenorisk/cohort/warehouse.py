"""The engine for a warehouse: the queries run where the events live, and only their results come back."""

import re
from collections.abc import Iterator
from contextlib import contextmanager
from difflib import get_close_matches
from importlib import import_module
from itertools import count
from pathlib import PurePath
from typing import Protocol
from zoneinfo import ZoneInfo

import pandas as pd

from phenorisk.cohort.conversion import Conversion
from phenorisk.cohort.description import Extract
from phenorisk.cohort.engine import Reading, Wanted
from phenorisk.cohort.warehouse_place import Place
from phenorisk.errors import InputError, some_names
from phenorisk.tables.findings import Findings

_EXTENSION = re.compile(r"\.[a-z]\w*(?:\.gz)?$", re.IGNORECASE)

Table = tuple[str, str]
"""A schema, and a table or view in it."""


class Session(Protocol):
    """A connection. Relations get the names given, and queries are in DuckDB's SQL. Users' text is in neither."""

    def tables(self, schema: str) -> list[str]: ...

    def types(self, table: Table) -> dict[str, str]:
        """Each column's type, as DuckDB would name it."""

    def select(self, name: str, table: Table, columns: dict[str, str]) -> None:
        """The columns, given with their types, as c0, c1... Text is compared byte for byte."""

    def put(self, name: str, table: pd.DataFrame) -> None: ...

    def define(self, name: str, query: str, reused: bool) -> None:
        """`reused` is false for all the rows of a source table, which may be too many to store."""

    def fetch(self, query: str) -> pd.DataFrame: ...


@contextmanager
def open_warehouse(extract: Extract, place: Place, findings: Findings) -> Iterator["Warehouse"]:
    try:
        ZoneInfo(extract.time_zone)
    except (KeyError, ValueError, OSError):  # engines disagree even on the sign of "UTC+3"
        raise InputError('A warehouse needs time_zone by its name, such as "America/New_York". Correct it.') from None
    try:
        module = import_module(f"phenorisk.cohort.warehouse_{place.extra}")
    except ImportError:
        raise InputError(f"Reading from {place.name} needs an extra: pip install 'phenorisk[{place.extra}]'") from None
    with module.connect(extract.time_zone) as session:
        yield Warehouse(session, extract, place, findings)


class Warehouse:
    def __init__(self, session: Session, extract: Extract, place: Place, findings: Findings) -> None:
        self._session, self._extract, self._findings = session, extract, findings
        self._tables: list[Table] = []
        self._types: dict[Table, dict[str, str]] = {}
        self._folders: dict[Table, str] = {}
        self._names = (f"phenorisk_{number}" for number in count())
        for schema in place.schemas:
            if not (names := session.tables(schema)):
                raise InputError(
                    f"{place.name} shows no table in {schema!r}. Check the schema's name and the database."
                )
            self._tables += [(schema, name) for name in names]

    def columns(self, file: str) -> dict[str, bool]:
        return {name: kind == "BIGINT" for name, kind in self._types[self._find(file)].items()}

    def typed(self, file: str, wanted: Wanted) -> str:
        table, raw, converted = self._find(file), next(self._names), next(self._names)
        types = {column: self._types[table][column] for column, _ in wanted}
        self._session.select(raw, table, types)
        conversion, columns = Conversion(self, self._extract, raw, self._findings), []
        for (name, how), alias in wanted.items():
            column = _as_duckdb_has_it(f"c{list(types).index(name)}", types[name], how)
            columns.append(f"{conversion.read(column, types[name], how, f'{file}: column {name!r}')} AS {alias}")
        query = f"SELECT {', '.join(columns)} FROM {raw} AS raw {' '.join(conversion.joins)}"
        self._session.define(converted, query, reused=False)
        return converted

    def put(self, table: pd.DataFrame) -> str:
        self._session.put(name := next(self._names), table)
        return name

    def keep(self, query: str) -> str:
        self._session.define(name := next(self._names), query, reused=True)
        return name

    def fetch(self, query: str) -> pd.DataFrame:
        return self._session.fetch(query)

    def _find(self, file: str) -> Table:
        """A file's name serves as its table's: hosp/patients.csv.gz is patients, in hosp if that is a schema."""
        path = PurePath(file)
        folder, stem = path.parent.name, _EXTENSION.sub("", path.name).casefold()
        tables = [table for table in self._tables if table[0] == folder] or self._tables
        found = [table for table in tables if table[1] in (file, path.name)]
        found = found or [table for table in tables if table[1].casefold() == stem]
        if len(found) > 1:
            raise InputError(f"{file!r} could be {some_names(['/'.join(table) for table in found])}. Name one in full.")
        if not found:
            near = get_close_matches(stem, [name for _, name in tables], n=1)
            fix = f"Did you mean {near[0]!r}?" if near else "Correct the name, or list its schema too."
            raise InputError(f"There is no table {file!r} in {self._findings.source}. {fix}")
        if folder and self._folders.setdefault(found[0], folder) != folder:
            raise InputError(f"Files in two folders are named {path.name!r}, and are one table here. Name each table.")
        if found[0] not in self._types:
            self._types[found[0]] = self._session.types(found[0])
        return found[0]


def _as_duckdb_has_it(column: str, stored: str, how: Reading) -> str:
    """As text, a whole float has no exponent, and NaN is missing."""
    if stored not in ("DOUBLE", "FLOAT", "DECIMAL") or how in ("number", "time"):
        return column
    whole = f"CASE WHEN {column} = floor({column}) THEN {column}::BIGINT::VARCHAR END"
    return f"coalesce(CASE WHEN abs({column}) < 1e18 THEN {whole} END, nullif({column}::VARCHAR, 'NaN'))"
