"""Whether a file writes 1,234.5 or 1.234,5. It is settled on reading, so that later each cell stands alone."""

import re
from pathlib import Path

import pandas as pd

from phenorisk.errors import InputError
from phenorisk.tables.cells import ambiguous_mark, holds_numbers, plain_digits, split_bound

_UNMISTAKABLE = re.compile(r"-?\d+(?:\.(?!\d{3}$)\d+)?", re.ASCII)


def settle_decimal_marks(frame: pd.DataFrame, path: Path, *, semicolons: bool = False) -> pd.DataFrame:
    """Respell the numbers written as text, in place, with a decimal point and no grouping.

    A 1,234 that nothing else in the file explains is left as it is, and is refused if its column is ever used.
    """
    numbers = {name: _number_texts(series) for name, series in frame.items() if not holds_numbers(series.dtype)}
    marks = {name: {mark for text in texts if (mark := _decimal_mark(text))} for name, texts in numbers.items()}
    file_marks = set().union(*marks.values())
    for name, texts in numbers.items():
        dotted = next((text for text in texts if ambiguous_mark(text) == "."), None)
        if dotted and not marks[name] and _point_may_group(texts, file_marks, semicolons):
            raise InputError(
                f"{path}: column {name!r} holds {dotted!r}, which is ambiguous in this file: the point could mark "
                "decimals or thousands. Save it with commas between fields, decimal points and no thousands marks."
            )
        known = marks[name] or file_marks
        decimal_mark = next(iter(known)) if len(known) == 1 else None
        if changes := {text: plain for text in texts if (plain := _respelled(text, decimal_mark)) != text}:
            frame[name] = frame[name].map(changes).fillna(frame[name]).astype(frame[name].dtype)
    return frame


def _number_texts(series: pd.Series) -> list[str]:
    """The distinct texts that spell numbers, if most of the column's values are numbers."""
    distinct = series.dropna().unique().tolist()
    # Numbers that need no respelling all say the same of the marks, so one of each form stands for the rest.
    texts, forms = [], {}
    for cell in distinct:
        if isinstance(cell, str) and _UNMISTAKABLE.fullmatch(cell):
            forms["." in cell, cell.isdigit()] = cell
        elif isinstance(cell, str):
            texts.append(cell)
    texts += forms.values()
    numbers = [text for text in texts if plain_digits(split_bound(text)[1]) or ambiguous_mark(text)]
    return numbers if 2 * (len(texts) - len(numbers)) <= len(distinct) else []


def _decimal_mark(text: str) -> str | None:
    """The decimal mark that this number proves, if any."""
    last = max(text.rfind("."), text.rfind(","))
    if last < 0 or ambiguous_mark(text):
        return None
    if text.count(text[last]) > 1:
        return "," if text[last] == "." else "."
    return text[last]


def _point_may_group(texts: list[str], file_marks: set[str], semicolons: bool) -> bool:
    if file_marks == {","}:
        return not semicolons
    beside_whole_numbers = any(text.isdigit() for text in texts)
    return semicolons and file_marks != {"."} and beside_whole_numbers


def _respelled(text: str, decimal_mark: str | None) -> str:
    bound, digits = split_bound(text)
    if mark := ambiguous_mark(text):
        return bound + digits.replace(mark, "." if mark == decimal_mark else "") if decimal_mark else text
    return bound + str(plain_digits(digits))
