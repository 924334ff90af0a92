"""Two operations on rows of float32 matrices whose width is a multiple of LANES.

A row is some 50 numbers. LLVM's own vectorised loops spend most of so short a run on set-up and remainders.
"""

from typing import Any

import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic

LANES = 8
_VECTOR = ir.VectorType(ir.FloatType(), LANES)
_MATRIX = types.Array(types.float32, 2, "C")
_FLAGS = ("contract", "reassoc")
_intrinsic: Any = intrinsic


def padded(matrix: np.ndarray) -> np.ndarray:
    """A float32 copy, widened with columns of zeros."""
    wide = np.zeros((len(matrix), -(-matrix.shape[1] // LANES) * LANES), np.float32)
    wide[:, : matrix.shape[1]] = matrix
    return wide


def _row(context: Any, builder: Any, matrix: Any, row: Any) -> tuple[Any, Any]:
    """A pointer to the row's vectors, and how many there are."""
    array = context.make_array(_MATRIX)(context, builder, matrix)
    width = builder.extract_value(array.shape, 1)
    start = builder.gep(array.data, [builder.mul(row, width)])
    return builder.bitcast(start, _VECTOR.as_pointer()), builder.udiv(width, width.type(LANES))


def _shuffled(builder: Any, vector: Any, lanes: list[int]) -> Any:
    return builder.shuffle_vector(vector, vector, ir.Constant(ir.VectorType(ir.IntType(32), LANES), lanes))


@_intrinsic
def row_dot(_: Any, left: Any, i: Any, right: Any, j: Any) -> Any:
    """left[i] @ right[j]."""

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        (first, count), (second, _) = _row(context, builder, *values[:2]), _row(context, builder, *values[2:])
        running = cgutils.alloca_once_value(builder, _VECTOR(None))
        with cgutils.for_range(builder, count) as loop:
            a, b = (builder.load(builder.gep(row, [loop.index]), align=4) for row in (first, second))
            builder.store(builder.fadd(builder.load(running), builder.fmul(a, b, flags=_FLAGS), flags=_FLAGS), running)
        total = builder.load(running)
        for half in (4, 2, 1):
            total = builder.fadd(total, _shuffled(builder, total, [lane ^ half for lane in range(LANES)]))
        return builder.extract_element(total, ir.IntType(32)(0))

    return types.float32(_MATRIX, types.intp, _MATRIX, types.intp), emit


@_intrinsic
def add_row(_: Any, out: Any, i: Any, weight: Any, source: Any, j: Any) -> Any:
    """out[i] += weight * source[j]."""

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        (target, count), (addend, _) = _row(context, builder, *values[:2]), _row(context, builder, *values[3:])
        factor = _shuffled(builder, builder.insert_element(_VECTOR(None), values[2], ir.IntType(32)(0)), [0] * LANES)
        with cgutils.for_range(builder, count) as loop:
            place = builder.gep(target, [loop.index])
            term = builder.fmul(factor, builder.load(builder.gep(addend, [loop.index]), align=4), flags=_FLAGS)
            builder.store(builder.fadd(builder.load(place, align=4), term, flags=_FLAGS), place, align=4)
        return context.get_dummy_value()

    return types.void(_MATRIX, types.intp, types.float32, _MATRIX, types.intp), emit
