"""ROC, precision-recall and calibration, from the table of `Evaluation.curves()` or a report's curves.csv.

Each figure has a panel for each outcome and population in the table, and a line for each model.
"""

from collections.abc import Callable

import numpy as np
import pandas as pd
from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from phenorisk.plots.style import FONT_SIZE, GREY, add_legend, panels, series_style

_DASHES = ("-", "--", ":", "-.")
_GUIDE: dict = {"color": GREY, "linewidth": 0.7, "zorder": 0}


def plot_roc(table: pd.DataFrame) -> Figure:
    """Sensitivity against the false positive rate, with pointwise 95% bands."""

    def draw(axes: Axes, points: pd.DataFrame, style: dict) -> Artist:
        columns = ["false_positive_rate", "sensitivity", "sensitivity_low", "sensitivity_high"]
        x, y, low, high = np.vstack([np.zeros(4), points[columns].to_numpy(float)]).T
        axes.fill_between(x, low, high, color=style["color"], alpha=0.14, linewidth=0)
        return axes.plot(x, y, **style)[0]

    def finish(axes: Axes, _: pd.DataFrame) -> None:
        axes.plot([0, 1], [0, 1], **_GUIDE)
        axes.set(xlim=(-0.02, 1.02), ylim=(0, 1.02))

    return _plot(table, draw, finish, "False positive rate", "Sensitivity")


def plot_precision_recall(table: pd.DataFrame) -> Figure:
    """Precision against sensitivity. The grey line is the event rate, which chance would give."""

    def draw(axes: Axes, points: pd.DataFrame, style: dict) -> Artist:
        return axes.plot(points["sensitivity"].to_numpy(), points["precision"].to_numpy(), **style)[0]

    def finish(axes: Axes, points: pd.DataFrame) -> None:
        axes.axhline(points["precision"].iloc[-1], **_GUIDE)
        axes.set(xlim=(0, 1.02), ylim=(0, _upper_limit(points["precision"])))

    return _plot(table, draw, finish, "Sensitivity (recall)", "Precision")


def plot_calibration(table: pd.DataFrame) -> Figure:
    """Each bin's event rate, with a 95% interval, against its mean predicted risk."""

    def draw(axes: Axes, points: pd.DataFrame, style: dict) -> Artist:
        risk, rate, low, high = points[["mean_risk", "event_rate", "event_rate_low", "event_rate_high"]].to_numpy().T
        axes.vlines(risk, low, high, color=style["color"], linewidth=0.8, alpha=0.45)
        return axes.plot(risk, rate, **style)[0]

    def finish(axes: Axes, points: pd.DataFrame) -> None:
        limit = _upper_limit(pd.concat([points["mean_risk"], points["event_rate_high"]]))
        axes.plot([0, limit], [0, limit], **_GUIDE)
        axes.set(xlim=(0, limit), ylim=(0, limit))

    return _plot(table, draw, finish, "Predicted risk", "Observed rate")


def _upper_limit(shares: pd.Series) -> float:
    return float(np.clip(1.08 * shares.max(), 1e-3, 1.02))


def _plot(
    table: pd.DataFrame,
    draw: Callable[[Axes, pd.DataFrame, dict], Artist],
    finish: Callable[[Axes, pd.DataFrame], None],
    x_label: str,
    y_label: str,
) -> Figure:
    # A categorical column keeps each model's colour when some models have no curve.
    models = list(table["model"].cat.categories if table["model"].dtype == "category" else table["model"].unique())
    figure, drawn = panels(table, ["outcome", "population"], (3.3, 3.6))
    handles = {}
    for axes, part in drawn:
        for model, points in part.groupby("model", sort=False):
            position = models.index(model)
            line = {"linestyle": _DASHES[position % 4], "linewidth": 1.3, "markersize": 3, "zorder": 3 - position / 99}
            handles[str(model)] = draw(axes, points, series_style(position) | line)
        finish(axes, part)
        axes.set_xlabel(x_label, fontsize=FONT_SIZE)
        axes.set_ylabel(y_label, fontsize=FONT_SIZE)
        for axis in (axes.xaxis, axes.yaxis):
            axis.set_major_locator(MaxNLocator(5, steps=[1, 2, 2.5, 5, 10]))
            axis.set_major_formatter(lambda share, _: f"{100 * share:g}%")
    add_legend(figure, handles)
    return figure
