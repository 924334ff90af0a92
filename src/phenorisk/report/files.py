"""Write report.html, metrics.json and tables/*.csv."""

import json
import os
import re
from pathlib import Path

import pandas as pd

from phenorisk.report.content import ReportContent
from phenorisk.report.opening import open_with
from phenorisk.report.outline import arrange
from phenorisk.report.page import render_page
from phenorisk.report.privacy import publish
from phenorisk.report.terminal import summarise
from phenorisk.storage import atomic_path

_IN_JSON = (
    "cohort",
    "referral",
    "referral_differences",
    "metrics",
    "differences",
    "group_metrics",
    "leaks",
    "drift",
    "recalibration",
)
_FORMULA_START = re.compile(r"[\t\r]|\s*[=+\-@]")
_SIGNED_NUMBER = re.compile(r"[+-](\d+\.?\d*|\.\d+)([eE][+-]?\d+)?")


def write_report(directory: str | os.PathLike[str], content: ReportContent) -> list[str]:
    """Write the page, metrics.json and the tables into `directory`, all with small counts hidden. Returns a summary."""
    folder = Path(directory)
    published = publish(content) if content.evaluation else None
    opening, sections = open_with(content, published), arrange(content, published)
    page = render_page(content, opening, sections)
    tables = {name: table for section in sections for name, table in section.tables.items() if len(table.columns)}
    for name, table in tables.items():
        write_csv(table, folder / "tables" / f"{name}.csv")
    summary = {
        "title": content.title,
        "simulated": content.simulated,
        "answer": " ".join(opening.answer),
        "models": content.models,
        "verdict": content.verdict,
        **{section.name: section.headline for section in content.sections},
        **{name: _records(tables[name]) for name in _IN_JSON if name in tables},
    }
    texts = {"metrics.json": json.dumps(summary, indent=1, allow_nan=False) + "\n", "report.html": page}
    for name, text in texts.items():
        with atomic_path(folder / name) as temporary:
            temporary.write_text(text, encoding="utf-8")
    return summarise(content, published, opening)


def _records(table: pd.DataFrame) -> list[dict]:
    return table.astype(object).where(table.notna(), None).to_dict("records")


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
