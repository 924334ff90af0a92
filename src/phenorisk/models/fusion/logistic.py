"""Logistic regression with an intercept for each unit and slopes for each group of units, by Newton's method.

    log-odds = basis' shared + centre_u' between + offset_u + (x - centre_u)' slopes[group of u]

The offsets are never fused: differences in baseline risk would otherwise pass for differences in slope.
"""

from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple, Self

import numpy as np

from phenorisk.numerics.compiled import kernel

RIDGE = 0.01
"""A normal prior of standard deviation 10 on each standardised coefficient keeps them finite under separation."""
_BLOCK = 256
_MAX_PASSES = 100
_TOLERANCE = 1e-6
_VAGUE = 1.0
"""A slope's variance above which its rows hardly determine it."""


@dataclass(frozen=True)
class Rows:
    basis: np.ndarray
    """(term, row)"""
    exposures: np.ndarray
    """(exposure, row), with NaN for gaps."""
    outcomes: np.ndarray
    weights: np.ndarray
    patients: np.ndarray | None
    units: np.ndarray
    centres: np.ndarray
    """(unit, exposure): each unit's mean exposure."""
    shrink: bool
    """Whether offsets are drawn towards a line in the centres, by a learned amount, or are free."""

    @cached_property
    def deviations(self) -> np.ndarray:
        return deviations(self.exposures, self.units, self.centres)

    def take(self, rows: np.ndarray) -> Self:
        basis, exposures = self.basis.take(rows, axis=1), self.exposures.take(rows, axis=1)
        patients = None if self.patients is None else self.patients[rows]
        outcomes, weights, units = self.outcomes[rows], self.weights[rows], self.units[rows]
        return type(self)(basis, exposures, outcomes, weights, patients, units, self.centres, self.shrink)


def deviations(exposures: np.ndarray, units: np.ndarray, centres: np.ndarray) -> np.ndarray:
    """(exposure, row) about each unit's centre. A row with a gap sits at the centre, so it tells nothing of a slope."""
    return np.ascontiguousarray(np.where(np.isnan(exposures), 0, exposures - centres.T.take(units, axis=1)))


def unit_centres(exposures: np.ndarray, units: np.ndarray, n_units: int) -> np.ndarray:
    centres = np.zeros((n_units, len(exposures)))
    for a, column in enumerate(exposures):
        known = ~np.isnan(column)
        counts = np.bincount(units, known, n_units)
        centres[:, a] = np.bincount(units, np.where(known, column, 0), n_units) / np.maximum(counts, 1)
    return centres


class _System(NamedTuple):
    """The log-likelihood's gradient and information, in the coefficients and in the offsets."""

    gradient: np.ndarray
    information: np.ndarray
    offset_gradient: np.ndarray
    offset_information: np.ndarray
    cross: np.ndarray
    """(unit, coefficient)"""

    def reduced(self, variance: float) -> tuple[np.ndarray, np.ndarray]:
        """The coefficients' penalised information with the offsets eliminated, and `cross` over the offsets'."""
        leaning = self.cross / (self.offset_information + 1 / variance)[:, None]
        return self.information + RIDGE * np.eye(len(self.gradient)) - self.cross.T @ leaning, leaning

    def step(self, coefficients: np.ndarray, offsets: np.ndarray, variance: float) -> tuple[np.ndarray, ...]:
        """Newton's step in the coefficients and in the offsets, and its decrement."""
        gradient, own = self.gradient - RIDGE * coefficients, self.offset_gradient - offsets / variance
        information, leaning = self.reduced(variance)
        step = np.linalg.solve(information, gradient - own @ leaning)
        offset_step = own / (self.offset_information + 1 / variance) - leaning @ step
        return step, offset_step, gradient @ step + own @ offset_step


@dataclass(frozen=True)
class Fit:
    shared: np.ndarray
    between: np.ndarray
    slopes: np.ndarray
    """(group, exposure)"""
    offsets: np.ndarray
    variance: float
    intercepts: np.ndarray
    """Each unit's log-odds at its centre, less the shared terms."""
    risks: np.ndarray
    deviance: float
    converged: bool
    system: _System
    expansion: np.ndarray


