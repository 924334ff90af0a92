"""Choosing, by the residuals, among terms that are too many to fit all at once."""

from dataclasses import replace

import numpy as np

from phenorisk.models.hifm.layer import passes
from phenorisk.models.hifm.layer.effects import Moments, rounded_mean
from phenorisk.models.hifm.layer.shrinkage import Kind
from phenorisk.models.hifm.layer.solver import Solver
from phenorisk.models.hifm.layer.terms import Terms

_MAX_PARENTS = 200
_MIN_PARENT_ROWS = 50
_OVERLAP_DRAWS = 8


def all_deviations(terms: Terms, n_populations: int) -> np.ndarray:
    """(2, deviation): each population with each column of the head."""
    return np.reshape(
        np.meshgrid(np.arange(n_populations if n_populations > 1 else 0), terms.head, indexing="ij"), (2, -1)
    )


def best_deviations(terms: Terms, solver: Solver, at_most: int) -> np.ndarray:
    columns = np.r_[0, terms.positions[terms.head]]
    score, first, second = np.stack(solver.rows.run(passes.column_sums, [columns] * len(solver.maps)), axis=1)
    means, scales = first / (first[:, :1] + 1e-300), terms.parent_scales[terms.head, None]
    shift, precision = (score - means * score[:, :1])[:, 1:], np.maximum(second - means * first, 0)[:, 1:] + 1e-9
    # The shared slope has already taken up a population's own share.
    precision = precision * (1 - precision / precision.sum(axis=0)) * scales**2
    precision, shift = (a.reshape(-1, a.shape[2]) / solver.dispersion for a in (precision, shift * scales))
    return all_deviations(terms, len(solver.maps))[
        :, solver.shrinkage.choose(Kind.DEVIATION, precision, shift, at_most)
    ]


def with_parents(terms: Terms, moments: Moments) -> Terms:
    """The well-filled columns."""
    head, centres = terms.parts["plain"], terms.centres.copy()
    usable = np.flatnonzero(moments.variances[head] * moments.sizes.sum() > _MIN_PARENT_ROWS)[:_MAX_PARENTS]
    means = moments.sizes @ moments.means[:, head.start + usable] / moments.sizes.sum()
    centres[terms.head[usable]] = rounded_mean(means, moments.sizes.sum())
    return replace(terms, parents=terms.head[usable], centres=centres)


def with_more_products(terms: Terms, solver: Solver, at_most: int, rng: np.random.Generator) -> Terms:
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
    chosen = candidates[:, solver.shrinkage.choose(Kind.PRODUCT, precision, shift, at_most)]
    if not chosen.size:
        return terms
    solver.rows.run(passes.add_products, [(columns[chosen], centres[chosen].astype(np.float32))] * len(solver.maps))
    return replace(terms, pairs=np.hstack([terms.pairs, parents[chosen]]))
