"""A comparison of referral strategies, with every figure worked out afresh from rounded counts."""

from dataclasses import dataclass

import numpy as np
import pandas as pd

from phenorisk.errors import SMALL_COUNT
from phenorisk.evaluation.referral import RANDOM, RULE, ReferralComparison
from phenorisk.numerics.counts import to_step
from phenorisk.report.hiding import INTERVAL
from phenorisk.report.rounding import HIDDEN, MOST_FEW, part_status, parts_to_step, recentred, rounded

_POINT = ["scenario", "capacity", "outcome"]
_LIST = [*_POINT, "strategy"]
_SHIFTS = ["referred", "rival_referred", "gained", "lost"]


@dataclass(frozen=True)
class SafeReferral:
    """The tables of `ReferralComparison`, without patients. `metrics` also has `referred`. An empty value has a status.

    `differences` keep `better` where only their size is hidden.
    """

    totals: pd.DataFrame
    metrics: pd.DataFrame
    differences: pd.DataFrame
    shifts: pd.DataFrame


def safe_referral(referral: ReferralComparison) -> SafeReferral:
    totals = _totals(referral.totals)
    lists = _lists(referral.counts, totals)
    metrics = referral.metrics.merge(lists, on=_LIST)
    events, others = metrics["events"], metrics["known"] - metrics["events"]
    all_others = metrics["all_known"] - metrics["all_events"]
    is_metric = [metrics["metric"] == name for name in ("sensitivity", "specificity", "ppv")]
    out_of = pd.Series(np.select(is_metric, [metrics["all_events"], all_others, metrics["known"]], 1.0))
    per_event = 1 / out_of.where(metrics["status"] == "")
    metrics = recentred(metrics, events.mask(is_metric[1], all_others - others) * per_event, per_event)
    most = np.where(metrics["metric"] == "events", np.inf, 1)
    metrics = metrics.assign(low=metrics["low"].clip(lower=0), high=metrics["high"].clip(upper=most), unit=per_event)
    differences = _differences(referral, metrics)

    shown = totals.assign(rows=totals["all_rows"], events=totals["all_events"].where(totals["is_open"]))
    return SafeReferral(
        shown[["outcome", "rows", "events"]].astype({"rows": "Int64", "events": "Int64"}),
        _finished(metrics, [*_LIST, "referred", "metric", *INTERVAL, "status"]),
        _finished(differences, [*_LIST, "metric", *INTERVAL, "better", "status"]),
        _shifts(referral.shifts),
    )


def _finished(table: pd.DataFrame, columns: list[str]) -> pd.DataFrame:
    capacity = table["capacity"].mask(table["scenario"] == "rule")  # it is the rule's exact count over a known number
    return rounded(table.assign(capacity=capacity).astype({"referred": "Int64"})[columns])


def _totals(totals: pd.DataFrame) -> pd.DataFrame:
    events, known = to_step(totals["events"]), to_step(totals["events"] + totals["non_events"])
    enough = totals[["event_patients", "non_event_patients"]].min(axis=1) > SMALL_COUNT
    return totals[["outcome"]].assign(
        all_rows=to_step(totals["rows"]).where(totals["rows"] > MOST_FEW),
        all_known=known,
        all_events=events,
        rounding=events - totals["events"],
        is_open=enough & (part_status(events, known) == ""),
    )


def _lists(counts: pd.DataFrame, totals: pd.DataFrame) -> pd.DataFrame:
    """Each list's rounded counts and status."""
    table = counts.merge(totals)
    events, known = to_step(table["events"] + _lottery_shift(table)), to_step(table["events"] + table["non_events"])
    status = part_status(events, table["all_events"]).astype(object)
    few_others = part_status(known - events, table["all_known"] - table["all_events"]) != ""
    few_others |= table.filter(like="event_patients").min(axis=1) <= SMALL_COUNT
    status[((status == "") & few_others) | ~table["is_open"]] = HIDDEN
    referred = to_step(table["referred"])
    referred = referred.where((referred > MOST_FEW) & (table["referred_patients"] > SMALL_COUNT))
    return table[[*_LIST, *totals.columns[1:]]].assign(referred=referred, events=events, known=known, status=status)


def _lottery_shift(table: pd.DataFrame) -> pd.Series:
    """What a list drawn by lot gains if the events in all, and those on the rule's own list, are rounded first.

    Such a list's events are one sum of those two at every capacity, so many roundings of it would give them exactly.
    """
    share = table["referred"] / table["all_rows"]
    shift = (share * table["rounding"]).where(table["strategy"] == RANDOM, 0)
    own = table[(table["scenario"] == "rule") & (table["strategy"] == RULE)].set_index("outcome")
    if own.empty:
        return shift
    size, events = (table["outcome"].map(own[name]) for name in ("referred", "events"))
    kept = (table["referred"] / size).clip(upper=1)
    filled = ((table["referred"] - size) / (table["all_rows"] - size).clip(lower=1)).clip(0, 1)
    by_rule = (kept - filled) * (to_step(events) - events) + filled * table["rounding"]
    return shift.mask(table["strategy"] == RULE, by_rule)


def _differences(referral: ReferralComparison, metrics: pd.DataFrame) -> pd.DataFrame:
    shown = metrics.drop(columns=["low", "high"]).rename(columns={"estimate": "value"})
    model = shown.loc[shown["strategy"] == referral.strategies[0], [*_POINT, "metric", "value", "unit"]]
    table = referral.differences.merge(shown.drop(columns="unit")).merge(model.rename(columns={"value": "model"}))
    table = recentred(table, table["model"] - table["value"], table["unit"])
    status = np.where(table["estimate"].isna(), HIDDEN, "")
    has_room = table["all_rows"] - table["referred"] > MOST_FEW  # a verdict on a few patients tells of their outcomes
    return table.assign(status=status, better=table["better"].where(table["is_open"] & has_room, ""))


def _shifts(shifts: pd.DataFrame) -> pd.DataFrame:
    """A group that few patients have is not even named."""
    shifts = shifts[shifts["rows_patients"] > 2 * MOST_FEW]
    counts = parts_to_step(shifts[["rows", *_SHIFTS]], shifts.groupby("grouping")[["rows", *_SHIFTS]].cumsum())
    for name in _SHIFTS:
        is_gap = (part_status(counts[name], counts["rows"]) != "") | (shifts[f"{name}_patients"] <= SMALL_COUNT)
        counts[name] = counts[name].mask(is_gap)
    return pd.concat([shifts[["grouping", "group", "rival"]], counts.astype("Int64")], axis=1)
