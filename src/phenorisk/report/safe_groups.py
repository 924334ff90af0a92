"""Results at each level of an audited column, and any group's calibration curve and net benefit, made safe to show."""

import numpy as np
import pandas as pd

from phenorisk.errors import SMALL_COUNT
from phenorisk.evaluation import OVERALL, Evaluation
from phenorisk.evaluation.comparison import TREAT_NONE
from phenorisk.evaluation.curves import COUNT_COLUMNS
from phenorisk.numerics.counts import to_step
from phenorisk.report.hiding import GROUP, INTERVAL, is_among, masked, to_hide
from phenorisk.report.rounding import HIDDEN, MOST_FEW, parts_to_step, recentred, rounded

_CLASSES = ["events", "non_events"]


def safe_audits(audit: Evaluation, closed: set[str]) -> dict[str, pd.DataFrame]:
    """`Published`'s tables for one audited column. The outcomes in `closed` are hidden for all rows together.

    A level may differ from a population or another level by a few patients, so its exact counts must not follow.
    """
    groups = audit.groups
    hidden = {
        (outcome, level)
        for outcome, table in groups.set_index("population").groupby("outcome")
        for level in (table.index if outcome in closed else to_hide(table[COUNT_COLUMNS], set()))
    }
    # A level that few patients have is not even named.
    most_patients = groups.groupby("population")[["event_patients", "non_event_patients"]].transform("max").max(axis=1)
    groups = groups[(groups["population"] != OVERALL) & (most_patients > SMALL_COUNT)]
    is_hidden = is_among(groups, hidden)
    shown = groups[~is_hidden]
    counts = parts_to_step(shown[_CLASSES], shown.groupby("outcome")[_CLASSES].cumsum()).astype(float)
    shown = shown.assign(shown_events=counts["events"], shown_non_events=counts["non_events"])
    sizes = groups[GROUP].assign(
        rows=counts.sum(axis=1).astype("Int64"),
        events=counts["events"].where(shown["binary"]).astype("Int64"),
        status=np.where(is_hidden, HIDDEN, ""),
    )
    metrics, differences = (
        _coarse(masked(table.merge(groups[GROUP]), hidden)) for table in (audit.metrics, audit.differences)
    )
    return {"groups": sizes, "group_metrics": metrics, "group_differences": differences} | group_curves(audit, shown)


def _coarse(table: pd.DataFrame) -> pd.DataFrame:
    """Levels' mean errors add up to the overall one, and so do their expected events.

    With more digits, or with observed over expected, those sums could be solved for the levels' counts.
    """
    table = table[table["metric"] != "observed_expected"]
    adds_up = ~table["metric"].isin(["auroc", "auprc", "calibration_slope"])
    return pd.concat([rounded(table[adds_up], digits=2), table[~adds_up]]).sort_index()


def group_curves(evaluation: Evaluation, shown: pd.DataFrame) -> dict[str, pd.DataFrame]:
    """`shown` has the rows of `evaluation.groups` that may be shown, with `shown_events` and `shown_non_events`."""
    table = evaluation.net_benefit.merge(shown, on=GROUP, suffixes=("", "_in_all"))
    events, others = (
        (table[f"shown_{name}"] - to_step(table[f"{name}_in_all"] - table[name])).astype(float).clip(lower=0)
        for name in _CLASSES
    )
    rows, is_none = table["shown_events"] + table["shown_non_events"], table["model"] == TREAT_NONE
    estimate = (events - others * table["threshold"] / (1 - table["threshold"])) / rows
    benefit = recentred(table.astype(dict.fromkeys(INTERVAL, float)), estimate.mask(is_none, 0), 1 / rows)
    enough = is_none | ((events > MOST_FEW) & (table["event_patients"] > SMALL_COUNT))
    return {
        "calibration": evaluation.calibration.merge(shown[GROUP]),
        "net_benefit": benefit.loc[enough, [*GROUP, "model", "threshold", *INTERVAL]],
    }
