"""A user's views as one aligned table of cells, and the names that go with its columns."""

import warnings
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, reduce
from typing import Any

import numpy as np
import pandas as pd
from scipy.sparse.csgraph import connected_components

from phenorisk.errors import FEWER_CELLS, SMALL_COUNT, InputError, InputWarning, require_at_most
from phenorisk.models.gfa import extremes
from phenorisk.models.inputs import learn_columns, with_moments, without_rare_flags
from phenorisk.models.latent.cells import MISSING, Cells
from phenorisk.models.latent.sequences import Sequences
from phenorisk.tables import Kind, Schema, as_frame, match_columns, to_labels, to_numbers
from phenorisk.tables.frames import loose, quoted

MAX_VIEWS = 50
MAX_COLUMNS = 200_000
MAX_CELLS = 1_000_000_000
_CELLS_AT_ONCE = 1 << 23
_GLANCE = 128

ViewColumns = Mapping[str, Sequence[str]]


@dataclass(frozen=True)
class Layout:
    """*Encoded* columns are every view's flags, then every view's numbers. The model sees all but each category's
    most common level."""

    schemas: dict[str, Schema]
    levels: list[list[int]]
    """For each category, its flags from the rarest to the most common."""
    limits: dict[str, dict[str, float]]
    """By view, for the numbers with a long tail: the standard deviations beyond which a value counts as a gap."""
    widths: dict[str, int]
    """How many columns each view had."""
    width: int | None
    """How many columns X had, if it was one table."""

    @cached_property
    def encoded(self) -> pd.DataFrame:
        """Each encoded column's view, name, position in its view, mean and scale."""
        rows = [
            (column.kind == "continuous", view, name, position, column.mean, column.scale)
            for view, schema in enumerate(self.schemas.values())
            for position, column in enumerate(schema.columns)
            for name in column.flag_names or [column.name]
        ]
        table = pd.DataFrame(rows, columns=["number", "view", "column", "position", "mean", "scale"])
        return table.sort_values("number", kind="stable", ignore_index=True)

    @cached_property
    def sequences(self) -> Sequences:
        return Sequences(sum(len(schema.flag_names) for schema in self.schemas.values()), self.levels)

    @cached_property
    def modelled(self) -> np.ndarray:
        """Which encoded column each of the model's columns is."""
        return np.r_[self.sequences.asked, self.sequences.n_flags : len(self.encoded)]

    @cached_property
    def views(self) -> np.ndarray:
        return self.encoded["view"].to_numpy()[self.modelled]

    @cached_property
    def number_limits(self) -> np.ndarray:
        return np.array(
            [
                self.limits.get(view, {}).get(name, extremes.USUAL_LIMIT)
                for view, schema in self.schemas.items()
                for name in schema.number_names
            ]
        )

    def view_number(self, name: str) -> int:
        if name not in self.schemas:
            raise InputError(f"The model has no view named {name!r}. It was fitted on {quoted(self.schemas)}.")
        return list(self.schemas).index(name)

    def cells(self, encoded: Cells) -> Cells:
        return Cells(self.sequences.ask(encoded.flags), encoded.numbers)


@dataclass(frozen=True)
class Training:
    layout: Layout
    cells: Cells
    notes: tuple[str, ...]
    patients: np.ndarray
    """Each row's patient, as a code."""


def read_training(X: Any, columns: ViewColumns | None, kinds: Mapping[str, Kind] | None, groups: Any) -> Training:
    frames, index, places = _aligned(_split(X, columns, True))
    width = sum(frame.shape[1] for frame in frames.values())
    require_at_most(len(frames), MAX_VIEWS, "views", "GFA")
    require_at_most(width, MAX_COLUMNS, "columns", "GFA")
    if kinds and (unknown := set(kinds).difference(*(frame.columns for frame in frames.values()))):
        raise InputError(f"column_kinds names {sorted(unknown, key=str)}, which no view has.")
    patients = _patient_codes(groups, index)
    schemas = {
        name: _learn(name, frame, kinds, None if patients is None else patients[places[name]])
        for name, frame in frames.items()
    }
    n_cells = len(index) * sum(schema.width for schema in schemas.values())
    require_at_most(n_cells, MAX_CELLS, "cells", "GFA", FEWER_CELLS)
    widths = {name: frame.shape[1] for name, frame in frames.items()}
    layout = Layout(schemas, [], {}, widths, None if isinstance(X, Mapping) else as_frame(X).shape[1])
    encoded, present, _ = _encode(layout, frames, places, len(index), np.float32)
    layout = _with_limits(layout, frames, places, encoded.numbers)
    if layout.schemas != schemas:
        del encoded
        encoded = _encode(layout, frames, places, len(index), np.float32)[0]
    notes = [f"{name}: {note}" for name, schema in layout.schemas.items() for note in schema.notes]
    notes += _forget_extremes(layout, encoded.numbers)
    notes += _overlap_notes(list(frames), present)
    if patients is not None:
        notes.append("Patients repeat, but this model treats rows as independent, so it overstates the evidence.")
    layout.levels.extend(_levels_by_frequency(layout, encoded.flags))
    return Training(
        layout, layout.cells(encoded), tuple(notes), np.arange(len(index)) if patients is None else patients
    )


