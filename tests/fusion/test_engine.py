"""Each fast routine against its slow twin."""

from dataclasses import replace

import numpy as np
import pytest
import statsmodels.api as sm
from hypothesis import given
from hypothesis import strategies as st
from scipy.special import expit
from scipy.stats import multivariate_normal
from twins import fusion as twin

from phenorisk.models.fusion import admm, tree
from phenorisk.models.fusion.design import learn_design
from phenorisk.models.fusion.inference import holm
from phenorisk.models.fusion.logistic import RIDGE, Rows, fit_logistic, slope_covariance, unit_centres
from phenorisk.models.fusion.mixture import memberships
from phenorisk.models.fusion.ordered import best_segments, sorted_path
from phenorisk.models.fusion.per_patient.path import JointNewton
from phenorisk.models.fusion.search import halves
from phenorisk.models.fusion.summaries import Summaries, read_scores

seeds = st.integers(0, 2**32 - 1)
penalties = pytest.mark.parametrize("scad", [False, True], ids=["mcp", "scad"])


def summaries(rng, n_units, p):
    roots = rng.normal(size=(n_units, p, p + 3))
    return Summaries(rng.normal(size=(n_units, p)) + 4 * rng.integers(0, 2, (n_units, 1)), 3 * roots @ roots.mT)


@penalties
@given(size=st.floats(0.01, 5), strength=st.floats(0.1, 2))
def test_shrinkage_minimises_the_penalised_distance(scad, size, strength):
    grid = np.linspace(0, 5, 50_001)
    best = grid[np.argmin((grid - size) ** 2 / 2 + twin.penalty(grid, strength, scad))]
    assert admm.shrinkage(size, strength, scad, 3.0) * size == pytest.approx(best, abs=2e-4)


@penalties
@pytest.mark.parametrize(("p", "complete"), [(1, True), (3, True), (3, False)])
def test_structured_admm_equals_the_dense_twin(rng, scad, p, complete):
    estimates, precisions = summaries(rng, 30, p)
    edges = admm.complete_graph(30) if complete else admm.neighbour_graph(estimates)
    expected = twin.dense_admm(estimates, precisions, edges, 0.7, scad, 40)

    def error(step):
        point = next(admm.admm_path(step, estimates, edges, [0.7], scad, tolerance=0, max_iterations=40))
        assert not point.converged
        return np.abs(point.values - expected).max()

    step = admm.quadratic_step(estimates, precisions, edges)
    assert error(step) < 1e-9
    assert error(lambda values, pull: step(values, 0.999 * pull)) > 1e-4  # a slightly wrong update is caught


@penalties
def test_the_admm_path_passes_through_the_true_groups_to_the_weighted_mean(rng, scad):
    truth = np.arange(40) % 2
    estimates, precisions = rng.normal(0, 0.3, (40, 2)) + 5 * truth[:, None], np.tile(np.eye(2), (40, 1, 1))
    edges = admm.complete_graph(40)
    step = admm.quadratic_step(estimates, precisions, edges)
    path = list(admm.admm_path(step, estimates, edges, np.geomspace(0.1, 10, 12), scad, tolerance=1e-8))
    assert any(np.array_equal(point.labels, truth) for point in path)
    assert np.abs(path[-1].values - estimates.mean(axis=0)).max() < 1e-6


def test_the_sorted_solver_equals_admm_where_the_penalty_is_convex(rng):
    estimates, edges = rng.normal(size=(25, 1)), admm.complete_graph(25)
    step = admm.quadratic_step(estimates, np.ones((25, 1, 1)), edges)
    options = {"concavity": 1e9, "max_iterations": 20_000}
    slow = next(admm.admm_path(step, estimates, edges, [0.03], False, tolerance=1e-11, **options))
    fast = next(sorted_path(estimates[:, 0], np.ones(25), [0.03], False, coupling=25.0, **options))
    assert 1 < fast.labels.max() < 24
    np.testing.assert_allclose(fast.values, slow.values, atol=1e-6)


@penalties
@given(seed=seeds, strength=st.floats(0.02, 1))
def test_the_sorted_solver_descends_to_a_local_minimum(scad, seed, strength):
    rng = np.random.default_rng(seed)
    estimates, weights = rng.normal(size=20), rng.dirichlet(np.full(20, 5))

    def objective(values):
        return twin.weighted_objective(values, estimates, weights, strength, scad, 10)

    points = [next(sorted_path(estimates, weights, [strength], scad, max_iterations=n)) for n in (1, 2, 4, 5000)]
    assert (np.diff([objective(estimates), *(objective(point.values[:, 0]) for point in points)]) < 1e-12).all()
    values, labels = points[-1].values[:, 0], points[-1].labels
    for group in range(labels.max() + 1):
        for shift in (-1e-4, 1e-4):
            assert objective(values + shift * (labels == group)) > objective(values) - 1e-9


@given(seed=seeds, n_units=st.integers(1, 11))
def test_segments_are_the_best_of_all(seed, n_units):
    rng = np.random.default_rng(seed)
    estimates, weights = rng.normal(size=n_units).round(1), rng.uniform(0.1, 5, n_units)
    for count, labels in enumerate(best_segments(estimates, weights, 4), start=1):
        means = np.bincount(labels, weights * estimates) / np.bincount(labels, weights)
        assert len(means) == count
        best = twin.least_squares_of_segments(estimates, weights, count)
        assert weights @ (estimates - means[labels]) ** 2 == pytest.approx(best, abs=1e-9)


