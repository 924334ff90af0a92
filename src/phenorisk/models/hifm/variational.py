"""The deterministic fit of HIFM's factor stage.

Scores and loadings get Gaussians (loadings jointly across populations) and local precisions get Gammas. Weights,
noise variances and the populations' similarity are point estimates.
"""

from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy.optimize import minimize_scalar

from phenorisk.models.hifm.prior import Prior, given_others, quadratic_form, similarity_log_density
from phenorisk.models.latent import variational_rows
from phenorisk.models.latent.cells import Block, Cells, make_blocks
from phenorisk.models.latent.evidence import unsupported_factors
from phenorisk.models.latent.start import principal_start
from phenorisk.models.latent.stored import Table
from phenorisk.numerics import packed
from phenorisk.numerics.runtime import Mapper, Runtime

MAX_PASSES = 150
_TOLERANCE = 2e-5
"""Stop once a pass changes the bound by less than this many nats a cell, three times running."""
_WARM_UP_ROWS = 6000
"""Each population's first passes use at most this many of its rows."""
_PRIOR = Prior(intercept_precision=0.25)
"""A tighter intercept prior than the sampler's keeps a flag that one population never shows from running off."""
_LENIENCE = 25
"""Weak factors are kept if this many times the rows would support them."""
_MIN_NOISE_VARIANCE = 1e-3
"""Duplicated columns would otherwise push the scores' precision past what float32 can invert."""


@dataclass
class Approximation:
    """Loadings are (population, column, k + intercept). A factor that is off in a population has weight zero."""

    loadings: np.ndarray
    covariance: np.ndarray
    noise_variance: np.ndarray
    weights: np.ndarray
    local_precision: np.ndarray
    """(column, k)"""
    similarity: float
    score_map: np.ndarray
    """(population, k + 1, the last pass's k + 1): what realignment still owes the rows' beliefs."""
    information: np.ndarray
    """(population, column): the mean precision of a cell, as evidence about its linear predictor."""
    keep_weak: bool = False
    """Whether factors that are too weak to report stay in. They still help to predict a column."""
    settled: bool = False

    def effective_rows(self, population: int, n_rows: float) -> float:
        """How many rows of its own would pin a population's loadings down as well as they are, with borrowing."""
        variances = np.diagonal(self.covariance[population], axis1=1, axis2=2)[:, :-1]
        doubt = (self.information[population] @ variances).max(initial=0)
        return len(variances) / doubt if doubt else n_rows


def fit_variational(
    cells: Table,
    populations: np.ndarray,
    k: int,
    share: bool,
    seed: int,
    mapper: Mapper,
    runtime: Runtime,
    keep_weak: bool = False,
) -> Approximation:
    """Start every population from one pooled guess, converge on a sample of the rows, then on all of them."""
    rng = np.random.default_rng(seed)
    sizes = np.bincount(populations)
    members = (rng.permutation(np.flatnonzero(populations == population)) for population in range(len(sizes)))
    sample = np.sort(np.concatenate([rows[:_WARM_UP_ROWS] for rows in members]))
    if 2 * len(sample) > len(populations):
        sample = np.arange(len(populations))
    sampled = cells.take(sample).load()
    fit = _first_guess(sampled, len(sizes), k, share, rng)
    fit.keep_weak = keep_weak
    _converge(fit, sampled, populations[sample], sizes, mapper, runtime, "Finding factors")
    if len(sample) < len(populations):
        _converge(fit, cells, populations, sizes, mapper, runtime, "Refining factors")
    return fit


def _first_guess(cells: Cells, n_populations: int, k: int, share: bool, rng: np.random.Generator) -> Approximation:
    loadings, noise_variance = principal_start(cells, k, rng)

    def each(values: np.ndarray) -> np.ndarray:
        return np.stack([values] * n_populations)

    return Approximation(
        loadings=each(loadings),
        covariance=np.zeros((n_populations, len(loadings), k + 1, k + 1)),
        noise_variance=each(noise_variance),
        weights=each((loadings[:, :k] ** 2).mean(axis=0) + 1e-3),
        local_precision=np.ones((len(loadings), k)),
        similarity=0.8 if share and n_populations > 1 else 0.0,
        score_map=each(np.eye(k + 1)),
        information=1 / each(noise_variance),
    )


