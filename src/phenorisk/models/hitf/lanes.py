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
_LINE = 16
_VECTOR = ir.VectorType(ir.FloatType(), LANES)
_MATRIX = types.Array(types.float32, 2, "C")
_FLAGS = ("contract", "reassoc")
_intrinsic: Any = intrinsic


def aligned_zeros(n_rows: int, width: int) -> np.ndarray:
    """Starts on a cache line, so that no vector straddles two."""
    memory = np.zeros(n_rows * width + _LINE, np.float32)
    first = -(memory.ctypes.data // memory.itemsize) % _LINE
    return memory[first : first + n_rows * width].reshape(n_rows, width)


def padded(matrix: np.ndarray) -> np.ndarray:
    """A float32 copy, widened with columns of zeros."""
    wide = aligned_zeros(len(matrix), -(-matrix.shape[1] // LANES) * LANES)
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
        for half in (LANES >> shift for shift in range(1, LANES.bit_length())):
            total = builder.fadd(total, _shuffled(builder, total, [lane ^ half for lane in range(LANES)]))
        return builder.extract_element(total, ir.IntType(32)(0))

    return types.float32(_MATRIX, types.intp, _MATRIX, types.intp), emit


@_intrinsic
def exchange(_: Any, ratios: Any, items: Any, profiles: Any, pull: Any, scores: Any, gains: Any, row: Any) -> Any:
    """For each ratio and item of two tuples: gains[row] += ratio * profiles[item]; pull[item] += ratio * scores[row].

    Several at once share the loads and stores of the patient's rows. `pull` may be None.
    """

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        weights = [_spread(builder, ratio) for ratio in cgutils.unpack_tuple(builder, values[0])]
        chosen = cgutils.unpack_tuple(builder, values[1])
        sources = [_row(context, builder, values[2], item)[0] for item in chosen]
        targets = [] if pull is types.none else [_row(context, builder, values[3], item)[0] for item in chosen]
        (own, count), (gain, _) = (_row(context, builder, matrix, values[6]) for matrix in values[4:6])
        with cgutils.for_range(builder, count) as loop:

            def load(start: Any) -> Any:
                return builder.load(builder.gep(start, [loop.index]), align=4)

            def add(start: Any, terms: Any) -> None:
                total = load(start)
                for weight, vector in terms:
                    total = builder.fadd(total, builder.fmul(weight, vector, flags=_FLAGS), flags=_FLAGS)
                builder.store(total, builder.gep(start, [loop.index]), align=4)

            score = load(own)
            add(gain, zip(weights, map(load, sources), strict=True))
            for weight, target in zip(weights, targets, strict=False):
                add(target, [(weight, score)])
        return context.get_dummy_value()

    tuples = (types.UniTuple(kind, len(items)) for kind in (types.float32, types.intp))
    return types.void(*tuples, _MATRIX, pull if pull is types.none else _MATRIX, _MATRIX, _MATRIX, types.intp), emit


def _spread(builder: Any, number: Any) -> Any:
    return _shuffled(builder, builder.insert_element(_VECTOR(None), number, ir.IntType(32)(0)), [0] * LANES)
