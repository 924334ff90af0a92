"""A described source as a portable query, with its joins and filters applied and its columns under fixed names."""

from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import PurePath

import pandas as pd

from phenorisk.cohort.code_lists import CodeLists
from phenorisk.cohort.codes import plain_code
from phenorisk.cohort.description import Rows, Source
from phenorisk.cohort.engine import Engine, Reading, Wanted
from phenorisk.errors import InputError, count_rows
from phenorisk.tables.findings import Findings
from phenorisk.tables.frames import find_column, loose

Fields = Mapping[str, tuple[str | list[str] | None, Reading]]
"""For each name in the query: the source's column, or several of which the first that is filled counts; and its
reading. A field with no column is left out."""


@dataclass(frozen=True)
class Selected:
    """`unjoined` names the columns that are 1 where a row's key is not in a joined file, with that file."""

    relation: str
    fields: frozenset[str]
    unjoined: dict[str, str]


def select(engine: Engine, source: Source, fields: Fields, findings: Findings) -> Selected:
    tables = _Tables(engine, source)
    columns, links, unjoined, problems = {}, [], {}, Findings(findings.source)
    for name, (given, how) in fields.items():
        if given is not None:
            choices = []
            for column in [given] if isinstance(given, str) else given:
                with problems.collecting():
                    choices.append(tables.find(column, how))
            columns[name] = _first_filled(choices, how)
    for j, join in enumerate(source.join, 1):
        with problems.collecting():
            links.append(
                [(tables.find(own, "id", range(j)), tables.find(key, "id", [j])) for own, key in join.on.items()]
            )
    filters = []
    for j, rows in enumerate(tables.parts):
        with problems.collecting():
            filters.append(_filters(tables, rows, [j] if j else None))
    if problems.errors:
        raise InputError("\n".join(problems.errors))

    typed = [engine.typed(rows.file, wanted) for rows, wanted in zip(tables.parts, tables.wanted, strict=True)]
    query = f"{typed[0]} AS t0"
    for j, (join, link) in enumerate(zip(source.join, links, strict=True), 1):
        keys = [key for _, key in link]
        kept = " AND ".join([*(f"{key} IS NOT NULL" for key in keys), *_conditions(engine, filters[j], typed)])
        lookup = engine.keep(f"SELECT DISTINCT * FROM {typed[j]} AS t{j} WHERE {kept}")
        if n_keys := count_repeated(engine, f"{lookup} AS t{j}", ", ".join(keys)):
            findings.errors.append(
                f"{join.file}: duplicates of {', '.join(map(repr, join.on.values()))} disagree, in "
                f"{count_rows(n_keys)}. Keep one row for each, or join on more columns."
            )
        query += f" LEFT JOIN {lookup} AS t{j} ON {' AND '.join(f'{own} = {key}' for own, key in link)}"
        if not (join.where or join.unless):
            columns[f"unjoined_{j}"] = f"CASE WHEN {link[0][0]} IS NOT NULL AND {keys[0]} IS NULL THEN 1 ELSE 0 END"
            unjoined[f"unjoined_{j}"] = f"{', '.join(map(repr, join.on))} is not in {join.file}"
    if conditions := _conditions(engine, filters[0], typed):
        query += f" WHERE {' AND '.join(conditions)}"
    listed = ", ".join(f"{expression} AS {name}" for name, expression in columns.items())
    return Selected(f"(SELECT {listed} FROM {query})", frozenset(columns), unjoined)


def count_repeated(engine: Engine, relation: str, key: str) -> int:
    """The number of rows that share their key with another."""
    repeats = f"SELECT COUNT(*) AS n FROM {relation} GROUP BY {key} HAVING COUNT(*) > 1"
    return int(engine.fetch(f"SELECT COALESCE(SUM(n), 0) AS n FROM ({repeats}) AS repeats").iat[0, 0])


def holds_integers(engine: Engine, source: Source, name: str) -> bool:
    tables = _Tables(engine, source)
    j, column = tables.locate(name, None)
    return tables.columns[j][column]


class _Tables:
    """A source's own table, t0, and those that it joins, with the columns asked of each so far."""

    def __init__(self, engine: Engine, source: Source) -> None:
        self.parts: list[Rows] = [source, *source.join]
        self.columns = [engine.columns(part.file) for part in self.parts]
        self.wanted: list[Wanted] = [{} for _ in self.parts]
        self._names = [getattr(part, "name", None) or PurePath(part.file).name.split(".")[0] for part in self.parts]

    def locate(self, name: str, among: range | list[int] | None) -> tuple[int, str]:
        among = range(len(self.parts)) if among is None else among
        table, _, rest = name.partition(".")
        places = [(j, name) for j in among] + [
            (j, rest) for j in reversed(among) if loose(table) == loose(self._names[j])
        ]
        j, name = next((at for at in places if loose(at[1]) in map(loose, self.columns[at[0]])), places[0])
        try:
            return j, find_column(list(self.columns[j]), name)
        except InputError as error:
            raise InputError(f"{self.parts[j].file}: {error}") from None

    def find(self, name: str, how: Reading, among: range | list[int] | None = None) -> str:
        j, column = self.locate(name, among)
        return f"t{j}.{self.wanted[j].setdefault((column, how), f'v{len(self.wanted[j])}')}"


_Filter = tuple[str, list[str], bool]


def _filters(tables: _Tables, rows: Rows, among: list[int] | None) -> list[_Filter]:
    tests = [(*test, True) for test in rows.where.items()] + [(*test, False) for test in rows.unless.items()]
    return [(tables.find(name, "text", among), patterns, kept) for name, patterns, kept in tests]


def _conditions(engine: Engine, filters: list[_Filter], typed: list[str]) -> list[str]:
    """A column's distinct values are matched here, so that no pattern reaches SQL and every engine agrees."""
    conditions = []
    for column, patterns, kept in filters:
        table, value = column.partition(".")[0], f"COALESCE({column}, '')"
        values = engine.fetch(f"SELECT DISTINCT {value} AS cell FROM {typed[int(table[1:])]} AS {table}")["cell"]
        lists = CodeLists({"match": patterns}, "text")
        passing = [cell for cell in sorted({"", *values}) if bool(lists.groups_of(plain_code(cell))) == kept]
        conditions.append(
            f"{value} IN (SELECT cell FROM {engine.put(pd.DataFrame({'cell': passing}, dtype=str))} AS f)"
        )
    return conditions


def _first_filled(choices: list[str], how: Reading) -> str:
    if len(choices) == 1:
        return choices[0]
    return (
        f"COALESCE({', '.join(f'NULLIF(TRIM({c}), {chr(39) * 2})' if how in ('text', 'code') else c for c in choices)})"
    )
