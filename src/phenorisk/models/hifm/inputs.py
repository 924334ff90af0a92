"""A user's tables as the arrays that HIFM's two stages read, and the names that go with them."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from phenorisk.errors import SMALL_COUNT, InputError, require_at_most
from phenorisk.models.inputs import encode, learn_columns, learn_predictors
from phenorisk.models.latent.cells import MISSING, Cells
from phenorisk.models.latent.sequences import Sequences
from phenorisk.models.latent.stored import Table
from phenorisk.numerics.runtime import Mapper
from phenorisk.tables import Partitions, Schema, as_frame, match_columns, to_labels
from phenorisk.tables.cells import level_key, to_levels

ONE_POPULATION = "all"
MAX_POPULATIONS = 50
MAX_OUTCOMES = 30
MAX_COLUMNS = 20_000
_WILD_OUTCOME = 100


@dataclass(frozen=True)
class Layout:
    """Which encoded columns the factor stage models: flags, then numbers, with outcomes last in each.

    As published, the outcomes are among them and a category is one flag for each level. Under an outcome layer the
    outcomes stay out, and a category is a sequence of questions.
    """

    predictors: Schema
    outcomes: Schema
    populations: tuple[str, ...]
    joint: bool
    sequences: Sequences
    width: int
    """How many columns X had."""

    @cached_property
    def sources(self) -> np.ndarray:
        """For each of the predictors' flags and numbers, which predictor it comes from."""
        return np.r_[self.predictors.flag_sources, self.predictors.number_sources]

    @cached_property
    def names(self) -> list[str]:
        flags = [self.predictors.flag_names[j] for j in self.sequences.asked]
        if self.joint:
            return [*flags, *self.outcomes.flag_names, *self.predictors.number_names, *self.outcomes.number_names]
        return [*flags, *self.predictors.number_names]

    @cached_property
    def outcome_names(self) -> tuple[str, ...]:
        return tuple(column.name for column in self.outcomes.columns)

    @cached_property
    def binary(self) -> np.ndarray:
        """Which outcomes are."""
        return np.array([column.kind == "binary" for column in self.outcomes.columns])

    @cached_property
    def outcome_units(self) -> tuple[np.ndarray, np.ndarray]:
        """Each outcome's mean and scale, which undo its standardisation; 0 and 1 for a binary one."""
        means, scales = np.array([(column.mean, column.scale) for column in self.outcomes.columns]).T
        return np.where(self.binary, 0, means), np.where(self.binary, 1, scales)

    @cached_property
    def outcome_columns(self) -> np.ndarray:
        return np.array([self.names.index(name) for name in self.outcome_names] if self.joint else [], int)

    @cached_property
    def predictor_columns(self) -> np.ndarray:
        return np.setdiff1d(np.arange(len(self.names)), self.outcome_columns)

    def cells(self, predictors: Cells, outcomes: np.ndarray | None = None) -> Cells:
        """The factor stage's table. Outcomes that are not given are gaps."""
        if self.joint:
            known = np.full((len(predictors.flags), len(self.binary)), np.nan) if outcomes is None else outcomes
            flags = np.nan_to_num(known[:, self.binary], nan=MISSING).astype(np.int8)
            return Cells(np.hstack([predictors.flags, flags]), np.hstack([predictors.numbers, known[:, ~self.binary]]))
        return Cells(self.sequences.ask(predictors.flags), predictors.numbers)


@dataclass(frozen=True)
class Training:
    layout: Layout
    predictors: Table
    outcomes: np.ndarray
    """(row, outcome): 0 or 1, or standardised; NaN where unknown."""
    populations: np.ndarray
    patients: np.ndarray | None
    """A code for each row's patient; None if no patient repeats."""
    notes: tuple[str, ...]


