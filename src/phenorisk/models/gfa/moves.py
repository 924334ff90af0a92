"""Moves that trade between scores and loadings and keep their product, so that the sampler mixes.

They work on the scores' scatter, and record in `score_map` what the next row step owes the stored scores. Loadings
and their precisions are (k + intercept, column), both zero where a factor is off.
"""

import numpy as np
from numpy.random import Generator

from phenorisk.models.latent.updates import add_score, scale_log_density
from phenorisk.numerics.compiled import kernel, scalar
from phenorisk.numerics.draws import slice_sample


@kernel
def shear(
    loadings: np.ndarray,
    precisions: np.ndarray,
    active: np.ndarray,
    scatter: np.ndarray,
    score_map: np.ndarray,
    rng: Generator,
) -> None:
    """Score h gains c times another, whose loadings lose c times h's. The other must be on wherever h is."""
    k = len(active)
    for h in range(k):
        for other in range(k + 1):
            if other == k or (other != h and not (active[h] & ~active[other]).any()):
                bend, pull = scatter[other, other], -scatter[h, other]
                for j in range(loadings.shape[1]):
                    bend += precisions[other, j] * loadings[h, j] ** 2
                    pull += precisions[other, j] * loadings[h, j] * loadings[other, j]
                amount = pull / bend + rng.standard_normal() / np.sqrt(bend)
                for j in range(loadings.shape[1]):
                    loadings[other, j] -= amount * loadings[h, j]
                add_score(scatter, score_map, h, other, amount)


@kernel
def rescale(
    loadings: np.ndarray, precisions: np.ndarray, scatter: np.ndarray, score_map: np.ndarray, rng: Generator
) -> None:
    """Score h is multiplied by g, and its loadings divided by g."""
    n_rows = scatter[-1, -1]
    for h in range(len(loadings) - 1):
        n_on = np.count_nonzero(precisions[h])
        terms = (n_rows - n_on, scatter[h, h], (precisions[h] * loadings[h] ** 2).sum() / 2)
        log_scale = slice_sample(scale_log_density, terms, 0.0, 3 / np.sqrt(n_rows + n_on), rng)
        loadings[h] *= np.exp(-log_scale)
        add_score(scatter, score_map, h, h, np.expm1(log_scale))


@scalar
def _angle_log_density(angle: float, terms: tuple) -> float:
    return terms[0] * np.cos(2 * angle) + terms[1] * np.sin(2 * angle)


@kernel
def rotate(
    loadings: np.ndarray, precisions: np.ndarray, active: np.ndarray, score_map: np.ndarray, rng: Generator
) -> None:
    """Turn each pair of factors that are on in the same views. It leaves the scatter out of date, so it comes last."""
    for h in range(len(active)):
        for other in range(h):
            if (active[h] == active[other]).all():
                along, across = 0.0, 0.0
                for j in range(loadings.shape[1]):
                    difference = precisions[other, j] - precisions[h, j]
                    along += difference * (loadings[h, j] ** 2 - loadings[other, j] ** 2) / 4
                    across += difference * loadings[h, j] * loadings[other, j] / 2
                width = 2 / np.sqrt(4 + np.hypot(along, across))
                angle = slice_sample(_angle_log_density, (along, across), 0.0, width, rng)
                cosine, sine = np.cos(angle), np.sin(angle)
                for matrix in (loadings, score_map):
                    for j in range(matrix.shape[1]):
                        first, second = matrix[h, j], matrix[other, j]
                        matrix[h, j] = cosine * first + sine * second
                        matrix[other, j] = cosine * second - sine * first
