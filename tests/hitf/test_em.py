import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import sparse
from twins import hitf as twin

from phenorisk.models.hitf import em, links
from phenorisk.models.hitf.em import Solver
from phenorisk.models.hitf.fitting import fit_phenotypes, match_scores, similarity, sparsity
from phenorisk.models.hitf.records import Factors, Records
from phenorisk.models.hitf.start import merged, random_start
from phenorisk.numerics.runtime import Runtime
from phenorisk.simulate import simulate_phenotypes

D, M = np.array([[1, 0], [1, 1], [0, 1]]), np.array([[2, 0, 1], [1, 3, 0], [0, 2, 0]])
A, B = np.array([[2, 1], [1, 2], [0.5, 1.5]]), np.array([[0.8, 0.3], [0.2, 0.7]])
C = np.array([[0.6, 0.1], [0.1, 0.7], [0.3, 0.2]])
TIED = Solver(tied=True)


def join(views, binary=(True, False)):
    return Records.join([sparse.csr_array(view) for view in views], binary)


def ours(scores, left, right):
    """The paper's factors, with columns that sum to 1, in the form that the solver uses."""
    return Factors(2 * scores, np.vstack([left, right]) / 2)


def theirs(records, factors):
    return [factors.scores.astype(float) / 2, *(2 * factors.profiles[span].astype(float) for span in records.spans)]


def planted(seed=0):
    return [matrix.toarray() for matrix in simulate_phenotypes(120, 12, 10, 3, seed=seed).matrices().values()]


def test_the_worked_example():
    records = join([D, M])
    assert twin.objective(D, M, A, B, C) == pytest.approx(9.5159551527, abs=1e-9)
    assert TIED.descend(records, ours(A, B, C), 2).objectives == pytest.approx([9.5159551527, 6.3528923799], abs=1e-5)
    expected = (
        [[2.238776, 0.378304], [1.131221, 2.800272], [0.118622, 1.722805]],
        [[0.881165, 0.258827], [0.118835, 0.741173]],
        [[0.713805, 0.075303], [0.079985, 0.878081], [0.206210, 0.046616]],
    )
    for found, wanted in zip(theirs(records, TIED.descend(records, ours(A, B, C), 1).factors), expected, strict=True):
        np.testing.assert_allclose(found, wanted, atol=5e-6)
    link = links.learn_links(records, ours(A, B, C))[0, 1]
    np.testing.assert_allclose(link.posterior.toarray(), [[2.675, 1, 1], [0.325, 4, 0]], atol=1e-6)
    paper = [[0.463636, 0.263636, 0.272727], [0.154545, 0.634545, 0.210909]]
    np.testing.assert_allclose(links.paper_scores(link, B, C), paper, atol=1e-6)


def test_the_twins_means_are_the_hidden_tensors_margins(rng):
    factors = [rng.random((size, 2)) for size in (3, 4, 5)]
    tensor = np.einsum("ir,jr,kr->ijk", *factors)
    for mean, axis in zip(twin.means(*factors), (2, 1), strict=True):
        np.testing.assert_allclose(mean, tensor.sum(axis=axis))


@pytest.mark.parametrize("block", range(3))
def test_gradients_match_finite_differences(block, rng):
    factors = [factor * rng.uniform(0.5, 2, factor.shape) for factor in (A, B, C)]

    def moved(entry, step):
        changed = [factor.copy() for factor in factors]
        changed[block][entry] += step
        return twin.objective(D, M, *changed)

    slopes = [(moved(entry, 1e-6) - moved(entry, -1e-6)) / 2e-6 for entry in np.ndindex(factors[block].shape)]
    np.testing.assert_allclose(twin.gradient(D, M, factors, block).ravel(), slopes, atol=1e-7)


def test_a_pass_moves_the_scores_along_that_gradient():
    records = join([D, M])
    stepped = theirs(records, TIED.descend(records, ours(A, B, C), 1).factors)[0]
    np.testing.assert_allclose(2 * (1 - stepped / A), twin.gradient(D, M, [A, B, C], 0), atol=1e-5)


