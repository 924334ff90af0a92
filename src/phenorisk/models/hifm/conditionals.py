"""The Gibbs updates that see the rows only through their sums. Each changes its arrays in place.

Shapes: standard (population, k + intercept, column), local_precision (k, column), log_weights (population, k).
The prior puts many weights below float64's range, so they stay in logs, and loadings stay divided by their root.
"""

import math

import numpy as np
from numpy.random import Generator

from phenorisk.models.hifm.prior import Prior, given_others, quadratic_form, similarity_log_density
from phenorisk.numerics import packed
from phenorisk.numerics.compiled import kernel, scalar
from phenorisk.numerics.draws import slice_sample


@kernel
def conditional_prior(
    standard: np.ndarray, local_precision: np.ndarray, similarity: float, population: int, prior: Prior
) -> tuple[np.ndarray, np.ndarray]:
    """Mean and precision (k + intercept, column) of one population's standard loadings, given the others'."""
    n_populations, width, p = standard.shape
    pull, variance = given_others(similarity, n_populations)
    mean, precision = np.zeros((width, p)), np.full((width, p), prior.intercept_precision, np.float64)
    for h in range(width - 1):
        for j in range(p):
            precision[h, j] = local_precision[h, j] / variance
        for other in range(n_populations):
            if other != population:
                for j in range(p):
                    mean[h, j] += pull * standard[other, h, j]
    return mean, precision


@scalar
def root_weight(log_weights: np.ndarray, h: int) -> float:
    """What turns a standard loading into a loading; 1 for the intercept. Negligible ones become zero, not denormal."""
    if h == len(log_weights):
        return 1.0
    return np.exp(log_weights[h] / 2) if log_weights[h] > -200 else 0.0


@kernel
def scaled_loadings(standard: np.ndarray, log_weights: np.ndarray) -> np.ndarray:
    """One population's loadings (k + intercept, column)."""
    loadings = np.empty_like(standard)
    for h in range(len(standard)):
        root = root_weight(log_weights, h)
        for j in range(standard.shape[1]):
            loadings[h, j] = root * standard[h, j]
    return loadings


@kernel
def update_loadings(
    standard: np.ndarray,
    log_weights: np.ndarray,
    noise_variance: np.ndarray,
    prior_mean: np.ndarray,
    prior_precision: np.ndarray,
    scatter: np.ndarray,
    cross: np.ndarray,
    relaxation: float,
    noise: np.ndarray,
) -> None:
    """One population's loadings and intercept, column by column: a Bayesian regression of Z on G."""
    width, p = standard.shape
    precision, shift = np.empty((packed.at(width, 0), p)), np.empty((width, p))
    noise_precision = 1 / noise_variance
    for h in range(width):
        root = root_weight(log_weights, h)
        for other in range(h + 1):
            entry, value = packed.at(h, other), scatter[h, other] * root * root_weight(log_weights, other)
            for j in range(p):
                precision[entry, j] = value * noise_precision[j]
        for j in range(p):
            precision[packed.at(h, h), j] += prior_precision[h, j]
            shift[h, j] = root * cross[h, j] * noise_precision[j] + prior_precision[h, j] * prior_mean[h, j]
    packed.gaussian_update(precision, shift, noise, standard, relaxation)


def draw_local_precision(standard: np.ndarray, similarity: float, prior: Prior, rng: Generator) -> np.ndarray:
    """phi ~ Gamma((tau + L) / 2, (tau + v' R^-1 v) / 2). The paper prints this without the square."""
    factors, n_populations = standard[:, :-1], len(standard)
    form = quadratic_form((factors**2).sum(axis=0), factors.sum(axis=0) ** 2, similarity, n_populations)
    tau = prior.degrees_of_freedom
    return 2 * rng.standard_gamma((tau + n_populations) / 2, form.shape) / (tau + form)


@scalar
def _weight_log_density(change: float, terms: tuple) -> float:
    power, log_weight, squares, agreement = terms
    shrink = np.exp(-change / 2)
    return power * change - np.exp(log_weight + change) - squares * shrink**2 / 2 + agreement * shrink


@kernel
def update_weights(
    standard: np.ndarray,
    log_weights: np.ndarray,
    shapes: np.ndarray,
    prior_mean: np.ndarray,
    prior_precision: np.ndarray,
    rng: Generator,
) -> None:
    """One population's weights given its loadings: a generalised inverse Gaussian when nothing is shared."""
    p = standard.shape[1]
    for h in range(len(log_weights)):
        squares, agreement = 0.0, 0.0
        for j in range(p):
            squares += prior_precision[h, j] * standard[h, j] ** 2
            agreement += prior_precision[h, j] * standard[h, j] * prior_mean[h, j]
        terms = (shapes[h] - p / 2, log_weights[h], squares, agreement)
        change = slice_sample(_weight_log_density, terms, 0.0, 4 / np.sqrt(p), rng)
        log_weights[h] += change
        shrink = np.exp(-change / 2)
        for j in range(p):
            standard[h, j] *= shrink


@scalar
def _split(log_ratio: float, total: float) -> tuple[float, float]:
    return total / (1 + np.exp(-log_ratio)), total / (1 + np.exp(log_ratio))


@scalar
def _share_log_density(log_ratio: float, terms: tuple) -> float:
    total, first_logs, second_logs, power, scale, n_populations = terms
    first, second = _split(log_ratio, total)
    normaliser = n_populations * (math.lgamma(scale * first) + math.lgamma(scale * second))
    return power * (np.log(first) + np.log(second)) + scale * (first * first_logs + second * second_logs) - normaliser


@kernel
def update_shares(shares: np.ndarray, log_weights: np.ndarray, order: np.ndarray, prior: Prior, rng: Generator) -> None:
    """pi, a pair at a time at a fixed sum. The paper's Dirichlet proposal underflows and sticks at small shares."""
    power, scale = prior.concentration / len(shares), prior.population_concentration
    for pair in range(len(shares) - 1):
        a, b = order[pair], order[pair + 1]
        total = shares[a] + shares[b]
        terms = (total, log_weights[:, a].sum(), log_weights[:, b].sum(), power, scale, len(log_weights))
        log_ratio = slice_sample(_share_log_density, terms, np.log(shares[a] / shares[b]), 2.0, rng)
        shares[a], shares[b] = _split(log_ratio, total)


@kernel
def draw_similarity(standard: np.ndarray, local_precision: np.ndarray, similarity: float, rng: Generator) -> float:
    """rho, uniform a priori."""
    squares, squared_sum = 0.0, 0.0
    for h in range(len(local_precision)):
        for j in range(standard.shape[2]):
            total = 0.0
            for population in range(len(standard)):
                total += standard[population, h, j]
                squares += local_precision[h, j] * standard[population, h, j] ** 2
            squared_sum += local_precision[h, j] * total**2
    terms = (squares, squared_sum, local_precision.size, len(standard))
    return slice_sample(similarity_log_density, terms, similarity, 0.2, rng)
