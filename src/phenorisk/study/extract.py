"""An extract's decisions: for a study, which learns the vocabularies, and for a saved model, which brings them."""

import hashlib
import os
from datetime import date
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from pydantic import ValidationError

from phenorisk.cohort.build import Built, build, column_names
from phenorisk.cohort.definitions import Definitions, define, without_outcomes
from phenorisk.cohort.description import DECISIONS, Extract
from phenorisk.cohort.engine import Engine
from phenorisk.cohort.features import OTHER
from phenorisk.cohort.files import open_files
from phenorisk.cohort.hindsight import doubt_billing_dates, find_hindsight
from phenorisk.cohort.vocabulary import Vocabulary, as_columns, learn_vocabulary, named_groups
from phenorisk.cohort.warehouse import open_warehouse
from phenorisk.cohort.warehouse_place import find_place
from phenorisk.cohort.words import feature_in_words, outcome_in_words
from phenorisk.errors import InputError, count_rows, some_names
from phenorisk.study.decisions import Decisions, Described, Predictors
from phenorisk.study.settings import locate_data
from phenorisk.study.study_file import Data, Study
from phenorisk.tables import Kind
from phenorisk.tables.expression import Condition
from phenorisk.tables.findings import Findings, fingerprint
from phenorisk.tables.frames import find_column, loose

PATIENTS = "patients"
"""The view of age and the carried columns."""
_MOST_GAPS = 10


def read_extract(study: Study, path: Path, quick: bool) -> tuple[Findings, Decisions | None]:
    assert study.extract is not None
    folder = study.extract.folder
    findings = Findings(Path(folder) if find_place(folder) else locate_data(folder, path.parent))
    listed = {name: feature.groups_file for name, feature in study.extract.features.items() if feature.groups_file}
    files = {name: _locate_lists(file, path.parent, findings.source) for name, file in listed.items()}
    findings.inputs += files.values()
    definitions = define(study.extract, files)
    findings.warnings += doubt_billing_dates(study.extract)
    flat = _as_flat(study, definitions, findings)
    built = _build(definitions, findings, frozen=False, quick=quick)
    if built is None or findings.errors:
        return findings, None
    learn = partial(_learn, flat, definitions, built)
    described = Described({}) if quick else _describe(flat, definitions, built, findings)
    return findings, Decisions(flat, built.table, built.times, built.flow, described, learn)


def decisions_from(
    definitions: Any, folder: str | os.PathLike[str], with_outcomes: bool, ends: date | None = None
) -> tuple[Findings, Decisions | None]:
    """A new extract, read as a model file's `definitions` say. Its records end on `ends`, or with its last event."""
    try:
        frozen = Definitions.model_validate(definitions)
    except ValidationError:
        raise InputError("The model file's feature definitions are damaged or too new. Run the study again.") from None
    extract = frozen.extract if with_outcomes else without_outcomes(frozen.extract)
    if extract.dates == "real":
        extract = extract.model_copy(update={"ends": ends or "last record"})
    findings = Findings(Path(folder))
    frozen = frozen.model_copy(update={"extract": extract})
    if (built := _build(frozen, findings, frozen=True)) is None:
        return findings, None
    findings.errors += [
        f"{name} is in {unit!r}, but the model learned it in {learned!r}. Convert it, or spell the unit as before."
        for name, unit in built.units.items()
        if (learned := frozen.units.get(name, unit)) != unit
    ]
    if findings.errors:
        return findings, None
    flat = _as_flat(Study(format_version=1, extract=extract), frozen, findings)
    predictors = _apply(frozen, built)
    described = _describe(flat, frozen, built, findings)
    return findings, Decisions(
        flat, built.table, built.times, built.flow, described, lambda train: predictors, built.dead
    )


def _locate_lists(written: str, beside_study: Path, folder: Path) -> Path:
    path = locate_data(written, beside_study)
    return path if path.exists() or not (folder / written).exists() else folder / written


