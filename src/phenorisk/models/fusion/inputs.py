"""A user's tables as the arrays that the search reads, and the names that go with them."""

import warnings
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from phenorisk.errors import SMALL_COUNT, InputError, InputWarning
from phenorisk.models.fusion import tree
from phenorisk.models.fusion.design import Design, learn_design, ordered_sample, quantiles
from phenorisk.models.fusion.discovery import UNASSIGNED, Cohort
from phenorisk.models.hifm.inputs import _patient_codes, _require_same_rows
from phenorisk.models.inputs import learn_columns
from phenorisk.tables import Column, Encoded, Kind, Schema, as_frame, match_columns, to_numbers
from phenorisk.tables.cells import factorize, level_key
from phenorisk.tables.frames import loose, quoted
from phenorisk.tables.kinds import is_named_like_patient_id

MAX_TERMS = 1_000
MAX_CELLS = 500_000_000
MAX_EXPOSURES = 5
MAX_UNITS = 100_000
MAX_JOINED_UNITS = 2_000
"""With several exposures, whose graph and dendrogram grow faster than the units."""
_THIN_UNIT = 50
_REACH = 10
"""Standard deviations at which a number is capped, so that one mistyped value cannot set a slope."""

Names = str | Sequence[str] | None


@dataclass(frozen=True)
class Layout:
    schema: Schema
    design: Design
    edges: np.ndarray
    """(predictor, edge): where rules may cut, in the column's own units and padded with infinity."""
    unit: str | None
    unit_names: list[str]
    private: np.ndarray
    """Which units hold so few patients that no file may name them."""
    outcome: str
    classes: list[Any]
    width: int
    """How many columns X had."""

    def bins(self, values: np.ndarray) -> tree.Bins:
        means, scales = np.array([(column.mean, column.scale) for column in self.schema.columns]).T
        return tree.bin_values(values, self.design.n_levels, (self.edges - means[:, None]) / scales[:, None])


@dataclass(frozen=True)
class Training:
    layout: Layout
    cohort: Cohort
    candidates: tuple[int, ...]
    used: np.ndarray
    """Which of the given rows are in the cohort."""
    notes: list[str]

    def settings(self, exposures: Sequence[int]) -> np.ndarray:
        """Each exposure's low and high value, standardised, and rounded in its own units."""
        pairs = []
        for j in exposures:
            column = self.layout.schema.columns[j]
            pair = (
                np.array([0.0, 1])
                if column.levels
                else _low_and_high(self.cohort.values[j]) * column.scale + column.mean
            )
            pairs.append((_rounded(pair) - column.mean) / column.scale)
        return np.array(pairs)


def as_names(names: Names) -> list[str]:
    return [] if names is None else [names] if isinstance(names, str) else list(names)


