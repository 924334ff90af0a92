"""Write an extract's analysis table, with one row for each decision."""

import os
from dataclasses import dataclass
from pathlib import Path

import duckdb
import numpy as np
import pandas as pd

from phenorisk.cohort.conversion import literal
from phenorisk.errors import InputError, shown_count
from phenorisk.storage import atomic_path
from phenorisk.study.decisions import read_decisions
from phenorisk.study.outputs import refuse_overwriting
from phenorisk.study.study_file import read_study
from phenorisk.tables.offline import OFFLINE


@dataclass(frozen=True)
class CohortTable:
    """`flow` has what is left after each criterion. `summary` shows it with small counts hidden."""

    table: pd.DataFrame
    flow: pd.DataFrame
    summary: str
    warnings: list[str]


def write_cohort(study: str | os.PathLike[str], output: str | os.PathLike[str] | None = None) -> CohortTable:
    """Ids, decision time, carried columns, predictors and outcomes. Only its owner can read `output`.

    No rows are held out here, so rare groups are pooled over all of them. A run pools on its training rows.
    """
    path, target = Path(study), None if output is None else Path(output)
    if target is not None and target.suffix.lower() not in (".csv", ".parquet"):
        raise InputError(f"The cohort is written as CSV or Parquet. End {target} with .csv or .parquet.")
    findings, decisions = read_decisions(read_study(path), path, quick=True)
    findings.raise_errors()
    assert decisions is not None
    predictors = decisions.learn(np.arange(len(decisions.table)))
    columns = dict(decisions.table.items())
    if decisions.study.extract is not None:
        ids = {name: columns[name] for name in ("patient_id", "decision_id") if name in columns}
        outcomes = {name: columns.pop(name) for name in decisions.study.outcomes}
        times = {} if decisions.times is None else {"decision_time": decisions.times}
        columns = ids | times | columns | dict(predictors.table.items()) | outcomes
    table = pd.DataFrame(columns, copy=False)
    if target is not None:
        refuse_overwriting(target, [path, findings.source, *findings.inputs])
        _write(table, target)
    shown = decisions.flow.map(lambda cell: cell if isinstance(cell, str) else shown_count(cell)).to_string(index=False)
    return CohortTable(table, decisions.flow, shown, findings.warnings + predictors.notes)


def _write(table: pd.DataFrame, target: Path) -> None:
    if target.suffix.lower() == ".csv":
        from phenorisk.report import write_csv  # which loads Matplotlib

        write_csv(table, target, private=True)
        return
    with atomic_path(target, private=True) as temporary, duckdb.connect(config=OFFLINE) as connection:
        connection.execute("SET enable_progress_bar = false")
        connection.register("cohort", table)
        connection.execute(f"COPY cohort TO {literal(str(temporary))} (FORMAT parquet, USE_TMP_FILE false)")
