"""The report's parts on the fitted risk model: associations, factors, the map of populations, and the fit."""

from collections.abc import Callable
from functools import partial

import pandas as pd
from matplotlib.figure import Figure

from phenorisk import plots
from phenorisk.plots.parameters import top_coefficients
from phenorisk.report.content import ReportContent, Section
from phenorisk.report.population_map import SHARES

_N_COEFFICIENTS, _N_DIAGNOSTICS, _MOST_MAPS = 8, 8, 3


def association_section(content: ReportContent) -> Section | None:
    if (table := content.coefficients).empty:
        return None
    named = table.assign(predictor=content.readable(table["predictor"]))
    by_outcome = dict(iter(top_coefficients(named, _N_COEFFICIENTS).groupby("outcome", sort=False)))
    figures = {name: partial(plots.plot_coefficients, rows) for name, rows in by_outcome.items()}
    context = {
        "n_shown": min(_N_COEFFICIENTS, n_all := table["predictor"].nunique()),
        "n_all": n_all,
        "scales": pd.concat(by_outcome).groupby("scale", sort=False)["predictor"].unique().to_dict(),
    }
    title = "What each risk is associated with"
    return Section("associations", title, tables={"coefficients": table}, figures=figures, context=context)


def shared_factor_section(content: ReportContent) -> Section | None:
    factors, loadings = content.factors, content.loadings
    if factors.empty:
        return None
    users = factors[factors["active"].astype(bool)].groupby("factor", sort=False)["population"].nunique()
    figures: dict[str, Callable[[], Figure]] = {}
    if len(loadings) and len(shown := loadings[loadings["factor"].isin(users.index)]):
        shown = shown.assign(column=content.readable(shown["column"]))
        maps = dict(iter(shown.groupby("population", sort=False)))
        if shown.groupby(["factor", "column"])["estimate"].nunique().max() == 1:
            maps = {"all populations": next(iter(maps.values()))}
        figures["Weights (hollow markers are inactive)"] = partial(plots.plot_factor_weights, factors)
        for name in list(maps)[:_MOST_MAPS]:
            figures[f"Loadings: {name}"] = partial(plots.plot_loadings, maps[name], top=12)
    context = {"n_active": len(users), "n_shared": (users > 1).sum(), "n_populations": factors["population"].nunique()}
    tables = {"loadings": loadings, "factors": factors}
    return Section("model_factors", "Shared and private factors", tables=tables, figures=figures, context=context)


def map_section(content: ReportContent) -> Section | None:
    if content.map is None:
        return None
    directions = [
        [
            f"{name} ({'+' if rises else '-'})"
            for name, rises in zip(content.readable(axis.index.to_series()), axis, strict=True)
        ]
        for axis in content.map.follows
    ]
    context = {"kept": content.map.kept, "shares": SHARES, "directions": directions}
    figures = {"map": partial(plots.plot_population_map, content.map.outlines)}
    return Section("map", "Map of the populations", figures=figures, context=context)


def fit_section(content: ReportContent) -> Section | None:
    if not content.verdict:
        return None
    table, worst = content.diagnostics, []
    if len(table):
        worst = list(table.sort_values(["r_hat", "ess"], ascending=[False, True]).head(_N_DIAGNOSTICS).itertuples())
    context = {"verdict": content.verdict, "diagnostics": worst}
    return Section("fit", "Fit diagnostics", tables={"diagnostics": table}, context=context)
