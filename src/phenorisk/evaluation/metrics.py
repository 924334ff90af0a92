"""One model's metrics on one group of rows, under many weightings of the patients at once.

Rows are sorted and summed into sparse (quantity, patient) matrices once. A block of bootstrap resamples, given as
`weights` (patient, resample), then costs a few matrix products.
"""

import numpy as np
from scipy import sparse
from scipy.special import expit, logit

BINARY_METRICS = (
    "auroc",
    "auprc",
    "brier",
    "log_loss",
    "calibration_slope",
    "calibration_intercept",
    "observed_expected",
)
CONTINUOUS_METRICS = ("rmse", "r2")
BETTER_SIGN = {"auroc": 1, "auprc": 1, "brier": -1, "log_loss": -1, "rmse": -1, "r2": 1}
"""For the metrics on which models are compared: 1 where higher is better, -1 where lower is."""

_RISK_FLOOR = 1e-12  # keeps the log loss and the logit of a risk of exactly 0 or 1 finite
_NEWTON_STEPS = 200


def ratio(numerator: np.ndarray, denominator: np.ndarray) -> np.ndarray:
    """Divide, with NaN where the denominator is not positive."""
    return numerator / np.where(denominator > 0, denominator, np.nan)


class ContinuousScorer:
    """RMSE and R2."""

    def __init__(self, observed: np.ndarray, predicted: np.ndarray, patient: np.ndarray, n_patients: int) -> None:
        centred = observed - np.median(observed)
        terms = np.stack([np.ones_like(observed), centred, centred**2, (observed - predicted) ** 2])
        self._sums = _sum_by_patient(terms, patient, n_patients)

    def __call__(self, weights: np.ndarray) -> dict[str, np.ndarray]:
        rows, total, squares, errors = self._sums @ weights
        spread = squares - ratio(total**2, rows)
        return {"rmse": np.sqrt(ratio(errors, rows)), "r2": 1 - ratio(errors, spread * (spread > 1e-12 * squares))}


class BinaryScorer:
    """The `BINARY_METRICS`, and under "roc" the sensitivity (bin, resample) at each bin's false positive rate.

    `risk_bin` numbers the rows' bins from 0, highest risk first, leaving none empty.
    """

    def __init__(
        self, observed: np.ndarray, risk: np.ndarray, patient: np.ndarray, n_patients: int, risk_bin: np.ndarray
    ) -> None:
        bounded = risk.clip(_RISK_FLOOR, 1 - _RISK_FLOOR)
        log_loss = -np.log(np.where(observed == 1, bounded, 1 - bounded))
        self._sums = _sum_by_patient(np.stack([risk, (observed - risk) ** 2, log_loss]), patient, n_patients)
        self._ranks = _ClassCounter(_rank_levels(observed, risk), observed, patient, n_patients)
        self._bins = _ClassCounter(risk_bin, observed, patient, n_patients)

        # Resamples refit the calibration line on the bins, and are then shifted by what binning cost the estimate.
        log_odds = logit(bounded)
        exact = _calibration(log_odds, observed[:, None], 1 - observed[:, None], np.zeros(3))
        self._start = np.nan_to_num(exact[:, 0])
        self._bin_log_odds = np.bincount(risk_bin, log_odds) / np.bincount(risk_bin)
        events, others = self._bins(np.ones((n_patients, 1)))
        self._shift = exact - _calibration(self._bin_log_odds, events, others, self._start)
        self._exact = exact
        self._false_positive_rate = _running_share(others)[:, 0]

    def __call__(self, weights: np.ndarray) -> dict[str, np.ndarray]:
        expected, squared_error, log_loss = self._sums @ weights
        auroc, auprc = _areas(*self._ranks(weights))
        events, others = self._bins(weights)
        n_events, n_others = events.sum(0), others.sum(0)
        calibration = _calibration(self._bin_log_odds, events, others, self._start) + self._shift
        _, slope, intercept = np.where((weights == 1).all(0), self._exact, calibration)
        needs_both_classes = {
            "auroc": auroc,
            "auprc": auprc,
            "calibration_slope": slope,
            "calibration_intercept": intercept,
            "observed_expected": ratio(n_events, expected),
            "roc": self._sensitivities(events, others),
        }
        has_both = (n_events > 0) & (n_others > 0)
        return {name: np.where(has_both, values, np.nan) for name, values in needs_both_classes.items()} | {
            "brier": ratio(squared_error, n_events + n_others),
            "log_loss": ratio(log_loss, n_events + n_others),
        }

    def _sensitivities(self, events: np.ndarray, others: np.ndarray) -> np.ndarray:
        origin = ((1, 0), (0, 0))
        curves = zip(np.pad(_running_share(others), origin).T, np.pad(_running_share(events), origin).T, strict=True)
        return np.stack([np.interp(self._false_positive_rate, x, y) for x, y in curves], axis=1)


