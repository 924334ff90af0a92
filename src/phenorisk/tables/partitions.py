"""Parquet files as one table, of which any process that sees the files can read some rows and columns."""

import glob
import os
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from copy import copy
from pathlib import Path
from typing import Any, Self

import numpy as np
import pandas as pd

from phenorisk.errors import InputError, some_names
from phenorisk.tables.frames import match_columns
from phenorisk.tables.offline import OFFLINE

MAX_ROWS = 200_000_000
_PLACE = "place of the row among those asked for"


class Partitions:
    """A folder of Parquet files, a pattern such as "ward/*.parquet", or a list of files, all with the same columns.

    Rows are numbered through the files: in the list's order, and otherwise in the order of their paths.
    """

    def __init__(self, source: str | os.PathLike[str] | Iterable[str | os.PathLike[str]]) -> None:
        self.files = [path.resolve() for path in _find(source)]
        if not self.files:
            raise InputError(f"{source} has no Parquet file.")
        with _connection() as connection:
            names, counts = zip(*(_describe(connection, path) for path in self.files), strict=True)
        for path, own in zip(self.files, names, strict=True):
            if odd := sorted({*own} ^ {*names[0]}):
                raise InputError(
                    f"Only one of {self.files[0]} and {path} has {some_names(odd)}. Give all the same columns."
                )
        self.columns: list[str] = names[0]
        self.stamps = [(path.stat().st_size, path.stat().st_mtime_ns) for path in self.files]
        self._starts = np.cumsum([0, *counts])
        if len(self) > MAX_ROWS:
            raise InputError(f"{source} is over the limit of {MAX_ROWS:,} rows. Keep only the files you need.")

    def __len__(self) -> int:
        return int(self._starts[-1])

    def __repr__(self) -> str:
        return f"Partitions({len(self.files):,} files, {len(self):,} rows, {len(self.columns):,} columns)"

    def __array__(self, *_: Any, **__: Any) -> np.ndarray:
        raise InputError("Only HIFM reads Partitions, and only as X. Call .read() for a data frame.")

    def drop(self, columns: Sequence[str]) -> Self:
        """The same table without those columns."""
        other, dropped = copy(self), set(self._match(columns))
        other.columns = [name for name in self.columns if name not in dropped]
        return other

    def read(self, columns: Sequence[str] | None = None, rows: np.ndarray | None = None) -> pd.DataFrame:
        """Those columns and row numbers, by default all. Only the files that hold the rows are opened."""
        names = self.columns if columns is None else _listed(columns)
        rows = np.arange(len(self)) if rows is None else np.asarray(rows)
        if len(rows) and not 0 <= rows.min() <= rows.max() < len(self):
            raise InputError(f"Rows are numbered from 0 to {len(self) - 1:,}.")
        owners = np.searchsorted(self._starts, rows, "right") - 1
        needed = np.flatnonzero(np.bincount(owners, minlength=1)) if len(rows) else np.zeros(1, int)
        wanted = {"file": np.searchsorted(needed, owners), "number": rows - self._starts[owners]}
        selected = "".join(', t."' + name.replace('"', '""') + '"' for name in self._match(names))
        with _connection() as connection:
            connection.register("wanted", pd.DataFrame(wanted | {"place": np.arange(len(rows))}))
            frame = connection.execute(
                f'SELECT w.place AS "{_PLACE}" {selected} '
                "FROM read_parquet(?, union_by_name = true, hive_partitioning = false) t "
                "JOIN wanted w ON t.file_index = w.file AND t.file_row_number = w.number",
                [[self._unchanged(number) for number in needed.tolist()]],
            ).df()
        order = np.argsort(frame.pop(_PLACE).to_numpy(), kind="stable")
        return frame.take(order).set_axis(names, axis="columns").set_axis(pd.Index(rows))

    def _match(self, columns: Sequence[str]) -> list[str]:
        header = pd.DataFrame(np.array([self.columns], object), columns=self.columns, dtype=object)
        return match_columns(header, _listed(columns)).iloc[0].tolist()

    def _unchanged(self, number: int) -> str:
        path = self.files[number]
        if not path.is_file() or path.stat().st_size != self.stamps[number][0]:
            raise InputError(f"{path} has changed, or is not there. Every Dask worker must see it at that path.")
        return glob.escape(str(path))


def _listed(columns: Sequence[str]) -> list[str]:
    return [columns] if isinstance(columns, str) else list(columns)


def _find(source: str | os.PathLike[str] | Iterable[str | os.PathLike[str]]) -> list[Path]:
    if not isinstance(source, str | os.PathLike):
        return list(map(Path, source))
    if (path := Path(source)).is_dir():
        return sorted(file for file in path.rglob("*") if file.suffix.lower() in (".parquet", ".pq") and file.is_file())
    return [path] if path.exists() else sorted(map(Path, glob.glob(str(source), recursive=True)))  # noqa: PTH207


def _describe(connection: Any, path: Path) -> tuple[list[str], int]:
    table = connection.read_parquet(glob.escape(str(path)), hive_partitioning=False)
    if taken := {"file_index", "file_row_number"} & {name.lower() for name in table.columns}:
        raise InputError(f"{path} has a column named {min(taken)!r}, a name that the reader needs. Rename it.")
    return table.columns, table.shape[0]


@contextmanager
def _connection() -> Iterator[Any]:
    import duckdb

    # With no temporary folder, no row is spilled to disk.
    try:
        with duckdb.connect(config=OFFLINE | {"temp_directory": ""}) as connection:
            yield connection
    except duckdb.Error as error:
        reason = str(error).partition("\n")[0]
        raise InputError(f"A partition cannot be read ({reason}). Check that each is a whole Parquet file.") from error
