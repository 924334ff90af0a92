"""HIFM's chains: where they start, and how their draws are made comparable."""

from dataclasses import replace

import numpy as np

from phenorisk.models.hifm.gibbs import Parameters, Sampler
from phenorisk.models.hifm.variational import Approximation
from phenorisk.models.latent import variational_rows
from phenorisk.models.latent.cells import TILE, Block
from phenorisk.models.latent.chains import RowStart
from phenorisk.models.latent.evidence import unsupported_factors
from phenorisk.models.latent.sampled_rows import RowState, start_rows
from phenorisk.models.latent.start import nearest_rotation
from phenorisk.numerics.runtime import SamplerRows

_SPARE_WEIGHT = 1e-3
_PLAIN_SWEEPS = 20
"""Overrelaxation keeps a chain's distance from equilibrium for a long time, so plain sweeps go first."""


def start_chain(guess: Approximation, k: int, n_flags: int, rng: np.random.Generator) -> tuple[RowStart, Parameters]:
    """The variational fit, with spare factors added and its loadings scattered by twice their uncertainty."""
    n_populations, p, width = guess.loadings.shape
    found = np.append(np.arange(width - 1), k)
    weights = np.full((n_populations, k), _SPARE_WEIGHT)
    weights[:, : width - 1] = np.maximum(guess.weights, _SPARE_WEIGHT)
    roots = np.column_stack([np.sqrt(weights), np.ones(n_populations)])[:, :, None]
    standard = np.zeros((n_populations, k + 1, p))
    spread = np.sqrt(np.diagonal(guess.covariance, axis1=2, axis2=3))
    standard[:, found] = (guess.loadings + 2 * spread * rng.standard_normal(spread.shape)).mT / roots[:, found]
    standard += (standard == 0) * rng.standard_normal((k + 1, p))
    state = Parameters(
        standard=standard,
        log_weights=np.log(weights),
        shares=(weights.mean(axis=0) + 0.05) / (weights.mean(axis=0) + 0.05).sum(),
        local_precision=np.ones((k, p)),
        noise_variance=guess.noise_variance.copy(),
        similarity=np.array(guess.similarity),
        score_map=np.stack([np.eye(k + 1)] * n_populations),
        latent_scale=np.ones((n_populations, n_flags)),
    )
    columns = list(map(variational_rows.columns, guess.loadings, guess.noise_variance))

    def start(block: Block, population: int) -> RowState:
        scores = np.zeros((len(block.real), k, TILE), np.float32)
        scores[:, : width - 1] = variational_rows.infer(block, columns[population], 3).first[:, :-1]
        return start_rows(block, scores)

    return start, state


def sweep(sampler: Sampler, rows: SamplerRows, state: Parameters, keys: np.ndarray, index: int) -> None:
    (replace(sampler, relaxation=0.0) if index < _PLAIN_SWEEPS else sampler).sweep(rows, state, keys)


def observe(state: Parameters) -> dict[str, np.ndarray]:
    """What is kept of a sweep. Loadings are (population, column, k + intercept)."""
    return {
        "loadings": np.stack([state.loadings(population).T for population in range(len(state.standard))]),
        "noise_variance": state.noise_variance,
        "weights": np.exp(state.log_weights),
        "similarity": state.similarity,
    }


def align(draws: dict[str, np.ndarray], guess: Approximation, sizes: np.ndarray) -> np.ndarray:
    """Rotate every draw, in place, towards a common mean. Returns which (population, factor) the data support.

    The variational fit is the first target, so a factor means the same in every chain and population.
    """
    active = np.ones(draws["weights"].shape[2:], bool)
    for population, information in enumerate(guess.information):
        loadings, weights = draws["loadings"][:, :, population, :, :-1], draws["weights"][:, :, population]
        target = loadings[0, -1].astype(float)
        on = np.flatnonzero(guess.weights[population] > 0)
        target[:, on] = guess.loadings[population][:, on]
        for _ in range(3):
            weighted = (information[:, None] * target).astype(np.float32)
            rotations = nearest_rotation(loadings.mT @ weighted)
            target = np.mean([(chain @ turn).mean(axis=0) for chain, turn in zip(loadings, rotations, strict=True)], 0)
        borrowed = guess.effective_rows(population, sizes[population])
        last_turn, off = unsupported_factors(target, information, borrowed, target.shape[1])
        rotations = rotations @ last_turn.astype(np.float32)
        loadings[...] = loadings @ rotations
        weights[...] = (weights[..., None, :] @ rotations**2)[..., 0, :]
        active[population, off] = False
    return active
