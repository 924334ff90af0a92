"""One model's metrics on one group of rows, in every resample of the patients at once.

`weights` is (patient, draw), and each result has the draws on its last axis.
"""

import numpy as np
from scipy.special import logit

from phenorisk.errors import SMALL_COUNT
from phenorisk.evaluation.calibration import CURVE_RISKS, calibration_line, smooth_curve
from phenorisk.evaluation.resampling import ratio
from phenorisk.numerics.compiled import kernel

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
_LINE_BINS = 50


def continuous_metrics(
    observed: np.ndarray, predicted: np.ndarray, patient: np.ndarray, weights: np.ndarray
) -> dict[str, np.ndarray]:
    centred = observed - np.median(observed)
    terms = np.column_stack([np.ones_like(observed), centred, centred**2, (observed - predicted) ** 2])
    rows, total, squares, errors = _weighted_sums(terms, patient, weights)
    spread = squares - ratio(total**2, rows)
    return {"rmse": np.sqrt(ratio(errors, rows)), "r2": 1 - ratio(errors, spread * (spread > 1e-12 * squares))}


class RankedRisks:
    """Rows in order of falling risk, with their `risk_bin`, which must keep ties together."""

    def __init__(
        self,
        is_event: np.ndarray,
        risk: np.ndarray,
        patient: np.ndarray,
        risk_bin: np.ndarray,
        thresholds: np.ndarray,
        weights: np.ndarray,
    ) -> None:
        self.is_event, self.risk, self.patient, self.thresholds = is_event, risk, patient, thresholds
        bounded = risk.clip(_RISK_FLOOR, 1 - _RISK_FLOOR)
        self._log_odds = logit(bounded)
        terms = np.column_stack([risk, (is_event - risk) ** 2, -np.log(np.where(is_event, bounded, 1 - bounded))])
        self._sums = _weighted_sums(terms, patient, weights)
        self.bin_edges = np.r_[0, np.flatnonzero(np.diff(risk_bin)) + 1, len(risk)]
        self.n_flagged = np.searchsorted(-risk, -thresholds, side="right")
        self._stops = np.union1d(self.bin_edges, self.n_flagged)
        self._running, self._misordered, self._precisions = _sweep(is_event, risk, patient, self._stops, weights)
        self._events, self._others = self._running[:, -1]
        self._has_both = (self._events > 0) & (self._others > 0)

    def metrics(self) -> dict[str, np.ndarray]:
        expected, squared_error, log_loss = self._sums
        _, slope, intercept = self._line()
        needs_both_classes = {
            "auroc": 1 - ratio(self._misordered, self._events * self._others),
            "auprc": ratio(self._precisions, self._events),
            "calibration_slope": slope,
            "calibration_intercept": intercept,
            "observed_expected": ratio(self._events, expected),
        }
        rows = self._events + self._others
        defined = {name: np.where(self._has_both, values, np.nan) for name, values in needs_both_classes.items()}
        return defined | {"brier": ratio(squared_error, rows), "log_loss": ratio(log_loss, rows)}

    def sensitivities(self) -> np.ndarray:
        """(bin, draw), at the false positive rate that each bin has in the sample."""
        events, others = self._above(self.bin_edges)
        curves = _interpolate(ratio(others, self._others).T.copy(), ratio(events, self._events).T.copy())
        return np.where(self._has_both, curves.T, np.nan)

    def net_benefits(self) -> tuple[np.ndarray, np.ndarray]:
        """(threshold, draw): of acting at a risk of the threshold or more, and of acting on everyone."""
        odds, rows = (self.thresholds / (1 - self.thresholds))[:, None], self._events + self._others
        events, others = self._above(self.n_flagged)
        return ratio(events - odds * others, rows), ratio(self._events - odds * self._others, rows)

    def smooth_calibration(self) -> tuple[np.ndarray, np.ndarray]:
        """Risks that have more than a few patients on each side, and the event rate at each, (risk, draw)."""
        per_patient = np.sort(self.risk[np.unique(self.patient, return_index=True)[1]])
        below = np.searchsorted(per_patient, CURVE_RISKS)
        risks = CURVE_RISKS[np.minimum(below, len(per_patient) - below) > SMALL_COUNT]
        if not (self._has_both[0] and risks.size):
            return np.empty(0), np.empty((0, len(self._events)))
        return risks, smooth_curve(*self._binned(self.bin_edges), risks)

    def _above(self, n_rows: np.ndarray) -> np.ndarray:
        return self._running[:, np.searchsorted(self._stops, n_rows)]

    def _binned(self, edges: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        events, others = np.diff(self._above(edges), axis=1)
        return np.add.reduceat(self._log_odds, edges[:-1]) / np.diff(edges), events, others

    def _line(self) -> np.ndarray:
        """Resamples refit the line on bins, and are then shifted by what binning cost the estimate."""
        observed = self.is_event[:, None].astype(float)
        exact = calibration_line(self._log_odds, observed, 1 - observed, np.zeros(3))
        edges = np.r_[self.bin_edges[: -1 : 1 + len(self.bin_edges) // _LINE_BINS], len(self.risk)]
        draws = calibration_line(*self._binned(edges), np.nan_to_num(exact[:, 0]))
        return np.hstack([exact, draws[:, 1:] + (exact - draws[:, :1])])


@kernel
def _weighted_sums(terms: np.ndarray, patient: np.ndarray, weights: np.ndarray) -> np.ndarray:
    sums = np.zeros((terms.shape[1], weights.shape[1]))
    for row in range(len(patient)):
        weight = weights[patient[row]]
        for term in range(terms.shape[1]):
            total, value = sums[term], terms[row, term]
            for draw in range(len(weight)):
                total[draw] += value * weight[draw]
    return sums


@kernel
def _sweep(
    is_event: np.ndarray, risk: np.ndarray, patient: np.ndarray, stops: np.ndarray, weights: np.ndarray
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Events and non-events before each stop (class, stop, draw); misordered pairs, a tie as half; summed precision."""
    n_draws = weights.shape[1]
    running, misordered, precisions = np.zeros((2, len(stops), n_draws)), np.zeros(n_draws), np.zeros(n_draws)
    events, others, tied = np.zeros(n_draws, np.int32), np.zeros(n_draws, np.int32), np.zeros((2, n_draws), np.int32)
    start, stop = 0, 1
    while start < len(risk):
        end, has_event = start, False
        while end < len(risk) and risk[end] == risk[start]:
            has_event |= is_event[end]
            end += 1
        for row in range(start, end):
            weight, total = weights[patient[row]], tied[0 if is_event[row] else 1] if has_event else others
            for draw in range(n_draws):
                total[draw] += weight[draw]
        if has_event:
            for draw in range(n_draws):
                misordered[draw] += tied[0, draw] * (others[draw] + tied[1, draw] / 2)
                events[draw] += tied[0, draw]
                others[draw] += tied[1, draw]
                precisions[draw] += tied[0, draw] * (events[draw] / max(events[draw] + others[draw], 1))
            tied[:] = 0
        if end == stops[stop]:
            for draw in range(n_draws):
                running[0, stop, draw], running[1, stop, draw] = events[draw], others[draw]
            stop += 1
        start = end
    return running, misordered, precisions


@kernel
def _interpolate(x: np.ndarray, y: np.ndarray) -> np.ndarray:
    """Each draw's curve (draw, point), read at the first draw's x after the origin. A vertical step gives its top."""
    values, last = np.empty((len(x), x.shape[1] - 1)), x.shape[1] - 1
    for draw in range(len(x)):
        left = 0
        for point in range(last):
            wanted = x[0, point + 1]
            while left < last and x[draw, left + 1] <= wanted:
                left += 1
            values[draw, point] = y[draw, left]
            if left < last:
                slope = (y[draw, left + 1] - y[draw, left]) / (x[draw, left + 1] - x[draw, left])
                values[draw, point] += slope * (wanted - x[draw, left])
    return values
