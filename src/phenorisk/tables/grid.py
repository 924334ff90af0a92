"""The table within rows of cells as people lay them out: a title, a header, empty rows and spare columns."""

import re
from collections import Counter
from collections.abc import Iterable, Iterator
from itertools import chain, islice
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from phenorisk.errors import InputError
from phenorisk.tables.cells import MISSING_WORDS, label_of, number_of, tidy
from phenorisk.tables.frames import require_distinct
from phenorisk.tables.limits import require_shape_within, require_within

Row = tuple[int, list[Any]]
"""A line number and its cells. An empty cell is ""."""

HEAD_ROWS = 200
_CHUNK_CELLS = 1 << 18
_TOTAL = re.compile(r"(?:(?:grand |sub)?totals?|sum|mean|average):?", re.IGNORECASE)


def frame_from_rows(rows: Iterable[Row], path: Path, dtype: str | None = None, verbatim: bool = False) -> pd.DataFrame:
    """Every row below the header that holds anything becomes a row of the frame, or else there is an InputError."""
    _, names, body = find_table(_limited(rows, path), path)
    cells = _read_body(body, len(names), path, frozenset({""}) if verbatim else MISSING_WORDS)
    _refuse_totals(cells, path)
    kept = _name_columns(names, cells, path)
    frame = pd.DataFrame(cells[:, list(kept)], columns=list(kept.values()), dtype=dtype)
    return frame if dtype else frame.infer_objects()


def find_table(rows: Iterable[Row], path: Path) -> tuple[int, list[str], Iterator[list[Any]]]:
    """The header's line, its names ("" for a spare column), and the rows below it that hold anything."""
    rows = (row for row in rows if any(map(_is_filled, row[1])))
    head = list(islice(rows, HEAD_ROWS))
    if not head:
        raise InputError(f"{path} is empty. It needs a header, then a row for each patient.")
    lengths = Counter(len(cells) for _, cells in head)
    width = max(lengths, key=lambda length: (lengths[length], length))
    start = _header_position(head, width)
    names = [tidy(str(_clean(cell) if isinstance(cell, float) else cell)) for cell in head[start][1]]
    if any(names[width:]) or any(len(cells) == len(names) for _, cells in head[start + 1 :]):
        width = len(names)
    require_within(path, "columns", width)
    _require_header(names, head[start:], path)
    return head[start][0], [*names, *[""] * width][:width], _of_width(chain(head[start + 1 :], rows), width, path)


def _limited(rows: Iterable[Row], path: Path) -> Iterator[Row]:
    for line, cells in rows:
        require_within(path, "rows", line - 1)
        yield line, cells


def _of_width(rows: Iterable[Row], width: int, path: Path) -> Iterator[list[Any]]:
    for line, cells in rows:
        if len(cells) != width:
            raise InputError(
                f"{path}, line {line}: expected {width} fields, but found {len(cells)}. Give every row one field "
                "for each column, quote text that holds the separator, and remove any note below the table."
            )
        yield cells


def _is_filled(cell: Any) -> bool:
    return not isinstance(cell, str) or bool(cell.strip())


def _is_number(cell: Any) -> bool:
    return number_of(label_of(cell) or "") is not None


def _header_position(head: list[Row], width: int) -> int:
    """A title or a line of export details fills at most half of the table's width, or is a short row above names."""
    filled = [sum(map(_is_filled, cells)) for _, cells in head]
    fullest = max(count for count, (_, cells) in zip(filled, head, strict=True) if len(cells) == width)
    j = next(j for j, count in enumerate(filled) if 2 * count > fullest)
    has_values = [any(str(cell)[:1].isdigit() for cell in cells) for _, cells in head[j + 1 : j + 3]]
    return j + (len(head[j][1]) < width and has_values == [False, True] and filled[j + 1] == width)


def _require_header(names: list[str], rows: list[Row], path: Path) -> None:
    """Refuse to use a patient's row as the header. Codes may name columns, so some numbers there are fine."""
    named = [name for name in names if name]
    if not any(map(_is_number, named)) or named == [str(j) for j in range(len(named))]:
        return
    for j, name in enumerate(names):
        if label_of(name) and not _is_number(name) and any(j < len(row) and _is_number(row[j]) for _, row in rows[1:]):
            return
    raise InputError(
        f"{path}, line {rows[0][0]}: expected column names, but found values. Add a header that names them."
    )


def _read_body(rows: Iterator[list[Any]], width: int, path: Path, missing: frozenset[str]) -> np.ndarray:
    chunks, n_rows = [], 0
    # A chunk is one flat list: thousands of live rows would keep waking the garbage collector.
    while chunk := list(chain.from_iterable(islice(rows, 1 + _CHUNK_CELLS // width))):
        n_rows += len(chunk) // width
        require_shape_within(path, n_rows, width)
        # Each distinct cell is cleaned once, and its repeats share one object.
        codes, distinct = pd.factorize(np.fromiter(chunk, object, len(chunk)))
        cleaned = [_clean(cell, missing) for cell in distinct]
        chunks.append(np.array([*cleaned, np.nan], dtype=object)[codes].reshape(-1, width))
    if not chunks:
        raise InputError(f"{path} has a header but no rows.")
    return np.concatenate(chunks)


def _clean(cell: Any, missing: frozenset[str] = MISSING_WORDS) -> Any:
    if isinstance(cell, str):
        text = tidy(cell)
        return np.nan if text.casefold() in missing else text
    return int(cell) if isinstance(cell, float) and cell.is_integer() and abs(cell) < 2**53 else cell


def _refuse_totals(cells: np.ndarray, path: Path) -> None:
    texts = [(j, cell) for j, cell in enumerate(cells[-1]) if isinstance(cell, str) and not _is_number(cell)]
    if len(cells) > 2 and len(texts) == 1:
        j, text = texts[0]
        if _TOTAL.fullmatch(text) and text not in cells[:-1, j]:
            raise InputError(f"{path} ends with a summary row, {text!r}, which is not a patient. Remove that row.")


def _name_columns(names: list[str], cells: np.ndarray, path: Path) -> dict[int, str]:
    kept: dict[int, str] = {}
    for j, name in enumerate(names):
        if not name and pd.isna(cells[:, j]).all():
            continue
        if not name and kept:
            raise InputError(f"{path}: column {j + 1} has values but no name. Name every column, in one header row.")
        kept[j] = name or "Unnamed: 0"  # pandas and R write row labels first, with no name
    require_distinct(kept.values(), str(path))
    return kept
