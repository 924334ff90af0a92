"""Slopes, their uncertainty and absolute risks, for groups that are already fixed."""

from dataclasses import dataclass, field, replace

import numpy as np
from scipy.special import expit, fdtrc

from phenorisk.errors import SMALL_COUNT
from phenorisk.models.fusion.design import Design
from phenorisk.models.fusion.logistic import Fit, Rows, fit_logistic, slope_covariance, unit_centres
from phenorisk.models.fusion.summaries import Test
from phenorisk.numerics.counts import is_small, to_safe_step

ROWS, EVENTS, PATIENTS = 0, 1, 2
_CLEAR_GAIN = 4.0


@dataclass(frozen=True)
class Estimates:
    """Each array's first axis is the group."""

    slopes: np.ndarray
    covariance: np.ndarray
    """Of the flattened slopes; NaN if the same rows chose the groups."""
    vague: np.ndarray
    """Whether separation, collinearity or a lack of events leaves a slope of the group's hardly determined."""
    degrees: np.ndarray
    """Of freedom, from the group's effective number of patients, on which the sandwich rests."""
    risks: np.ndarray
    """The weighted share of rows with the event."""
    counts: np.ndarray = field(default_factory=lambda: np.zeros((0, 5)))
    """(group, 5): rows, events, patients, patients with an event, and patients without."""
    standardised: np.ndarray = field(default_factory=lambda: np.zeros(0))
    """From `standardised_risks`."""

    def without_small_counts(self, totals: np.ndarray) -> "Estimates":
        """If one group has a small count, all lose theirs, since a total less the others would give it away.

        So they do if what they leave of the `totals` is small.
        """
        counts, tiny = self.counts.copy(), is_small(self.counts[:, PATIENTS])
        if not (is_small(counts).any() or is_small(totals - counts.sum(axis=0)).any()):
            return self
        counts[:, slice(None) if tiny.any() else [EVENTS, 3, 4]] = np.nan
        slopes = np.where(tiny[:, None], np.nan, self.slopes)
        hidden = {"risks": self.risks * np.nan, "standardised": self.standardised * np.nan}
        # Degrees of freedom are a count of patients less one.
        degrees = 2 ** np.floor(np.log2(self.degrees)) if tiny.any() else self.degrees
        return replace(self, slopes=slopes, counts=counts, degrees=np.maximum(degrees, SMALL_COUNT), **hidden)

    def with_counts_rounded(self) -> "Estimates":
        """Exact counts could differ by a few from each other, or from those of a report's cohort table."""
        counts = to_safe_step(self.counts)
        with np.errstate(invalid="ignore"):
            moved = np.nan_to_num(counts / self.counts, nan=1)
        risks = (self.risks * moved[:, EVENTS] / moved[:, ROWS]).clip(max=1)
        degrees = np.where(self.degrees > SMALL_COUNT, to_safe_step(self.degrees + 1) - 1, self.degrees)
        return replace(self, counts=counts, risks=risks, degrees=degrees)

    def equal_slopes(self) -> Test:
        """Wald's test, referred to the F distribution that the smallest group warrants."""
        n_groups, p = self.slopes.shape
        contrasts = np.kron(np.diff(np.eye(n_groups), axis=0), np.eye(p))
        gaps = contrasts @ self.slopes.ravel()
        statistic = gaps @ np.linalg.pinv(contrasts @ self.covariance @ contrasts.T, hermitian=True) @ gaps
        return Test(statistic, len(gaps), float(fdtrc(len(gaps), self.degrees.min(), statistic / len(gaps))))


def estimate(rows: Rows, fit: Fit, labels: np.ndarray, n_groups: int) -> Estimates:
    """`labels` are those that `fit` was given. Any group beyond `n_groups` is a nuisance."""
    covariance, vague = slope_covariance(rows, fit)
    size, groups = n_groups * fit.slopes.shape[1], labels[rows.units]
    risks, degrees = np.full(n_groups, np.nan), np.ones(n_groups)
    for group in range(n_groups):
        members = np.flatnonzero(groups == group)
        if not len(members):
            continue
        outcomes, weights = rows.outcomes[members], rows.weights[members]
        masses = weights if rows.patients is None else np.bincount(rows.patients[members], weights)
        risks[group] = weights @ outcomes / weights.sum()
        degrees[group] = max(1, masses.sum() ** 2 / (masses @ masses) - 1)
    vague = vague[:size].reshape(n_groups, -1).max(axis=1)
    return Estimates(fit.slopes[:n_groups], covariance[:size, :size], vague, degrees, risks)


def group_counts(groups: np.ndarray, n_groups: int, outcomes: np.ndarray, people: np.ndarray | None) -> np.ndarray:
    """`Estimates.counts`, from each row's group."""
    events = outcomes > 0
    subsets = np.ones_like(events), events, ~events
    rows = [np.bincount(groups, subset, n_groups)[:n_groups] for subset in subsets]
    patients = rows if people is None else [count_people(groups, n_groups, subset, people) for subset in subsets]
    return np.column_stack([*rows[:2], *patients]).astype(float)


def count_people(sets: np.ndarray, n_sets: int, chosen: np.ndarray, people: np.ndarray | None) -> np.ndarray:
    """How many patients each set of rows has among the `chosen` rows."""
    members, size = sets[chosen], sets.max(initial=0) + 1
    if people is not None:
        members = np.unique(people[chosen] * size + members) % size
    return np.bincount(members, minlength=n_sets)[:n_sets]


def holm(p_values: np.ndarray) -> np.ndarray:
    order, adjusted = np.argsort(p_values), np.empty(len(p_values))
    adjusted[order] = np.minimum(np.maximum.accumulate(p_values[order] * np.arange(len(order), 0, -1)), 1)
    return adjusted


def standardised_risks(
    design: Design,
    values: np.ndarray,
    exposures: tuple[int, ...],
    settings: np.ndarray,
    rows: Rows,
    fit: Fit,
    labels: np.ndarray,
) -> np.ndarray:
    """(group, exposure, setting): the group's mean risk with that exposure at each of its `settings` in every row."""
    groups, owners = labels[rows.units], design.basis(values[:, :0], exposures)[1]
    risks, masses = np.empty((*fit.slopes.shape, settings.shape[1])), np.bincount(groups, rows.weights, len(fit.slopes))
    slopes = fit.slopes.T[:, groups]
    fitted = fit.shared @ rows.basis + fit.intercepts[rows.units] + (rows.deviations * slopes).sum(axis=0)
    for a, j in enumerate(exposures):
        own = fit.shared[owners == j]
        rest = fitted - own @ rows.basis[owners == j] - slopes[a] * (rows.deviations[a] + rows.centres[rows.units, a])
        for k, value in enumerate(settings[a]):
            log_odds = (
                rest + own @ design.terms_at(values, exposures, j, value) + slopes[a] * (value - design.centres[j])
            )
            totals = np.bincount(groups, rows.weights * expit(log_odds), len(risks))
            risks[:, a, k] = totals / np.where(masses > 0, masses, np.nan)
    return risks


def looks_smooth(rows: Rows, grouped: Fit, modifiers: np.ndarray) -> bool:
    """Whether slopes that are straight lines in the `modifiers` (term, row) clearly beat the groups', by AIC."""
    lines = np.vstack([rows.exposures, *(rows.exposures * modifier for modifier in modifiers)])
    smooth = replace(rows, exposures=lines, centres=unit_centres(lines, rows.units, len(rows.centres)))
    gain = grouped.deviance - fit_logistic(smooth, start=grouped).deviance
    return gain - 2 * (len(lines) - grouped.slopes.size) > _CLEAR_GAIN
