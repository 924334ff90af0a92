"""What a search comes to: the reported estimates, and a model of all rows for prediction."""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np
from scipy.special import expit

from phenorisk.errors import SMALL_COUNT
from phenorisk.models.fusion import tree
from phenorisk.models.fusion.candidates import Fusion
from phenorisk.models.fusion.discovery import LEVEL, UNASSIGNED, Cohort, heterogeneity, unit_summaries
from phenorisk.models.fusion.inference import (
    Estimates,
    count_people,
    estimate,
    group_counts,
    looks_smooth,
    standardised_risks,
)
from phenorisk.models.fusion.logistic import Fit, Rows, deviations, fit_logistic
from phenorisk.models.fusion.mixture import choose_groups, memberships
from phenorisk.models.fusion.search import Finding, Search, Trial
from phenorisk.models.fusion.summaries import Summaries
from phenorisk.numerics.counts import is_small


@dataclass(frozen=True)
class Predictor:
    shared: np.ndarray
    intercepts: np.ndarray
    centres: np.ndarray
    unit_slopes: np.ndarray
    group_slopes: np.ndarray
    shares: np.ndarray
    """Of the units, in each group."""

    def risks(self, basis: np.ndarray, exposures: np.ndarray, units: np.ndarray) -> np.ndarray:
        """An unknown unit, -1, has a typical baseline, and its risk is averaged over the groups."""
        log_odds, known = self.shared @ basis, units != UNASSIGNED
        risks, own = np.empty(len(units)), units[known]
        slopes = (deviations(exposures[:, known], own, self.centres) * self.unit_slopes[own].T).sum(axis=0)
        risks[known] = expit(log_odds[known] + self.intercepts[own] + slopes)
        risks[~known] = self.shares @ expit(log_odds[~known] + self.group_slopes @ np.nan_to_num(exposures[:, ~known]))
        return risks

    def averaged(self) -> Self:
        """With every group's slope replaced by their mean, and their shares made equal."""
        slopes = np.tile(self.shares @ self.group_slopes, (len(self.shares), 1))
        return replace(self, group_slopes=slopes, shares=np.full(len(slopes), 1 / len(slopes)))

    def take(self, units: np.ndarray) -> Self:
        parts = {name: getattr(self, name)[units] for name in ("intercepts", "centres", "unit_slopes")}
        return replace(self, **parts)


@dataclass(frozen=True)
class Conclusion:
    exposures: np.ndarray
    settings: np.ndarray
    """(exposure, 2): the low and high values at which absolute risks are given."""
    predictor: Predictor
    overall: Estimates
    """With one slope, on all rows."""
    proposed: Estimates | None
    split: bool
    """Whether the proposed groups are the answer."""
    labels: np.ndarray
    """Each unit's proposed group."""
    estimates: np.ndarray
    precisions: np.ndarray
    """With `estimates`, the units' summaries on the rows that proposed the groups."""
    leaves: np.ndarray | None
    tests: np.ndarray
    """(2, 4): heterogeneity and confirmation; each a statistic, its degrees of freedom, a p-value and that adjusted."""
    ranking: np.ndarray
    """(candidate, 6): the predictor, its test's three parts, the groups proposed, and their adjusted p-value."""
    continuous: bool
    converged: bool


