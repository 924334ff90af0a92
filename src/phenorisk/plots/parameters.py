"""A fitted model's coefficients, loadings and factor weights, from the tables that the model returns."""

import numpy as np
import pandas as pd
from matplotlib.artist import Artist
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from phenorisk.plots.style import FONT_SIZE, GREY, add_legend, label, panels, series_style

_WIDTH = 4.8


def top_coefficients(table: pd.DataFrame, top: int = 12) -> pd.DataFrame:
    """Each outcome's rows for the `top` predictors whose interval lies farthest from zero in any population."""
    ranked = table.assign(sure=np.maximum(table["low"], -table["high"]).clip(lower=0), size=table["estimate"].abs())
    ranked = ranked.sort_values(["sure", "size"], ascending=False)[["outcome", "predictor"]].drop_duplicates()
    chosen = ranked.groupby("outcome").head(top)
    return table[["outcome"]].drop_duplicates().merge(chosen).merge(table)


def plot_coefficients(table: pd.DataFrame, *, top: int = 12) -> Figure:
    """Estimates and intervals of `top_coefficients`, with a panel an outcome and a marker a population."""
    populations = list(table["population"].unique())
    n_shown = min(top, table["predictor"].nunique())
    height = 0.7 + n_shown * max(0.32, 0.09 * len(populations)) + _legend_height(populations)
    figure, drawn = panels(top_coefficients(table, top), ["outcome"], (_WIDTH, height))
    handles: dict[str, Artist] = {}
    for axes, part in drawn:
        predictors = pd.Index(part["predictor"].unique())
        for position, population in enumerate(populations):
            rows, style = part[part["population"] == population], series_style(position)
            y = predictors.get_indexer(rows["predictor"]) + _dodge(position, len(populations), 0.7)
            axes.hlines(y, rows["low"], rows["high"], color=style["color"], linewidth=1.2)
            handles[population] = axes.plot(rows["estimate"].to_numpy(), y, linestyle="", markersize=4, **style)[0]
        for row in range(0, len(predictors), 2):
            axes.axhspan(row - 0.5, row + 0.5, color="#f3f4f6", linewidth=0, zorder=0)
        axes.axvline(0, color=GREY, linewidth=0.7, zorder=1)
        axes.set_yticks(range(len(predictors)), [label(name, 26, 2) for name in predictors])
        axes.tick_params(axis="y", length=0)
        axes.set_ylim(len(predictors) - 0.5, -0.5)
        axes.xaxis.set_major_locator(MaxNLocator(4))
        axes.set_xlabel("Coefficient", fontsize=FONT_SIZE)
    add_legend(figure, handles if len(populations) > 1 else {}, n_columns=2)
    return figure


def plot_loadings(table: pd.DataFrame, *, n_factors: int = 10, top: int = 20) -> Figure:
    """A heat map a population: the first `n_factors` factors, and the `top` columns that load most on them."""
    factors = table["factor"].unique()[:n_factors]
    shown = table[table["factor"].isin(factors)]
    ranked = shown.assign(size=shown["estimate"].abs()).sort_values("size", ascending=False, kind="stable")
    ranked = ranked.drop_duplicates("column")
    # Factors take turns to choose, so that one strong factor cannot fill the map.
    turn = ranked.groupby("factor").cumcount().to_numpy()
    chosen = ranked.iloc[np.sort(turn.argsort(kind="stable")[:top])]
    columns = chosen["column"].iloc[pd.Index(factors).get_indexer(chosen["factor"]).argsort(kind="stable")]
    figure, drawn = panels(shown, ["population"], (_WIDTH, 1.3 + 0.33 * len(columns)))
    for axes, part in drawn:
        grid = part.pivot(index="column", columns="factor", values="estimate").reindex(index=columns, columns=factors)
        limit = ranked["size"].max() or 1.0
        mesh = axes.pcolormesh(grid.to_numpy(float), cmap="RdBu_r", vmin=-limit, vmax=limit, edgecolors="white")
        axes.set_xticks(np.arange(len(factors)) + 0.5, [_factor_label(name) for name in factors])
        axes.set_yticks(np.arange(len(columns)) + 0.5, [label(name, 26, 2) for name in columns])
        axes.invert_yaxis()
        axes.tick_params(length=0)
        axes.spines[:].set_visible(False)
        axes.set_xlabel("Factor", fontsize=FONT_SIZE)
        bar = figure.colorbar(mesh, ax=axes, location="top", aspect=25, fraction=0.2, pad=0.02, ticks=MaxNLocator(4))
        bar.set_label("Loading", fontsize=FONT_SIZE)
        bar.ax.tick_params(labelsize=FONT_SIZE)
    return figure


def plot_factor_weights(table: pd.DataFrame, *, n_factors: int = 12) -> Figure:
    """The weight and the variance explained of the first `n_factors` factors. Inactive factors have hollow markers."""
    factors = pd.Index(table["factor"].unique()[:n_factors])
    shown = table[table["factor"].isin(factors)]
    populations = list(shown["population"].unique())
    measures = {"Weight": shown["weight"], "Variance explained (%)": 100 * shown["variance_explained"]}
    figure = Figure(figsize=(_WIDTH, 3.8 + _legend_height(populations)), layout="constrained")
    handles: dict[str, Artist] = {}
    for axes, (name, values) in zip(figure.subplots(2, sharex=True), measures.items(), strict=True):
        for position, population in enumerate(populations):
            rows, style = (shown["population"] == population).to_numpy(), series_style(position)
            x = factors.get_indexer(shown["factor"][rows]) + _dodge(position, len(populations), 0.6)
            y, active = values.to_numpy(float)[rows], shown["active"].to_numpy(bool)[rows]
            axes.vlines(x, 0, y, color=style["color"], linewidth=1)
            handles[population] = axes.plot(x[active], y[active], linestyle="", markersize=4.5, **style)[0]
            axes.plot(x[~active], y[~active], linestyle="", markersize=4.5, markerfacecolor="white", **style)
        axes.set_xticks(range(len(factors)), [_factor_label(factor) for factor in factors])
        axes.set_ylabel(name, fontsize=FONT_SIZE)
        axes.tick_params(labelsize=FONT_SIZE)
        axes.spines[["top", "right"]].set_visible(False)
    axes.set_xlabel("Factor", fontsize=FONT_SIZE)
    add_legend(figure, handles if len(populations) > 1 else {}, n_columns=2)
    return figure


def _factor_label(name: str) -> str:
    return label(name.removeprefix("factor_"), 6)


def _dodge(position: int, n_series: int, span: float) -> float:
    return span * ((position + 0.5) / n_series - 0.5)


def _legend_height(populations: list[str]) -> float:
    return 0.3 * -(-len(populations) // 2) if len(populations) > 1 else 0.0
