"""The first screen of a study that compares ways to refer."""

from dataclasses import replace
from typing import Any

import pandas as pd

from phenorisk.evaluation.referral import AGE, ANY, RANDOM, RULE, RULE_AND_MODEL, ReferralComparison
from phenorisk.numerics.counts import STEP, to_step
from phenorisk.report.content import ReportContent
from phenorisk.report.opening import TESTED_ON, Bar, Opening
from phenorisk.report.rounding import ALL_BUT_FEW, FEW, HIDDEN, MOST_FEW
from phenorisk.report.safe_referral import SafeReferral
from phenorisk.report.wording import LONGEST_LIST, lead_interval, listed, named_or_counted, percent, reach

_IN_WORDS = {RULE: "the hand rule", AGE: "age alone", RANDOM: "a lottery"}


def main_outcome(referral: SafeReferral) -> str | None:
    """All outcomes together if that can be shown, else the commonest one that can."""
    events = referral.totals.set_index("outcome")["events"].dropna()
    return ANY if ANY in events else events.idxmax() if len(events) else None


def comparator(strategies: tuple[str, ...]) -> str:
    return next(name for name in (RULE, AGE, RANDOM) if name in strategies)


def stated(table: pd.DataFrame) -> dict[tuple[str, str, str], Any]:
    """The rows at the clinic's capacity, by outcome, strategy and metric."""
    return {(row.outcome, row.strategy, row.metric): row for row in table[table["scenario"] == "stated"].itertuples()}


def capacity_words(comparison: ReferralComparison) -> str:
    if comparison.weekly:
        return f"{comparison.capacity:,g} patient{'s' * (comparison.capacity != 1)} a week"
    return f"{100 * comparison.capacity:.3g}% of patients"


def referral_opening(content: ReportContent, referral: SafeReferral, general: Opening) -> Opening:
    """Where the lists' counts are too small to compare, the `general` opening stays and gains the verdict."""
    comparison, outcome, terms = content.referral, main_outcome(referral), content.referral_terms
    if comparison is None or outcome is None:
        return general
    rows, gaps = stated(referral.metrics), stated(referral.differences)
    totals = referral.totals.set_index("outcome")["events"].dropna()
    model, rival = comparison.strategies[0], comparator(comparison.strategies)
    own, theirs = (reach(rows[outcome, who, "sensitivity"], totals[outcome]) for who in (model, rival))
    among = f" from the population “{terms['Among']}”" if "Among" in terms else ""
    clinic, other = f"If the clinic sees {capacity_words(comparison)}{among}", _IN_WORDS[rival]
    verdict = _lead(gaps[outcome, rival, "events"], other) + _ties(
        [gaps[outcome, name, "events"] for name in content.models[1:]]
    )
    if HIDDEN in (own, theirs) or (own == theirs and rows[outcome, model, "events"].status):
        return replace(general, findings=[f"{clinic}, the lists' counts are too small to show. {verdict}"])

    had, fully = ("an event", _event_words(comparison)) if outcome == ANY else (f"the outcome “{outcome}”",) * 2
    size = f"about {rows[outcome, model, 'events'].referred:,} of {referral.totals['rows'].iloc[0]:,} patients"
    if comparison.totals.set_index("outcome")["unknown"][outcome] > MOST_FEW:
        size += "; those with an unknown outcome take a slot, but are not counted"
    labels = {name: f"{name} (another model)" for name in content.models}
    labels |= {model: f"The model ({model})", RULE_AND_MODEL: "Hand rule, then the model"}
    return Opening(
        [
            f"{clinic}, the model's list holds {own} of those who later had {had}. "
            f"The same number chosen by {other} holds {theirs}.",
            verdict,
        ],
        f"About {totals[outcome]:,} had {fully}. How many are on each list?",
        [
            _bar(labels.get(name, name), rows[outcome, name, "sensitivity"], totals[outcome], name == model)
            for name in comparison.strategies
        ],
        f"Each list has {size}. Counts are rounded to {STEP}, and thin lines are 95% intervals. "
        f"{TESTED_ON[content.design]} Whether a referral changes the outcome is not known.",
        general.cautions,
        _by_outcome([gaps[name, rival, "events"] for name in totals.index if name != outcome], other),
    )


def _by_outcome(gaps: list[Any], rival: str) -> list[str]:
    verdicts = {
        "model": f"Outcome by outcome, the model does clearly better than {rival} for {{}}.",
        "neither": f"For {{}}, the gap from {rival} could be chance.",
    }  # A rival's wins are among the cautions.
    names = {verdict: [gap.outcome for gap in gaps if gap.better == verdict] for verdict in verdicts}
    sentences = [verdicts[verdict].format(_some(own)) for verdict, own in names.items() if own]
    return [" ".join(sentences)] * bool(sentences)


def _some(outcomes: list[str]) -> str:
    return listed(outcomes) if len(listed(outcomes)) <= LONGEST_LIST else named_or_counted(outcomes, "outcomes")


def _event_words(comparison: ReferralComparison) -> str:
    names = listed(comparison.counted, "or")
    return f"an event ({names})" if len(names) <= LONGEST_LIST else f"one of the {len(comparison.counted)} outcomes"


def _bar(label: str, row: Any, events: float, stressed: bool) -> Bar:
    if not row.status:
        text = f"{to_step(row.estimate * events):,.0f} ({percent(row.estimate)})"
        return Bar(label, text, row.estimate, row.low, row.high, stressed)
    few = MOST_FEW / events
    low, high = {FEW: (0.0, few), ALL_BUT_FEW: (1 - few, 1.0)}.get(row.status, (0.0, 0.0))
    return Bar(label, reach(row, events), None, low, high, stressed)


def _lead(gap: Any, rival: str) -> str:
    if not gap.better:
        return ""
    verdict = {"model": "The model does clearly better than", "rival": "The model does clearly worse than"}.get(
        gap.better
    )
    text = f"{verdict} {rival}" if verdict else f"The gap from {rival} could be chance"
    if gap.status or pd.isna(gap.low) or not gap.estimate:
        return f"{text}."
    size = f"about {abs(gap.estimate):,.0f} {'more' if gap.estimate > 0 else 'fewer'} of them are on its list"
    return f"{text}: {size} (95% interval {lead_interval(gap, 1 if gap.estimate > 0 else -1)})."


def _ties(gaps: list[Any]) -> str:
    tied = [gap.strategy for gap in gaps if gap.better == "neither"]
    who = "the other models" if len(tied) == len(gaps) > 1 else listed([f"“{name}”" for name in tied]) if tied else ""
    return who and f" It is not clearly better or worse than {who}."
