"""The first screen: the answer in plain words, one picture, and what a reader must not miss."""

from dataclasses import dataclass, field
from typing import Any

import pandas as pd

from phenorisk.evaluation import OVERALL
from phenorisk.evaluation.referral import AGE, ANY, RANDOM, RULE, RULE_AND_MODEL, ReferralComparison
from phenorisk.report.content import ReportContent
from phenorisk.report.privacy import Published
from phenorisk.report.rounding import ALL_BUT_FEW, FEW, HIDDEN, MOST_FEW, to_step
from phenorisk.report.safe_referral import SafeReferral
from phenorisk.report.wording import LONGEST_LIST, METRIC_NAMES, listed, named_or_counted, number, percent, reach

_IN_WORDS = {RULE: "the hand rule", AGE: "age alone", RANDOM: "a lottery"}
_TESTED_ON = {
    "patient": "Tested on past patients whom the model had not seen.",
    "time": "Tested on later patients than those the model learned from.",
    "cross-validation": "Tested by cross-validation, on patients whom each fit had not seen.",
    "frozen": "The model was saved earlier, and applied unchanged.",
}
_MOST_BARS = 12


@dataclass(frozen=True)
class Bar:
    """Lengths are from 0 to 1. Without a `length`, the value lies somewhere from `low` to `high`."""

    label: str
    text: str
    length: float | None
    low: float
    high: float
    stressed: bool = False


@dataclass(frozen=True)
class Opening:
    """The first of `answer` is the headline. `cautions` are stressed, and `findings` are not."""

    answer: list[str]
    caption: str = ""
    bars: list[Bar] = field(default_factory=list)
    key: str = ""
    cautions: list[str] = field(default_factory=list)
    findings: list[str] = field(default_factory=list)


def open_with(content: ReportContent, published: Published | None) -> Opening:
    if published is None:
        return Opening([section.headline for section in content.sections])
    referral, cautions = published.referral, _cautions(content, published)
    if content.referral and referral and (outcome := main_outcome(referral)):
        return _referral_opening(content, content.referral, referral, outcome, cautions)
    return _ranking_opening(content, published, cautions)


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


def _referral_opening(
    content: ReportContent, comparison: ReferralComparison, referral: SafeReferral, outcome: str, cautions: list[str]
) -> Opening:
    rows, totals = stated(referral.metrics), referral.totals.set_index("outcome")["events"].dropna()
    model, rival, terms = comparison.strategies[0], comparator(comparison.strategies), content.referral_terms
    labels = {name: f"{name} (another model)" for name in content.models}
    labels |= {model: f"The model ({model})", RULE_AND_MODEL: "Hand rule, ranked by the model"}

    def shares(name: str) -> list[str]:
        return [reach(rows[name, strategy, "sensitivity"], totals[name]) for strategy in (model, rival)]

    names = listed([name for name in referral.totals["outcome"] if name != ANY], "or") if outcome == ANY else outcome
    had = f"had {names if len(names) <= LONGEST_LIST / 2 or outcome != ANY else 'any of the outcomes'}"
    gaps = stated(referral.differences)
    among = f" from the population “{terms['Among']}”" if "Among" in terms else ""
    own, theirs = ("a hidden share" if share == HIDDEN else share for share in shares(outcome))
    answer = [
        f"If the clinic sees {capacity_words(comparison)}{among}, the model's list holds {own} of those who later "
        f"{had}. The same number chosen by {_IN_WORDS[rival]} holds {theirs}.",
        _lead(gaps[outcome, rival, "events"], _IN_WORDS[rival])
        + _ties([gaps[outcome, name, "events"] for name in content.models[1:]]),
    ]
    others = {name: shares(name) for name in totals.drop(outcome).index}
    parts = [f"{pair[0]} for {name} ({pair[1]})" for name, pair in others.items() if HIDDEN not in pair]
    by_outcome = f"By outcome, the model's list holds {', '.join(parts)}. In brackets: {_IN_WORDS[rival]}."
    rule = f"The hand rule is “{terms['Hand rule']}”. " if "Hand rule" in terms else ""
    return Opening(
        answer,
        f"Of about {totals[outcome]:,} who {had}, how many are on each list?",
        [
            _bar(labels.get(name, name), rows[outcome, name, "sensitivity"], totals[outcome], name == model)
            for name in comparison.strategies
        ],
        f"{rule}Every list is equally long. Thin lines are 95% intervals. {_TESTED_ON[content.design]} These are "
        "events among those referred: whether a referral changes the outcome is not known.",
        cautions,
        [by_outcome] if parts and len(by_outcome) <= 2 * LONGEST_LIST else [],
    )


def _bar(label: str, row: Any, events: float, stressed: bool) -> Bar:
    if not row.status:
        text = f"{to_step(row.estimate * events):,.0f} ({percent(row.estimate)})"
        return Bar(label, text, row.estimate, row.low, row.high, stressed)
    few = MOST_FEW / events
    low, high = {FEW: (0.0, few), ALL_BUT_FEW: (1 - few, 1.0)}.get(row.status, (0.0, 0.0))
    return Bar(label, reach(row, events), None, low, high, stressed)


def _lead(gap: Any, rival: str) -> str:
    verdict = {"model": "The model does clearly better than", "rival": "The model does clearly worse than"}.get(
        gap.better
    )
    text = f"{verdict} {rival}" if verdict else f"The gap from {rival} could be chance"
    if gap.status or pd.isna(gap.low) or not gap.estimate:
        return f"{text}."
    low, high = sorted(round(end if gap.estimate > 0 else -end) for end in (gap.low, gap.high))
    size = f"about {abs(gap.estimate):,.0f} {'more' if gap.estimate > 0 else 'fewer'} of them are on its list"
    return f"{text}: {size} (95% interval {number(low, 'events')} to {number(high, 'events')})."


