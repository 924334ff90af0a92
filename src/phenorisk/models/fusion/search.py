"""One honest search: find groups on half of the patients, and test them on the other half."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from phenorisk.models.fusion.candidates import Fusion
from phenorisk.models.fusion.discovery import LEVEL, Cohort, Problem, Proposal, pose, propose, screen
from phenorisk.models.fusion.inference import Estimates, estimate, holm
from phenorisk.models.fusion.logistic import Fit, Rows, fit_logistic
from phenorisk.models.fusion.summaries import Test

N_SHORTLISTED = 3
"""How many of the ranked exposures are searched for groups."""


@dataclass(frozen=True)
class Question:
    candidates: tuple[int, ...]
    rank: bool
    """Whether to choose one exposure among the candidates, or to take them together."""
    fusion: Fusion
    confirm: bool


@dataclass(frozen=True)
class Trial:
    """A proposal's groups, fitted to the rows at `positions`."""

    positions: np.ndarray
    rows: Rows
    labels: np.ndarray
    fit: Fit
    estimates: Estimates


@dataclass(frozen=True)
class Finding:
    problem: Problem
    proposal: Proposal
    trial: Trial | None
    """None if no groups were proposed."""
    test: Test | None
    """Of equal slopes on the held-back rows; None if nothing was tested."""
    adjusted: float = np.nan
    """Its p-value, corrected for the other exposures that were tested."""

    @property
    def confirmed(self) -> bool:
        return bool(self.adjusted < LEVEL)


@dataclass(frozen=True)
class Search:
    findings: list[Finding]
    ranking: list[tuple[int, Test]]

    @property
    def best(self) -> Finding:
        """The highest-ranked of those confirmed, or else the highest-ranked."""
        return max(self.findings, key=lambda finding: finding.confirmed)


def halves(units: np.ndarray, patients: np.ndarray | None, rng: np.random.Generator) -> tuple[np.ndarray, np.ndarray]:
    """Two sets of rows. Each unit's patients are dealt to them in turn, in random order, with all of their rows."""
    homes = units if patients is None else units[np.unique(patients, return_index=True)[1]]
    second = np.zeros(len(homes), bool)
    second[np.argsort(homes + rng.random(len(homes)))[::2]] = True
    second = second if patients is None else second[patients]
    return np.flatnonzero(~second), np.flatnonzero(second)


def search(cohort: Cohort, question: Question, rng: np.random.Generator) -> Search:
    everyone = np.arange(len(cohort.outcomes))
    first, second = halves(cohort.units, cohort.patients, rng) if question.confirm else (everyone, everyone)
    ranking: list[tuple[int, Test]] = []
    shortlist: list[Sequence[int]] = [question.candidates]
    if question.rank:
        tests = zip(question.candidates, screen(cohort, first, question.candidates), strict=True)
        ranking = sorted(tests, key=lambda pair: (pair[1].p_value, -pair[1].statistic))
        shortlist = [[j] for j, _ in ranking[: N_SHORTLISTED if question.confirm else 1]]
    findings = [_investigate(pose(cohort, exposures), first, second, question) for exposures in shortlist]
    adjusted = iter(holm(np.array([finding.test.p_value for finding in findings if finding.test])))
    return Search([replace(one, adjusted=next(adjusted)) if one.test else one for one in findings], ranking)


def _investigate(problem: Problem, first: np.ndarray, second: np.ndarray, question: Question) -> Finding:
    proposal = propose(problem.take(first), question.fusion)
    if proposal.n_groups == 1:
        return Finding(problem, proposal, None, None)
    rows, labels = problem.take(second).in_leaves(proposal.leaves), proposal.fitting_labels
    fit = fit_logistic(rows, labels, proposal.fit)
    estimates = estimate(rows, fit, labels, proposal.n_groups)
    if not question.confirm:
        estimates = replace(estimates, covariance=estimates.covariance * np.nan)
    trial = Trial(second, rows, labels, fit, estimates)
    return Finding(problem, proposal, trial, estimates.equal_slopes() if question.confirm else None)
