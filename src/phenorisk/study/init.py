"""Look at a table or a folder and write a study file, with each guess where the user can change it."""

import json
import os
import re
import tomllib
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import pandas as pd

from phenorisk.cohort.warehouse_place import find_place
from phenorisk.errors import InputError
from phenorisk.storage import atomic_path
from phenorisk.study import factor_settings, phenotype_settings, subgroup_settings
from phenorisk.study.columns import find_columns
from phenorisk.study.init_folder import draft_folder
from phenorisk.study.init_guess import is_race_or_ethnicity
from phenorisk.study.outputs import refuse_overwriting
from phenorisk.study.populations import parse_target
from phenorisk.study.settings import locate_data
from phenorisk.study.study_file import FORMAT_VERSION, Study, left_to_fill, validate_study
from phenorisk.tables import guess_kind, read_table
from phenorisk.tables.findings import Findings

_LEFT_OUT = {
    "id": "looks like an id",
    "date": "holds dates",
    "constant": "has only one value",
    "empty": "is empty",
}

_TEMPLATE = """\
# A phenorisk study. Read the guesses below and change any that are wrong.
# `phenorisk check` then lists every problem in the data, and `phenorisk run` fits and reports.
format_version = {format_version}
title = {title}
seed = {seed}  # fixes the split and the fit

[data]
# Relative to this file. Variables such as $PHENORISK_DATA are expanded.
path = {path}
{patients}

[outcomes]
# What to predict: name = "binary" or "continuous". An empty cell means unknown.
{outcomes}

[populations]
# Groups that get their own coefficients while borrowing from each other. Give one of these, or neither.
# `column` makes a population of each value. `target` makes two, "target" and "other";
# a row whose condition is unknown, because a value is missing, is in "other".
{populations}

[predictors]
# name = "binary", "continuous" or "categorical". Numbers that are really codes should be "categorical".
# Keep only what is known when a patient is scored.
{predictors}

[audit]
# Groups to audit, not predictors: the model does not see them.
groups = {groups}

[left_out]
# name = "why". To use one, move it to [predictors] and give its kind.
{left_out}

[split]
# A large cohort holds out a quarter of its patients, and a small one is cross-validated. To choose, give one of these.
{split}

{sections}
[model]
# HIFM's settings. Remove the # from a line to replace the default.
{model}
"""
_EXAMPLE_SECTIONS = [phenotype_settings.EXAMPLE, factor_settings.EXAMPLE, subgroup_settings.EXAMPLE]
_EXAMPLE_POPULATIONS = {"column": "site", "target": "age >= 75"}
_EXAMPLE_SETTINGS = {
    "inference": "gibbs",
    "share_loadings": False,
    "direct_effects": False,
    "n_components": 25,
    "factor_scores": "laplace",
    "n_chains": 4,
    "n_warmup": 1500,
    "n_draws": 1500,
    "n_jobs": 2,
}


@dataclass(frozen=True)
class Draft:
    """What `init_study` wrote. `study` is None while something is left to fill in; `summary` says what."""

    study: Study | None
    summary: str


def init_study(
    data: str | os.PathLike[str],
    output: str | os.PathLike[str] = "study.toml",
    *,
    outcomes: Sequence[str] = (),
    id: str | None = None,
    population: str | None = None,
    target: str | None = None,
    drop: Sequence[str] = (),
    overwrite: bool = False,
) -> Draft:
    """Write a commented study file for `data`: one table, or a folder of raw tables."""
    if find_place(os.fspath(data)):
        raise InputError("init reads only files. Run it on an export of some rows, then set folder to the warehouse.")
    output, source = Path(output), locate_data(os.fspath(data), Path())
    refuse_overwriting(output, [source])
    if output.exists() and not overwrite:
        raise InputError(f"{output} already exists. Choose another name with -o, or replace it with --force.")
    written = _path_to_write(os.fspath(data), source, output)
    if not source.is_dir():
        return _init_table(source, written, output, outcomes, id, population, target, drop)
    if population or drop:
        raise InputError("--population and --drop are for a single table. For a folder, edit the study file instead.")
    text, told = draft_folder(source, written, outcomes=outcomes, id=id, target=target)
    gaps = left_to_fill(text)
    study = None if gaps else validate_study(tomllib.loads(text), output)
    write_study(text, output)
    told += ["Left to fill in:", *(f"  {gap}" for gap in gaps)] if gaps else []
    return _draft(study, output, told, "Fill those in" if gaps else "Read it")


def _draft(study: Study | None, output: Path, told: list[str], first: str) -> Draft:
    return Draft(
        study, "\n".join([f"Wrote {output}. {told[0]}", *told[1:], f"{first}, then: phenorisk check {output}"])
    )