def fit_logistic(rows: Rows, labels: np.ndarray | None = None, start: Fit | None = None) -> Fit:
    """`labels` gives each unit's group; by default there is one. `start` only saves steps."""
    d, (n_units, p) = len(rows.basis), rows.centres.shape
    labels = np.zeros(n_units, int) if labels is None else labels
    expansion, n_groups = _expansion(rows.centres, labels), labels.max() + 1
    coefficients, offsets, variance = _start(rows, n_groups, start)
    previous, risks = (coefficients, offsets, np.inf), np.empty(len(rows.outcomes))

    def objective(coefficients: np.ndarray, offsets: np.ndarray, deviance: float) -> float:
        return deviance + RIDGE * coefficients @ coefficients + offsets @ offsets / variance

    for _ in range(_MAX_PASSES):
        local = expansion @ coefficients[d:]
        local[:, 0] += offsets
        arrays = rows.basis, rows.deviations, rows.units, rows.outcomes, rows.weights
        total, by_unit, deviance = _pass(*arrays, coefficients[:d], local, risks)
        if not objective(coefficients, offsets, deviance) <= objective(*previous) * (1 + 1e-12):
            coefficients, offsets = (coefficients + previous[0]) / 2, (offsets + previous[1]) / 2
            continue
        system, previous = _assemble(total, by_unit, expansion), (coefficients, offsets, deviance)
        if rows.shrink:
            pulls = (offsets + system.step(coefficients, offsets, variance)[1]) * (by_unit[:, 0, 0] + 1 / variance)
            variance = _offset_variance(pulls, system.offset_information, variance)
        step, offset_step, decrement = system.step(coefficients, offsets, variance)
        if decrement < _TOLERANCE:
            break
        coefficients, offsets = coefficients + step, offsets + offset_step
    coefficients, offsets, deviance = previous
    shared, between, slopes = np.split(coefficients, [d, d + p])
    parts = shared, between, slopes.reshape(n_groups, p), offsets, variance, rows.centres @ between + offsets
    return Fit(*parts, risks, deviance, bool(decrement < _TOLERANCE), system, expansion)


def _start(rows: Rows, n_groups: int, start: Fit | None) -> tuple[np.ndarray, np.ndarray, float]:
    d, (n_units, p) = len(rows.basis), rows.centres.shape
    coefficients, offsets = np.zeros(d + p + n_groups * p), np.zeros(n_units)
    if start is None:
        events = rows.weights @ rows.outcomes
        coefficients[0] = np.log((events + 0.5) / (rows.weights.sum() - events + 0.5))
        return coefficients, offsets, 0.25 if rows.shrink else 1 / RIDGE
    slopes = start.slopes if len(start.slopes) == n_groups else np.tile(start.slopes.mean(axis=0), (n_groups, 1))
    coefficients[:d] = start.shared
    if start.slopes.shape[1] == p:
        coefficients[d:] = np.r_[start.between if rows.shrink else slopes.mean(axis=0), slopes.ravel()]
    return coefficients, offsets + (start.offsets if len(start.offsets) == n_units else 0), start.variance


def _expansion(centres: np.ndarray, labels: np.ndarray) -> np.ndarray:
    """(unit, 1 + exposure, coefficient): a unit's intercept and slopes from `between` and the groups' slopes."""
    n_units, p = centres.shape
    expansion = np.zeros((n_units, 1 + p, p * (labels.max() + 2)))
    expansion[:, 0, :p] = centres
    for a in range(p):
        expansion[np.arange(n_units), 1 + a, p * (labels + 1) + a] = 1
    return expansion


