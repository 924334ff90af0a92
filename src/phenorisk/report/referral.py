"""The report's part on referral under capacity."""

from functools import partial

import pandas as pd

from phenorisk.evaluation.referral import RULE
from phenorisk.plots import plot_capacity
from phenorisk.report.content import ReportContent, Section
from phenorisk.report.privacy import Published
from phenorisk.report.referral_opening import capacity_words, comparator, main_outcome, stated

_MOST_SHIFTS = 24


def referral_section(content: ReportContent, published: Published) -> Section | None:
    comparison, referral = content.referral, published.referral
    if comparison is None or referral is None:
        return None
    metrics, outcome, figures = referral.metrics, main_outcome(referral), {}
    own = metrics[metrics["outcome"] == outcome].query("metric == 'sensitivity'")
    order = pd.CategoricalDtype(list(dict.fromkeys([*content.models, *comparison.strategies])))  # one colour a model
    curves = own[own["scenario"] != "rule"].astype({"strategy": order})
    if curves["estimate"].notna().any():
        figures["capacity"] = partial(plot_capacity, curves, comparison.capacity, weekly=comparison.weekly)
    unthinned = {row.strategy: row for row in own[own["scenario"] == "rule"].itertuples()}
    context = {
        "capacity": capacity_words(comparison),
        "ranked_by": comparison.ranked_by,
        "terms": content.referral_terms,
        "strategies": comparison.strategies,
        "comparator": comparator(comparison.strategies),
        "outcome": outcome,
        "totals": referral.totals.set_index("outcome"),
        "rows": stated(metrics),
        "gaps": stated(referral.differences),
        "rule": unthinned and (unthinned[RULE], unthinned[comparison.strategies[0]]),
        "shifts": list(referral.shifts.head(_MOST_SHIFTS).itertuples()),
    }
    tables = {
        "referral": metrics,
        "referral_differences": referral.differences,
        "referral_totals": referral.totals,
        "referral_shifts": referral.shifts,
    }
    return Section("referral", "Referral", tables=tables, figures=figures, context=context)