def read_new(
    layout: Layout, X: Any, columns: ViewColumns | None, ignored: str | None = None, dtype: type = np.float32
) -> tuple[Cells, pd.Index]:
    """Encoded cells and row labels. An absent view is all gaps, and an `ignored` one is not read."""
    if not isinstance(X, Mapping):
        _require_width("X", X, layout.width)
    tables = _split(X, columns, False)
    for name, table in tables.items():
        layout.view_number(name)
        if name != ignored:
            _require_width(f"The view {name!r}", table, layout.widths[name])
    if ignored is not None and not set(tables) - {ignored}:
        raise InputError(f"To predict {ignored!r}, give at least one other view.")
    frames, index, places = _aligned({name: table for name, table in tables.items() if name != ignored})
    encoded, _, notes = _encode(layout, frames, places, len(index), dtype)
    for note in dict.fromkeys(notes + _forget_extremes(layout, encoded.numbers)):
        warnings.warn(note, InputWarning, stacklevel=4)
    return encoded, index


def _require_width(what: str, table: Any, fitted: int | None) -> None:
    """Unnamed columns match by position, so one more or fewer could shift them all."""
    if isinstance(table, pd.DataFrame):
        unnamed = table.columns.equals(pd.RangeIndex(table.shape[1]))
    else:
        unnamed = not hasattr(type(table), "columns") and getattr(table, "name", None) is None
    if unnamed and fitted is not None:
        width = table.shape[1] if getattr(table, "ndim", 0) == 2 else as_frame(table).shape[1]
        if width != fitted:
            raise InputError(f"{what} has {width:,} unnamed columns, but the model was fitted on {fitted:,}.")


def _split(X: Any, columns: ViewColumns | None, training: bool) -> dict[str, Any]:
    if isinstance(X, Mapping):
        tables = dict(X)
    elif columns is None:
        raise InputError(
            'Pass the views as a dict of tables, such as {"labs": labs, "genes": genes}. For groups of columns in one '
            "table, set GFA(views={name: columns})."
        )
    else:
        frame = as_frame(X)
        names = {view: [f"x{c}" if f"x{c}" in frame else str(c) for c in own] for view, own in columns.items()}
        listed = pd.Index([name for own in names.values() for name in own])
        if listed.has_duplicates:
            raise InputError(f"views lists the column {listed[listed.duplicated()][0]!r} twice. Give it one view.")
        spellings = set(map(loose, frame.columns))
        tables = {
            view: match_columns(frame, own)
            for view, own in names.items()
            if training or not spellings.isdisjoint(map(loose, own))
        }
    if not tables or not all(isinstance(name, str) for name in tables):
        raise InputError("Give at least one view, and name each with text.")
    return tables


