"""What the figures share: colours, panels and safe labels."""

import textwrap
from collections.abc import Iterator, Sequence
from unicodedata import east_asian_width

import pandas as pd
from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.figure import Figure

FONT_SIZE = 9
GREY = "#6b7280"
# Okabe and Ito's palette, with a darker green that tritanopes can tell from the blue.
# Markers and dashes repeat the distinction for grey print.
_COLOURS = ("#0072B2", "#D55E00", "#006B4F", "#CC79A7", "#E69F00", "#56B4E9", "#000000")
_MARKERS = ("o", "s", "^", "D", "v", "P", "X", "*")


def series_style(position: int) -> dict:
    return {"color": _COLOURS[position % len(_COLOURS)], "marker": _MARKERS[position % len(_MARKERS)]}


def dashes(position: int) -> str:
    return ("-", "--", ":", "-.")[position % 4]


def label(name: object, width: int = 28, n_lines: int = 1) -> str:
    """A name as literal text of bounded size. The middle goes first, because codes often differ only at the end."""
    text = " ".join("".join(letter if letter.isprintable() else " " for letter in str(name)).split())
    # `width` is in ordinary letters. Capitals are a quarter wider, and East Asian characters nearly twice as wide.
    sizes = [1.8 if east_asian_width(letter) in "WF" else 1.25 if letter.isupper() else 1 for letter in text]
    width = max(round(width * len(sizes) / sum(sizes)), 3) if text else width
    lines = textwrap.wrap(text, width)
    if len(lines) > n_lines:
        tail = width // 2 if n_lines == 1 else width - 1
        lines = (
            [f"{text[: width - tail - 1]}…{text[-tail:]}"]
            if n_lines == 1
            else [*lines[: n_lines - 1], f"…{text[-tail:]}"]
        )
    return "\n".join(lines).replace("$", r"\$")


def panels(
    table: pd.DataFrame, by: Sequence[str], size: tuple[float, float]
) -> tuple[Figure, Iterator[tuple[Axes, pd.DataFrame]]]:
    """A figure with a panel of `size` inches for each distinct value of `by`, titled where there are several."""
    by = [name for name in by if name in table and table[name].nunique() > 1]
    parts = list(table.groupby(by, sort=False)) if by else [((), table)]
    n_columns = min(len(parts), 3)
    n_rows = -(-len(parts) // n_columns)
    figure = Figure(figsize=(size[0] * n_columns, size[1] * n_rows), layout="constrained")
    drawn = []
    for position, (key, part) in enumerate(parts, start=1):
        axes = figure.add_subplot(n_rows, n_columns, position)
        axes.spines[["top", "right"]].set_visible(False)
        axes.tick_params(labelsize=FONT_SIZE)
        if key:
            axes.set_title(label(", ".join(map(str, key)), 36, 2), fontsize=FONT_SIZE + 1)
        if part.empty:
            axes.set_axis_off()
            axes.text(0.5, 0.5, "Nothing to show", ha="center", color=GREY, transform=axes.transAxes)
        else:
            drawn.append((axes, part))
    return figure, iter(drawn)


def add_legend(figure: Figure, handles: dict[str, Artist], n_columns: int = 1) -> None:
    if handles:
        names = [label(name, 40 // n_columns, 2) for name in handles]
        figure.legend(
            list(handles.values()),
            names,
            loc="outside lower center",
            ncols=n_columns,
            frameon=False,
            fontsize=FONT_SIZE,
        )
