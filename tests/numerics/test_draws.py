import numpy as np
import pytest
from scipy import stats

from phenorisk.models.latent.cells import TILE
from phenorisk.models.latent.sampled_rows import update_flag_latents
from phenorisk.numerics import draws


def test_each_lane_is_numpys_sfc64():
    stream, words = draws.open_stream(np.uint64(7)), np.empty(20 * draws.LANES, np.uint64)
    lanes = stream.reshape(4, -1).T.copy()
    draws.fill_words(stream, words)
    for lane in (0, 1, draws.LANES - 1):
        twin = np.random.SFC64()
        twin.state = twin.state | {"state": {"state": lanes[lane]}}
        np.testing.assert_array_equal(words[lane :: draws.LANES], twin.random_raw(20))


def test_normal_draws_are_normal_and_independent():
    values = np.empty(2_000_000, np.float32)
    draws.fill_normal(draws.open_stream(np.uint64(1)), values)
    assert stats.kstest(values, "norm").pvalue > 1e-3
    assert stats.binomtest(int((np.abs(values) > 4).sum()), len(values), 2 * stats.norm.sf(4)).pvalue > 1e-3
    for lag in (1, 2, 2 * draws.LANES, len(values) // 2):
        for power in (1, 2):
            assert abs(np.corrcoef(values[:-lag] ** power, values[lag:] ** power)[0, 1]) < 4e-3


def truncated(mean, flag):
    return stats.truncnorm(*((-mean, np.inf) if flag else (-np.inf, -mean)), loc=mean)


@pytest.mark.parametrize("relaxation", [0.0, -0.98])
@pytest.mark.parametrize("flag", [0, 1])
@pytest.mark.parametrize("mean", [-40, -12, -7, -3.9, -2.5, -0.6, 0, 0.6, 2.5, 3.9, 7, 12, 40])
def test_latent_values_have_the_exact_truncated_distribution(mean, flag, relaxation, rng):
    shape, exact = (300, TILE), truncated(mean, flag)
    # A fresh draw must forget any start; an overrelaxed one must keep the distribution that it starts in.
    latents = (exact.rvs(shape, random_state=rng) if relaxation else np.zeros(shape)).astype(np.float32)
    before, stream = latents.copy(), draws.open_stream(np.uint64(rng.integers(2**63)))
    flags, means = np.full(shape, flag, np.int8), np.full(shape, mean, np.float32)
    update_flag_latents(flags, means, latents, np.ones(len(flags), np.float32), relaxation, stream)
    assert (latents != before).mean() > 0.5
    assert ((latents >= 0) if flag else (latents <= 0)).all()
    assert stats.kstest(latents.ravel().astype(float), exact.cdf).pvalue > 1e-4


@pytest.mark.parametrize("mean", [-3.5, -1.0, 0.0, 2.0, 6.0])
def test_a_full_overrelaxation_lands_on_the_opposite_quantile(mean):
    exact, levels = truncated(mean, 1), np.linspace(0.001, 0.999, TILE)[None]
    latents, means = exact.ppf(levels).astype(np.float32), np.full((1, TILE), mean, np.float32)
    stream = draws.open_stream(np.uint64(0))
    update_flag_latents(np.ones((1, TILE), np.int8), means, latents, np.ones(1, np.float32), -1.0, stream)
    np.testing.assert_allclose(exact.cdf(latents), 1 - levels, atol=2e-5)