def _init_table(
    source: Path,
    written: str,
    output: Path,
    outcomes: Sequence[str],
    id: str | None,
    population: str | None,
    target: str | None,
    drop: Sequence[str],
) -> Draft:
    table, findings = read_table(source), Findings(source)
    chosen = [name for name in (*outcomes, id, population, *drop) if name is not None]
    spelled = find_columns(table, chosen, findings)
    if target is not None:
        parse_target(target, table, [spelled[name] for name in outcomes if name in spelled], findings)
    findings.raise_errors()
    content = guess_roles(
        table,
        outcomes=[spelled[name] for name in outcomes],
        id=id and spelled[id],
        population=population and spelled[population],
        target=target,
        drop=[spelled[name] for name in drop],
    )
    content["data"]["path"] = written
    study = validate_study({**content, "title": f"Risk study of {source.name}"}, output)
    findings.errors += study.conflicts()
    findings.raise_errors()
    write_study(render_study(study), output)
    told = [f"Outcomes: {len(study.outcomes)}. Predictors: {len(study.predictors)}."]
    told += [f"  {name}: left out ({reason})." for name, reason in study.left_out.items()]
    told += [f"  {name}: a group to audit, not a predictor." for name in study.audit.groups]
    if id is None:
        told.append("No --id was given, so each row counts as a different patient.")
    return _draft(
        study, output, told, "Read its guesses" if outcomes else "Move what you want to predict to [outcomes]"
    )


def guess_roles(
    table: pd.DataFrame,
    *,
    outcomes: Sequence[str],
    id: str | None = None,
    population: str | None = None,
    target: str | None = None,
    drop: Sequence[str] = (),
) -> dict[str, Any]:
    """A study's content, less its title and path, with every column of the table in some role."""
    predictors, audited, left_out = {}, [], dict.fromkeys(drop, "dropped on request")
    for name in table.columns:
        if name in (*outcomes, id, population) or name in left_out:
            continue
        if (kind := guess_kind(table[name])) in _LEFT_OUT:
            left_out[name] = _LEFT_OUT[kind]
        elif is_race_or_ethnicity(name):
            audited.append(name)
        else:
            predictors[name] = kind
    return {
        "format_version": FORMAT_VERSION,
        "data": {"id": id, "one_row_per_patient": id is None},
        # An outcome that is neither is written as binary, and `check` then says what is wrong with it.
        "outcomes": {name: "continuous" if _is_measured(table[name]) else "binary" for name in outcomes},
        "populations": {"column": population, "target": target},
        "predictors": predictors,
        "audit": {"groups": audited},
        "left_out": left_out,
    }


def _is_measured(outcome: pd.Series) -> bool:
    return guess_kind(outcome) == "continuous"


def _path_to_write(given: str, source: Path, output: Path) -> str:
    """Relative to the study file, so that the two can move together; a variable or a distant absolute path stays."""
    folder = output.parent.resolve()
    if source.is_absolute() and (source != Path(given) or not source.is_relative_to(folder)):
        return given
    return Path(
        os.path.relpath(source.resolve() if source.is_dir() else source.parent.resolve() / source.name, folder)
    ).as_posix()


def write_study(text: str, path: Path) -> None:
    with atomic_path(path) as temporary:
        temporary.write_text(text, encoding="utf-8")


def render_study(study: Study) -> str:
    if study.table.id is None:
        patients = (
            '# If a patient can have several rows, replace the next line with id = "the column that names them".\n'
            "one_row_per_patient = true"
        )
    else:
        patients = f"id = {_value(study.table.id)}  # a patient's rows stay on one side of the split"
    return _TEMPLATE.format(
        format_version=study.format_version,
        title=_value(study.title),
        seed=study.seed,
        path=_value(study.table.path),
        patients=patients,
        outcomes=_lines(study.outcomes, {} if study.outcomes else {"died": "binary"}),
        populations=_lines(study.populations.model_dump(exclude_none=True), _EXAMPLE_POPULATIONS),
        predictors=_lines(study.predictors, {}),
        groups=_value(study.audit.groups),
        left_out=_lines(study.left_out, {}),
        split=_lines(study.split.model_dump(exclude_unset=True), {"test_share": 0.25, "folds": 5}),
        sections="\n".join(_EXAMPLE_SECTIONS),
        model=_lines(study.model.chosen(), _EXAMPLE_SETTINGS),
    )


def _lines(given: Mapping[str, Any], examples: Mapping[str, Any]) -> str:
    """A line for each entry, then one commented out for each example that is not given."""
    lines = [f"{_key(name)} = {_value(value)}" for name, value in given.items()]
    return "\n".join(lines + [f"# {name} = {_value(value)}" for name, value in examples.items() if name not in given])


def _key(name: str) -> str:
    return name if re.fullmatch(r"[A-Za-z0-9_-]+", name) else _value(name)


def _value(value: Any) -> str:
    """For text, numbers, booleans and lists, TOML is JSON, except that it also escapes DEL."""
    return json.dumps(value, ensure_ascii=False).replace("\x7f", "\\u007f")
