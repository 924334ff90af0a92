"""HIFM's factor stage, from either engine: fitting it, and reading new rows through it."""

from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from typing import Self

import numpy as np
from scipy.special import ndtr, ndtri

from phenorisk.errors import SMALL_COUNT
from phenorisk.models.hifm import sampling
from phenorisk.models.hifm.gibbs import Sampler
from phenorisk.models.hifm.variational import fit_variational, set_weak_factors_apart
from phenorisk.models.latent import variational_rows
from phenorisk.models.latent.cells import Block, Cells, from_tiles, make_block
from phenorisk.models.latent.chains import Schedule, run_chains
from phenorisk.models.latent.checkpoint import Checkpoint, fingerprint
from phenorisk.models.latent.stored import Table
from phenorisk.numerics import packed
from phenorisk.numerics.runtime import Mapper, Runtime

_SCORING_STEPS = 5
_JOINT_STEPS, _DAMPING = 30, 0.4
"""In the joint model a category's levels have very large loadings, and plain steps overshoot."""
_STEPS_PER_DRAW = 3
"""Enough, because each draw starts from the scores under the posterior mean."""
_PREDICTIVE_DRAWS = 200
_RARE_INTERCEPT_VARIANCE = 1 / 8
"""About that of a flag that one patient has."""


