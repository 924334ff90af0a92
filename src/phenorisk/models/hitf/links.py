"""How strongly each item of one modality (a source, such as a diagnosis) goes with each of another (a target)."""

from typing import NamedTuple, Self

import numpy as np
from numpy import float32
from scipy import sparse

from phenorisk.errors import SMALL_COUNT
from phenorisk.models.hitf.lanes import padded, row_dot
from phenorisk.models.hitf.records import Factors, Records
from phenorisk.numerics.compiled import kernel
from phenorisk.numerics.counts import is_small, to_safe_step
from phenorisk.numerics.runtime import Mapper, slices

NONE = -1
"""The source of an event that belongs to the background."""

_PASSES, _TOLERANCE = 50, 1e-4
_START_SHARE = 0.1
_CHANCE_EVIDENCE, _TRACE = 4, 0.05
_TARGETS_AT_ONCE, _PATIENTS_AT_ONCE = 32, 256


class Overlap(NamedTuple):
    """Numbers of patients. `pairs` is (2 x sources, 2 x targets): items recorded, then items unknown, on each side."""

    n_patients: np.ndarray
    sources: np.ndarray
    targets: np.ndarray
    pairs: sparse.csr_array

    def two_by_two(self, rows: np.ndarray, columns: np.ndarray) -> np.ndarray:
        """Patients with both items, the source only, the target only and neither, among those with both known."""
        gap_rows, gap_columns = rows + len(self.sources) // 2, columns + len(self.targets) // 2
        both, source_gap, target_gap, both_gaps = (
            entries(self.pairs, *cell).astype(np.float64)
            for cell in ((rows, columns), (gap_rows, columns), (rows, gap_columns), (gap_rows, gap_columns))
        )
        known = self.n_patients - self.sources[gap_rows] - self.targets[gap_columns] + both_gaps
        source, target = self.sources[rows] - target_gap, self.targets[columns] - source_gap
        return np.array([both, source - both, target - both, known - source - target + both])

    def correlation(self, rows: np.ndarray, columns: np.ndarray) -> np.ndarray:
        """Pearson's correlation of having the two items; 0 if everyone has one of them, or no one."""
        both, source, target, neither = self.two_by_two(rows, columns)
        spread = np.sqrt((both + source) * (target + neither) * (both + target) * (source + neither))
        return (both * neither - source * target) / np.maximum(spread, 1)

    def without_small_counts(self) -> "Overlap":
        """Rounded, since a total less the other pairs can be a hidden one. NaN where that would look small."""
        pairs, n_patients = self.pairs.tocoo(copy=True), self.n_patients

        def cells(both: np.ndarray, source: np.ndarray, target: np.ndarray, everyone: np.ndarray) -> np.ndarray:
            return np.array([both, source - both, target - both, everyone - source - target + both])

        counts = pairs.data, self.sources[pairs.row], self.targets[pairs.col], n_patients
        exact, shown = cells(*counts), cells(*map(to_safe_step, counts))
        pairs.data[:] = np.where((is_small(exact) | is_small(shown) | (shown < 0)).any(axis=0), np.nan, shown[0])
        sources, targets = (shown_counts(totals, n_patients) for totals in (self.sources, self.targets))
        return Overlap(to_safe_step(n_patients), sources, targets, pairs.tocsr())

    def blurred(self, table: sparse.csr_array) -> sparse.csr_array:
        """A (source, target) table whose entries follow from their pairs' counts, with too few digits to give those.

        Where a count is small, the entry is a power of two. It goes unless the pair has over ten patients more than
        chance would give, as one patient could otherwise double it.
        """
        cells = table.tocoo(copy=True)
        both, source, target, _ = counts = self.two_by_two(cells.row, cells.col)
        excess = both - (both + source) * (both + target) / np.maximum(counts.sum(axis=0), 1)
        coarse = np.where(excess > SMALL_COUNT, _power_of_two(cells.data), 0)
        cells.data[:] = _two_digits(np.where(is_small(counts).any(axis=0), coarse, cells.data))
        cells.eliminate_zeros()
        return cells.tocsr()


