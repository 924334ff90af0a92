"""The typed columns of a training table, and any later table encoded the same way."""

from collections.abc import Iterator, Mapping
from dataclasses import asdict, dataclass
from functools import cached_property
from typing import Any, Self, get_args

import numpy as np
import pandas as pd

from phenorisk.errors import FEWER_CELLS, InputError, require_at_most
from phenorisk.tables.cells import factorize, holds_numbers
from phenorisk.tables.columns import Column, Kind, Learned, learn_measurements, learn_outcome, learn_predictor
from phenorisk.tables.frames import as_frame, match_columns, require_distinct
from phenorisk.tables.kinds import tally

MAX_CELLS = 4_000_000_000
_BLOCK_CELLS = 1 << 21
_SHORT_TABLE_ROWS = 256


@dataclass(frozen=True, eq=False)
class Encoded:
    """`flags` is int8: 0, 1, or -1 for missing. `numbers` is float64: (x - mean) / scale, or NaN for missing."""

    flags: np.ndarray
    numbers: np.ndarray
    notes: tuple[str, ...] = ()


@dataclass(frozen=True)
class Schema:
    """The columns kept from a training table, and a note on each treatment. It holds no patient's value."""

    columns: tuple[Column, ...]
    notes: tuple[str, ...] = ()

    @classmethod
    def learn(cls, frame: pd.DataFrame, *, kinds: Mapping[str, Kind] | None = None, outcomes: bool = False) -> Self:
        """Type every column. `kinds` overrides the guesses, and may also name columns of other tables.

        One InputError reports every column at fault, a line each.
        """
        frame = as_frame(frame)
        if len(frame) == 0:
            raise InputError("The table has no rows.")
        learn_column = learn_outcome if outcomes else learn_predictor
        learned: list[Learned] = []
        problems, kinds, measured = [], kinds or {}, {} if outcomes else _learn_measurements(frame)
        for name in frame.columns.tolist():
            try:
                if name in measured and kinds.get(name, "continuous") == "continuous":
                    learned.append((measured[name], None))
                else:
                    learned.append(learn_column(tally(frame[name]), kinds.get(name)))
            except InputError as problem:
                problems.append(str(problem))
        if problems:
            raise InputError("\n".join(problems))
        schema = cls(tuple(column for column, _ in learned if column), tuple(note for _, note in learned if note))
        require_distinct(schema.flag_names + schema.number_names, "With a column for each category, the table")
        return schema

    @cached_property
    def flag_names(self) -> tuple[str, ...]:
        return tuple(name for column in self.columns for name in column.flag_names)

    @cached_property
    def number_names(self) -> tuple[str, ...]:
        return tuple(self.columns[j].name for j in self.number_sources)

    @property
    def width(self) -> int:
        """The number of encoded columns: a category has one for each level."""
        return len(self.flag_names) + len(self.number_names)

    @cached_property
    def flag_sources(self) -> np.ndarray:
        return np.array([j for j, column in enumerate(self.columns) for _ in column.flag_names], dtype=np.intp)

    @cached_property
    def number_sources(self) -> np.ndarray:
        return np.flatnonzero([column.kind == "continuous" for column in self.columns])

    def encode(self, frame: pd.DataFrame) -> Encoded:
        """Encode these columns, found by name. A row's result never depends on the other rows."""
        frame = match_columns(frame, [column.name for column in self.columns])
        require_at_most(len(frame) * self.width, MAX_CELLS, "cells", "a table in memory", FEWER_CELLS)
        encoder = _Encoder(self, len(frame))
        for dtype, positions in _same_dtype_blocks(frame):
            block = frame.take(positions, axis="columns")
            if isinstance(dtype, pd.SparseDtype) or not (holds_numbers(dtype) or len(frame) <= _SHORT_TABLE_ROWS):
                for j, (_, series) in zip(positions, block.items(), strict=True):
                    encoder.add_column(j, series.array)
            elif holds_numbers(dtype):
                for k in encoder.add_numbers(positions, block.to_numpy(dtype=np.float64, na_value=np.nan)):
                    encoder.add_column(positions[k], block.iloc[:, k].array)
            else:
                for j, cells in zip(positions, block.to_numpy(dtype=object).T, strict=True):
                    encoder.add_column(j, cells)
        return encoder.finish()

    def to_dict(self) -> dict[str, Any]:
        columns = [asdict(column) | {"levels": list(column.levels)} for column in self.columns]
        return {"columns": columns, "notes": list(self.notes)}

    @classmethod
    def from_dict(cls, stored: Mapping[str, Any]) -> Self:
        try:
            return cls(tuple(map(_stored_column, stored["columns"])), tuple(stored["notes"]))
        except (KeyError, TypeError, ValueError) as error:
            raise InputError(f"The model's description of its columns is damaged ({error}).") from error


