"""All that the cohort's queries need from a database. They are plain SELECTs, and write nothing to a source."""

from typing import Literal, Protocol

import pandas as pd

Reading = Literal["id", "integer", "text", "code", "time", "number"]
"""id: trimmed text, NULL if empty. integer: BIGINT. text: as stored. code: as stored, and a column stored as numbers
is an error. time: BIGINT seconds, since 1970 or since the stay began. number: DOUBLE."""

Wanted = dict[tuple[str, Reading], str]
"""The name to give each (column, reading)."""


class Engine(Protocol):
    """A method that returns text returns a relation, to be written after FROM and followed by an alias."""

    def columns(self, file: str) -> dict[str, bool]:
        """A source table's columns, and whether each is stored as integers."""

    def typed(self, file: str, wanted: Wanted) -> str:
        """A source table's rows. A column that cannot be read is reported as an error, and is NULL."""

    def put(self, table: pd.DataFrame) -> str:
        """A small table of integers and text, with no missing value."""

    def keep(self, query: str) -> str:
        """A query that later ones use several times."""

    def fetch(self, query: str) -> pd.DataFrame: ...


def count_where(condition: str) -> str:
    return f"COUNT(CASE WHEN {condition} THEN 1 END)"
