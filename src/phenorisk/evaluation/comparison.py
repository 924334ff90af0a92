"""Compare models' predictions on held-out rows, with intervals that resample patients."""

from collections import defaultdict
from collections.abc import Iterator, Mapping
from dataclasses import dataclass

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from phenorisk.errors import InputError
from phenorisk.evaluation.curves import BIN_COLUMNS, COUNT_COLUMNS, curve_points, even_edges, fine_bins, stack_curves
from phenorisk.evaluation.metrics import (
    BETTER_SIGN,
    BINARY_METRICS,
    CONTINUOUS_METRICS,
    BinaryScorer,
    ContinuousScorer,
)
from phenorisk.evaluation.splits import patient_codes

OVERALL = "overall"
"""The `population` of results for all rows together."""

_BLOCK_CELLS = 4_000_000  # weights held at once
_GROUP = ["outcome", "population"]
_INTERVAL = ["estimate", "low", "high"]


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
    """

    models: tuple[str, ...]
    groups: pd.DataFrame
    metrics: pd.DataFrame
    differences: pd.DataFrame
    bins: pd.DataFrame

    def curves(self) -> pd.DataFrame:
        """About 20 points a curve, for `plot_roc`, `plot_precision_recall` and `plot_calibration`."""
        curves = {}
        for key, bins in self.bins.groupby([*_GROUP, "model"], sort=False):
            edges = even_edges(bins["events"].to_numpy(), bins["non_events"].to_numpy())
            curves[key] = curve_points(bins, np.searchsorted(edges, np.arange(len(bins)), side="right"))
        return stack_curves(curves)


def evaluate(
    outcomes: pd.DataFrame,
    predictions: Mapping[str, pd.DataFrame],
    *,
    populations: ArrayLike | None = None,
    patients: ArrayLike | None = None,
    seed: int | None = None,
    n_resamples: int = 1000,
) -> Evaluation:
    """Score each model on each outcome, overall and, where there are several, in each population.

    An outcome that holds only 0, 1 and NaN is binary, and its predictions are risks. Rows match by position and columns
    by name. A row is left out of an outcome that it lacks. All models meet the same resamples of the patients.
    """
    _check_tables(outcomes, predictions, n_resamples)
    patient = patient_codes(patients, len(outcomes))
    members = _members(populations, len(outcomes))
    resampling = np.random.SeedSequence(seed)
    records: dict[str, list[tuple]] = defaultdict(list)
    for outcome in outcomes.columns:
        observed = _numbers(outcomes[outcome], f"Outcome {outcome!r}")
        known = ~np.isnan(observed)
        sample = _Sample(
            observed[known],
            {
                model: _numbers(table[outcome], f"{model!r}'s {outcome!r}")[known]
                for model, table in predictions.items()
            },
            np.unique(patient[known], return_inverse=True)[1],
            {population: rows[known] for population, rows in members.items()},
        )
        sample.check(outcome)
        for table, record in sample.records(resampling, n_resamples):
            records[table].append((outcome, *record))
    return Evaluation(
        tuple(predictions),
        pd.DataFrame(records["groups"], columns=[*_GROUP, "binary", *COUNT_COLUMNS]),
        pd.DataFrame(records["metrics"], columns=[*_GROUP, "model", "metric", *_INTERVAL]),
        pd.DataFrame(records["differences"], columns=[*_GROUP, "model", "rival", "metric", *_INTERVAL, "better"]),
        pd.DataFrame(records["bins"], columns=[*_GROUP, "model", *BIN_COLUMNS]),
    )


def population_labels(populations: ArrayLike) -> np.ndarray:
    """Populations as text, none of which can be mistaken for `OVERALL`."""
    labels = pd.Series(np.asarray(populations, dtype=object))
    if labels.isna().any():
        raise InputError("Some rows have no population. Give every row one.")
    return labels.astype(str).replace(OVERALL, f"{OVERALL} (population)").to_numpy()


class _Sample:
    """The rows on which one outcome is known."""

    def __init__(
        self,
        observed: np.ndarray,
        predicted: dict[str, np.ndarray],
        patient: np.ndarray,
        members: dict[str, np.ndarray],
    ) -> None:
        self.observed, self.predicted, self.patient, self.members = observed, predicted, patient, members
        self.binary = bool(np.isin(observed, (0, 1)).all())
        self.is_event = (observed == 1) & self.binary
        self.n_patients = patient.max(initial=0) + 1

    def check(self, outcome: str) -> None:
        for model, values in self.predicted.items():
            if np.isnan(values).any():
                raise InputError(f"{model!r} has missing predictions of {outcome!r}. Give one for every row.")
            if self.binary and ((values < 0) | (values > 1)).any():
                raise InputError(f"{outcome!r} is binary, so {model!r} must predict risks between 0 and 1.")

    def records(self, resampling: np.random.SeedSequence, n_resamples: int) -> Iterator[tuple[str, tuple]]:
        """Yield (table of `Evaluation`, row without its outcome)."""
        has_bins = self.binary and self.observed.size > 0
        bins = {model: fine_bins(self.observed, risk) for model, risk in self.predicted.items()} if has_bins else {}
        draws = self._resample(bins, resampling, n_resamples)
        for population, rows in self.members.items():
            classes = rows & self.is_event, rows & ~self.is_event
            patients = (len(np.unique(self.patient[chosen])) for chosen in classes)
            yield "groups", (population, self.binary, *(chosen.sum() for chosen in classes), *patients)
            yield from self._metric_records(population, draws)
            for model in bins if rows.any() else ():
                counts = self._bin_counts(rows, bins[model], self.predicted[model])
                band = _interval(draws[population, model]["roc"])[1:]
                yield from (("bins", (population, model, *row)) for row in zip(*counts, *band, strict=True))

    def _resample(
        self, bins: dict[str, np.ndarray], resampling: np.random.SeedSequence, n_resamples: int
    ) -> dict[tuple[str, str], dict[str, np.ndarray]]:
        """Each metric by (population, model): the estimate first, then its value in each resample."""
        scorers: dict[tuple[str, str], BinaryScorer | ContinuousScorer] = {}
        for population, rows in self.members.items():
            for model, predicted in self.predicted.items() if rows.any() else ():
                data = self.observed[rows], predicted[rows], self.patient[rows], self.n_patients
                scorers[population, model] = (
                    BinaryScorer(*data, np.unique(bins[model][rows], return_inverse=True)[1])
                    if self.binary
                    else ContinuousScorer(*data)
                )
        blocks = [
            {key: scorer(weights) for key, scorer in scorers.items()}
            for weights in _weight_blocks(self.n_patients, n_resamples, np.random.default_rng(resampling))
        ]
        return {
            key: {name: np.concatenate([block[key][name] for block in blocks], axis=-1) for name in names}
            for key, names in blocks[0].items()
        }

    def _metric_records(
        self, population: str, draws: dict[tuple[str, str], dict[str, np.ndarray]]
    ) -> Iterator[tuple[str, tuple]]:
        first, *rivals = self.predicted
        for metric in BINARY_METRICS if self.binary else CONTINUOUS_METRICS:
            values = {
                model: draws[population, model][metric] if (population, model) in draws else np.full(2, np.nan)
                for model in self.predicted
            }
            for model in self.predicted:
                yield "metrics", (population, model, metric, *map(float, _interval(values[model])))
            for rival in rivals if metric in BETTER_SIGN else ():
                estimate, low, high = map(float, _interval(values[first] - values[rival]))
                gains = BETTER_SIGN[metric] * np.array([low, high])
                better = "model" if (gains > 1e-12).all() else "rival" if (gains < -1e-12).all() else "neither"
                yield "differences", (population, first, rival, metric, estimate, low, high, better)

    def _bin_counts(self, rows: np.ndarray, risk_bin: np.ndarray, risk: np.ndarray) -> list[np.ndarray]:
        is_first = np.zeros(len(risk), dtype=bool)
        is_first[np.unique(2 * self.patient + self.is_event, return_index=True)[1]] = True
        used, position = np.unique(risk_bin[rows], return_inverse=True)
        counted = self.is_event, ~self.is_event, self.is_event & is_first, ~self.is_event & is_first
        counts = [np.bincount(position, chosen[rows]).astype(int) for chosen in counted]
        return [used, *counts, np.bincount(position, risk[rows])]


def _weight_blocks(n_patients: int, n_resamples: int, rng: np.random.Generator) -> Iterator[np.ndarray]:
    """How often each patient is drawn, (patient, resample). The first block is the sample itself."""
    yield np.ones((n_patients, 1))
    size = max(_BLOCK_CELLS // n_patients, 1)
    for start in range(0, n_resamples, size):
        drawn = rng.integers(n_patients, size=(min(size, n_resamples - start), n_patients))
        yield np.ascontiguousarray(np.stack([np.bincount(row, minlength=n_patients) for row in drawn]).T, dtype=float)


def _interval(draws: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The estimate and its percentile interval, which is NaN when under half of the resamples give a value."""
    resampled = draws[..., 1:]
    usable = np.isfinite(resampled.reshape(-1, resampled.shape[-1])).all(0)
    if usable.mean() < 0.5:
        resampled, usable = np.full_like(resampled, np.nan), np.ones_like(usable)
    low, high = np.quantile(resampled[..., usable], [0.025, 0.975], axis=-1)
    return draws[..., 0], low, high


