"""A commented study of a folder of raw tables."""

import re
from collections.abc import Iterator, Sequence
from datetime import date
from pathlib import Path
from typing import Any

import pandas as pd
import tomlkit

from phenorisk.errors import InputError
from phenorisk.study.init_guess import guess_study
from phenorisk.study.init_preset import fit_preset
from phenorisk.study.init_survey import Survey, survey_folder
from phenorisk.study.init_toml import commented, fill_in
from phenorisk.study.study_file import FILL_IN, FORMAT_VERSION
from phenorisk.tables.dates import to_times
from phenorisk.tables.frames import loose

_OPENING = f"""\
# A phenorisk study of raw tables. Read it, and change what does not fit your question.
# `phenorisk check` then lists every problem in the data, `phenorisk cohort` writes the table, and `phenorisk run` fits.
format_version = {FORMAT_VERSION}
"""
_CLOSING = """
# To compare the model with today's rule at the clinic's capacity:
# [referral]
# share = 0.1
# rule = "age >= 85"
"""
_EXAMPLE_OUTCOME = 'A complication reads: cardiac = { source = "diagnoses", codes = ["410", "I21"], days = 30 }'


def draft_folder(
    folder: Path, written: str, *, outcomes: Sequence[str], id: str | None, target: str | None
) -> tuple[str, list[str]]:
    """The study's text, and what to tell the user. `written` is the folder's path as the study will give it."""
    with survey_folder(folder) as survey:
        layout, study = fit_preset(survey) or (None, guess_study(survey, id))
        extract = study["extract"]
        extract["folder"] = written
        _settle_dates(extract, survey, known_layout=layout is not None)
    if outcomes:
        extract["outcomes"].clear()
        extract["outcomes"].update({name: commented({"column": name}) for name in outcomes})
    if not extract["outcomes"]:
        source = "diagnoses" if "diagnoses" in extract["events"] else FILL_IN
        wanted = {"source": source, "codes": [FILL_IN], "days": 30}
        extract["outcomes"]["complication"] = commented(wanted, "no dates of death were found, so say what to predict")
    extract["outcomes"].add(tomlkit.comment(_EXAMPLE_OUTCOME))
    populations = study["populations"] = tomlkit.table()
    populations.add(tomlkit.comment("The patients who matter most get their own coefficients, and their own results."))
    if target is None:
        populations.add(tomlkit.comment('target = "age >= 75"'))
    else:
        populations["target"] = target
    text = re.sub(r"\n+\[", "\n\n[", tomlkit.dumps(study))
    told = [f"Layout: {layout}." if layout else "The layout is not a known one, so each table's role is a guess."]
    told += [f"  {name}: {source['file']}" for name, source in _sources(extract) if source["file"] != FILL_IN]
    told += [*dict.fromkeys(survey.notes), f"Outcomes: {', '.join(extract['outcomes'])}."]
    return _OPENING + text + _CLOSING, told


def _sources(extract: Any) -> Iterator[tuple[str, Any]]:
    yield from ((name, extract[name]) for name in ("patients", "decisions", "deaths", "observation") if name in extract)
    yield from extract["events"].items()


def _time_columns(extract: Any, survey: Survey) -> Iterator[tuple[str, pd.Series]]:
    for name, source in _sources(extract):
        if source["file"] != FILL_IN:
            head = survey.head(source["file"])
            keys = ("time", "follow_up_from", "birth", "death", "until")
            used = {loose(source[key]) for key in keys if isinstance(source.get(key), str)}
            yield from ((name, head[column]) for column in head if loose(column) in used)


def _settle_dates(extract: Any, survey: Survey, *, known_layout: bool) -> None:
    if extract["dates"] == "minutes":
        return
    settled = set()
    for name, cells in _time_columns(extract, survey):
        day_first, month_first = (_read_or_none(cells, order) for order in ("day first", "month first"))
        if day_first is not None and month_first is not None and not day_first.equals(month_first):
            why = f'"day first" or "month first": the dates in {cells.name!r} could be read either way'
            extract["date_order"] = fill_in(why)
        elif (day_first is None) != (month_first is None):
            settled.add("month first" if day_first is None else "day first")
        times = month_first if day_first is None else day_first
        if name == "decisions" and times is not None and times.dt.year.median() > date.today().year + 5:
            _declare_shifted(extract, survey, known_layout)
    if len(settled) == 1 and "date_order" not in extract:
        extract["date_order"] = commented(settled.pop(), "these dates show it, but a short list to score may not")


def _read_or_none(cells: pd.Series, order: Any) -> pd.Series | None:
    """`check` reports unreadable dates."""
    try:
        return to_times(cells, order)
    except InputError:
        return None


def _declare_shifted(extract: Any, survey: Survey, known_layout: bool) -> None:
    if extract["dates"] == "shifted":
        return
    extract["dates"] = commented("shifted", "they lie in the future, so each patient's calendar was moved")
    if "observation" in extract:
        return
    if known_layout:
        extract["ends"] = commented("complete", "an assumption: every outcome's window is covered")
        survey.notes.append("The dates are shifted, so the study assumes that every outcome's window is covered.")
    else:
        extract["ends"] = fill_in('"complete" if every outcome window is covered; if not, add [extract.observation]')
