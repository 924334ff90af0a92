"""What a column holds, judged from its distinct values and its name."""

import re
from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Literal

import numpy as np
import pandas as pd

from phenorisk.errors import SMALL_COUNT
from phenorisk.tables.cells import (
    FLAG_WORDS,
    ambiguous_mark,
    are_plain,
    factorize,
    holds_numbers,
    label_of,
    labels_to_numbers,
    level_key,
    number_of,
    require_finite,
    split_bound,
)

Guess = Literal["binary", "continuous", "categorical", "id", "date", "constant", "empty"]

_MONTH = r"(?:jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]*\.?"
_DATE = re.compile(
    r"(?:\d{4}([-/.])\d\d?\1\d\d?|\d\d?([-/.]) ?\d\d?\2 ?(?:\d\d){1,2}|(?:19|20)\d\d-[01]\d|\d\d?:\d\d(?::\d\d)?"
    rf"|\d\d?\.?[- ]?{_MONTH}[- ,]*(?:\d\d){{1,2}}|{_MONTH} \d\d?,? \d{{4}})(?:[ t:,].*)?",
    re.IGNORECASE,
)
_LEADING_ZERO = re.compile(r"0\d[\d.]*")
_LETTERED_CODE = re.compile(r"[a-z]\d[\w.]*", re.IGNORECASE)
_QUANTITY = re.compile(r"[-($€£ ]*\d[\d.,]* ?(?:[%$€£)°]|[a-zµ]{1,6}(?:/\w+)?)?", re.IGNORECASE)

_WORD, _CAMEL_JOINT = re.compile(r"[a-z]+|\d+"), re.compile(r"(?<=[a-z])(?=[A-Z])")

# These see a name as lower-case words joined by single spaces.
_PATIENT_ID_NAME = re.compile(
    r"id|(?:.* )?(?:mrn|seqn|csn|ssn|pid|usubjid|subjid|uniquepid|nhs number"
    r"|(?:patient|pat|pt|subject|person|participant|member|record|encounter|visit|hadm|\w*stay|case|row) ?id"
    r"|(?:patient|subject|participant|record) ?(?:nbr|no|num|number|key))"
)
_ID_NAME = re.compile(r"(?:.* )?(?:id|identifier|key|nbr|no|num|number|patient|subject|row)|id .*|index|unnamed 0")
_CODE_NAME = re.compile(r".* id|(?:.* )?(?:code|race|ethnicity)|(?:hospital|site|ward|unit|provider)id")
_DATE_NAME = re.compile(r"(?:.* )?(?:date|dob|dod|dt)(?: .*)?")

_DATE_NUMBERS = ((1800_00_00, 2300_00_00), (3_000, 80_000))  # 20240131, and a spreadsheet's count of days
_NEARLY_UNIQUE = 0.9
_MANY_VALUES = 20


@dataclass(frozen=True)
class Tally:
    """A column's distinct known values (an array of numbers, or a list of labels) and the rows that hold each."""

    name: str
    values: np.ndarray | list[str]
    counts: np.ndarray
    dtype: Any
    plain: bool = False
    """The labels are all plain numbers."""

    @cached_property
    def labels(self) -> list[str]:
        return self.values if isinstance(self.values, list) else [str(label_of(value)) for value in self.values]

    @cached_property
    def numbers(self) -> np.ndarray:
        if isinstance(self.values, list) and not self.plain:
            return labels_to_numbers(self.values, self.name)
        return require_finite(np.array(self.values, dtype=np.float64), self.name)

    @cached_property
    def flags(self) -> set[int]:
        """The answers given, if every value is a yes/no word or 0/1; else the empty set."""
        if len(self.values) > len(FLAG_WORDS):
            return set()
        words = {level_key(label) for label in self.labels}
        if words - FLAG_WORDS.keys() or (words & {"t", "f"} and words & {"y", "n"}):  # N/F may be non-fatal/fatal
            return set()
        return {FLAG_WORDS[word] for word in words}

    @property
    def n_levels(self) -> int:
        return len(self.flags) or len(self.values)

    @property
    def n_known(self) -> int:
        return int(self.counts.sum())

    def where(self, test: Callable[[str], object]) -> np.ndarray:
        return np.array([bool(test(label)) for label in self.labels], dtype=bool)

    def share(self, chosen: np.ndarray) -> float:
        return float(self.counts[chosen].sum() / self.n_known)


