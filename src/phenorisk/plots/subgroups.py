"""Subgroups' odds ratios and the fusion path, from the tables that FusedLogistic returns."""

import numpy as np
import pandas as pd
from matplotlib.artist import Artist
from matplotlib.collections import LineCollection
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator, NullLocator

from phenorisk.plots.style import FONT_SIZE, GREY, add_legend, label, panels, series_style

_MOST_LINES = 300
_WIDEST = 100
_LONGEST_RULE = 80


def _style(name: str) -> dict:
    number = name.removeprefix("subgroup_")
    return series_style(int(number) - 1) if number.isdigit() else {"color": GREY, "marker": "D"}


def plot_forest(proposals: pd.DataFrame, overall: pd.DataFrame) -> Figure:
    """A panel for each exposure: each subgroup's odds ratio and interval, hollow if unconfirmed, over the overall."""
    table = pd.concat([proposals, overall.assign(subgroup="overall", confirmed=True)]).dropna(subset="odds_ratio")
    figure, drawn = panels(table, ["exposure"], (6.4, 1.0 + 0.62 * table["subgroup"].nunique()))
    for axes, part in drawn:
        names = []
        for position, row in enumerate(part.itertuples()):
            style = _style(row.subgroup)
            axes.hlines(position, row.low, min(row.high, 1e300), color=style["color"], linewidth=1.4)
            axes.plot(row.odds_ratio, position, markerfacecolor=None if row.confirmed else "white", **style)
            title = row.subgroup.replace("_", " ").capitalize() + ("" if row.confirmed else " (not confirmed)")
            # A rule with its middle cut out would read as another rule.
            rule = label(row.rule, 42, 3) if len(row.rule) <= _LONGEST_RULE else "(its rule is in the table)"
            names.append(title if row.subgroup == "overall" else f"{title}\n{rule}")
        ends = part[["low", "odds_ratio", "high"]].to_numpy(float).clip(1 / _WIDEST, _WIDEST)
        low, high = min(1, np.nanmin(ends)), max(1, np.nanmax(ends))
        ticks = [0.01, 0.03, 0.1, 0.3, 1, 3, 10, 30, 100] if high > 12 * low else MaxNLocator(5).tick_values(low, high)
        axes.set_xscale("log")
        axes.set_xticks([tick for tick in ticks if tick > 0], [f"{tick:.3g}" for tick in ticks if tick > 0])
        axes.xaxis.set_minor_locator(NullLocator())
        axes.set_xlim(low / (margin := max(high / low, 1.1) ** 0.05), high * margin)
        axes.axvline(1, color=GREY, linewidth=0.7, zorder=1)
        axes.set_yticks(range(len(part)), names)
        axes.tick_params(axis="y", length=0)
        axes.set_ylim(len(part) - 0.5, -0.5)
        first = part.iloc[0]
        axes.set_xlabel(f"Odds ratio: {label(first['exposure'])}, {label(first['change'], 40)}", fontsize=FONT_SIZE)
    return figure


def plot_fusion_path(path: pd.DataFrame) -> Figure:
    """A line for each unit, or for an even sample of many, in the colour of its proposed subgroup."""
    units = path["unit"].unique()
    figure, drawn = panels(path[path["unit"].isin(units[:: len(units) // _MOST_LINES + 1])], ["exposure"], (5.6, 3.6))
    handles: dict[str, Artist] = {}
    for axes, part in drawn:
        for name, members in part.groupby("proposed"):
            grid, colour = (
                members.pivot(index="strength", columns="unit", values="log_odds_ratio"),
                _style(name)["color"],
            )
            lines = [np.column_stack([grid.index, line]) for line in grid.to_numpy().T]
            axes.add_collection(LineCollection(lines, colors=colour, linewidths=0.8, alpha=0.7))
            starts = axes.plot(
                np.zeros(len(lines)), grid.iloc[0], linestyle="", markersize=3, clip_on=False, **_style(name)
            )
            handles[name.replace("_", " ").capitalize()] = starts[0]
        if (positive := part.loc[part["strength"] > 0, "strength"]).size:
            axes.set_xscale("symlog", linthresh=positive.min(), linscale=0.2)
            axes.set_xlim(0, positive.max())
            axes.xaxis.set_minor_locator(NullLocator())
            ticks = [0, *(float(f"{tick:.1g}") for tick in np.geomspace(positive.min(), positive.max() / 1.4, 4)[1:])]
            axes.set_xticks(ticks, [f"{tick:g}" for tick in ticks])
        axes.set_xlabel("Strength of the penalty", fontsize=FONT_SIZE)
        axes.set_ylabel("Log odds ratio", fontsize=FONT_SIZE)
    add_legend(figure, handles if len(handles) > 1 else {}, n_columns=3)
    return figure
