"""Finding the few marked cells among many, without a branch or a store for each cell."""

from typing import Any

import numpy as np
from numba.core import cgutils
from numba.extending import intrinsic
from numpy import uint64

from phenorisk.numerics.compiled import kernel

_GATHER_BITS = uint64(0x0102040810204080)
"""Multiplying by this moves the low bit of each of a word's eight bytes into its top byte."""


@intrinsic
def _trailing_zeros(typing_context: Any, word: Any) -> Any:
    return word(word), lambda context, builder, _, values: builder.cttz(values[0], cgutils.false_bit)


@kernel
def marked_places(marks: np.ndarray) -> np.ndarray:
    """np.flatnonzero for bytes that are 0 or 1, a multiple of 64 of them."""
    words, places, count = marks.view(uint64), np.empty(len(marks), np.uint32), uint64(0)
    for group in range(len(marks) // 64):
        mask = uint64(0)
        for i in range(8):
            mask |= (words[uint64(8 * group + i)] * _GATHER_BITS) >> uint64(56) << uint64(8 * i)
        while mask:
            places[count] = uint64(64 * group) + _trailing_zeros(mask)  # type: ignore[call-arg]
            count += uint64(1)
            mask &= mask - uint64(1)
    return places[: np.int64(count)]
