"""The reference patient, from whom coefficients and reasons are measured."""

import numpy as np

from phenorisk.errors import SMALL_COUNT
from phenorisk.models.latent.cells import Cells


def reference_patients(cells: Cells, sources: np.ndarray, populations: np.ndarray) -> np.ndarray:
    """(population, 2, plain column): a typical patient, and how far each number is moved to measure its effect.

    The patient has the population's mean of each number and its most common value of each flag. A category's level is
    the whole cohort's most common, so that populations' coefficients can be compared.
    Means and steps are rounded, so that they give away no patient's value.
    """
    n_flags, present = cells.flags.shape[1], (cells.flags == 1).sum(axis=0)
    references = np.zeros((populations.max() + 1, 2, cells.n_columns))
    for population, (typical, step) in enumerate(references):
        flags, numbers = cells.take(populations == population)
        typical[:n_flags] = (flags == 1).sum(axis=0) > (flags == 0).sum(axis=0)
        for source in np.flatnonzero(np.bincount(sources) > 1):
            levels = np.flatnonzero(sources == source)
            typical[levels] = levels == levels[present[levels].argmax()]
        known = (np.abs(numbers - np.fmin.reduce(numbers)) > 0).sum(axis=0) > SMALL_COUNT
        known &= (np.abs(numbers - np.fmax.reduce(numbers)) > 0).sum(axis=0) > SMALL_COUNT
        step[:] = 1
        typical[n_flags:][known] = np.nanmean(numbers[:, known], axis=0).round(1)
        step[n_flags:][known] = np.maximum(np.nanstd(numbers[:, known], axis=0).round(1), 0.1)
    return references


def as_cells(plain: np.ndarray, n_flags: int) -> Cells:
    return Cells(plain[:, :n_flags].astype(np.int8), plain[:, n_flags:].astype(float))


def contrasts(
    reference: np.ndarray, sources: np.ndarray, n_flags: int, which: np.ndarray
) -> tuple[Cells, Cells, np.ndarray]:
    """For each chosen plain column, the reference patient with it high and with it low, and the distance between.

    A flag is present against absent, a level is against the reference level, and a number is one step either way.
    """
    typical, step = reference
    high, low = np.tile(typical, (2, len(which), 1))
    rows, is_number = np.arange(len(which)), which >= n_flags
    siblings = sources[which][:, None] == sources
    is_level = siblings.sum(axis=1) > 1
    high[siblings & is_level[:, None]] = 0
    high[rows, which] = np.where(is_number, typical[which] + step[which], 1)
    low[rows, which] = np.select([is_number, is_level], [typical[which] - step[which], typical[which]], 0)
    return as_cells(high, n_flags), as_cells(low, n_flags), np.where(is_number, 2 * step[which], 1)
