"""Hide counts from 1 to 10, and whatever would give them away. The page and the files see only `publish`'s result.

The cohort's table and the binned curves have exact counts, hidden together. Every other table cuts the same patients
in a way of its own, so its counts are rounded.
"""

from dataclasses import dataclass

import numpy as np
import pandas as pd

from phenorisk.errors import SMALL_COUNT
from phenorisk.evaluation import OVERALL, Evaluation
from phenorisk.evaluation.curves import COUNT_COLUMNS
from phenorisk.evaluation.inputs import population_labels
from phenorisk.numerics.counts import to_step
from phenorisk.report.content import ReportContent
from phenorisk.report.hiding import GROUP, Groups, is_among, masked, to_hide
from phenorisk.report.rounding import HIDDEN, MOST_FEW, rounded
from phenorisk.report.safe_curves import safe_curves
from phenorisk.report.safe_groups import group_curves, safe_audits
from phenorisk.report.safe_referral import SafeReferral, safe_referral


@dataclass(frozen=True)
class Published:
    """Tables that are safe to show. Where a value is empty, `status` says why.

    The last five have a `grouping`: the name of an audited column, or in the last two also `POPULATIONS`.
    """

    flow: pd.DataFrame
    cohort: pd.DataFrame
    referral: SafeReferral | None
    metrics: pd.DataFrame
    differences: pd.DataFrame
    curves: pd.DataFrame
    groups: pd.DataFrame
    group_metrics: pd.DataFrame
    group_differences: pd.DataFrame
    calibration: pd.DataFrame
    net_benefit: pd.DataFrame


POPULATIONS = "(populations)"


def publish(content: ReportContent) -> Published:
    """Decide once which groups to hide, and apply that to every table."""
    evaluation, cohort = content.evaluation, _with_totals(content.cohort)
    assert evaluation is not None
    thin = _groups_with_hidden_rows(cohort)
    hidden = {
        (outcome, population)
        for outcome, table in _counts_by_outcome(cohort, evaluation.groups).items()
        for population in to_hide(table, {population for name, population in thin if name == outcome})
    }
    shown, is_hidden = _shown_groups(cohort, evaluation, hidden), is_among(cohort, hidden)
    cohort = cohort.assign(
        rows=cohort["rows"].mask(is_among(cohort, thin)).astype("Int64"),
        events=cohort["events"].mask(is_hidden).astype("Int64"),
        status=np.where(is_hidden, HIDDEN, ""),
    )
    closed = {outcome for outcome, population in hidden if population == OVERALL}
    by_grouping = {POPULATIONS: group_curves(evaluation, shown)}
    by_grouping |= {name: safe_audits(audit, closed) for name, audit in evaluation.audits.items()}
    stacked = {
        name: _stack({grouping: tables[name] for grouping, tables in by_grouping.items() if name in tables})
        for name in ("groups", "group_metrics", "group_differences", "calibration", "net_benefit")
    }
    return Published(
        flow=_safe_flow(content.flow),
        cohort=cohort,
        referral=safe_referral(content.referral) if content.referral else None,
        metrics=rounded(masked(evaluation.metrics, hidden)),
        differences=rounded(masked(evaluation.differences, hidden)),
        curves=rounded(safe_curves(evaluation.bins, shown)),
        **stacked,
    )


def _stack(tables: dict[str, pd.DataFrame]) -> pd.DataFrame:
    if not tables:
        return pd.DataFrame()
    return rounded(pd.concat(tables, names=["grouping"]).reset_index("grouping").reset_index(drop=True))


def _safe_flow(flow: pd.DataFrame) -> pd.DataFrame:
    """Rounded, and a step that removes few is shown to remove none."""
    flow = flow.copy()
    for name in flow.columns.intersection(["decisions", "patients"]):
        left = to_step(flow[name].to_numpy())
        for step in reversed(range(len(left) - 1)):
            if left[step] - left[step + 1] <= MOST_FEW:
                left[step] = left[step + 1]
        flow[name] = pd.Series(left, flow.index).where(left > MOST_FEW).astype("Int64")
    return flow


def _shown_groups(cohort: pd.DataFrame, evaluation: Evaluation, hidden: Groups) -> pd.DataFrame:
    groups = evaluation.groups[~is_among(evaluation.groups, hidden)]
    groups = groups.merge(cohort.loc[cohort["split"] == "test", [*GROUP, "rows"]])
    return groups.assign(shown_events=groups["events"], shown_non_events=groups["rows"] - groups["events"])


def _levelled(rows: pd.Series) -> pd.Series:
    """One group's size under each outcome. Where few rows lack one outcome and have another, both get the larger."""
    shown, kept = {0: 0}, rows.max()
    for size in sorted(set(rows) - {0}, reverse=True):
        kept = shown[size] = kept if kept - size <= SMALL_COUNT < size else size
    return rows.map(shown)


def _with_totals(cohort: pd.DataFrame) -> pd.DataFrame:
    """The cohort with an `OVERALL` row for each outcome and split, which replaces a lone population."""
    cohort = cohort.assign(population=population_labels(cohort["population"])).astype({"events": float})
    cohort["rows"] = cohort.groupby(["split", "population"])["rows"].transform(_levelled)
    totals = cohort.groupby(["outcome", "split"], sort=False)[["rows", "events"]].sum(min_count=1).reset_index()
    parts = [totals.assign(population=OVERALL)]
    if cohort["population"].nunique() > 1:
        parts.append(cohort.sort_values("population", kind="stable"))
    stacked = pd.concat(parts)[[*GROUP, "split", "rows", "events"]]
    return cohort[["outcome"]].drop_duplicates().merge(stacked)


def _counts_by_outcome(cohort: pd.DataFrame, groups: pd.DataFrame) -> dict[str, pd.DataFrame]:
    """For each outcome, a (population, count) table of every count that must not be small."""
    events = cohort["events"].fillna(0)
    by_split = cohort.assign(events=events, non_events=cohort["rows"] - events).pivot(
        index=GROUP, columns="split", values=["events", "non_events"]
    )
    counts = pd.concat([by_split, groups.set_index(GROUP)[COUNT_COLUMNS]], axis=1, ignore_index=True).fillna(0)
    return {outcome: table.droplevel("outcome") for outcome, table in counts.groupby("outcome")}


def _groups_with_hidden_rows(cohort: pd.DataFrame) -> Groups:
    """Groups whose very size is hidden, under every outcome that would show the same size."""
    rows = cohort.pivot(index=GROUP, columns="split", values="rows").fillna(0)
    tables = {outcome: table.droplevel("outcome") for outcome, table in rows.groupby("outcome")}
    hidden: Groups = set()
    while True:
        sizes = {
            (population, *cell) for outcome, population in hidden for cell in rows.loc[outcome, population].items()
        }
        grown = set()
        for outcome, table in tables.items():
            same = {name for (name, split), size in table.stack().items() if size and (name, split, size) in sizes}
            kept = {population for name, population in hidden if name == outcome}
            grown |= {(outcome, population) for population in to_hide(table, same | kept)}
        if grown == hidden:
            return hidden
        hidden = grown
