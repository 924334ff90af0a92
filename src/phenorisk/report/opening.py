"""The first screen: the answer in plain words, one picture, and what a reader must not miss."""

from dataclasses import dataclass, field

import pandas as pd

from phenorisk.evaluation import OVERALL
from phenorisk.evaluation.referral import ANY
from phenorisk.report.content import ReportContent
from phenorisk.report.privacy import Published
from phenorisk.report.rounding import HIDDEN
from phenorisk.report.wording import METRIC_NAMES, listed, named_or_counted, percent

TESTED_ON = {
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


def ranking_opening(content: ReportContent, published: Published) -> Opening:
    """How well the model ranks or predicts, with no word of a clinic."""
    cautions = _cautions(content, published)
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
    key = f"Thin lines are 95% intervals. {TESTED_ON[content.design]}"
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


def _referral_wins(differences: pd.DataFrame) -> list[str]:
    wins = differences.query("better == 'rival' and metric == 'events'")
    here = wins[wins["scenario"] == "stated"]
    sentences = [
        f"“{strategy}” reaches more than the model does, for {named_or_counted(list(rows['outcome']), 'outcomes')}."
        for strategy, rows in here.groupby("strategy", sort=False)
    ]
    together = wins[wins["outcome"] == ANY] if ANY in set(differences["outcome"]) else wins
    if others := [f"“{name}”" for name in together["strategy"].unique() if name not in set(here["strategy"])]:
        sentences.append(f"At another capacity, {listed(others)} reached more events than the model.")
    return sentences


def _outcomes(rows: pd.DataFrame) -> str:
    return named_or_counted(list(rows["outcome"].unique()), "outcomes")
