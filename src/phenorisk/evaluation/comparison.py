"""Compare models' predictions on held-out rows, with intervals that resample patients."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pandas as pd

from phenorisk.errors import InputError
from phenorisk.evaluation.curves import BIN_COLUMNS, COUNT_COLUMNS, curve_points, even_edges, fine_bins, stack_curves
from phenorisk.evaluation.inputs import OVERALL, Rows, population_labels, read_rows
from phenorisk.evaluation.metrics import (
    BETTER_SIGN,
    BINARY_METRICS,
    CONTINUOUS_METRICS,
    RankedRisks,
    continuous_metrics,
)
from phenorisk.evaluation.resampling import INTERVAL, draw_weights, interval, winner
from phenorisk.evaluation.splits import patient_codes

TREAT_ALL, TREAT_NONE = "Treat all", "Treat none"
THRESHOLDS = (0.001, 0.002, 0.005, 0.01, 0.02, 0.03, 0.05, 0.075, 0.1, 0.125, 0.15, 0.2, 0.25, 0.3, 0.35, 0.4, 0.5)

_GROUP = ["outcome", "population"]
_COLUMNS = {
    "groups": ["binary", *COUNT_COLUMNS],
    "metrics": ["model", "metric", *INTERVAL],
    "differences": ["model", "rival", "metric", *INTERVAL, "better"],
    "bins": ["model", *BIN_COLUMNS],
    "calibration": ["model", "risk", *INTERVAL],
    "net_benefit": ["model", "threshold", *INTERVAL, *COUNT_COLUMNS],
}
_Record = tuple[str, tuple]
"""The name of a table of `Evaluation`, and a row of it."""


@dataclass(frozen=True)
class Evaluation:
    """Long tables with 95% intervals. NaN means not estimable. Small counts are not yet hidden.

    Attributes
    ----------
    models : the models' names. The first is compared with each of the rest.
    groups : outcome, population, binary, events, non_events, event_patients, non_event_patients.
        A continuous outcome counts all of its rows as non-events.
    metrics : outcome, population, model, metric, estimate, low, high.
    differences : outcome, population, model, rival, metric, estimate, low, high (model minus rival), and
        `better`: "model" or "rival" where the interval excludes zero, else "neither".
    bins : outcome, population, model, and the counts in up to 200 bins of risk, highest first. Populations share the
        bins' edges. A patient is counted in one bin of each class, so any sum of patients is a lower bound.
    calibration : outcome, population, model, risk, and the smoothed event rate there as estimate, low, high. The risks
        come from a fixed grid, and each has more than 10 patients on either side.
    net_benefit : outcome, population, model (also `TREAT_ALL` and `TREAT_NONE`), threshold, estimate, low, high, and
        events, non_events, event_patients, non_event_patients at or above the threshold. A patient is counted by one
        row of each class, so differences between thresholds are lower bounds too.
    audits : for each named group, such as sex, an `Evaluation` whose populations are its levels, with `OVERALL` again.
    """

    models: tuple[str, ...]
    groups: pd.DataFrame
    metrics: pd.DataFrame
    differences: pd.DataFrame
    bins: pd.DataFrame
    calibration: pd.DataFrame
    net_benefit: pd.DataFrame
    audits: dict[str, "Evaluation"] = field(default_factory=dict)

    def curves(self) -> pd.DataFrame:
        """About 20 points a curve, for `plot_roc`, `plot_precision_recall` and `plot_calibration`."""
        curves = {}
        for key, bins in self.bins.groupby([*_GROUP, "model"], sort=False):
            edges = even_edges(bins["events"].to_numpy(), bins["non_events"].to_numpy())
            curves[key] = curve_points(bins, np.searchsorted(edges, np.arange(len(bins)), side="right"))
        return stack_curves(curves)


def evaluate(
    outcomes: Any,
    predictions: Any,
    *,
    populations: Any = None,
    groups: Any = None,
    patients: Any = None,
    thresholds: Sequence[float] = THRESHOLDS,
    seed: int | None = None,
    n_resamples: int = 1000,
) -> Evaluation:
    """Score each model on each outcome: overall, in each population, and at each level of each named group.

    Parameters
    ----------
    outcomes : an array, Series or frame, with a column for each outcome. One that holds only 0, 1 and NaN is binary,
        and its predictions are risks. A row is left out of an outcome that it lacks.
    predictions : one model's array, Series or frame, or several by name. Rows match by position. A frame's columns
        match by name, and an array's by position.
    populations : each row's population.
    groups : a frame or dict with a column, such as sex, for each way to break the results down.
    patients : each row's patient id. All models and groups meet the same resamples of the patients.
    thresholds : the risks at which net benefit is measured.
    """
    rows, cuts = read_rows(outcomes, predictions), np.unique(np.asarray(thresholds, dtype=float))
    if not ((cuts >= 0) & (cuts < 1)).all():
        raise InputError("Each threshold must be a risk of at least 0 and below 1.")
    if reserved := {TREAT_ALL, TREAT_NONE} & set(rows.predicted):
        raise InputError(f"{min(reserved)!r} names a line of net benefit. Give the model another name.")
    patient = patient_codes(None if patients is None else rows.column(patients, "patients"), len(rows.observed))
    labels = np.empty(0) if populations is None else population_labels(rows.column(populations, "populations"))
    named = rows.groups(groups)
    weights = np.ascontiguousarray(draw_weights(patient.max() + 1, n_resamples, seed).T)
    samples = [_Sample(rows, outcome, patient, cuts, weights) for outcome in rows.observed]
    overall = [list(sample.records(OVERALL, np.ones(len(patient), dtype=bool))) for sample in samples]

    def tables(labels: np.ndarray) -> dict[str, pd.DataFrame]:
        members = {level: labels == level for level in sorted(set(labels))}
        records = []
        for sample, first in zip(samples, overall, strict=True):
            records += first
            for level, chosen in members.items() if len(members) > 1 else ():
                records += sample.records(level, chosen)
        return {
            name: pd.DataFrame([row for table, row in records if table == name], columns=[*_GROUP, *columns])
            for name, columns in _COLUMNS.items()
        }

    models = tuple(rows.predicted)
    audits = {name: Evaluation(models, **tables(levels), audits={}) for name, levels in named.items()}
    return Evaluation(models, **tables(labels), audits=audits)


class _Sample:
    """The rows on which one outcome is known."""

    def __init__(
        self, rows: Rows, outcome: str, patient: np.ndarray, thresholds: np.ndarray, weights: np.ndarray
    ) -> None:
        self.outcome, self.thresholds, self.weights = outcome, thresholds, weights
        self.known, self.binary = rows.observed[outcome].notna().to_numpy(), rows.is_binary(outcome)
        self.observed, self.patient = rows.observed[outcome].to_numpy()[self.known], patient[self.known]
        self.predicted = {model: table[outcome].to_numpy()[self.known] for model, table in rows.predicted.items()}
        self.is_event = (self.observed == 1) & self.binary
        ranked = self.predicted if self.binary and self.known.any() else {}
        self.order = {model: np.argsort(-risk, kind="stable") for model, risk in ranked.items()}
        self.bins = {model: fine_bins(self.observed, risk) for model, risk in ranked.items()}
        self.is_first = np.zeros(len(self.observed), dtype=bool)  # of the patient's rows in its class
        self.is_first[np.unique(2 * self.patient + self.is_event, return_index=True)[1]] = True

    def records(self, population: str, members: np.ndarray) -> Iterator[_Record]:
        return ((table, (self.outcome, population, *row)) for table, row in self._records(members[self.known]))

    def _records(self, chosen: np.ndarray) -> Iterator[_Record]:
        classes = chosen & self.is_event, chosen & ~self.is_event
        counts = *(rows.sum() for rows in classes), *(len(np.unique(self.patient[rows])) for rows in classes)
        yield "groups", (self.binary, *counts)
        draws = {}
        for model, predicted in self.predicted.items() if chosen.any() else ():
            if not self.binary:
                data = self.observed[chosen], predicted[chosen], self.patient[chosen]
                draws[model] = continuous_metrics(*data, self.weights)
                continue
            rows = self.order[model][chosen[self.order[model]]]
            data = self.is_event[rows], predicted[rows], self.patient[rows]
            ranked = RankedRisks(*data, self.bins[model][rows], self.thresholds, self.weights)
            draws[model] = ranked.metrics()
            yield from self._curve_records(model, rows, ranked)
        if self.binary and draws:
            for threshold, *values in zip(self.thresholds, *interval(ranked.net_benefits()[1]), strict=True):
                yield "net_benefit", (TREAT_ALL, threshold, *values, *counts)
            yield from (("net_benefit", (TREAT_NONE, cut, 0.0, 0.0, 0.0, 0, 0, 0, 0)) for cut in self.thresholds)
        yield from self._metric_records(draws)

    def _curve_records(self, model: str, rows: np.ndarray, ranked: RankedRisks) -> Iterator[_Record]:
        def table(name: str, *columns: Iterable) -> Iterator[_Record]:
            return ((name, (model, *row)) for row in zip(*columns, strict=True))

        event, first, starts = ranked.is_event, self.is_first[rows], ranked.bin_edges[:-1]
        running = np.pad(np.cumsum([event, ~event, event & first, ~event & first], axis=1), ((0, 0), (1, 0)))
        counts, expected = np.diff(running[:, ranked.bin_edges]), np.add.reduceat(ranked.risk, starts)
        band = interval(ranked.sensitivities())[1:]
        yield from table("bins", self.bins[model][rows[starts]], *counts, expected, *band)
        benefit = interval(ranked.net_benefits()[0])
        yield from table("net_benefit", self.thresholds, *benefit, *running[:, ranked.n_flagged])
        risks, rates = ranked.smooth_calibration()
        if not np.isnan(rates).any():
            yield from table("calibration", risks, *interval(rates))

    def _metric_records(self, draws: dict[str, dict[str, np.ndarray]]) -> Iterator[_Record]:
        first, *rivals = self.predicted
        for metric in BINARY_METRICS if self.binary else CONTINUOUS_METRICS:
            values = np.array([draws[model][metric] if draws else np.full(2, np.nan) for model in self.predicted])
            for model, *ends in zip(self.predicted, *interval(values), strict=True):
                yield "metrics", (model, metric, *ends)
            if metric in BETTER_SIGN:
                gaps = interval(values[0] - values[1:])
                for rival, *result in zip(rivals, *gaps, winner(*BETTER_SIGN[metric] * gaps[1:]).tolist(), strict=True):
                    yield "differences", (first, rival, metric, *result)
