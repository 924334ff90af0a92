"""One typed column: how it is learned from training rows, and how its cells become flags or numbers."""

import math
from dataclasses import dataclass
from functools import cached_property
from typing import Literal, get_args

import numpy as np
import pandas as pd

from phenorisk.errors import SMALL_COUNT, InputError
from phenorisk.tables.cells import (
    FLAG_WORDS,
    label_of,
    labels_to_numbers,
    level_key,
    number_of,
    require_finite,
    split_bound,
)
from phenorisk.tables.frames import quoted
from phenorisk.tables.kinds import Tally, guess_from_tally, is_named_like_patient_id

Kind = Literal["binary", "continuous", "categorical"]

OTHER = "(other)"
MAX_LEVELS = 5_000
_FEW_VALUES = 5
_FEW_ROWS = f"{SMALL_COUNT} or fewer rows"


@dataclass(frozen=True)
class Column:
    """A source column. A binary one has `levels` (label of 0, label of 1); a continuous one has `mean` and `scale`."""

    name: str
    kind: Kind
    levels: tuple[str, ...] = ()
    mean: float = 0.0
    scale: float = 1.0

    @property
    def flag_names(self) -> tuple[str, ...]:
        if self.kind == "binary":
            return (self.name,)
        return tuple(f"{self.name}={level}" for level in self.levels)

    @cached_property
    def level_numbers(self) -> tuple[float, float]:
        """The numbers that stand for a binary column's two levels, or NaN for a level that is only text."""
        low, high = (0, 1) if self._is_yes_no else (number_of(level) for level in self.levels)
        if low is None or high is None or low == high:
            return np.nan, np.nan
        return low, high

    @cached_property
    def _is_yes_no(self) -> bool:
        return self.kind == "binary" and [FLAG_WORDS.get(level_key(level)) for level in self.levels] == [0, 1]

    @cached_property
    def _positions(self) -> dict[str, int]:
        return FLAG_WORDS if self._is_yes_no else {level_key(level): j for j, level in enumerate(self.levels)}

    def encode_labels(self, labels: list[str | None]) -> tuple[np.ndarray, str | None]:
        """Each label's number (NaN if missing) or level (-1 if missing), and a note if any needed treatment."""
        if self.kind == "continuous":
            has_bounds = any(label and split_bound(label)[0] for label in labels)
            return labels_to_numbers(labels, self.name), _bounds_note(self.name) if has_bounds else None
        found = [-1 if label is None else self._position(label) for label in labels]
        if None not in found:
            return np.array(found), None
        fallback = self._positions.get(OTHER, -1)
        # Two words, such as Female and Male, are a category that may have more. A stray value in a flag is a mistake.
        if fallback < 0 and self.kind == "binary" and self._is_miscoded(labels):
            raise InputError(
                f"Column {self.name!r} holds {labels[found.index(None)]!r}, but the model knows it as binary, with the "
                f"values {self.levels[0]!r} and {self.levels[1]!r}. Use one of those, or leave the cell empty."
            )
        treatment = "treated as missing" if fallback < 0 else f"counted as {OTHER}"
        note = f"{self.name}: new or rare categories are {treatment}."
        return np.array([fallback if position is None else position for position in found]), note

    def _is_miscoded(self, labels: list[str | None]) -> bool:
        strangers = [label for label in labels if label is not None and self._position(label) is None]
        numeric = not np.isnan(self.level_numbers[0])
        return numeric or any(number_of(label) is not None for label in strangers)

    def _position(self, label: str) -> int | None:
        position = self._positions.get(level_key(label))
        if position is None and self.kind == "binary" and not split_bound(label)[0]:
            number = number_of(label)
            return self.level_numbers.index(number) if number in self.level_numbers else None
        return position


def _bounds_note(name: str, example: str | None = None) -> str:
    such_as = f", such as {example!r}," if example else " with < or >"
    return f"{name}: values written as a bound{such_as} are read as the bound itself."


Learned = tuple[Column | None, str | None]
"""A column, or None if it is left out, and the note that reports its treatment."""


