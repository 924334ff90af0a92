"""ROC, precision-recall and calibration points from bins of predicted risk, highest risk first."""

from collections.abc import Callable

import numpy as np
import pandas as pd

from phenorisk.evaluation.resampling import ratio

COUNT_COLUMNS = ["events", "non_events", "event_patients", "non_event_patients"]
BIN_COLUMNS = ["bin", *COUNT_COLUMNS, "expected", "sensitivity_low", "sensitivity_high"]
POINT_COLUMNS = [
    "rows",
    "events",
    "mean_risk",
    "event_rate",
    "event_rate_low",
    "event_rate_high",
    "false_positive_rate",
    "sensitivity",
    "sensitivity_low",
    "sensitivity_high",
    "precision",
]
N_FINE_BINS = 200
_N_POINTS = 20
_Z_95 = 1.959964


def fine_bins(observed: np.ndarray, risk: np.ndarray) -> np.ndarray:
    """Each row's bin. Ties stay together, and bins are narrower where events are dense."""
    tie = np.unique(-risk, return_inverse=True)[1]
    length = _curve_length(np.bincount(tie, observed), np.bincount(tie, 1 - observed))
    return np.minimum((length.cumsum() - length / 2) * N_FINE_BINS, N_FINE_BINS - 1).astype(int)[tie]


def even_edges(
    events: np.ndarray, non_events: np.ndarray, allowed: Callable[[int], np.ndarray] | None = None
) -> np.ndarray:
    """Merge neighbouring bins into about 20 of even length along the ROC curve, or as near as `allowed` lets.

    `allowed(stop)[start]` says whether bins `start:stop` may form one. Returns the position after each merged bin, or
    nothing where no merging is allowed.
    """
    along = np.r_[0, _curve_length(events, non_events).cumsum()]
    cost, previous = np.zeros(len(along)), np.zeros(len(along), dtype=int)
    for stop in range(1, len(along)):
        options = cost[:stop] + (along[stop] - along[:stop]) ** 2 + _N_POINTS**-2
        if allowed is not None:
            options[~allowed(stop)] = np.inf
        previous[stop] = options.argmin()
        cost[stop] = options.min()
    edges, stop = [], len(events) if np.isfinite(cost[-1]) else 0
    while stop:
        edges.append(stop)
        stop = previous[stop]
    return np.array(edges[::-1], dtype=int)


def curve_points(bins: pd.DataFrame, labels: np.ndarray) -> pd.DataFrame:
    """One curve's `POINT_COLUMNS`, after merging the neighbouring `bins` that share a label."""
    last = np.flatnonzero(np.r_[np.diff(labels) != 0, True])
    sums = np.add.reduceat(bins[[*COUNT_COLUMNS, "expected"]].to_numpy(float), np.r_[0, last[:-1] + 1])
    events, non_events, event_patients, non_event_patients, expected = sums.T
    rows = events + non_events
    sensitivity = ratio(events.cumsum(), events.sum())
    low, high = _wilson(events / rows, np.maximum(event_patients + non_event_patients, 1))
    return pd.DataFrame(
        {
            "rows": rows.astype(int),
            "events": events.astype(int),
            "mean_risk": expected / rows,
            "event_rate": events / rows,
            "event_rate_low": low,
            "event_rate_high": high,
            "false_positive_rate": ratio(non_events.cumsum(), non_events.sum()),
            "sensitivity": sensitivity,
            "sensitivity_low": np.minimum(bins["sensitivity_low"].to_numpy()[last], sensitivity),
            "sensitivity_high": np.maximum(bins["sensitivity_high"].to_numpy()[last], sensitivity),
            "precision": events.cumsum() / rows.cumsum(),
        }
    )


def stack_curves(curves: dict[tuple, pd.DataFrame]) -> pd.DataFrame:
    """One long table from points keyed by (outcome, population, model)."""
    keys = ["outcome", "population", "model"]
    if not curves:
        return pd.DataFrame(columns=[*keys, *POINT_COLUMNS])
    return pd.concat(curves, names=keys).reset_index(keys).reset_index(drop=True)


def _curve_length(events: np.ndarray, non_events: np.ndarray) -> np.ndarray:
    length = events / max(events.sum(), 1) + non_events / max(non_events.sum(), 1)
    return length / length.sum()


def _wilson(rate: np.ndarray, size: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    pull = _Z_95**2 / size
    centre, half = rate + pull / 2, np.sqrt(pull * rate * (1 - rate) + pull**2 / 4)
    return ((centre - half) / (1 + pull)).clip(0, rate), ((centre + half) / (1 + pull)).clip(rate, 1)
