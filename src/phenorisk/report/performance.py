"""The report's part on discrimination, calibration and net benefit."""

from collections.abc import Callable
from functools import partial
from typing import Any

import pandas as pd
from matplotlib.figure import Figure

from phenorisk import plots
from phenorisk.evaluation import OVERALL
from phenorisk.report.content import ReportContent, Section
from phenorisk.report.privacy import POPULATIONS, Published
from phenorisk.report.rounding import HIDDEN
from phenorisk.report.wording import METRIC_NAMES, group_name, named_or_counted, number

_TABLES = (
    *("metrics", "differences", "curves", "calibration", "net_benefit"),
    *("groups", "group_metrics", "group_differences"),
)
_BY_GROUP = ("auroc", "auprc", "brier", "calibration_slope", "calibration_intercept", "rmse", "r2")
_MOST_LINES, _MOST_GROUPS = 5, 30


def performance_section(content: ReportContent, published: Published) -> Section:
    tables = {name: getattr(published, name) for name in _TABLES}
    outcomes, figures = [], dict[tuple[str, str], Callable[[], Figure]]()
    for name in published.metrics["outcome"].unique():
        own = {key: table[table["outcome"] == name] if len(table) else table for key, table in tables.items()}
        drawn = _figures(own, content.models)
        figures |= {(name, caption): draw for caption, draw in drawn.items()}
        outcomes.append(_outcome(own, content.models[0]) | {"name": name, "captions": list(drawn)})
    context = {"outcomes": outcomes}
    return Section("performance", "Discrimination and calibration", tables=tables, figures=figures, context=context)


def _outcome(own: dict[str, pd.DataFrame], model: str) -> dict[str, Any]:
    overall, gaps = (own[name].query("population == @OVERALL") for name in ("metrics", "differences"))
    metrics = {name: list(rows.itertuples()) for name, rows in overall.groupby("metric", sort=False)}
    results, verdicts = (
        pd.concat([own[name].assign(grouping=POPULATIONS), own[f"group_{name}"]]).query("population != @OVERALL")
        for name in ("metrics", "differences")
    )
    results = results[(results["model"] == model) & results["metric"].isin(_BY_GROUP)]
    wins = verdicts[verdicts["better"] == "rival"]
    beaten = set(zip(wins["grouping"], wins["population"], wins["metric"], strict=True))
    groups, unshown = [], []
    for (grouping, level), rows in results.groupby(["grouping", "population"], sort=False):
        label = _label(grouping, level)
        if (rows["status"] == "").any():
            cells = [(row, (grouping, level, row.metric) in beaten) for row in rows.itertuples()]
            groups.append((label, cells))
        else:
            unshown.append(label)
    return {
        "main": "auroc" if "auroc" in metrics else "r2",
        "metrics": metrics,
        "gaps": {(row.metric, row.rival): row.better for row in gaps.itertuples()},
        "sentences": _sentences({name: rows[0] for name, rows in metrics.items()}),
        "wins": _wins(pd.concat([gaps[gaps["better"] == "rival"].assign(grouping=POPULATIONS), wins])),
        "groups": groups[:_MOST_GROUPS],
        "n_more": max(len(groups) - _MOST_GROUPS, 0),
        "unshown": unshown and named_or_counted(unshown, "groups"),
    }


def _label(grouping: str, level: str) -> str:
    return "all patients" if level == OVERALL else f"{'population' if grouping == POPULATIONS else grouping}: {level}"


def _figures(own: dict[str, pd.DataFrame], models: tuple[str, ...]) -> dict[str, Callable[[], Figure]]:
    calibration, benefit = (own[name].query("grouping == @POPULATIONS") for name in ("calibration", "net_benefit"))
    calibration = calibration[calibration["model"] == models[0]]
    calibration = calibration[calibration["population"].isin(calibration["population"].unique()[:_MOST_LINES])]
    calibration = calibration.assign(population=calibration["population"].map(group_name))

    def overall(table: pd.DataFrame) -> pd.DataFrame:
        order = pd.CategoricalDtype(list(dict.fromkeys([*models, *table["model"]])))
        table = table[table["population"] == OVERALL].astype({"model": order}).sort_values("model", kind="stable")
        return table if models[0] in set(table["model"]) else table.head(0)

    drawn: dict[str, tuple[Callable, pd.DataFrame]] = {
        "Ranking (ROC curve)": (plots.plot_roc, overall(own["curves"])),
        f"Calibration of {models[0]}": (partial(plots.plot_smooth_calibration, lines="population"), calibration),
        "Net benefit": (plots.plot_net_benefit, overall(benefit)),
    }
    return {caption: partial(plot, table) for caption, (plot, table) in drawn.items() if len(table)}


def _sentences(rows: dict[str, Any]) -> list[str]:
    """How well the model does over all patients."""
    row = rows["auroc" if "auroc" in rows else "r2"]
    if row.status == HIDDEN:
        return ["Results are hidden, because too few patients have this outcome, or too few lack it."]
    if row.status:
        return ["Performance is not estimable, because the outcome does not vary among the tested patients."]
    if row.metric == "r2":
        if row.estimate <= 0:
            return ["The model predicts it no better than its average does."]
        return [f"The model accounts for {row.estimate:.0%} of its variation."]
    sentences = [
        f"Of a patient with this outcome and one without, the model ranks the first higher {row.estimate:.0%} "
        "of the time."
    ]
    if not row.low > 0.5 and not row.high < 0.5:
        sentences.append("That could be chance.")
    level, slope = rows["observed_expected"], rows["calibration_slope"]
    if not level.status:
        verdict = "too low" if level.low > 1 else "too high" if level.high < 1 else "not clearly too high or too low"
        sentences.append(f"Its risks are {verdict}: events came to {level.estimate:,.0%} of the number predicted.")
    if slope.low > 1 or slope.high < 1:
        spread = "too close together" if slope.low > 1 else "too extreme"
        sentences.append(f"They are {spread} (calibration slope {number(slope.estimate, slope.metric)}).")
    return sentences


def _wins(wins: pd.DataFrame) -> list[str]:
    sentences = []
    for rival, rows in wins.groupby("rival", sort=False):
        places = [
            f"{_label(*key)} ({', '.join(METRIC_NAMES[metric] for metric in part['metric'])})"
            for key, part in rows.groupby(["grouping", "population"], sort=False)
        ]
        sentences.append(f"{rival} does better in {named_or_counted(places, 'groups of patients')}.")
    return sentences
