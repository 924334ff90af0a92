"""Factors across several views, from the tables that GFA returns."""

import numpy as np
import pandas as pd
from matplotlib.artist import Artist
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator, PercentFormatter

from phenorisk.errors import InputError
from phenorisk.plots.style import FONT_SIZE, GREY, add_legend, label, panels, series_style

_MAX_GROUPS = 8


def plot_activity(factors: pd.DataFrame, *, n_factors: int = 25) -> Figure:
    """The probability that each of the first `n_factors` factors is on in each view."""
    return _grid(factors, "activity", "Probability of being on", 1.0, n_factors)


def plot_variance_explained(factors: pd.DataFrame, *, n_factors: int = 25) -> Figure:
    """The share of each view's variance that each of the first `n_factors` factors explains."""
    return _grid(factors, "variance_explained", "Variance explained", None, n_factors)


def _grid(factors: pd.DataFrame, measure: str, title: str, top: float | None, n_factors: int) -> Figure:
    names, views = factors["factor"].unique()[:n_factors], factors["view"].unique()
    figure, drawn = panels(factors, [], (max(4.0, 1.6 + 0.32 * len(names)), 1.3 + 0.34 * len(views)))
    for axes, part in drawn:
        grid = part.pivot(index="view", columns="factor", values=measure).loc[views, names].to_numpy(float)
        limit = top or max(grid.max(), 0.01)
        mesh = axes.pcolormesh(grid, cmap="Blues", vmin=0, vmax=limit, edgecolors="white")
        for row, column in np.argwhere(grid >= 0.005):
            value, place = grid[row, column], (column + 0.5, row + 0.5)
            colour = "white" if value > 0.6 * limit else "black"
            axes.text(*place, f"{100 * value:.0f}", ha="center", va="center", fontsize=FONT_SIZE - 2, color=colour)
        axes.set_xticks(np.arange(len(names)) + 0.5, [label(name.removeprefix("factor_"), 6) for name in names])
        axes.set_yticks(np.arange(len(views)) + 0.5, [label(name, 18) for name in views])
        axes.invert_yaxis()
        axes.tick_params(length=0)
        axes.spines[:].set_visible(False)
        axes.set_xlabel("Factor", fontsize=FONT_SIZE)
        bar = figure.colorbar(mesh, ax=axes, location="top", aspect=40, fraction=0.2, pad=0.04)
        bar.locator, bar.formatter = MaxNLocator(4, steps=[1, 2, 5, 10]), PercentFormatter(1)
        bar.set_label(title, fontsize=FONT_SIZE)
        bar.ax.tick_params(labelsize=FONT_SIZE)
    return figure


def plot_top_features(features: pd.DataFrame, *, n_factors: int = 6, top: int = 10) -> Figure:
    """A panel a factor, with `top` loadings and their intervals. `features` is ranked within each factor and view."""
    views = list(features["view"].unique())
    shown = features[features["factor"].isin(features["factor"].unique()[:n_factors])]
    # Views take turns to choose, so that a wide one cannot fill the panel.
    turn = shown.groupby(["factor", "view"]).cumcount()
    shown = shown[turn.groupby(shown["factor"]).rank(method="first") <= top]
    figure, drawn = panels(shown, ["factor"], (4.6, 1.0 + 0.32 * top))
    handles: dict[str, Artist] = {}
    for axes, part in drawn:
        for position, view in enumerate(views):
            if (y := np.flatnonzero(part["view"] == view)).size:
                rows, style = part.iloc[y], series_style(position)
                axes.hlines(y, rows["low"], rows["high"], color=style["color"], linewidth=1.2)
                handles[view] = axes.plot(rows["estimate"].to_numpy(), y, linestyle="", markersize=4, **style)[0]
        axes.axvline(0, color=GREY, linewidth=0.7)
        axes.set_yticks(range(len(part)), [label(name, 32, 2) for name in part["column"]])
        axes.tick_params(axis="y", length=0)
        axes.set_ylim(top - 0.5, -0.5)
        axes.xaxis.set_major_locator(MaxNLocator(4))
        axes.set_xlabel("Loading", fontsize=FONT_SIZE)
    add_legend(figure, handles, n_columns=2)
    return figure


def plot_scores(scores: pd.DataFrame, colour: pd.Series | None = None) -> Figure:
    """A point for each row of two columns of scores. It shows patients, so it has no place in a report."""
    figure, drawn = panels(scores, [], (4.8, 4.2))
    if colour is not None and not scores.index.equals(colour.index):
        if colour.index.has_duplicates or not scores.index.isin(colour.index).any():
            raise InputError("colour must be a pandas Series with the rows' labels as its index, each once.")
        colour = colour.reindex(scores.index)
    for axes, part in drawn:
        x, y = part.to_numpy().T
        if colour is None:
            axes.scatter(x, y, s=12, linewidths=0, **series_style(0))
        elif colour.nunique() <= _MAX_GROUPS:
            codes, names = pd.factorize(colour, sort=True)
            styles = {-1: {"color": "#c4c8cf"}} | {code: series_style(code) for code in range(len(names))}
            points = {
                "unknown" if code < 0 else str(names[code]).removesuffix(".0"): axes.scatter(
                    x[codes == code], y[codes == code], s=14, linewidths=0, **styles[code]
                )
                for code in np.unique(codes)
            }
            add_legend(figure, dict(points), n_columns=3)
        elif pd.api.types.is_numeric_dtype(colour):
            axes.scatter(x, y, s=14, linewidths=0, color="#c4c8cf")
            figure.colorbar(axes.scatter(x, y, s=14, linewidths=0, c=colour.to_numpy(float, na_value=np.nan)))
        else:
            raise InputError(f"colour must hold numbers, or at most {_MAX_GROUPS} different labels.")
        if colour is not None and colour.name is not None:
            axes.set_title(label(colour.name, 44), fontsize=FONT_SIZE + 1)
        axes.set_xlabel(label(part.columns[0]), fontsize=FONT_SIZE)
        axes.set_ylabel(label(part.columns[1]), fontsize=FONT_SIZE)
    return figure
