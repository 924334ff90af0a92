"""Fill each week's slots from the top of a ranking. Tied rows share the last slots, as a lottery would on average."""

import numpy as np

from phenorisk.numerics.compiled import kernel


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
