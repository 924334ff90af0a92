"""Where populations lie on a map, as outlines of their density."""

import pandas as pd
from matplotlib.artist import Artist
from matplotlib.figure import Figure

from phenorisk.plots.style import FONT_SIZE, add_legend, dashes, panels, series_style


def plot_population_map(outlines: pd.DataFrame) -> Figure:
    """`outlines` has population, outline, x and y. Nested outlines shade darker."""
    figure, drawn = panels(outlines, [], (4.8, 4.2))
    handles: dict[str, Artist] = {}
    for axes, part in drawn:
        for position, (population, lines) in enumerate(part.groupby("population", sort=False)):
            colour = series_style(position)["color"]
            for _, line in lines.groupby("outline"):
                x, y = line[["x", "y"]].to_numpy().T
                axes.fill(x, y, color=colour, alpha=0.13, linewidth=0)
                handles[str(population)] = axes.plot(x, y, color=colour, linestyle=dashes(position), linewidth=1.4)[0]
        axes.set(xticks=[], yticks=[])
        axes.set_aspect("equal", adjustable="datalim")
        axes.set_xlabel("First direction", fontsize=FONT_SIZE)
        axes.set_ylabel("Second direction", fontsize=FONT_SIZE)
    add_legend(figure, handles, n_columns=2)
    return figure
