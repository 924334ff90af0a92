"""Geweke's (2004) joint-distribution test.

Alternating a sweep with a fresh draw of the data must leave the prior as the parameters' distribution. The prior is
drawn here independently, straight from the model's definition.
"""

import numpy as np
import pytest

from phenorisk.models.hifm import conditionals
from phenorisk.models.hifm.gibbs import Parameters, Sampler
from phenorisk.models.hifm.prior import Prior
from phenorisk.models.latent import updates
from phenorisk.models.latent.cells import TILE, Cells, make_blocks
from phenorisk.models.latent.sampled_rows import start_rows
from phenorisk.numerics.runtime import keys

ROWS, FLAGS, COLUMNS, K = 3, 2, 4, 3
# Tighter than the default, so that even the plain sampler visits its tails in a short run.
PRIOR = Prior(
    concentration=9.0,
    population_concentration=3.0,
    degrees_of_freedom=6.0,
    noise_shape=4.0,
    noise_rate=3.0,
    intercept_precision=2.0,
)
GAPS = np.zeros((COLUMNS, ROWS), bool)
GAPS[[0, 3], [1, 2]] = True
LIMIT = 4.2  # Standard errors; each run checks about 40 statistics.

PLAIN = Sampler(share_loadings=False, relaxation=0.0, extra_moves=False, prior=PRIOR)
EVERY_MOVE = Sampler(share_loadings=True, prior=PRIOR)


def draw_prior(sampler, n_populations, n, rng):
    shares = rng.dirichlet(np.full(K, PRIOR.concentration / K), n)
    shapes = np.repeat(PRIOR.population_concentration * shares[:, None], n_populations, axis=1)
    log_weights = np.log(rng.gamma(shapes + 1)) + np.log(rng.random(shapes.shape)) / shapes
    local = rng.gamma(PRIOR.degrees_of_freedom / 2, 2 / PRIOR.degrees_of_freedom, (n, K, COLUMNS))
    similarity = rng.random(n) * sampler.share_loadings
    rho = similarity[:, None, None, None]
    shared, own = rng.standard_normal((n, 1, K, COLUMNS)), rng.standard_normal((n, n_populations, K, COLUMNS))
    standard = (np.sqrt(rho) * shared + np.sqrt(1 - rho) * own) / np.sqrt(local[:, None])
    intercepts = rng.normal(0, PRIOR.intercept_precision**-0.5, (n, n_populations, 1, COLUMNS))
    noise = 1 / rng.gamma(PRIOR.noise_shape, 1 / PRIOR.noise_rate, (n, n_populations, COLUMNS))
    noise[..., :FLAGS] = 1
    size = (n, n_populations, K, ROWS)
    scores = rng.laplace(0, 0.5**0.5, size) if sampler.laplace else rng.standard_normal(size)
    return np.concatenate([standard, intercepts], axis=2), log_weights, shares, local, noise, similarity, scores


def statistics(standard, log_weights, shares, local, noise, similarity, scores):
    """Bounded or light-tailed functions of every kind of parameter, and of pairs that a wrong update would decouple."""
    loadings = standard[:, :, :-1] * np.exp(log_weights / 2)[..., None]
    fitted = loadings.mT @ scores
    values = {
        "share squared": shares**2,
        "log share": np.log(shares),
        "weight": np.tanh(np.exp(log_weights)),
        "small weight": log_weights < -6,
        "weight by share": np.tanh(np.exp(log_weights)) * shares[:, None],
        "two weights": np.tanh(np.exp(log_weights[:, 0] + log_weights[:, -1])),
        "log phi": np.log(local),
        "phi by loading": local[:, None] * standard[:, :, :-1] ** 2,
        "noise": 1 / noise[..., FLAGS:],
        "noise squared": np.log(noise[..., FLAGS:]) ** 2,
        "score": np.tanh(scores),
        "score size": np.abs(scores),
        "score squared": scores**2,
        "two scores": np.tanh(scores[:, :, 0] * scores[:, :, 1]) ** 2,
        "mean score": scores.mean(axis=3) ** 2,
        "score by weight": np.abs(scores) * np.tanh(np.exp(log_weights))[..., None],
    }
    for name, part in {"flag": np.s_[:FLAGS], "number": np.s_[FLAGS:]}.items():
        values[f"{name} intercept"] = standard[:, :, -1, part]
        values[f"{name} intercept squared"] = standard[:, :, -1, part] ** 2
        values[f"{name} loading"] = np.tanh(loadings[..., part])
        values[f"{name} loading size"] = np.tanh(loadings[..., part]) ** 2
        values[f"{name} standard size"] = np.abs(standard[:, :, :-1, part])
        values[f"{name} agreement"] = np.tanh(standard[:, 0, :-1, part] * standard[:, -1, :-1, part])
        values[f"{name} fit"] = np.tanh(fitted[:, :, part]) ** 2
        values[f"{name} fit by intercept"] = np.tanh(fitted[:, :, part] * standard[:, :, -1, part, None])
    if similarity.any():
        values |= {"similarity": similarity, "similarity squared": similarity**2}
    return {name: value.reshape(len(shares), -1).mean(axis=1) for name, value in values.items()}


