"""Direct effects: what one view's numbers owe to single columns of the others, beyond the factors.

A gene's link to its own protein is too small to be a factor, but hundreds of such links add up. Where a test finds
them, a view is predicted by half the factors' answer plus a ridge regression for the rest, which leans on the factors.
"""

from dataclasses import dataclass

import numpy as np
from scipy.optimize import minimize_scalar

from phenorisk.models.gfa.posterior import Posterior, Reading
from phenorisk.models.gfa.rows import DAMPING
from phenorisk.models.latent.cells import BLOCK, Block, Cells, from_tiles, make_block
from phenorisk.models.latent.variational_rows import Columns, independent_columns, infer

_FROM_FACTORS = 0.5
"""The factors have seen the training rows, so no test on those rows could choose their share fairly."""
_MODEL_WEIGHT = 0.5
"""The regression also fits the model's own covariance, with this weight for each real row."""
_CLEAR_EVIDENCE = (1.5, 4.0)
"""In standard errors, for the fewest and the most rows."""
_FLATTENED = 0.6
"""The test takes this share of a view's own factors out of it, or they would drown its single columns."""
_TEST_GROUP = 256
_MIN_ROWS, _MAX_ROWS, _MAX_SIDE, _MAX_CELLS, _MAX_RANK = 50, 20_000, 3000, 20_000_000, 100


@dataclass(frozen=True)
class DirectEffects:
    """A regression of one view's numbers on every other view's columns, as two thin matrices."""

    to_components: np.ndarray
    """(input, component)"""
    to_numbers: np.ndarray
    """(component, number)"""
    offset: np.ndarray
    extra_variance: np.ndarray
    """How far each number's leave-one-out error exceeds the variance that the factors claim."""


def read_view(posterior: Posterior, effects: DirectEffects | None, cells: Cells, view: int) -> Reading:
    """One view's columns, given only the other views."""
    own, cells = posterior.views == view, posterior.hide(cells, view)
    if effects is None:
        return posterior.read(cells, np.flatnonzero(own))
    whole = posterior.read(cells, np.arange(len(own)))
    reading = Reading(*whole[:2], *(part[:, own] for part in whole[2:]))
    numbers = np.s_[:, -len(effects.offset) :]
    direct = _inputs(cells, whole.estimate)[:, ~own] @ effects.to_components @ effects.to_numbers + effects.offset
    reading.estimate[numbers] = reading.centre[numbers] = _FROM_FACTORS * reading.centre[numbers] + direct
    reading.variance[numbers] += effects.extra_variance
    return reading