@given(
    seed=st.integers(0, 999),
    binary=st.lists(st.booleans(), min_size=2, max_size=4),
    rank=st.integers(1, 19),
    gaps=st.sampled_from([0, 0.2]),
    tied=st.booleans(),
)
def test_passes_agree_with_dense_em(seed, binary, rank, gaps, tied):
    rng = np.random.default_rng(seed)
    views = [rng.poisson(0.8, (70, rng.integers(3, 9))).clip(max=1 if flag else None) for flag in binary]
    views = [np.where(rng.random(view.shape) < gaps, np.nan, view) for view in views]
    records, solver = join(views, binary), Solver(tied)
    start = random_start(records, rank, solver, rng)
    parts = [start.profiles[span].astype(float) for span in records.spans]
    point = start.scores, [part / part.sum(axis=0) for part in parts], solver.first_shares(records)
    values = []
    for _ in range(4):
        value, point = twin.em_pass(views, binary, *point, not tied)
        values.append(value)
    found = solver.descend(records, start, 4)
    np.testing.assert_allclose(found.objectives, values, rtol=2e-5)
    np.testing.assert_allclose(found.factors.scores, point[0], rtol=1e-3, atol=1e-6)
    profiles = np.vstack([profile * scale for profile, scale in zip(*point[1:], strict=True)])
    np.testing.assert_allclose(found.factors.profiles, profiles, rtol=1e-3, atol=1e-7)


def largest_rise(solver, plain, rng, binary=(True, False)):
    """As a share of the objective's size, since it is summed from single-precision terms."""
    records = join(planted(), binary)
    values = np.array(solver.descend(records, random_start(records, 5, solver, rng), 300, plain).objectives)
    assert len(values) >= 30
    return np.diff(values).max() / np.abs(values).max()


@pytest.mark.parametrize("binary", [(True, False), (True, True), (False, False)])
@pytest.mark.parametrize("plain", [300, 10])
@pytest.mark.parametrize("tied", [True, False])
def test_the_objective_never_rises(tied, plain, binary, rng):
    assert largest_rise(Solver(tied), plain, rng, binary) < 1e-7


def test_a_wrong_update_makes_it_rise(monkeypatch, rng):
    right = em.em_step

    def overshooting(*arguments):
        trail, sums = right(*arguments)
        return trail, sums._replace(pull=sums.pull**2.5)

    monkeypatch.setattr(em, "em_step", overshooting)
    assert largest_rise(TIED, 300, rng) > 1e-3


def whole_fit(records, rng):
    return fit_phenotypes(records, np.arange(records.n_patients), 3, 2, TIED, rng, Runtime()).descent


def test_em_and_the_papers_optimiser_reach_the_same_fit(rng):
    views = planted()
    records = join(views)
    found = whole_fit(records, rng)
    factors = theirs(records, found.factors)
    assert found.converged
    assert twin.objective(*views, *factors) == pytest.approx(found.objectives[-1], abs=0.02)
    *_, (value, reached) = twin.projected_gradient(*views, twin.random_start(*views, 3, rng), 1e-5)
    *_, (continued, _) = twin.projected_gradient(*views, factors, 1e-5)
    assert found.objectives[-1] < min(value, continued) + 0.05  # from a random start, the twin stalls a little higher
    assert match_scores(found.factors.profiles, np.vstack(reached[1:]), records.spans).min() > 0.98


def test_projection_is_stationary_and_reproduces_the_fit(rng):
    views = planted()
    records = join(views)
    scores, profiles = whole_fit(records, rng).factors
    projected = TIED.project(records, profiles, scores.mean(axis=0), np.ones(records.n_items, bool))
    factors = theirs(records, Factors(projected, profiles))
    slope = twin.gradient(*views, factors, 0)
    assert np.abs(slope * factors[0]).max() < 0.01 and slope.min() > -0.01
    fitted = twin.objective(*views, *theirs(records, Factors(scores, profiles)))
    assert fitted - 0.2 < twin.objective(*views, *factors) < fitted + 0.01


def test_posterior_links_agree_with_the_dense_tensor(rng):
    views = planted()
    factors = twin.random_start(*views, 11, rng)
    found = links.learn_links(join(views), ours(*factors))
    np.testing.assert_allclose(found[0, 1].posterior.toarray(), twin.posterior_links(*views, *factors), rtol=1e-4)


def test_merging_joins_the_components_that_are_alike(rng):
    records = join(planted())
    profiles = random_start(records, 3, TIED, rng).profiles
    found = merged(records, Factors(np.ones((120, 5)), profiles[:, [0, 1, 0, 2, 1]]), 3)
    np.testing.assert_allclose(found.profiles, profiles, atol=1e-3)
    np.testing.assert_allclose(found.scores[0], [2, 2, 1], atol=0.01)


def test_sparsity_and_similarity():
    profiles, spans = np.array([[1, 0], [0, 1], [1, 0.5], [0, 0.5]]) / 2, (slice(0, 2), slice(2, 4))
    assert sparsity(profiles, spans) == 3 / 8
    assert similarity(profiles, spans) == pytest.approx((0 + 0.5**0.5) / 2)
