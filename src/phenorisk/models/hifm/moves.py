"""Extra moves that leave the posterior as it is and make the sampler mix. Each works on one population.

A move that changes the scores or latent values does not visit the rows. It records the change in `score_map`, or
returns it, and the next row step applies it.
"""

import numpy as np
from numpy.random import Generator

from phenorisk.models.hifm.conditionals import root_weight
from phenorisk.models.latent.updates import add_score, scale_log_density
from phenorisk.numerics.compiled import kernel
from phenorisk.numerics.draws import slice_sample

_NEGLIGIBLE_LOG_WEIGHT = -20.0


@kernel
def refresh_weights(
    standard: np.ndarray,
    log_weights: np.ndarray,
    shapes: np.ndarray,
    noise_variance: np.ndarray,
    scatter: np.ndarray,
    cross: np.ndarray,
    rng: Generator,
) -> None:
    """Propose each weight from its prior with the standard loadings fixed, which frees the spare factors' weights."""
    width, p = standard.shape
    weighted = np.empty_like(standard)
    for h in range(width):
        for j in range(p):
            weighted[h, j] = standard[h, j] / noise_variance[j]
    overlap = np.dot(weighted, standard.T)
    for h in range(width - 1):
        slope = np.dot(weighted[h], cross[h])
        for other in range(width):
            if other != h:
                slope -= overlap[h, other] * scatter[h, other] * root_weight(log_weights, other)
        old_log, old = log_weights[h], root_weight(log_weights, h)
        log_weights[h] = np.log(rng.standard_gamma(shapes[h] + 1)) - rng.standard_exponential() / shapes[h]
        new = root_weight(log_weights, h)
        if (new - old) * (slope - (new + old) * overlap[h, h] * scatter[h, h] / 2) < -rng.standard_exponential():
            log_weights[h] = old_log


@kernel
def shear_and_scale(
    standard: np.ndarray,
    log_weights: np.ndarray,
    shapes: np.ndarray,
    prior_mean: np.ndarray,
    precision: np.ndarray,
    scatter: np.ndarray,
    score_map: np.ndarray,
    rng: Generator,
) -> None:
    """Trade between Gaussian scores and loadings, keeping their product.

    Shear: score h gains c times another score, whose loadings lose c times h's. With the constant as the other,
    that is a shift. Scale: score h is multiplied by g, and its weight divided by g^2.
    """
    width, p = standard.shape
    for h in range(width - 1):
        for other in range(width):
            if other == h or (other < width - 1 and log_weights[other] < _NEGLIGIBLE_LOG_WEIGHT):
                continue
            ratio = root_weight(log_weights, h) / root_weight(log_weights, other)
            squares, agreement = 0.0, 0.0
            for j in range(p):
                squares += precision[other, j] * standard[h, j] ** 2
                agreement += precision[other, j] * standard[h, j] * (standard[other, j] - prior_mean[other, j])
            bend = scatter[other, other] + ratio**2 * squares
            amount = (ratio * agreement - scatter[h, other]) / bend + rng.standard_normal() / np.sqrt(bend)
            for j in range(p):
                standard[other, j] -= amount * ratio * standard[h, j]
            add_score(scatter, score_map, h, other, amount)
        n_rows = scatter[width - 1, width - 1]
        terms = (n_rows - 2 * shapes[h], scatter[h, h], np.exp(log_weights[h]))
        log_scale = slice_sample(scale_log_density, terms, 0.0, 3 / np.sqrt(n_rows), rng)
        log_weights[h] -= 2 * log_scale
        add_score(scatter, score_map, h, h, np.expm1(log_scale))


def flip_signs(
    standard: np.ndarray, prior_mean: np.ndarray, precision: np.ndarray, score_map: np.ndarray, rng: Generator
) -> None:
    """Flip a factor's loadings and scores together, towards or away from the other populations'."""
    log_odds = -2 * (precision * standard * prior_mean)[:-1].sum(axis=1)
    flipped = np.flatnonzero(rng.logistic(size=len(log_odds)) < log_odds)
    standard[flipped] *= -1
    score_map[flipped] *= -1
