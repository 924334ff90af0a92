"""Turn published tables into one HTML page that needs no other file."""

import io
import warnings
from typing import Any

import matplotlib as mpl
import pandas as pd
from jinja2 import Environment, PackageLoader, StrictUndefined
from markupsafe import Markup
from matplotlib.figure import Figure

from phenorisk import plots
from phenorisk.errors import SMALL_COUNT
from phenorisk.plots.parameters import top_coefficients
from phenorisk.report import wording
from phenorisk.report.content import ReportContent
from phenorisk.report.privacy import Published

_CURVES = {
    "ROC": plots.plot_roc,
    "Precision-recall": plots.plot_precision_recall,
    "Calibration": plots.plot_calibration,
}
_SVG_SETTINGS: dict[Any, Any] = {
    "svg.fonttype": "none",
    "svg.hashsalt": "phenorisk",
    "font.sans-serif": ["DejaVu Sans", "Arial"],
}
_N_DIAGNOSTICS = 8


def render_page(content: ReportContent, published: Published | None) -> str:
    """The page. Counts, metrics and curves come from `published` alone."""
    environment = Environment(
        loader=PackageLoader("phenorisk.report"),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters.update(number=wording.number, interval=wording.interval, group_name=wording.group_name)
    environment.tests["missing"] = pd.isna
    # The user's own Matplotlib settings must not change the report.
    with mpl.rc_context(_SVG_SETTINGS | {"text.usetex": False, "text.parse_math": True}):
        risk = _risk_sections(content, published) if published else {}
        sections = [(part, {key: _svg(draw()) for key, draw in part.figures.items()}) for part in content.sections]
    return environment.get_template("report.html").render(
        **risk,
        title=content.title,
        models=content.models,
        sections=sections,
        notes=content.notes,
        leaks=content.leaks,
        drift=content.drift,
        simulated=content.simulated,
        settings=content.settings,
        metric_names=wording.METRIC_NAMES,
        small_count=SMALL_COUNT,
    )


def _risk_sections(content: ReportContent, published: Published) -> dict[str, Any]:
    return {
        "headline": wording.headline(published, content.models),
        "answers": wording.answers(published, content.models[0]),
        "cohort": _cohort_rows(published.cohort),
        "outcomes": [_outcome_section(name, content, published) for name in published.metrics["outcome"].unique()],
        "factors": _factor_section(content.loadings, content.factors),
        "verdict": content.verdict,
        "diagnostics": _worst_diagnostics(content.diagnostics),
    }


def _svg(figure: Figure) -> Markup:
    """Matplotlib escapes the text that it writes, so the result is safe to embed."""
    buffer = io.StringIO()
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing from font")  # the browser draws the text, in its own fonts
        figure.savefig(buffer, format="svg", metadata=dict.fromkeys(["Creator", "Date", "Format", "Type"]))
    text = buffer.getvalue()
    return Markup(text[text.index("<svg") :])


def _cohort_rows(cohort: pd.DataFrame) -> list[tuple[str, str, dict[str, Any]]]:
    return [
        (outcome, population, {row.split: row for row in rows.itertuples()})
        for (outcome, population), rows in cohort.groupby(["outcome", "population"], sort=False)
    ]


def _outcome_section(outcome: str, content: ReportContent, published: Published) -> dict[str, Any]:
    groups = []
    for population, metrics in published.metrics.query("outcome == @outcome").groupby("population", sort=False):
        differences, curves = (
            table[(table["outcome"] == outcome) & (table["population"] == population)]
            for table in (published.differences, published.curves)
        )
        curves = curves.astype({"model": pd.CategoricalDtype(content.models)})
        groups.append(
            {
                "population": population,
                "status": metrics["status"].iloc[0] if metrics["status"].nunique() == 1 else "",
                "binary": "auroc" in set(metrics["metric"]),
                "metrics": {name: list(rows.itertuples()) for name, rows in metrics.groupby("metric", sort=False)},
                "differences": {(row.metric, row.rival): row for row in differences.itertuples()},
                "figures": {name: _svg(plot(curves)) for name, plot in _CURVES.items() if len(curves)},
            }
        )
    section: dict[str, Any] = {"name": outcome, "groups": groups, "coefficients": None}
    table = content.coefficients
    if len(table) and len(table := table[table["outcome"] == outcome]):
        shown = top_coefficients(table)
        section["coefficients"] = {
            "figure": _svg(plots.plot_coefficients(table)),
            "n_shown": shown["predictor"].nunique(),
            "n_all": table["predictor"].nunique(),
            "scales": shown.groupby("scale", sort=False)["predictor"].unique().to_dict(),
        }
    return section


def _factor_section(loadings: pd.DataFrame, factors: pd.DataFrame) -> dict[str, Any] | None:
    if factors.empty:
        return None
    active = factors.loc[factors["active"].astype(bool), "factor"].unique()
    maps = {}
    if len(loadings) and len(shown := loadings[loadings["factor"].isin(active)]):
        by_population = dict(iter(shown.groupby("population", sort=False)))
        if shown.groupby(["factor", "column"])["estimate"].nunique().max() == 1:
            by_population = {"all populations": next(iter(by_population.values()))}
        maps = {population: _svg(plots.plot_loadings(table)) for population, table in by_population.items()}
    return {
        "n_active": len(active),
        "n_all": factors["factor"].nunique(),
        "weights": _svg(plots.plot_factor_weights(factors)),
        "loadings": maps,
    }


def _worst_diagnostics(diagnostics: pd.DataFrame) -> list[Any]:
    if diagnostics.empty:
        return []
    return list(diagnostics.sort_values(["r_hat", "ess"], ascending=[False, True]).head(_N_DIAGNOSTICS).itertuples())
