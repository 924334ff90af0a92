"""Geweke's (2004) joint-distribution test, with gaps, a binary view and a view of both kinds.

Alternating a sweep with a fresh draw of the data must leave the prior as the parameters' distribution.
"""

from dataclasses import replace

import numpy as np
import pytest

from phenorisk.models.gfa import moves, switches
from phenorisk.models.gfa.gibbs import Parameters, Sampler
from phenorisk.models.gfa.prior import column_runs, make_prior
from phenorisk.models.latent.cells import TILE, Cells, make_blocks
from phenorisk.models.latent.sampled_rows import start_rows
from phenorisk.numerics.runtime import keys

ROWS, FLAGS, K = 4, 3, 2
VIEWS = np.array([0, 0, 1, 1, 2, 2])
GAPS = np.zeros((len(VIEWS), ROWS), bool)
GAPS[[0, 3, 4, 5], [1, 2, 3, 3]] = True  # The last row lacks a whole view.
PRECISIONS, SCALES = np.array([0.5, 2, 8, 32]), np.array([0.2, 1.2])
PRIOR = make_prior(3, PRECISIONS, SCALES)._replace(noise_shape=4.0, noise_rate=3.0, intercept_precision=2.0)
SAMPLER = Sampler(VIEWS, column_runs(VIEWS), PRIOR)
LIMIT = 4.0  # Standard errors, over about 25 statistics.


def draw_prior(n, rng):
    active = rng.random((n, K, 3)) < rng.random((n, K, 1))
    scales = rng.choice(SCALES, (n, K, 3))[..., VIEWS, None]
    logs = (np.log(PRECISIONS) - scales**2 * PRECISIONS) / 2
    precisions = PRECISIONS[(logs + rng.gumbel(size=logs.shape)).argmax(axis=3)]
    factors = active[..., VIEWS] * rng.normal(0, precisions**-0.5)
    intercepts = rng.normal(0, PRIOR.intercept_precision**-0.5, (n, 1, len(VIEWS)))
    noise = 1 / rng.gamma(PRIOR.noise_shape, 1 / PRIOR.noise_rate, (n, len(VIEWS)))
    noise[:, :FLAGS] = 1
    return np.concatenate([factors, intercepts], axis=1), noise, active, rng.standard_normal((n, K, ROWS))


def statistics(loadings, noise, active, scores):
    factors, fitted = loadings[:, :-1], loadings[:, :-1].mT @ scores
    values = {
        "on everywhere": active.all(axis=2),
        "off everywhere": ~active.any(axis=2),
        "same views": (active[:, 0] == active[:, 1]).all(axis=1),
        "shared scale": np.tanh(factors[..., 4] * factors[..., 5]) ** 2,
        "two factors": np.tanh(factors[:, 0] * factors[:, 1]) ** 2,
        "noise": 1 / noise[:, FLAGS:],
        "noise squared": np.log(noise[:, FLAGS:]) ** 2,
        "score": np.tanh(scores),
        "score squared": scores**2,
        "two scores": np.tanh(scores[:, 0] * scores[:, 1]) ** 2,
        "mean score": scores.mean(axis=2) ** 2,
    } | {f"view {view} on": active[..., view] for view in range(3)}
    for name, part in {"flag": np.s_[:FLAGS], "number": np.s_[FLAGS:]}.items():
        values[f"{name} intercept"] = loadings[:, -1, part]
        values[f"{name} intercept squared"] = loadings[:, -1, part] ** 2
        values[f"{name} loading size"] = np.tanh(factors[..., part]) ** 2
        values[f"{name} fit"] = np.tanh(fitted[:, part]) ** 2
        values[f"{name} fit by intercept"] = np.tanh(fitted[:, part] * loadings[:, -1, part, None])
    return {name: value.reshape(len(noise), -1).mean(axis=1) for name, value in values.items()}


def z_scores(sampler, n_sweeps, rng):
    *first, scores = (values[0] for values in draw_prior(1, rng))
    state = Parameters(*first, np.eye(K + 1), np.ones(FLAGS))
    cells = Cells(np.zeros((ROWS, FLAGS), np.int8), np.zeros((ROWS, len(VIEWS) - FLAGS)))
    padded = np.pad(scores, [(0, 0), (0, TILE - ROWS)])[None]
    rows, visited = make_blocks(cells, np.zeros(ROWS, int), lambda block, _: start_rows(block, padded), map), []
    for sweep_keys in keys(int(rng.integers(2**32)), count=2 * n_sweeps).reshape(-1, 2):
        scores = state.score_map @ rows.states[0].scores[0, :, :ROWS]
        values = rng.normal(state.loadings.T @ scores, np.sqrt(state.noise_variance)[:, None])
        rows.blocks[0].flags[0, :, :ROWS] = np.where(GAPS, -1, values > 0)[:FLAGS]
        rows.blocks[0].numbers[0, :, :ROWS] = np.where(GAPS, np.nan, values)[FLAGS:]
        values[:FLAGS] /= state.latent_scale[:, None]
        rows.states[0].latents[0, :, :ROWS] = values
        visited.append([*(part.copy() for part in state[:3]), scores[:-1]])
        sampler.sweep(rows, state, sweep_keys)
    chain, truth = statistics(*map(np.array, zip(*visited, strict=True))), statistics(*draw_prior(50_000, rng))
    batches = {name: values.reshape(50, -1).mean(axis=1) for name, values in chain.items()}
    return {
        name: (means.mean() - truth[name].mean()) / np.sqrt(means.var(ddof=1) / 50 + truth[name].var() / 50_000)
        for name, means in batches.items()
    }


@pytest.mark.parametrize("changes", [{}, {"relaxation": 0.0, "extra_moves": False}], ids=["default", "plain"])
@pytest.mark.usefixtures("each_device")
def test_the_sampler_keeps_the_joint_distribution(changes, rng):
    scores = z_scores(replace(SAMPLER, **changes), 15_000, rng)
    assert not {name: z for name, z in scores.items() if not abs(z) < LIMIT}


def test_it_catches_switches_that_ignore_each_other(rng):
    wrong = PRIOR._replace(shares=np.array([0.5]), share_weights=np.ones(1))
    assert max(map(abs, z_scores(replace(SAMPLER, prior=wrong), 3000, rng).values())) > LIMIT


def test_it_catches_a_scale_move_that_counts_loadings_which_are_off(monkeypatch, rng):
    right = moves.rescale
    monkeypatch.setattr(moves, "rescale", lambda loadings, precisions, *rest: right(loadings, precisions + 1e-9, *rest))
    assert max(map(abs, z_scores(SAMPLER, 3000, rng).values())) > LIMIT


def test_draws_of_a_block_have_the_moments_that_the_variational_fit_uses(rng):
    curvature, slope, n = rng.uniform(1, 9, 6), rng.normal(0, 3, 6), 20_000
    terms = switches.weigh(curvature, slope, SAMPLER.runs, PRIOR), curvature, slope, SAMPLER.runs, PRIOR
    mean, variance, drawn = np.empty(6), np.empty(6), np.empty((n, 6))
    activity = switches.average(*terms, mean, variance)
    on = [switches.draw(*terms, row, np.empty(6), rng) for row in drawn]
    np.testing.assert_allclose(np.mean(on, axis=0), activity, atol=4 * 0.5 / np.sqrt(n))
    assert (np.abs(drawn.mean(axis=0) - mean) < 4 * np.sqrt(variance / n)).all()
    np.testing.assert_allclose(drawn.var(axis=0), variance, rtol=0.1)
