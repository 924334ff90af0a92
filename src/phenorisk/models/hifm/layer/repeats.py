"""Patients with several rows, whose outcomes err alike."""

import numpy as np

from phenorisk.models.hifm.layer import passes
from phenorisk.models.hifm.layer.effects import INTERCEPT
from phenorisk.models.hifm.layer.solver import Solver

_FULL_ROWS = 5


def importance(patients: np.ndarray) -> np.ndarray:
    """Each row's weight. A patient with far more rows than the rest counts as one with an ordinary, high number.

    Weighing all patients equally would miscalibrate the risks of rows, because sicker patients come more often.
    """
    counts = np.bincount(patients)
    return np.minimum(1, max(_FULL_ROWS, 2 * np.quantile(counts, 0.95)) / counts)[patients]


def shared_errors(solver: Solver, rng: np.random.Generator) -> tuple[np.ndarray, np.ndarray]:
    """Each outcome's residual correlation within a patient, and draws of the gradient if that were 1."""
    rows = solver.rows
    parts = rows.each(lambda block, state: (block.patients, state.errors, state.weights * block.importance))
    patients, errors, weights = map(np.concatenate, zip(*parts, strict=True))

    def within_patients(values: np.ndarray) -> np.ndarray:
        return np.array([(np.bincount(patients, column) ** 2).sum() - column @ column for column in values.T])

    scale = (errors**2).sum(axis=0) / weights.sum(axis=0)
    correlation = within_patients(errors) / (scale * within_patients(np.sqrt(weights)) + 1e-9)
    signs = rng.integers(256, size=(patients.max() + 1, -(-passes.N_DRAWS // 8)), dtype=np.uint8)
    totals = rows.run(passes.patient_noise, [signs] * len(solver.maps))
    together = sum(np.array([m.T @ draws for draws in t.gradient]) for m, t in zip(solver.maps, totals, strict=True))
    return correlation.clip(0, 1), np.asarray(together)


def discount(solver: Solver, rng: np.random.Generator) -> None:
    """Weigh the likelihood by what repeated rows are worth for a typical effect, so that they are not overfitted."""
    correlation, together = shared_errors(solver, rng)
    hessians, draws = solver.hessians[0], together[:, solver.panels[0]]
    slopes = hessians[:, 0] / hessians[:, :1, 0]
    apart = np.diagonal(hessians, axis1=1, axis2=2) - slopes * hessians[:, 0]
    alike = ((draws - slopes[..., None] * draws[:, :1]) ** 2).mean(axis=2)
    main = (solver.effects.kinds != INTERCEPT)[solver.panels[0]]
    solver.design_effect = np.maximum(
        1 + correlation * (np.mean(alike[:, main] / (apart[:, main] + 1e-6), axis=1) - 1), 1
    )
