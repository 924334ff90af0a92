"""Fill each week's slots from the top of a ranking. Tied rows share the last slots, as a lottery would on average."""

from typing import Any

import numpy as np
import pandas as pd

from phenorisk.errors import InputError
from phenorisk.numerics.compiled import kernel


def weekly_shares(times: pd.Series, all_times: Any, slots: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Each row's week from 0, the share that each number of `slots` refers (week, capacity), and the weeks' volumes.

    The best one of ten is on average worse than the best four of forty. So where the rows are a part of `all_times`,
    a "week" is as many calendar weeks as it takes for them to be as many as one week's patients.
    """
    days = _days(times, "times")
    all_days = days if all_times is None else _days(pd.Series(all_times), "all_times")
    own, everyone = days // 7, all_days // 7
    first, last = own.min(), own.max()
    volume = np.bincount(everyone[(everyone >= first) & (everyone <= last)] - first, minlength=last - first + 1)
    if (volume < np.bincount(own - first)).any():
        raise InputError("all_times has fewer decisions in a week than times has. It must include the evaluated rows.")
    length = round(volume.sum() / len(own))
    used, week = np.unique((own - first) // length, return_inverse=True)
    covered = _covered(all_days)[first - everyone.min() :][: len(volume)]
    filled = np.column_stack([volume, volume > 0, np.minimum(np.outer(covered, slots), volume[:, None])])
    filled = np.add.reduceat(filled, np.arange(0, len(volume), length))[used]
    return week, filled[:, 2:] / filled[:, :1], filled[:, 0] / filled[:, 1]


def _covered(days: np.ndarray) -> np.ndarray:
    """The part of each week that the data span. A weekday counts by its share of all decisions."""
    covered, weekday = np.ones(np.ptp(days // 7) + 1), days % 7
    covered[0] -= np.mean(weekday < days.min() % 7)
    covered[-1] -= np.mean(weekday > days.max() % 7)
    return covered


def _days(times: pd.Series, name: str) -> np.ndarray:
    """Counted from a Monday."""
    if pd.api.types.infer_dtype(times) not in ("datetime64", "datetime", "date") or times.isna().any():
        raise InputError(f"{name} must hold a date for every row. Convert text with pandas.to_datetime.")
    days = pd.to_datetime(times).dt.tz_localize(None).to_numpy("datetime64[D]")
    return (days - np.datetime64("1970-01-05")).astype(int)


class Queue:
    """Rows in order of `week`, which numbers them from 0, and then of falling `score`.

    A row brings `demand` to its week, which gets its total demand times `shares` (week, capacity) as slots. Shares rise
    with capacity, and no week gets more slots than it has rows.
    """

    def __init__(self, score: np.ndarray, week: np.ndarray) -> None:
        self._order, self._week = np.lexsort((-score, week)), week
        score, week = score[self._order], week[self._order]
        self._ends_tie = np.r_[(score[1:] != score[:-1]) | (week[1:] != week[:-1]), True]
        self._week_edges = np.r_[0, np.bincount(week).cumsum()]

    def chances(self, demand: np.ndarray, shares: np.ndarray) -> np.ndarray:
        """The chance that each row is referred, (capacity, row)."""
        edges = np.r_[0, np.flatnonzero(self._ends_tie) + 1]
        tie = np.repeat(np.arange(len(edges) - 1), np.diff(edges))[np.argsort(self._order)]
        slots = shares.T * np.bincount(self._week, demand)
        ahead = edges[tie] - self._week_edges[self._week]
        return ((slots[:, self._week] - ahead) / np.diff(edges)[tie]).clip(0, 1)

    def sums(
        self, demand: np.ndarray, shares: np.ndarray, values: np.ndarray, patient: np.ndarray, weights: np.ndarray
    ) -> np.ndarray:
        """The referred rows' sums of `values`, (capacity, value, draw). Each draw of `weights` fills the slots anew."""
        rows = (part[self._order] for part in (demand, values, patient))
        return _fill(self._week_edges, self._ends_tie, shares, *rows, weights).transpose(1, 2, 0)


@kernel
def _fill(
    week_edges: np.ndarray,
    ends_tie: np.ndarray,
    shares: np.ndarray,
    demand: np.ndarray,
    values: np.ndarray,
    patient: np.ndarray,
    weights: np.ndarray,
) -> np.ndarray:
    n_capacities, n_values = shares.shape[1], values.shape[1]
    sums, ahead, tied = np.zeros((len(weights), n_capacities, n_values)), np.zeros(n_values), np.zeros(n_values)
    for draw, weight in enumerate(weights):
        for week in range(len(shares)):
            total = 0.0
            for row in range(week_edges[week], week_edges[week + 1]):
                total += weight[patient[row]] * demand[row]
            ahead[:], tied[:] = 0, 0
            capacity, n_ahead, n_tied, row = 0, 0.0, 0.0, week_edges[week]
            while capacity < n_capacities and row < week_edges[week + 1]:
                times = float(weight[patient[row]])
                n_tied += times
                for value in range(n_values):
                    tied[value] += times * values[row, value]
                if ends_tie[row] and n_tied > 0:
                    while capacity < n_capacities and shares[week, capacity] * total <= n_ahead + n_tied:
                        part = (shares[week, capacity] * total - n_ahead) / n_tied
                        for value in range(n_values):
                            sums[draw, capacity, value] += ahead[value] + part * tied[value]
                        capacity += 1
                    n_ahead, n_tied = n_ahead + n_tied, 0.0
                    for value in range(n_values):
                        ahead[value] += tied[value]
                        tied[value] = 0
                row += 1
    return sums
