"""Choose the number of phenotypes by how well they predict the hidden items of held-out patients."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from phenorisk.models.hitf.em import Solver
from phenorisk.models.hitf.lanes import padded
from phenorisk.models.hitf.passes import cell_means, ratios_and_loss
from phenorisk.models.hitf.records import Factors, Records
from phenorisk.models.hitf.start import fits_from_scratch
from phenorisk.numerics.cluster import local
from phenorisk.numerics.runtime import Runtime

LADDER = (2, 3, 5, 8, 12, 18, 27, 40, 60, 90, 135, 200)

_HELD_OUT_SHARE, _MOST_HELD_OUT = 0.2, 3000
_N_FOLDS, _SMOOTHING, _PROJECTION_PASSES = 10, 0.01, 20
_PSEUDO_COUNTS = (0.05, 0.4)
"""Each rank gets the better prior. With only the weak one, counts that vary more than Poisson's favour rank 2."""
_FIT_PASSES = 80
_PATIENCE, _HALVINGS = 2, 3
_ALWAYS_TRIED = 60
"""The loss can have a shallow dip at a low rank and a far deeper one above it."""
_MOST_TRIED = len(LADDER) + 2 * _HALVINGS
_STAGE = "Choosing the number of phenotypes"


class RankSearch(NamedTuple):
    """Each rank's held-out loss for a patient, and the standard error of its gap to the best."""

    chosen: int
    ranks: np.ndarray
    losses: np.ndarray
    errors: np.ndarray


def choose_rank(
    records: Records, patients: np.ndarray, solver: Solver, rng: np.random.Generator, runtime: Runtime
) -> RankSearch:
    """Climb the ladder until two rungs in a row bring no gain, then look between the best rung and its neighbours.

    The choice is the smallest rank within one paired standard error of the best.
    """
    everyone = rng.permutation(np.unique(patients))
    is_held = np.isin(patients, everyone[: min(round(_HELD_OUT_SHARE * len(everyone)), _MOST_HELD_OUT)])
    held, train = records.take(is_held), records.take(~is_held)
    order = rng.permutation(records.n_items)
    ladder = [rank for rank in LADDER if rank <= max(2, min(records.n_items // 2, train.n_patients // 10))]
    losses: dict[int, np.ndarray] = {}

    def best_after(*ranks: int) -> int:
        new = sorted(set(ranks) - set(losses))
        for rank, fit in zip(new, fits_from_scratch(train, new, _FIT_PASSES, solver, rng), strict=True):
            losses[rank] = held_out_loss(held, fit.factors, order, replace(solver, mapper=local(solver.mapper)))
            runtime.report(_STAGE, len(losses), _MOST_TRIED)
        return min(losses, key=lambda rank: losses[rank].mean())

    runtime.report(_STAGE, 0, _MOST_TRIED)
    best = best_after(*(rank for rank in ladder if rank <= _ALWAYS_TRIED))
    while len(losses) < len(ladder) and len(losses) - 1 - ladder.index(best) < _PATIENCE:
        best = best_after(ladder[len(losses)])
    for _ in range(_HALVINGS):
        tried = sorted(losses)
        neighbours = tried[max(tried.index(best) - 1, 0) : tried.index(best) + 2]
        best = best_after(*(round(np.sqrt(best * other)) for other in neighbours))
    runtime.report(_STAGE, _MOST_TRIED, _MOST_TRIED)
    ranks = np.array(sorted(losses))
    table = np.array([losses[rank] for rank in ranks])
    gaps = table - losses[best]
    errors = gaps.std(axis=1, ddof=1) / np.sqrt(held.n_patients)
    return RankSearch(int(ranks[gaps.mean(axis=1) <= errors][0]), ranks, table.mean(axis=1), errors)


def held_out_loss(held: Records, fit: Factors, order: np.ndarray, solver: Solver) -> np.ndarray:
    """Each patient's loss, with each fold of items predicted from the others. `order` deals the items into folds."""
    return min((_loss(held, fit, order % _N_FOLDS, prior, solver) for prior in _PSEUDO_COUNTS), key=np.mean)


def _loss(held: Records, fit: Factors, folds: np.ndarray, pseudo_count: float, solver: Solver) -> np.ndarray:
    means = fit.scores.mean(axis=0, dtype=np.float64)
    # Unsmoothed, one item that a phenotype had never met would outweigh all the rest.
    profiles = (1 - _SMOOTHING) * fit.profiles + _SMOOTHING * (fit.profiles @ means / means.sum())[:, None]
    losses = np.zeros(held.n_patients)
    for fold in np.unique(folds):
        seen, hidden = (replace(held, cells=held.cells[:, mask]) for mask in (folds != fold, folds == fold))
        used, unused = profiles[folds != fold], profiles[folds == fold]
        scores = solver.project_with_prior(seen, used, means, pseudo_count, used.sum(axis=0), _PROJECTION_PASSES)
        block = hidden.block()
        predicted = cell_means(block, padded(scores), padded(unused))
        losses += scores @ unused.sum(axis=0)
        for patient in np.flatnonzero(np.diff(block.starts)):
            entries = slice(block.starts[patient], block.starts[patient + 1])
            losses[patient] += ratios_and_loss(block.values[entries], predicted[entries])
    return losses
