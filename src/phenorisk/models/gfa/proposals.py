"""Candidates for new factors: principal components of what the fit leaves unexplained."""

from functools import partial
from itertools import pairwise

import numpy as np

from phenorisk.models.gfa import rows
from phenorisk.models.gfa.ascent import Approximation, Ascent
from phenorisk.models.latent.cells import BLOCK, Block
from phenorisk.models.latent.start import Product, principal_components, varimax
from phenorisk.numerics.runtime import Rows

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
    weights = rng.standard_exponential((ascent.n_rows,), np.float32) if resample else None
    errors = _residuals(ascent, fit, order, weights)
    edges = np.r_[0, np.cumsum(np.bincount(ascent.views))] if by_view else np.array([0, len(order)])
    found, strengths = [], []
    for start, stop in pairwise(edges):
        edge = 1 + _LENIENCY * (
            (1 + np.sqrt((stop - start) / ascent.counts[order[start:stop]].max(initial=1))) ** 2 - 1
        )
        for size in _AT_ONCE if len(fit.worth) else _AT_ONCE[1:]:
            total, shape = partial(_total, errors, slice(start, stop)), (ascent.n_rows, stop - start)
            part, variances = principal_components(total, shape, min(room, size), _POWER_STEPS, rng)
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


def _residuals(ascent: Ascent, fit: Approximation, order: np.ndarray, weights: np.ndarray | None) -> Rows:
    """Blocks whose states are their errors, as (column in that order, row)."""
    mean = np.where(np.abs(fit.mean) < 1e-7, 0, fit.mean).T.astype(np.float32, order="C")
    # Scaled by the noise that the model expects, a complete fit's errors have no direction of variance above 1.
    scales = np.sqrt(ascent.n_rows / (fit.noise_variance * fit.information + 1e-3)).astype(np.float32)[order, None]
    errors = fit.rows.fork()
    errors.run(_to_errors, [(mean, np.argsort(order), scales, weights)], np.arange(0, ascent.n_rows, BLOCK))
    return errors


def _to_errors(block: Block, state: rows.RowState, parameters: tuple, top: np.uint64) -> tuple[np.ndarray, tuple]:
    mean, places, scales, weights = parameters
    errors = rows.residuals(block, state.scores, mean, places)[:, : int(block.real.sum())]
    if weights is not None:
        errors *= np.sqrt(weights[top : top + BLOCK])
    errors *= scales
    return errors, ()


def _total(errors: Rows, columns: slice, product: Product, basis: np.ndarray) -> np.ndarray:
    return errors.run(lambda _, own, basis, key: (own, (product(own[columns].T, basis),)), [basis])[0][0]
