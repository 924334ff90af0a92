"""The reference patient, from whom coefficients and reasons are measured."""

from functools import partial

import numpy as np

from phenorisk.errors import SMALL_COUNT
from phenorisk.models.latent.cells import Cells
from phenorisk.models.latent.stored import Table
from phenorisk.numerics.runtime import Mapper


def reference_patients(
    cells: Table, limits: np.ndarray, sources: np.ndarray, populations: np.ndarray, mapper: Mapper
) -> np.ndarray:
    """(population, 2, plain column): a typical patient, and how far each number is moved to measure its effect.

    The patient has the population's mean of each number and its most common value of each flag. A category's level is
    the whole cohort's most common, so that populations' coefficients can be compared.
    Means and steps are rounded, so that they give away no patient's value.
    """
    references = cells.by_column(partial(_describe, limits, populations), mapper).transpose(1, 2, 0).copy()
    present, absent = references[..., : cells.n_flags].swapaxes(0, 1).copy()
    references[:, 0, : cells.n_flags], references[:, 1, : cells.n_flags] = present > absent, 1
    for source in np.flatnonzero(np.bincount(sources) > 1):
        levels = np.flatnonzero(sources == source)
        references[:, 0, levels] = levels == levels[present[:, levels].sum(axis=0).argmax()]
    return references


def _describe(limits: np.ndarray, populations: np.ndarray, cells: Cells, columns: np.ndarray) -> np.ndarray:
    """(column, population, 2): how often a flag is present and absent, or a clipped number's mean and step."""
    n_flags, found = cells.n_flags, np.zeros((populations.max() + 1, 2, cells.n_columns))
    for population, (typical, step) in enumerate(found):
        flags, numbers = cells.take(populations == population)
        numbers = numbers.clip(*limits[:, columns[n_flags:]])
        typical[:n_flags], step[:n_flags], step[n_flags:] = (flags == 1).sum(axis=0), (flags == 0).sum(axis=0), 1
        known = (np.abs(numbers - np.fmin.reduce(numbers)) > 0).sum(axis=0) > SMALL_COUNT
        known &= (np.abs(numbers - np.fmax.reduce(numbers)) > 0).sum(axis=0) > SMALL_COUNT
        typical[n_flags:][known] = np.nanmean(numbers[:, known], axis=0).round(1)
        step[n_flags:][known] = np.maximum(np.nanstd(numbers[:, known], axis=0).round(1), 0.1)
    return found.transpose(2, 0, 1)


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
