"""The prior of the outcome layer's effects, learned from the effects themselves.

An effect is a vector over the outcomes, N(0, s C). C is common to all, so a rare outcome borrows from the frequent
ones; with some probability it gives way to a shape in which one outcome stands out. The scale s is log-normal, with
a centre and spread for each kind of term. Both live on grids and are averaged over, not fixed.

The data enter as *cavities*: what the likelihood and all other effects say about one effect, as a precision and a
shift for each outcome.
"""

from dataclasses import dataclass, field
from enum import IntEnum
from typing import NamedTuple

import numpy as np
from scipy.special import logsumexp, softmax


class Kind(IntEnum):
    LINE, BEND, FLAG, GAP, SCORE, POPULATION, DEVIATION, PRODUCT = range(8)


TYPICAL_LOG_SCALE = np.array([-4.0, -6.0, -3.0, -4.0, -4.5, -3.0, -8.5, -10.0])
"""By kind: the log variance of an effect before the data speak, give or take `_DOUBT`."""
_DOUBT = np.array([2.0, 2.0, 2.0, 2.0, 2.0, 2.0, 3.0, 4.0])

_LOG_SCALES = np.arange(-16.0, 4.0)
_SCALES = np.exp(_LOG_SCALES)
_CENTRES, _SPREADS = (axis.ravel() for axis in np.meshgrid(np.arange(-20, 1, 0.5), [0.5, 1.0, 1.5, 2.2, 3.0]))
_SCALE_GIVEN_SETTING = softmax(-(((_LOG_SCALES - _CENTRES[:, None]) / _SPREADS[:, None]) ** 2) / 2, axis=1)

_FIT_FLOOR, _INTERVAL_FLOOR = 0.8, 0.2
"""A stand-in's precision is at least this over the effect's posterior mean square."""
_CHANCE_ONE_STANDS_OUT = 1 / 3
_PULL_TO_IDENTITY, _PULL_TO_DIAGONAL = 2.0, 10.0
"""The prior on C, in numbers of effects."""


