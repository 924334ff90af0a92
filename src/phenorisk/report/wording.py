"""Published numbers as text, and the answer in plain words."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from phenorisk.evaluation import OVERALL
from phenorisk.report.privacy import HIDDEN, Published

METRIC_NAMES = {
    "auroc": "AUROC",
    "auprc": "AUPRC",
    "brier": "Brier score",
    "log_loss": "Log loss",
    "calibration_slope": "Calibration slope",
    "calibration_intercept": "Calibration intercept",
    "observed_expected": "Observed / expected",
    "rmse": "RMSE",
    "r2": "R²",
}
_MAX_LISTED = 3
_DECIMALS = {"auroc": 3, "r2": 3, "calibration_slope": 2, "calibration_intercept": 2, "observed_expected": 2}


@dataclass(frozen=True)
class Answer:
    """What the held-out rows say about one outcome. `rival_wins` is set apart so that the page can stress it."""

    outcome: str
    sentences: list[str]
    rival_wins: list[str]


def number(value: float, metric: str = "", *, signed: bool = False) -> str:
    """Fixed decimals for metrics on a fixed scale, else three significant digits."""
    if metric in _DECIMALS:
        decimals = _DECIMALS[metric]
    else:
        decimals = int(np.clip(2 - np.floor(np.log10(abs(value))), 0, 6)) if value and np.isfinite(value) else 0
    return f"{value:{'+' if signed else ''}z,.{decimals}f}".replace("-", "\N{MINUS SIGN}")


def interval(row: Any) -> str:
    """The interval of a row of metrics or differences."""
    return "no interval" if pd.isna(row.low) else f"{number(row.low, row.metric)} to {number(row.high, row.metric)}"


def group_name(population: str) -> str:
    return "All patients" if population == OVERALL else population


def headline(published: Published, models: tuple[str, ...]) -> str:
    """One sentence on how the first model fared against its rivals, over all patients."""
    overall = published.differences.query("population == @OVERALL and status == ''")
    if len(models) == 1:
        return f"{models[0]} was tested on patients it had not seen."
    if overall.empty:
        return f"There are too few held-out patients or events to compare {models[0]} with its rivals."
    verdicts: dict[str, list[str]] = {}
    for outcome, rows in overall.groupby("outcome", sort=False):
        if (rows["better"] == "rival").any():
            verdict = "was beaten by a rival on at least one measure"
        elif (rows["better"] == "model").groupby(rows["rival"]).any().all():
            verdict = "beat each rival on at least one measure"
        else:
            verdict = "was not clearly better or worse than its best rival"
        verdicts.setdefault(verdict, []).append(str(outcome))
    clauses = [f"{what} for {_named_or_counted(names, 'outcomes')}" for what, names in verdicts.items()]
    return f"On patients it had not seen, {models[0]} {'; it '.join(clauses)}."


def answers(published: Published, model: str) -> list[Answer]:
    """For each outcome: how well `model` ranks and calibrates, overall and by population, and where rivals win."""
    found = []
    for outcome, table in published.metrics[published.metrics["model"] == model].groupby("outcome", sort=False):
        rows = {(row.population, row.metric): row for row in table.itertuples()}
        main = "auroc" if (OVERALL, "auroc") in rows else "r2"
        sentences = _overall_sentences(rows, main, model)
        if not rows[OVERALL, main].status:
            parts = [row for (population, metric), row in rows.items() if metric == main and population != OVERALL]
            sentences += _population_sentences(parts, main)
        differences = published.differences[published.differences["outcome"] == outcome]
        found.append(Answer(str(outcome), sentences, _rival_wins(differences)))
    return found


def _overall_sentences(rows: dict[tuple[str, str], Any], main: str, model: str) -> list[str]:
    row = rows[OVERALL, main]
    if row.status == HIDDEN:
        return ["Results are hidden, because too few patients have this outcome, or too few lack it."]
    if row.status:
        return ["Performance is not estimable, because the outcome does not vary among the held-out patients."]
    figure = f"{METRIC_NAMES[main]} {number(row.estimate, main)}, {interval(row)}"
    if main == "r2":
        if row.estimate <= 0:
            return [f"{model} predicts it no better than its average does ({figure})."]
        return [f"{model} accounts for {row.estimate:.0%} of its variation ({figure})."]
    ranking = (
        f"Given one patient with this outcome and one without, {model} gives the first the higher risk "
        f"{row.estimate:.0%} of the time ({figure})."
    )
    chance = ["That could be chance."] if not row.low > 0.5 and not row.high < 0.5 else []
    return [
        ranking,
        *chance,
        *_calibration_sentences(rows[OVERALL, "observed_expected"], rows[OVERALL, "calibration_slope"]),
    ]


def _population_sentences(parts: list[Any], main: str) -> list[str]:
    sentences = []
    shown = sorted((row for row in parts if not row.status), key=lambda row: row.estimate)
    values = [f"{number(row.estimate, main)} in “{row.population}”" for row in shown]
    if values:
        spread = f"is {_listed(values)}" if len(values) <= _MAX_LISTED else f"runs from {values[0]} to {values[-1]}"
        sentences.append(f"By population, {METRIC_NAMES[main]} {spread}.")
    if unshown := [f"“{row.population}”" for row in parts if row.status]:
        sentences.append(f"Small numbers leave no separate result for {_named_or_counted(unshown, 'populations')}.")
    return sentences


def _calibration_sentences(level: Any, slope: Any) -> list[str]:
    sentences = []
    if not level.status:
        verdict = "too low" if level.low > 1 else "too high" if level.high < 1 else "not clearly too high or too low"
        sentences.append(f"Its risks are {verdict}: events came to {level.estimate:,.0%} of the number predicted.")
    if slope.low > 1 or slope.high < 1:
        spread = "too close together" if slope.low > 1 else "too extreme"
        sentences.append(f"They are {spread} (calibration slope {number(slope.estimate, slope.metric)}).")
    return sentences


def _rival_wins(differences: pd.DataFrame) -> list[str]:
    sentences = []
    for rival, wins in differences[differences["better"] == "rival"].groupby("rival", sort=False):
        places = {
            population: ", ".join(METRIC_NAMES[metric] for metric in rows["metric"])
            for population, rows in wins.groupby("population", sort=False)
        }
        where = [f"overall ({places.pop(OVERALL)})"] if OVERALL in places else []
        if places:
            named = [f"“{population}” ({metrics})" for population, metrics in places.items()]
            where.append(f"in {_named_or_counted(named, 'populations')}")
        sentences.append(f"{rival} does better {' and '.join(where)}.")
    return sentences


def _named_or_counted(items: list[str], plural: str) -> str:
    return _listed(items) if len(items) <= _MAX_LISTED else f"{len(items)} {plural}"


def _listed(items: list[str]) -> str:
    return " and ".join(filter(None, [", ".join(items[:-1]), items[-1]]))
