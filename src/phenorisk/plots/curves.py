"""Curves of discrimination, calibration and benefit, from the tables of an `Evaluation` or a report's CSV files.

Each figure has a panel for each outcome and population in the table, and a line for each model.
"""

from collections.abc import Callable

import numpy as np
import pandas as pd
from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from phenorisk.plots.style import FONT_SIZE, GREY, add_legend, dashes, panels, series_style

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


def plot_smooth_calibration(table: pd.DataFrame, *, lines: str = "model") -> Figure:
    """`Evaluation.calibration`, with pointwise 95% bands. `lines` can be "population", for a panel a model."""

    def draw(axes: Axes, points: pd.DataFrame, style: dict) -> Artist:
        risk, rate, low, high = points[["risk", "estimate", "low", "high"]].to_numpy(float).T
        axes.fill_between(risk, low, high, color=style["color"], alpha=0.12, linewidth=0)
        style["marker"] = ""
        return axes.plot(risk, rate, **style)[0]

    def finish(axes: Axes, points: pd.DataFrame) -> None:
        limit = _upper_limit(pd.concat([points["risk"], points["estimate"]]))
        axes.plot([0, limit], [0, limit], **_GUIDE)
        axes.set(xlim=(0, limit), ylim=(0, limit))

    return _plot(table, draw, finish, "Predicted risk", "Observed rate", lines)


def plot_net_benefit(table: pd.DataFrame) -> Figure:
    """`Evaluation.net_benefit`, as far as any line is above zero."""

    def draw(axes: Axes, points: pd.DataFrame, style: dict) -> Artist:
        return axes.plot(points["threshold"].to_numpy(), points["estimate"].to_numpy(), **style)[0]

    def finish(axes: Axes, points: pd.DataFrame) -> None:
        top, useful = _upper_limit(points["estimate"]), points.loc[points["estimate"] > 0, "threshold"]
        axes.set(xlim=(0, _upper_limit(useful if len(useful) else points["threshold"])), ylim=(-0.1 * top, top))

    return _plot(table, draw, finish, "Risk that is worth a referral", "Net benefit")


def plot_capacity(table: pd.DataFrame, stated: float, *, weekly: bool = False) -> Figure:
    """One outcome's sensitivities from `ReferralComparison.metrics`, with a line at the `stated` capacity."""

    def draw(axes: Axes, points: pd.DataFrame, style: dict) -> Artist:
        return axes.plot(points["capacity"].to_numpy(), points["estimate"].to_numpy(float), **style)[0]

    def finish(axes: Axes, points: pd.DataFrame) -> None:
        axes.axvline(stated, **_GUIDE)
        axes.set(xlim=(0, 1.03 * points["capacity"].max()), ylim=(0, _upper_limit(points["estimate"].dropna())))

    across = "Slots a week" if weekly else "Share of patients referred"
    figure = _plot(table, draw, finish, across, "Share of events among those referred", "strategy", (5.2, 4.0))
    if weekly:
        figure.axes[0].xaxis.set_major_formatter("{x:g}")
    return figure


def _upper_limit(shares: pd.Series) -> float:
    return float(np.clip(1.08 * shares.to_numpy(float).max(initial=0), 1e-3, 1.02))


def _plot(
    table: pd.DataFrame,
    draw: Callable[[Axes, pd.DataFrame, dict], Artist],
    finish: Callable[[Axes, pd.DataFrame], None],
    x_label: str,
    y_label: str,
    lines: str = "model",
    size: tuple[float, float] = (3.3, 3.6),
) -> Figure:
    # A categorical column keeps each model's colour when some models have no curve.
    models = list(table[lines].cat.categories if table[lines].dtype == "category" else table[lines].unique())
    figure, drawn = panels(table, [name for name in ("outcome", "population", "model") if name != lines], size)
    handles = {}
    for axes, part in drawn:
        for model, points in part.groupby(lines, sort=False):
            position = models.index(model)
            line = {"linestyle": dashes(position), "linewidth": 1.3, "markersize": 3, "zorder": 3 - position / 99}
            handles[str(model)] = draw(axes, points, series_style(position) | line)
        finish(axes, part)
        axes.set_xlabel(x_label, fontsize=FONT_SIZE)
        axes.set_ylabel(y_label, fontsize=FONT_SIZE)
        for axis in (axes.xaxis, axes.yaxis):
            axis.set_major_locator(MaxNLocator(5, steps=[1, 2, 2.5, 5, 10]))
            axis.set_major_formatter(lambda share, _: f"{100 * share:g}%")
    add_legend(figure, handles, n_columns=2 if len(handles) > 3 and lines != "population" else 1)
    return figure