def learn_predictor(column: Tally, declared: str | None) -> Learned:
    kind = _resolve_kind(column, declared)
    if kind in ("empty", "constant"):
        return None, f"{column.name}: left out, because it is {kind}."
    if kind == "binary":
        return _learn_binary(column)
    if kind == "categorical":
        return _learn_categorical(column)
    return _learn_continuous(column)


def learn_measurements(names: list[str], block: np.ndarray) -> dict[str, Column]:
    """Of a float64 block's columns, those that `learn_predictor` would find continuous with no note, more quickly."""
    ordered = block.T.copy()
    ordered.sort(axis=1)
    known, ties = len(block) - np.isnan(ordered).sum(axis=1), (ordered[:, 1:] == ordered[:, :-1]).sum(axis=1)
    plain = (known > SMALL_COUNT) & (known - ties > 2) & (ordered > np.floor(ordered)).any(axis=1)
    found = {}
    with np.errstate(over="ignore", invalid="ignore"):
        for j in np.flatnonzero(plain).tolist():
            numbers = ordered[j, : known[j]]
            values, counts = np.unique(numbers, return_counts=True) if ties[j] else (numbers, 1)
            mean, scale = _mean_and_scale(values, counts, len(numbers))
            if 0 < scale < np.inf and not is_named_like_patient_id(names[j]):
                found[names[j]] = Column(names[j], "continuous", mean=mean, scale=scale)
    return found


def _mean_and_scale(numbers: np.ndarray, counts: np.ndarray | int, total: int) -> tuple[float, float]:
    mean = float((numbers * counts).sum()) / total
    return mean, math.sqrt(float(((numbers - mean) ** 2 * counts).sum()) / total)


def learn_outcome(column: Tally, declared: str | None) -> Learned:
    kind = _resolve_kind(column, declared)
    subject = f"Outcome {column.name!r}"
    if kind == "empty":
        raise InputError(f"{subject} is empty. Fill it in, or choose another outcome.")
    if kind == "constant":
        raise InputError(
            f"{subject} has only one class or value, so there is nothing to learn. It needs rows with the event and "
            "rows without. An empty cell means unknown: write 0 where there was no event."
        )
    if kind == "categorical":
        raise InputError(
            f"{subject} has several classes, such as {quoted(column.labels[:3])}, but an outcome must be binary or "
            "continuous. Make a 0/1 column for each event of interest, and leave unknown outcomes empty."
        )
    if kind == "binary" and not column.flags:
        first, second = _in_order(column, column.labels)
        raise InputError(
            f"{subject} holds {first!r} and {second!r}, and either could be the event. Recode it as 1 or yes for the "
            f"event and 0 or no otherwise. If {second!r} is the event, in pandas: "
            f"data[{column.name!r}] = data[{column.name!r}].map({_recoding(column, first, second)})"
        )
    learned, note = _learn_binary(column) if kind == "binary" else _learn_continuous(column)
    if learned is None:
        raise InputError(f"{subject} is known in {_FEW_ROWS} or never varies, so it cannot be modelled.")
    if kind == "continuous" and not declared and column.n_levels <= _FEW_VALUES:
        note = f"{column.name}: modelled as a continuous outcome, despite its few values. For a risk, recode it as 0/1."
    return learned, note


def _recoding(column: Tally, first: str, second: str) -> str:
    spell = repr if isinstance(column.values, list) else str
    return f"{{{spell(first)}: 0, {spell(second)}: 1}}"


