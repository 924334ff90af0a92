"""EM with momentum, from a given start."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from phenorisk.models.hitf.lanes import padded
from phenorisk.models.hitf.passes import FLOOR, Move, Trail, em_step, extrapolate, project_rows
from phenorisk.models.hitf.records import Block, Factors, Records
from phenorisk.numerics.cluster import hold
from phenorisk.numerics.runtime import Mapper

MAX_PASSES = 1000
MAX_SCALE = 10.0
"""How far a learned scale may move a modality's share of events from its share of what was recorded."""

_TOLERANCE = 1e-5
_WINDOW, _MIN_PASSES = 10, 30
_MAX_MOMENTUM = 0.98


class Descent(NamedTuple):
    """`objectives` has a value for each accepted pass, at the point where that pass began."""

    factors: Factors
    objectives: list[float]
    converged: bool


@dataclass(frozen=True)
class Solver:
    """`tied` gives every modality an equal share of each phenotype's events, as the paper does."""

    tied: bool = False
    mapper: Mapper = map

    def first_shares(self, records: Records) -> np.ndarray:
        totals = np.ones(len(records.spans)) if self.tied else records.by_modality(records.counts().sum(axis=0)) + 1
        return totals / totals.sum()

    def descend(self, records: Records, start: Factors, most_passes: int = MAX_PASSES, plain: int = 10) -> Descent:
        """The first `plain` passes have no momentum. Later, a step that would raise the objective is discarded."""
        rank, rows = start.profiles.shape[1], records.block_rows()
        blocks = hold(self.mapper, _start_block, (records.block(), start.scores), rows, [0] * len(rows))
        shares, recorded = records.by_modality(start.profiles).mean(axis=1), self.first_shares(records)
        previous = current = start.profiles.astype(np.float32, order="C")
        objectives: list[float] = []
        streak, accept, converged = 0, False, False
        for done in range(most_passes):
            momentum = min(streak / (streak + 3), _MAX_MOMENTUM) if done >= plain else 0.0
            ahead = np.empty_like(current)
            extrapolate(current, previous, np.float32(momentum), ahead)
            ahead = normalised(records, ahead, shares)
            [sums] = blocks.run(em_step, [Move(padded(ahead), momentum, accept)])
            accept = momentum == 0 or sums.objective <= objectives[-1]
            streak = streak + 1 if accept and done + 1 >= plain else 0
            if accept:
                expected = ahead * sums.pull[:, :rank]
                if not self.tied:
                    shares = _next_shares(records.by_modality(expected).sum(axis=1), shares, recorded)
                previous, current = current, normalised(records, expected, shares)
                objectives.append(float(sums.objective))
                if converged := _has_settled(objectives, records.cells.nnz):
                    break
        scores = np.concatenate(blocks.each(lambda _, trail: (trail.proposed if accept else trail.current)[:, :rank]))
        return Descent(Factors(scores, current), objectives, converged)

    def project(self, records: Records, profiles: np.ndarray, start: np.ndarray, seen: np.ndarray) -> np.ndarray:
        """The most likely scores under fixed profiles, given the items that the mask `seen` marks."""
        exposure = profiles[seen].sum(axis=0, dtype=np.float64)
        return self.project_with_prior(records, profiles, start, 0.0, exposure, MAX_PASSES)

    def project_with_prior(
        self,
        records: Records,
        profiles: np.ndarray,
        means: np.ndarray,
        pseudo_count: float,
        exposure: np.ndarray,
        most_passes: int,
    ) -> np.ndarray:
        """The same under a gamma prior of strength `pseudo_count` that pulls the scores towards `means`."""
        start, rates = padded(np.array([means, np.maximum(exposure + pseudo_count / means, FLOOR)]))
        rates[len(means) :] = np.inf  # keeps the padding at the floor
        fixed = (padded(profiles), start, np.float32(pseudo_count), rates, most_passes, np.float32(_TOLERANCE))
        rows = records.block_rows()
        found = hold(
            self.mapper, lambda _, own: (None, project_rows(own, *fixed)), (records.block(),), rows, [0] * len(rows)
        )
        return np.concatenate([part[:, : len(means)] for part in found.get_states()])


def _start_block(_: int, block: Block, scores: np.ndarray) -> tuple[Block, Trail]:
    return block, Trail(*(padded(scores) for _ in Trail._fields))


def normalised(records: Records, weights: np.ndarray, shares: np.ndarray) -> np.ndarray:
    """Profiles in proportion to `weights` within each modality, which sum to that modality's share."""
    profiles = np.maximum(weights, np.float32(1e-25), dtype=np.float32)
    for span, factor in zip(records.spans, shares[:, None] / records.by_modality(profiles), strict=True):
        profiles[span] *= factor.astype(np.float32)
    return np.maximum(profiles, FLOOR, out=profiles)


def _next_shares(events: np.ndarray, shares: np.ndarray, recorded: np.ndarray) -> np.ndarray:
    """Shares in proportion to the expected events, within bounds: censoring lets a binary modality's run away."""
    bounded = np.minimum(events, MAX_SCALE * recorded * ((events + 1) / recorded).min()) + FLOOR
    bounded /= bounded.sum()
    # Bounding could undo the ascent that makes this an EM step.
    return bounded if events @ np.log(bounded / shares) >= 0 else shares


def _has_settled(objectives: list[float], n_cells: int) -> bool:
    """The objective changes sign while fitting, so the tolerance is for each stored cell, and is not relative."""
    return len(objectives) >= _MIN_PASSES and objectives[-1 - _WINDOW] - objectives[-1] < _WINDOW * _TOLERANCE * n_cells
