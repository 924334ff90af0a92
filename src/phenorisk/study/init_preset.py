"""Recognise a public layout, and fit its preset to the files and columns that this copy has."""

from typing import Any

import tomlkit

from phenorisk.cohort.presets import PRESETS, preset_text
from phenorisk.errors import SMALL_COUNT, InputError, some_names
from phenorisk.study.init_survey import Survey, look_like_icd
from phenorisk.study.init_toml import fill_in
from phenorisk.tables.frames import loose

_NEEDED = ("patient", "time", "end", "code", "age", "age_year", "version", "not_before")
_OPTIONAL = ("id", "person", "birth", "birth_year", "death", "start", "since", "until", "label", "value", "unit")
_OTHER_NAMES = {"numeric_value": "value", "subject_id": "patient_id"}  # in MEDS files that depart from the standard
_MOST_VALUES = 8


def fit_preset(survey: Survey) -> tuple[str, Any] | None:
    """The layout's name and its study, or None if no preset's patients and decisions are there."""
    for name, layout in PRESETS.items():
        study: Any = tomlkit.parse(preset_text(name))
        extract = study["extract"]
        if not any(_fit_source(extract[key], survey) for key in ("patients", "decisions")):
            _keep_what_is_there(study, survey)
            return layout, study
    return None


def _locate(name: str, survey: Survey) -> str | None:
    files = survey.files_named(name)
    if not files and name == "data":  # MEDS: the one table of events may have any name
        files = [file for file in survey.files if {"time", "code"} <= set(survey.head(file))]
        return files[0] if len(files) == 1 else "." if files and files == survey.files else None
    return survey.only(files) if files else None


def _fit_source(source: Any, survey: Survey) -> str:
    """Name its files, and take out the optional columns that they lack. Returns why it cannot be used, or ""."""
    if (file := _locate(source["file"], survey)) is None:
        return f"there is no table {source['file']}"
    source["file"], columns = file, set(map(loose, survey.head(file)))
    for j, join in reversed(list(enumerate(source.get("join", [])))):
        joined, on = _locate(join["file"], survey), join["on"]
        keys = on if isinstance(on, dict) else {name: name for name in _listed(on)}
        theirs = set(map(loose, survey.head(joined))) if joined else set()
        own = set(map(loose, survey.head(file)))
        if joined and set(map(loose, keys)) <= own and set(map(loose, keys.values())) <= theirs:
            join["file"] = joined
            columns |= theirs | {loose(f"{join.get('name')}.{name}") for name in theirs}
        else:
            del source["join"][j]
    if source.get("join") == []:
        del source["join"]

    for name in source.get("where", {}):
        if loose(name) not in columns:
            return f"{file} has no column {name}"
    for key in (key for key in (*_NEEDED, *_OPTIONAL) if key in source and not isinstance(source[key], int)):
        given = _listed(source[key])
        names = [name for name in given if loose(name) in columns]
        names = names or [other for name in given if loose(other := _OTHER_NAMES.get(name, name)) in columns]
        if not names and key in _NEEDED:
            return f"{file} has no column {given[0]}"
        if not names:
            del source[key]
        elif names != given:
            source[key] = names[0]
    carried = source.get("columns", {})
    for name in list(carried):
        if loose(carried[name] if isinstance(carried, dict) else name) not in columns:
            carried.remove(name)
    return ""


def _listed(value: Any) -> list[str]:
    return [str(item) for item in value] if isinstance(value, list) else [str(value)]


def _keep_what_is_there(study: Any, survey: Survey) -> None:
    extract = study["extract"]
    patients, decisions, events = extract["patients"], extract["decisions"], extract["events"]
    if survey.head(decisions["file"]).empty:
        raise InputError(f"{survey.folder / decisions['file']} has no rows, so there is no decision to study.")
    if patients.get("join") and not all(
        _has_rows({"patient": "", **join.unwrap()}, survey) for join in patients["join"]
    ):
        del patients["join"], patients["columns"]
    for group, name in [(extract, "deaths"), (extract, "observation"), *((events, name) for name in events)]:
        if name in group and (reason := _fit_source(group[name], survey) or _why_useless(group[name], survey)):
            survey.notes.append(f"{name}: left out ({reason}).")
            del group[name]
    if not _has_rows(decisions.unwrap(), survey):
        _ask_which_rows(decisions, survey)

    for name, feature in list(extract["features"].items()):
        source = events.get(feature["source"])
        if source is None or (feature.get("take") == "latest" and "value" not in source):
            del extract["features"][name]
    for name in [name for name, feature in extract["features"].items() if feature.get("groups") == "elixhauser"][1:]:
        survey.notes.append(f"{name}: left out (its comorbidities would have the same names as the others).")
        del extract["features"][name]
    for name, outcome in list(extract["outcomes"].items()):
        lacks_deaths = "death" in outcome and "deaths" not in extract and "death" not in patients
        if lacks_deaths or ("source" in outcome and outcome["source"] not in events):
            survey.notes.append(f"{name}: left out (the extract does not record it).")
            del extract["outcomes"][name]
    carried = {*patients.get("columns", []), *decisions.get("columns", [])}
    for names in (study["predictors"], study.get("audit", {}).get("groups", [])):
        for name in set(names) - carried:
            names.remove(name)


def _has_rows(source: dict[str, Any], survey: Survey) -> bool:
    return "where" not in source or not survey.tally(source, next(iter(source["where"]))).empty


def _why_useless(source: Any, survey: Survey) -> str:
    file, head = source["file"], survey.head(source["file"]).rename(columns=loose)
    if head.empty:
        return f"{file} has no rows"
    if not _has_rows(source.unwrap(), survey):
        return f"no row of {file} is of that kind"
    undeclared = source.get("system") == "icd" and not {"version", "layout"} & set(source)
    if undeclared and not look_like_icd(head[loose(source["code"])]):
        return f"{source['code']} in {file} does not hold ICD codes"
    return ""


def _ask_which_rows(decisions: Any, survey: Survey) -> None:
    column = next(iter(decisions["where"]))
    counts = survey.tally(decisions.unwrap(), column, filtered=False)
    kinds = counts.groupby(counts.index.str.replace(r"(?<=/).+", "*", regex=True)).sum().nlargest(_MOST_VALUES)
    common = some_names(kinds.index[kinds > SMALL_COUNT].tolist())
    why = "no row is an admission: say which rows are decisions" + (f", such as {common}" if common else "")
    decisions["where"] = fill_in(why, column)