def _aligned(tables: dict[str, Any]) -> tuple[dict[str, pd.DataFrame], pd.Index, dict[str, np.ndarray]]:
    """The views as frames, every row label in order of appearance, and where each view's rows are among them."""
    frames = {name: as_frame(table) for name, table in tables.items()}
    if empty := [name for name, frame in frames.items() if frame.empty]:
        raise InputError(f"The view {empty[0]!r} has no rows or no columns.")
    labels = {name: frame.index for name, frame in frames.items() if isinstance(tables[name], pd.DataFrame | pd.Series)}
    first = next(iter(labels.values()), next(iter(frames.values())).index)
    if all(first.equals(own) for own in labels.values()) and all(len(f) == len(first) for f in frames.values()):
        return frames, first, dict.fromkeys(frames, np.arange(len(first)))

    counted = [name for name in frames if name not in labels or _only_counts(labels[name])]
    # Beside a named index, 0, 1, 2... are positions that someone forgot to replace, and would match the wrong ids.
    forgotten = counted and any(own.name is not None for own in labels.values())
    if forgotten or len(labels) < len(frames) or len({len(frames[name]) for name in counted}) > 1:
        raise InputError(
            f"The views' rows differ, and {quoted(counted)} cannot be matched without row labels. Pass pandas frames "
            'whose index is the patient id, as with table.set_index("id").'
        )
    if len({own.dtype for own in labels.values()}) > 1:  # 7 in one file and "7" in another are the same patient.
        labels = {name: pd.Index(to_labels(own.to_flat_index().to_series())) for name, own in labels.items()}
    for name, own in labels.items():
        if own.has_duplicates or own.to_flat_index().hasnans:
            raise InputError(f"The view {name!r} has repeated or empty row labels. Give it one row for each label.")
    index = reduce(lambda some, more: some.append(more[~more.isin(some)]), labels.values())
    return frames, index, {name: index.get_indexer(own) for name, own in labels.items()}


def _only_counts(index: pd.Index) -> bool:
    return index.name is None and index.equals(pd.RangeIndex(len(index)))


def _patient_codes(groups: Any, index: pd.Index) -> np.ndarray | None:
    """None if no patient repeats. A row with no id is a patient of its own."""
    if groups is None:
        return None
    n_rows = len(index)
    if (ids := as_frame(groups)).shape != (n_rows, 1):
        raise InputError(f"groups must hold one id for each of the {n_rows:,} rows.")
    if isinstance(groups, pd.DataFrame | pd.Series) and index.is_unique and index.isin(ids.index).all():
        ids = ids.loc[index]
    codes = pd.factorize(to_labels(ids.iloc[:, 0]))[0]
    codes = np.where(codes < 0, n_rows + np.arange(n_rows), codes)
    return codes if len(np.unique(codes)) < n_rows else None


def _without_few_patients(schema: Schema, frame: pd.DataFrame, patients: np.ndarray | None) -> Schema:
    """Leave out numbers and levels that would describe a few patients. Plainly varied numbers need no look."""
    steps = np.diff(np.sort(schema.encode(frame.iloc[:_GLANCE]).numbers, axis=0), axis=0)
    alike = [schema.number_names[j] for j in np.flatnonzero((steps > 0).sum(axis=0) <= SMALL_COUNT)]
    doubtful = {c.name: c.kind for c in schema.columns} if patients is not None else dict.fromkeys(alike, "continuous")
    if not doubtful:
        return schema
    looked = learn_columns(frame[list(doubtful)], dict(doubtful), patients)
    kept = {column.name: column for column in looked.columns}
    columns = (c for c in schema.columns if c.name in kept or c.name not in doubtful)
    return Schema(
        tuple(c if c.kind == "continuous" else kept.get(c.name, c) for c in columns),
        tuple(dict.fromkeys(schema.notes + looked.notes)),
    )


def _learn(name: str, frame: pd.DataFrame, kinds: Mapping[str, Kind] | None, patients: np.ndarray | None) -> Schema:
    if len(frame) <= SMALL_COUNT:
        raise InputError(f"The view {name!r} has {SMALL_COUNT} rows or fewer, which is too few to fit.")
    try:
        schema = _without_few_patients(Schema.learn(frame, kinds=kinds), frame, patients)
        schema = without_rare_flags(schema, frame, patients)
    except InputError as error:
        raise InputError(f"In the view {name!r}: {error}") from None
    if not schema.columns:
        raise InputError(f"Every column of the view {name!r} is constant or nearly empty. Leave that view out.")
    columns = (with_moments(c, c.mean, c.scale, 3) if c.kind == "continuous" else c for c in schema.columns)
    return replace(schema, columns=tuple(columns))


