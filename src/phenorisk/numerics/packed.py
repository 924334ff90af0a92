"""Many small symmetric matrices at once, as (packed lower triangle, batch).

With the batch last, every inner loop is a vector operation; LAPACK would spend its time on calls.
"""

import math

import numpy as np

from phenorisk.numerics.compiled import kernel, scalar


@scalar
def at(row: int, column: int) -> int:
    """Where a matrix's entry is in its packed triangle."""
    high, low = max(row, column), min(row, column)
    return high * (high + 1) // 2 + low


def pack(matrices: np.ndarray) -> np.ndarray:
    """(..., k, k) to (..., k (k + 1) / 2)."""
    rows, columns = np.tril_indices(matrices.shape[-1])
    return matrices[..., rows, columns]


def unpack(triangles: np.ndarray) -> np.ndarray:
    """The inverse of `pack`."""
    size = int(np.sqrt(2 * triangles.shape[-1]))
    places = np.zeros((size, size), int)
    places[np.tril_indices(size)] = np.arange(triangles.shape[-1])
    return triangles[..., np.maximum(places, places.T)]


@scalar
def _subtract_product(out: np.ndarray, i: int, left: np.ndarray, j: int, right: np.ndarray, k: int) -> None:
    for b in range(out.shape[1]):
        out[i, b] -= left[j, b] * right[k, b]


@scalar
def _divide(out: np.ndarray, i: int, by: np.ndarray, j: int) -> None:
    for b in range(out.shape[1]):
        out[i, b] /= by[j, b]


@kernel
def gaussian_update(
    precision: np.ndarray, shift: np.ndarray, noise: np.ndarray, values: np.ndarray, relaxation: float
) -> None:
    """Move `values` (k, batch) under N(precision^-1 shift, precision^-1). Overwrites precision and shift.

    x' = m + a (x - m) + sqrt(1 - a^2) e. With a = 0 that is a fresh draw, and with a < 0 it is overrelaxed.
    """
    size, batch = shift.shape
    for i in range(size):
        for j in range(i + 1):
            for k in range(j):
                _subtract_product(precision, at(i, j), precision, at(i, k), precision, at(j, k))
            if j < i:
                _divide(precision, at(i, j), precision, at(j, j))
                _subtract_product(shift, i, precision, at(i, j), shift, j)
        for b in range(batch):
            precision[at(i, i), b] = math.sqrt(precision[at(i, i), b])
        _divide(shift, i, precision, at(i, i))
    spread = math.sqrt(1 - relaxation**2)
    for i in range(size - 1, -1, -1):
        for b in range(batch):
            shift[i, b] = (1 - relaxation) * shift[i, b] + spread * noise[i, b]
        for j in range(i + 1, size):
            _subtract_product(shift, i, precision, at(j, i), shift, j)
        _divide(shift, i, precision, at(i, i))
        for b in range(batch):
            values[i, b] = relaxation * values[i, b] + shift[i, b]


@kernel
def invert(matrices: np.ndarray, size: int) -> np.ndarray:
    """Invert the leading `size` rows and columns in place, by the sweep operator. Returns the pivots (size, batch)."""
    batch = matrices.shape[1]
    pivots = np.empty((size, batch), matrices.dtype)
    column, scaled = np.empty_like(pivots), np.empty_like(pivots)
    for k in range(size):
        for i in range(size):
            for b in range(batch):
                column[i, b] = matrices[at(i, k), b]
                scaled[i, b] = matrices[at(i, k), b] / matrices[at(k, k), b]
        for i in range(size):
            for j in range(i + 1):
                _subtract_product(matrices, at(i, j), column, i, scaled, j)
        for i in range(size):
            for b in range(batch):
                matrices[at(i, k), b] = scaled[i, b]
        for b in range(batch):
            pivots[k, b] = column[k, b]
            matrices[at(k, k), b] = -1 / column[k, b]
    for entry in range(at(size, 0)):
        for b in range(batch):
            matrices[entry, b] = -matrices[entry, b]
    return pivots


def inverse(matrices: np.ndarray) -> np.ndarray:
    """Inverses of positive definite matrices (..., k, k)."""
    triangles = pack(matrices)
    batch_last = np.ascontiguousarray(triangles.reshape(int(np.prod(matrices.shape[:-2])), triangles.shape[-1]).T)
    invert(batch_last, matrices.shape[-1])
    return unpack(batch_last.T.reshape(triangles.shape))


@kernel
def add_into(total: np.ndarray, part: np.ndarray) -> None:
    """total += part, for two contiguous matrices. Numba's own in-place operator is not vectorised."""
    for i in range(total.shape[0]):
        for j in range(total.shape[1]):
            total[i, j] += part[i, j]
