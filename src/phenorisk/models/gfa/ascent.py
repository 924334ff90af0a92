"""Coordinate ascent on the variational bound, for a given set of factors."""

from dataclasses import dataclass

import numpy as np
from scipy.special import gammaln, ndtri

from phenorisk.models.gfa import rows, switches
from phenorisk.models.gfa.prior import Prior, column_runs, make_prior
from phenorisk.models.gfa.rows import RowState, RowSums
from phenorisk.models.latent.cells import TILE, Block, Cells, make_blocks
from phenorisk.numerics.compiled import kernel
from phenorisk.numerics.packed import at
from phenorisk.numerics.runtime import Mapper, Rows

_PASSES_FOR_SITES = 6
_MIN_NOISE_VARIANCE = 1e-3
"""Duplicated columns would otherwise push the scores' precision past what float32 can invert."""


@dataclass(frozen=True)
class Approximation:
    mean: np.ndarray
    """(k + intercept, column): of the loadings."""
    variance: np.ndarray
    noise_variance: np.ndarray
    """One over the expected noise precision; 1 for a flag."""
    activity: np.ndarray
    """(k, view): the chance that the factor is on."""
    worth: np.ndarray
    """(k,): about what the bound would lose without the factor."""
    information: np.ndarray
    """(column,): the sum of its cells' precisions, at unit noise."""
    rows: Rows
    """With this fit's states."""
    bound: float


class Ascent:
    """One table, and the steps that fit it. `views` gives each column's view. No step changes its argument."""

    def __init__(self, cells: Cells, views: np.ndarray, mapper: Mapper) -> None:
        self.views, self.runs, self.prior = views, column_runs(views), make_prior(views.max() + 1)
        self.n_rows, self.n_flags = cells.flags.shape
        groups = np.zeros(self.n_rows, int)
        self.rows = make_blocks(cells, groups, lambda block, _: rows.start_rows(block), mapper)
        self._patterns = rows.find_patterns(self.rows, self.n_flags)
        [(seen, present, (counts, self._squares))] = self.rows.run(_count_cells, [None])
        self.counts, self._prevalence = np.r_[seen, counts], (present + 0.5) / (seen + 1)

    def empty(self) -> Approximation:
        """The fit with intercepts and noise alone."""
        mean = np.r_[ndtri(self._prevalence), np.zeros(len(self.views) - self.n_flags)][None]
        return self._sweep(mean, 0 * mean, np.ones(len(self.views)), self.rows)

    def adopt(self, mean: np.ndarray, variance: np.ndarray, noise_variance: np.ndarray) -> Approximation:
        """A sweep from a fit to other rows."""
        table = self.rows.fork()
        parameters = rows.row_parameters(mean, variance, noise_variance, self._patterns, self.n_flags)
        for _ in range(_PASSES_FOR_SITES if self.n_flags else 0):
            table.run(rows.fit_rows, [parameters])
        return self._sweep(mean.copy(), variance.copy(), noise_variance, table)

    def sweep(self, fit: Approximation, push: np.ndarray | float = 0.0) -> Approximation:
        """Update the scores, the loadings and the noise. With no flags and no push, the bound cannot fall."""
        return self._sweep(fit.mean + push, fit.variance.copy(), fit.noise_variance, fit.rows)

    def without(self, fit: Approximation, dropped: np.ndarray) -> Approximation:
        """A sweep after deleting some factors."""
        mean, variance = (np.delete(part, dropped, axis=0) for part in (fit.mean, fit.variance))
        return self._sweep(mean, variance, fit.noise_variance, fit.rows)

    def extended(self, fit: Approximation, loadings: np.ndarray, noise_variance: np.ndarray) -> Approximation:
        """A sweep after adding factors with these loadings (new factor, column)."""
        k = len(fit.worth)
        mean, variance = np.insert(fit.mean, [k], loadings, axis=0), np.insert(fit.variance, [k], 0 * loadings, axis=0)
        return self._sweep(mean, variance, noise_variance, fit.rows)

    def _sweep(self, mean: np.ndarray, variance: np.ndarray, noise_variance: np.ndarray, start: Rows) -> Approximation:
        table, n_flags, patterns = start.fork(), self.n_flags, self._patterns
        (sums,) = table.run(rows.fit_rows, [rows.row_parameters(mean, variance, noise_variance, patterns, n_flags)])
        before = _error_terms(mean, variance, sums, patterns)[:n_flags].sum() if n_flags else 0.0
        divergence, activity, worth = _update_loadings(
            mean, variance, noise_variance, sums, patterns, self.runs, self.prior
        )
        terms = _error_terms(mean, variance, sums, patterns)
        numbers_bound, noise_variance = self._update_noise(self._squares + terms[n_flags:])
        # The flags' likelihood was found under the old loadings. Their sites carry it over to the new ones.
        bound = sums.fit + (before - terms[:n_flags].sum()) / 2 + numbers_bound - divergence
        if not np.isfinite(bound):
            raise FloatingPointError("The factor fit diverged. Look for extreme values in the continuous columns.")
        information = sums.curvature[-1, patterns]
        return Approximation(mean, variance, noise_variance, activity, worth, information, table, float(bound))

    def _update_noise(self, errors: np.ndarray) -> tuple[float, np.ndarray]:
        """The numbers' expected log-likelihood less their Gamma precisions' divergence, and every noise variance."""
        prior, counts = self.prior, self.counts[self.n_flags :]
        shapes, rates = prior.noise_shape + counts / 2, prior.noise_rate + errors / 2
        variance = np.maximum(rates / shapes, _MIN_NOISE_VARIANCE)
        terms = gammaln(shapes) + shapes * (1 - np.log(shapes * variance)) - rates / variance
        terms += prior.noise_shape * np.log(prior.noise_rate) - gammaln(prior.noise_shape)
        return terms.sum() - np.log(2 * np.pi) / 2 * counts.sum(), np.r_[np.ones(self.n_flags), variance]


