"""The terms that all subgroups share: flags, straight lines, curves and marks for gaps.

`values` is always (predictor, row): a standardised number or a level's position, and NaN for a gap.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from phenorisk.errors import SMALL_COUNT
from phenorisk.numerics.compiled import kernel

_KNOT_LEVELS = np.array([0.05, 0.35, 0.65, 0.95])
_FEW_VALUES = 10
_SAMPLE = 20_000
_GAPS_FOR_A_SLOPE = 50


@dataclass(frozen=True)
class Design:
    """Each array's first axis is the predictor."""

    n_levels: np.ndarray
    """0 for a number."""
    centres: np.ndarray
    """A flag's mean, a category's commonest level, and 0 for a number. A gap is read as this."""
    knots: np.ndarray
    """(predictor, 4); all 0 where there is no curve."""
    bends: np.ndarray
    """(predictor, 2, 4): the curve's two terms, from 1, x and a restricted cubic spline's two nonlinear columns."""
    gap_terms: np.ndarray
    """1 if gaps have their own intercept; 2 if they also shift the exposures' slopes."""
    gap_rates: np.ndarray
    has_gaps: np.ndarray

    def exposures(self, values: np.ndarray, chosen: Sequence[int]) -> np.ndarray:
        """(exposure, row), centred, with their gaps."""
        return values[list(chosen)] - self.centres[list(chosen), None]

    def basis(self, values: np.ndarray, exposures: Sequence[int] = ()) -> tuple[np.ndarray, np.ndarray]:
        """(term, row), and the predictor that each term belongs to. The exposures' straight lines are left out."""
        lines = np.nan_to_num(self.exposures(values, exposures))
        owners = [
            -1,
            *(owner for j, one in enumerate(values) for owner, _ in self._terms(j, one[:0], exposures, lines[:, :0])),
        ]
        basis = np.ones((len(owners), values.shape[1]))
        terms = (term for j, column in enumerate(values) for _, term in self._terms(j, column, exposures, lines))
        for position, term in enumerate(terms, start=1):
            basis[position] = term
        return basis, np.array(owners)

    def terms_at(self, values: np.ndarray, exposures: Sequence[int], exposure: int, value: float) -> np.ndarray:
        """The terms that belong to one of the exposures, if it had this value in every row."""
        column = np.full(values.shape[1], value)
        line, terms = (column - self.centres[exposure])[None], list[np.ndarray]()
        for j in range(len(values)):
            if j == exposure or (self.gap_terms[j] == 2 and j not in exposures):
                found = self._terms(j, column if j == exposure else values[j], [exposure], line)
                terms += [term for owner, term in found if owner == exposure]
        return np.array(terms, float).reshape(len(terms), len(column))

    def _terms(
        self, j: int, column: np.ndarray, exposures: Sequence[int], lines: np.ndarray
    ) -> Iterator[tuple[int, np.ndarray]]:
        """One predictor's terms, each with its owner.

        Where a confounder is missing, an exposure takes over part of its effect. A term for that, which the exposure
        owns, keeps such rows from passing for a subgroup.
        """
        gaps = np.isnan(column)
        if self.n_levels[j] > 2:
            yield from ((j, column == level) for level in range(self.n_levels[j]) if level != self.centres[j])
        elif j not in exposures:
            yield j, np.where(gaps, 0, column - self.centres[j])
        if self.knots[j].any():
            yield from ((j, bend) for bend in _bends(column, self.knots[j], self.bends[j]))
        if self.gap_terms[j]:
            yield j, gaps
        if self.gap_terms[j] == 2 and j not in exposures:
            yield from ((k, line * (gaps - self.gap_rates[j])) for k, line in zip(exposures, lines, strict=True))


def ordered_sample(column: np.ndarray) -> np.ndarray:
    """The known values in order, evenly thinned if there are many."""
    ordered = np.sort(column[~np.isnan(column)])
    step = len(ordered) // _SAMPLE + 1
    return np.ascontiguousarray(ordered[step // 2 :: step])


def quantiles(ordered: np.ndarray, levels: np.ndarray) -> np.ndarray:
    return ordered[(levels * (len(ordered) - 1)).astype(int)]


def learn_design(values: np.ndarray, n_levels: np.ndarray, curves: bool) -> Design:
    count = len(values)
    centres, knots, bends = np.zeros(count), np.zeros((count, 4)), np.zeros((count, 2, 4))
    for j, column in enumerate(values):
        if n_levels[j]:
            counts = np.bincount(column[~np.isnan(column)].astype(int), minlength=2)
            centres[j] = round(counts[1] / counts.sum(), 2) if n_levels[j] == 2 else counts.argmax()
        elif curves:
            knots[j], bends[j] = _learn_curve(ordered_sample(column))
    n_gaps = np.isnan(values).sum(axis=1)
    gap_terms = (n_gaps > SMALL_COUNT).astype(int) + (n_gaps >= _GAPS_FOR_A_SLOPE)
    gap_rates = np.where(gap_terms == 2, n_gaps / values.shape[1], 0).round(2)
    return Design(n_levels, centres, knots, bends, gap_terms, gap_rates, n_gaps > 0)


def _learn_curve(ordered: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Knots, rounded so that none is a patient's value, and terms of variance 1 uncorrelated with the straight line."""
    distinct = ordered[np.r_[True, np.diff(ordered) > 0]]
    # Where most rows share one value, quantiles coincide, and those of the distinct values serve.
    for sample in (ordered, distinct) if len(distinct) > _FEW_VALUES else ():
        knots = quantiles(sample, _KNOT_LEVELS)
        knots = knots.round(2 - int(np.floor(np.log10(np.ptp(knots) or 1))))
        if (np.diff(knots) > 0).all():
            columns = _bends(ordered, knots, np.eye(4))
            moments = columns @ columns.T / len(ordered)
            return knots, np.linalg.inv(np.linalg.cholesky(moments + 1e-10 * np.diag(np.diag(moments))))[2:]
    return np.zeros(4), np.zeros((2, 4))


@kernel
def _bends(column: np.ndarray, knots: np.ndarray, mixing: np.ndarray) -> np.ndarray:
    """`mixing` times (1, x, s1, s2) for each row, and 0 for a gap. The spline is straight beyond its outer knots."""
    terms = np.empty((len(mixing), len(column)))
    first, second, third, last = knots[0], knots[1], knots[2], knots[3]
    for term in range(len(mixing)):
        constant, slope, early, late = mixing[term, 0], mixing[term, 1], mixing[term, 2], mixing[term, 3]
        at_third = -(early * (last - first) + late * (last - second)) / (last - third)
        at_last = -(early + late + at_third)
        for i in range(len(column)):
            x = column[i]
            height = constant + slope * x + early * max(x - first, 0.0) ** 3 + late * max(x - second, 0.0) ** 3
            height += at_third * max(x - third, 0.0) ** 3 + at_last * max(x - last, 0.0) ** 3
            terms[term, i] = 0.0 if np.isnan(x) else height
    return terms
