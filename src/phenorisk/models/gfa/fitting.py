"""From a table to a posterior: the best of some variational restarts, and chains that start from it."""

from dataclasses import replace
from functools import partial

import numpy as np

from phenorisk.models.gfa.ascent import Ascent
from phenorisk.models.gfa.gibbs import Parameters, Sampler
from phenorisk.models.gfa.posterior import Posterior
from phenorisk.models.gfa.prior import column_runs, make_prior
from phenorisk.models.gfa.rows import DAMPING
from phenorisk.models.gfa.variational import Climb, search
from phenorisk.models.latent.alignment import correlations, match_factors
from phenorisk.models.latent.cells import BLOCK, Block, Cells, from_tiles
from phenorisk.models.latent.chains import RowStart, Schedule, run_chains
from phenorisk.models.latent.checkpoint import Checkpoint, fingerprint
from phenorisk.models.latent.sampled_rows import RowState, start_rows
from phenorisk.models.latent.variational_rows import independent_columns, infer
from phenorisk.numerics.cluster import prefers_copies, spread
from phenorisk.numerics.runtime import Mapper, Runtime

SAME_FACTOR = 0.8
"""Two fits hold the same factor if its scores correlate at least this well."""
_WARM_UP_ROWS = 20_000
"""The more rows, the slower factors turn into place. So a tall table starts from a fit to this many."""
_PLAIN_SWEEPS = 20


