"""A PostgreSQL session: one read-only transaction, which creates nothing. Its relations are WITH clauses."""

import re
from collections.abc import Iterator, Sequence
from contextlib import closing, contextmanager
from typing import Any

import pandas as pd
import psycopg
from psycopg.sql import Identifier

from phenorisk.cohort.warehouse import Table
from phenorisk.cohort.warehouse_sql import translate
from phenorisk.errors import InputError

_REAL_TIME = (
    r"^(\d\d\d\d-((0[1-9]|1[0-2])-(0[1-9]|1\d|2[0-8])|(0[13-9]|1[0-2])-(29|30)|(0[13578]|1[02])-31)"
    r"|(\d\d(0[48]|[2468][048]|[13579][26])|2000)-02-29)(.([01]\d|2[0-3]):[0-5]\d(:[0-5]\d(\.\d{{1,6}})?)?)?$"
)
_FUNCTIONS = {
    "contains": "STRPOS({0}, {1}) > 0",
    "epoch_us": "CAST(NULLIF(NULLIF(DATE_PART('epoch', {0}), 'Infinity'), '-Infinity') * 1000000 AS BIGINT)",
    "intdiv": "{0} / {1}",
    "regexpextract": "COALESCE(SUBSTRING({0}, {1}), '')",
    "regexpfullmatch": "{0} ~ ('^(?:' || {1} || ')$')",
    "round": "ROUND(CAST({0} AS NUMERIC))",  # a float's half would go to the even side
    "timezone": "CAST({1} AS TIMESTAMP)",  # the session's zone: AT TIME ZONE 'CET' would ignore summer time
    # Only times are tried, and there is no TRY_CAST. What is not surely one is read as an unusual spelling.
    "trycast": "CASE WHEN {0} >= '0001' AND {0} ~ '" + _REAL_TIME + "' THEN CAST({0} AS {1}) END",
}
_SETTINGS = {
    # The planner has no statistics for a WITH clause. It would loop over one that it takes for a single row.
    "enable_nestloop": "off",
    "jit": "off",
    "DateStyle": "ISO",
    "extra_float_digits": "1",
    "standard_conforming_strings": "on",
}
_TYPES = {
    **dict.fromkeys(("int2", "int4", "int8"), "BIGINT"),
    **{"float4": "FLOAT", "float8": "DOUBLE", "numeric": "DECIMAL"},
    **{"date": "DATE", "timestamp": "TIMESTAMP", "timestamptz": "TIMESTAMP WITH TIME ZONE"},
}
_ARRAYS = {"i": "int8", "f": "float8", "b": "bool"}
_RESULTS = {"int2": "Int64", "int4": "Int64", "int8": "Int64", "float8": "float64", "numeric": "float64"}
_RELATIONS = (
    "pg_class AS c JOIN pg_namespace AS s ON s.oid = c.relnamespace AND s.nspname = $1 "
    "AND c.relkind IN ('r', 'p', 'v', 'm', 'f')"
)
_CAUSES = {
    "password": "the user or password is wrong or missing",
    "pg_hba": "the server does not admit this user from here",
    "does not exist": "there is no such user or database",
    "timeout": "no server answered in time",
    "Is the server running": "no server answered",
    "host name|resolve host": "the host's name is unknown",
}
_FIXES = {
    "InsufficientPrivilege": "Grant the user USAGE on the schema, and SELECT on the columns in use.",
    "QueryCanceled": "Raise statement_timeout, for example in PGOPTIONS.",
    "SerializationFailure": "On a replica, turn on hot_standby_feedback.",
}
_ROWS_AT_ONCE = 100_000


@contextmanager
def connect(time_zone: str) -> Iterator["Postgres"]:
    """libpq finds the server and the credentials in the environment. Its messages can quote them, so none is shown."""
    try:
        connection = psycopg.connect(
            client_encoding="UTF8",
            fallback_application_name="phenorisk",
            prepare_threshold=None,
            cursor_factory=psycopg.RawCursor,
        )
    except psycopg.Error as error:
        cause = next((words for sign, words in _CAUSES.items() if re.search(sign, str(error))), "psql will say why")
        raise InputError(
            f"Cannot connect to PostgreSQL: {cause}. Check PGHOST, PGPORT, PGDATABASE, PGUSER and PGPASSWORD."
        ) from None
    with closing(connection):
        connection.read_only, connection.isolation_level = True, psycopg.IsolationLevel.REPEATABLE_READ
        with _explaining("the session's settings"):
            for setting in {**_SETTINGS, "TimeZone": time_zone}.items():
                connection.execute("SELECT set_config($1, $2, true)", setting)
        yield Postgres(connection)