def conclude(cohort: Cohort, search: Search, fusion: Fusion, settings: np.ndarray) -> Conclusion:
    finding = search.best
    problem, proposal, trial = finding.problem, finding.proposal, finding.trial
    rows, together = problem.rows, np.zeros(len(problem.rows.centres), int)
    pooled = fit_logistic(rows, start=proposal.fit)
    everyone = Trial(np.arange(len(rows.units)), rows, together, pooled, estimate(rows, pooled, together, 1))
    split = trial is not None and (finding.confirmed or finding.test is None)
    final, labels = pooled, together
    if split and trial is not None:
        rows, labels = problem.in_leaves(proposal.leaves), proposal.fitting_labels
        final = fit_logistic(rows, labels, trial.fit)
    test = heterogeneity(problem, pooled)
    adjusted = min(1, test.p_value * max(1, len(search.ranking)))
    summaries = unit_summaries(rows, final, labels) if rows.shrink and (split or adjusted < LEVEL) else None

    def with_risks(trial: Trial) -> Estimates:
        values = cohort.values if trial is everyone else cohort.values.take(trial.positions, axis=1)
        arguments = problem.exposures, settings, trial.rows, trial.fit, trial.labels
        risks = standardised_risks(cohort.design, values, *arguments)
        n_groups, people = len(trial.estimates.slopes), cohort.people
        people = None if people is None else people[trial.positions]
        counts = group_counts(trial.labels[trial.rows.units], n_groups, trial.rows.outcomes, people)
        return replace(trial.estimates, counts=counts, standardised=risks[:n_groups])

    predictor = _predictor(rows, final, proposal.labels if split else together, summaries)

    return Conclusion(
        exposures=np.array(problem.exposures),
        settings=settings,
        predictor=_without_telling_centres(predictor, rows, cohort, problem.exposures),
        overall=with_risks(everyone),
        proposed=with_risks(trial) if trial else None,
        split=split,
        labels=proposal.labels,
        estimates=proposal.summaries.estimates,
        precisions=proposal.summaries.precisions,
        leaves=proposal.leaves,
        tests=np.array([(*test, adjusted), (*(finding.test or (np.nan,) * 3), finding.adjusted)], float),
        ranking=_ranking(search),
        continuous=_units_look_smooth(summaries, fusion) if summaries else _rules_look_smooth(cohort, finding),
        converged=all(fit.converged for fit in (proposal.fit, pooled, final, (trial or everyone).fit)),
    )


def _predictor(rows: Rows, fit: Fit, labels: np.ndarray, summaries: Summaries | None) -> Predictor:
    """A named unit's slope is weighted by its chance of each group, which predicts better than its label."""
    sizes = np.bincount(labels[labels != UNASSIGNED])
    slopes, shares = fit.slopes[: len(sizes)], sizes / sizes.sum()
    unit_slopes = memberships(summaries, slopes, shares)[0] @ slopes if summaries else slopes[labels]
    return Predictor(fit.shared, fit.intercepts, rows.centres, unit_slopes, slopes, shares)


def _without_telling_centres(predictor: Predictor, rows: Rows, cohort: Cohort, exposures: tuple[int, ...]) -> Predictor:
    """A unit's mean exposure gives way to the cohort's if it rests on few patients, or is a flag's small count.

    The unit's mean log-odds stay as they were, and so does each risk where its exposure has no gaps.
    """
    centres, intercepts, n_units = predictor.centres.copy(), predictor.intercepts.copy(), len(predictor.centres)
    sizes = np.maximum(np.bincount(rows.units, minlength=n_units), 1)

    def count(chosen: np.ndarray) -> np.ndarray:
        return count_people(rows.units, n_units, chosen, cohort.people)

    for a, j in enumerate(exposures):
        values, known = cohort.values[j], ~np.isnan(cohort.values[j])
        subsets = [values == 0, values == 1] if cohort.design.n_levels[j] else [] if known.all() else [known]
        if not subsets:
            continue
        telling = is_small(np.array([count(subset) for subset in subsets])).any(axis=0)
        telling &= count(np.ones_like(known)) > SMALL_COUNT  # smaller units are not saved at all
        shifts = np.where(telling, centres[:, a], 0)
        intercepts -= np.bincount(rows.units, known, n_units) / sizes * predictor.unit_slopes[:, a] * shifts
        centres[:, a] -= shifts
    return replace(predictor, centres=centres, intercepts=intercepts)


def _units_look_smooth(summaries: Summaries, fusion: Fusion) -> bool:
    return (
        bool(summaries.informative.sum() > 1)
        and choose_groups(summaries.take(summaries.informative), fusion).continuous
    )


def _rules_look_smooth(cohort: Cohort, finding: Finding) -> bool:
    proposal, trial, design = finding.proposal, finding.trial, cohort.design
    if proposal.leaves is None or trial is None:
        return False
    used = tree.used_predictors(proposal.leaves, proposal.labels)
    if design.n_levels[used].all():
        return False
    lines = np.nan_to_num(design.exposures(cohort.values, used[design.n_levels[used] <= 2].tolist()))
    flags = [
        cohort.values[j] == level for j in used[design.n_levels[used] > 2] for level in range(1, design.n_levels[j])
    ]
    return looks_smooth(trial.rows, trial.fit, np.vstack([lines, *flags])[:, trial.positions])


def _ranking(search: Search) -> np.ndarray:
    searched = {one.problem.exposures[0]: (one.proposal.n_groups, one.adjusted) for one in search.findings}
    return np.array([(j, *test, *searched.get(j, (np.nan, np.nan))) for j, test in search.ranking]).reshape(-1, 6)
