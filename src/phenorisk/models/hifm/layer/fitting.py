"""From patients to a fitted outcome layer: main effects first, then the interactions that the residuals ask for."""

from collections.abc import Callable
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from phenorisk.models.hifm.layer import passes
from phenorisk.models.hifm.layer.effects import INTERCEPT, Moments, list_effects
from phenorisk.models.hifm.layer.layer import OutcomeLayer, PopulationLayer
from phenorisk.models.hifm.layer.reference import reference_patients
from phenorisk.models.hifm.layer.solver import Solver
from phenorisk.models.hifm.layer.terms import Rows, Terms
from phenorisk.models.latent.cells import Cells, block_rows
from phenorisk.numerics.runtime import Mapper, RowBlocks, Runtime

PRODUCTS_PER_ROUND = (80, 80)
_MAX_PARENTS = 200
_MIN_PARENT_ROWS = 50
_ROUGH, _FINE = 0.03, 0.005
_OVERLAP_DRAWS = 8


class Cohort(NamedTuple):
    cells: Cells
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

    def make_block(rows: np.ndarray) -> passes.Block:
        panels = terms.panels(read(cells.take(rows), populations[rows[0]]))
        return passes.Block(panels, outcomes[rows], binary, None if patients is None else patients[rows])

    n_stages, rng = len(PRODUCTS_PER_ROUND) + 3, np.random.default_rng(seed)
    runtime.report("Fitting outcomes", 0, n_stages)
    parts = block_rows(populations)
    rows = RowBlocks(list(mapper(make_block, parts)), [populations[p[0]] for p in parts], [None] * len(parts), mapper)
    moments = _moments(rows)
    solver = Solver(rows, list_effects(terms, moments, sources), terms.edges, outcomes)
    runtime.report("Fitting outcomes", 1, n_stages)
    solver.converge(_ROUGH)
    if patients is not None:
        _discount_repeats(solver, rng)
        solver.converge(_ROUGH)
    terms = _with_parents(terms, moments)
    for done, at_most in enumerate(PRODUCTS_PER_ROUND, start=2):
        runtime.report("Fitting outcomes", done, n_stages)
        wider = _with_more_products(terms, solver, at_most, rng)
        if wider is terms:
            break
        terms, moments = wider, _moments(rows)
        solver.add_products(list_effects(terms, moments, sources), terms.edges)
        solver.converge(_ROUGH)
    settled = solver.converge(_FINE)
    errors = solver.draw_errors(passes.N_DRAWS, None if patients is None else _repeats(solver, rng), rng)
    runtime.report("Fitting outcomes", n_stages, n_stages)
    reference = reference_patients(cells, sources, populations)
    gap_weights = np.zeros((len(reference), len(sources), len(binary)))
    left_out = solver.shrinkage.left_out_variance()
    layer = OutcomeLayer(terms, solver.effects, solver.estimate, errors, left_out, reference, gap_weights, settled)
    for population in range(len(reference)):
        gap_weights[population] = PopulationLayer(layer, population, sources, read).weigh_gaps(moments.variances)
    return layer


def _moments(rows: RowBlocks) -> Moments:
    sums = np.zeros((2, max(rows.groups) + 1, sum(panel.shape[1] for panel in rows.blocks[0].panels)))
    for block, population in zip(rows.blocks, rows.groups, strict=True):
        sums[0, population] += np.concatenate([panel.sum(axis=0, dtype=float) for panel in block.panels])
        sums[1, population] += np.concatenate([(panel**2).sum(axis=0, dtype=float) for panel in block.panels])
    sizes = sums[0, :, 0]
    first, second = sums.sum(axis=1) / sizes.sum()
    return Moments(sizes, sums[0] / sizes[:, None], second - first**2)