def read_training(
    X: Any,
    y: Any,
    groups: Any,
    sample_weight: Any,
    *,
    exposure: Names,
    unit: str | None,
    modifiers: Names,
    curves: bool,
    kinds: dict[str, Kind] | None,
) -> Training:
    frame = as_frame(X)
    outcome, outcomes, classes = read_outcome(X, y, frame)
    weights, patients = read_weights(X, sample_weight, len(frame)), _patient_codes(X, groups, len(frame))
    if unknown := set(kinds or ()) - {*frame, outcome}:
        raise InputError(f"column_kinds names {sorted(unknown, key=str)}, which X does not have.")
    notes, width = [], frame.shape[1]
    if not (used := ~np.isnan(outcomes) & (weights > 0)).all():
        notes.append("Rows whose outcome is unknown, or whose weight is 0, take no part in the fit.")
        frame, outcomes, weights = frame[used], outcomes[used], weights[used]
        patients = None if patients is None else pd.factorize(patients[used])[0]
    if min(outcomes.sum(), (1 - outcomes).sum()) <= SMALL_COUNT:
        raise InputError(f"The outcome needs more than {SMALL_COUNT} rows with the event and as many without.")
    units, unit_names, private = np.zeros(len(frame), np.int64), list[str](), np.zeros(0, bool)
    people = patients
    if unit is not None:
        units, unit_names = _learn_units(match_columns(frame, [unit])[unit], len(as_names(exposure)))
        frame = frame.drop(columns=_spelling(frame, unit))
        patients, private = _patients_in_units(patients, units, unit, notes)
        notes += _unit_notes(units, outcomes)
        people = units if people is None and _names_patients(unit) else people
    if people is not None and people.max() < SMALL_COUNT:
        raise InputError(f"The rows must come from more than {SMALL_COUNT} patients, however many rows each has.")
    units_are_patients = patients is None and len(private) and private.all()
    schema = learn_columns(frame, kinds, units if units_are_patients else patients)
    values, design = _learn_values(schema, frame, curves)
    edges = _learn_edges(schema, values if unit is None else values[:0])
    layout = Layout(schema, design, edges, unit, unit_names, private, outcome, classes, width)
    candidates = _candidates(layout, frame, as_names(exposure), values, units)
    allowed = (
        np.arange(len(values)) if modifiers is None else np.array(_positions(schema, frame, modifiers, "modifier"))
    )
    if unit is None and not any(set(allowed) - set(candidates if exposure else [j]) for j in candidates):
        raise InputError("Nothing could define a subgroup. Add covariates besides the exposure, or name a unit.")
    if np.isnan(values).any():
        notes.append("Missing predictors are read as typical and marked as missing. No row is dropped for them.")
    notes += [
        f"{schema.columns[j].name}: values over {_REACH} standard deviations from the mean are capped there."
        for j in schema.number_sources
        if np.nanmax(np.abs(values[j])) == _REACH
    ]
    bins = layout.bins(values) if unit is None else None
    cohort = Cohort(design, values, outcomes, weights / weights.mean(), patients, units, bins, allowed, people)
    return Training(layout, cohort, candidates, used, [*schema.notes, *notes])


def read_outcome(X: Any, y: Any, frame: pd.DataFrame) -> tuple[str, np.ndarray, list[Any]]:
    """Its name; 0, 1 or NaN for each row; and its own labels for no event and for an event."""
    table = as_frame(y, prefix="y")
    _require_same_rows(X, y, len(frame), len(table), "y")
    if table.shape[1] != 1:
        raise InputError("y must be one outcome. Fit a model for each.")
    schema = Schema.learn(table, outcomes=True)
    name = schema.columns[0].name
    if schema.columns[0].kind != "binary":
        raise InputError(f"Outcome {name!r} has more than two values. Recode it as 1 for the event and 0 otherwise.")
    if name in frame:
        raise InputError(f"X holds the outcome {name!r}. Drop it from X: a model must not see its own answer.")
    flags = schema.encode(table).flags[:, 0]
    classes = table.iloc[[np.argmax(flags == 0), np.argmax(flags == 1)], 0].tolist()
    return name, np.where(flags < 0, np.nan, flags), classes


def read_new(layout: Layout, X: Any) -> tuple[np.ndarray, np.ndarray | None, pd.Index]:
    """Values, each row's named unit (-1 if the model does not know it), and row labels."""
    frame = as_frame(X)
    if len(frame) == 0:
        raise InputError("The table has no rows.")
    if not hasattr(type(X), "columns") and frame.shape[1] != layout.width:
        raise InputError(f"X has {frame.shape[1]:,} unnamed columns, but the model was fitted on {layout.width:,}.")
    encoded, units = layout.schema.encode(frame), None
    notes = list(encoded.notes)
    if layout.unit is not None:
        codes, labels = factorize(match_columns(frame, [layout.unit])[layout.unit].array, layout.unit)
        known = {level_key(name): position for position, name in enumerate(layout.unit_names)}
        units = np.array([known.get(level_key(label or ""), UNASSIGNED) for label in labels])[codes]
        if (units == UNASSIGNED).any():
            notes.append(f"{layout.unit}: rows of a new or missing unit are unassigned, and get a typical unit's risk.")
    for note in notes:
        warnings.warn(note, InputWarning, stacklevel=4)
    return _values(layout.schema, encoded), units, frame.index


