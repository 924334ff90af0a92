"""Hide counts from 1 to 10, and whatever would give them away. The page and the files see only `publish`'s result."""

from dataclasses import dataclass

import numpy as np
import pandas as pd

from phenorisk.errors import SMALL_COUNT
from phenorisk.evaluation import OVERALL, Evaluation
from phenorisk.evaluation.comparison import population_labels
from phenorisk.evaluation.curves import COUNT_COLUMNS, N_FINE_BINS, curve_points, even_edges, stack_curves
from phenorisk.numerics.counts import is_small

HIDDEN = "hidden"
NOT_ESTIMABLE = "not estimable"

_GROUP = ["outcome", "population"]
_INTERVAL = ["estimate", "low", "high"]
_DIGITS = 4
_MIN_POINTS = 2


@dataclass(frozen=True)
class Published:
    """Tables that are safe to show. `status` is `HIDDEN`, `NOT_ESTIMABLE` or empty."""

    cohort: pd.DataFrame
    metrics: pd.DataFrame
    differences: pd.DataFrame
    curves: pd.DataFrame


def publish(cohort: pd.DataFrame, evaluation: Evaluation) -> Published:
    """Decide once which groups to hide, and apply that to every table."""
    cohort = _with_totals(cohort)
    counts = _counts_by_outcome(cohort, evaluation.groups)
    thin = _groups_with_hidden_rows(cohort)
    hidden = {
        (outcome, population)
        for outcome, table in counts.items()
        for population in _to_hide(table, {population for name, population in thin if name == outcome})
    }
    is_hidden = _is_among(cohort, hidden)
    cohort = cohort.assign(
        rows=cohort["rows"].mask(_is_among(cohort, thin)).astype("Int64"),
        events=cohort["events"].mask(is_hidden).astype("Int64"),
        status=np.where(is_hidden, HIDDEN, ""),
    )
    metrics, differences = (_masked(table, hidden) for table in (evaluation.metrics, evaluation.differences))
    differences["better"] = differences["better"].where(differences["status"] == "", "")
    return Published(cohort, metrics, differences, rounded(_safe_curves(evaluation, hidden)))


def _is_among(table: pd.DataFrame, groups: set[tuple[str, str]]) -> np.ndarray:
    return np.array([key in groups for key in zip(table["outcome"], table["population"], strict=True)], dtype=bool)


def _with_totals(cohort: pd.DataFrame) -> pd.DataFrame:
    """The cohort with an `OVERALL` row for each outcome and split, which replaces a lone population."""
    cohort = cohort.assign(population=population_labels(cohort["population"])).astype({"events": float})
    totals = cohort.groupby(["outcome", "split"], sort=False)[["rows", "events"]].sum(min_count=1).reset_index()
    parts = [totals.assign(population=OVERALL)]
    if cohort["population"].nunique() > 1:
        parts.append(cohort.sort_values("population", kind="stable"))
    stacked = pd.concat(parts)[[*_GROUP, "split", "rows", "events"]]
    return cohort[["outcome"]].drop_duplicates().merge(stacked)


def _counts_by_outcome(cohort: pd.DataFrame, groups: pd.DataFrame) -> dict[str, pd.DataFrame]:
    """For each outcome, a (population, count) table of every count that must not be small."""
    events = cohort["events"].fillna(0)
    by_split = cohort.assign(events=events, non_events=cohort["rows"] - events).pivot(
        index=_GROUP, columns="split", values=["events", "non_events"]
    )
    counts = pd.concat([by_split, groups.set_index(_GROUP)[COUNT_COLUMNS]], axis=1, ignore_index=True).fillna(0)
    return {outcome: table.droplevel("outcome") for outcome, table in counts.groupby("outcome")}


def _to_hide(counts: pd.DataFrame, already: set[str]) -> set[str]:
    """The groups with a small count, and enough others that the total less the visible groups is not small.

    A group goes in both splits at once: they are stratified alike, so either would give the other away.
    """
    hidden = already | set(counts.index[is_small(counts).any(axis=1)])
    parts = counts.drop(index=OVERALL)
    for partner in parts.sum(axis=1).sort_values(kind="stable").index:
        covered = parts[parts.index.isin(hidden)]
        if len(covered) == 1 or is_small(covered.sum()).any():
            hidden.add(partner)
    return hidden