def read_training(
    X: Any,
    Y: Any,
    column: str | None,
    population: Any,
    groups: Any,
    kinds: dict[str, Any] | None,
    joint: bool,
    mapper: Mapper = map,
) -> Training:
    frame, outcome_frame = _as_table(X), as_frame(Y, prefix="y")
    _require_same_rows(X, Y, len(frame), len(outcome_frame), "Y")
    labels, width = _population_labels(X, frame, column, population), len(frame.columns)
    patients = _patient_codes(X, groups, len(frame))
    frame = frame.drop(columns=[column]) if column is not None and column in frame.columns else frame
    if shared := [name for name in outcome_frame if name in frame.columns]:
        raise InputError(f"X holds the outcome {shared[0]!r}. Drop it from X: a model must not see its own answer.")
    if unknown := set(kinds or ()) - {*frame.columns, *outcome_frame, column}:
        raise InputError(f"column_kinds names {sorted(unknown, key=str)}, which neither X nor Y has.")
    require_size(len(frame.columns), outcome_frame.shape[1])
    names, codes = _learn_populations(labels, np.arange(len(frame)) if patients is None else patients)
    schema = learn_predictors(frame, kinds, patients, mapper)
    outcome_schema = learn_columns(outcome_frame, kinds, patients, True)
    if not schema.columns or not outcome_schema.columns:
        raise InputError("The model needs at least one outcome, and one predictor that is neither constant nor empty.")
    require_size(schema.width)

    cells = encode(schema, frame, warn=False)
    sequences = Sequences(len(schema.flag_names), [] if joint else _levels_by_frequency(schema, cells, mapper))
    layout = Layout(schema, outcome_schema, names, joint, sequences, width)
    outcomes = outcome_values(layout, outcome_frame)
    notes = [
        *schema.notes,
        *outcome_schema.notes,
        *_forget_wild_outcomes(layout, outcomes),
        *_eventless_notes(layout, outcomes, codes),
    ]
    if joint and patients is not None:
        notes.append("Patients repeat, but this model treats rows as independent, so its intervals are too narrow.")
    return Training(layout, cells, outcomes, codes, patients, tuple(notes))


def outcome_values(layout: Layout, Y: Any) -> np.ndarray:
    encoded = layout.outcomes.encode(as_frame(Y, prefix="y"))
    values = np.empty((len(encoded.flags), len(layout.binary)))
    values[:, layout.binary] = np.where(encoded.flags == MISSING, np.nan, encoded.flags)
    values[:, ~layout.binary] = encoded.numbers
    return values


def read_truth(layout: Layout, X: Any, Y: Any, n_rows: int) -> np.ndarray:
    """Outcomes to compare with predictions. Unnamed ones are taken in the order of the fit."""
    frame = as_frame(Y, prefix="y")
    _require_same_rows(X, Y, n_rows, len(frame), "y")
    if not hasattr(type(Y), "columns") and frame.shape[1] == len(layout.outcome_names):
        frame = frame.set_axis(list(layout.outcome_names), axis="columns")
    return outcome_values(layout, frame)


def class_labels(layout: Layout, y: Any) -> list[Any] | None:
    """For a 1-D y, its own labels for no event and for an event (none if it is continuous). None for a table."""
    if np.ndim(y) != 1:
        return None
    if not layout.binary[0]:
        return []
    labels, events = as_frame(y).iloc[:, 0], outcome_values(layout, y)[:, 0]
    return [labels[events == value].iloc[:1].tolist()[0] for value in (0, 1)]


def read_new(layout: Layout, X: Any, column: str | None, population: Any) -> tuple[Table, np.ndarray, pd.Index]:
    """Predictors, population codes and row labels. Columns that the model was not fitted on are never read."""
    frame = _as_table(X)
    if len(frame) == 0:
        raise InputError("The table has no rows.")
    if not hasattr(type(X), "columns") and isinstance(frame, pd.DataFrame) and frame.shape[1] != layout.width:
        raise InputError(f"X has {frame.shape[1]:,} unnamed columns, but the model was fitted on {layout.width:,}.")
    labels = _population_labels(X, frame, column, population)
    if labels is None and layout.populations != (ONE_POPULATION,):
        raise InputError("The model was fitted with populations. Pass each row's as population=.")
    codes = np.zeros(len(frame), int) if labels is None else _population_codes(layout.populations, labels)
    if labels is not None and (codes < 0).any():
        raise InputError(
            f"The model does not know the population {labels[codes < 0].iloc[0]!r}. It was fitted on "
            f"{', '.join(map(repr, layout.populations))}. Relabel those rows, or refit with that population."
        )
    index = pd.RangeIndex(len(frame)) if isinstance(frame, Partitions) else frame.index
    return encode(layout.predictors, frame, warn=True), codes, index


def _as_table(X: Any) -> pd.DataFrame | Partitions:
    return X if isinstance(X, Partitions) else as_frame(X)


def require_size(n_columns: int = 0, n_outcomes: int = 0, n_populations: int = 0) -> None:
    require_at_most(n_columns, MAX_COLUMNS, "predictors and category levels", "HIFM")
    require_at_most(n_outcomes, MAX_OUTCOMES, "outcomes", "HIFM")
    require_at_most(n_populations, MAX_POPULATIONS, "populations", "HIFM")