def fit_direct_effects(posterior: Posterior, cells: Cells, seed: int) -> dict[int, DirectEffects]:
    """For each view that shows any. Large tables are sampled."""
    order, n_columns = np.random.default_rng(seed).permutation(len(cells.flags)), len(posterior.views)
    # With few rows, the fit has used up their chance agreement, and the test leans towards finding nothing.
    needed = np.interp(len(order), (0, BLOCK), _CLEAR_EVIDENCE)
    found = {}
    for view in np.flatnonzero(evidence(posterior, cells.take(order[:BLOCK])) > needed).tolist():
        given, seen = posterior.views != view, np.hstack([cells.flags >= 0, ~np.isnan(cells.numbers)])
        targets = ~given & (np.arange(n_columns) >= posterior.n_flags)
        rows = order[np.logical_and(seen[:, targets].any(axis=1), seen[:, given].any(axis=1))[order]]
        if len(rows) >= _MIN_ROWS:
            most = min(_MAX_ROWS if given.sum() <= _MAX_SIDE else _MAX_SIDE, _MAX_CELLS // n_columns)
            found[view] = _fit_view(posterior, cells.take(rows[:most]), view, targets)
    return found


def evidence(posterior: Posterior, cells: Cells) -> np.ndarray:
    """For each view, whether rows that are alike in the others have like errors in its numbers, in standard errors."""
    n_views, n_flags, block = posterior.activity.shape[1], posterior.n_flags, make_block(cells)
    values, found = _inputs(cells, None), np.zeros(n_views)
    columns = independent_columns(posterior.mean, posterior.variance, posterior.noise_variance)
    slopes = _slopes(posterior).astype(np.float32)

    def unexplained(given: np.ndarray, wanted: np.ndarray, share: float) -> np.ndarray:
        known = Block(block.flags.compress(given[:n_flags], 1), block.numbers.compress(given[n_flags:], 1), block.real)
        scores = from_tiles(
            infer(known, Columns(*(part[given] for part in columns)), 5, damping=DAMPING).first[:, :-1], len(values)
        )
        return _pair_products(_centred(values.compress(wanted, axis=1) - share * scores @ slopes[:, wanted]))

    members = posterior.views == np.arange(n_views)[:, None]
    likeness = [unexplained(own, own, _FLATTENED) for own in members]
    for view in np.unique(posterior.views[n_flags:]):
        numbers = members[view] & (np.arange(len(posterior.views)) >= n_flags)
        pairs = (sum(likeness) - likeness[view]) * unexplained(~members[view], numbers, 1.0)
        found[view] = pairs.sum() / np.sqrt(2 * np.vdot(pairs, pairs) + 1e-12)
    return found


def _slopes(posterior: Posterior) -> np.ndarray:
    """Loadings (k, column) on the scale of `_inputs`: a flag's is the mean slope of twice its probability."""
    slopes, flags = posterior.mean[:-1].copy(), np.s_[: posterior.n_flags]
    spread = np.sqrt(1 + (slopes[:, flags] ** 2).sum(axis=0))
    slopes[:, flags] *= np.sqrt(2 / np.pi) * np.exp(-((posterior.mean[-1, flags] / spread) ** 2) / 2) / spread
    return slopes


def _pair_products(values: np.ndarray) -> np.ndarray:
    """Of different rows. Pairs are taken within groups, which keeps the cost linear."""
    groups = [part @ part.T for part in np.array_split(values, -(-len(values) // _TEST_GROUP))]
    for products in groups:  # Centring the columns makes rows look unlike on average, which is taken out.
        products -= (products.sum() - products.trace()) / (products.size - len(products))
        np.fill_diagonal(products, 0)
    return np.concatenate(groups, axis=None)


def _centred(values: np.ndarray) -> np.ndarray:
    """In place: less each column's mean, with zero in a gap."""
    gaps = np.isnan(values)
    np.putmask(values, gaps, 0)
    values -= values.sum(axis=0) / np.maximum(len(values) - gaps.sum(axis=0, dtype=np.float32), 1)
    np.putmask(values, gaps, 0)
    return values


def _inputs(cells: Cells, estimates: np.ndarray | None) -> np.ndarray:
    """The cells, with estimates in their gaps. Flags are doubled, so that an even one has unit variance."""
    values = np.hstack([np.where(cells.flags < 0, np.float32("nan"), cells.flags), cells.numbers])
    if estimates is not None:
        values = np.where(np.isnan(values), estimates, values)
    values[:, : cells.flags.shape[1]] *= 2
    return values


def _fit_view(posterior: Posterior, cells: Cells, view: int, targets: np.ndarray) -> DirectEffects:
    given, hidden, n = posterior.views != view, posterior.hide(cells, view), len(cells.flags)
    reading = posterior.read(hidden, np.arange(len(given)))
    inputs = _inputs(hidden, reading.estimate)[:, given]
    values = cells.numbers[:, targets[posterior.n_flags :]]
    seen = ~np.isnan(values)
    if not seen.all():
        values = np.where(seen, values, posterior.read(cells, np.flatnonzero(targets)).estimate)
    rest = values - _FROM_FACTORS * reading.estimate[:, targets]

    slopes = np.sqrt(_MODEL_WEIGHT * n) * _slopes(posterior)  # A made-up row for each factor: the model's covariance.
    to_components, to_numbers, errors = ridge(
        np.vstack([inputs - inputs.mean(axis=0), slopes[:, given]]),
        np.vstack([rest - rest.mean(axis=0), (1 - _FROM_FACTORS) * slopes[:, targets]]),
        n,
    )
    offset = rest.mean(axis=0) - inputs.mean(axis=0) @ to_components @ to_numbers
    excess = errors**2 - reading.variance[:, targets] - posterior.noise_variance[targets]
    extra = np.maximum((excess * seen).sum(axis=0) / np.maximum(seen.sum(axis=0), 1), 0)
    return DirectEffects(to_components, to_numbers, offset, extra)


def ridge(inputs: np.ndarray, targets: np.ndarray, n: int) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Coefficients as two factors, and the leave-one-out errors of the first n rows, which choose the penalty.

    Those rows are centred. The rank stays under a third of their number: at full rank, the coefficients of a wide
    table would span its rows, and so tell whether a known patient was among them.
    """
    basis, squares = _left_singular(inputs)
    projected, real, leverages = basis.T @ targets, basis[:n], basis[:n] ** 2

    def left_out(log_penalty: float, values: np.ndarray, parts: np.ndarray) -> np.ndarray:
        kept = squares / (squares + np.exp(log_penalty))
        return (values[:n] - real @ (kept[:, None] * parts)) / (1 - leverages @ kept - 1 / n).clip(1e-6)[:, None]

    directions, sizes = _left_singular(targets)
    compact = directions * np.sqrt(sizes)  # The same errors in total, from no more columns than there are rows.
    parts = basis.T @ compact
    best = minimize_scalar(lambda x: (left_out(x, compact, parts) ** 2).sum(), bounds=(0, 14), options={"xatol": 0.1}).x
    penalty = np.exp(best)
    fitted = (squares / (squares + penalty))[:, None] * projected
    to_numbers = _left_singular(fitted.T)[0][:, : min(n // 3, _MAX_RANK)].T
    to_components = inputs.T @ (basis / (squares + penalty) @ (projected @ to_numbers.T))
    return to_components, to_numbers, left_out(best, targets, projected)


def _left_singular(matrix: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Left singular vectors and squared singular values, the largest first, from the smaller Gram matrix."""
    wide = matrix.shape[0] <= matrix.shape[1]
    squares, vectors = np.linalg.eigh(matrix @ matrix.T if wide else matrix.T @ matrix)
    kept = np.flatnonzero(squares > 1e-10 * squares.max())[::-1]
    return vectors[:, kept] if wide else matrix @ (vectors[:, kept] / np.sqrt(squares[kept])), squares[kept]