def _resolve_kind(column: Tally, declared: str | None) -> str:
    name = column.name
    if declared is not None and declared not in get_args(Kind):
        raise InputError(f"Column {name!r} is declared as {declared!r}. Use one of {quoted(get_args(Kind))}.")
    if isinstance(column.values, np.ndarray):
        require_finite(column.values, name)
    kind = declared if declared and column.n_levels > 1 else guess_from_tally(column)
    if kind == "id":
        raise InputError(
            f"Column {name!r} looks like an id, which says nothing about a new patient. Drop it, or name it as the "
            'patient id. If it is a real measurement or category, declare it "continuous" or "categorical".'
        )
    if kind == "date":
        raise InputError(
            f"Column {name!r} holds dates or times. Drop it, or turn it into a number, such as age in years or days "
            "since admission."
        )
    if kind == "binary" and column.n_levels > 2:
        raise InputError(
            f"Column {name!r} is declared binary, but has more than two values, such as {quoted(column.labels[:3])}. "
            "Recode it, or declare another kind."
        )
    return kind


def _learn_continuous(column: Tally) -> Learned:
    name, numbers = column.name, column.numbers
    if column.n_known <= SMALL_COUNT:  # the mean and scale of so few would give their values away
        return None, f"{name}: left out, because it is known in {_FEW_ROWS}."
    if numbers.min() == numbers.max():
        return None, f"{name}: left out, because it is constant."
    with np.errstate(over="ignore", invalid="ignore"):
        mean, scale = _mean_and_scale(numbers, column.counts, column.n_known)
    if not 0 < scale < np.inf:
        raise InputError(f"Column {name!r} holds numbers too large or too small to standardise. Change its unit.")
    note = None
    has_text = isinstance(column.values, list) and not column.plain
    if has_text and (bounds := column.where(lambda label: split_bound(label)[0])).any():
        commonest = int(np.argmax(column.counts * bounds))
        note = _bounds_note(name, column.labels[commonest] if column.counts[commonest] > SMALL_COUNT else None)
    return Column(name, "continuous", mean=mean, scale=scale), note


def _learn_binary(column: Tally) -> Learned:
    name = column.name
    if column.flags:
        absent, present = (next(x for x in column.labels if FLAG_WORDS[level_key(x)] == flag) for flag in (0, 1))
        return Column(name, "binary", (absent, present)), None
    if set(column.labels) == {"1", "2"}:
        return Column(name, "binary", ("1", "2")), f"{name}: a 1/2 flag, read with 2 as present and 1 as absent."
    levels = _storable_levels(column)
    if len(levels) < 2:
        return _too_thin(name)
    pooled = f" {OTHER} stands for a value seen in {_FEW_ROWS}, and for any new one." if OTHER in levels else ""
    return Column(name, "binary", levels), f"{name}: read as a flag for {levels[1]!r} against {levels[0]!r}.{pooled}"


def _learn_categorical(column: Tally) -> Learned:
    name, levels = column.name, _storable_levels(column)
    if len(levels) < 2:
        return _too_thin(name)
    if len(levels) > MAX_LEVELS:
        raise InputError(
            f"Column {name!r} has {len(levels):,} categories, over the limit of {MAX_LEVELS:,}. Group them."
        )
    treatments = []
    if all(number_of(label) is not None for label in column.labels):
        treatments.append("its numbers are read as codes, not amounts")
    if OTHER in levels:
        treatments.append(f"categories seen in {_FEW_ROWS} are pooled as {OTHER}")
    return Column(name, "categorical", levels), f"{name}: {'; '.join(treatments)}." if treatments else None


def _too_thin(name: str) -> Learned:
    return None, f"{name}: left out, because each of its values is seen in {_FEW_ROWS}."


def _storable_levels(column: Tally) -> tuple[str, ...]:
    counted = zip(column.labels, column.counts, strict=True)
    common = [label for label, count in counted if count > SMALL_COUNT and level_key(label) != OTHER]
    return (*_in_order(column, common), *([OTHER] if len(common) < len(column.labels) else []))


def _in_order(column: Tally, labels: list[str]) -> list[str]:
    """A pandas category's own order; else numbers by size, then text by alphabet."""
    own = column.dtype.categories if isinstance(column.dtype, pd.CategoricalDtype) else []
    rank = {label_of(category): j for j, category in enumerate(own)}

    def key(label: str) -> tuple[int, float, str]:
        number = number_of(label)
        return rank.get(label, 0), np.inf if number is None else number, level_key(label)

    return sorted(labels, key=key)