def shown_counts(counts: np.ndarray, n_patients: np.ndarray | int) -> np.ndarray:
    """Rounded, with NaN where few patients are counted, or few are not."""
    return np.where(is_small(counts) | is_small(n_patients - counts), np.nan, to_safe_step(counts))


def _power_of_two(values: np.ndarray) -> np.ndarray:
    return 2 ** np.rint(np.log2(values))


def _two_digits(values: np.ndarray) -> np.ndarray:
    unit = 10 ** (np.floor(np.log10(np.where(values > 0, values, 1), dtype=np.float64)) - 1)
    return np.rint(values / unit) * unit


class Links(NamedTuple):
    """`strength` and `posterior` are (source, target). `background` is each target's, on the scale of `strength`.

    `carriers` is (source, phenotype): the summed scores of the patients who have the source.
    """

    strength: sparse.csr_array
    background: np.ndarray
    posterior: sparse.csr_array
    carriers: np.ndarray
    overlap: Overlap

    def take(self, sources: np.ndarray, targets: np.ndarray, phenotypes: np.ndarray) -> Self:
        """What the three masks keep."""
        rows, columns, (n_patients, left, right, pairs) = np.tile(sources, 2), np.tile(targets, 2), self.overlap
        return type(self)(
            self.strength[sources][:, targets],
            self.background[targets],
            self.posterior[sources][:, targets],
            self.carriers[sources][:, phenotypes],
            Overlap(n_patients, left[rows], right[columns], pairs[rows][:, columns]),
        )

    def without_small_counts(self) -> Self:
        """A dropped link's weight goes to the background.

        `posterior` becomes shares of each source's events, since some of its sums are one patient's own count.
        """
        overlap = self.overlap
        strength, shares = overlap.blurred(self.strength), overlap.blurred(self.posterior)
        shares.data /= np.repeat(shares.sum(axis=1), np.diff(shares.indptr))
        prevalence = np.nan_to_num(overlap.sources[: strength.shape[0]]) / overlap.n_patients
        dropped = prevalence @ (self.strength - self.strength.multiply(strength > 0))
        background = self.background + dropped
        background = _two_digits(np.where(dropped > 0, _power_of_two(background), background))
        return type(self)(strength, background, shares, self.carriers, overlap.without_small_counts())


def entries(matrix: sparse.csr_array, rows: np.ndarray, columns: np.ndarray) -> np.ndarray:
    """matrix[rows, columns], which SciPy returns as a sparse array when it is empty."""
    return matrix[rows, columns] if len(rows) else np.zeros(0)


def learn_links(records: Records, factors: Factors, mapper: Mapper = map) -> dict[tuple[int, int], Links]:
    """The links from each modality to each other one."""
    modalities = range(len(records.spans))
    marks = [sparse.hstack([records.counts(n).sign(), records.unknown(n)], format="csr") for n in modalities]
    totals = [mark.sum(axis=0, dtype=np.float64) for mark in marks]
    scores = padded(factors.scores)
    links: dict[tuple[int, int], Links] = {}
    for source in modalities:
        for target in modalities:
            if source == target:
                continue
            pairs = links[target, source].overlap.pairs.T if target < source else marks[source].T @ marks[target]
            overlap = Overlap(np.array(records.n_patients), totals[source], totals[target], pairs.tocsr())
            overlap.pairs.sort_indices()
            links[source, target] = _links(records, source, target, Factors(scores, factors.profiles), overlap, mapper)
    return links