@dataclass(frozen=True)
class FactorStage:
    """Posterior means, and either the sampler's aligned draws or the variational covariances."""

    loadings: np.ndarray
    """(population, column, k + intercept); binary columns first."""
    noise_variance: np.ndarray
    weights: np.ndarray
    active: np.ndarray
    similarity: float
    n_flags: int
    laplace: bool = False
    settled: bool = True
    covariance: np.ndarray | None = None
    """(population, column, packed triangle)"""
    draws: dict[str, np.ndarray] = field(default_factory=dict)

    @cached_property
    def columns(self) -> list[variational_rows.Columns]:
        return list(map(variational_rows.columns, self.loadings, self.noise_variance))

    def sample(self, population: int) -> tuple[np.ndarray, np.ndarray]:
        """Loadings and noise variances (draw, column, ...): always the same draws, for results that repeat."""
        if self.covariance is None:
            loadings, noise = (self.draws[name][:, :, population] for name in ("loadings", "noise_variance"))
            total = noise.shape[0] * noise.shape[1]
            chosen = np.unravel_index(
                np.linspace(0, total - 1, min(total, _PREDICTIVE_DRAWS), dtype=int), noise.shape[:2]
            )
            return loadings[chosen].astype(float), noise[chosen].astype(float)
        variances, directions = np.linalg.eigh(packed.unpack(self.covariance[population]).astype(float))
        root = directions * np.sqrt(np.maximum(variances, 0))[:, None, :] @ directions.mT
        # RandomState's stream is frozen, so a saved model gives the same intervals under any later NumPy.
        noise = np.random.RandomState(0).standard_normal((*root.shape[:2], _PREDICTIVE_DRAWS // 2))
        errors = np.moveaxis(root @ noise, 2, 0)
        loadings = self.loadings[population] + np.concatenate([errors, -errors])
        return loadings, np.tile(self.noise_variance[population], (len(loadings), 1))

    def read(self, cells: Cells, population: int, wanted: np.ndarray) -> tuple[np.ndarray, ...]:
        """Under the posterior mean: each row's factor scores, and the wanted columns' means and (latent) variances."""
        beliefs = variational_rows.infer(
            make_block(cells), self.columns[population], _SCORING_STEPS, laplace=self.laplace
        )
        mean, variance = self._expected(beliefs, self.columns[population], wanted)
        variance += self.noise_variance[population, wanted, None]
        return tuple(from_tiles(values, len(cells.flags)) for values in (beliefs.first[:, :-1], mean, variance))

    def predictive_draws(self, cells: Cells, population: int, wanted: np.ndarray) -> np.ndarray:
        """(draw, row, wanted column): the probability of a flag or the mean of a number, given the observed cells."""
        block = make_block(cells)
        start, results = self._joint_beliefs(block, population), []
        for columns in map(variational_rows.columns, *self.sample(population)):
            beliefs = variational_rows.infer(block, columns, _STEPS_PER_DRAW, start, self.laplace, _DAMPING)
            results.append(from_tiles(self._expected(beliefs, columns, wanted)[0], len(cells.flags)))
        return np.stack(results)

    def joint_scores(self, cells: Cells, population: int) -> np.ndarray:
        return from_tiles(self._joint_beliefs(make_block(cells), population).first[:, :-1], len(cells.flags))

    def _joint_beliefs(self, block: Block, population: int) -> variational_rows.Beliefs:
        return variational_rows.infer(block, self.columns[population], _JOINT_STEPS, None, self.laplace, _DAMPING)

    def _expected(
        self, beliefs: variational_rows.Beliefs, columns: variational_rows.Columns, wanted: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        mean, variance = variational_rows.linear_predictors(beliefs, columns, wanted)
        return np.where(
            (wanted < self.n_flags)[:, None], ndtr(mean / np.sqrt(1 + variance), dtype=float), mean
        ), variance

    def variance_explained(self) -> np.ndarray:
        """(population, k): the mean over columns of the share of (latent) variance that a factor carries."""
        squares = self.loadings[..., :-1] ** 2
        return (squares / (squares.sum(axis=2) + self.noise_variance)[..., None]).mean(axis=1)

    def without_small_counts(self, sizes: np.ndarray) -> Self:
        """Where a population of that size has 1 to 10 rows with a flag, or without, the flag's intercept says five.

        Its uncertainty would tell the count too, so that is widened to a power of four. Draws are left as they are.
        """
        if self.covariance is None:
            return self
        loadings, covariance = self.loadings.copy(), self.covariance.copy()
        flags, sizes = loadings[:, : self.n_flags], sizes[:, None]
        spread = np.sqrt(1 + (flags[..., :-1] ** 2).sum(axis=2))
        counts = sizes * ndtr(-np.abs(flags[..., -1]) / spread)
        few = (counts > 0.5) & (counts < SMALL_COUNT + 0.5)
        flags[few, -1] = np.copysign(spread * ndtri(SMALL_COUNT / 2 / sizes), flags[..., -1])[few]
        variances = np.diagonal(packed.unpack(covariance[:, : self.n_flags][few]), axis1=1, axis2=2)
        widened = 4 ** np.ceil(np.log2(variances.clip(min=1e-12)) / 2)
        widened[:, -1] = _RARE_INTERCEPT_VARIANCE
        covariance[:, : self.n_flags][few] = packed.pack(widened[..., None] * np.eye(loadings.shape[2]))
        return replace(self, loadings=loadings, covariance=covariance)

    def tidied(self) -> Self:
        """The same fit with the strongest factor first, and each factor's largest loading positive."""
        k = self.weights.shape[1]
        order = np.argsort(-self.variance_explained().sum(axis=0) - self.active.any(axis=0), kind="stable")
        signs = np.where((self.loadings[..., order] ** 3).sum(axis=(0, 1)) < 0, -1, 1)
        turn = (np.eye(k + 1)[:, np.append(order, k)] * np.append(signs, 1)).astype(np.float32)
        changed = {"loadings": self.loadings @ turn, "weights": self.weights[:, order], "active": self.active[:, order]}
        if self.covariance is not None:
            changed["covariance"] = packed.pack(turn.T @ packed.unpack(self.covariance) @ turn)
        for name, values in self.draws.items():
            values[...] = values @ turn if name == "loadings" else values[..., order] if name == "weights" else values
        return replace(self, **changed)


def approximate(
    cells: Table,
    populations: np.ndarray,
    k: int,
    share: bool,
    seed: int,
    mapper: Mapper,
    runtime: Runtime,
    keep_weak: bool,
) -> FactorStage:
    fit = fit_variational(cells, populations, k, share, seed, mapper, runtime, keep_weak)
    active = set_weak_factors_apart(fit, np.bincount(populations)) if keep_weak else fit.weights > 0
    return FactorStage(
        loadings=fit.loadings,
        noise_variance=fit.noise_variance,
        weights=fit.weights,
        active=active,
        similarity=float(fit.similarity),
        n_flags=cells.n_flags,
        settled=fit.settled,
        covariance=packed.pack(fit.covariance).astype(np.float32),
    ).tidied()


def sample_posterior(
    cells: Table,
    populations: np.ndarray,
    k: int,
    sampler: Sampler,
    schedule: Schedule,
    seed: int | None,
    mapper: Mapper,
    runtime: Runtime,
) -> FactorStage:
    """With no seed, a resumed fit takes the one in its checkpoint."""
    checkpoint = Checkpoint(runtime, fingerprint((k, sampler, schedule, seed), (*cells.identity, populations)))
    guess = fit_variational(cells, populations, k, sampler.share_loadings, seed or 0, mapper, runtime)
    draws = run_chains(
        cells,
        populations,
        partial(sampling.start_chain, guess, k, cells.n_flags),
        partial(sampling.sweep, sampler),
        sampling.observe,
        schedule,
        int(np.random.default_rng(seed).integers(2**63)),
        checkpoint,
        mapper,
        runtime,
    )
    if not all(np.isfinite(values).all() for values in draws.values()):
        raise FloatingPointError("The sampler diverged. Look for extreme values in the continuous columns.")
    active = sampling.align(draws, guess, np.bincount(populations))
    means = {name: values.mean(axis=(0, 1), dtype=float) for name, values in draws.items()}
    return FactorStage(
        loadings=means["loadings"],
        noise_variance=means["noise_variance"],
        weights=means["weights"],
        active=active,
        similarity=float(means["similarity"]),
        n_flags=cells.n_flags,
        laplace=sampler.laplace,
        draws=draws,
    ).tidied()
