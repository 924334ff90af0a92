"""Candidates for new factors: principal components of what the fit leaves unexplained."""

from itertools import pairwise

import numpy as np

from phenorisk.models.gfa import rows
from phenorisk.models.gfa.ascent import Approximation, Ascent
from phenorisk.models.latent.cells import BLOCK, TILE
from phenorisk.models.latent.start import principal_components, varimax

_AT_ONCE = (6, 20)
"""The larger batch is tried when the smaller one is all above noise."""
_POWER_STEPS = 3
_LENIENCY = 0.95
"""Noise reaches (1 + sqrt(columns / rows))^2, but so few power steps fall a little short of any variance."""


def propose(
    ascent: Ascent, fit: Approximation, room: int, by_view: bool, resample: bool, rng: np.random.Generator
) -> tuple[np.ndarray, np.ndarray]:
    """Loadings (new factor, column) of components that stand above noise, and the noise variances that they leave.

    `by_view` looks at each view alone, since a wide view's noise can hide a narrow view's factor. `resample` gives
    the rows random weights, so that a restart begins somewhere else.
    """
    order = np.argsort(ascent.views, kind="stable")
    errors = _residuals(ascent, fit, np.argsort(order))
    if resample:
        errors *= np.sqrt(rng.standard_exponential(ascent.n_rows, np.float32))
    # Scaled by the noise that the model expects, a complete fit's errors have no direction of variance above 1.
    errors *= np.sqrt(ascent.n_rows / (fit.noise_variance * fit.information + 1e-3)).astype(np.float32)[order, None]
    edges = np.r_[0, np.cumsum(np.bincount(ascent.views))] if by_view else np.array([0, len(order)])
    found, strengths = [], []
    for start, stop in pairwise(edges):
        edge = 1 + _LENIENCY * (
            (1 + np.sqrt((stop - start) / ascent.counts[order[start:stop]].max(initial=1))) ** 2 - 1
        )
        for size in _AT_ONCE if len(fit.worth) else _AT_ONCE[1:]:
            part, variances = principal_components(errors[start:stop].T, min(room, size), _POWER_STEPS, rng)
            if not (clear := variances > edge).all():
                break
        found.append(np.zeros((len(order), clear.sum())))
        found[-1][order[start:stop]] = part[:, clear]
        strengths.append(variances[clear] / edge)
    loadings = np.hstack(found)[:, np.argsort(-np.concatenate(strengths))[:room]]
    loadings = loadings @ varimax(loadings, 1e-3)
    left = np.maximum(1 - (loadings**2).sum(axis=1), 0.1)
    left[: ascent.n_flags] = 1
    return loadings.T * np.sqrt(fit.noise_variance), fit.noise_variance * left


def _residuals(ascent: Ascent, fit: Approximation, places: np.ndarray) -> np.ndarray:
    """(place, row)"""
    errors = np.empty((len(places), -(-ascent.n_rows // TILE) * TILE), np.float32)
    mean = np.where(np.abs(fit.mean) < 1e-7, 0, fit.mean).T.astype(np.float32, order="C")
    for index, (block, state) in enumerate(zip(ascent.rows.blocks, fit.states, strict=True)):
        rows.residuals(block, state.scores, mean, places, errors, index * BLOCK)
    return errors[:, : ascent.n_rows]