def _converge(
    fit: Approximation,
    cells: Table,
    populations: np.ndarray,
    sizes: np.ndarray,
    mapper: Mapper,
    runtime: Runtime,
    stage: str,
) -> None:
    k = fit.weights.shape[1]
    current = list(map(variational_rows.columns, fit.loadings, fit.noise_variance, fit.covariance))
    rows = make_blocks(
        cells, populations, lambda block, group: variational_rows.infer(block, current[group], 2), mapper
    )
    fit.score_map = np.stack([np.eye(k + 1)] * len(sizes))
    squares = np.stack([total for (total,) in rows.run(_squares, [None] * len(sizes))])
    last, calm, n_cells = -np.inf, 0, len(populations) * cells.n_columns
    for done in range(MAX_PASSES):
        runtime.report(stage, done, MAX_PASSES)
        sums = rows.run(variational_rows.fit_rows, list(zip(current, fit.score_map, strict=True)))
        curvature, shift, scatter, bound = (np.stack(part) for part in zip(*sums, strict=True))
        if not np.isfinite(bound).all():
            raise FloatingPointError("The factor fit diverged. Look for extreme values in the continuous columns.")
        curvature, scatter = packed.unpack(curvature), packed.unpack(scatter)
        fit.information = curvature[:, :, -1, -1] / scatter[:, -1:, -1]
        _update_loadings(fit, curvature, shift)
        _update_noise(fit, curvature, shift, squares)
        _whiten(fit, scatter)
        dropped = done >= 4 and _drop_factors(fit, sizes)
        current = list(map(variational_rows.columns, fit.loadings, fit.noise_variance, fit.covariance))
        calm = 0 if dropped or abs(bound.sum() - last) > _TOLERANCE * n_cells else calm + 1
        last = bound.sum()
        fit.settled = calm >= 3 and done >= 4
        if fit.settled:
            break
    runtime.report(stage, MAX_PASSES, MAX_PASSES)


def _squares(block: Block, state: Any, *_: Any) -> tuple[Any, tuple[np.ndarray]]:
    return state, (np.nansum(np.square(block.numbers, dtype=float), axis=(0, 2)),)