def _build(definitions: Definitions, findings: Findings, frozen: bool, quick: bool = True) -> Built | None:
    built, extract, place = None, definitions.extract, find_place(findings.source)
    opened = open_warehouse(extract, place, findings) if place else open_files(extract, findings.source, findings)
    with findings.collecting(), opened as engine:
        if frozen and not extract.outcomes:
            extract = _without_absent_deaths(extract, engine, findings)
        built = build(engine, extract, definitions.maps, findings, frozen, quick)
    findings.errors[:], findings.warnings[:] = dict.fromkeys(findings.errors), dict.fromkeys(findings.warnings)
    return built


def _without_absent_deaths(extract: Extract, engine: Engine, findings: Findings) -> Extract:
    """Death is an outcome, so next week's list may come without its file or column."""
    patients = extract.patients
    try:
        if extract.deaths is not None:
            engine.columns(extract.deaths.file)
        for column in (not patients.join and patients.death) or ():
            find_column(list(engine.columns(patients.file)), column)
    except InputError as error:
        findings.warnings.append(f"No deaths were read, so every patient counts as alive. {error}")
        return extract.model_copy(update={"deaths": None, "patients": patients.model_copy(update={"death": None})})
    return extract


def _as_flat(study: Study, definitions: Definitions, findings: Findings) -> Study:
    """The study as if the cohort were its table. Here its names are checked, before any file is read."""
    extract = definitions.extract
    known = column_names(extract, definitions.maps)
    listed = {
        "[predictors]": (list(study.predictors), known),
        "[audit]": (study.audit.groups, known),
        "[populations]": (list(filter(None, [study.populations.column])), known),
        "[left_out]": (list(study.left_out), [*known, *extract.features]),
    }
    for section, (names, choices) in listed.items():
        for name in names:
            with findings.collecting(f"Under {section}: "):
                if (spelled := find_column(choices, name)) != name:
                    raise InputError(f"write {name!r} as {spelled!r}.")
    conditions: dict[str, list[str | None]] = {
        "for eligibility": [*extract.eligible.values()],
        "in the target": [study.populations.target],
        "in the referral rule": [study.referral.rule if study.referral else None],
    }
    uses = {use: [name for text in texts if text for name in _names_in(text)] for use, texts in conditions.items()}
    uses["as a predictor"] = [*study.predictors, *filter(None, [study.populations.column])]
    findings.errors += find_hindsight(extract, uses)
    outcomes = {name: outcome.kind for name, outcome in extract.outcomes.items()}
    flat = study.model_copy(update={"data": Data(path=extract.folder, id="patient_id"), "outcomes": outcomes})
    findings.errors += flat.conflicts()
    return flat


def _names_in(text: str) -> tuple[str, ...]:
    try:
        return Condition.parse(text).columns
    except InputError:  # reported where the condition is used
        return ()


def _learn(study: Study, definitions: Definitions, built: Built, train: np.ndarray) -> Predictors:
    extract, skipped = definitions.extract, {*study.left_out, study.populations.column}
    owners = np.full(len(built.table), -1, dtype=np.int32)
    owners[train] = built.owners[train]
    kinds: dict[str, Kind] = {"age": "continuous"} if extract.has_age and "age" not in skipped else {}
    kinds |= study.predictors
    vocabularies: dict[str, Vocabulary] = {}
    notes = []
    for name, feature in extract.features.items():
        if feature.take == "count":
            kinds |= {} if name in skipped or name in kinds else {name: "continuous"}
            continue
        named = named_groups(name, feature, definitions.maps)
        found = built.found[name].without([group for group in named if group in skipped])
        vocabularies[name] = learn_vocabulary(name, feature, found, built.sources[feature.source], owners, named)
        if name in skipped:
            continue
        kinds |= dict.fromkeys(vocabularies[name].values(), "continuous" if feature.take == "latest" else "binary")
        if not vocabularies[name].keys() - {OTHER}:
            notes.append(f"{name}: too rare for a predictor, which needs {feature.min_patients} training patients.")
        vocabularies[name] |= {group: group for group in named if group in skipped}  # so that they are not pooled
    portable = extract.model_copy(update={"folder": "."})
    learned = definitions.model_copy(
        update={"extract": portable, "vocabularies": vocabularies, "kinds": kinds, "units": built.units}
    )
    predictors = _apply(learned, built)
    made = (name for name in predictors.table if name not in study.predictors)
    gaps = [f"{name} ({count_rows(n)})" for name in made if (n := int(predictors.table[name].isna().sum()))]
    gaps[_MOST_GAPS:] = [f"and {len(gaps) - _MOST_GAPS} more"] * (len(gaps) > _MOST_GAPS)
    notes += [f"Missing values are modelled as unknown, and no row is dropped: {', '.join(gaps)}."] * bool(gaps)
    predictors.notes.extend(notes)
    return predictors


