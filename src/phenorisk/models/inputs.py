"""The columns as a model stores them: proof against a mistyped value, and describing no few patients."""

from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from phenorisk.errors import SMALL_COUNT, InputError
from phenorisk.tables import Column, Schema, to_labels, to_numbers
from phenorisk.tables.cells import FLAG_WORDS, level_key


def learn_columns(
    frame: pd.DataFrame, kinds: dict[str, Any] | None, patients: np.ndarray | None, outcomes: bool = False
) -> Schema:
    schema = Schema.learn(frame, kinds=kinds, outcomes=outcomes)
    columns, notes = [], list(schema.notes)
    for column in schema.columns:
        kept: Column | None = column
        if column.kind == "continuous":
            kept = _rescaled(column, to_numbers(frame[column.name]), patients)
        elif patients is not None and {*map(level_key, column.levels)} - FLAG_WORDS.keys():
            kept = _with_shared_levels(column, frame[column.name], patients)
        if kept is not None:
            columns.append(kept)
        elif outcomes:
            raise InputError(f"Outcome {column.name!r} varies in {SMALL_COUNT} patients or fewer: too few to model.")
        else:
            notes.append(f"{column.name}: left out, because it varies in {SMALL_COUNT} patients or fewer.")
    return Schema(tuple(columns), tuple(notes))


def _rescaled(column: Column, values: np.ndarray, patients: np.ndarray | None) -> Column | None:
    """Rounded moments, with the few values that lie far beyond all the others pulled in first."""
    known = ~np.isnan(values)
    ordered = np.sort(values[known])
    varies = known & (values != ordered[len(ordered) // 2])
    if (varies.sum() if patients is None else len(np.unique(patients[varies]))) <= SMALL_COUNT:
        return None
    few = min(SMALL_COUNT, varies.sum() // 4)
    low, high = ordered[few], ordered[-1 - few]
    tamed = ordered.clip(2 * low - high, 2 * high - low)
    scale = float(f"{tamed.std():.2g}")
    return replace(column, mean=round(float(tamed.mean()), 1 - int(np.floor(np.log10(scale)))), scale=scale)


def _with_shared_levels(column: Column, cells: pd.Series, patients: np.ndarray) -> Column | None:
    """A level needs more than a few patients, however many rows they have."""
    labels = pd.DataFrame({"label": to_labels(cells).array, "patient": patients}).drop_duplicates()["label"]
    relearned = Schema.learn(labels.to_frame(column.name), kinds={column.name: column.kind}).columns
    return relearned[0] if relearned else None