def redraw_data(rows, state, rng):
    """New data given the parameters and scores, stored so that the moves' pending changes still apply."""
    all_scores = []
    for population, (block, row_state) in enumerate(zip(rows.blocks, rows.states, strict=True)):
        scores = state.score_map[population] @ row_state.scores[0, :, :ROWS]
        noise = rng.standard_normal((COLUMNS, ROWS)) * np.sqrt(state.noise_variance[population])[:, None]
        values = state.loadings(population).T @ scores + noise
        block.flags[0, :, :ROWS] = np.where(GAPS, -1, values > 0)[:FLAGS]
        block.numbers[0, :, :ROWS] = np.where(GAPS, np.nan, values)[FLAGS:]
        values[:FLAGS] /= state.latent_scale[population][:, None]
        row_state.latents[0, :, :ROWS] = values
        all_scores.append(scores[:-1])
    return np.array(all_scores)


def z_scores(sampler, n_populations, n_sweeps, rng):
    *first, scores = (np.array(values[0]) for values in draw_prior(sampler, n_populations, 1, rng))
    state = Parameters(*first, np.stack([np.eye(K + 1)] * n_populations), np.ones((n_populations, FLAGS)))
    n = n_populations * ROWS
    cells = Cells(np.zeros((n, FLAGS), np.int8), np.zeros((n, COLUMNS - FLAGS)))
    padded = np.pad(scores, [(0, 0), (0, 0), (0, TILE - ROWS)])
    rows = make_blocks(cells, np.arange(n) // ROWS, lambda block, group: start_rows(block, padded[[group]]), map)
    visited = []
    for sweep_keys in keys(int(rng.integers(2**32)), count=n_sweeps * (n_populations + 1)).reshape(n_sweeps, -1):
        scores = redraw_data(rows, state, rng)
        visited.append([*(values.copy() for values in state[:6]), scores])
        sampler.sweep(rows, state, sweep_keys)
    chain = statistics(*map(np.array, zip(*visited, strict=True)))
    truth = statistics(*draw_prior(sampler, n_populations, 50_000, rng))
    batches = {name: values.reshape(50, -1).mean(axis=1) for name, values in chain.items()}
    return {
        name: (means.mean() - truth[name].mean()) / np.sqrt(means.var(ddof=1) / 50 + truth[name].var() / 50_000)
        for name, means in batches.items()
    }


@pytest.mark.parametrize(
    ("sampler", "n_populations"),
    [
        pytest.param(PLAIN, 2, id="as published"),
        pytest.param(EVERY_MOVE, 3, id="shared loadings and every move"),
        pytest.param(Sampler(share_loadings=False, prior=PRIOR), 1, id="one population"),
        pytest.param(Sampler(share_loadings=True, laplace=True, prior=PRIOR), 2, id="Laplace scores"),
    ],
)
@pytest.mark.usefixtures("each_device")
def test_the_sampler_keeps_the_joint_distribution(sampler, n_populations, rng):
    scores = z_scores(sampler, n_populations, 12_000, rng)
    assert not {name: z for name, z in scores.items() if not abs(z) < LIMIT}


def test_it_catches_phi_without_the_square_as_the_paper_prints_it(monkeypatch, rng):
    def as_printed(standard, similarity, prior, rng):
        rate = (prior.degrees_of_freedom + np.abs(standard[:, :-1]).sum(axis=0)) / 2
        return rng.gamma((prior.degrees_of_freedom + len(standard)) / 2, 1 / rate)

    monkeypatch.setattr(conditionals, "draw_local_precision", as_printed)
    assert max(map(abs, z_scores(PLAIN, 2, 4000, rng).values())) > LIMIT


def test_it_catches_a_move_with_the_wrong_jacobian(monkeypatch, rng):
    right = updates.stretch_latents
    monkeypatch.setattr(updates, "stretch_latents", lambda v, errors, n, *rest: right(v, errors, n - 1, *rest))
    assert max(map(abs, z_scores(EVERY_MOVE, 2, 4000, rng).values())) > LIMIT
