"""CSV files that a spreadsheet cannot run."""

import os
import re

import pandas as pd

from phenorisk.storage import atomic_path

_FORMULA_START = re.compile(r"[\t\r]|\s*[=+\-@]")
_SIGNED_NUMBER = re.compile(r"[+-](\d+\.?\d*|\.\d+)([eE][+-]?\d+)?")


def write_csv(frame: pd.DataFrame, path: str | os.PathLike[str], *, private: bool = False) -> None:
    """Write `frame` without its index, atomically. With `private`, only the owner can read the file.

    Text that a spreadsheet would run as a formula gets a leading apostrophe. Numbers, negative ones too, do not.
    """
    safe = frame.rename(columns=_as_text)
    for position, dtype in enumerate(frame.dtypes):
        if not pd.api.types.is_numeric_dtype(dtype):
            safe.isetitem(position, frame.iloc[:, position].map(_as_text))
    with atomic_path(path, private=private) as temporary:
        # With CRLF line ends the writer quotes a cell that holds either character, so no cell can start a new row.
        safe.to_csv(temporary, index=False, lineterminator="\r\n")


def _as_text(cell: object) -> object:
    is_formula = isinstance(cell, str) and _FORMULA_START.match(cell) and not _SIGNED_NUMBER.fullmatch(cell)
    return f"'{cell}" if is_formula else cell
