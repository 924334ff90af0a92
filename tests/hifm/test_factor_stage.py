"""Both engines against slow twins and planted structure."""

import numpy as np
import pandas as pd
import pytest
from scipy.linalg import block_diag
from scipy.special import log_ndtr, ndtr, softmax
from twins.gibbs import PlainGibbs

from phenorisk import HIFM
from phenorisk.models.hifm import factor_stage, implied, variational
from phenorisk.models.hifm.factor_stage import FactorStage
from phenorisk.models.latent.cells import Cells
from phenorisk.simulate.factors import FactorTruth, paper_truth


def planted(rng, similarity=0.0, n_factors=3, p=24, n_binary=12):
    shared, *own = rng.standard_normal((3, p, n_factors))
    loadings = 0.7 * (np.sqrt(similarity) * shared + np.sqrt(1 - similarity) * np.array(own))
    return FactorTruth(loadings, np.ones((2, p)), np.ones((2, n_factors)), n_binary)


def test_the_sampler_and_its_twin_find_one_posterior(rng):
    """With no spare factor: one would attach itself to a single flag, and the twin would stay there for ages."""
    populations = np.arange(300) % 2
    table = planted(rng, n_factors=2, p=8, n_binary=4).sample(populations, rng)
    table[:, 4:] = (table[:, 4:] - table[:, 4:].mean(axis=0)) / table[:, 4:].std(axis=0)
    twin, slow = PlainGibbs(table[:, :4], table[:, 4:], populations, 2, rng), []
    for _ in range(8000):
        twin.sweep()
        slow.append(implied.correlations(twin.loadings, twin.noise_variance, [0], np.arange(1, 8)))
    model = HIFM(
        inference="gibbs", share_loadings=False, direct_effects=False, n_components=2, n_draws=5000, random_state=0
    )
    fast = model.fit(table[:, 1:], table[:, 0], population=populations).posterior_draws()["correlation"]
    # The twin mixes slowly, so the tolerance comes from the chains' own Monte Carlo error.
    batches = [np.reshape(draws, (10, -1, 14)).mean(axis=1) for draws in (fast[:, :450], slow[500:])]
    error = np.sqrt(sum(means.var(axis=0, ddof=1) for means in batches) / 10)
    assert error.max() < 0.02
    np.testing.assert_array_less(np.abs(batches[0].mean(axis=0) - batches[1].mean(axis=0)), 4 * error)
    np.testing.assert_allclose(fast.std(axis=(0, 1)), np.std(slow[500:], axis=0), rtol=0.2)


@pytest.mark.parametrize(("laplace", "tolerance"), [(False, 0.01), (True, 0.03)])
def test_a_risk_is_the_integral_over_the_scores(laplace, tolerance, rng):
    """The twin weighs 200,000 draws from the scores' prior by the row's likelihood."""
    loadings = np.column_stack([rng.normal(0, 0.6, (10, 3)), rng.normal(-0.7, 0.5, 10)])
    prior = rng.laplace(0, 0.5**0.5, (200_000, 3)) if laplace else rng.standard_normal((200_000, 3))
    means = prior @ loadings[:, :3].T + loadings[:, 3]
    rows = means[:12] + rng.standard_normal((12, 10))
    rows[:, :8] = rows[:, :8] > 0
    rows[(rng.random(rows.shape) < 0.2) | (np.arange(10) == 0)] = np.nan
    exact = []
    for row in rows:
        terms = np.hstack([log_ndtr((2 * row[:8] - 1) * means[:, :8]), -((row[8:] - means[:, 8:]) ** 2) / 2])
        exact.append(softmax(np.nansum(terms, axis=1)) @ ndtr(means[:, 0]))
    stage = FactorStage(loadings[None], np.ones((1, 10)), np.ones((1, 3)), np.ones((1, 3), bool), 0.0, 8, laplace)
    cells = Cells(np.nan_to_num(rows[:, :8], nan=-1).astype(np.int8), rows[:, 8:])
    np.testing.assert_allclose(stage.read(cells, 0, np.array([0]))[1][:, 0], exact, atol=tolerance)


