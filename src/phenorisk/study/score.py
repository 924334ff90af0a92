"""Score a new table with a saved model."""

import os
import warnings
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import pandas as pd

from phenorisk.errors import InputError, InputWarning
from phenorisk.models.hifm.estimator import HIFM
from phenorisk.models.loading import load
from phenorisk.report import write_csv
from phenorisk.study.columns import find_columns
from phenorisk.study.findings import Findings
from phenorisk.study.outputs import refuse_overwriting
from phenorisk.study.populations import parse_target, populations_by_target
from phenorisk.tables import read_table

_NOT_CSV = {".gz", ".json", ".parquet", ".phenorisk", ".toml", ".tsv", ".xls", ".xlsx", ".zip"}


@dataclass(frozen=True)
class Scores:
    """A row for each row of the data, in its order, and the treatments that scoring applied."""

    table: pd.DataFrame
    warnings: list[str]


def score_table(
    model: str | os.PathLike[str], data: str | os.PathLike[str], output: str | os.PathLike[str] | None = None
) -> Scores:
    """The id (or `row`, counted from 1), then each outcome's risk and interval. `output` gets them as CSV."""
    if output is not None:
        refuse_overwriting(Path(output), [Path(model), Path(data)])
        if Path(output).suffix.lower() in _NOT_CSV:
            raise InputError(f"Scores are written as CSV, so {output} would be misnamed. End the name with .csv.")
    if not isinstance(fitted := load(model), HIFM):
        raise InputError(f"{model} is not a risk model. Give a model.phenorisk, or use this one from Python.")
    table, findings = read_table(Path(data)), Findings(Path(data))
    id_column, target = (_stored_text(fitted.study_, key, model) for key in ("id", "target"))
    needed = [id_column, *(column.name for column in fitted.schema_.columns), None if target else fitted.population]
    spelled = find_columns(table, filter(None, needed), findings)
    inputs = table[list(spelled.values())].set_axis(list(spelled), axis="columns")
    if target and (condition := parse_target(target, table, (), findings)):
        with findings.collecting():
            inputs[fitted.population] = populations_by_target(condition, table, findings)
    findings.raise_errors()

    with findings.collecting(), warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always", InputWarning)
        scores = fitted.predict_risk(inputs)
    findings.raise_errors()
    findings.warnings += dict.fromkeys(str(warning.message) for warning in caught)
    scores.insert(0, id_column or "row", inputs[id_column] if id_column else range(1, len(table) + 1))
    if output is not None:
        write_csv(scores, output, private=True)
    return Scores(scores, findings.warnings)


def _stored_text(study: dict[str, Any], key: str, model: object) -> str | None:
    value = study.get(key)
    if value is not None and not isinstance(value, str):
        raise InputError(f"The model file {model} is damaged: its study's {key} is not text. Run the study again.")
    return value
