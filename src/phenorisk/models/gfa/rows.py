"""The variational step over rows, arranged for many continuous columns.

Flags get the latent core's site for each cell. Numbers that are missing in the same rows form one *pattern* and share
their curvature, so complete views, and views that some rows lack entirely, cost a factor of k less.
"""

from typing import NamedTuple

import numpy as np
from numpy import float32, uint64

from phenorisk.models.latent.cells import TILE, Block
from phenorisk.models.latent.variational_rows import (
    add_prior,
    damp,
    flag_sites,
    independent_columns,
    solve_scores,
)
from phenorisk.numerics import packed, special
from phenorisk.numerics.compiled import kernel
from phenorisk.numerics.packed import at
from phenorisk.numerics.runtime import Rows
from phenorisk.numerics.thin_products import WIDTH, multiply

DAMPING = 0.4
"""The share of a flag's site that each step keeps."""


class RowState(NamedTuple):
    """E[scores, 1] as (tile, k + 1, row), and the flags' sites as (tile, flag, row)."""

    scores: np.ndarray
    shift: np.ndarray
    curvature: np.ndarray


class RowSums(NamedTuple):
    """Sums over rows, with g = [scores, 1]. An observed number counts as a site of precision 1."""

    curvature: np.ndarray
    """(triangle, pattern): the sum of the sites' precisions times E[g g']."""
    shift: np.ndarray
    """(k + 1, column): the sum of the sites' precisions times their targets times E[g]."""
    divergences: np.ndarray
    """(k,): of each factor's scores from their prior, taken alone."""
    fit: float
    """The flags' expected log-likelihood, less the scores' joint divergence."""


def find_patterns(rows: Rows, n_flags: int) -> np.ndarray:
    """Each column's pattern, numbered in order of appearance. Every flag has its own."""
    found = rows.each(lambda block, _: _number_lines(np.packbits(np.isnan(block.numbers), axis=2).swapaxes(0, 1)))
    return np.r_[:n_flags, n_flags + (found[0] if len(found) == 1 else _number_lines(np.column_stack(found)))]


def _number_lines(lines: np.ndarray) -> np.ndarray:
    seen = dict[bytes, int]()
    return np.array([seen.setdefault(line.tobytes(), len(seen)) for line in lines], int)


@kernel
def row_parameters(
    mean: np.ndarray, variance: np.ndarray, noise_variance: np.ndarray, patterns: np.ndarray, n_flags: int
) -> tuple:
    """What `fit_rows` needs of loadings (k + 1, column)."""
    width, p = mean.shape
    flags = independent_columns(mean[:, :n_flags].copy(), variance[:, :n_flags].copy(), noise_variance[:n_flags])
    mean = np.where(np.abs(mean) < 1e-7, 0, mean)
    weighted = mean / noise_variance
    products, totals = np.empty((at(width, 0), patterns.max() + 1), float32), np.empty(patterns.max() + 1)
    examples = np.empty(len(totals), np.int64)
    examples[patterns] = np.arange(p) - n_flags
    stops = np.append(np.flatnonzero(np.diff(patterns)) + 1, p).astype(uint64)  # Neighbours add up as a vector.
    for h in range(width):
        for other in range(h + 1):
            totals[:] = 0
            terms = weighted[h] * mean[other]
            if other == h:
                terms += np.maximum(variance[h], 1e-15) / noise_variance
            start = uint64(0)
            for stop in stops:
                total = 0.0
                for j in range(start, stop):
                    total += terms[j]
                totals[uint64(patterns[start])] += total
                start = stop
            products[at(h, other)] = totals
    return flags.first, flags.doubled, weighted.astype(float32), products, examples


def start_rows(block: Block) -> RowState:
    return RowState(np.zeros((len(block.real), 1, TILE), float32), *np.zeros((2, *block.flags.shape), float32))


def fit_rows(block: Block, state: RowState, parameters: tuple, key: np.uint64) -> tuple[RowState, RowSums]:
    """The row step. It leaves the old state intact, so that a trial can be undone."""
    scores = np.ones((len(block.real), len(parameters[2]), TILE), float32)
    state = RowState(scores, state.shift.copy(), state.curvature.copy())
    return state, RowSums(*_fit_rows(block.flags, block.numbers, *state, *parameters))


