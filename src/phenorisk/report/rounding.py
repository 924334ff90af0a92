"""Counts that may overlap those of another table in any way. Rounded, they leave no exact count when subtracted.

What is hidden here depends on the rounded counts alone, so a gap tells no more than the rounded count would.
"""

from typing import Any

import numpy as np
import pandas as pd

from phenorisk.errors import SMALL_COUNT
from phenorisk.numerics.counts import STEP, to_step

HIDDEN = "hidden"
FEW = "a few"
ALL_BUT_FEW = "all but a few"
MOST_FEW = SMALL_COUNT + STEP // 2
"""The largest count that rounding could confuse with a small one."""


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


def rounded(table: pd.DataFrame, digits: int = 4) -> pd.DataFrame:
    """Few digits, so that no exact sum of a few patients' risks can be recovered from differences."""
    numbers = table.select_dtypes("float")
    return table.assign(**numbers.map(lambda value: float(f"{value:.{digits}g}")))
