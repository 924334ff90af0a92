"""A described source as a portable query, with its joins and filters applied and its columns under fixed names."""

from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import PurePath

import pandas as pd

from phenorisk.cohort.code_lists import match_cells
from phenorisk.cohort.description import Rows, Source
from phenorisk.cohort.engine import Engine, Reading, Wanted, count_where
from phenorisk.errors import SMALL_COUNT, InputError, count_rows
from phenorisk.tables.findings import Findings
from phenorisk.tables.frames import find_column, loose

RESPELLED = (
    ", though it would be if leading zeros and letter case were ignored. Export the ids in the same way in both files."
)
_SAMPLE = 20_000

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
        dates = any(how == "time" for _, how in tables.wanted[j]) and not (join.where or join.unless)
        if problem := _mismatch(engine, query, f"{lookup} AS t{j}", link[0], must_match=dates):
            findings.errors.append(f"{source.file}: {next(iter(join.on))!r} is not in {join.file}{problem}")
        query += f" LEFT JOIN {lookup} AS t{j} ON {' AND '.join(f'{own} = {key}' for own, key in link)}"
        if not (join.where or join.unless):
            columns[f"unjoined_{j}"] = f"CASE WHEN {link[0][0]} IS NOT NULL AND {keys[0]} IS NULL THEN 1 ELSE 0 END"
            unjoined[f"unjoined_{j}"] = f"{', '.join(map(repr, join.on))} is not in {join.file}"
    if conditions := _conditions(engine, filters[0], typed):
        query += f" WHERE {' AND '.join(conditions)}"
    listed = ", ".join(f"{expression} AS {name}" for name, expression in columns.items())
    return Selected(f"(SELECT {listed} FROM {query})", frozenset(columns), unjoined)


def _mismatch(engine: Engine, rows: str, lookup: str, link: tuple[str, str], must_match: bool) -> str:
    """Why the first rows' keys do not join, if so. A billing code that loses its stay would count before discharge."""
    own, key = link
    sample = engine.keep(
        f"SELECT s.id, MAX(CASE WHEN {key} IS NULL THEN 0 ELSE 1 END) AS met FROM (SELECT {own} AS id FROM {rows} "
        f"WHERE {own} IS NOT NULL LIMIT {_SAMPLE}) AS s LEFT JOIN {lookup} ON {key} = s.id GROUP BY s.id"
    )
    n_ids, n_met = engine.fetch(f"SELECT COUNT(*) AS n, {count_where('met = 1')} AS met FROM {sample} AS s").iloc[0]
    respelled = f"SELECT COUNT(*) AS n FROM {sample} AS s JOIN {lookup} ON {bare(key)} = {bare('s.id')} WHERE met = 0"
    if n_met < n_ids and engine.fetch(respelled).iat[0, 0]:
        return RESPELLED
    any_met = f"SELECT 1 AS met FROM {rows} JOIN {lookup} ON {key} = {own} LIMIT 1"
    if must_match and n_ids > SMALL_COUNT and not n_met and engine.fetch(any_met).empty:
        return ", in any row. Check that both hold the same ids."
    return ""


def bare(id: str) -> str:
    return f"TRIM(LEADING '0' FROM LOWER({id}))"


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
        passing = [cell for cell, meets in match_cells({"", *values}, patterns).items() if meets == kept]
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
