"""Write report.html, metrics.json and tables/*.csv."""

import json
import os
from pathlib import Path

import pandas as pd

from phenorisk.report.content import ReportContent
from phenorisk.report.outline import arrange, open_with
from phenorisk.report.page import render_page
from phenorisk.report.privacy import publish
from phenorisk.report.spreadsheet import write_csv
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
