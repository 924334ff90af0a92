"""The engine for a folder of files: DuckDB reads them as text, out of core, and converts them by declaration."""

import csv
import glob
import os
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from itertools import count
from pathlib import Path
from typing import Any

import duckdb
import pandas as pd

from phenorisk.cohort.conversion import Conversion, literal
from phenorisk.cohort.description import Extract
from phenorisk.cohort.engine import Wanted
from phenorisk.cohort.folder import find_files
from phenorisk.errors import InputError
from phenorisk.tables.cells import label_of
from phenorisk.tables.delimited import open_rows
from phenorisk.tables.files import format_of, read_table, reading
from phenorisk.tables.findings import Findings
from phenorisk.tables.frames import find_column, require_distinct
from phenorisk.tables.grid import find_table
from phenorisk.tables.offline import OFFLINE

_MB_FOR_A_THREAD = 150
_MIXED = "VARCHAR OF NUMBERS"
"""The type of text of which some was stored as numbers."""


@contextmanager
def open_files(extract: Extract, folder: Path, findings: Findings) -> Iterator["Files"]:
    """Staged rows and spills are patients' data, so they live in a folder that only its owner can read."""
    with tempfile.TemporaryDirectory(prefix="phenorisk-") as private:
        config: dict[str, Any] = {
            **OFFLINE,
            "memory_limit": f"{extract.memory_mb}MB",
            "threads": max(1, min(os.cpu_count() or 1, extract.memory_mb // _MB_FOR_A_THREAD)),
            "temp_directory": str(Path(private, "spill")),
            "preserve_insertion_order": False,
        }
        try:
            with duckdb.connect(Path(private, "staged.duckdb"), config=config) as connection:
                connection.execute("SET enable_progress_bar = false")
                yield Files(connection, extract, folder, Path(private), findings)
        except duckdb.OutOfMemoryException as error:
            raise InputError(
                f"The extract needs more than memory_mb = {extract.memory_mb}, or more room in {Path(private).parent}. "
                "Raise memory_mb under [extract], or set TMPDIR to a larger disk."
            ) from error


@dataclass(frozen=True)
class _Stored:
    """A table's files and its columns' types. A workbook or SAS file is read whole, into `frames`."""

    paths: list[Path]
    types: dict[str, str]
    frames: dict[Path, pd.DataFrame]


class Files:
    def __init__(
        self, connection: duckdb.DuckDBPyConnection, extract: Extract, folder: Path, private: Path, findings: Findings
    ) -> None:
        self.connection, self.extract, self.findings = connection, extract, findings
        self._folder, self._private = folder, private
        self._stored: dict[str, _Stored] = {}
        self._names = (f"kept_{number}" for number in count())

    def columns(self, file: str) -> dict[str, bool]:
        return {name: kind in ("BIGINT", "INTEGER") for name, kind in self._open(file).types.items()}

    def typed(self, file: str, wanted: Wanted) -> str:
        stored = self._open(file)
        names = list(dict.fromkeys(column for column, _ in wanted))
        with self._naming(file):
            raw = self._raw(stored, names)
            conversion = Conversion(self, self.extract, raw, self.findings)
            columns = [
                f"{conversion.read(f'c{names.index(name)}', stored.types[name], how, f'{file}: column {name!r}')} "
                f"AS {alias}"
                for (name, how), alias in wanted.items()
            ]
            query = f"SELECT {', '.join(columns)} FROM {raw} AS raw {' '.join(conversion.joins)}"
            return self.keep(query) if conversion.is_costly else f"({query})"

    def put(self, table: pd.DataFrame) -> str:
        self.connection.register("given", table)
        types = {"i": "BIGINT", "f": "DOUBLE", "b": "BOOLEAN"}
        columns = (f"CAST({name} AS {types.get(table[name].dtype.kind, 'VARCHAR')}) AS {name}" for name in table)
        return self.keep(f"SELECT {', '.join(columns)} FROM given")

    def keep(self, query: str) -> str:
        name = next(self._names)
        self.connection.execute(f"CREATE TEMPORARY TABLE {name} AS {query}")
        return name

    def fetch(self, query: str) -> pd.DataFrame:
        with self._naming("A file of the extract"):
            return self.connection.execute(query).df()

    @contextmanager
    def _naming(self, file: str) -> Iterator[None]:
        try:
            yield
        except duckdb.OutOfMemoryException:
            raise
        except duckdb.Error as error:
            reason = str(error).partition("\n")[0]
            raise InputError(f"{file} cannot be read ({reason}). Check that it is whole.") from error

    def _open(self, file: str) -> _Stored:
        if file not in self._stored:
            with reading(self._folder / file):
                paths = find_files(self._folder, file)
            self.findings.inputs += [path for path in paths if path not in self.findings.inputs]
            if len(formats := {format_of(path) for path in paths}) > 1:
                raise InputError(f"The folder {file!r} mixes {' and '.join(sorted(formats))} files. Keep one kind.")
            with self._naming(file):
                self._stored[file] = self._describe(paths, formats.pop())
        return self._stored[file]

    def _describe(self, paths: list[Path], file_format: str) -> _Stored:
        if file_format == "parquet":
            described = self.connection.execute(f"DESCRIBE SELECT * FROM {_parquet(paths)}").fetchall()
            types = {name: kind for name, kind, *_ in described}
            listed = ", ".join(map(_path, paths))
            numeric = f"SELECT DISTINCT name FROM parquet_schema([{listed}]) WHERE type IN ('INT64', 'DOUBLE')"
            for (name,) in self.connection.execute(numeric).fetchall():
                if types.get(name) == "VARCHAR":  # in other shards
                    types[name] = _MIXED
            return _Stored(paths, types, {})
        if file_format == "text":
            with _open_text(paths[0]) as (_, _, names, _):
                return _Stored(paths, {name: "VARCHAR" for name in names if name}, {})
        frames = {path: read_table(path, verbatim=True) for path in paths}
        types = {name: _type_of_cells(cells) for name, cells in frames[paths[0]].items()}
        return _Stored(paths, types, frames)

    def _raw(self, stored: _Stored, names: list[str]) -> str:
        """The named columns, as c0, c1..."""
        if format_of(stored.paths[0]) == "parquet":
            quoted = ('"' + name.replace('"', '""') + '"' for name in names)
            columns = ", ".join(f"{name} AS c{j}" for j, name in enumerate(quoted))
            return f"(SELECT {columns} FROM {_parquet(stored.paths)})"
        shards = [
            self._stage_frame(stored.frames[path], path, names) if stored.frames else self._stage_text(path, names)
            for path in stored.paths
        ]
        return f"({' UNION ALL '.join(f'SELECT * FROM {shard}' for shard in shards)})"

    def _stage_frame(self, frame: pd.DataFrame, path: Path, names: list[str]) -> str:
        picked = (frame.iloc[:, j] for j in _positions(list(frame), names, path))
        texts = {f"c{j}": cells.astype(object).map(_as_text) for j, cells in enumerate(picked)}
        return self.put(pd.DataFrame(texts, dtype=object))

    def _stage_text(self, path: Path, names: list[str]) -> str:
        with _open_text(path) as (separator, line, header, rows):
            positions = _positions(header, names, path)
            # DuckDB is quick. The row reader accepts more, and names the line that it cannot accept.
            with suppress(duckdb.InvalidInputException):
                if line == 1:
                    return self._read_csv(path, separator, len(header), positions)
            with suppress(duckdb.InvalidInputException):
                if line == 1 and separator == "\t":  # OMOP's vocabularies, for one, use tabs and never quote
                    staged = self._read_csv(path, separator, len(header), positions, quote="")
                    self.findings.warnings.append(f"{path.name}: its quotes do not pair up, so they are read as text.")
                    return staged
            plain = self._private / "plain.csv"
            with plain.open("w", encoding="utf-8", newline="") as file:
                writer = csv.writer(file)
                writer.writerow(["row", *names])
                writer.writerows(["-", *(cells[j] for j in positions)] for cells in rows)
        return self._read_csv(plain, ",", len(names) + 1, list(range(1, len(names) + 1)))

    def _read_csv(self, path: Path, separator: str, width: int, positions: list[int], quote: str = '"') -> str:
        """Nothing is sniffed or skipped: a row that does not fit the header is an error."""
        types = ", ".join(f"f{j}: 'VARCHAR'" for j in range(width))
        filled = ", ".join(f"nullif(trim(f{j}), '')" for j in range(width))
        return self.keep(
            f"SELECT {', '.join(f'f{j} AS c{k}' for k, j in enumerate(positions))} FROM read_csv({_path(path)}, "
            f"columns = {{{types}}}, delim = {literal(separator)}, quote = '{quote}', escape = '{quote}', "
            "header = true, auto_detect = false, strict_mode = true, hive_partitioning = false, "
            f"buffer_size = 8000000, compression = '{'gzip' if path.suffix.lower() == '.gz' else 'none'}') "
            f"WHERE coalesce({filled}) IS NOT NULL"
        )


@contextmanager
def _open_text(path: Path) -> Iterator[tuple[str, int, list[str], Iterator[list[str]]]]:
    with reading(path), open_rows(path, any_size=True) as (separator, rows):
        line, names, body = find_table(rows, path)
        require_distinct(filter(None, names), str(path))
        yield separator, line, names, body


def _positions(header: list[str], names: list[str], path: Path) -> list[int]:
    try:
        return [header.index(find_column(header, name)) for name in names]
    except InputError as error:
        raise InputError(f"{path} differs from the other files of its folder. {error}") from None


def _path(path: Path) -> str:
    return literal(glob.escape(str(path.resolve())))  # DuckDB reads * and [ as a pattern


def _parquet(paths: list[Path]) -> str:
    return f"read_parquet([{', '.join(map(_path, paths))}], hive_partitioning = false, union_by_name = true)"


def _type_of_cells(cells: pd.Series) -> str:
    numbers = any(isinstance(cell, int | float) for cell in cells.dropna().astype(object).unique())
    return _MIXED if numbers else "VARCHAR"


def _as_text(cell: Any) -> str:
    return cell if isinstance(cell, str) else label_of(cell) or ""
