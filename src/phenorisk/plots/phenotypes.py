"""Phenotypes and links, from the tables that HITF returns."""

import numpy as np
import pandas as pd
from matplotlib.artist import Artist
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator, PercentFormatter

from phenorisk.plots.style import FONT_SIZE, add_legend, label, panels, series_style

_LEAST_WEIGHT = 0.01


def plot_phenotypes(phenotypes: pd.DataFrame, items: pd.DataFrame) -> Figure:
    """A panel for each row of `phenotypes`, with a bar for each of its `items` that has a weight of 1% or more."""
    views = list(items["view"].unique())
    shown = phenotypes.merge(items[(items["weight"] >= _LEAST_WEIGHT) | (items["rank"] == 1)], on="phenotype")
    n_bars = int(shown["phenotype"].value_counts().to_numpy().max(initial=1))
    figure, drawn = panels(shown, ["phenotype"], (4.6, 1.0 + 0.32 * n_bars))
    handles: dict[str, Artist] = {}
    for axes, part in drawn:
        for position, view in enumerate(views):
            if (rows := np.flatnonzero(part["view"] == view)).size:
                bars = axes.barh(rows, part["weight"].iloc[rows], color=series_style(position)["color"], height=0.7)
                handles[view] = bars[0]
        first = part.iloc[0]
        facts = {"{:.0%} of patients": first["prevalence"], "stability {:.2f}": first["stability"]}
        details = ", ".join(text.format(value) for text, value in facts.items() if pd.notna(value))
        axes.set_title("")
        axes.set_title(
            f"{label(first['phenotype'])}\n{details}" if len(phenotypes) > 1 else details,
            fontsize=FONT_SIZE,
            loc="right",
        )
        axes.set_yticks(range(len(part)), [label(item, 32, 2) for item in part["item"]])
        axes.tick_params(axis="y", length=0)
        axes.set_ylim(n_bars - 0.5, -0.5)
        axes.xaxis.set_major_locator(MaxNLocator(3))
        axes.xaxis.set_major_formatter(PercentFormatter(1, decimals=0))
    add_legend(figure, handles, n_columns=2)
    return figure


def plot_links(links: pd.DataFrame, *, top: int = 20) -> Figure:
    """A heat map of the `top` sources with the strongest links, and of their leading targets."""
    ranked = links.sort_values("strength", ascending=False, kind="stable")
    sources = ranked["source"].unique()[:top]
    shown = ranked[ranked["source"].isin(sources)]
    # Every source gets its best target before any gets a second.
    chosen = shown.iloc[shown.groupby("source").cumcount().argsort(kind="stable")].drop_duplicates("target")
    chosen = chosen.head(top + top // 2)
    targets = chosen["target"].iloc[pd.Index(sources).get_indexer(chosen["source"]).argsort(kind="stable")]
    figure, drawn = panels(shown, [], (3.2 + 0.24 * len(targets), 2.2 + 0.22 * len(sources)))
    for axes, part in drawn:
        grid = part.pivot(index="source", columns="target", values="strength").reindex(index=sources, columns=targets)
        mesh = axes.pcolormesh(grid.fillna(0).to_numpy(float), cmap="Blues", vmin=0, edgecolors="white", linewidth=0.5)
        axes.set_xticks(np.arange(len(targets)) + 0.5, [label(name, 24) for name in targets], rotation=90)
        axes.set_yticks(np.arange(len(sources)) + 0.5, [label(name) for name in sources])
        axes.invert_yaxis()
        axes.tick_params(length=0)
        axes.spines[:].set_visible(False)
        bar = figure.colorbar(mesh, ax=axes, aspect=30, pad=0.02, ticks=MaxNLocator(4))
        bar.set_label("Strength of association", fontsize=FONT_SIZE)
        bar.ax.tick_params(labelsize=FONT_SIZE)
    return figure
