"""A float32 matrix product for operands that are already in cache.

BLAS first copies both operands into its own layout. With only some 25 factors to spread that over, the copying costs
two thirds as much as the arithmetic.
"""

from typing import Any

import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic

from phenorisk.numerics.compiled import kernel

WIDTH = 16
_HEIGHT = 5
"""A patch of this many rows by WIDTH columns stays in vector registers on x86-64 and on Arm."""


def _emit_patch(context: Any, builder: Any, signature: Any, values: Any) -> None:
    left, right, out = (
        context.make_array(t)(context, builder, v) for t, v in zip(signature.args, values[:3], strict=False)
    )
    top, column, keep = values[3:]
    vector = ir.VectorType(ir.FloatType(), WIDTH)
    n_rows, depth = cgutils.unpack_tuple(builder, left.shape)
    n_columns = builder.extract_value(right.shape, 1)

    def patch_row(matrix: Any, row: Any) -> Any:
        offset = builder.add(builder.mul(row, n_columns), column)
        return builder.bitcast(builder.gep(matrix.data, [offset]), vector.as_pointer())

    # Past the last row, the patch repeats that row.
    rows = [builder.add(top, top.type(i)) for i in range(_HEIGHT)]
    rows = [
        builder.select(builder.icmp_signed("<", row, n_rows), row, builder.sub(n_rows, top.type(1))) for row in rows
    ]
    starts = (
        builder.select(keep, builder.load(patch_row(out, row), align=4, typ=vector), vector(None)) for row in rows
    )
    sums = [cgutils.alloca_once_value(builder, start) for start in starts]
    with cgutils.for_range(builder, depth) as loop:
        shared = builder.load(patch_row(right, loop.index), align=4, typ=vector)
        for row, total in zip(rows, sums, strict=True):
            entry = builder.load(builder.gep(left.data, [builder.add(builder.mul(row, depth), loop.index)]))
            first = builder.insert_element(vector(None), entry, ir.IntType(32)(0))
            spread = builder.shuffle_vector(first, first, ir.VectorType(ir.IntType(32), WIDTH)(None))
            product = builder.fmul(spread, shared, flags=["contract"])
            builder.store(builder.fadd(builder.load(total), product, flags=["contract"]), total)
    for row, total in zip(rows, sums, strict=True):
        builder.store(builder.load(total), patch_row(out, row), align=4)


@intrinsic
def _patch(typing_context: Any, left: Any, right: Any, out: Any, top: Any, column: Any, keep: Any) -> Any:
    if all(matrix.dtype == types.float32 and matrix.layout == "C" for matrix in (left, right, out)):
        return types.void(left, right, out, types.intp, types.intp, types.boolean), _emit_patch
    return None


@kernel
def multiply(left: np.ndarray, right: np.ndarray, out: np.ndarray, keep: bool) -> None:
    """out = left @ right, plus its old values if `keep`. The number of columns must be a multiple of WIDTH."""
    if left.shape[1] != len(right) or out.shape != (len(left), right.shape[1]) or right.shape[1] % WIDTH:
        raise ValueError("The matrices' shapes do not fit.")
    for top in range(0, len(left), _HEIGHT):
        for column in range(0, right.shape[1], WIDTH):
            _patch(left, right, out, top, column, keep)  # type: ignore[call-arg]


@kernel
def thin_product(left: np.ndarray, right: np.ndarray) -> np.ndarray:
    """left @ right. Unlike BLAS, it rounds a column the same way wherever that column stands."""
    out = np.empty((len(left), right.shape[1]), np.float32)
    multiply(left, right, out, False)
    return out
