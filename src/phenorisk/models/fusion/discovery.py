"""Propose groups from one set of rows, and rank exposures by how much their slopes vary."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

import numpy as np
from scipy.special import chdtri

from phenorisk.models.fusion import tree
from phenorisk.models.fusion.candidates import Fusion, cheapest_partition
from phenorisk.models.fusion.design import Design
from phenorisk.models.fusion.logistic import RIDGE, Fit, Rows, deviations, fit_logistic, unit_centres
from phenorisk.models.fusion.mixture import choose_groups
from phenorisk.models.fusion.summaries import Scores, Summaries, Test, cochran_test, read_scores

LEVEL = 0.05
UNASSIGNED = -1
_BLOCK = 1024


@dataclass(frozen=True)
class Cohort:
    design: Design
    values: np.ndarray
    outcomes: np.ndarray
    weights: np.ndarray
    patients: np.ndarray | None
    units: np.ndarray
    """All 0 if units are to be built from `bins`."""
    bins: tree.Bins | None
    modifiers: np.ndarray
    """The predictors that rules may mention."""
    people: np.ndarray | None
    """Each row's patient, for counting. Unlike `patients`, it is also known where each unit is one patient."""


@dataclass(frozen=True)
class Problem:
    """Some of a cohort's rows, with the terms for one choice of exposures."""

    rows: Rows
    exposures: tuple[int, ...]
    owners: np.ndarray
    bins: tree.Bins | None
    modifiers: np.ndarray

    def take(self, rows: np.ndarray) -> "Problem":
        bins = self.bins and replace(self.bins, codes=self.bins.codes.take(rows, axis=1))
        return replace(self, rows=self.rows.take(rows), bins=bins)

    def in_leaves(self, leaves: np.ndarray | None) -> Rows:
        """The rows with the leaves as their units; as they are, if they have units of their own."""
        if self.bins is None or leaves is None:
            return self.rows
        units = tree.find_leaves(leaves, self.bins.codes)
        return replace(self.rows, units=units, centres=unit_centres(self.rows.exposures, units, len(leaves)))


@dataclass(frozen=True)
class Proposal:
    labels: np.ndarray
    """Each unit's group, or `UNASSIGNED` if its rows said nothing of its slope."""
    summaries: Summaries
    fit: Fit
    leaves: np.ndarray | None = None

    @property
    def n_groups(self) -> int:
        return max(1, int(self.labels.max()) + 1)

    @property
    def fitting_labels(self) -> np.ndarray:
        """Unassigned units get one more slope, which is never reported."""
        return np.where(self.labels == UNASSIGNED, self.n_groups, self.labels)


def pose(cohort: Cohort, exposures: Sequence[int]) -> Problem:
    basis, owners = cohort.design.basis(cohort.values, exposures)
    lines = cohort.design.exposures(cohort.values, exposures)
    centres = unit_centres(lines, cohort.units, cohort.units.max() + 1)
    shrink = cohort.bins is None
    rows = Rows(basis, lines, cohort.outcomes, cohort.weights, cohort.patients, cohort.units, centres, shrink)
    return Problem(rows, tuple(exposures), owners, cohort.bins, np.setdiff1d(cohort.modifiers, exposures))


def propose(problem: Problem, fusion: Fusion) -> Proposal:
    fit = fit_logistic(problem.rows)
    return _fuse_units(problem.rows, fit, fusion) if problem.bins is None else _fuse_leaves(problem, fit, fusion)


def unit_summaries(rows: Rows, fit: Fit, labels: np.ndarray | int = 0) -> Summaries:
    steps, precisions = _scores(rows, fit, rows.deviations).by_unit(rows.units, len(rows.centres))
    return Summaries(fit.slopes[labels] + steps, precisions)


def _fuse_units(rows: Rows, fit: Fit, fusion: Fusion) -> Proposal:
    summaries = unit_summaries(rows, fit)
    proposal = Proposal(np.zeros(len(rows.centres), int), summaries, fit)
    if cochran_test(summaries).p_value >= LEVEL:
        return proposal

    def choose(summaries: Summaries, fit: Fit) -> Proposal:
        labels = np.full(len(rows.centres), UNASSIGNED)
        labels[summaries.informative] = choose_groups(summaries.take(summaries.informative), fusion).labels
        return Proposal(labels, summaries, fit)

    proposal = choose(summaries, fit)
    if proposal.n_groups == 1:
        return proposal
    # One scoring step falls short for a slope far from the pooled one, so it is taken again from the group's.
    fit = fit_logistic(rows, proposal.fitting_labels, fit)
    summaries = unit_summaries(rows, fit, proposal.fitting_labels)
    return choose(summaries, fit) if summaries.informative.sum() > 1 else proposal


