"""One sweep of the GFA Gibbs sampler."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from numpy.random import Generator

from phenorisk.models.gfa import moves, switches
from phenorisk.models.gfa.prior import Prior
from phenorisk.models.latent.sampled_rows import RowSums, row_parameters, sample_rows
from phenorisk.models.latent.updates import draw_noise_variance, squared_errors, stretch_latents
from phenorisk.numerics.compiled import kernel
from phenorisk.numerics.runtime import SamplerRows


class Parameters(NamedTuple):
    """Everything in a chain's state but the rows. A sweep changes these arrays in place.

    Shares, scales and precisions are summed out when a factor is drawn, so none is carried between sweeps.
    """

    loadings: np.ndarray
    """(k + intercept, column)"""
    noise_variance: np.ndarray
    """(column,); 1 in binary columns."""
    active: np.ndarray
    """(k, view): the switches."""
    score_map: np.ndarray
    """(k + 1, k + 1): what the moves still owe the stored scores."""
    latent_scale: np.ndarray
    """(binary column,): what they still owe the stored latent values."""


@dataclass(frozen=True)
class Sampler:
    views: np.ndarray
    """Each column's view."""
    runs: np.ndarray
    prior: Prior
    relaxation: float = -0.9
    extra_moves: bool = True

    def sweep(self, rows: SamplerRows, state: Parameters, keys: np.ndarray) -> None:
        """Update everything once. `keys` has one key for each block, and a last one for the parameters."""
        loadings, noise_variance, active, score_map, latent_scale = state
        inputs = row_parameters(loadings, noise_variance, score_map, latent_scale, self.relaxation, False)
        (sums,) = rows.run(sample_rows, [inputs], keys[:-1])
        score_map[:], latent_scale[:] = np.eye(len(score_map)), 1

        rng, n_flags, n_rows = np.random.Generator(np.random.SFC64(keys[-1])), len(latent_scale), sums.scatter[-1, -1]
        precisions = update_loadings(loadings, active, noise_variance, sums, self.runs, self.prior, rng)
        errors = squared_errors(loadings, *sums)
        noise_variance[n_flags:] = draw_noise_variance(
            errors[n_flags:], n_rows, self.prior.noise_shape, self.prior.noise_rate, rng
        )
        if not self.extra_moves:
            return
        for view in np.unique(self.views[:n_flags]):
            flags = np.flatnonzero(self.views[:n_flags] == view)
            on = np.ix_(np.append(active[:, view], True), flags)
            part = loadings[on]
            latent_scale[flags] = stretch_latents(part, errors[flags], n_rows, 0 * part, precisions[on], rng)
            loadings[on] = part
        moves.shear(loadings, precisions, active, sums.scatter, score_map, rng)
        moves.rescale(loadings, precisions, sums.scatter, score_map, rng)
        moves.rotate(loadings, precisions, active, score_map, rng)


@kernel
def update_loadings(
    loadings: np.ndarray,
    active: np.ndarray,
    noise_variance: np.ndarray,
    sums: RowSums,
    runs: np.ndarray,
    prior: Prior,
    rng: Generator,
) -> np.ndarray:
    """Each factor's block, then the intercepts. Returns the precisions that were drawn on the way."""
    precisions = np.full(loadings.shape, prior.intercept_precision)
    for h in range(len(loadings)):
        loadings[h] = 0
        curvature = sums.scatter[h, h] / noise_variance
        slope = (sums.cross[h] - np.dot(sums.scatter[h], loadings)) / noise_variance
        if h < len(active):
            evidence = switches.weigh(curvature, slope, runs, prior)
            active[h] = switches.draw(evidence, curvature, slope, runs, prior, loadings[h], precisions[h], rng)
        else:
            variance = 1 / (curvature + prior.intercept_precision)
            loadings[h] = slope * variance + np.sqrt(variance) * rng.standard_normal(len(slope))
    return precisions
