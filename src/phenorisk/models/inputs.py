"""The columns as a model stores them: proof against a mistyped value, and describing no few patients."""

import warnings
from dataclasses import replace
from functools import partial
from hashlib import sha256
from itertools import compress
from typing import Any

import numpy as np
import pandas as pd

from phenorisk.errors import SMALL_COUNT, InputError, InputWarning
from phenorisk.models.latent.cells import Cells
from phenorisk.models.latent.stored import StoredCells, Table
from phenorisk.numerics.cluster import hold_each
from phenorisk.numerics.runtime import Mapper, slices
from phenorisk.tables import Column, Partitions, Schema, to_labels, to_numbers
from phenorisk.tables.cells import FLAG_WORDS, level_key
from phenorisk.tables.columns import OTHER
from phenorisk.tables.frames import require_distinct

_STRIP_CELLS = 10_000_000
_GLANCE = 4096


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
            notes.append(_left_out(column))
    schema = Schema(tuple(columns), tuple(notes))
    return schema if outcomes else without_rare_flags(schema, frame, patients)


def without_rare_flags(schema: Schema, frame: pd.DataFrame, patients: np.ndarray | None) -> Schema:
    """A flag's intercept gives its count away, and if few patients have it, its other parameters describe them."""
    rare = [column for column in schema.columns if column.kind == "binary" or OTHER in column.levels]
    for rows in (slice(_GLANCE), slice(None)):  # The first rows clear most columns.
        if not rare:
            return schema
        doubtful = Schema(tuple(rare))
        lasts = np.cumsum([len(column.flag_names) for column in rare]) - 1  # `OTHER` is the last level.
        flags, own = doubtful.encode(frame.iloc[rows]).flags[:, lasts], None if patients is None else patients[rows]
        rare = list(compress(rare, _are_few(flags == 0, own) | _are_few(flags == 1, own)))
    columns, notes = {column.name: column for column in schema.columns}, list(schema.notes)
    for column in rare:
        if len(column.levels) > 2:
            columns[column.name] = replace(column, levels=column.levels[:-1])
            notes.append(f"{column.name}: {OTHER} has {SMALL_COUNT} patients or fewer, so it counts as missing.")
        else:
            del columns[column.name]
            notes.append(_left_out(column))
    return Schema(tuple(columns.values()), tuple(notes))


def _are_few(marks: np.ndarray, patients: np.ndarray | None) -> np.ndarray:
    counts = marks.sum(axis=0)
    if patients is not None:
        for j in np.flatnonzero(counts <= SMALL_COUNT * np.unique(patients, return_counts=True)[1].max()):
            counts[j] = len(np.unique(patients[marks[:, j]]))
    return counts <= SMALL_COUNT


def _left_out(column: Column) -> str:
    return f"{column.name}: left out, because it varies in {SMALL_COUNT} patients or fewer."


def with_moments(column: Column, mean: float, scale: float, digits: int) -> Column:
    """To that many digits of the scale. An exact mean is a fraction whose denominator counts the known values."""
    scale = float(f"{scale:.{digits}g}")
    return replace(column, mean=round(mean, digits - 1 - int(np.floor(np.log10(scale)))), scale=scale)


def learn_predictors(
    table: pd.DataFrame | Partitions, kinds: dict[str, Any] | None, patients: np.ndarray | None, mapper: Mapper
) -> Schema:
    """`learn_columns`, which for partitions reads a few whole columns at a time."""
    if isinstance(table, pd.DataFrame):
        return learn_columns(table, kinds, patients)
    strips = (table.columns[own] for own in _strips(len(table), len(table.columns)))
    parts = hold_each(mapper, lambda names: learn_columns(table.read(names), kinds, patients), strips).get_states()
    schema = Schema(sum((part.columns for part in parts), ()), sum((part.notes for part in parts), ()))
    require_distinct(schema.flag_names + schema.number_names, "With a column for each category, the table")
    return schema


def encode(schema: Schema, table: pd.DataFrame | Partitions, warn: bool) -> Table:
    """The table's cells. Those of partitions are encoded by whichever process needs them."""
    if isinstance(table, pd.DataFrame):
        return _encode(schema, table, warn)

    def read(own: Schema, rows: np.ndarray | None = None) -> Cells:
        return _encode(own, table.read([column.name for column in own.columns], rows), warn)

    sources = np.r_[schema.flag_sources, schema.number_sources]
    strips = [
        (np.flatnonzero((own.start <= sources) & (sources < own.stop)), partial(read, Schema(schema.columns[own])))
        for own in _strips(len(table), len(schema.columns))
    ]
    source = sha256(repr((table.files, table.stamps, schema)).encode()).hexdigest()
    return StoredCells(partial(read, schema), (np.arange(len(table)),), read(schema, np.arange(0)), source, strips)


def _encode(schema: Schema, frame: pd.DataFrame, warn: bool) -> Cells:
    encoded = schema.encode(frame)
    for note in encoded.notes if warn else ():
        warnings.warn(note, InputWarning, stacklevel=7)
    return Cells(encoded.flags, encoded.numbers)


def _strips(n_rows: int, n_columns: int) -> list[slice]:
    return slices(max(n_columns, 1), _STRIP_CELLS // n_rows + 1)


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
    return with_moments(column, float(tamed.mean()), float(tamed.std()), 2)


def _with_shared_levels(column: Column, cells: pd.Series, patients: np.ndarray) -> Column | None:
    """A level needs more than a few patients, however many rows they have."""
    labels = pd.DataFrame({"label": to_labels(cells).array, "patient": patients}).drop_duplicates()["label"]
    relearned = Schema.learn(labels.to_frame(column.name), kinds={column.name: column.kind}).columns
    return relearned[0] if relearned else None
