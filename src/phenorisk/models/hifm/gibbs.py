"""One sweep of the HIFM Gibbs sampler."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from phenorisk.models.hifm import conditionals, moves
from phenorisk.models.hifm.prior import Prior
from phenorisk.models.latent import updates
from phenorisk.models.latent.sampled_rows import RowSums, row_parameters, sample_rows
from phenorisk.numerics.runtime import SamplerRows


class Parameters(NamedTuple):
    """Everything in a chain's state but the rows. A sweep changes these arrays in place."""

    standard: np.ndarray
    """(population, k + intercept, column): loadings over the root of their weight, then the intercept."""
    log_weights: np.ndarray
    """(population, k)"""
    shares: np.ndarray
    """(k,): the paper's pi."""
    local_precision: np.ndarray
    """(k, column): the paper's phi."""
    noise_variance: np.ndarray
    """(population, column); 1 in binary columns."""
    similarity: np.ndarray
    """A scalar: the correlation of standard loadings across populations."""
    score_map: np.ndarray
    """(population, k + 1, k + 1): what the moves still owe the stored scores."""
    latent_scale: np.ndarray
    """(population, binary column): what they still owe the stored latent values."""

    def loadings(self, population: int) -> np.ndarray:
        """(k + intercept, column)"""
        return conditionals.scaled_loadings(self.standard[population], self.log_weights[population])


@dataclass(frozen=True, kw_only=True)
class Sampler:
    """With `relaxation=0` and `extra_moves=False`, this is the sampler of the paper's appendix."""

    share_loadings: bool
    laplace: bool = False
    relaxation: float = -0.98
    extra_moves: bool = True
    prior: Prior = Prior()  # noqa: RUF009  A named tuple is immutable.

    def sweep(self, rows: SamplerRows, state: Parameters, keys: np.ndarray) -> None:
        """Update everything once. `keys` has one key for each block, and a last one for the parameters."""
        inputs = [
            row_parameters(state.loadings(population), *rest, self.relaxation, self.laplace)
            for population, rest in enumerate(
                zip(state.noise_variance, state.score_map, state.latent_scale, strict=True)
            )
        ]
        sums = rows.run(sample_rows, inputs, keys[:-1])
        state.score_map[:], state.latent_scale[:] = np.eye(state.score_map.shape[1]), 1

        rng = np.random.Generator(np.random.SFC64(keys[-1]))
        for population, totals in enumerate(sums):
            self._update_population(state, population, totals, rng)
        similarity = float(state.similarity)
        state.local_precision[:] = conditionals.draw_local_precision(state.standard, similarity, self.prior, rng)
        conditionals.update_shares(state.shares, state.log_weights, rng.permutation(len(state.shares)), self.prior, rng)
        if self.share_loadings and len(sums) > 1:
            state.similarity[...] = conditionals.draw_similarity(state.standard, state.local_precision, similarity, rng)

    def _update_population(self, state: Parameters, population: int, sums: RowSums, rng: np.random.Generator) -> None:
        standard, log_weights = state.standard[population], state.log_weights[population]
        noise_variance, score_map = state.noise_variance[population], state.score_map[population]
        n_flags, n_rows = state.latent_scale.shape[1], sums.scatter[-1, -1]
        shapes = self.prior.population_concentration * state.shares
        mean, precision = conditionals.conditional_prior(
            state.standard, state.local_precision, float(state.similarity), population, self.prior
        )

        noise = rng.standard_normal(standard.shape)
        conditionals.update_loadings(
            standard, log_weights, noise_variance, mean, precision, sums.scatter, sums.cross, self.relaxation, noise
        )
        conditionals.update_weights(standard, log_weights, shapes, mean, precision, rng)
        if self.extra_moves:
            moves.refresh_weights(standard, log_weights, shapes, noise_variance, sums.scatter, sums.cross, rng)
        errors = updates.squared_errors(state.loadings(population), *sums)
        noise_variance[n_flags:] = updates.draw_noise_variance(
            errors[n_flags:], n_rows, self.prior.noise_shape, self.prior.noise_rate, rng
        )

        # These come last, because they leave the sums out of date.
        if self.extra_moves:
            state.latent_scale[population] = updates.stretch_latents(
                standard, errors[:n_flags], n_rows, mean, precision, rng
            )
            if not self.laplace:
                moves.shear_and_scale(standard, log_weights, shapes, mean, precision, sums.scatter, score_map, rng)
        if state.similarity > 0:
            moves.flip_signs(standard, mean, precision, score_map, rng)
