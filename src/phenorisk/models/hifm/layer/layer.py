"""A fitted outcome layer. Its answers are on the linear scale: log-odds, or a standardised outcome."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy import sparse

from phenorisk.models.hifm.layer.curves import N_BENDS
from phenorisk.models.hifm.layer.effects import Effects
from phenorisk.models.hifm.layer.passes import multiply
from phenorisk.models.hifm.layer.reference import as_cells, contrasts
from phenorisk.models.hifm.layer.terms import Rows, Terms
from phenorisk.models.latent.cells import BLOCK, Cells


@dataclass(frozen=True)
class OutcomeLayer:
    terms: Terms
    effects: Effects
    estimate: np.ndarray
    """(effect, outcome)"""
    errors: np.ndarray
    """(effect, outcome, draw): posterior draws less the estimate."""
    reference: np.ndarray
    """See `reference_patients`."""
    slopes: np.ndarray
    """(population, plain column, outcome): the effects at the reference patient, kept for weighing gaps quickly."""
    settled: bool


class PopulationLayer:
    """The layer as it acts in one population. `read(cells, population)` passes rows through the factor stage."""

    def __init__(
        self, layer: OutcomeLayer, population: int, sources: np.ndarray, read: Callable[[Cells, int], Rows]
    ) -> None:
        self.terms, self.reference, self.sources = layer.terms, layer.reference[population], sources
        self.read = lambda cells: read(cells, population)
        self.slopes = layer.slopes[population]
        to_columns = layer.effects.to_columns(population, layer.terms.edges[-1])
        self.coefficients = to_columns @ layer.estimate
        self.errors = to_columns.astype(np.float32) @ layer.errors.reshape(len(layer.errors), -1)
        self.n_flags, parts = len(self.terms.families), self.terms.parts
        self.pooled = slice(parts["totals"].start, parts["scores"].stop)
        """Head columns that draw on many predictors at once."""

    def predict(self, cells: Cells, with_spread: bool) -> tuple[np.ndarray, np.ndarray]:
        """Each (row, outcome)'s estimate and standard deviation, which includes the doubt about filled values."""
        rows = self.read(cells)
        panels = self.terms.panels(rows)
        mean = multiply(panels, self.coefficients)
        if not with_spread:
            return mean, np.zeros_like(mean)
        variance = self._variance(multiply(panels, self.errors))
        if rows.gap_variance.nnz:
            variance = variance + rows.gap_variance @ self.slopes**2
        return mean, np.sqrt(variance)

    def _variance(self, errors: np.ndarray) -> np.ndarray:
        errors = errors.reshape(len(errors), self.coefficients.shape[1], -1)
        return np.einsum("rod,rod->ro", errors, errors) / errors.shape[2]

    def _differences(self, which: np.ndarray) -> Iterator[list[Any]]:
        """How every panel column changes per unit of each chosen plain column, at the reference patient."""
        for part in np.array_split(which, -(-len(which) // BLOCK)):
            high, low, distance = contrasts(self.reference, self.sources, self.n_flags, part)
            both = zip(self.terms.panels(self.read(high)), self.terms.panels(self.read(low)), strict=True)
            yield [(upper - lower) * (1 / distance[:, None]).astype(np.float32) for upper, lower in both]

    def effects(self) -> tuple[np.ndarray, np.ndarray]:
        """Each (plain column, outcome)'s whole effect at the reference patient, and its standard deviation."""
        changes = [
            (multiply(d, self.coefficients), self._variance(multiply(d, self.errors)))
            for d in self._differences(np.arange(len(self.sources)))
        ]
        mean, variance = (np.vstack(part) for part in zip(*changes, strict=True))
        return mean, np.sqrt(variance)

    def reasons(self, cells: Cells) -> tuple[np.ndarray, Iterator[np.ndarray], np.ndarray]:
        """The reference patient's value (outcome,); for each outcome, contributions (row, predictor); and the gaps.

        A product is split evenly between its two columns (their Shapley values). Totals and factor scores go to
        each column by its effect on them at the reference patient, and the little that is left goes pro rata.
        """
        rows, typical = self.read(cells), self.read(as_cells(self.reference[:1], self.n_flags))
        terms, parts = self.terms, self.terms.parts
        moved, head = rows.plain - typical.plain, terms.head_panel(rows) - terms.head_panel(typical).astype(float)
        now, before = terms.factors_of_products(rows.plain), terms.factors_of_products(typical.plain)
        halves = ((now - before) * (now + before)[:, ::-1] / 2).reshape(len(head), -1)
        own = np.hstack([moved, head[:, parts["bends"]], head[:, parts["gaps"]], halves])
        owners = np.r_[np.arange(moved.shape[1]), np.repeat(terms.curved, N_BENDS), terms.gapped, terms.pairs.ravel()]
        columns = np.r_[terms.positions, parts["bends"], parts["gaps"], parts["products"], parts["products"]]
        through = np.vstack([d[0][:, self.pooled] for d in self._differences(np.arange(len(self.sources)))])

        def for_outcome(coefficients: np.ndarray) -> np.ndarray:
            shares = by_predictor(moved * (through @ coefficients[self.pooled]), self.sources)
            weights = np.abs(shares) + 1e-9 * by_predictor(np.abs(moved) + rows.gaps, self.sources)
            left = head[:, self.pooled] @ coefficients[self.pooled] - shares.sum(axis=1)
            shares += weights * (left / (weights.sum(axis=1) + 1e-300))[:, None]
            return shares + by_predictor(own * coefficients[columns], self.sources[owners])

        baseline = multiply(terms.panels(typical), self.coefficients)[0]
        return baseline, map(for_outcome, self.coefficients.T), by_predictor(rows.gaps, self.sources) > 0


def by_predictor(values: np.ndarray, sources: np.ndarray) -> np.ndarray:
    """Add up the columns of `values` that come from one predictor."""
    return values @ sparse.csr_array((np.ones(len(sources)), (np.arange(len(sources)), sources)))