def tally(series: pd.Series) -> Tally:
    name = str(series.name)
    if holds_numbers(series.dtype):
        return Tally(name, *_count_numbers(series), series.dtype)
    codes, labels = factorize(series.array, name)
    rows: dict[str, int] = {}
    for label, count in zip(labels, np.bincount(codes[codes >= 0]).tolist(), strict=False):
        if label is not None:
            rows[label] = rows.get(label, 0) + count
    ordered = sorted(sorted(rows), key=rows.__getitem__, reverse=True)
    if are_plain(ordered):
        return Tally(name, ordered, np.array([rows[label] for label in ordered], np.int64), series.dtype, plain=True)
    spelling: dict[str, str] = {}
    merged: Counter[str] = Counter()
    for label in ordered:  # the commonest spelling names the level
        merged[spelling.setdefault(level_key(label), label)] += rows[label]
    return Tally(name, list(merged), np.array(list(merged.values()), dtype=np.int64), series.dtype)


def _count_numbers(series: pd.Series) -> tuple[np.ndarray, np.ndarray]:
    cells = series.array
    if not isinstance(cells, pd.arrays.SparseArray):
        return np.unique(series.dropna().to_numpy(), return_counts=True)
    stored = cells.sp_values
    values, codes = np.unique(np.append(stored, cells.fill_value), return_inverse=True)
    counts = np.bincount(codes)
    counts[codes[-1]] += len(cells) - len(stored) - 1
    known = (counts > 0) & ~np.isnan(values)
    return values[known], counts[known]


def guess_kind(series: pd.Series) -> Guess:
    """The kind that a column gets unless one is declared. Stray text is reported later, by Schema.learn."""
    return guess_from_tally(tally(series))


def guess_from_tally(column: Tally) -> Guess:
    if column.n_levels < 2:
        return "constant" if column.n_levels else "empty"
    is_text = isinstance(column.values, list) and (not column.plain or any(map(_LEADING_ZERO.fullmatch, column.labels)))
    if column.dtype.kind in "mM" or (is_text and column.share(column.where(_DATE.fullmatch)) > 0.5):
        return "date"
    if column.n_levels == 2:
        return "binary"
    words = _words(column.name)
    if _PATIENT_ID_NAME.fullmatch(words):
        return "id"
    if isinstance(column.dtype, pd.CategoricalDtype):
        return "categorical"
    if is_text and not _is_measurement(column):
        return "id" if _is_nearly_unique(column) else "categorical"
    numbers = [number_of(label) for label in column.labels] if is_text else column.values
    return _guess_for_numbers(column, np.array(numbers, dtype=np.float64), words)


def _words(name: str) -> str:
    return " ".join(_WORD.findall(_CAMEL_JOINT.sub(" ", name).lower()))


def is_named_like_patient_id(name: str) -> bool:
    return bool(_PATIENT_ID_NAME.fullmatch(_words(name)))


def is_named_like_id(name: str) -> bool:
    return any(pattern.fullmatch(_words(name)) for pattern in (_PATIENT_ID_NAME, _ID_NAME))


def _is_nearly_unique(column: Tally) -> bool:
    return column.n_known > SMALL_COUNT and column.n_levels >= _NEARLY_UNIQUE * column.n_known


def _is_measurement(column: Tally) -> bool:
    """Whether text is meant as numbers, even if some of it cannot be read."""
    if column.where(_LEADING_ZERO.fullmatch).any():
        return False
    readable = column.where(lambda label: number_of(label) is not None or ambiguous_mark(label))
    plain = readable & ~column.where(lambda label: split_bound(label)[0])  # bounds alone are bands: <30, 30-50, >50
    if readable.all():
        return bool(plain.any())
    lettered = column.where(_LETTERED_CODE.fullmatch)
    if (readable | lettered).all() and lettered.sum() > 1:  # ICD-9: 428, V57, E849
        return False
    if column.share(plain) > column.share(~readable):
        return True
    quantities = readable | column.where(_QUANTITY.fullmatch)
    return bool(quantities.sum() > _MANY_VALUES and quantities.mean() > 0.8)


def _guess_for_numbers(column: Tally, numbers: np.ndarray, words: str) -> Guess:
    if not (np.isfinite(numbers).all() and (numbers == np.round(numbers)).all()):
        return "continuous"
    if _DATE_NAME.fullmatch(words) and any(low < numbers.min() and numbers.max() < high for low, high in _DATE_NUMBERS):
        return "date"
    if _is_nearly_unique(column) and (_ID_NAME.fullmatch(words) or _is_running_sequence(column, numbers)):
        return "id"
    return "categorical" if _CODE_NAME.fullmatch(words) else "continuous"


def _is_running_sequence(column: Tally, numbers: np.ndarray) -> bool:
    # A split or a filter leaves gaps. In a short column, gaps without a repeat could also arise by chance.
    widest = column.n_known * (2 if column.n_known >= 50 else 1)
    return column.n_levels == column.n_known and np.ptp(numbers) < widest
