"""Published numbers and names as text."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd

from phenorisk.evaluation import OVERALL
from phenorisk.report.rounding import ALL_BUT_FEW, FEW, MOST_FEW

METRIC_NAMES = {
    "auroc": "AUROC",
    "auprc": "AUPRC",
    "brier": "Brier score",
    "log_loss": "Log loss",
    "calibration_slope": "Calibration slope",
    "calibration_intercept": "Calibration intercept",
    "observed_expected": "Observed / expected",
    "rmse": "RMSE",
    "r2": "R²",
}
LONGEST_LIST = 140  # characters
_MOST_LISTED = 3
_DECIMALS = {
    "events": 0,
    "auroc": 3,
    "r2": 3,
    "calibration_slope": 2,
    "calibration_intercept": 2,
    "observed_expected": 2,
}


def number(value: float, metric: str = "", digits: int = 3) -> str:
    """Fixed decimals for metrics on a fixed scale, else significant digits."""
    if metric in _DECIMALS:
        decimals = min(_DECIMALS[metric], digits)
    else:
        size = np.floor(np.log10(abs(value))) if value and np.isfinite(value) else digits
        decimals = int(np.clip(digits - 1 - size, 0, 6))
    return f"{value:z,.{decimals}f}".replace("-", "\N{MINUS SIGN}")


def interval(row: Any, digits: int = 3) -> str:
    """The interval of a row of metrics or differences."""
    ends = (number(end, row.metric, digits) for end in (row.low, row.high))
    return "no interval" if pd.isna(row.low) else " to ".join(ends)


def lead_interval(gap: Any, sign: int = 1) -> str:
    """For a difference in events. Rounding can move the end of a clear one to zero, which it does not include."""
    if pd.isna(gap.low):
        return "no interval"
    low, high = (number(end, "events") for end in sorted([sign * gap.low, sign * gap.high]))
    if gap.better in ("model", "rival"):
        low, high = "over 0" if low == "0" else low, "under 0" if high == "0" else high
    return f"{low} to {high}"


def percent(share: float) -> str:
    return f"{share:.{0 if share >= 0.0995 or share == 0 else 1}%}"


def reach(row: Any, events: float) -> str:
    """A published sensitivity of a list. Where few of the `events` are on it, or few are not, only a bound."""
    few = MOST_FEW / events
    bounds = {FEW: f"{percent(few)} or less", ALL_BUT_FEW: f"{percent(1 - few)} or more"}
    return bounds.get(row.status, row.status) or percent(row.estimate)


def group_name(population: str) -> str:
    return "All patients" if population == OVERALL else population


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'s' * (count != 1)}"


def named_or_counted(items: Sequence[str], plural: str) -> str:
    is_short = len(items) == 1 or (len(items) <= _MOST_LISTED and len("".join(items)) <= LONGEST_LIST)
    return listed(items) if is_short else f"{len(items)} {plural}"


def listed(items: Sequence[str], word: str = "and") -> str:
    return f" {word} ".join(filter(None, [", ".join(items[:-1]), items[-1]]))
