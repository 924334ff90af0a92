"""Merge bins of risk until no step of a curve is small, nor what is left when curves are subtracted."""

import numpy as np
import pandas as pd

from phenorisk.errors import SMALL_COUNT
from phenorisk.evaluation import OVERALL
from phenorisk.evaluation.curves import COUNT_COLUMNS, N_FINE_BINS, curve_points, even_edges, stack_curves

_MIN_POINTS = 2


def safe_curves(fine: pd.DataFrame, groups: pd.DataFrame) -> pd.DataFrame:
    """`fine` is `Evaluation.bins`. The `groups` on show have `shown_non_events`, to which their curves add up."""
    drawable = groups[(groups["events"] > 0) & (groups["non_events"] > 0)]
    padding = groups.set_index(["outcome", "population"]).eval("shown_non_events - non_events")
    drawable = drawable.iloc[drawable[["event_patients", "non_event_patients"]].min(axis=1).argsort(kind="stable")]
    curves = {}
    for (outcome, model), table in fine.groupby(["outcome", "model"], sort=False):
        bins = dict(iter(table.groupby("population", sort=False)))
        edges = _safe_edges(bins, drawable.loc[drawable["outcome"] == outcome, "population"].tolist())
        for population, part in bins.items():
            if population in edges:
                labels = np.searchsorted(edges[population], part["bin"], side="right")
                if labels[0] != labels[-1]:
                    padded = part["non_events"] + padding[outcome, population] * (part["bin"] == part["bin"].max())
                    curves[outcome, population, model] = curve_points(part.assign(non_events=padded), labels)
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