@contextmanager
def _explaining(subject: str) -> Iterator[None]:
    """The server's own message can quote a patient's value."""
    try:
        yield
    except psycopg.Error as error:
        kind = type(error).__name__
        fix = _FIXES.get(kind, "Check the connection, and the server's log.")
        raise InputError(f"PostgreSQL refused {subject} ({kind}). {fix}") from None


class Postgres:
    def __init__(self, connection: psycopg.Connection) -> None:
        self._connection = connection
        self._queries: dict[str, str] = {}
        self._given: dict[str, pd.DataFrame] = {}
        self._needs: dict[str, set[str]] = {}

    def tables(self, schema: str) -> list[str]:
        return self._run(f"SELECT relname FROM {_RELATIONS} ORDER BY 1", [schema])["relname"].tolist()

    def types(self, table: Table) -> dict[str, str]:
        # A domain is sent as its base type is, so that function's name says what is stored.
        query = (
            f"SELECT attname, typsend::text FROM {_RELATIONS} AND c.relname = $2 JOIN pg_attribute AS a ON attrelid = "
            "c.oid JOIN pg_type AS t ON t.oid = atttypid WHERE attnum > 0 ORDER BY attnum"
        )
        found = self._run(query, table).itertuples(index=False)
        return {name: _TYPES.get(re.sub("_?send$", "", sender), "VARCHAR") for name, sender in found}

    def select(self, name: str, table: Table, columns: dict[str, str]) -> None:
        listed = (
            Identifier(column).as_string() + '::text COLLATE "C"' * (stored == "VARCHAR") + f" AS c{j}"
            for j, (column, stored) in enumerate(columns.items())
        )
        query = f"SELECT {', '.join(listed)} FROM {Identifier(*table).as_string()}"
        self._run(f"{query} LIMIT 0", [], f"to read {'.'.join(table)!r}")
        self._queries[name], self._needs[name] = query, {name}

    def put(self, name: str, table: pd.DataFrame) -> None:
        self._given[name], self._needs[name] = table, {name}

    def define(self, name: str, query: str, reused: bool) -> None:
        # OFFSET 0 keeps a conversion from being repeated at each use of its column.
        self._queries[name] = translate(query, "postgres", _FUNCTIONS) + " OFFSET 0" * (not reused)
        self._needs[name] = {name, *self._needed_by(query)}

    def fetch(self, query: str) -> pd.DataFrame:
        clauses, arrays = [], list[list[Any]]()
        for name in filter(self._needed_by(query).__contains__, self._needs):
            body = self._queries.get(name) or _unnest(self._given[name], arrays)
            clauses.append(f"{name} AS NOT MATERIALIZED ({body})")
        prefix = f"WITH {', '.join(clauses)} " if clauses else ""
        return self._run(prefix + translate(query, "postgres", _FUNCTIONS), arrays)

    def _needed_by(self, query: str) -> set[str]:
        return {need for word in re.findall(r"\w+", query) for need in self._needs.get(word, ())}

    def _run(self, query: str, parameters: Sequence[Any], subject: str = "a query") -> pd.DataFrame:
        """After an error, the savepoint lets the other tables be checked."""
        with _explaining(subject), self._connection.transaction():
            cursor = self._connection.execute(query, parameters)
        found = {column.name: _RESULTS.get(column.type_display, "str") for column in cursor.description or ()}
        parts = iter(lambda: cursor.fetchmany(_ROWS_AT_ONCE), [])
        frames = [_as_frame(rows, found) for rows in parts] or [_as_frame([], found)]
        return pd.concat(frames, ignore_index=True)


def _as_frame(rows: list[tuple[Any, ...]], dtypes: dict[str, str]) -> pd.DataFrame:
    """Integers are NumPy's unless one is missing, as DuckDB gives them."""
    columns = {}
    for j, (name, dtype) in enumerate(dtypes.items()):
        cells = [row[j] for row in rows]
        columns[name] = pd.Series(cells, dtype="int64" if dtype == "Int64" and None not in cells else dtype)
    return pd.DataFrame(columns, copy=False)


def _unnest(table: pd.DataFrame, arrays: list[list[Any]]) -> str:
    """Each column joins `arrays`, the query's parameters."""
    listed = []
    for _, cells in table.items():
        arrays.append(cells.tolist())
        listed.append(f"${len(arrays)}::{_ARRAYS.get(cells.dtype.kind, 'text')}[]")
    return f"SELECT * FROM unnest({', '.join(listed)}) AS given ({', '.join(table)})"