class _Gaussians(NamedTuple):
    """An effect's posterior at each scale, in a basis (effect, outcome, direction) that makes it diagonal."""

    log_evidence: np.ndarray
    basis: np.ndarray
    mean: np.ndarray
    variance: np.ndarray

    def moments(self, weights: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """E[b] and E[b b'], summed over the scales with weights (effect, scale)."""
        weighted = weights[..., None] * self.mean
        second = weighted.mT @ self.mean + (weights[:, None] @ self.variance) * np.eye(self.basis.shape[1])
        return (self.basis @ weighted.sum(axis=1)[..., None])[..., 0], self.basis @ second @ self.basis.mT


def _gaussians(precision: np.ndarray, shift: np.ndarray, shape: np.ndarray) -> _Gaussians:
    root = np.linalg.cholesky(shape)
    information, directions = np.linalg.eigh(root.T * precision[:, None, :] @ root)
    basis = root @ directions
    signal = shift[:, None, :] @ basis
    kept = 1 / (1 + _SCALES[:, None] * np.maximum(information, 0)[:, None, :])
    variance = _SCALES[:, None] * kept
    return _Gaussians((np.log(kept) + variance * signal**2).sum(axis=2) / 2, basis, variance * signal, variance)


def _evidence_for_settings(log_evidence: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Relative evidence (group, scale), and (group, setting) with the scale summed out."""
    evidence = np.exp(log_evidence - log_evidence.max(axis=1, keepdims=True))
    return evidence, evidence @ _SCALE_GIVEN_SETTING.T + 1e-300


@dataclass
class Shrinkage:
    shape: np.ndarray
    """C, with a mean diagonal of 1."""
    passed_over: np.ndarray = field(default_factory=lambda: np.zeros((len(Kind), len(_CENTRES))))
    """(kind, setting): log evidence from candidates left out of the model, which undoes the bias of choosing."""
    passed_over_scale: np.ndarray = field(default_factory=lambda: np.zeros((len(Kind), len(_CENTRES))))
    """(kind, setting): those candidates' expected scale."""
    belief: np.ndarray = field(init=False)
    """(kind, setting): the latest posterior."""

    def choose(self, kind: Kind, precision: np.ndarray, shift: np.ndarray, at_most: int) -> np.ndarray:
        """The candidates that the data favour most. The others still count as evidence about the prior."""
        parts = np.array_split(np.arange(len(shift)), 1 + len(shift) // 2000)
        log_evidence = np.vstack([_gaussians(precision[i], shift[i], self.shape).log_evidence for i in parts])
        plausible = log_evidence[:, (_LOG_SCALES >= -7) & (_LOG_SCALES <= -2)]
        support = logsumexp(plausible, axis=1) - np.log(plausible.shape[1])
        worthwhile = (support > 1).sum() if kind == Kind.PRODUCT else at_most
        chosen = np.argsort(-support, kind="stable")[: min(at_most, worthwhile)]
        evidence, by_setting = _evidence_for_settings(np.delete(log_evidence, chosen, axis=0))
        self.passed_over[kind] = np.log(by_setting).sum(axis=0)
        # Each counts as far as it occurs in the data.
        weights = np.delete(precision.sum(axis=1), chosen)
        scales = evidence * _SCALES @ _SCALE_GIVEN_SETTING.T / by_setting
        self.passed_over_scale[kind] = weights @ scales / (weights.sum() + 1e-300)
        return chosen

    def left_out_variance(self) -> np.ndarray:
        """(2, outcome): the mean squared effect of a product, and of a deviation, that was not chosen."""
        scales = (self.belief * self.passed_over_scale).sum(axis=1)
        return np.outer(scales[[Kind.PRODUCT, Kind.DEVIATION]], np.diag(self.shape))

    def sites(
        self, precision: np.ndarray, shift: np.ndarray, kinds: np.ndarray, groups: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Improve C, then give the Gaussians that stand in for each effect's prior: precision, shift, and the
        precision that intervals use.

        Effects in one group share a scale. Each Gaussian, times its cavity, has the exact posterior mean and variance.
        """
        for _ in range(3):
            self._improve_shape(precision, shift, kinds, groups)
        n_outcomes = len(self.shape)
        shapes, chances = [self.shape], [1.0]
        if n_outcomes > 1:
            shapes += [0.2 * self.shape + np.diag(n_outcomes * row) for row in np.diag(np.diag(self.shape))]
            chances = [1 - _CHANCE_ONE_STANDS_OUT] + [_CHANCE_ONE_STANDS_OUT / n_outcomes] * n_outcomes
        options = [_gaussians(precision, shift, shape) for shape in shapes]
        joint = np.array([option.log_evidence for option in options]) + np.log(chances)[:, None, None]
        scales = self._scale_posterior(logsumexp(joint, axis=0), kinds, groups)
        moments = [
            option.moments(scales * share) for option, share in zip(options, softmax(joint, axis=0), strict=True)
        ]
        mean, second = (sum(part) for part in zip(*moments, strict=True))
        variance = np.maximum(np.diagonal(second, axis1=1, axis2=2) - mean**2, 1e-12)
        # A heavy tail can ask for a negative precision. A floor keeps the fit convex, and the mean stays exact.
        firm, loose = (
            np.maximum(1 / variance - precision, floor / (variance + mean**2))
            for floor in (_FIT_FLOOR, _INTERVAL_FLOOR)
        )
        return firm, mean * (firm + precision) - shift, loose

    def _scale_posterior(self, log_evidence: np.ndarray, kinds: np.ndarray, groups: np.ndarray) -> np.ndarray:
        """(effect, scale), averaged over each kind's centre and spread."""
        _, firsts, members = np.unique(groups, return_index=True, return_inverse=True)
        by_group = np.zeros((len(firsts), len(_SCALES)))
        np.add.at(by_group, members, log_evidence)
        evidence, by_setting = _evidence_for_settings(by_group)
        belief = self.passed_over - ((_CENTRES - TYPICAL_LOG_SCALE[:, None]) / _DOUBT[:, None]) ** 2 / 2
        belief += np.eye(len(Kind))[kinds[firsts]].T @ np.log(by_setting)
        self.belief = softmax(belief, axis=1)
        return (evidence * (self.belief[kinds[firsts]] / by_setting @ _SCALE_GIVEN_SETTING))[members]

    def _improve_shape(self, precision: np.ndarray, shift: np.ndarray, kinds: np.ndarray, groups: np.ndarray) -> None:
        """An EM step in which an effect counts as far as the data inform it; the rest would only repeat the old C."""
        option = _gaussians(precision, shift, self.shape)
        scales = self._scale_posterior(option.log_evidence, kinds, groups)
        informed = 1 - 1 / (1 + precision.sum(axis=1) * (scales @ _SCALES))
        total = np.tensordot(informed, option.moments(scales / _SCALES)[1], 1)
        total += np.diag(_PULL_TO_IDENTITY + _PULL_TO_DIAGONAL * np.diag(self.shape))
        self.shape = total / np.diag(total).mean()
