"""A study's rows, one for each decision, in one form whether they come from a flat table or from an extract."""

from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from phenorisk.errors import InputError, some_names
from phenorisk.study.columns import find_columns
from phenorisk.study.settings import locate_data
from phenorisk.study.study_file import Study
from phenorisk.tables import Kind, read_table, to_labels
from phenorisk.tables.dates import to_times
from phenorisk.tables.findings import Findings, fingerprint


@dataclass(frozen=True)
class Predictors:
    """A row for each decision. `definitions` let a model file rebuild them from a new extract; a flat table has none.

    `labels` and `views` are by column: its readable name, and the source that it comes from. `unseen` marks the
    decisions whose own code, such as the planned procedure, was rare or absent in training. `lists` has the flags of
    each feature, those that are left out of the predictors included, as HITF takes them.
    """

    table: pd.DataFrame
    kinds: dict[str, Kind]
    labels: dict[str, str]
    views: dict[str, str]
    definitions: dict[str, Any] | None = None
    notes: list[str] = field(default_factory=list)
    unseen: np.ndarray | None = None
    lists: dict[str, pd.DataFrame] = field(default_factory=dict)


@dataclass(frozen=True)
class Described:
    """Each file's SHA-256 by its name, and the definition in words of each outcome and family of predictors."""

    files: dict[str, str]
    outcomes: dict[str, str] = field(default_factory=dict)
    predictors: dict[str, str] = field(default_factory=dict)


@dataclass(frozen=True)
class Decisions:
    """`study` reads as if `table` were its flat table. `times` are absent unless they are real dates.

    `flow` has the columns criterion, decisions and patients: what is left after each. `learn` takes the positions of
    the training rows, learns the vocabularies on those alone, and gives the predictors of all rows.
    """

    study: Study
    table: pd.DataFrame
    times: pd.Series | None
    flow: pd.DataFrame
    described: Described
    learn: Callable[[np.ndarray], Predictors]
    dead: np.ndarray | None = None
    """For a new extract, whether the patient's death is recorded, at any time. It is never a predictor."""


def read_decisions(study: Study, path: Path, *, quick: bool = False) -> tuple[Findings, Decisions | None]:
    """A flat table's decisions come back despite errors, so that later checks can run on the columns that it has.

    With `quick`, an extract is neither described nor searched for duplicate events, which change no cell.
    """
    if study.extract is not None:
        from phenorisk.study.extract import read_extract  # so that a flat study never loads the cohort's code

        return read_extract(study, path, quick)
    findings = Findings(locate_data(study.table.path, path.parent), study.conflicts())
    table = _name_columns(read_table(findings.source), study, findings)
    times = None
    if study.table.time in table:
        with findings.collecting():
            times = _read_times(table[study.table.time], study)
    ids = to_labels(table[study.table.id]) if study.table.id in table else pd.Series(range(len(table)))
    flow = pd.DataFrame(
        {"criterion": ["Rows in the table"], "decisions": len(table), "patients": ids.nunique() + ids.isna().sum()}
    )
    kinds = {name: kind for name, kind in study.predictors.items() if name in table}
    predictors = Predictors(table[list(kinds)], kinds, {name: name for name in kinds}, dict.fromkeys(kinds, "table"))
    described = Described({findings.source.name: fingerprint(findings.source)})
    return findings, Decisions(study, table, times, flow, described, lambda train: predictors)


def _name_columns(table: pd.DataFrame, study: Study, findings: Findings) -> pd.DataFrame:
    """The table with its columns spelled as the study spells them."""
    names = {spelling: name for name, spelling in find_columns(table, study.used_columns(), findings).items()}
    if unlisted := [name for name in table if name not in names and name not in study.left_out]:
        findings.warnings.append(f"Not listed in the study, so not predictors: {some_names(unlisted)}.")
    findings.warnings += [f"{name}: left out ({reason})." for name, reason in study.left_out.items()]
    return table.rename(columns=names)


def _read_times(cells: pd.Series, study: Study) -> pd.Series:
    times = to_times(cells, study.table.date_order)
    if times.isna().any():
        raise InputError(f"The time column {cells.name!r} has empty cells. Fill them in, or remove time from [data].")
    return times