def _assemble(total: np.ndarray, by_unit: np.ndarray, expansion: np.ndarray) -> _System:
    n_units, q, n_local = expansion.shape
    mixed = np.concatenate([by_unit[..., q:-1], by_unit[..., :q] @ expansion, by_unit[..., -1:]], axis=2)
    lower = expansion.reshape(n_units * q, n_local).T @ mixed.reshape(n_units * q, -1)
    d = len(total) - q - 1
    whole = np.vstack([np.hstack([total[q:-1, q:-1], lower[:, :d].T, total[q:-1, -1:]]), lower])
    return _System(whole[:, -1], whole[:, :-1], by_unit[:, 0, -1], by_unit[:, 0, 0].copy(), mixed[:, 0, :-1])


@kernel
def _offset_variance(pulls: np.ndarray, information: np.ndarray, variance: float) -> float:
    """Iterate variance = sum offset^2 / sum of the offsets' effective degrees of freedom, with no pass over rows."""
    for _ in range(100):
        squares, degrees = 0.0, 0.0
        for u in range(len(pulls)):
            spread = 1 / (information[u] + 1 / variance)
            squares += (pulls[u] * spread) ** 2
            degrees += information[u] * spread
        variance = min(max(squares / degrees, 0.001), 4.0)
    return variance


@kernel
def _pass(
    basis: np.ndarray,
    deviations: np.ndarray,
    units: np.ndarray,
    outcomes: np.ndarray,
    weights: np.ndarray,
    shared: np.ndarray,
    local: np.ndarray,
    risks: np.ndarray,
) -> tuple[np.ndarray, np.ndarray, float]:
    """Weighted products of (1, deviations, basis, working residual): in all, and the first 1 + p rows of them by unit.

    Also fills `risks`, and returns the deviance.
    """
    q = local.shape[1]
    width = q + len(basis) + 1
    total, by_unit, deviance = np.zeros((width, width)), np.zeros((len(local), q, width)), 0.0
    for first in range(0, len(units), _BLOCK):
        block = np.empty((min(_BLOCK, len(units) - first), width))
        for k in range(len(block)):
            i, u = first + k, units[first + k]
            log_odds, block[k, 0] = local[u, 0], 1.0
            for a in range(1, q):
                block[k, a] = deviations[a - 1, i]
                log_odds += local[u, a] * block[k, a]
            for j in range(len(basis)):
                block[k, q + j] = basis[j, i]
                log_odds += shared[j] * basis[j, i]
            tail = np.exp(-abs(log_odds))
            risks[i] = (1.0 if log_odds > 0 else tail) / (1 + tail)
            deviance += 2 * weights[i] * (np.log(1 + tail) + max(log_odds, 0.0) - outcomes[i] * log_odds)
            spread = max(risks[i] * (1 - risks[i]), 1e-12)
            block[k, -1], root = (outcomes[i] - risks[i]) / spread, np.sqrt(weights[i] * spread)
            for j in range(width):
                block[k, j] *= root
            for a in range(q):
                factor = block[k, a]
                for j in range(width):
                    by_unit[u, a, j] += factor * block[k, j]
        total += block.T @ block
    return total, by_unit, deviance


def slope_covariance(rows: Rows, fit: Fit) -> tuple[np.ndarray, np.ndarray]:
    """The sandwich covariance of the flattened slopes, clustered by patient, and which slopes are hardly determined.

    Under separation the residuals vanish and the sandwich with them, so those slopes get the model's variance too.
    """
    d, count = len(rows.basis), fit.slopes.size
    information, leaning = fit.system.reduced(fit.variance)
    bread = np.linalg.solve(information, np.eye(len(information))[:, -count:])
    local = fit.expansion @ bread[d:]
    influence = rows.basis.T @ bread[:d] + (local[:, 0] - leaning @ bread)[rows.units]
    for a, deviation in enumerate(rows.deviations, start=1):
        influence += deviation[:, None] * local[rows.units, a]
    influence *= (rows.weights * (rows.outcomes - fit.risks))[:, None]
    if rows.patients is not None:
        influence = np.column_stack([np.bincount(rows.patients, column) for column in influence.T])
    modelled = np.diag(bread[-count:])
    vague = modelled > _VAGUE
    return influence.T @ influence + np.diag(np.where(vague, modelled, 0)), vague