def approximate(
    cells: Cells, views: np.ndarray, max_factors: int, n_restarts: int, seed: int, mapper: Mapper, runtime: Runtime
) -> tuple[Posterior, np.ndarray]:
    """The restart with the highest bound, and its scores (row, factor) up to their signs."""
    n_rows, rngs = len(cells.flags), [np.random.default_rng([seed, restart]) for restart in range(n_restarts)]
    tall = n_rows > 2 * _WARM_UP_ROWS
    n_blocks = -(-(_WARM_UP_ROWS if tall else n_rows) // BLOCK)
    tables = (cells.take(np.sort(rng.choice(n_rows, _WARM_UP_ROWS, replace=False))) if tall else cells for rng in rngs)
    # A worker cannot report progress.
    first = partial(
        _first_search, views, max_factors, Runtime() if prefers_copies(mapper, n_restarts, n_blocks) else runtime
    )
    searches = spread(mapper, first, zip(range(n_restarts), tables, rngs, strict=True), n_restarts, n_blocks)
    ascent, fits, scores = Ascent(cells, views, mapper) if tall else None, [], []
    for restart, (posterior, own, rng) in enumerate(searches):
        if ascent:
            start = ascent.adopt(posterior.mean, posterior.variance, posterior.noise_variance)
            posterior, own = _outcome(ascent, search(ascent, start, max_factors, restart > 0, rng, runtime))
        fits.append(posterior)
        scores.append(own)
    chosen = int(np.argmax([posterior.bounds[-1] for posterior in fits]))
    best, own = fits[chosen], scores.pop(chosen)
    return (replace(best, recurrence=recurrence(own, scores)) if scores else best).tidied(), own[
        :, best.strongest_first()
    ]


def _first_search(
    views: np.ndarray, max_factors: int, runtime: Runtime, task: tuple[int, Cells, np.random.Generator], mapper: Mapper
) -> tuple[Posterior, np.ndarray, np.random.Generator]:
    restart, cells, rng = task
    ascent = Ascent(cells, views, mapper)
    return *_outcome(ascent, search(ascent, ascent.empty(), max_factors, restart > 0, rng, runtime)), rng


def _outcome(ascent: Ascent, climb: Climb) -> tuple[Posterior, np.ndarray]:
    fit = climb.fit
    scores = from_tiles(np.concatenate(fit.rows.each(lambda _, state: state.scores[:, :-1])), ascent.n_rows)
    parts = fit.mean, fit.variance, fit.noise_variance, fit.activity, np.full(len(fit.activity), np.nan)
    return Posterior(ascent.views, ascent.n_flags, *parts, np.array(climb.bounds), climb.settled), scores


def owners(scores: np.ndarray, patients: np.ndarray) -> np.ndarray:
    """(patient, factor): who carries most of a factor's squared scores. Its loadings then nearly copy their row."""
    found = np.zeros((patients.max() + 1, scores.shape[1]), bool)
    for factor, own in enumerate(scores.T):
        squares = np.bincount(patients, own**2)
        found[:, factor] = squares > squares.sum() / 2
    return found


def without_rows(cells: Cells, dropped: np.ndarray) -> Cells:
    """The other rows, moved to the means of all: an intercept less its column's mean would give the dropped away."""
    kept = cells.take(~dropped)
    for whole, part in zip(cells.numbers.T, kept.numbers.T, strict=True):
        part += np.nanmean(whole, dtype=float) - np.nanmean(part, dtype=float)
    return kept


def recurrence(scores: np.ndarray, restarts: list[np.ndarray]) -> np.ndarray:
    """The share of the restarts that hold each factor."""
    found = np.zeros(scores.shape[1])
    for others in restarts:
        factors, _, agreement = match_factors(correlations(scores, others))
        found[factors] += np.abs(agreement) >= SAME_FACTOR
    return found / len(restarts)


def sample_posterior(
    cells: Cells, guess: Posterior, schedule: Schedule, seed: int | None, mapper: Mapper, runtime: Runtime
) -> Posterior:
    """Sample with the guess's number of factors. With no seed, a resumed fit takes the one in its checkpoint."""
    sampler = Sampler(guess.views, column_runs(guess.views), make_prior(guess.activity.shape[1]))
    plain = replace(sampler, relaxation=0.0)
    draws = run_chains(
        cells,
        np.zeros(len(cells.flags), int),
        partial(_start_chain, guess),
        lambda rows, state, keys, index: (plain if index < _PLAIN_SWEEPS else sampler).sweep(rows, state, keys),
        lambda state: {"loadings": state.loadings, "noise_variance": state.noise_variance, "active": state.active},
        schedule,
        int(np.random.default_rng(seed).integers(2**63)),
        Checkpoint(runtime, fingerprint((schedule, seed), (*cells, guess.views, guess.mean))),
        mapper,
        runtime,
    )
    if not all(np.isfinite(values).all() for values in draws.values()):
        raise FloatingPointError("The sampler diverged. Look for extreme values in the continuous columns.")
    align(draws, guess)
    return replace(
        guess,
        mean=draws["loadings"].mean(axis=(0, 1), dtype=float),
        variance=draws["loadings"].var(axis=(0, 1), dtype=float),
        noise_variance=draws["noise_variance"].mean(axis=(0, 1), dtype=float),
        activity=draws["active"].mean(axis=(0, 1), dtype=float),
        draws=draws,
    )


def _start_chain(guess: Posterior, rng: np.random.Generator) -> tuple[RowStart, Parameters]:
    """The variational fit, with its switches rounded and its loadings scattered by twice their uncertainty."""
    active = guess.activity > 0.5
    loadings = guess.mean + 2 * np.sqrt(guess.variance) * rng.standard_normal(guess.mean.shape)
    loadings[:-1] *= active[:, guess.views]
    state = Parameters(loadings, guess.noise_variance.copy(), active, np.eye(len(loadings)), np.ones(guess.n_flags))
    columns = independent_columns(guess.mean, guess.variance, guess.noise_variance)

    def start(block: Block, _: int) -> RowState:
        return start_rows(block, infer(block, columns, 5, damping=DAMPING).first[:, :-1])

    return start, state


def align(draws: dict[str, np.ndarray], guess: Posterior) -> None:
    """Give each draw's factors, in place, the guess's order and signs. A rotation would spoil the switches."""
    target = guess.mean[:-1] / guess.noise_variance
    for draw in np.ndindex(draws["active"].shape[:2]):
        loadings, active = draws["loadings"][draw][:-1], draws["active"][draw]
        _, order, agreement = match_factors(target @ loadings.T)
        loadings[:], active[:] = loadings[order] * np.where(agreement < 0, -1, 1)[:, None], active[order]
