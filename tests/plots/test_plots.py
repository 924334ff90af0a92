import io

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from matplotlib.figure import Figure

from phenorisk import plots
from phenorisk.evaluation import evaluate
from phenorisk.plots.style import label

pytestmark = pytest.mark.filterwarnings("error")


def grid(**levels):
    return pd.MultiIndex.from_product(levels.values(), names=levels).to_frame(index=False)


def tick_labels(axis):
    return [tick.get_text() for tick in axis.get_ticklabels()]


def assert_fits(figure):
    figure.draw_without_rendering()
    drawn, (width, height) = figure.get_tightbbox(), figure.get_size_inches()
    assert drawn.x0 >= 0 and drawn.y0 >= 0 and drawn.x1 <= width and drawn.y1 <= height


@pytest.mark.parametrize(
    ("plot", "column"),
    [
        (plots.plot_roc, "sensitivity"),
        (plots.plot_precision_recall, "precision"),
        (plots.plot_calibration, "event_rate"),
    ],
)
def test_curves_get_a_panel_a_group_and_show_the_table(rng, plot, column):
    risk = pd.DataFrame({"y": rng.random(500)})
    populations = rng.choice(["a", "b"], 500)
    table = evaluate(risk > rng.random((500, 1)), {"_$m$": risk}, populations=populations, n_resamples=20).curves()
    figure = plot(table)
    assert [axes.get_title() for axes in figure.axes] == ["overall", "a", "b"]
    expected = table.loc[table["population"] == "b", column]
    np.testing.assert_array_equal(figure.axes[2].lines[0].get_ydata()[-len(expected) :], expected)
    assert [text.get_text() for text in figure.legends[0].texts] == [r"_\$m\$"]
    assert_fits(figure)
    assert plot(table.head(0)).axes[0].texts[0].get_text() == "Nothing to show"


def test_coefficients_put_the_surest_first_among_thousands():
    names = [f"A very long name of a diagnosis, with complications, number {i}" for i in range(2000)]
    populations = [f"A population with a long name, number {i}" for i in range(6)]
    table = grid(population=populations, outcome=["y"], predictor=[*names, "noisy", "up", "down"])
    table["estimate"] = table["predictor"].map({"noisy": 3, "up": 1, "down": -2}).fillna(0.1)
    width = np.where(table["predictor"] == "noisy", 5, 0.5)
    figure = plots.plot_coefficients(table.assign(low=table["estimate"] - width, high=table["estimate"] + width))
    shown = tick_labels(figure.axes[0].yaxis)
    assert shown[:3] == ["down", "up", "noisy"]
    assert len(set(shown)) == 12
    assert figure.axes[0].lines[5].get_xdata()[:3].tolist() == [-2, 1, 3]
    assert_fits(figure)


def test_a_strong_factor_leaves_room_for_a_weak_one():
    table = grid(population=["all"], factor=["factor_1", "factor_2"], column=[f"c{i}" for i in range(50)])
    table["estimate"] = np.r_[np.linspace(3, 2, 49), 0, np.zeros(49), -0.5]
    figure = plots.plot_loadings(table, top=3)
    assert tick_labels(figure.axes[0].yaxis) == ["c0", "c1", "c49"]
    assert figure.axes[0].collections[0].get_array()[-1].tolist() == [0, -0.5]
    assert_fits(figure)
    assert plots.plot_loadings(table.head(0)).axes[0].texts[0].get_text() == "Nothing to show"


def test_factor_weights_separate_active_from_inactive():
    table = grid(population=["a"], factor=["factor_1", "factor_2"])
    figure = plots.plot_factor_weights(
        table.assign(weight=[2, 0.1], variance_explained=[0.25, 0], active=[True, False])
    )
    assert [[line.get_ydata().tolist() for line in axes.lines] for axes in figure.axes] == [[[2], [0.1]], [[25], [0]]]
    assert_fits(figure)


@given(st.text("$\\^_{}a \n\0", max_size=80), st.integers(1, 2))
def test_any_name_is_drawn_as_text_of_bounded_size(name, n_lines):
    figure = Figure()
    text = label(name, 20, n_lines)
    figure.text(0, 0, text)
    figure.savefig(io.StringIO(), format="svg")
    lines = text.replace(r"\$", "$").split("\n")
    assert len(lines) <= n_lines
    assert max(map(len, lines)) <= 20