def read_weights(X: Any, sample_weight: Any, n_rows: int) -> np.ndarray:
    if sample_weight is None:
        return np.ones(n_rows)
    table = as_frame(sample_weight)
    _require_same_rows(X, sample_weight, n_rows, len(table), "sample_weight")
    weights = to_numbers(table.iloc[:, 0].rename("sample_weight"))
    if table.shape[1] != 1 or not (weights >= 0).all() or not weights.any():
        raise InputError("sample_weight must hold one number for each row: none missing or negative, and not all 0.")
    return weights / weights.max()


def _spelling(frame: pd.DataFrame, name: str) -> str:
    """The table's own name for a column, or an InputError."""
    match_columns(frame.iloc[:0], [name])
    return name if name in frame else next(own for own in frame if loose(own) == loose(name))


def _learn_units(cells: pd.Series, n_exposures: int) -> tuple[np.ndarray, list[str]]:
    codes, labels = factorize(cells.array, cells.name)
    if np.array([label is None for label in labels])[codes].any():
        raise InputError(
            f"The unit {cells.name!r} is missing in some rows. Give those rows a label, or leave them out."
        )
    names = {level_key(label): label for label in reversed(labels) if label is not None}
    limit = MAX_UNITS if n_exposures < 2 else MAX_JOINED_UNITS
    if not 1 < len(names) <= min(limit, len(codes) // 2):
        raise InputError(
            f"The unit {cells.name!r} must have from 2 to {limit:,} values, each shared by many rows, such as "
            "hospitals. Group its values, or leave unit out to build subgroups from the covariates."
        )
    keys = sorted(names, key=lambda key: (len(key) if key.isdigit() else np.inf, key))
    positions = {key: position for position, key in enumerate(keys)}
    return np.array([positions.get(level_key(label or ""), 0) for label in labels])[codes], [names[key] for key in keys]


def _names_patients(unit: str) -> bool:
    """As a unit, even a bare "subject" is a patient's id."""
    return is_named_like_patient_id(unit) or is_named_like_patient_id(f"{unit} id")


def _patients_in_units(
    patients: np.ndarray | None, units: np.ndarray, unit: str, notes: list[str]
) -> tuple[np.ndarray | None, np.ndarray]:
    """The patients to keep together, and which units are private."""
    n_units = units.max() + 1
    sizes = np.bincount(units if patients is None else np.unique(patients * n_units + units) % n_units)
    if _names_patients(unit):
        sizes[:] = 1
    if (sizes == 1).all():
        notes.append("Each unit is one patient, so each patient's rows are divided between the two halves.")
        patients = None
    if (sizes <= SMALL_COUNT).any():
        notes.append(f"A saved model leaves out units of {SMALL_COUNT} patients or fewer, and scores them as new.")
    return patients, sizes <= SMALL_COUNT


def _unit_notes(units: np.ndarray, outcomes: np.ndarray) -> list[str]:
    sizes, events = np.bincount(units), np.bincount(units, outcomes)
    found = {
        f"The median unit has under {_THIN_UNIT} rows. Many units will be in the wrong subgroup, and an interval is "
        "for the subgroup as found, those units included.": np.median(sizes) < _THIN_UNIT,
        "Some units have no events, or only events. They are kept: their baselines are drawn towards the others', and "
        "they say little of a slope.": ((events == 0) | (events == sizes)).any(),
    }
    return [note for note, holds in found.items() if holds]


def _learn_values(schema: Schema, frame: pd.DataFrame, curves: bool) -> tuple[np.ndarray, Design]:
    n_terms = len(schema.flag_names) + len(schema.number_names) * (3 if curves else 1)
    if n_terms > MAX_TERMS or n_terms * len(frame) > MAX_CELLS:
        raise InputError(
            f"The predictors make {n_terms:,} terms in {len(frame):,} rows, and FusedLogistic takes at most "
            f"{MAX_TERMS:,} terms and {MAX_CELLS:,} cells. Keep the confounders and the plausible modifiers."
        )
    values = _values(schema, schema.encode(frame))
    return values, learn_design(values, np.array([len(column.levels) for column in schema.columns], int), curves)


def _values(schema: Schema, encoded: Encoded) -> np.ndarray:
    values = np.empty((len(schema.columns), len(encoded.flags)))
    values[schema.number_sources] = encoded.numbers.clip(-_REACH, _REACH, out=encoded.numbers).T
    for j in np.unique(schema.flag_sources):
        flags = encoded.flags[:, schema.flag_sources == j]
        values[j] = np.where(flags[:, 0] < 0, np.nan, flags[:, 0] if flags.shape[1] == 1 else flags.argmax(axis=1))
    return values


def _low_and_high(column: np.ndarray) -> np.ndarray:
    """The quartiles; where those coincide, wider quantiles; and at last a standard deviation from the common value."""
    ordered = ordered_sample(column)
    for level in (0.25, 0.05):
        if np.ptp(pair := quantiles(ordered, np.array([level, 1 - level]))):
            return pair
    return np.sort(pair[0] + np.array([0, np.copysign(1, np.nanmean(column) - pair[0])]))


def _rounded(points: np.ndarray) -> np.ndarray:
    """To about a hundredth of their span: a rule then reads well, is exact as printed, and holds no one's value."""
    return points.round(2 - int(np.floor(np.log10(np.ptp(points) or abs(points[0]) or 1))))


def _learn_edges(schema: Schema, values: np.ndarray) -> np.ndarray:
    edges = np.full((len(schema.columns), tree.N_BINS - 1), np.inf)
    for j, (column, cells) in enumerate(zip(schema.columns, values, strict=False)):
        if column.kind == "continuous":
            points = quantiles(ordered_sample(cells), np.arange(1, tree.N_BINS) / tree.N_BINS)
            distinct = np.unique(_rounded(np.round(points * column.scale, 12) + column.mean).round(12))
            edges[j, : len(distinct)] = distinct
    return edges


def _positions(schema: Schema, frame: pd.DataFrame, names: Names, role: str) -> list[int]:
    positions = {column.name: j for j, column in enumerate(schema.columns)}
    spelled = [_spelling(frame, name) for name in as_names(names)]
    if lost := [name for name in spelled if name not in positions]:
        raise InputError(f"The {role} {quoted(lost)} is constant, or varies in too few patients. Choose another.")
    if len(set(spelled)) < len(spelled):
        raise InputError(f"A {role} is named twice among {quoted(spelled)}. Name each once.")
    return [positions[name] for name in spelled]


def _candidates(
    layout: Layout, frame: pd.DataFrame, names: list[str], values: np.ndarray, units: np.ndarray
) -> tuple[int, ...]:
    """The named exposures; or with none named, every predictor that could be one."""

    def fault(column: Column, cells: np.ndarray) -> str | None:
        if column.kind == "categorical":
            return "has several categories. Make a 0/1 column for each category of interest"
        known, example = ~np.isnan(cells), np.zeros(units.max() + 1)
        example[units[known]] = cells[known]
        if (cells == example[units])[known].all():
            return f"is constant within every {layout.unit!r}, so no unit has a slope. Choose another, or drop unit"
        return None

    chosen = _positions(layout.schema, frame, names, "exposure") if names else range(len(values))
    faults = {j: fault(layout.schema.columns[j], values[j]) for j in chosen}
    for j, text in faults.items():
        if text and names:
            raise InputError(f"The exposure {layout.schema.columns[j].name!r} {text}.")
    if all(faults.values()):
        raise InputError("No predictor can be an exposure: it must be a number or a flag that varies within units.")
    return tuple(j for j, text in faults.items() if not text)