def joint_loadings(
    curvature: np.ndarray, shift: np.ndarray, local_precision: np.ndarray, similarity: float
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The Gaussian over all populations' standard loadings, one column at a time.

    Populations are independent given the loadings that they share, so the cost is linear in their number. Returns
    means, each population's covariance, and each loading's covariance with its own sum over the populations.
    """
    n_populations, p, width = shift.shape
    k = width - 1
    own = np.column_stack([local_precision / (1 - similarity), np.full(p, _PRIOR.intercept_precision)])
    given_shared = packed.inverse(curvature + own[:, :, None] * np.eye(width))
    link = np.sqrt(similarity) * own[:, :k]
    gain = given_shared[..., :k] * link[:, None, :]
    shared_precision = (local_precision + n_populations * similarity * own[:, :k])[:, :, None] * np.eye(k)
    spread = gain @ packed.inverse(shared_precision - link[:, :, None] * gain[:, :, :k].sum(axis=0))
    shared_shift = (shift[..., None, :] @ gain).sum(axis=0).mT
    mean = (given_shared @ shift[..., None] + spread @ shared_shift)[..., 0]
    with_sum = np.diagonal(given_shared, axis1=2, axis2=3) + (spread * gain.sum(axis=0)).sum(axis=3)
    return mean, given_shared + spread @ gain.mT, with_sum


def _update_loadings(fit: Approximation, curvature: np.ndarray, shift: np.ndarray) -> None:
    """The loadings, then the prior that they imply: weights, similarity and local precisions."""
    n_populations, p, _ = shift.shape
    roots = np.column_stack([np.sqrt(fit.weights), np.ones(n_populations)])[:, None, :]
    outer = roots[..., None] * roots[..., None, :]
    mean, covariance, with_sum = joint_loadings(curvature * outer, shift * roots, fit.local_precision, fit.similarity)
    # Undamped, the variance and curvature of a flag that a population never shows chase each other for ever.
    fit.loadings, fit.covariance = mean * roots, (fit.covariance + covariance * outer) / 2

    squares = (mean**2 + np.diagonal(covariance, axis1=2, axis2=3))[..., :-1]
    by_sum = (mean * mean.sum(axis=0) + with_sum)[..., :-1]
    pull, variance = given_others(fit.similarity, n_populations)
    own = (fit.local_precision * squares).sum(axis=1) / variance
    agreement = pull * (fit.local_precision * (by_sum - squares)).sum(axis=1) / variance
    fit.weights = fit.weights * (2 * own / (agreement + np.sqrt(agreement**2 + 4 * own * p))) ** 2

    squares, squared_sum = squares.sum(axis=0), by_sum.sum(axis=0)
    if fit.similarity > 0 and squares.size:
        totals = (fit.local_precision * squares).sum(), (fit.local_precision * squared_sum).sum()
        terms = (*totals, squares.size, n_populations)
        fit.similarity = minimize_scalar(lambda value: -similarity_log_density(value, terms), bounds=(1e-3, 0.995)).x
    tau = _PRIOR.degrees_of_freedom
    fit.local_precision = (tau + n_populations) / (
        tau + quadratic_form(squares, squared_sum, fit.similarity, n_populations)
    )


def _update_noise(fit: Approximation, curvature: np.ndarray, shift: np.ndarray, squares: np.ndarray) -> None:
    numbers = np.s_[:, shift.shape[1] - squares.shape[1] :]
    mean, old = fit.loadings[numbers], fit.noise_variance[numbers]
    second = fit.covariance[numbers] + mean[..., None] * mean[..., None, :]
    # The sums carry the old noise precision.
    errors = squares + old * ((curvature[numbers] * second).sum(axis=(2, 3)) - 2 * (mean * shift[numbers]).sum(axis=2))
    counts = old * curvature[numbers][..., -1, -1]
    estimate = (_PRIOR.noise_rate + errors / 2) / (_PRIOR.noise_shape + counts / 2)
    fit.noise_variance[numbers] = np.maximum(estimate, _MIN_NOISE_VARIANCE)


def _change_basis(fit: Approximation, basis: np.ndarray) -> None:
    """Old scores = basis @ new scores, in each population."""
    fit.loadings = fit.loadings @ basis
    fit.covariance = basis.mT[:, None] @ fit.covariance @ basis[:, None]


def _whiten(fit: Approximation, scatter: np.ndarray) -> None:
    """Move the scores' mean and covariance into the loadings. Plain coordinate ascent gets there only slowly."""
    moments = scatter / scatter[:, -1:, -1:]
    mean = moments[:, :-1, -1:]
    variances, directions = np.linalg.eigh(moments[:, :-1, :-1] - mean * mean.mT)
    basis = np.stack([np.eye(scatter.shape[1])] * len(scatter))
    basis[:, :-1, :-1] = directions * np.sqrt(variances)[:, None, :] @ directions.mT
    basis[:, :-1, -1:] = mean
    _change_basis(fit, basis)
    fit.score_map = np.linalg.inv(basis)


def _weak_directions(
    fit: Approximation, sizes: np.ndarray, at_most: int, lenience: float
) -> tuple[np.ndarray, np.ndarray]:
    """A basis in which each weak direction is a factor of its own, and which (population, factor) those are."""
    basis, weak = np.stack([np.eye(fit.loadings.shape[2])] * len(sizes)), np.zeros(fit.weights.shape, bool)
    for population, size in enumerate(sizes):
        on, n_rows = np.flatnonzero(fit.weights[population] > 0), lenience * fit.effective_rows(population, size)
        rotation, off = unsupported_factors(
            fit.loadings[population][:, on], fit.information[population], n_rows, at_most
        )
        basis[population][np.ix_(on, on)], weak[population, on[off]] = rotation, True
    return basis, weak


def set_weak_factors_apart(fit: Approximation, sizes: np.ndarray) -> np.ndarray:
    """Rotate weak directions apart, but keep them. Returns which (population, factor) the data support."""
    basis, weak = _weak_directions(fit, sizes, fit.weights.shape[1], 1)
    supported = (fit.weights > 0) & ~weak
    fit.weights = (fit.weights[:, None] @ basis[:, :-1, :-1] ** 2)[:, 0]
    _change_basis(fit, basis)
    return supported


def _drop_factors(fit: Approximation, sizes: np.ndarray) -> bool:
    """Switch off what a population has no evidence for, and forget factors that are off everywhere."""
    basis, weak = _weak_directions(fit, sizes, 1, _LENIENCE if fit.keep_weak else 1)
    basis.mT[:, :-1][weak], fit.weights[weak] = 0, 0
    _change_basis(fit, basis)
    fit.score_map = basis.mT @ fit.score_map
    alive = (fit.weights > 0).any(axis=0)
    kept = np.append(alive, True)
    fit.loadings, fit.covariance = fit.loadings[..., kept], fit.covariance[..., kept, :][..., kept]
    fit.weights, fit.local_precision = fit.weights[:, alive], fit.local_precision[:, alive]
    fit.score_map = fit.score_map[:, kept]
    return bool(weak.any())
