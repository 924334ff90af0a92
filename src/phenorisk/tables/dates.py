"""Dates and times as people write them. One that could mean two days is refused, never guessed."""

import re
from collections.abc import Iterable
from datetime import date
from typing import Literal

import numpy as np
import pandas as pd

from phenorisk.errors import InputError, count_rows
from phenorisk.tables.cells import to_labels

DateOrder = Literal["day first", "month first"]

DAY = 86_400
CLOCK = r"[ Tt,:]+(\d\d?:\d\d.*)$"
"""What follows the date. Python and DuckDB read this pattern alike."""

_EPOCH = date(1970, 1, 1).toordinal()
_MONTHS = "january february march april may june july august september october november december"
_MONTH_NUMBERS = {name[:size]: j for j, name in enumerate(_MONTHS.split(), 1) for size in (3, 4, None)}
_WEEKDAY = re.compile(r"^(?:mon|tue|wed|thu|fri|sat|sun)[a-z]*")
_PART = re.compile(r"(\d+)(?:st|nd|rd|th)?|([^\W\d]+)", re.ASCII)
_TIME = re.compile(
    r"(\d\d?):(\d\d)(?::(\d\d)(?:[.,]\d+)?)? ?(?:([ap])\.?m\.?)? ?(?:(z|utc|gmt)|([+-])(\d\d):?(\d\d)?)?", re.ASCII
)


def read_days(rows: dict[str, int], order: DateOrder | None) -> dict[str, int]:
    """Days since 1970 for each of one column's dates, which come with their numbers of rows."""
    readings = {text: _readings(text) for text in rows}
    if order is None:
        day_first, month_first = (any(_only(pair, side) for pair in readings.values()) for side in (0, 1))
        doubtful = [text for text, pair in readings.items() if None not in pair and pair[0] != pair[1]]
        if day_first and month_first:
            raise InputError("has dates with the day first and others with the month first. Write them as 2016-04-23.")
        if doubtful and not (day_first or month_first):
            raise InputError(
                f"has ambiguous dates in {count_rows(sum(rows[text] for text in doubtful))}: a date such as 03/04/2016 "
                "could be in April or in March. Write dates as 2016-04-23, or in the study set date_order to "
                '"day first" or "month first".'
            )
        order = "day first" if day_first else "month first"
    days = {text: pair[order == "month first"] for text, pair in readings.items()}
    _require_readable("date", {text: rows[text] for text, day in days.items() if day is None})
    return {text: day for text, day in days.items() if day is not None}


def read_clocks(rows: dict[str, int]) -> dict[str, tuple[int, bool]]:
    """Seconds since midnight for each time of day, and whether it has an offset, and so is now in UTC."""
    clocks = {text: _clock(text) for text in rows}
    _require_readable("time of day", {text: rows[text] for text, clock in clocks.items() if clock is None})
    return {text: clock for text, clock in clocks.items() if clock is not None}


def to_times(series: pd.Series, order: DateOrder | None = None) -> pd.Series:
    """A column as datetime64[s], with NaT where it is missing. Times with an offset become UTC."""
    labels = to_labels(series)
    days, clocks = labels.str.replace(CLOCK, "", regex=True), labels.str.extract(CLOCK)[0]
    try:
        seconds = days.map(read_days(days.value_counts().to_dict(), order)).astype(float) * DAY
        since_midnight = {text: clock[0] for text, clock in read_clocks(clocks.value_counts().to_dict()).items()}
    except InputError as error:
        raise InputError(f"Column {series.name!r} {error}") from None
    return from_seconds(seconds + clocks.map(since_midnight).astype(float).fillna(0)).rename(series.name)


def from_seconds(seconds: pd.Series) -> pd.Series:
    times = seconds.fillna(0).to_numpy(np.int64).astype("datetime64[s]")
    return pd.Series(times, index=seconds.index).where(seconds.notna())


def day_number(day: date) -> int:
    return day.toordinal() - _EPOCH


def _only(pair: tuple[int | None, int | None], side: int) -> bool:
    return pair[side] is not None and pair[1 - side] is None


def _readings(text: str) -> tuple[int | None, int | None]:
    """The day if it is written before the month, and if after. A year first or a month's name leaves no doubt."""
    parts = [digits or word for digits, word in _PART.findall(_WEEKDAY.sub("", text.casefold()))]
    if len(parts) == 1 and len(parts[0]) == 8:
        parts = [parts[0][:4], parts[0][4:6], parts[0][6:]]
    if len(parts) != 3:
        return None, None
    first, second, third = parts
    if len(first) == 4 and first.isdigit():
        return (day := _day(first, second, third)), day
    both = _day(third, second, first), _day(third, first, second)
    return both if first.isdigit() and second.isdigit() else (both[first.isalpha()],) * 2


def _day(year: str, month: str, day: str) -> int | None:
    try:
        return (
            day_number(date(int(year), _MONTH_NUMBERS.get(month) or int(month), int(day))) if len(year) == 4 else None
        )
    except (ValueError, OverflowError):
        return None


def _clock(text: str) -> tuple[int, bool] | None:
    if not (match := _TIME.fullmatch(" ".join(text.casefold().split()))):
        return None
    hour, minute, second, ahead_hours, ahead_minutes = (int(match[j] or 0) for j in (1, 2, 3, 7, 8))
    if hour > (12 if match[4] else 24) or minute > 59 or second > 60:
        return None
    if match[4]:
        hour = hour % 12 + 12 * (match[4] == "p")
    ahead = (60 * ahead_hours + ahead_minutes) * (-1 if match[6] == "-" else 1)
    return 3600 * hour + 60 * (minute - ahead) + second, bool(match[5] or match[6])


def _require_readable(what: str, unreadable: dict[str, int]) -> None:
    if unreadable:
        if all(text.isdigit() and len(text) == 5 for text in unreadable):
            raise InputError(
                f"has an unreadable date in {count_rows(sum(unreadable.values()))}: a count of days, as a spreadsheet "
                "or SAS stores it. Format the column as dates, and export it again."
            )
        raise InputError(
            f"has an unreadable {what} in {count_rows(sum(unreadable.values()))}, written like {shapes(unreadable)}. "
            "Write each as 2016-04-23 or 2016-04-23 14:30, with a real day and all four digits of the year, or leave "
            "the cell empty."
        )


def shapes(texts: Iterable[str]) -> str:
    """Examples with their digits hidden, as a value can point at a patient."""
    shapes = dict.fromkeys(re.sub(r"\d", "#", text[:30]) for text in texts)
    return ", ".join(map(repr, sorted(shapes)[:3]))
