"""A whole fit: the rank, the restarts, and how well each phenotype recurs among them."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from scipy.optimize import linear_sum_assignment

from phenorisk.errors import SMALL_COUNT
from phenorisk.models.hitf.em import MAX_PASSES, Descent, Solver
from phenorisk.models.hitf.rank import RankSearch, choose_rank
from phenorisk.models.hitf.records import Factors, Records
from phenorisk.models.hitf.start import fits_from_scratch, lifted
from phenorisk.numerics.runtime import Runtime

MOST_SEARCHED = 50_000
"""The rank and the restarts use a sample of at most this many patients. The best restart then goes on with all."""

ZERO_WEIGHT = 1e-5
"""The paper's threshold for an item that is not in a phenotype."""

_OWN_SHARE = 0.1


class Fit(NamedTuple):
    """Phenotypes come in order of their expected events. `stability` is NaN without a second start."""

    descent: Descent
    stability: np.ndarray
    search: RankSearch | None


def fit_phenotypes(
    records: Records,
    patients: np.ndarray,
    rank: int | None,
    n_starts: int,
    solver: Solver,
    rng: np.random.Generator,
    runtime: Runtime,
) -> Fit:
    """`patients` numbers each row's patient."""
    sample = records
    if records.n_patients > MOST_SEARCHED:
        rows = np.sort(rng.choice(records.n_patients, MOST_SEARCHED, replace=False))
        sample, patients = records.take(rows), patients[rows]
    search = None
    if rank is None:
        search = choose_rank(sample, patients, solver, rng, runtime)
        rank = search.chosen
    descents = []
    runtime.report("Fitting phenotypes", 0, n_starts + 1)
    for descent in fits_from_scratch(sample, [rank] * n_starts, MAX_PASSES, solver, rng):
        descents.append(descent)
        runtime.report("Fitting phenotypes", len(descents), n_starts + 1)
    best, *others = sorted(descents, key=lambda descent: descent.objectives[-1])
    # An entry that sank to the floor early can be too slow to come back before the fit stops, so lift and go on.
    scores, profiles = lifted(sample, best.factors)
    if sample is not records:
        scores = np.broadcast_to(scores.mean(axis=0), (records.n_patients, rank))
    best = solver.descend(records, Factors(scores, profiles))
    runtime.report("Fitting phenotypes", n_starts + 1, n_starts + 1)
    order = np.argsort(-best.factors.scores.sum(axis=0, dtype=np.float64), kind="stable")
    factors = Factors(*(matrix.take(order, axis=1) for matrix in best.factors))
    matches = [match_scores(factors.profiles, other.factors.profiles, records.spans) for other in others]
    stability = np.mean(matches, axis=0) if matches else np.full(rank, np.nan)
    return Fit(best._replace(factors=factors), stability, search)


def has_phenotype(scores: np.ndarray) -> np.ndarray:
    """Whether each phenotype holds at least a tenth of each patient's events."""
    return (scores >= _OWN_SHARE * scores.sum(axis=1, keepdims=True)) & (scores > ZERO_WEIGHT)


def rests_on_few(scores: np.ndarray) -> np.ndarray:
    """Whether each phenotype's effective number of patients is small, so that its items spell out their lists."""
    totals, squares = scores.sum(axis=0, dtype=np.float64), np.einsum("ir,ir->r", scores, scores, dtype=np.float64)
    return totals**2 <= SMALL_COUNT * squares


def match_scores(profiles: np.ndarray, others: np.ndarray, spans: Sequence[slice]) -> np.ndarray:
    """Each phenotype's product of cosines, over the modalities, with its partner in the best one-to-one pairing."""
    alike = np.prod([_cosines(profiles[span], others[span]) for span in spans], axis=0)
    pairs = linear_sum_assignment(alike, maximize=True)
    scores = np.zeros(len(alike))
    scores[pairs[0]] = alike[pairs]
    return scores


def sparsity(profiles: np.ndarray, spans: Sequence[slice]) -> float:
    """The share of item weights that are as good as zero."""
    return float(np.concatenate([profiles[span] <= ZERO_WEIGHT * profiles[span].sum(axis=0) for span in spans]).mean())


def similarity(profiles: np.ndarray, spans: Sequence[slice]) -> float:
    """The mean cosine between two phenotypes, over the pairs and the modalities. Lower is more distinct."""
    pairs = np.triu_indices(profiles.shape[1], 1)
    cosines = [_cosines(profiles[span], profiles[span])[pairs] for span in spans]
    return float(np.mean(cosines)) if len(pairs[0]) else np.nan


def _cosines(left: np.ndarray, right: np.ndarray) -> np.ndarray:
    left, right = (side / np.linalg.norm(side.astype(np.float64), axis=0) for side in (left, right))
    return left.T @ right