def test_memberships_follow_bayes_rule(rng):
    units, means, shares = summaries(rng, 8, 2), rng.normal(2, 1, (3, 2)), np.array([0.2, 0.3, 0.5])
    joint = shares * [multivariate_normal.pdf(means, c, np.linalg.inv(h)) for c, h in zip(*units, strict=True)]
    np.testing.assert_allclose(memberships(units, means, shares)[0], joint / joint.sum(axis=1, keepdims=True))


def random_rows(rng, n=1500, n_units=6):
    basis, exposures = np.vstack([np.ones(n), rng.normal(size=(2, n))]), rng.normal(size=(2, n))
    units = rng.integers(0, n_units, n)
    y = (rng.random(n) < expit(0.4 * units - 1 + basis[1] + exposures[0] * (units % 2))).astype(float)
    centres = unit_centres(exposures, units, n_units)
    return Rows(basis, exposures, y, rng.uniform(0.3, 2, n), rng.integers(0, 400, n), units, centres, True)


@pytest.mark.parametrize("shrink", [True, False])
def test_the_fit_and_its_sandwich_equal_the_dense_twin(rng, shrink):
    rows, labels = replace(random_rows(rng), shrink=shrink), np.arange(6) % 2
    fit = fit_logistic(rows, labels)
    slopes = [rows.deviations.T * (labels[rows.units] == group)[:, None] for group in (0, 1)]
    design = np.hstack([*slopes, rows.basis.T, rows.centres[rows.units], np.eye(6)[rows.units]])
    ridges = np.r_[np.full(9, RIDGE), np.full(6, 1 / fit.variance)]
    coefficients, covariance = twin.dense_logistic(design, rows.outcomes, rows.weights, ridges, rows.patients)
    assert fit.converged
    np.testing.assert_allclose(fit.slopes.ravel(), coefficients[:4], atol=1e-4)
    np.testing.assert_allclose(fit.risks, expit(design @ coefficients), atol=1e-4)
    np.testing.assert_allclose(slope_covariance(rows, fit)[0], covariance[:4, :4], atol=1e-5)


def test_unit_summaries_equal_the_twin(rng):
    rows, risks = random_rows(rng), rng.uniform(0.1, 0.9, 1500)
    scores = read_scores(rows.exposures, rows.outcomes, risks, rows.weights, None)._replace(inflation=1.0)
    found = scores.by_unit(rows.units, 7)
    assert found.informative.tolist() == [True] * 6 + [False]
    for unit in range(6):
        own = rows.units == unit
        step, precision = twin.slope_and_precision(
            rows.exposures.T[own], rows.outcomes[own], risks[own], rows.weights[own]
        )
        np.testing.assert_allclose(found.estimates[unit], step)
        np.testing.assert_allclose(found.precisions[unit], precision)


def test_the_best_split_is_the_best_of_every_cut(rng):
    n, edges = 3000, np.linspace(-1, 1, 15)
    x, modifier, risks = rng.normal(size=(1, n)), rng.normal(size=n), np.full(n, 0.5)
    y = (rng.random(n) < expit(x[0] * (modifier > 0.3))).astype(float)

    def gain(left):
        (a, first), (b, second) = (
            twin.slope_and_precision(x.T[s], y[s], risks[s], np.ones(s.sum())) for s in (left, ~left)
        )
        return ((a - b) ** 2 / (1 / first + 1 / second)).item()

    gains = [gain(modifier <= edge) for edge in edges]
    bins = tree.bin_values(modifier[None], np.array([0]), edges[None])
    split = tree.best_split(read_scores(x, y, risks, np.ones(n), None), bins, np.array([0]), np.arange(n))
    assert split.test.statistic == pytest.approx(max(gains))
    assert np.array_equal(split.left[bins.codes[0]], modifier <= edges[np.argmax(gains)])


def test_curves_are_a_natural_spline_uncorrelated_with_the_line(rng):
    values = rng.gamma(2, size=(1, 2000))
    design = learn_design(values, np.array([0]), True)
    np.testing.assert_allclose(np.corrcoef(design.basis(values)[0][1:]), np.eye(3), atol=1e-6)
    beyond = design.basis(np.array([[20.0, 30, 40]]))[0]
    np.testing.assert_allclose(np.diff(beyond, 2), 0, atol=1e-7)


def test_full_fusion_of_patients_is_ordinary_logistic_regression(rng):
    x, z = rng.normal(size=(80, 1)), sm.add_constant(rng.normal(size=80))
    y = (rng.random(80) < expit(x[:, 0] - z[:, 1])).astype(float)
    newton, edges = JointNewton(x, z, y), admm.complete_graph(80)
    point = next(admm.admm_path(newton, newton.settle(admm.RIDGE_FUSION), edges, [50.0], False, tolerance=1e-9))
    assert not point.labels.any()
    np.testing.assert_allclose(
        np.r_[point.values[0], newton.shared], sm.Logit(y, np.c_[x, z]).fit(disp=0).params, atol=1e-6
    )


@given(st.lists(st.floats(0, 1), min_size=1, max_size=6))
def test_holm(p_values):
    order = np.argsort(p_values)
    expected = [min(1, max((len(order) - k) * p_values[order[k]] for k in range(i + 1))) for i in range(len(order))]
    np.testing.assert_allclose(holm(np.array(p_values))[order], expected)


@given(seeds)
def test_halves_keep_patients_whole_and_divide_each_unit(seed):
    rng = np.random.default_rng(seed)
    patients = np.unique(rng.integers(0, 60, 200), return_inverse=True)[1]
    first, second = halves(patients % 5, patients, rng)
    assert sorted([*first, *second]) == list(range(200))
    assert not set(patients[first]) & set(patients[second])
    counts = [np.bincount(np.unique(patients[half]) % 5) for half in (first, second)]
    assert np.abs(counts[0] - counts[1]).max() <= 1
