"""Counts that may overlap those of another table in any way. Rounded, they leave no exact count when subtracted.

What is hidden here depends on the rounded counts alone, so a gap tells no more than the rounded count would.
"""

import re
from typing import Any

import numpy as np
import pandas as pd

from phenorisk.errors import SMALL_COUNT

STEP = 5
HIDDEN = "hidden"
FEW = "a few"
ALL_BUT_FEW = "all but a few"
MOST_FEW = SMALL_COUNT + STEP // 2
"""The largest count that rounding could confuse with a small one."""


def to_step(counts: Any) -> Any:
    return STEP * np.floor(counts / STEP + 0.5)


def to_safe_step(counts: Any) -> Any:
    """For counts that are on show, being none or over ten: 11 and 12 go up, so as not to read as 10."""
    return np.maximum(to_step(counts), (SMALL_COUNT + STEP) * (counts > 0))


def parts_to_step(parts: Any, running: Any) -> Any:
    """Round by the parts' `running` sum. Parts that are rounded one by one can be pinned down by an exact total."""
    return to_step(running) - to_step(running - parts)


def part_status(part: Any, whole: Any) -> np.ndarray:
    """`FEW` or `ALL_BUT_FEW` where the rounded `part` of `whole`, or the rest of it, could be small."""
    few, rest_few = part <= MOST_FEW, whole - part <= MOST_FEW
    return np.select([few & rest_few, few, rest_few], [HIDDEN, FEW, ALL_BUT_FEW], "")


def recentred(table: pd.DataFrame, estimate: Any, per_event: Any) -> pd.DataFrame:
    """`table` with an `estimate` that comes from rounded counts, and which one event moves by `per_event`.

    An interval's middle would give the exact estimate back, so its ends move outwards to whole steps.
    """
    step = STEP * per_event
    below, above = (
        np.ceil(np.round(gap / step, 9)).clip(lower=0) for gap in (estimate - table["low"], table["high"] - estimate)
    )
    return table.assign(estimate=estimate, low=estimate - step * below, high=estimate + step * above)


def with_counts_rounded(note: str) -> str:
    """A note's counts of rows or patients, as two of them may differ by a few."""

    def about(match: re.Match[str]) -> str:
        count = int(match[0].replace(",", ""))
        return match[0] if count <= SMALL_COUNT else f"about {to_safe_step(count):,.0f}"

    return re.sub(r"\b\d[\d,]*(?= (rows|patients|decisions)\b)", about, note)


def rounded(table: pd.DataFrame, digits: int = 4) -> pd.DataFrame:
    """Few digits, so that no exact sum of a few patients' risks can be recovered from differences."""
    numbers = table.select_dtypes("float")
    return table.assign(**numbers.map(lambda value: float(f"{value:.{digits}g}")))
