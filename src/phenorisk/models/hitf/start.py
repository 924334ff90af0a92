"""Where a fit starts: over-fit at twice the rank, then merge the components that differ least."""

from collections.abc import Iterator, Sequence
from functools import partial

import numpy as np
from scipy.special import xlogy

from phenorisk.models.hitf.em import Descent, Solver, normalised
from phenorisk.models.hitf.records import Factors, Records
from phenorisk.numerics.cluster import spread
from phenorisk.numerics.runtime import Mapper

_STAGES = ((25, 1.3), (15, 1.0))
"""Passes, then the multiple of the rank to merge down to. One long stage at twice the rank finds fewer phenotypes."""
_PLAIN_PASSES = 5
_LIFT = 1e-3


def random_start(records: Records, rank: int, solver: Solver, rng: np.random.Generator) -> Factors:
    scores = 1 - rng.random((records.n_patients, rank), np.float32)
    scores *= (np.maximum(records.counts().sum(axis=1), 1) / scores.sum(axis=1))[:, None]
    return Factors(scores, normalised(records, rng.random((records.n_items, rank)), solver.first_shares(records)))


def fits_from_scratch(
    records: Records, ranks: Sequence[int], most_passes: int, solver: Solver, rng: np.random.Generator
) -> Iterator[Descent]:
    """A fit of each rank from a start of its own; on a cluster, side by side."""
    starts = (random_start(records, 2 * rank, solver, rng) for rank in ranks)
    task = partial(_fit_from, records, most_passes, solver.tied)
    return spread(solver.mapper, task, starts, len(ranks), len(records.block_rows()))


def _fit_from(records: Records, most_passes: int, tied: bool, factors: Factors, mapper: Mapper) -> Descent:
    solver, rank = Solver(tied, mapper), factors.profiles.shape[1] // 2
    for passes, multiple in _STAGES:
        wide = solver.descend(records, factors, passes, _PLAIN_PASSES)
        factors = merged(records, wide.factors, round(multiple * rank))
    return solver.descend(records, factors, most_passes)


def merged(records: Records, factors: Factors, rank: int) -> Factors:
    """Join the pair of components whose union adds least entropy, until `rank` remain."""
    counts = (factors.profiles * factors.scores.sum(axis=0, dtype=np.float64)).T.copy()
    scores, entropy, alive = factors.scores.T.copy(), _entropy(counts), np.ones(len(counts), bool)
    costs = np.full((len(counts), len(counts)), np.inf)

    def price(component: int, others: np.ndarray) -> None:
        added = _entropy(counts[component] + counts[others]) - entropy[component] - entropy[others]
        costs[component, others] = costs[others, component] = added

    for component in range(1, len(counts)):
        price(component, np.arange(component))
    for _ in range(len(counts) - rank):
        kept, gone = divmod(int(costs.argmin()), len(costs))
        counts[kept] += counts[gone]
        scores[kept] += scores[gone]
        entropy[kept], alive[gone] = _entropy(counts[kept]), False
        costs[gone] = costs[:, gone] = np.inf
        price(kept, np.setdiff1d(np.flatnonzero(alive), kept))
    shares = records.by_modality(factors.profiles).mean(axis=1)
    return lifted(records, Factors(scores[alive].T, normalised(records, counts[alive].T.copy(), shares)))


def lifted(records: Records, factors: Factors, amount: float = _LIFT) -> Factors:
    """Raise every entry a little, since an update barely moves one that sits at the floor."""
    shares = records.by_modality(factors.profiles).mean(axis=1)
    means = records.per_item(shares / records.by_modality(np.ones(records.n_items)))
    scores = factors.scores + amount * factors.scores.mean(axis=1, keepdims=True)
    return Factors(scores, normalised(records, factors.profiles + amount * means[:, None], shares))


def _entropy(counts: np.ndarray) -> np.ndarray:
    """Of each row's events over all items. The modalities' shares are common, so they cancel in a merge's cost."""
    total = counts.sum(axis=-1)
    return xlogy(total, total) - (counts * np.log(counts)).sum(axis=-1)