class _ClassCounter:
    """Maps weights to the weighted events and non-events, each (level, resample)."""

    def __init__(self, level: np.ndarray, observed: np.ndarray, patient: np.ndarray, n_patients: int) -> None:
        self._n_levels = level.max() + 1
        cell = level + self._n_levels * (observed == 0)
        self._counts = sparse.csr_array((np.ones(len(cell)), (cell, patient)), shape=(2 * self._n_levels, n_patients))

    def __call__(self, weights: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        counts = self._counts @ weights
        return counts[: self._n_levels], counts[self._n_levels :]


def _sum_by_patient(terms: np.ndarray, patient: np.ndarray, n_patients: int) -> np.ndarray:
    return np.stack([np.bincount(patient, term, n_patients) for term in terms])


def _running_share(counts: np.ndarray) -> np.ndarray:
    return ratio(counts.cumsum(0), counts.sum(0))


def _rank_levels(observed: np.ndarray, risk: np.ndarray) -> np.ndarray:
    """Rank from the highest risk down. Ties share a level, and so does a run of non-events, which changes no area."""
    tie = np.unique(-risk, return_inverse=True)[1]
    has_event = np.bincount(tie, observed) > 0
    return np.r_[0, (has_event[1:] | has_event[:-1]).cumsum()][tie]


def _areas(events: np.ndarray, others: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """AUROC, with ties counted as half, and average precision."""
    true_positives, false_positives = events.cumsum(0), others.cumsum(0)
    n_events, n_others = true_positives[-1], false_positives[-1]
    misordered = np.einsum("lr,lr->r", events, false_positives) - np.einsum("lr,lr->r", events, others) / 2
    precision = true_positives / np.maximum(true_positives + false_positives, 1)
    return 1 - ratio(misordered, n_events * n_others), ratio(np.einsum("lr,lr->r", events, precision), n_events)


def _calibration(log_odds: np.ndarray, events: np.ndarray, others: np.ndarray, start: np.ndarray) -> np.ndarray:
    """Rows: the intercept and slope of outcome ~ log_odds, then the intercept with the slope held at 1."""
    has_events, has_others, x = events > 0, others > 0, log_odds[:, None]
    # The slope is finite only when neither class lies wholly above the other.
    overlap = (np.where(has_events, x, np.inf).min(0) < np.where(has_others, x, -np.inf).max(0)) & (
        np.where(has_others, x, np.inf).min(0) < np.where(has_events, x, -np.inf).max(0)
    )
    has_both = has_events.any(0) & has_others.any(0)
    design = np.column_stack([np.ones_like(log_odds), log_odds])
    fitted = np.full((3, events.shape[1]), np.nan)
    fitted[:2, overlap] = _logistic_fits(design, 0.0, events[:, overlap], others[:, overlap], start[:2])
    fitted[2:, has_both] = _logistic_fits(design[:, :1], x, events[:, has_both], others[:, has_both], start[2:])
    return fitted


def _logistic_fits(
    design: np.ndarray, offset: np.ndarray | float, events: np.ndarray, others: np.ndarray, start: np.ndarray
) -> np.ndarray:
    """One logistic regression for each column of `events` and `others`, by damped Newton steps. NaN if unconverged."""
    n_terms = design.shape[1]
    products = np.einsum("li,lj->lij", design, design).reshape(len(design), -1)
    fitted = np.repeat(start[:, None], events.shape[1], axis=1)
    active, rows = np.arange(events.shape[1]), events + others
    for _ in range(_NEWTON_STEPS):
        risk = expit(offset + design @ fitted[:, active])
        expected = rows[:, active] * risk
        gradient = (events[:, active] - expected).T @ design
        curvature = ((expected * (1 - risk)).T @ products).reshape(-1, n_terms, n_terms) + 1e-10 * np.eye(n_terms)
        step = np.linalg.solve(curvature, gradient[..., None])[..., 0].T
        # The logistic curvature changes by at most exp(reach) along a step, so this length never lowers the likelihood.
        reach = np.abs(design @ step).max(0) + 1e-300
        fitted[:, active] += step * np.log1p(reach) / reach
        active = active[reach > 1e-4]
        if not active.size:
            break
    fitted[:, active] = np.nan
    return fitted