def _with_limits(
    layout: Layout, frames: dict[str, pd.DataFrame], places: dict[str, np.ndarray], numbers: np.ndarray
) -> Layout:
    """Give long tails their limits, and a column with wild values the mean and scale of its other values."""
    schemas, limits, start = {}, {name: dict[str, float]() for name in frames}, 0
    for view, schema in layout.schemas.items():
        own, start = numbers[:, start : start + len(schema.number_names)], start + len(schema.number_names)
        glance = own[places[view][:: max(1, len(places[view]) // _GLANCE)]]
        names = [schema.number_names[j] for j in extremes.doubtful(own, glance)]
        columns = {column.name: column for column in schema.columns}
        for tamed in (
            learn_columns(frames[view][names], dict.fromkeys(names, "continuous"), None).columns if names else ()
        ):
            values = to_numbers(frames[view][tamed.name])
            distances = np.abs(values - tamed.mean) / tamed.scale
            if (limit := extremes.limit(distances)) > extremes.USUAL_LIMIT:
                limits[view][tamed.name] = limit
            if np.nanmax(distances) > limit:
                columns[tamed.name] = tamed
        schemas[view] = replace(schema, columns=tuple(columns.values())) if names else schema
    limits = {view: own for view, own in limits.items() if own}
    return replace(layout, schemas=schemas, limits=limits) if limits or schemas != layout.schemas else layout


def _forget_extremes(layout: Layout, numbers: np.ndarray) -> list[str]:
    """In place. Returns a note for each column changed."""
    changed = layout.encoded.iloc[
        len(layout.encoded) - numbers.shape[1] + extremes.forget(numbers, layout.number_limits)
    ]
    return [
        f"{list(layout.schemas)[view]}: {column}: values far beyond the usual range count as missing. Check them."
        for view, column in zip(changed["view"], changed["column"], strict=True)
    ]


def _encode(
    layout: Layout, frames: dict[str, pd.DataFrame], places: dict[str, np.ndarray], n_rows: int, dtype: type
) -> tuple[Cells, np.ndarray, list[str]]:
    """Cells, whether each (row, view) has any, and notes. Rows go a few at a time, to spare a float64 copy."""
    edges = np.cumsum([(0, 0), *((len(s.flag_names), len(s.number_names)) for s in layout.schemas.values())], axis=0)
    flags, numbers = np.full((n_rows, edges[-1, 0]), MISSING, np.int8), np.full((n_rows, edges[-1, 1]), np.nan, dtype)
    present, notes = np.zeros((n_rows, len(layout.schemas)), bool), []
    for name, frame in frames.items():
        view, step = layout.view_number(name), max(1, _CELLS_AT_ONCE // frame.shape[1])
        own_flags, own_numbers = map(slice, edges[view], edges[view + 1])
        for top in range(0, len(frame), step):
            try:
                part = layout.schemas[name].encode(frame.iloc[top : top + step])
            except InputError as error:
                raise InputError(f"In the view {name!r}: {error}") from None
            rows = places[name][top : top + step]
            with np.errstate(over="ignore"):  # Such a value is beyond every limit.
                flags[rows, own_flags], numbers[rows, own_numbers] = part.flags, part.numbers
            present[rows, view] = (part.flags >= 0).any(axis=1) | ~np.isnan(part.numbers).all(axis=1)
            notes += [f"{name}: {note}" for note in part.notes]
    return Cells(flags, numbers), present, notes


def _overlap_notes(names: list[str], present: np.ndarray) -> list[str]:
    linked = present.T.astype(np.float32) @ present > SMALL_COUNT
    n_islands, islands = connected_components(linked)
    if n_islands > 1:
        apart, rest = (quoted(np.array(names)[(islands == 0) == side].tolist()) for side in (True, False))
        raise InputError(
            f"The views {apart} and {rest} share no rows, or {SMALL_COUNT} or fewer, so no factor can link them. "
            "Check that their row labels are the same ids, written the same way, or fit them apart."
        )
    notes = [
        f"The views {names[a]!r} and {names[b]!r} share {SMALL_COUNT} rows or fewer: only other views link them."
        for a, b in zip(*np.nonzero(np.triu(~linked, 1)), strict=True)
    ]
    if not present.any(axis=1).all():
        notes.append("Some rows have no value in any view. They add nothing to the fit, and their scores are zero.")
    return notes


def _levels_by_frequency(layout: Layout, flags: np.ndarray) -> list[list[int]]:
    counts, origins = (flags == 1).sum(axis=0), layout.encoded[["view", "position"]].to_numpy()[: flags.shape[1]]
    sources = np.split(np.arange(len(counts)), np.flatnonzero(np.diff(origins, axis=0).any(axis=1)) + 1)
    return [own[np.argsort(counts[own], kind="stable")].tolist() for own in sources if len(own) > 1]
