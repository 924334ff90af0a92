"""The deterministic step over rows: a Gaussian for each row's scores, with binary cells integrated by quadrature.

Fitting and scoring share it. Each observed cell enters as a Gaussian site in its linear predictor, with the
curvature and slope that the log-likelihood has on average under the current Gaussians. A gap has no site.
"""

from typing import NamedTuple

import numpy as np
from numpy import float32
from scipy.special import roots_hermitenorm

from phenorisk.models.latent.cells import TILE, Block
from phenorisk.numerics import packed, special
from phenorisk.numerics.compiled import kernel
from phenorisk.numerics.packed import at
from phenorisk.numerics.thin_products import thin_product

_NODES, _WEIGHTS = (values.astype(float32) for values in roots_hermitenorm(5))
_WEIGHTS /= _WEIGHTS.sum()


class Beliefs(NamedTuple):
    """Each row's E[g] (tile, k + 1, row) and packed E[g g'] (tile, triangle, row), where g = [scores, 1]."""

    first: np.ndarray
    second: np.ndarray


class Columns(NamedTuple):
    """Each column's E[w] and packed E[w w'] for w = [loadings, intercept], and its noise precision."""

    first: np.ndarray
    second: np.ndarray
    doubled: np.ndarray
    precision: np.ndarray


class SiteSums(NamedTuple):
    """Sums over rows, with c the sites' precisions and t their targets."""

    curvature: np.ndarray
    """(column, triangle): the sum of c E[g g']."""
    shift: np.ndarray
    """(column, k + 1): the sum of c t E[g]."""
    scatter: np.ndarray
    """(triangle,): the sum of E[g g']."""
    fit: float
    """The rows' part of the variational bound: the expected log-likelihood less the scores' divergence."""


def columns(mean: np.ndarray, noise_variance: np.ndarray, covariance: np.ndarray | float = 0.0) -> Columns:
    """Prepare loadings (column, k + 1) for the kernels."""
    second = packed.pack(mean[:, :, None] * mean[:, None, :] + covariance)
    doubled = second * packed.pack(2 - np.eye(mean.shape[1]))
    arrays = (mean, second, doubled, 1 / noise_variance)
    return Columns(*(np.ascontiguousarray(np.where(np.abs(a) < 1e-15, 0, a), float32) for a in arrays))


@kernel
def independent_columns(mean: np.ndarray, variance: np.ndarray, noise_variance: np.ndarray) -> Columns:
    """Like `columns`, for loadings (k + 1, column) that are independent of each other."""
    width, p = mean.shape
    first = np.where(np.abs(mean) < 1e-7, 0, mean).T.astype(float32).copy()
    second, doubled = np.empty((p, at(width, 0)), float32), np.empty((p, at(width, 0)), float32)
    for j in range(p):
        for h in range(width):
            for other in range(h):
                product = first[j, h] * first[j, other]
                second[j, at(h, 0) + other], doubled[j, at(h, 0) + other] = product, product + product
            second[j, at(h, h)] = doubled[j, at(h, h)] = first[j, h] ** 2 + max(variance[h, j], 1e-15)
    return Columns(first, second, doubled, (1 / noise_variance).astype(float32))


def fit_rows(block: Block, state: Beliefs, parameters: tuple, key: np.uint64) -> tuple[Beliefs, SiteSums]:
    """The row step. Its parameters are the columns, and the map that last pass's realignment owes the beliefs."""
    current, score_map = parameters
    state = _remap(state, score_map)
    return state, SiteSums(*_fit_rows(*block, *state, *current))


def _remap(state: Beliefs, score_map: np.ndarray) -> Beliefs:
    rows, cols = np.tril_indices(score_map.shape[1])
    products = score_map[:, None, rows] * score_map[None, :, cols]
    pairs = packed.pack(np.moveaxis(products + products.swapaxes(0, 1), 2, 0)).T * np.where(rows == cols, 0.5, 1)
    return Beliefs(score_map.astype(float32) @ state.first, np.ascontiguousarray(pairs, float32) @ state.second)