def _members(populations: ArrayLike | None, n_rows: int) -> dict[str, np.ndarray]:
    members = {OVERALL: np.ones(n_rows, dtype=bool)}
    if populations is None:
        return members
    labels = population_labels(populations)
    if len(labels) != n_rows:
        raise InputError(f"There are {len(labels)} populations for {n_rows} rows. Give one a row.")
    names = sorted(set(labels))
    return members | {name: labels == name for name in names if len(names) > 1}


def _numbers(column: pd.Series, name: str) -> np.ndarray:
    if not pd.api.types.is_numeric_dtype(column):
        raise InputError(f"{name} has type {column.dtype}. Give numbers, with 0 and 1 for a binary outcome.")
    values = column.to_numpy(float, na_value=np.nan)
    if np.isinf(values).any():
        raise InputError(f"{name} holds an infinite value. Correct it.")
    return values


def _check_tables(outcomes: pd.DataFrame, predictions: Mapping[str, pd.DataFrame], n_resamples: int) -> None:
    if outcomes.empty or not predictions:
        raise InputError("There is nothing to evaluate. Give at least one row, one outcome and one model.")
    if not outcomes.columns.is_unique:
        raise InputError("Two outcomes have the same name. Rename one.")
    if n_resamples < 1:
        raise InputError(f"n_resamples must be at least 1, not {n_resamples}.")
    for model, table in predictions.items():
        if missing := [name for name in outcomes.columns if name not in table.columns]:
            raise InputError(f"{model!r} has no predictions of {missing}. Give it a column for each outcome.")
        if len(table) != len(outcomes):
            raise InputError(f"{model!r} has {len(table)} rows of predictions for {len(outcomes)} rows of outcomes.")
        if not table.index.equals(outcomes.index) and set(table.index) == set(outcomes.index):
            raise InputError(f"{model!r} has the outcomes' row labels in another order. Put both in the same order.")