def _fuse_leaves(problem: Problem, fit: Fit, fusion: Fusion) -> Proposal:
    assert problem.bins is not None
    scores = _residual_scores(problem, fit)
    leaves, n_cuts = tree.grow(scores, problem.bins, problem.modifiers)
    rows, p = problem.in_leaves(leaves), scores.n_exposures
    steps, precisions = scores.by_unit(rows.units, len(leaves))
    summaries = Summaries(fit.slopes + steps, precisions)
    if len(leaves) == 1:
        return Proposal(np.zeros(1, int), summaries, fit, leaves)
    # One step from the pooled slope errs differently in each leaf, which would keep equal slopes apart.
    own = fit_logistic(rows, np.arange(len(leaves)), fit)
    steps, precisions = _residual_scores(problem, own).by_unit(rows.units, len(leaves))
    if (refined := Summaries(own.slopes + steps, precisions)).informative.all():
        summaries = refined
    charge = max(p * np.log(len(fit.risks)), chdtri(p, LEVEL / n_cuts))
    return Proposal(cheapest_partition(summaries, fusion, charge), summaries, fit, leaves)


def _scores(rows: Rows, fit: Fit, exposures: np.ndarray) -> Scores:
    return read_scores(exposures, rows.outcomes, fit.risks, rows.weights, rows.patients)


def _residualiser(
    parts: list[np.ndarray], owners: np.ndarray, weights: np.ndarray
) -> Callable[[Sequence[int]], np.ndarray]:
    """Gives the weighted residuals of some predictors' first terms on all terms (term, row) that they do not own."""
    products = RIDGE * np.eye(len(owners))
    for first in range(0, len(weights), _BLOCK):
        scaled = np.vstack([part[:, first : first + _BLOCK] for part in parts]) * np.sqrt(
            weights[first : first + _BLOCK]
        )
        products += scaled @ scaled.T
    inverse, joints = np.linalg.inv(products), np.cumsum([len(part) for part in parts])

    def residuals(predictors: Sequence[int]) -> np.ndarray:
        own = np.flatnonzero(np.isin(owners, predictors))
        lines = [np.argmax(owners[own] == predictor) for predictor in predictors]
        mixing = np.linalg.solve(inverse[np.ix_(own, own)], inverse[own])[lines]
        return np.sum([mix @ part for mix, part in zip(np.hsplit(mixing, joints), parts, strict=False)], axis=0)

    return residuals


def _residual_scores(problem: Problem, fit: Fit) -> Scores:
    """Scores of what the covariates leave of each exposure, which a misfit in their own effects cannot mimic."""
    rows = problem.rows
    terms, owners = [rows.deviations, rows.basis], np.r_[problem.exposures, problem.owners]
    residuals = _residualiser(terms, owners, rows.weights * fit.risks * (1 - fit.risks))(problem.exposures)
    return _scores(rows, fit, np.where(np.isnan(rows.exposures), 0, residuals))


def _best_cut(scores: Scores, bins: tree.Bins, modifiers: np.ndarray) -> Test:
    split = tree.best_split(scores, bins, modifiers, np.arange(len(scores.moments)))
    return Test() if split is None else split.test


def heterogeneity(problem: Problem, fit: Fit) -> Test:
    """A test of the one-slope model `fit`: Cochran's Q over the units, or the best single cut of any modifier."""
    if problem.bins is None:
        return cochran_test(unit_summaries(problem.rows, fit))
    return _best_cut(_residual_scores(problem, fit), problem.bins, problem.modifiers)


def screen(cohort: Cohort, chosen: np.ndarray, candidates: Sequence[int]) -> list[Test]:
    """`heterogeneity` on the chosen rows with each candidate as the exposure, from one fit for them all."""
    problem = pose(cohort, ()).take(chosen)
    rows, fit = problem.rows, fit_logistic(problem.rows)
    lines = (cohort.design.exposures(cohort.values, [j]).take(chosen, axis=1) for j in candidates)
    if problem.bins is None:
        n_units = len(rows.centres)
        centred = (deviations(line, rows.units, unit_centres(line, rows.units, n_units)) for line in lines)
        return [cochran_test(_scores(rows, fit, line).by_unit(rows.units, n_units)) for line in centred]
    residuals = _residualiser([rows.basis], problem.owners, rows.weights * fit.risks * (1 - fit.risks))
    scores = (
        _scores(rows, fit, np.where(np.isnan(line), 0, residuals([j])))
        for j, line in zip(candidates, lines, strict=True)
    )
    modifiers = (np.setdiff1d(cohort.modifiers, [j]) for j in candidates)
    return [_best_cut(one, problem.bins, others) for one, others in zip(scores, modifiers, strict=True)]
