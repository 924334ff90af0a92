"""The variational fit and the direct effects, against slow twins and known truth."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats
from scipy.special import log_ndtr, ndtr
from twins import gfa as twin

from phenorisk.models.gfa import direct, switches
from phenorisk.models.gfa.ascent import Ascent
from phenorisk.models.gfa.fitting import align, recurrence
from phenorisk.models.gfa.posterior import Posterior
from phenorisk.models.gfa.prior import column_runs, make_prior
from phenorisk.models.latent.cells import Cells

SEEDS = st.integers(0, 2**32 - 1)


def numbers_only(values):
    return Cells(np.zeros((len(values), 0), np.int8), values.astype(np.float32))


def gappy_table(rng, n_rows):
    """A complete view, one that some rows lack, and one with scattered gaps."""
    views = np.repeat([0, 1, 2], [4, 5, 3])
    values = rng.standard_normal((n_rows, 2)) @ rng.standard_normal((2, 12)) + rng.standard_normal((n_rows, 12))
    values[: n_rows // 3, views == 1] = np.nan
    values[(rng.random(values.shape) < 0.3) & (views == 2)] = np.nan
    return values.astype(np.float32).astype(float), views


def posterior_of(mean, views, n_flags=0, noise_variance=None):
    k, noise = len(mean) - 1, np.ones(len(views)) if noise_variance is None else noise_variance
    return Posterior(
        views, n_flags, mean, 0 * mean, noise, np.ones((k, views.max() + 1)), np.ones(k), np.zeros(1), True
    )


@given(SEEDS, st.integers(1, 5), st.sampled_from([1, 50, 5e3, 5e5]), st.sampled_from([0, 0.02, 1]))
def test_a_block_matches_enumeration(seed, n_views, information, size):
    rng = np.random.default_rng(seed)
    views, prior = np.repeat(np.arange(n_views), rng.choice([1, 3, 140], n_views)), make_prior(n_views)
    views = np.roll(views, rng.integers(len(views)))
    curvature = information * rng.uniform(0.5, 2, len(views))
    slope = rng.normal(curvature * rng.normal(0, size, len(views)) * (views % 2 == 0), np.sqrt(curvature))
    mean, variance, runs = np.empty(len(views)), np.empty(len(views)), column_runs(views)
    evidence = switches.weigh(curvature, slope, runs, prior)
    activity = switches.average(evidence, curvature, slope, runs, prior, mean, variance)
    expected = twin.block(curvature, slope, views, prior)
    assert evidence.log_total == pytest.approx(expected[0], abs=5e-3)
    np.testing.assert_allclose(activity, expected[1], atol=1e-3)
    np.testing.assert_allclose(mean, expected[2], rtol=1e-3, atol=1e-8)
    np.testing.assert_allclose(variance, expected[3], rtol=1e-2, atol=1e-10)


@pytest.mark.parametrize("n_rows", [40, 2200])
def test_a_sweep_and_its_bound_match_dense_algebra(n_rows, rng):
    values, views = gappy_table(rng, n_rows)
    ascent = Ascent(numbers_only(values), views, map)
    fit = ascent.extended(ascent.empty(), rng.standard_normal((3, 12)), np.ones(12))
    expected, fit = (
        twin.sweep(values, views, fit.mean, fit.variance, fit.noise_variance, ascent.prior),
        ascent.sweep(fit),
    )
    for ours, theirs in zip((fit.mean, fit.variance, fit.noise_variance), expected, strict=False):
        np.testing.assert_allclose(ours, theirs, rtol=2e-3, atol=1e-6)
    assert fit.bound == pytest.approx(expected[3], rel=1e-6)


@given(SEEDS)
def test_plain_sweeps_never_lower_the_bound(seed):
    rng = np.random.default_rng(seed)
    values, views = gappy_table(rng, int(rng.integers(15, 300)))
    ascent = Ascent(numbers_only(values), views, map)
    fit = ascent.extended(ascent.empty(), rng.standard_normal((4, 12)), np.ones(12))
    for _ in range(25):
        last, fit = fit, ascent.sweep(fit)
        assert fit.bound >= last.bound - 1e-6 * abs(last.bound)


def test_the_bound_of_independent_flags_is_just_below_their_evidence(rng):
    flags = np.where(rng.random((300, 3)) < 0.2, -1, rng.random((300, 3)) < [0.5, 0.2, 0.05]).astype(np.int8)
    ascent = Ascent(Cells(flags, np.zeros((300, 0), np.float32)), np.arange(3), map)
    fit, grid = ascent.empty(), np.linspace(-6, 6, 6001)
    for _ in range(10):
        fit = ascent.sweep(fit)
    logs = np.outer((flags == 1).sum(axis=0), log_ndtr(grid)) + np.outer((flags == 0).sum(axis=0), log_ndtr(-grid))
    evidence = np.log(np.trapezoid(np.exp(logs) * stats.norm(0, 2).pdf(grid), grid)).sum()
    assert evidence - 0.02 < fit.bound < evidence + 1e-3


def test_reading_numbers_is_gaussian_conditioning(rng):
    values, views = gappy_table(rng, 30)
    mean, noise = rng.standard_normal((3, 12)), rng.uniform(0.5, 2, 12)
    reading = posterior_of(mean, views, 0, noise).read(numbers_only(values), np.arange(12))
    signal = mean[:2].T @ mean[:2]
    for row, seen in enumerate(~np.isnan(values)):
        gain = np.linalg.solve((signal + np.diag(noise))[np.ix_(seen, seen)], signal[seen]).T
        np.testing.assert_allclose(reading.estimate[row], mean[2] + gain @ (values[row] - mean[2])[seen], atol=1e-4)
        np.testing.assert_allclose(reading.variance[row], np.diag(signal - gain @ signal[seen]), atol=1e-4)


@pytest.mark.parametrize("size", [0.7, 2.0])
def test_reading_flags_is_close_to_integration(size, rng):
    mean, grid = rng.normal(0, size, (2, 9)), np.linspace(-7, 7, 1401)
    chances = ndtr(np.outer(grid, mean[0]) + mean[1])
    flags = (rng.random((200, 9)) < ndtr(np.outer(rng.standard_normal(200), mean[0]) + mean[1])).astype(np.int8)
    weights = np.where(flags[:, None, 1:], chances[:, 1:], 1 - chances[:, 1:]).prod(axis=2) * stats.norm.pdf(grid)
    flags[:, 0] = -1
    reading = posterior_of(mean, np.zeros(9, int), 9).read(Cells(flags, np.zeros((200, 0))), np.array([0]))
    np.testing.assert_allclose(reading.estimate[:, 0], weights @ chances[:, 0] / weights.sum(axis=1), atol=0.04)


def test_alignment_undoes_swaps_and_flips(rng):
    guess = posterior_of(rng.standard_normal((4, 30)), np.arange(30) % 2)
    active, order = np.array([[1.0, 0], [0, 1], [1, 1]]), [2, 0, 1]
    loadings = guess.mean[[*order, 3]] * [[-1], [1], [-1], [1]]
    draws = {"loadings": loadings[None, None], "active": active[order][None, None]}
    align(draws, guess)
    np.testing.assert_array_equal(draws["loadings"][0, 0], guess.mean)
    np.testing.assert_array_equal(draws["active"][0, 0], active)


def test_recurrence_matches_fits_of_unequal_size(rng):
    scores = rng.standard_normal((200, 3))
    restarts = [-scores[:, [1, 0]], np.c_[rng.standard_normal((200, 3)), scores[:, 0]], scores[:, :0], scores]
    assert recurrence(scores, restarts).tolist() == [0.75, 0.5, 0.25]


@pytest.mark.parametrize("n_inputs", [8, 90])
def test_ridge_matches_refitting_without_each_row(n_inputs, rng):
    inputs = rng.standard_normal((45, n_inputs))
    targets = inputs @ rng.normal(0, 0.2, (n_inputs, 4)) + rng.standard_normal((45, 4))
    inputs[:40], targets[:40] = inputs[:40] - inputs[:40].mean(axis=0), targets[:40] - targets[:40].mean(axis=0)
    to_components, to_numbers, errors = direct.ridge(inputs, targets, 40)
    coefficients = to_components @ to_numbers
    penalty = np.median(inputs.T @ (targets - inputs @ coefficients) / coefficients)
    design, prior = np.c_[inputs, np.arange(45) < 40], np.diag([penalty] * n_inputs + [0])
    for row in range(40):
        x, y = np.delete(design, row, axis=0), np.delete(targets, row, axis=0)
        predicted = design[row] @ np.linalg.solve(x.T @ x + prior, x.T @ y)
        np.testing.assert_allclose(errors[row], targets[row] - predicted, atol=1e-6)


def test_ridge_coefficients_do_not_span_the_rows(rng):
    inputs = rng.standard_normal((60, 200))
    assert direct.ridge(inputs, inputs + rng.standard_normal((60, 200)), 60)[0].shape == (200, 20)