def _ties(gaps: list[Any]) -> str:
    tied = [gap.strategy for gap in gaps if gap.better == "neither"]
    who = "the other models" if len(tied) == len(gaps) > 1 else listed([f"“{name}”" for name in tied]) if tied else ""
    return who and f" It is not clearly better or worse than {who}."


def _referral_wins(differences: pd.DataFrame) -> list[str]:
    wins = differences.query("better == 'rival' and metric == 'events'")
    here = wins[wins["scenario"] == "stated"]
    sentences = [
        f"“{strategy}” reaches more than the model does, for {named_or_counted(list(rows['outcome']), 'outcomes')}."
        for strategy, rows in here.groupby("strategy", sort=False)
    ]
    if others := [f"“{name}”" for name in wins["strategy"].unique() if name not in set(here["strategy"])]:
        sentences.append(f"At some other capacity, {listed(others)} reached more than the model for some outcome.")
    return sentences


def _ranking_opening(content: ReportContent, published: Published, cautions: list[str]) -> Opening:
    overall = published.metrics.query("population == @OVERALL and status == ''")
    metric = "auroc" if "auroc" in set(overall["metric"]) else "r2"
    rows, model = overall[overall["metric"] == metric], content.models[0]
    own = rows[rows["model"] == model].sort_values("estimate")
    if own.empty:
        return Opening(["There are too few tested patients or events to say how good the model is."], cautions=cautions)
    ends = dict.fromkeys(percent(max(own["estimate"].iloc[end], 0)) for end in (0, -1))
    figure, subject = " to ".join(ends), own["outcome"].iloc[0] if len(own) == 1 else "an outcome"
    if metric == "auroc":
        answer = (
            f"Given one patient who had {subject} and one who did not, the model gives the first the higher risk "
            f"{figure} of the time."
        )
        caption = "How often the patient with the outcome gets the higher risk (AUROC; a coin gives 50%)"
    else:
        answer = f"The model accounts for {figure} of the variation in {subject}."
        caption = "The share of the variation accounted for (R²)"
    if len(rows) > _MOST_BARS:
        rows = rows[rows["model"] == model].head(_MOST_BARS)
    bars = [
        Bar(
            f"{row.outcome}: {row.model}" if len(own) > 1 else row.model,
            percent(max(row.estimate, 0)),
            max(row.estimate, 0),
            max(row.low, 0),
            max(row.high, 0),
            stressed=row.model == model,
        )
        for row in rows.itertuples()
    ]
    key = f"Thin lines are 95% intervals. {_TESTED_ON[content.design]}"
    return Opening([answer, *_against_rivals(published.differences, model)], caption, bars, key, cautions)


def _against_rivals(differences: pd.DataFrame, model: str) -> list[str]:
    verdicts: dict[str, list[str]] = {}
    for outcome, rows in differences.query("population == @OVERALL and status == ''").groupby("outcome", sort=False):
        if (rows["better"] == "rival").any():
            verdict = "was beaten by a rival on at least one measure"
        elif (rows["better"] == "model").groupby(rows["rival"]).any().all():
            verdict = "beat each rival on at least one measure"
        else:
            verdict = "was not clearly better or worse than its best rival"
        verdicts.setdefault(verdict, []).append(str(outcome))
    clauses = [f"{what} for {named_or_counted(names, 'outcomes')}" for what, names in verdicts.items()]
    return [f"The model, {model}, {'; it '.join(clauses)}."] if clauses else []


def _cautions(content: ReportContent, published: Published) -> list[str]:
    found = list(content.cautions)
    if content.leaks:
        found.append("These results may be too good: a predictor looks like a leak of an outcome. See Limits.")
    if published.referral:
        found += _referral_wins(published.referral.differences)
    for rival, wins in published.differences.query("better == 'rival'").groupby("rival", sort=False):
        places = [
            f"{outcome} ({', '.join(METRIC_NAMES[name] for name in rows['metric'].unique())}"
            f"{'' if OVERALL in set(rows['population']) else ', in one population or more'})"
            for outcome, rows in wins.groupby("outcome", sort=False)
        ]
        found.append(f"“{rival}” predicts better than the model for {named_or_counted(places, 'outcomes')}.")
    own = published.metrics[(published.metrics["model"] == content.models[0])].query("population == @OVERALL")
    level, slope = (own[own["metric"] == name] for name in ("observed_expected", "calibration_slope"))
    faults = {
        "too low": level[level["low"] > 1],
        "too high": level[level["high"] < 1],
        "too extreme": slope[slope["high"] < 1],
        "too close together": slope[slope["low"] > 1],
    }
    if wrong := [f"{fault} for {_outcomes(rows)}" for fault, rows in faults.items() if len(rows)]:
        found.append(f"The model's risks are {'; '.join(wrong)}.")
    if len(unshown := own[own["status"] == HIDDEN]):
        found.append(f"There are too few patients or events to show results for {_outcomes(unshown)}.")
    if len(content.drift) and len(drifted := content.drift.loc[content.drift["drifted"], "column"]):
        found.append(f"These patients differ from the training data in {named_or_counted(list(drifted), 'columns')}.")
    return found + [content.verdict] * (not content.converged)


def _outcomes(rows: pd.DataFrame) -> str:
    return named_or_counted(list(rows["outcome"].unique()), "outcomes")
