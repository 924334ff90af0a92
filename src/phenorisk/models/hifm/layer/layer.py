"""A fitted outcome layer. Its answers are on the linear scale: log-odds, or a standardised outcome."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from scipy import sparse
from scipy.special import expit

from phenorisk.models.hifm.layer.curves import N_BENDS, NODES, WEIGHTS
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
    left_out_variance: np.ndarray
    """(2, outcome): the doubt about each product, and each deviation, that is not in the model."""
    reference: np.ndarray
    """See `reference_patients`."""
    gap_weights: np.ndarray
    """(population, plain column, outcome): the variance that a unit of doubt about a filled value adds."""
    binary: np.ndarray
    settled: bool


class _Contrasts(NamedTuple):
    """Changes per unit of some plain columns: in every panel column, and squared over the terms left out."""

    panels: list[Any]
    left_out: np.ndarray


class PopulationLayer:
    """The layer as it acts in one population. `read(cells, population)` passes rows through the factor stage."""

    def __init__(
        self, layer: OutcomeLayer, population: int, sources: np.ndarray, read: Callable[[Cells, int], Rows]
    ) -> None:
        self.terms, self.reference, self.sources = layer.terms, layer.reference[population], sources
        self.read, self.binary = lambda cells: read(cells, population), layer.binary
        self.gap_weights, self.left_out_variance = layer.gap_weights[population], layer.left_out_variance
        to_columns = layer.effects.to_columns(population, layer.terms.edges[-1])
        self.coefficients = to_columns @ layer.estimate
        self.errors = to_columns.astype(np.float32) @ layer.errors.reshape(len(layer.errors), -1)
        self.n_flags, parts = len(self.terms.families), self.terms.parts
        self.pooled = slice(parts["totals"].start, parts["scores"].stop)
        """Head columns that draw on many predictors at once."""
        own = layer.effects.columns[layer.effects.populations == population]
        self.without_deviation = np.flatnonzero(~np.isin(self.terms.positions, own) & (len(own) > 0))
        self.unflagged = ~np.isin(sources, sources[self.terms.gapped])
        """Plain columns whose gaps have no flag."""

    def predict(self, cells: Cells, with_spread: bool) -> tuple[np.ndarray, np.ndarray]:
        """Each (row, outcome)'s estimate and standard deviation, which includes the doubt about filled values."""
        rows = self.read(cells)
        panels = self.terms.panels(rows)
        mean = multiply(panels, self.coefficients)
        mean += self._averaging(rows, mean)
        if not with_spread:
            return mean, np.zeros_like(mean)
        variance = self._variance(panels, self._overlap(rows, rows))
        if rows.gap_variance.nnz:
            variance = variance + rows.gap_variance @ self.gap_weights
        return mean, np.sqrt(variance)

    def _averaging(self, rows: Rows, linear: np.ndarray) -> np.ndarray:
        """What turns the log-odds at the filled values into those of the mean risk. A gap flag learns this itself."""
        variance = rows.gap_variance @ (self.gap_weights * self.unflagged[:, None]) * self.binary
        doubtful, change = variance > 0, np.zeros_like(linear)
        points = linear[doubtful, None] + np.sqrt(variance[doubtful, None]) * NODES
        change[doubtful] = np.log(expit(points) @ WEIGHTS) - np.log(expit(-points) @ WEIGHTS) - linear[doubtful]
        return change

    def _overlap(self, first: Rows, second: Rows) -> np.ndarray:
        return self.terms.left_out_overlap(first.plain, second.plain, self.without_deviation)

    def _variance(self, panels: list[Any], left_out: np.ndarray) -> np.ndarray:
        errors = multiply(panels, self.errors).reshape(len(left_out), self.coefficients.shape[1], -1)
        return np.einsum("rod,rod->ro", errors, errors) / errors.shape[2] + left_out @ self.left_out_variance

    def _contrasts(self) -> Iterator[_Contrasts]:
        """At the reference patient, a block of plain columns at a time."""
        n_plain = len(self.sources)
        for part in np.array_split(np.arange(n_plain), -(-n_plain // BLOCK)):
            raised, lowered, distance = contrasts(self.reference, self.sources, self.n_flags, part)
            high, low = self.read(raised), self.read(lowered)
            both = zip(self.terms.panels(high), self.terms.panels(low), strict=True)
            squares = self._overlap(high, high) + self._overlap(low, low)
            yield _Contrasts(
                [(upper - lower) * (1 / distance[:, None]).astype(np.float32) for upper, lower in both],
                np.maximum(squares - 2 * self._overlap(high, low), 0) / distance[:, None] ** 2,
            )

    def effects(self) -> tuple[np.ndarray, np.ndarray]:
        """Each (plain column, outcome)'s whole effect at the reference patient, and its standard deviation."""
        changes = [(multiply(part.panels, self.coefficients), self._variance(*part)) for part in self._contrasts()]
        mean, variance = (np.vstack(part) for part in zip(*changes, strict=True))
        return mean, np.sqrt(variance)

    def weigh_gaps(self, variances: np.ndarray) -> np.ndarray:
        """Each (plain column, outcome)'s mean squared slope over patients, from the panel columns' variances."""
        terms, parts = self.terms, self.terms.parts
        squares = self.coefficients**2 + (self.errors**2).reshape(*self.coefficients.shape, -1).mean(axis=2)
        weights, own = np.hypot(*self.effects()) ** 2, variances[terms.positions]
        np.add.at(weights, np.repeat(terms.curved, N_BENDS), (squares * variances[:, None])[parts["bends"]])
        for column, other in (terms.pairs, terms.pairs[::-1]):
            np.add.at(weights, column, squares[parts["products"]] * own[other, None])
        scales = terms.parent_scales[terms.parents] ** 2
        weights[terms.parents] += np.outer(scales * (scales @ own[terms.parents]), self.left_out_variance[0])
        return weights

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
        through = np.vstack([part.panels[0][:, self.pooled] for part in self._contrasts()])

        averaging = self._averaging(rows, multiply(terms.panels(rows), self.coefficients))

        def for_outcome(outcome: int) -> np.ndarray:
            coefficients = self.coefficients[:, outcome]
            shares = by_predictor(moved * (through @ coefficients[self.pooled]), self.sources)
            weights = np.abs(shares) + 1e-9 * by_predictor(np.abs(moved) + rows.gaps, self.sources)
            left = head[:, self.pooled] @ coefficients[self.pooled] - shares.sum(axis=1)
            shares += weights * (left / (weights.sum(axis=1) + 1e-300))[:, None]
            doubts = by_predictor(rows.gap_variance * (self.gap_weights[:, outcome] * self.unflagged), self.sources)
            shares += doubts.toarray() * (averaging[:, outcome] / (doubts.sum(axis=1) + 1e-300))[:, None]
            return shares + by_predictor(own * coefficients[columns], self.sources[owners])

        baseline = multiply(terms.panels(typical), self.coefficients)[0]
        return baseline, map(for_outcome, range(len(baseline))), by_predictor(rows.gaps, self.sources) > 0


def by_predictor(values: Any, sources: np.ndarray) -> Any:
    """Add up the columns of `values` that come from one predictor."""
    return values @ sparse.csr_array((np.ones(len(sources)), (np.arange(len(sources)), sources)))
