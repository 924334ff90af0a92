"""Gibbs updates that hold under any Gaussian prior on the loadings, which are (k + intercept, column)."""

import numpy as np
from numpy.random import Generator

from phenorisk.numerics.compiled import kernel, scalar
from phenorisk.numerics.draws import slice_sample


@kernel
def squared_errors(loadings: np.ndarray, scatter: np.ndarray, cross: np.ndarray, squares: np.ndarray) -> np.ndarray:
    """Each column's residual sum of squares."""
    errors, fitted = squares.copy(), np.dot(scatter, loadings)
    for h in range(len(loadings)):
        for j in range(len(errors)):
            errors[j] += loadings[h, j] * (fitted[h, j] - 2 * cross[h, j])
    return np.maximum(errors, 0.0)


def draw_noise_variance(errors: np.ndarray, n_rows: float, shape: float, rate: float, rng: Generator) -> np.ndarray:
    """1 / variance ~ Gamma(shape + n / 2, rate + SSE / 2), for continuous columns."""
    return (rate + errors / 2) / rng.standard_gamma(shape + n_rows / 2, len(errors))


@scalar
def _stretch_log_density(log_stretch: float, terms: tuple) -> float:
    power, squares, agreement = terms
    stretch = np.exp(log_stretch)
    return power * log_stretch - squares * stretch**2 / 2 + agreement * stretch


@kernel
def stretch_latents(
    loadings: np.ndarray,
    errors: np.ndarray,
    n_rows: float,
    prior_mean: np.ndarray,
    precision: np.ndarray,
    rng: Generator,
) -> np.ndarray:
    """Scale a binary column's latent values and loadings together, which no flag can see. Returns the scales."""
    scales = np.empty(len(errors))
    for j in range(len(errors)):
        squares, agreement = errors[j], 0.0
        for h in range(len(loadings)):
            squares += precision[h, j] * loadings[h, j] ** 2
            agreement += precision[h, j] * loadings[h, j] * prior_mean[h, j]
        terms = (n_rows + len(loadings), squares, agreement)
        scales[j] = np.exp(slice_sample(_stretch_log_density, terms, 0.0, 3 / np.sqrt(terms[0]), rng))
        for h in range(len(loadings)):
            loadings[h, j] *= scales[j]
    return scales


@scalar
def add_score(scatter: np.ndarray, score_map: np.ndarray, h: int, other: int, amount: float) -> None:
    """Record score h += amount * score `other`."""
    for i in range(len(scatter)):
        scatter[h, i] += amount * scatter[other, i]
        score_map[h, i] += amount * score_map[other, i]
    for i in range(len(scatter)):
        scatter[i, h] += amount * scatter[i, other]


@scalar
def scale_log_density(log_scale: float, terms: tuple) -> float:
    """Of the move that multiplies a score, and shrinks its loadings or their prior to match."""
    power, squares, weight = terms
    return power * log_scale - squares * np.exp(2 * log_scale) / 2 - weight * np.exp(-2 * log_scale)
