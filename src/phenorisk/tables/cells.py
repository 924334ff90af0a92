"""What one cell means: missing, a label or a number. No cell's meaning depends on another's."""

import re
import unicodedata
from collections.abc import Callable, Iterable
from decimal import Decimal
from typing import Any

import numpy as np
import pandas as pd

from phenorisk.errors import InputError

MISSING_WORDS = frozenset({"", "na", "n/a", "#n/a", "<na>", "nan", "null", "\\n", ".", "?"})
_NO_CODE = MISSING_WORDS - {"na"}
FLAG_WORDS = {"0": 0, "no": 0, "n": 0, "f": 0, "1": 1, "yes": 1, "y": 1, "t": 1}
_BOOLEAN_LABELS = {"false": "0", "true": "1"}

# 250.00 and 250.0 are different diagnosis codes, so from three digits on only the ".0" of a float is dropped.
_WHOLE = re.compile(r"(-?(?:0|[1-9]\d?))[.,]0+|(-?[1-9]\d*)\.0", re.ASCII)
_CANONICAL = re.compile(r"-?\d+(?:\.\d*[1-9])?", re.ASCII)
_BOUND = re.compile(r"(?:[<>]=?|[≤≥])\s*")
_POINT_DECIMAL = re.compile(r"[+-]?(?:(?:\d+\.?\d*|\.\d+)(?:e[+-]?\d+)?|inf|infinity)", re.ASCII | re.IGNORECASE)
_COMMA_DECIMAL = re.compile(r"[+-]?\d*,\d+(?:e[+-]?\d+)?", re.ASCII | re.IGNORECASE)
_GROUPED = re.compile(r"([+-]?[1-9]\d{0,2}([,. '\u2019])\d{3}(?:\2\d{3})*)(?:(?!\2)[.,](\d+))?", re.ASCII)
_EITHER_WAY = re.compile(r"[+-]?[1-9]\d{0,2}([.,])\d{3}", re.ASCII)


def tidy(text: str) -> str:
    """Text without padding or repeated spaces, and with one form for each accented letter."""
    return " ".join(unicodedata.normalize("NFC", text).rstrip("\0").split())


def label_of(cell: Any) -> str | None:
    """A cell's canonical text, or None if it is missing. 1, 1.0, "1" and True agree; "042" stays."""
    if isinstance(cell, str):
        if _CANONICAL.fullmatch(cell):  # the commonest case, which nothing below would change
            return cell
        text = tidy(cell)
        folded = text.casefold()
        if folded in MISSING_WORDS:
            return None
        if whole := _WHOLE.fullmatch(text):
            return whole[1] or whole[2]
        return _BOOLEAN_LABELS.get(folded, text)
    if pd.isna(cell) is True:
        return None
    if isinstance(cell, int | np.integer | np.bool_):
        return str(int(cell))
    if isinstance(cell, float | np.floating | Decimal):
        number = float(cell)
        return str(int(number)) if number.is_integer() else repr(number)
    return str(cell)


def code_of(cell: Any) -> str | None:
    """A code's text. Unlike a label, 250.0 is not 250, and NA is sodium."""
    if not isinstance(cell, str):
        return label_of(cell)
    return None if (text := tidy(cell)).casefold() in _NO_CODE else text


def level_key(label: str) -> str:
    """What the spellings of one category share: "White", "WHITE" and "white." are the same level."""
    return unicodedata.normalize("NFKC", label).casefold().rstrip(".")


def split_bound(label: str) -> tuple[str, str]:
    """(">", "89") for ">89", and ("", "89") for "89"."""
    bound = _BOUND.match(label)
    return (bound[0], label[bound.end() :].replace("\u2212", "-")) if bound else ("", label.replace("\u2212", "-"))


def ambiguous_mark(label: str) -> str | None:
    """The mark in a number such as 1,234 or 1.234, which could be a decimal mark or could group thousands."""
    match = _EITHER_WAY.fullmatch(split_bound(label)[1])
    return match[1] if match else None


def plain_digits(digits: str) -> str | None:
    """A number respelled with a decimal point and no grouping; None for other text and for the ambiguous 1,234."""
    if _POINT_DECIMAL.fullmatch(digits):
        return digits
    if _EITHER_WAY.fullmatch(digits):
        return None
    if _COMMA_DECIMAL.fullmatch(digits):
        return digits.replace(",", ".")
    if grouped := _GROUPED.fullmatch(digits):
        return grouped[1].replace(grouped[2], "") + (f".{grouped[3]}" if grouped[3] else "")
    return None


def number_of(label: str) -> float | None:
    """The number that a label spells, a bound such as >89 included, or None."""
    digits = label if _CANONICAL.fullmatch(label) else plain_digits(split_bound(label)[1])
    return None if digits is None else float(digits)


def are_plain(labels: Iterable[str]) -> bool:
    """Whether each is a number in its only spelling, with no bound. Such columns can skip most tests of their text."""
    return all(map(_CANONICAL.fullmatch, labels))


def holds_numbers(dtype: Any) -> bool:
    return getattr(dtype, "subtype", dtype).kind in "biuf"


def factorize(
    cells: Any, name: object, read: Callable[[Any], str | None] = label_of
) -> tuple[np.ndarray, list[str | None]]:
    """Each cell's position in a list of labels. Missing cells point at -1, where the list holds None."""
    try:
        codes, distinct = pd.factorize(cells)
    except TypeError:
        raise InputError(f"Column {name!r} holds lists or records. Give each cell one value, or drop it.") from None
    return codes, [*map(read, distinct.tolist()), None]


def labels_to_numbers(labels: Iterable[str | None], name: object) -> np.ndarray:
    numbers = []
    for label in labels:
        number = np.nan if label is None else number_of(label)
        if number is None:
            raise _not_a_number(str(label), name)
        numbers.append(number)
    return require_finite(np.array(numbers, dtype=np.float64), name)


def require_finite(numbers: np.ndarray, name: object) -> np.ndarray:
    if np.isinf(numbers).any():
        raise InputError(f"Column {name!r} holds an infinite value. Correct it, or leave the cell empty.")
    return numbers


def _not_a_number(label: str, name: object) -> InputError:
    if ambiguous_mark(label):
        return InputError(
            f"Column {name!r} holds {label!r}, which is ambiguous: the comma could mark decimals or thousands. "
            f"Write it as {label.replace(',', '.')} or {label.replace(',', '')}."
        )
    return InputError(
        f"Column {name!r} should hold numbers, but holds {label[:60]!r}. Replace such text with a plain number or "
        'an empty cell, or declare the column "categorical" if its values are codes.'
    )


def to_numbers(series: pd.Series) -> np.ndarray:
    """A column as float64, with NaN where it is missing. Stray text or an infinity is an InputError."""
    if holds_numbers(series.dtype):
        return require_finite(series.to_numpy(dtype=np.float64, na_value=np.nan, copy=True), series.name)
    codes, labels = factorize(series.array, series.name)
    return labels_to_numbers(labels, series.name)[codes]


def to_labels(series: pd.Series) -> pd.Series:
    """A column as canonical text, with NaN where it is missing. Letter case is kept, as ids may depend on it."""
    codes, labels = factorize(series.array, series.name)
    return pd.Series(pd.array(labels, dtype="str").take(codes), index=series.index, name=series.name)


def to_levels(series: pd.Series) -> pd.Series:
    """Like `to_labels`, with all spellings of a level replaced by its most common one."""
    labels = to_labels(series)
    rarest_first = labels.value_counts().index[::-1]
    names = {level_key(label): label for label in rarest_first}
    return labels.map({label: names[level_key(label)] for label in rarest_first})