def _with_parents(terms: Terms, moments: Moments) -> Terms:
    """The well-filled columns."""
    head, centres = terms.parts["plain"], terms.centres.copy()
    usable = np.flatnonzero(moments.variances[head] * moments.sizes.sum() > _MIN_PARENT_ROWS)[:_MAX_PARENTS]
    centres[terms.head[usable]] = moments.sizes @ moments.means[:, head.start + usable] / moments.sizes.sum()
    return replace(terms, parents=terms.head[usable], centres=centres)


def _with_more_products(terms: Terms, solver: Solver, at_most: int, rng: np.random.Generator) -> Terms:
    """Score every product of two parents against the residuals, and add the best to the blocks."""
    parents = terms.parents
    columns, centres = terms.positions[parents], terms.centres[parents]
    taken = set(zip(*terms.pairs, strict=True))
    pairs = [(a, b) for a in range(len(parents)) for b in range(a) if (parents[a], parents[b]) not in taken]
    if not pairs:
        return terms
    candidates = np.array(pairs).T
    errors = solver.draw_errors(_OVERLAP_DRAWS, None, rng).reshape(len(solver.estimate), -1)
    inputs = [(columns, centres, terms.parent_scales[parents], m.astype(np.float32) @ errors) for m in solver.maps]
    shift, precision, overlap = (
        np.sum(part, axis=0)[..., *candidates].mT / solver.dispersion
        for part in zip(*solver.rows.run(passes.pair_sums, inputs), strict=True)
    )
    # What the model's other effects could mimic is no evidence against a product.
    precision = np.maximum(precision - (overlap**2).mean(axis=0), precision / 5)
    chosen = candidates[:, solver.shrinkage.choose(precision, shift, at_most)]
    if not chosen.size:
        return terms
    for block in solver.rows.blocks:
        products = (block.panels[0][:, columns[chosen]] - centres[chosen].astype(np.float32)).prod(axis=1)
        block.panels[0] = np.hstack([block.panels[0], products])
    return replace(terms, pairs=np.hstack([terms.pairs, parents[chosen]]))


def _repeats(solver: Solver, rng: np.random.Generator) -> tuple[np.ndarray, np.ndarray]:
    """Each outcome's residual correlation within a patient, and draws of the gradient if that were 1."""
    rows = solver.rows
    patients = np.concatenate([block.patients for block in rows.blocks])
    errors, weights = (np.vstack(part) for part in zip(*rows.states, strict=True))

    def within_patients(values: np.ndarray) -> np.ndarray:
        return np.array([(np.bincount(patients, column) ** 2).sum() - column @ column for column in values.T])

    scale = (errors**2).sum(axis=0) / weights.sum(axis=0)
    correlation = within_patients(errors) / (scale * within_patients(np.sqrt(weights)) + 1e-9)
    signs = rng.integers(256, size=(patients.max() + 1, -(-passes.N_DRAWS // 8)), dtype=np.uint8)
    totals = rows.run(passes.patient_noise, [signs] * len(solver.maps))
    together = sum(np.array([m.T @ draws for draws in t.gradient]) for m, t in zip(solver.maps, totals, strict=True))
    return correlation.clip(0, 1), np.asarray(together)


def _discount_repeats(solver: Solver, rng: np.random.Generator) -> None:
    """Weigh the likelihood by what repeated rows are worth for a typical effect, so that they are not overfitted."""
    correlation, together = _repeats(solver, rng)
    hessians, draws = solver.hessians[0], together[:, solver.panels[0]]
    slopes = hessians[:, 0] / hessians[:, :1, 0]
    apart = np.diagonal(hessians, axis1=1, axis2=2) - slopes * hessians[:, 0]
    alike = ((draws - slopes[..., None] * draws[:, :1]) ** 2).mean(axis=2)
    main = (solver.effects.kinds != INTERCEPT)[solver.panels[0]]
    solver.design_effect = np.maximum(
        1 + correlation * (np.mean(alike[:, main] / (apart[:, main] + 1e-6), axis=1) - 1), 1
    )