def _stored_column(stored: Mapping[str, Any]) -> Column:
    column = Column(**{**stored, "levels": tuple(map(str, stored["levels"]))})
    n_levels = len(column.levels)
    levels_fit = {"continuous": n_levels == 0, "binary": n_levels == 2}.get(column.kind, n_levels >= 2)
    if not (column.kind in get_args(Kind) and levels_fit and np.isfinite(column.mean) and 0 < column.scale < np.inf):
        raise ValueError(f"column {column.name!r}")
    return column


def _learn_measurements(frame: pd.DataFrame) -> dict[str, Column]:
    """The quick way through a wide table of floats."""
    found: dict[str, Column] = {}
    for dtype, positions in _same_dtype_blocks(frame):
        if isinstance(dtype, np.dtype) and dtype.kind == "f":
            block = frame.take(positions, axis="columns")
            found |= learn_measurements(block.columns.tolist(), block.to_numpy(dtype=np.float64))
    return found


def _same_dtype_blocks(frame: pd.DataFrame) -> Iterator[tuple[Any, np.ndarray]]:
    groups: dict[Any, list[int]] = {}
    for j, dtype in enumerate(frame.dtypes.tolist()):
        groups.setdefault(np.dtype(object) if isinstance(dtype, pd.CategoricalDtype) else dtype, []).append(j)
    width = max(1, _BLOCK_CELLS // max(1, len(frame)))
    for dtype, positions in groups.items():
        for start in range(0, len(positions), width):
            yield dtype, np.array(positions[start : start + width])


class _Encoder:
    """The arrays of one `encode` call, filled in by position in the schema."""

    def __init__(self, schema: Schema, n_rows: int) -> None:
        self.schema = schema
        self.flags = np.zeros((n_rows, len(schema.flag_names)), dtype=np.int8)
        self.numbers = np.zeros((n_rows, len(schema.number_names)))
        self.notes: dict[int, str] = {}
        positions = np.arange(len(schema.columns))
        self.first_flag = np.searchsorted(schema.flag_sources, positions)
        self.number_position = np.searchsorted(schema.number_sources, positions)

    def add_numbers(self, positions: np.ndarray, block: np.ndarray) -> np.ndarray:
        """Encode a float block at once. Returns its columns that need `add_column`: categories, and any at fault."""
        columns = [self.schema.columns[j] for j in positions]
        done = np.array([column.kind == "continuous" for column in columns]) & ~np.isinf(block).any(axis=0)
        self.numbers[:, self.number_position[positions[done]]] = block[:, done]
        binary = np.flatnonzero([column.kind == "binary" for column in columns])
        low, high = np.array([columns[k].level_numbers for k in binary]).reshape(-1, 2).T
        values = block[:, binary]
        present, missing = values == high, np.isnan(values)
        self.flags[:, self.first_flag[positions[binary]]] = present.view(np.int8) - missing.view(np.int8)
        done[binary] = (present | missing | (values == low)).all(axis=0)
        return np.flatnonzero(~done)

    def add_column(self, position: int, cells: Any) -> None:
        if not isinstance(cells, pd.arrays.SparseArray):
            self._write(position, slice(None), self._convert(position, cells))
            return
        if cells.npoints < len(cells) and (fill := self._convert(position, np.array([cells.fill_value])))[0] != 0:
            self._write(position, slice(None), fill)
        elif self.schema.columns[position].kind == "categorical":
            self.flags[:, self.first_flag[position]] = 1
        self._write(position, cells.sp_index.indices, self._convert(position, cells.sp_values))

    def _convert(self, position: int, cells: Any) -> np.ndarray:
        column = self.schema.columns[position]
        if column.kind == "continuous" and cells.dtype.kind == "f" and not np.isinf(cells).any():
            return np.asarray(cells, dtype=np.float64)
        codes, labels = factorize(cells, column.name)
        values, note = column.encode_labels(labels)
        if note:
            self.notes[position] = note
        return values[codes]

    def _write(self, position: int, rows: slice | np.ndarray, values: np.ndarray) -> None:
        column, first = self.schema.columns[position], self.first_flag[position]
        if column.kind == "continuous":
            self.numbers[rows, self.number_position[position]] = values
        elif column.kind == "binary":
            self.flags[rows, first] = values
        else:
            flags = (values[:, None] == np.arange(len(column.levels))).view(np.int8)
            flags[values < 0] = -1
            self.flags[rows, first : first + len(column.levels)] = flags

    def finish(self) -> Encoded:
        continuous = [self.schema.columns[j] for j in self.schema.number_sources]
        self.numbers -= [column.mean for column in continuous]
        self.numbers /= [column.scale for column in continuous]
        return Encoded(self.flags, self.numbers, tuple(note for _, note in sorted(self.notes.items())))