def infer(
    block: Block,
    frozen: Columns,
    n_steps: int,
    start: Beliefs | None = None,
    laplace: bool = False,
    damping: float = 0.0,
) -> Beliefs:
    """Beliefs under fixed columns, from `start` or the prior. A fixed number of steps keeps rows independent.

    Each step keeps a share `damping` of the last one's sites. Flags with large loadings overshoot without it.
    """
    if start is None:
        identity = np.eye(frozen.first.shape[1], dtype=float32)
        start = Beliefs(
            *(np.tile(m[:, None], (len(block.real), 1, TILE)) for m in (identity[-1], packed.pack(identity)))
        )
    beliefs = Beliefs(start.first.copy(), start.second.copy())
    _settle(
        block.flags, block.numbers, *beliefs, *frozen, n_steps if block.flags.size or laplace else 1, laplace, damping
    )
    return beliefs


def linear_predictors(beliefs: Beliefs, frozen: Columns, which: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Mean and variance (tile, column, row) of the chosen columns' linear predictors."""
    mean = np.array([thin_product(frozen.first[which], tile) for tile in beliefs.first])
    square = np.array([thin_product(frozen.doubled[which], tile) for tile in beliefs.second])
    return mean, np.maximum(square - mean**2, 0)


@kernel
def flag_sites(flags: np.ndarray, shift: np.ndarray, curvature: np.ndarray) -> np.ndarray:
    """Turn E[eta] and E[eta^2], in place, into each flag's site. Returns each row's expected log-likelihood."""
    likelihood = np.zeros(TILE, float32)
    zero = float32(0)
    for j in range(len(flags)):
        for i in range(TILE):
            mean, sign = shift[j, i], float32(1) if flags[j, i] > 0 else float32(-1)
            sd = np.sqrt(max(curvature[j, i] - mean * mean, zero))
            value, slope, bend = zero, zero, zero
            for node in range(len(_NODES)):
                point = sign * mean + sd * _NODES[node]
                log_cdf, ratio = special.log_cdf_and_slope(point)
                value += _WEIGHTS[node] * log_cdf
                slope += _WEIGHTS[node] * ratio
                bend += _WEIGHTS[node] * ratio * (point + ratio)
            seen = flags[j, i] >= 0
            curvature[j, i] = bend if seen else zero
            shift[j, i] = bend * mean + sign * slope if seen else zero
            likelihood[i] += value if seen else zero
    return likelihood


@kernel
def _sites(
    flags: np.ndarray, numbers: np.ndarray, noise_precision: np.ndarray, shift: np.ndarray, curvature: np.ndarray
) -> np.ndarray:
    """Like `flag_sites`, for every cell."""
    likelihood, zero = flag_sites(flags, shift, curvature), float32(0)
    for column in range(len(numbers)):
        j = len(flags) + column
        precision = noise_precision[j]
        log_precision = special.log(precision)
        for i in range(TILE):
            x = numbers[column, i]
            seen = not np.isnan(x)
            error = x * (x - float32(2) * shift[j, i]) + curvature[j, i]
            likelihood[i] += float32(0.5) * (log_precision - precision * error) if seen else zero
            curvature[j, i] = precision if seen else zero
            shift[j, i] = precision * x if seen else zero
    return likelihood


@kernel
def damp(new: np.ndarray, last: np.ndarray, damping: float) -> None:
    """Set both to a blend of the two, over the rows that `last` has."""
    for j in range(len(last)):
        for i in range(TILE):
            new[j, i] = last[j, i] = float32(1 - damping) * new[j, i] + float32(damping) * last[j, i]


@kernel
def add_prior(precision: np.ndarray, shift: np.ndarray, first: np.ndarray, second: np.ndarray, laplace: bool) -> None:
    """A standard normal prior, or the Gaussian site of a unit-variance Laplace one, whose log is -sqrt(2) |f|."""
    for h in range(len(first) - 1):
        diagonal = at(h, h)
        for i in range(TILE):
            bend = float32(1)
            if laplace:
                mean = first[h, i]
                sd = np.sqrt(max(second[diagonal, i] - mean * mean, float32(1e-6)))
                log_cdf, ratio = special.log_cdf_and_slope(mean / sd)
                cdf = special.exp(log_cdf)
                bend = float32(np.sqrt(8)) * cdf * ratio / sd + float32(1e-2)
                shift[h, i] += bend * mean - float32(np.sqrt(2)) * (float32(2) * cdf - float32(1))
            precision[diagonal, i] += bend


@kernel
def solve_scores(precision: np.ndarray, shift: np.ndarray, first: np.ndarray, second: np.ndarray) -> np.ndarray:
    """Each row's moments from its precision and shift. Returns its divergence from a standard normal.

    The precision is left holding the scores' covariance.
    """
    k = len(first) - 1
    pivots = packed.invert(precision, k)
    divergence = np.zeros(TILE, float32)
    for h in range(k):
        for i in range(TILE):
            shift[h, i] -= precision[at(k, h), i]  # The intercepts' share of the sites.
            first[h, i] = 0
    for h in range(k):
        for other in range(k):
            for i in range(TILE):
                first[h, i] += precision[at(h, other), i] * shift[other, i]
        for other in range(h + 1):
            for i in range(TILE):
                second[at(h, other), i] = precision[at(h, other), i] + first[h, i] * first[other, i]
        for i in range(TILE):
            second[at(k, h), i] = first[h, i]
            divergence[i] += float32(0.5) * (second[at(h, h), i] - float32(1) + special.log(pivots[h, i]))
    return divergence


@kernel
def _fit_rows(
    flags: np.ndarray,
    numbers: np.ndarray,
    real: np.ndarray,
    first: np.ndarray,
    second: np.ndarray,
    loadings: np.ndarray,
    products: np.ndarray,
    doubled: np.ndarray,
    noise_precision: np.ndarray,
) -> tuple[np.ndarray, np.ndarray, np.ndarray, float]:
    total_curvature, total_shift = np.zeros(products.shape), np.zeros(loadings.shape)
    scatter, fit = np.zeros(products.shape[1]), 0.0
    for tile in range(len(flags)):
        shift, curvature = np.dot(loadings, first[tile]), np.dot(doubled, second[tile])
        likelihood = _sites(flags[tile], numbers[tile], noise_precision, shift, curvature)
        precision, score_shift = np.dot(products.T, curvature), np.dot(loadings.T, shift)
        add_prior(precision, score_shift, first[tile], second[tile], False)
        divergence = solve_scores(precision, score_shift, first[tile], second[tile])
        packed.add_into(total_curvature, np.dot(curvature, second[tile].T))
        packed.add_into(total_shift, np.dot(shift, first[tile].T))
        sums = np.dot(second[tile], real[tile])
        for entry in range(len(sums)):
            scatter[entry] += sums[entry]
        for i in range(TILE):
            fit += likelihood[i] - divergence[i]
    return total_curvature, total_shift, scatter, fit


@kernel
def _settle(
    flags: np.ndarray,
    numbers: np.ndarray,
    first: np.ndarray,
    second: np.ndarray,
    loadings: np.ndarray,
    products: np.ndarray,
    doubled: np.ndarray,
    noise_precision: np.ndarray,
    n_steps: int,
    laplace: bool,
    damping: float,
) -> None:
    by_pair, by_factor = products.T.copy(), loadings.T.copy()
    last_precision, last_shift = np.zeros_like(second[0]), np.zeros_like(first[0])
    for tile in range(len(flags)):
        for step in range(n_steps):
            shift, curvature = thin_product(loadings, first[tile]), thin_product(doubled, second[tile])
            _sites(flags[tile], numbers[tile], noise_precision, shift, curvature)
            precision, score_shift = thin_product(by_pair, curvature), thin_product(by_factor, shift)
            if damping:
                damp(precision, last_precision, damping if step else 0.0)
                damp(score_shift, last_shift, damping if step else 0.0)
            add_prior(precision, score_shift, first[tile], second[tile], laplace)
            solve_scores(precision, score_shift, first[tile], second[tile])
