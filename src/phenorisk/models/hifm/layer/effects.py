"""The layer's effects: which column each one acts on, in which populations, and under which part of the prior."""

from dataclasses import dataclass

import numpy as np
from scipy import sparse

from phenorisk.errors import SMALL_COUNT
from phenorisk.models.hifm.layer.curves import N_BENDS
from phenorisk.models.hifm.layer.shrinkage import Kind
from phenorisk.models.hifm.layer.terms import Terms

MAX_DEVIATIONS = 400
"""Over all populations together."""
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
    """Effects with one label share a prior scale: a predictor's bends, or a category's levels."""

    def to_columns(self, population: int, n_columns: int) -> sparse.csr_array:
        """(column, effect): turns effects into a population's coefficients."""
        own = np.flatnonzero((self.populations == EVERYONE) | (self.populations == population))
        values = np.r_[self.scales[own], -(self.scales * self.centres)[own]]
        places = np.r_[self.columns[own], np.zeros_like(own)], np.r_[own, own]
        matrix = sparse.csr_array((values, places), shape=(n_columns, len(self.columns)))
        matrix.eliminate_zeros()
        return matrix


def list_effects(terms: Terms, moments: Moments, sources: np.ndarray) -> Effects:
    """Head panel first, with its products last, so that new products only ever add effects at one place."""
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

    # The floor also keeps a count from 1 to 10 out of the model file.
    variances = np.maximum(moments.variances, (SMALL_COUNT + 1) / n_rows) + 1e-3
    # Rare flags tend to have larger effects, though less so than standardising them would assume.
    scales = np.select([kinds == Kind.FLAG, kinds == Kind.LINE], [(variances / 0.03) ** -0.25, variances**-0.5], 1.0)
    scales[parts["products"]] = terms.parent_scales[terms.pairs].prod(axis=0)
    shared = np.array([columns, scales, np.zeros_like(scales), np.full_like(scales, EVERYONE), kinds, groups])
    cut = parts["products"].start
    table = np.hstack([shared[:, :cut], *_population_effects(terms, moments), shared[:, cut:]])
    whole = table.astype(int)
    return Effects(whole[0], table[1], table[2], whole[3], whole[4], whole[5])


def _population_effects(terms: Terms, moments: Moments) -> list[np.ndarray]:
    """Each population's own level, and its deviation from the shared slope of the columns that vary most."""
    n_populations = len(moments.sizes)
    if n_populations == 1:
        return []
    plain = terms.head[: MAX_DEVIATIONS // n_populations]
    columns, scales = np.r_[0, terms.positions[plain]], np.r_[1, terms.parent_scales[plain]]
    kinds = np.r_[Kind.POPULATION, np.full(len(plain), Kind.DEVIATION)]
    tables = []
    for population, (size, means) in enumerate(zip(moments.sizes, moments.means, strict=True)):
        is_flag = np.r_[True, plain < len(terms.families)]
        centres = np.where(is_flag, rounded_share(means[columns], size), means[columns]) * (columns > 0)
        groups = 10**6 * (population + 1) + columns
        tables.append(np.array([columns, scales, centres, np.full(len(columns), population), kinds, groups]))
    return tables


def rounded_share(share: np.ndarray, n_rows: float) -> np.ndarray:
    """A share of rows, moved to 0 or 1 where it would give away a small count."""
    return np.where(np.minimum(share, 1 - share) * n_rows <= SMALL_COUNT + 0.5, np.rint(share), share)