def _groups_with_hidden_rows(cohort: pd.DataFrame) -> set[tuple[str, str]]:
    """Groups whose very size is hidden, under every outcome that would show the same size."""
    rows = cohort.pivot(index=_GROUP, columns="split", values="rows").fillna(0)
    tables = {outcome: table.droplevel("outcome") for outcome, table in rows.groupby("outcome")}
    hidden: set[tuple[str, str]] = set()
    while True:
        sizes = {
            (population, *cell) for outcome, population in hidden for cell in rows.loc[outcome, population].items()
        }
        grown = set()
        for outcome, table in tables.items():
            same = {name for (name, split), size in table.stack().items() if size and (name, split, size) in sizes}
            kept = {population for name, population in hidden if name == outcome}
            grown |= {(outcome, population) for population in _to_hide(table, same | kept)}
        if grown == hidden:
            return hidden
        hidden = grown


def _masked(table: pd.DataFrame, hidden: set[tuple[str, str]]) -> pd.DataFrame:
    is_hidden = _is_among(table, hidden)
    status = np.select([is_hidden, table["estimate"].isna()], [HIDDEN, NOT_ESTIMABLE], "")
    values = {name: table[name].astype(float).mask(is_hidden) for name in _INTERVAL}
    return rounded(table.assign(**values, status=status))


def rounded(table: pd.DataFrame) -> pd.DataFrame:
    """Few digits, so that no exact sum of a few patients' risks can be recovered from differences."""
    numbers = table.select_dtypes("float")
    return table.assign(**numbers.map(lambda value: float(f"{value:.{_DIGITS}g}")))


def _safe_curves(evaluation: Evaluation, hidden: set[tuple[str, str]]) -> pd.DataFrame:
    groups = evaluation.groups
    drawable = groups[(groups["events"] > 0) & (groups["non_events"] > 0) & ~_is_among(groups, hidden)]
    drawable = drawable.iloc[drawable[["event_patients", "non_event_patients"]].min(axis=1).argsort(kind="stable")]
    curves = {}
    for (outcome, model), table in evaluation.bins.groupby(["outcome", "model"], sort=False):
        bins = dict(iter(table.groupby("population", sort=False)))
        edges = _safe_edges(bins, drawable.loc[drawable["outcome"] == outcome, "population"].tolist())
        for population, part in bins.items():
            if population in edges:
                labels = np.searchsorted(edges[population], part["bin"], side="right")
                if labels[0] != labels[-1]:
                    curves[outcome, population, model] = curve_points(part, labels)
    return stack_curves(curves)


def _safe_edges(bins: dict[str, pd.DataFrame], thinnest_first: list[str]) -> dict[str, np.ndarray]:
    """The edges of each curve's merged bins.

    The populations share their edges, which are among the overall curve's, and the rows left over must be safe in each
    bin too. So subtracting curves leaves only sums of safe cells. A population too thin to share edges gets no curve.
    """
    if OVERALL not in thinnest_first:
        return {}
    counts = {name: np.zeros((N_FINE_BINS, len(COUNT_COLUMNS)), dtype=int) for name in thinnest_first}
    for name, grid in counts.items():
        grid[bins[name]["bin"].to_numpy()] = bins[name][COUNT_COLUMNS].to_numpy()
    overall = counts.pop(OVERALL)
    shared, names = np.array([], dtype=int), list(counts)
    while names:
        strata = [counts[name] for name in names]
        shared = _merge_safely(np.stack([*strata, overall - sum(strata), overall], axis=1))
        if len(shared) >= _MIN_POINTS:
            break
        names.pop(0)
    return dict.fromkeys(names, shared) | {OVERALL: _merge_safely(overall[:, None], shared if names else None)}


def _merge_safely(counts: np.ndarray, keep: np.ndarray | None = None) -> np.ndarray:
    """Edges, `keep` among them, that give each stratum of `counts` (bin, stratum, count) enough of each class."""
    running = np.pad(counts.cumsum(0), ((1, 0), (0, 0), (0, 0)))

    def allowed(stop: int) -> np.ndarray:
        merged = running[stop] - running[:stop]
        # A bin that lacked a class would mark where that class ends, which is one patient's risk.
        is_filled = ((merged[..., 2:] > SMALL_COUNT) | (running[-1, :, :2] == 0)).all(axis=2)
        is_safe = (is_filled | ~merged.any(axis=2)).all(axis=1)
        return is_safe if keep is None else is_safe & (np.arange(stop) >= keep[keep < stop].max(initial=0))

    return even_edges(counts[..., 0].sum(1), counts[..., 1].sum(1), allowed)