def _require_same_rows(X: Any, other: Any, n_rows: int, other_rows: int, name: str) -> None:
    if n_rows != other_rows:
        raise InputError(f"X has {n_rows:,} rows and {name} has {other_rows:,}. They must match, row for row.")
    labelled = all(isinstance(table, pd.DataFrame | pd.Series) for table in (X, other))
    if labelled and not X.index.equals(other.index) and X.index.isin(other.index).all():
        raise InputError(f"X and {name} have the same row labels in another order. Pass {name}.loc[X.index].")


def _one_column(X: Any, values: Any, n_rows: int, name: str) -> pd.Series:
    frame = as_frame(values)
    _require_same_rows(X, values, n_rows, len(frame), name)
    if frame.shape[1] != 1:
        raise InputError(f"{name} must hold one label for each row.")
    labels = to_labels(frame.iloc[:, 0])
    if labels.isna().any():
        raise InputError(f"{name} is missing in some rows. Give those rows a label, or leave them out.")
    return labels


def _population_labels(
    X: Any, frame: pd.DataFrame | Partitions, column: str | None, population: Any
) -> pd.Series | None:
    if population is not None:
        return _one_column(X, population, len(frame), "population")
    if column is not None:
        values = frame.read([column]) if isinstance(frame, Partitions) else match_columns(frame, [column])
        return _one_column(None, values, len(frame), f"The population column {column!r}")
    return None


def _learn_populations(labels: pd.Series | None, patients: np.ndarray) -> tuple[tuple[str, ...], np.ndarray]:
    if patients.max(initial=0) < SMALL_COUNT:
        raise InputError(f"The table has {SMALL_COUNT} patients or fewer, which is too few to fit.")
    if labels is None:
        return (ONE_POPULATION,), np.zeros(len(patients), int)
    codes, names = pd.factorize(to_levels(labels), sort=True)
    require_size(n_populations=len(names))
    if small := list(names[pd.Series(patients).groupby(codes).nunique() <= SMALL_COUNT]):
        raise InputError(
            f"The population {small[0]!r} has {SMALL_COUNT} patients or fewer: too few to fit, and its parameters "
            "would describe those patients. Merge it with another population."
        )
    return tuple(names), codes


def _population_codes(names: Sequence[str], labels: pd.Series) -> np.ndarray:
    """-1 for an unknown label."""
    known, (codes, spellings) = {level_key(name): code for code, name in enumerate(names)}, pd.factorize(labels)
    return np.array([known.get(level_key(label), -1) for label in spellings])[codes]


def _patient_codes(X: Any, groups: Any, n_rows: int) -> np.ndarray | None:
    if groups is None:
        return None
    codes, ids = pd.factorize(_one_column(X, groups, n_rows, "groups"))
    return codes if len(ids) < n_rows else None


def _levels_by_frequency(schema: Schema, cells: Table, mapper: Mapper) -> list[list[int]]:
    if not (categories := [j for j, column in enumerate(schema.columns) if column.kind == "categorical"]):
        return []
    counts = cells.by_column(lambda own, _: np.r_[(own.flags == 1).sum(axis=0), np.zeros(own.numbers.shape[1])], mapper)
    levels = (np.flatnonzero(schema.flag_sources == j) for j in categories)
    return [flags[np.argsort(counts[flags], kind="stable")].tolist() for flags in levels]


def _forget_wild_outcomes(layout: Layout, outcomes: np.ndarray) -> list[str]:
    """Make gaps, in place, of values such as 9999 for a length of stay. Returns a note for each outcome changed."""
    notes = []
    for name, binary, values in zip(layout.outcome_names, layout.binary, outcomes.T, strict=True):
        if not binary and (wild := np.abs(values) > _WILD_OUTCOME).any():
            values[wild] = np.nan
            notes.append(f"{name}: values over {_WILD_OUTCOME} standard deviations from the rest count as unknown.")
    return notes


def _eventless_notes(layout: Layout, outcomes: np.ndarray, populations: np.ndarray) -> list[str]:
    basis = "the prior alone" if layout.joint else "what the other populations show"
    return [
        f"The population {population!r} has no {outcome!r} events, so that risk rests on {basis}."
        for code, population in enumerate(layout.populations)
        for outcome, binary, values in zip(layout.outcome_names, layout.binary, outcomes.T, strict=True)
        if binary and not (values[populations == code] == 1).any()
    ]
