"""Write report.html, metrics.json and tables/*.csv."""

import json
import os
import re
from dataclasses import asdict
from pathlib import Path

import pandas as pd

from phenorisk.report.content import ReportContent
from phenorisk.report.page import render_page
from phenorisk.report.privacy import Published, publish
from phenorisk.storage import atomic_path

_FORMULA_START = re.compile(r"[\t\r]|\s*[=+\-@]")
_SIGNED_NUMBER = re.compile(r"[+-](\d+\.?\d*|\.\d+)([eE][+-]?\d+)?")


def write_report(directory: str | os.PathLike[str], content: ReportContent) -> None:
    """Write the page, metrics.json and the tables into `directory`, all with small counts hidden."""
    folder = Path(directory)
    published = publish(content.cohort, content.evaluation) if content.evaluation else None
    page = render_page(content, published)
    results, details = _risk_tables(content, published) if published else ({}, {})
    details |= {name: table for section in content.sections for name, table in section.tables.items()}
    for name, table in (results | details).items():
        write_csv(table, folder / "tables" / f"{name}.csv")
    summary: dict[str, object] = {"title": content.title, "models": content.models, "verdict": content.verdict}
    summary["simulated"] = content.simulated
    summary |= {section.name: section.headline for section in content.sections}
    records = {
        name: table.astype(object).where(table.notna(), None).to_dict("records") for name, table in results.items()
    }
    texts = {"metrics.json": json.dumps(summary | records, indent=1, allow_nan=False) + "\n", "report.html": page}
    for name, text in texts.items():
        with atomic_path(folder / name) as temporary:
            temporary.write_text(text, encoding="utf-8")


def _risk_tables(content: ReportContent, published: Published) -> tuple[dict[str, pd.DataFrame], ...]:
    """Those that metrics.json holds too, and the rest."""
    results = {
        "cohort": published.cohort,
        "metrics": published.metrics,
        "differences": published.differences,
        "leaks": pd.DataFrame(map(asdict, content.leaks), columns=["predictor", "outcome", "reason"]),
    }
    validation = {"drift": content.drift, "recalibration": content.recalibration}
    results |= {name: table for name, table in validation.items() if len(table)}
    details = {
        "curves": published.curves,
        "coefficients": content.coefficients,
        "loadings": content.loadings,
        "factors": content.factors,
        "diagnostics": content.diagnostics,
    }
    return results, details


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