def _links(records: Records, source: int, target: int, factors: Factors, overlap: Overlap, mapper: Mapper) -> Links:
    has, given = records.counts(source).sign(), records.counts(target).tocsc()
    n_sources, n_targets, rank = has.shape[1], given.shape[1], factors.profiles.shape[1]
    left, right = (padded(factors.profiles[records.spans[n]]) for n in (source, target))
    unknown = overlap.pairs[:n_sources, n_targets:].T.tocsr()

    def some_targets(first: int) -> tuple[sparse.csr_array, np.ndarray, sparse.csr_array]:
        chosen = np.arange(first, min(first + _TARGETS_AT_ONCE, n_targets))
        exposures = np.column_stack(
            [
                overlap.sources[:n_sources] - unknown[chosen].toarray(),
                overlap.n_patients - overlap.targets[n_targets + chosen],
            ]
        )
        rates, posterior = np.zeros(exposures.shape), np.zeros((len(chosen), n_sources))
        for row, item in enumerate(chosen):
            cells = slice(*given.indptr[item : item + 2])
            patients, counts = given.indices[cells].astype(np.int64), given.data[cells]
            starts, items = _gather(has.indptr, has.indices, patients)
            # The root keeps one patient's long course of a drug from making a link.
            rates[row] = additive_rates(starts, items, np.sqrt(counts), exposures[row])
            _share_out(starts, items, counts, patients, factors.scores, left, right[item], posterior[row])
        rows, columns = np.nonzero(rates[:, :-1])
        correlation = np.zeros(posterior.shape)
        correlation[rows, columns] = overlap.correlation(columns, chosen[rows]).clip(min=0)
        strength, background = _adjusted(rates, correlation, exposures)
        return sparse.csr_array(strength, dtype=float32), background, sparse.csr_array(posterior, dtype=float32)

    strengths, backgrounds, posteriors = zip(*mapper(some_targets, range(0, n_targets, _TARGETS_AT_ONCE)), strict=True)
    strength, posterior = (sparse.vstack(parts).T.tocsr() for parts in (strengths, posteriors))
    return Links(strength, np.concatenate(backgrounds), posterior, (has.T @ factors.scores)[:, :rank], overlap)