@kernel
def _add_products(total: np.ndarray, cells: np.ndarray, moments: np.ndarray, scratch: np.ndarray) -> None:
    """total += cells @ moments.T, with its columns padded to a multiple of WIDTH."""
    by_row, part = np.zeros((TILE, total.shape[1]), float32), scratch[: total.size].reshape(total.shape)
    for i in range(TILE):
        for entry in range(len(moments)):
            by_row[i, entry] = moments[entry, i]
    multiply(cells, by_row, part, False)
    packed.add_into(total, part)


@kernel
def _number_sites(numbers: np.ndarray, examples: np.ndarray, shift: np.ndarray, curvature: np.ndarray) -> None:
    """Each number, and whether each pattern's example column is observed. A gap has no site."""
    for j in range(len(numbers)):
        for i in range(TILE):
            shift[j, i] = float32(0) if np.isnan(numbers[j, i]) else numbers[j, i]
    for pattern, j in enumerate(examples):
        for i in range(TILE):
            curvature[pattern, i] = float32(0) if np.isnan(numbers[j, i]) else float32(1)


@kernel
def _fit_rows(
    flags: np.ndarray,
    numbers: np.ndarray,
    scores: np.ndarray,
    flag_shift: np.ndarray,
    flag_curvature: np.ndarray,
    loadings: np.ndarray,
    doubled: np.ndarray,
    weighted: np.ndarray,
    products: np.ndarray,
    examples: np.ndarray,
) -> tuple[np.ndarray, np.ndarray, np.ndarray, float]:
    (width, p), (size, n_patterns), n_flags = weighted.shape, products.shape, flags.shape[1]
    total_curvature = np.zeros((n_patterns, -(-size // WIDTH) * WIDTH))
    total_shift = np.zeros((p, -(-width // WIDTH) * WIDTH))
    scratch = np.empty(max(total_curvature.size, total_shift.size), float32)
    shift, curvature = np.zeros((p, TILE), float32), np.zeros((n_patterns, TILE), float32)
    precision, score_shift = np.empty((size, TILE), float32), np.empty((width, TILE), float32)
    second, divergences, fit = np.ones((size, TILE), float32), np.zeros(width - 1), 0.0
    for tile in range(len(flags)):
        first = scores[tile]
        damp(shift, flag_shift[tile], 1.0)
        damp(curvature, flag_curvature[tile], 1.0)
        _number_sites(numbers[tile], examples[n_flags:], shift[n_flags:], curvature[n_flags:])
        multiply(products, curvature, precision, False)
        multiply(weighted, shift, score_shift, False)
        add_prior(precision, score_shift, first, second, False)
        divergence = solve_scores(precision, score_shift, first, second)

        multiply(loadings, first, shift[:n_flags], False)
        multiply(doubled, second, curvature[:n_flags], False)
        likelihood = flag_sites(flags[tile], shift, curvature)
        damp(shift, flag_shift[tile], DAMPING)
        damp(curvature, flag_curvature[tile], DAMPING)
        _add_products(total_curvature, curvature, second, scratch)
        _add_products(total_shift, shift, first, scratch)
        for h in range(width - 1):
            total = float32(0)
            for i in range(TILE):
                total += second[at(h, h), i] - float32(1) - special.log(precision[at(h, h), i])
            divergences[h] += total / 2
        for i in range(TILE):
            fit += likelihood[i] - divergence[i]
    return total_curvature[:, :size].T.copy(), total_shift[:, :width].T.copy(), divergences, fit


@kernel
def residuals(block: Block, first: np.ndarray, mean: np.ndarray, places: np.ndarray) -> np.ndarray:
    """What is unexplained, at [places[column], row], with zero in a gap and in padding. For a flag, that is a slope."""
    n_flags, out = block.flags.shape[1], np.empty((len(places), len(first) * TILE), float32)
    for tile in range(len(first)):
        fitted = np.dot(mean, first[tile])
        for j in range(len(mean)):
            line = out[places[j]][tile * TILE :]
            if j < n_flags:
                for i in range(TILE):
                    sign = float32(2 * block.flags[tile, j, i] - 1)
                    slope = sign * special.log_cdf_and_slope(sign * fitted[j, i])[1]
                    line[i] = slope if block.flags[tile, j, i] >= 0 else float32(0)
            else:
                for i in range(TILE):
                    error = block.numbers[tile, j - n_flags, i] - fitted[j, i]
                    line[i] = float32(0) if np.isnan(error) else error
    return out
