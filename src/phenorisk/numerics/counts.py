"""Which counts could point at a patient, and the rounding that keeps the difference of two from doing so."""

import re
from typing import Any

import numpy as np

from phenorisk.errors import SMALL_COUNT

STEP = 5


def is_small(counts: Any) -> np.ndarray:
    return np.asarray((counts > 0) & (counts <= SMALL_COUNT))


def to_step(counts: Any) -> Any:
    return STEP * np.floor(counts / STEP + 0.5)


def to_safe_step(counts: Any) -> Any:
    """For counts that are on show, being none or over ten: 11 and 12 go up, so as not to read as 10."""
    return np.maximum(to_step(counts), (SMALL_COUNT + STEP) * (counts > 0))


def with_counts_rounded(note: str) -> str:
    """A note's counts of rows or patients, as two of them may differ by a few."""

    def about(match: re.Match[str]) -> str:
        count = int(match[0].replace(",", ""))
        return match[0] if count <= SMALL_COUNT else f"about {to_safe_step(count):,.0f}"

    return re.sub(r"(?<!about )(?<![\d,])\b\d[\d,]*(?= (rows|patients|decisions)\b)", about, note)
