"""The layer's effects: which column each one acts on, in which populations, and under which part of the prior."""

from dataclasses import dataclass

import numpy as np
from scipy import sparse

from phenorisk.errors import SMALL_COUNT
from phenorisk.models.hifm.layer.curves import N_BENDS
from phenorisk.models.hifm.layer.shrinkage import Kind
from phenorisk.models.hifm.layer.terms import Terms

INTERCEPT = -1
EVERYONE = -1


@dataclass(frozen=True)
class Moments:
    """Each population's row count, and its mean of each panel column; the columns' pooled variance."""

    sizes: np.ndarray
    means: np.ndarray
    variances: np.ndarray


@dataclass(frozen=True)
class Effects:
    """An effect multiplies scale * (column - centre), in one population or in all. Each panel has an intercept."""

    columns: np.ndarray
    scales: np.ndarray
    centres: np.ndarray
    populations: np.ndarray
    kinds: np.ndarray
    groups: np.ndarray
    """Effects with one label share a prior scale: a predictor's bends or deviations, or a category's levels."""

    def to_columns(self, population: int, n_columns: int) -> sparse.csr_array:
        """(column, effect): turns effects into a population's coefficients."""
        own = np.flatnonzero((self.populations == EVERYONE) | (self.populations == population))
        values = np.r_[self.scales[own], -(self.scales * self.centres)[own]]
        places = np.r_[self.columns[own], np.zeros_like(own)], np.r_[own, own]
        matrix = sparse.csr_array((values, places), shape=(n_columns, len(self.columns)))
        matrix.eliminate_zeros()
        return matrix


def list_effects(terms: Terms, moments: Moments, sources: np.ndarray, deviations: np.ndarray) -> Effects:
    """Head panel first, ending with its deviations and products, so that new ones only ever add effects at one place.

    `deviations` is (2, deviation): a population, and the plain column whose slope may differ there.
    """
    n_rows, n_flags, parts = moments.sizes.sum(), len(terms.families), terms.parts
    columns = np.arange(terms.edges[-1])
    kinds, groups = np.full(len(columns), int(Kind.FLAG)), columns.copy()
    kinds[terms.positions[n_flags:]] = Kind.LINE
    kinds[parts["bends"]], kinds[parts["gaps"]] = Kind.BEND, Kind.GAP
    kinds[parts["scores"]], kinds[parts["products"]] = Kind.SCORE, Kind.PRODUCT
    kinds[[parts["totals"].start, parts["totals"].stop - 1]] = Kind.LINE
    kinds[terms.edges[:-1]] = INTERCEPT
    groups[terms.positions] = -1 - sources
    groups[parts["bends"]] = np.repeat(columns[parts["bends"]][::N_BENDS], N_BENDS)

    # The floor and the rounding keep exact counts out of the model file.
    variances = 2 ** (np.rint(2 * np.log2(np.maximum(moments.variances, (SMALL_COUNT + 1) / n_rows) + 1e-3)) / 2)
    # Rare flags tend to have larger effects, though less so than standardising them would assume.
    scales = np.select([kinds == Kind.FLAG, kinds == Kind.LINE], [(variances / 0.03) ** -0.25, variances**-0.5], 1.0)
    scales[parts["products"]] = terms.parent_scales[terms.pairs].prod(axis=0)
    shared = np.array([columns, scales, np.zeros_like(scales), np.full_like(scales, EVERYONE), kinds, groups])
    cut = parts["products"].start
    table = np.hstack([shared[:, :cut], _population_effects(terms, moments, deviations), shared[:, cut:]])
    whole = table.astype(int)
    return Effects(whole[0], table[1], table[2], whole[3], whole[4], whole[5])


def _population_effects(terms: Terms, moments: Moments, deviations: np.ndarray) -> np.ndarray:
    """Each population's own level, then the deviations from the shared slopes."""
    levels = np.arange(len(moments.sizes) if len(moments.sizes) > 1 else 0)
    populations, columns = np.r_[levels, deviations[0]], np.r_[0 * levels, terms.positions[deviations[1]]]
    scales = np.r_[np.ones(len(levels)), terms.parent_scales[deviations[1]]]
    centres = rounded_mean(moments.means[populations, columns], moments.sizes[populations]) * (columns > 0)
    kinds = np.where(columns > 0, Kind.DEVIATION, Kind.POPULATION)
    groups = 10**6 + np.where(columns > 0, columns, -1 - populations)
    return np.array([columns, scales, centres, populations, kinds, groups])


def rounded_mean(mean: np.ndarray, n_rows: np.ndarray) -> np.ndarray:
    """A flag's share, or a standardised mean, in steps too wide to show a count from 1 to 10."""
    step = 2 ** np.ceil(np.log2(np.clip((2 * SMALL_COUNT + 2) / n_rows, 2**-7, 1)))
    return np.rint(mean / step) * step