def _count_cells(block: Block, state: RowState, *_: object) -> tuple[RowState, tuple]:
    seen, present = (np.count_nonzero(block.flags > least, axis=(0, 2)) for least in (-1, 0))
    return state, (seen, present, _counts_and_squares(block.numbers))


@kernel
def _counts_and_squares(numbers: np.ndarray) -> np.ndarray:
    totals = np.zeros((2, numbers.shape[1]))
    for tile in range(len(numbers)):
        for j in range(numbers.shape[1]):
            count, total = 0.0, 0.0
            for i in range(TILE):
                value = np.float64(numbers[tile, j, i])
                count += 0.0 if np.isnan(value) else 1.0
                total += 0.0 if np.isnan(value) else value * value
            totals[0, j] += count
            totals[1, j] += total
    return totals


@kernel
def _conditional(h: int, mean: np.ndarray, sums: RowSums, patterns: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Curvature and slope of the log-likelihood in each column's loading h, at unit noise."""
    slope = sums.shift[h].copy()
    for other in range(len(mean)):
        if other != h:
            overlap = sums.curvature[at(h, other)]
            for j in range(len(slope)):
                slope[j] -= overlap[np.uint64(patterns[j])] * mean[other, j]
    return sums.curvature[at(h, h)][patterns], slope


@kernel
def _error_terms(mean: np.ndarray, variance: np.ndarray, sums: RowSums, patterns: np.ndarray) -> np.ndarray:
    """Each column's expected sum of squared errors, less its sum of squares."""
    terms = np.zeros(mean.shape[1])
    for h in range(len(mean)):
        curvature, slope = _conditional(h, mean, sums, patterns)
        for j in range(len(terms)):
            terms[j] += curvature[j] * (mean[h, j] ** 2 + variance[h, j]) - mean[h, j] * (slope[j] + sums.shift[h, j])
    return terms


@kernel
def _update_loadings(
    mean: np.ndarray,
    variance: np.ndarray,
    noise_variance: np.ndarray,
    sums: RowSums,
    patterns: np.ndarray,
    runs: np.ndarray,
    prior: Prior,
) -> tuple[float, np.ndarray, np.ndarray]:
    """The intercepts, then each factor's block, in place. Returns their divergence, the activity and the worth."""
    k = len(mean) - 1
    activity, worth = np.empty((k, runs[:, 2].max() + 1)), np.empty(k)
    variance[k], mean[k] = _conditional(k, mean, sums, patterns)
    variance[k] = 1 / (variance[k] / noise_variance + prior.intercept_precision)
    mean[k] *= variance[k] / noise_variance
    ratio = prior.intercept_precision * variance[k]
    divergence = (ratio + prior.intercept_precision * mean[k] ** 2 - 1 - np.log(ratio)).sum() / 2
    for h in range(k):
        curvature, slope = _conditional(h, mean, sums, patterns)
        curvature, slope = curvature / noise_variance, slope / noise_variance
        evidence = switches.weigh(curvature, slope, runs, prior)
        activity[h] = switches.average(evidence, curvature, slope, runs, prior, mean[h], variance[h])
        divergence += (slope * mean[h] - curvature * (mean[h] ** 2 + variance[h]) / 2).sum() - evidence.log_total
        worth[h] = evidence.log_total - sums.divergences[h]
    return divergence, activity, worth
