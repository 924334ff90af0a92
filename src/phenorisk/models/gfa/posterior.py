"""A fit's parameters, and what they say about any rows."""

from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from typing import NamedTuple, Self

import numpy as np
from scipy.special import ndtr

from phenorisk.models.gfa.rows import DAMPING
from phenorisk.models.latent.cells import MISSING, Cells, from_tiles, make_block
from phenorisk.models.latent.variational_rows import Columns, independent_columns, infer, linear_predictors
from phenorisk.numerics.packed import at

_SCORING_STEPS = 25
_STEPS_PER_DRAW = 3
"""Enough, because each draw starts from the scores under the posterior mean."""
_PREDICTIVE_DRAWS = 100


class Reading(NamedTuple):
    """Each is (row, factor) or (row, wanted column)."""

    scores: np.ndarray
    score_variance: np.ndarray
    estimate: np.ndarray
    """A flag's probability, or a number's mean."""
    centre: np.ndarray
    """The mean of the linear predictor."""
    variance: np.ndarray
    """Its variance."""


@dataclass(frozen=True)
class Posterior:
    """Moments of the loadings, and for the sampler its aligned draws too. Binary columns come first."""

    views: np.ndarray
    """Each column's view."""
    n_flags: int
    mean: np.ndarray
    """(k + intercept, column)"""
    variance: np.ndarray
    noise_variance: np.ndarray
    activity: np.ndarray
    """(k, view)"""
    recurrence: np.ndarray
    """(k,): the share of the other restarts that found the factor; NaN with none."""
    bounds: np.ndarray
    """The variational bound after each accepted step."""
    settled: bool
    draws: dict[str, np.ndarray] = field(default_factory=dict)

    def read(self, cells: Cells, wanted: np.ndarray) -> Reading:
        """Scores and the wanted columns, given the observed cells. Draws are averaged as predictions, not loadings."""
        block, k = make_block(cells), len(self.activity)
        columns = independent_columns(self.mean, self.variance, self.noise_variance)
        start, count, totals = infer(block, columns, _SCORING_STEPS, damping=DAMPING), 0, [np.zeros(())] * 5
        diagonal, n_flags = [at(h, h) for h in range(k)], np.searchsorted(wanted, self.n_flags)
        for current in self._sample() if self.draws else [columns]:
            beliefs = infer(block, current, _STEPS_PER_DRAW, start, damping=DAMPING) if self.draws else start
            centre, variance = linear_predictors(beliefs, current, wanted)
            estimate = centre.copy()
            estimate[:, :n_flags] = ndtr(centre[:, :n_flags] / np.sqrt(1 + variance[:, :n_flags]))
            moments = beliefs.first[:, :k], beliefs.second[:, diagonal], estimate, centre, variance + centre**2
            count, totals = count + 1, list(map(np.add, totals, moments))
        scores, squares, estimate, centre, second = (from_tiles(total / count, len(cells.flags)) for total in totals)
        return Reading(scores, np.maximum(squares - scores**2, 0), estimate, centre, np.maximum(second - centre**2, 0))

    def _sample(self) -> Iterator[Columns]:
        loadings, noise = self.draws["loadings"], self.draws["noise_variance"]
        total = noise.shape[0] * noise.shape[1]
        for place in np.linspace(0, total - 1, min(total, _PREDICTIVE_DRAWS), dtype=int):
            draw = divmod(place, noise.shape[1])
            yield independent_columns(loadings[draw].astype(float), 0 * self.mean, noise[draw].astype(float))

    def hide(self, cells: Cells, view: int) -> Cells:
        """The cells with a gap throughout one view."""
        own = self.views == view
        flags = np.where(own[: self.n_flags], np.int8(MISSING), cells.flags)
        return Cells(flags, np.where(own[self.n_flags :], np.float32("nan"), cells.numbers))

    def variance_explained(self) -> np.ndarray:
        """(k, view): the mean over a view's columns of the share of (latent) variance that a factor carries."""
        # A rare flag's loading is barely known, and its uncertainty must not count as explained.
        squares = (self.mean**2 + self.variance * (np.arange(len(self.views)) >= self.n_flags))[:-1]
        members = self.views[:, None] == np.arange(self.activity.shape[1])
        return squares / (squares.sum(axis=0) + self.noise_variance) @ (members / members.sum(axis=0))

    def without(self, dropped: np.ndarray) -> Self:
        """The same variational fit, with the factors that `dropped` marks counted as noise."""
        rows = np.append(~dropped, True)
        noise_variance = self.noise_variance + (self.mean[~rows] ** 2).sum(axis=0)
        unit = np.where(np.arange(len(self.views)) < self.n_flags, noise_variance, 1)  # A flag's noise must stay 1.
        return replace(
            self,
            mean=self.mean[rows] / np.sqrt(unit),
            variance=self.variance[rows] / unit,
            noise_variance=noise_variance / unit,
            activity=self.activity[~dropped],
            recurrence=self.recurrence[~dropped],
        )

    def strongest_first(self) -> np.ndarray:
        return np.argsort(-self.variance_explained().sum(axis=1), kind="stable")

    def tidied(self) -> Self:
        """The same fit with the strongest factor first, and each factor's large loadings mostly positive."""
        order = self.strongest_first()
        rows = np.append(order, len(order))
        signs = np.append(np.where((self.mean**2 * self.mean)[order].sum(axis=1) < 0, -1, 1), 1)[:, None]
        return replace(
            self,
            mean=self.mean[rows] * signs,
            variance=self.variance[rows],
            activity=self.activity[order],
            recurrence=self.recurrence[order],
        )
