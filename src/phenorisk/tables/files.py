"""A file on disk as a frame, by a reader chosen from its extension."""

import glob
import gzip
import importlib
import io
import zipfile
import zlib
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from types import ModuleType
from typing import Any, Literal

import pandas as pd

from phenorisk.errors import InputError
from phenorisk.tables.delimited import read_delimited
from phenorisk.tables.grid import frame_from_rows
from phenorisk.tables.limits import require_shape_within, require_within
from phenorisk.tables.marks import settle_decimal_marks
from phenorisk.tables.offline import OFFLINE

_UNSUPPORTED = (
    *(".zip", ".tar", ".bz2", ".xz", ".zst", ".parquet", ".xlsx"),
    *(".json", ".jsonl", ".xml", ".dta", ".sav", ".rds", ".feather", ".pkl"),
)


def read_table(path: str | Path, *, verbatim: bool = False) -> pd.DataFrame:
    """Read delimited text (gzipped or not), Parquet, Excel or SAS.

    Each cell of a text file is text or missing, so codes keep their zeros. The other formats keep their types.
    With `verbatim`, as for codes, only an empty cell is missing and no number is respelled.
    """
    path = Path(path)
    with reading(path):
        if not path.is_file():
            raise InputError(f"{path} is a folder. Name a file in it." if path.is_dir() else f"{path} does not exist.")
        require_within(path, "bytes", path.stat().st_size)
        frame = _READERS[format_of(path)](path, verbatim)
    if frame.empty:
        raise InputError(f"{path} has no rows.")
    return frame


@contextmanager
def reading(path: Path) -> Iterator[None]:
    try:
        yield
    except (OSError, EOFError, zlib.error, zipfile.BadZipFile) as error:
        raise _unreadable(path, error) from error


def format_of(path: Path) -> Literal["parquet", "excel", "sas", "text"]:
    name = path.name.lower()
    if name.endswith((".parquet", ".pq")):
        return "parquet"
    if name.endswith((".xlsx", ".xlsm", ".xlsb", ".xls", ".ods")):
        return "excel"
    if name.removesuffix(".gz").endswith((".xpt", ".sas7bdat")):
        return "sas"
    if name.removesuffix(".gz").endswith(_UNSUPPORTED):
        raise InputError(f"{path} is not in a supported format. Unpack or export it as CSV, Parquet, Excel or SAS.")
    return "text"


def _unreadable(path: Path, error: Exception) -> InputError:
    reason = str(error).partition("\n")[0]
    return InputError(f"{path} cannot be read ({reason}). Check that it is whole and that its extension is right.")


def _import_extra(module: str, extra: str, path: Path) -> ModuleType:
    try:
        return importlib.import_module(module)
    except ImportError:
        raise InputError(f"Reading {path} needs the {extra} extra: pip install 'phenorisk[{extra}]'") from None


def _read_parquet(path: Path) -> pd.DataFrame:
    import duckdb

    try:
        with duckdb.connect(config=OFFLINE) as connection:
            # Without these, DuckDB reads * and [ as a pattern, and a folder named site=1 as one more column.
            table = connection.read_parquet(glob.escape(str(path.resolve())), hive_partitioning=False)
            require_shape_within(path, *table.shape)
            return table.df()
    except duckdb.Error as error:
        raise _unreadable(path, error) from error


def _read_excel(path: Path, verbatim: bool) -> pd.DataFrame:
    calamine = _import_extra("python_calamine", "excel", path)
    if zipfile.is_zipfile(path):
        with zipfile.ZipFile(path) as archive:
            require_within(path, "bytes", sum(member.file_size for member in archive.infolist()))
    try:
        with path.open("rb") as file:
            workbook = calamine.CalamineWorkbook.from_filelike(file)
        visible = [
            sheet.name for sheet in workbook.sheets_metadata if sheet.visible == calamine.SheetVisibleEnum.Visible
        ]
        sheets = [workbook.get_sheet_by_name(name, load_merged_cells=False) for name in visible or workbook.sheet_names]
    except calamine.CalamineError as error:
        raise _unreadable(path, error) from error
    sheet = _data_sheet(sheets, path)
    require_shape_within(path, sheet.height, sheet.width)
    rows = enumerate(sheet.to_python(skip_empty_area=False), start=1)
    frame = frame_from_rows(rows, path, verbatim=verbatim)
    return frame if verbatim else settle_decimal_marks(frame, path)


def _data_sheet(sheets: list[Any], path: Path) -> Any:
    """The first sheet that holds a table. If a later one is larger, the first may be a cover or a dictionary."""
    tables = [sheet for sheet in sheets if sheet.height > 1 and sheet.width > 1] or sheets
    largest = max(tables, key=lambda sheet: sheet.height * sheet.width)
    if largest is not tables[0] and tables[0].height:
        raise InputError(
            f"{path}: either sheet {tables[0].name!r} or sheet {largest.name!r} could hold the patients. "
            "Delete or hide the other one."
        )
    return largest


def _read_sas(path: Path) -> pd.DataFrame:
    readstat = _import_extra("pyreadstat", "sas", path)
    name = path.name.lower()
    read = readstat.read_xport if name.removesuffix(".gz").endswith(".xpt") else readstat.read_sas7bdat
    content = io.BytesIO()
    with gzip.open(path) if name.endswith(".gz") else path.open("rb") as file:
        while content.write(file.read(1 << 24)):
            require_within(path, "bytes", content.tell())
    content.seek(0)
    try:
        frame = read(content)[0]
    except (readstat.ReadstatError, readstat.PyreadstatError, UnicodeDecodeError) as error:
        raise _unreadable(path, error) from error
    require_shape_within(path, *frame.shape)
    return frame.replace("", None)  # SAS has no missing text, only blanks


_READERS: dict[str, Callable[[Path, bool], pd.DataFrame]] = {
    "parquet": lambda path, _: _read_parquet(path),
    "sas": lambda path, _: _read_sas(path),
    "excel": _read_excel,
    "text": read_delimited,
}
