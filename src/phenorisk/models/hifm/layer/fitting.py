"""From patients to a fitted outcome layer: main effects first, then the interactions that the residuals ask for."""

from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from phenorisk.models.hifm.layer import passes, repeats, screening
from phenorisk.models.hifm.layer.effects import Moments, list_effects
from phenorisk.models.hifm.layer.layer import OutcomeLayer, PopulationLayer
from phenorisk.models.hifm.layer.reference import reference_patients
from phenorisk.models.hifm.layer.solver import Solver
from phenorisk.models.hifm.layer.terms import Rows, Terms
from phenorisk.models.latent.cells import Cells, block_groups
from phenorisk.models.latent.stored import Table
from phenorisk.numerics.cluster import hold
from phenorisk.numerics.runtime import Mapper, Runtime
from phenorisk.numerics.runtime import Rows as HeldRows

PRODUCTS_PER_ROUND = (80, 80)
MAX_DEVIATIONS = 400
"""Over all populations together."""
_ROUGH, _FINE = 0.03, 0.005


class Cohort(NamedTuple):
    cells: Table
    sources: np.ndarray
    """Each plain column's predictor."""
    populations: np.ndarray
    outcomes: np.ndarray
    binary: np.ndarray
    patients: np.ndarray | None


def fit_layer(
    terms: Terms, read: Callable[[Cells, int], Rows], cohort: Cohort, seed: int, mapper: Mapper, runtime: Runtime
) -> OutcomeLayer:
    """`read(cells, population)` passes rows through the factor stage, which has seen no outcome."""
    cells, sources, populations, outcomes, binary, patients = cohort
    importance = np.ones(len(populations)) if patients is None else repeats.importance(patients)

    def settle_roughly() -> None:
        solver.converge(_ROUGH)
        if len(moments.sizes) > 1 and not binary.all():
            solver.reweigh_populations()
            solver.converge(_ROUGH)

    n_stages, rng = len(PRODUCTS_PER_ROUND) + 3, np.random.default_rng(seed)
    runtime.report("Fitting outcomes", 0, n_stages)
    tables = cells, outcomes, patients, importance[:, None]
    rows = hold(mapper, partial(_make_block, terms, read, binary), tables, *block_groups(populations))
    moments = _moments(rows)
    terms, deviations = screening.with_parents(terms, moments), screening.all_deviations(terms, len(moments.sizes))
    too_many = deviations.shape[1] > MAX_DEVIATIONS
    effects = list_effects(terms, moments, sources, deviations[:, : 0 if too_many else None])
    solver = Solver(rows, effects, terms.edges, outcomes, binary, importance @ ~np.isnan(outcomes))
    runtime.report("Fitting outcomes", 1, n_stages)
    settle_roughly()
    if patients is not None:
        repeats.discount(solver, rng)
        settle_roughly()
    if too_many:
        deviations = screening.best_deviations(terms, solver, MAX_DEVIATIONS)
        solver.add_effects(list_effects(terms, moments, sources, deviations), terms.edges)
        settle_roughly()
    for done, at_most in enumerate(PRODUCTS_PER_ROUND, start=2):
        runtime.report("Fitting outcomes", done, n_stages)
        wider = screening.with_more_products(terms, solver, at_most, rng)
        if wider is terms:
            break
        terms, moments = wider, _moments(rows)
        solver.add_effects(list_effects(terms, moments, sources, deviations), terms.edges)
        settle_roughly()
    settled = solver.converge(_FINE)
    errors = solver.draw_errors(passes.N_DRAWS, None if patients is None else repeats.shared_errors(solver, rng), rng)
    runtime.report("Fitting outcomes", n_stages, n_stages)
    reference = reference_patients(cells, terms.limits, sources, populations, mapper)
    gap_weights, left_out = np.zeros((len(reference), len(sources), len(binary))), solver.shrinkage.left_out_variance()
    layer = OutcomeLayer(
        terms, solver.effects, solver.estimate, errors, left_out, reference, gap_weights, binary, settled
    )
    for population in range(len(reference)):
        gap_weights[population] = PopulationLayer(layer, population, sources, read).weigh_gaps(moments.variances)
    return layer


def _make_block(
    terms: Terms, read: Callable[[Cells, int], Rows], binary: np.ndarray, population: int, cells: Cells, *rows: Any
) -> tuple[passes.Block, None]:
    outcomes, patients, importance = rows
    panels = terms.panels(read(cells, population))
    return passes.Block(panels, outcomes, binary, patients, importance, np.ones(len(binary))), None


def _moments(rows: HeldRows) -> Moments:
    sums = np.stack(rows.run(passes.moments, [None] * (max(rows.groups) + 1)), axis=1)
    sizes = sums[0, :, 0]
    first, second = sums.sum(axis=1) / sizes.sum()
    return Moments(sizes, sums[0] / sizes[:, None], second - first**2)
