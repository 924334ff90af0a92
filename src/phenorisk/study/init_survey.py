"""A quick look at the tables in a folder."""

import re
from collections.abc import Iterator
from contextlib import contextmanager
from itertools import islice
from pathlib import Path
from typing import Any

import pandas as pd

from phenorisk.cohort.codes import icd_version
from phenorisk.cohort.description import Extract, Source
from phenorisk.cohort.engine import Wanted
from phenorisk.cohort.files import Files, open_files
from phenorisk.cohort.folder import find_files, is_hidden, is_table
from phenorisk.cohort.sources import select
from phenorisk.errors import InputError, some_names
from phenorisk.tables import to_labels
from phenorisk.tables.delimited import open_rows
from phenorisk.tables.files import format_of, reading
from phenorisk.tables.findings import Findings
from phenorisk.tables.grid import find_table

HEAD_ROWS = 5_000
MOST_TABLES = 500
_DEEPEST = 3
_SHARD = re.compile(r"(?:part|data|shard|chunk)?[-_ ]?\d.*", re.IGNORECASE)
_SIBLING = re.compile(r"[-_ ](?:part[-_ ]?)?\d+$")


@contextmanager
def survey_folder(folder: Path) -> Iterator["Survey"]:
    with open_files(Extract.model_construct(), folder, Findings(folder)) as engine:
        yield Survey(folder, engine)


class Survey:
    """`files` are the tables, each a file or a folder of shards, the shallowest first. `notes` are for the user."""

    def __init__(self, folder: Path, engine: Files) -> None:
        self.folder, self._engine = folder, engine
        self.notes: list[str] = []
        self._heads: dict[str, pd.DataFrame] = {}
        found = list(islice(self._tables_in(folder, 0), MOST_TABLES + 1))
        if not 0 < len(found) <= MOST_TABLES:
            held = f"more than {MOST_TABLES} tables" if found else "no CSV, Parquet, Excel or SAS file"
            raise InputError(f"{folder} holds {held}. Name the folder of one extract, or a single table.")
        self.files = sorted(map(self._relative, found), key=lambda file: file.count("/"))

    def name_of(self, file: str) -> str:
        """ "person", for PERSON.csv.gz, cdm_person.parquet, omop.person.csv, person/ or person_001.csv."""
        parts = (self.folder / file).resolve().name.casefold().removesuffix(".gz").split(".")
        return _SIBLING.sub("", re.sub(r"^(?:cdm|omop)_", "", parts[-2] if len(parts) > 1 else parts[0]))

    def files_named(self, name: str) -> list[str]:
        return [file for file in self.files if self.name_of(file) == name]

    def only(self, files: list[str]) -> str:
        """A table's one file, or a pattern for its numbered parts. To use one of several would lose rows."""
        if len(files) == 1:
            return files[0]
        patterns = {re.sub(r"\d+(?=\.[^/]+$)", "*", file) for file in files}
        if len(patterns) == 1 and len(find_files(self.folder, min(patterns))) == len(files):
            return min(patterns)
        raise InputError(
            f"{some_names(files)} in {self.folder} seem to be one table. If they are parts of it, move them into "
            f"a folder named {self.name_of(files[0])}; if they are copies, keep one."
        )

    def head(self, file: str) -> pd.DataFrame:
        """The first rows, as text. A table that cannot be read has no columns, and a note says why."""
        if file not in self._heads:
            try:
                self._heads[file] = self._read_head(file).apply(to_labels)
            except InputError as error:
                self.notes.append(str(error))
                self._heads[file] = pd.DataFrame()
        return self._heads[file]

    def tally(self, source: dict[str, Any], column: str, *, filtered: bool = True) -> pd.Series:
        """The number of rows with each value of a column, in the whole of a source, the commonest first."""
        keys = ("file", "patient", "where", "unless") if filtered else ("file", "patient")
        rows = Source.model_validate({key: source[key] for key in keys if key in source})
        relation = select(self._engine, rows, {"cell": (column, "text")}, Findings(self.folder)).relation
        query = f"SELECT cell, COUNT(*) AS n FROM {relation} AS t GROUP BY cell ORDER BY n DESC, cell"
        return self._engine.fetch(query).set_index("cell")["n"]

    def _relative(self, path: Path) -> str:
        return path.relative_to(self.folder).as_posix()

    def _tables_in(self, folder: Path, depth: int) -> Iterator[Path]:
        for path in sorted(folder.iterdir()):
            if is_hidden(path.name):
                continue
            if (is_table(path) and not _is_document(path)) or (path.is_dir() and self._holds_shards(path)):
                yield path
            elif path.is_dir() and depth < _DEEPEST:
                yield from self._tables_in(path, depth + 1)

    def _holds_shards(self, folder: Path) -> bool:
        try:
            shards = find_files(self.folder, self._relative(folder))
            if len(shards) == 1:
                return bool(_SHARD.fullmatch(shards[0].name))
            ends = (frozenset(self._engine.columns(self._relative(path))) for path in (*shards[:3], *shards[-3:]))
            return len(set(ends)) == 1
        except InputError:
            return False

    def _read_head(self, file: str) -> pd.DataFrame:
        columns, first = list(self._engine.columns(file)), find_files(self.folder, file)[0]
        if format_of(first) == "text":  # the engine would read all of it
            with reading(first), open_rows(first, any_size=True) as (_, rows):
                _, names, body = find_table(rows, first)
                return pd.DataFrame(islice(body, HEAD_ROWS), columns=names, dtype="str")[columns]
        wanted: Wanted = {(name, "text"): f"c{j}" for j, name in enumerate(columns)}
        head = self._engine.fetch(f"SELECT * FROM {self._engine.typed(file, wanted)} AS t LIMIT {HEAD_ROWS}")
        return head.set_axis(columns, axis=1)


def _is_document(path: Path) -> bool:
    return bool(re.match(r"licen[cs]e|readme|sha\d+sums|changelog", path.name, re.IGNORECASE))


def look_like_icd(cells: pd.Series) -> bool:
    """Digits alone could be anything, so some codes must have a letter or a dot."""
    codes = cells.dropna().str.upper().str.split(r"[,;| ]").str[0]
    shaped = codes.map(lambda code: icd_version(code) is not None)
    return bool(len(codes) and shaped.mean() >= 0.8 and not codes[shaped].str.isdigit().all())