def _apply(definitions: Definitions, built: Built) -> Predictors:
    """Training and scoring both come through here."""
    features, n_rows = definitions.extract.features, len(built.table)
    columns = {name: built.table[name] for name in definitions.kinds if name in built.table}
    views = {name: features[name].source if name in features else PATIENTS for name in columns}
    unseen, notes, lists = np.zeros(n_rows, dtype=bool), [], {}
    for name, vocabulary in definitions.vocabularies.items():
        found = built.found[name]
        columns |= as_columns(found, vocabulary, n_rows)
        if found.values is None:
            items = {
                column.removeprefix(f"{name}: "): columns[column] for g, column in vocabulary.items() if g != OTHER
            }
            lists[name] = pd.DataFrame(items, index=built.table.index, copy=False)
        elif absent := [column for group, column in vocabulary.items() if _is_in_other_units(group, found.groups)]:
            notes.append(f"{some_names(absent)}: missing in every row, as this extract gives it in another unit.")
        views |= dict.fromkeys(vocabulary.values(), features[name].source)
        if features[name].source == DECISIONS and not features[name].codes:
            strange = np.array([group == OTHER or group not in vocabulary for group in found.groups], dtype=bool)
            unseen[rows := np.unique(found.rows[strange[found.slots]])] = True
            treatment = f"is pooled as {vocabulary[OTHER]!r}" if OTHER in vocabulary else "sets no predictor"
            notes += [f"{name}: in {count_rows(len(rows))}, the code is new or rare, and {treatment}."] * bool(
                len(rows)
            )
    if lacking := definitions.kinds.keys() - columns.keys():
        raise InputError(f"The feature definitions do not say how to make {min(lacking)!r}. Run the study again.")
    table = pd.DataFrame({name: columns[name] for name in definitions.kinds}, index=built.table.index)
    labels = {name: name.replace("_", " ") for name in table}
    stored = definitions.model_dump(mode="json", exclude_defaults=True)
    views = {name: views[name] for name in table}
    return Predictors(table, definitions.kinds, labels, views, stored, notes, unseen, lists)


def _is_in_other_units(group: str, groups: list[str]) -> bool:
    return group not in groups and group.partition(" (")[0] in (other.partition(" (")[0] for other in groups)


def _describe(study: Study, definitions: Definitions, built: Built, findings: Findings) -> Described:
    extract: Extract = definitions.extract
    folder = findings.source
    files = {
        path.relative_to(folder).as_posix() if path.is_relative_to(folder) else path.name: fingerprint(path)
        for path in findings.inputs
    }
    if place := find_place(folder):  # there is no file to hash, so the rows that came back stand for one
        rows = built.table.drop(columns=list(extract.outcomes)).assign(decision_time=built.times)
        files[f"Decisions from {place.name}"] = hashlib.sha256(pd.util.hash_pandas_object(rows).to_numpy()).hexdigest()
    top = f", and at most {extract.patients.top_age}" if extract.patients.top_age else ""
    predictors = {"age": f"Completed years at the decision{top}."} if extract.has_age else {}
    for source in (extract.patients, extract.decisions):
        listed = (name for name in source.columns if loose(name) in map(loose, study.predictors))
        predictors |= {name: f"The column {source.columns[name]} of {Path(source.file).name}." for name in listed}
    predictors |= {name: feature_in_words(feature, extract) for name, feature in extract.features.items()}
    outcomes = {name: outcome_in_words(outcome, extract) for name, outcome in extract.outcomes.items()}
    return Described(files, outcomes, {name: words for name, words in predictors.items() if name not in study.left_out})