def _adjusted(rates: np.ndarray, correlation: np.ndarray, exposures: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Strengths as (target, source), and the weight that leaves each target's background its share of the events.

    Rates cannot be negative, so noise alone gives many a positive one. The part that chance could explain goes back
    to the background. A trace of the correlation stays, to rank the links that another source explains away.
    """
    n_patients = np.maximum(exposures[:, -1], 1)
    evidence = n_patients[:, None] * correlation**2
    trusted = rates[:, :-1] * evidence / (evidence + _CHANCE_EVIDENCE)
    strength = np.sqrt((trusted + _TRACE * correlation**2) * np.sqrt(correlation))
    linked, weights = ((table * exposures[:, :-1]).sum(axis=1) for table in (trusted, strength))
    unlinked = ((rates * exposures).sum(axis=1) - linked) / n_patients
    return strength, np.divide(unlinked * weights, linked, np.ones(len(linked)), where=linked > 0).clip(min=1e-12)


@kernel
def _gather(starts: np.ndarray, items: np.ndarray, patients: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Those patients' rows, next to each other in memory for the many passes to come."""
    ends = np.zeros(len(patients) + 1, np.uint64)
    ends[1:] = np.cumsum(starts[patients + 1] - starts[patients])
    gathered, filled = np.empty(ends[-1], np.uint32), 0
    for patient in patients:
        for entry in range(starts[patient], starts[patient + 1]):
            gathered[filled] = items[entry]
            filled += 1
    return ends, gathered


@kernel
def additive_rates(starts: np.ndarray, items: np.ndarray, counts: np.ndarray, exposures: np.ndarray) -> np.ndarray:
    """EM for one target's count ~ Poisson(background + the rates of the patient's sources). The background is last.

    The rows are the patients who have the target. `exposures` counts everyone who has each source.
    """
    total = counts.astype(np.float64).sum()
    rates, pull = np.full(len(exposures), _START_SHARE), np.empty(len(exposures))
    rates[-1] = 1
    for done in range(_PASSES):
        pull[:], background_pull = 0, 0.0
        for row in range(len(counts)):
            mean = rates[-1]
            for entry in range(starts[row], starts[row + 1]):
                mean += rates[items[entry]]
            ratio = counts[row] / mean
            for entry in range(starts[row], starts[row + 1]):
                pull[items[entry]] += ratio
            background_pull += ratio
        pull[-1], moved = background_pull, 0.0
        for item in range(len(rates)):
            moved += rates[item] * abs(pull[item] - exposures[item])
            step = pull[item] / exposures[item] if pull[item] > 0 else 0.0
            # Once the first passes have set the scale, half a step more gets there in fewer passes.
            step *= np.sqrt(min(step, 2.0)) if done > 2 else 1.0
            rates[item] = max(rates[item] * step, 1e-20) if step > 0 else 0.0
        if moved <= _TOLERANCE * total:
            break
    return rates


@kernel
def _share_out(
    starts: np.ndarray,
    items: np.ndarray,
    counts: np.ndarray,
    patients: np.ndarray,
    scores: np.ndarray,
    sources: np.ndarray,
    target: np.ndarray,
    out: np.ndarray,
) -> None:
    """Share each count of one target among the patient's own sources, as the hidden tensor's means do."""
    weights, means = np.empty((1, len(target)), float32), np.empty(len(sources))
    for row in range(len(counts)):
        own, total = items[starts[row] : starts[row + 1]], 0.0
        for r in range(len(target)):
            weights[0, r] = scores[patients[row], r] * target[r]
        for entry in range(len(own)):
            means[entry] = row_dot(weights, 0, sources, np.intp(own[entry]))
            total += means[entry]
        for entry in range(len(own)):
            out[own[entry]] += means[entry] * (counts[row] / total)


def paper_scores(links: Links, sources: np.ndarray, targets: np.ndarray) -> np.ndarray:
    """A source's slice of the hidden tensor, summed over the patients who have it, from the two sides' profiles."""
    return row_shares((links.carriers * sources).astype(np.float64) @ targets.T)


def row_shares(table: np.ndarray) -> np.ndarray:
    """Rows that sum to 1. An empty row stays empty."""
    totals = table.sum(axis=1, keepdims=True, dtype=np.float64)
    return table / np.where(totals > 0, totals, 1)


class Attribution(NamedTuple):
    """For each recorded target, its patient's candidate sources, the likeliest first."""

    patients: np.ndarray
    targets: np.ndarray
    sources: np.ndarray
    probabilities: np.ndarray


def attribute(links: Links, has: sparse.csr_array, given: sparse.csr_array) -> Attribution:
    """Share each target among the patient's own sources and the background, in proportion to their strengths."""
    # In blocks, because one sort of everything costs more for each patient as their number grows.
    blocks = slices(max(has.shape[0], 1), _PATIENTS_AT_ONCE)
    parts = [_attribute_block(links, has[rows], given[rows], rows.start) for rows in blocks]
    return Attribution(*map(np.concatenate, zip(*parts, strict=True)))


def _attribute_block(links: Links, has: sparse.csr_array, given: sparse.csr_array, first: int) -> Attribution:
    patients, targets = given.nonzero()
    cells, sources = has[patients].nonzero()
    weights = np.r_[entries(links.strength, sources, targets[cells]), links.background[targets]]
    cells, sources = np.r_[cells, np.arange(len(targets))], np.r_[sources, np.full(len(targets), NONE)]
    cells, sources, weights = (column[weights > 0] for column in (cells, sources, weights))
    probabilities = weights / np.bincount(cells, weights)[cells]
    order = np.lexsort((-probabilities, cells))
    return Attribution(first + patients[cells[order]], targets[cells[order]], sources[order], probabilities[order])
