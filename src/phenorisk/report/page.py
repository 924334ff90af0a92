"""Turn the sections into one HTML page that needs no other file."""

import io
import warnings
from typing import Any

import matplotlib as mpl
import pandas as pd
from jinja2 import Environment, PackageLoader, StrictUndefined
from markupsafe import Markup
from matplotlib.figure import Figure

from phenorisk.errors import SMALL_COUNT
from phenorisk.numerics.counts import STEP
from phenorisk.report import wording
from phenorisk.report.content import ReportContent, Section
from phenorisk.report.opening import Opening

_SVG_SETTINGS: dict[Any, Any] = {
    "svg.fonttype": "none",
    "svg.hashsalt": "phenorisk",
    "font.sans-serif": ["DejaVu Sans", "Arial"],
}


def render_page(content: ReportContent, opening: Opening, sections: list[Section]) -> str:
    environment = Environment(
        loader=PackageLoader("phenorisk.report"),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters.update(
        number=wording.number,
        interval=wording.interval,
        lead_interval=wording.lead_interval,
        percent=wording.percent,
        reach=wording.reach,
        group_name=wording.group_name,
    )
    environment.tests["missing"] = pd.isna
    environment.globals.update(small_count=SMALL_COUNT, step=STEP, metric_names=wording.METRIC_NAMES)
    # The user's own Matplotlib settings must not change the report.
    with mpl.rc_context(_SVG_SETTINGS | {"text.usetex": False, "text.parse_math": True}):
        drawn = [(part, {key: _svg(draw()) for key, draw in part.figures.items()}) for part in sections]
    return environment.get_template("report.html").render(
        title=content.title, simulated=content.simulated, models=content.models, opening=opening, sections=drawn
    )


def _svg(figure: Figure) -> Markup:
    """Matplotlib escapes the text that it writes, so the result is safe to embed."""
    buffer = io.StringIO()
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing from font")  # the browser draws the text, in its own fonts
        figure.savefig(buffer, format="svg", metadata=dict.fromkeys(["Creator", "Date", "Format", "Type"]))
    text = buffer.getvalue()
    return Markup(text[text.index("<svg") :])