def test_the_joint_models_risks_have_settled_despite_a_category(monkeypatch, rng):
    level = rng.choice(4, 3000, p=[0.6, 0.25, 0.1, 0.05])
    x = pd.DataFrame({"ward": np.array(list("abcd"))[level], "lab": level + rng.standard_normal(3000)})
    model = HIFM(inference="gibbs", direct_effects=False, n_chains=1, n_warmup=400, n_draws=20, random_state=0)
    risks = model.fit(x, rng.random(3000) < 0.1 + 0.15 * level).predict_proba(x[:100])
    monkeypatch.setattr(factor_stage, "_JOINT_STEPS", 200), monkeypatch.setattr(factor_stage, "_STEPS_PER_DRAW", 100)
    np.testing.assert_allclose(risks, model.predict_proba(x[:100]), atol=0.01)


@pytest.mark.parametrize("similarity", [0.0, 0.4, 0.95])
def test_joint_loadings_equal_the_dense_solution(similarity, rng):
    n_populations, k = 3, 2
    roots = rng.standard_normal((n_populations, 1, k + 1, 6))
    curvature, shift, local = (
        roots @ roots.mT,
        rng.standard_normal((n_populations, 1, k + 1)),
        rng.gamma(2, size=(1, k)),
    )
    across = similarity + (1 - similarity) * np.eye(n_populations)
    prior = np.kron(across, np.diag([*1 / local[0], 0]))
    prior += np.kron(np.eye(n_populations), np.diag([0] * k + [1 / variational._PRIOR.intercept_precision]))
    dense = np.linalg.inv(np.linalg.inv(prior) + block_diag(*curvature[:, 0]))
    blocks = dense.reshape(n_populations, k + 1, n_populations, k + 1)
    mean, covariance, with_sum = variational.joint_loadings(curvature, shift, local, similarity)
    np.testing.assert_allclose(mean.ravel(), dense @ shift.ravel(), atol=1e-8)
    np.testing.assert_allclose(covariance[:, 0], np.einsum("aiaj->aij", blocks), atol=1e-8)
    np.testing.assert_allclose(with_sum[:, 0], np.einsum("aibi->ai", blocks), atol=1e-8)


def test_implied_coefficients_equal_the_dense_regression(rng):
    truth = paper_truth(12, 0, rng, n_factors=3)
    with_intercept = np.pad(truth.loadings, [(0, 0), (0, 0), (0, 1)])
    theta = implied.regression(with_intercept, truth.noise_variance, np.arange(1, 12), np.array([0]))[0]
    np.testing.assert_allclose(theta[..., 0], truth.coefficients(), atol=1e-10)


@pytest.mark.parametrize(
    "settings", [{}, {"inference": "gibbs", "n_warmup": 100, "n_draws": 200}], ids=["fast", "exact"]
)
@pytest.mark.parametrize("similarity", [0.2, 0.95])
def test_planted_factors_and_their_similarity_are_found(settings, similarity, rng):
    truth, populations = planted(rng, similarity, p=40), np.arange(2000) % 2
    table = truth.sample(populations, rng)
    table[:, -5:] = 1e4 * table[:, -5:] + 50
    model = HIFM(random_state=0, **settings).fit(table[:, 1:], table[:, 0], population=populations)
    assert model.n_active_factors_.tolist() == [3, 3]
    # The exact posterior can also tell unlike populations apart by giving each its own factors, at any similarity.
    if similarity > 0.9 or not settings:
        assert model.similarity_ == pytest.approx(similarity, abs=0.25)  # 120 loadings fix it to about 0.1.
    np.testing.assert_allclose(
        model.covariance("0").iloc[:-5, :-5], truth.covariance()[0, 1:-5, 1:-5], rtol=0.3, atol=0.45
    )


@pytest.mark.parametrize("direct_effects", [True, False])
def test_noise_has_no_factors(direct_effects, rng):
    x = rng.standard_normal((1500, 30))
    x[:, :15] = x[:, :15] > 1
    model = HIFM(random_state=0, direct_effects=direct_effects).fit(x, rng.random(1500) < 0.2)
    assert model.n_active_factors_.tolist() == [0]
    assert model.predict_proba(x)[:, 1].std() < 0.03
