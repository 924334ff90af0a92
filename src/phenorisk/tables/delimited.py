"""Delimited text, such as CSV and TSV.

DuckDB's reader cannot replace this one. When strict, it refuses mixed line ends and lines of spaces; when told to pad
such lines, it drops every row after an unclosed quote without a word.
"""

import csv
import gzip
import re
from collections import Counter
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from itertools import chain, islice
from pathlib import Path
from typing import TextIO

import pandas as pd

from phenorisk.errors import InputError
from phenorisk.tables.grid import HEAD_ROWS, Row, frame_from_rows
from phenorisk.tables.limits import LIMITS, require_within
from phenorisk.tables.marks import settle_decimal_marks

_SEPARATORS = ",\t;|"
_QUOTED_CELL = re.compile(rf'(?<![^{_SEPARATORS} \n])(?:"[^"]*(?:"|\Z))+')


def read_delimited(path: Path, verbatim: bool = False) -> pd.DataFrame:
    with open_rows(path) as (separator, rows):
        frame = frame_from_rows(rows, path, dtype="str", verbatim=verbatim)
    return frame if verbatim else settle_decimal_marks(frame, path, semicolons=separator == ";")


@contextmanager
def open_rows(path: Path, *, any_size: bool = False) -> Iterator[tuple[str, Iterator[Row]]]:
    """The separator, and the rows as they are read."""
    opener = gzip.open if path.suffix.lower() == ".gz" else open
    try:
        with opener(path, "rt", encoding="utf-8-sig") as file:
            lines = _lines(file, path, any_size)
            head = list(islice(lines, HEAD_ROWS))
            separator = max(_SEPARATORS, key=lambda candidate: _regularity(head, candidate))
            yield separator, _rows(chain(head, lines), separator, path)
    except UnicodeDecodeError:
        raise InputError(f'{path} is not UTF-8 text. Save it again as UTF-8 (in Excel, "CSV UTF-8").') from None


def _lines(file: TextIO, path: Path, any_size: bool) -> Iterator[str]:
    total = 0
    while line := file.readline(LIMITS["characters in a line"] + 1):
        total += len(line)
        require_within(path, "characters in a line", len(line))
        if not any_size:
            require_within(path, "bytes", total)
        yield line


def _regularity(lines: list[str], separator: str) -> tuple[int, int]:
    """How many lines the separator splits into the same number of fields, and that number."""
    records = _QUOTED_CELL.sub("", "".join(lines)).split("\n")
    counts = Counter(record.count(separator) for record in records)
    return max(((n_lines, n_separators) for n_separators, n_lines in counts.items() if n_separators), default=(0, 0))


def _rows(lines: Iterable[str], separator: str, path: Path) -> Iterator[Row]:
    # A strict reader notices an unclosed quote, but also objects to padding after a closing one.
    padding = re.compile(rf'" +(?={re.escape(separator)}|$)')
    unpadded = (padding.sub('"', line) for line in lines)
    reader = csv.reader(unpadded, delimiter=separator, skipinitialspace=True, strict=True)
    line = 1
    try:
        for cells in reader:
            yield line, cells
            line = reader.line_num + 1
    except csv.Error as error:
        raise InputError(
            f"{path}, line {line}: a quote is misplaced or never closed, or a cell is too long ({error}). "
            "Put the whole cell in quotes, and double each quote inside it."
        ) from None
