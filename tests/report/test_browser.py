"""The page in Chromium, at its worst: twelve outcomes, every section, and long names with and without spaces."""

import io
import os
import shutil
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd
import pypdfium2
import pytest
from matplotlib.image import imread
from playwright.sync_api import sync_playwright
from scipy.spatial.distance import pdist

from benchmarks.report_speed import make_content, make_rows
from phenorisk import GFA, HITF, FusedLogistic
from phenorisk.evaluation import Leak
from phenorisk.plots.style import series_style
from phenorisk.report import write_report
from phenorisk.report.factors import factor_section
from phenorisk.report.phenotypes import OUTCOME_COLUMNS, phenotype_section
from phenorisk.report.subgroups import COMPARISON_COLUMNS, subgroup_section

FIND_FAULTS = Path(__file__).with_name("layout_faults.js").read_text()
LAPTOP, PHONE, PRINT = ("screen", 1280, 720), ("screen", 360, 740), ("print", 680, 1010)  # A4 less its margins
CODES = [
    f"{number:03} Hypertensive heart and chronic kidney disease with heart failure and stage 5 chronic kidney disease"
    if number % 2
    else f"MEDICATION//WARFARIN_SODIUM_AND_OTHER_VITAMIN_K_ANTAGONISTS//ADMINISTERED//{number:03}"
    for number in range(24)
]
OUTCOMES = [f"{CODES[number][:70]} within {number + 1}0 days" for number in range(12)]


def optional_sections(rows):
    rng, flags = np.random.default_rng(0), rows.table[CODES]
    flags = flags[flags.any(axis=1)]
    lists = {"diagnoses": flags.iloc[:, :12], "medications": flags.iloc[:, 12:]}
    phenotypes = HITF(n_components=4, random_state=0, n_jobs=1).fit(lists)
    rates = [(name, True, "phenotype_1", 400, 90, 900, 70) for name in OUTCOMES]
    numbers = pd.DataFrame(rng.normal(size=(200, 3)) @ rng.normal(size=(3, 24)), columns=CODES)
    numbers += rng.normal(size=numbers.shape)
    views = {CODES[0]: numbers.iloc[:, :12], CODES[1]: numbers.iloc[:, 12:]}
    factors = GFA(n_components=4, random_state=0, n_jobs=1).fit(views)
    held_out = factors.transform(views), rows.outcomes.head(200)
    X = numbers.sample(2000, replace=True, random_state=0).iloc[:, :2].reset_index(drop=True) + rng.random((2000, 2))
    y = rng.logistic(size=2000) < X.iloc[:, 0] * np.sign(X.iloc[:, 1])
    subgroups = FusedLogistic(exposure=CODES[0], random_state=0, n_jobs=1).fit(X, y).shareable()
    return [
        phenotype_section(phenotypes, [list(lists)], pd.DataFrame(rates, columns=OUTCOME_COLUMNS)),
        factor_section(factors, held_out, dict.fromkeys(OUTCOMES, "binary")),
        subgroup_section(subgroups, OUTCOMES[0], None, pd.DataFrame(columns=COMPARISON_COLUMNS), []),
    ]


@pytest.fixture(scope="module")
def report(tmp_path_factory):
    rows = make_rows(2500, dict(zip(OUTCOMES, np.geomspace(0.15, 0.001, 12), strict=True)), codes=CODES)
    rows = replace(rows, populations=rows.populations + CODES[0], groups=rows.groups.add_suffix(CODES[1]) + CODES[2])
    drift = pd.DataFrame({"column": CODES, "what": CODES, "before": 0.1, "now": 0.3, "size": 0.5, "drifted": True})
    content = make_content(
        rows,
        n_resamples=20,
        title=CODES[0],
        flow=pd.DataFrame({"criterion": CODES[:3], "decisions": [1_250_000, 2503, 2500], "patients": 2300}),
        referral_terms={"Hand rule": " or ".join(CODES[:3])},
        drift=drift,
        sections=optional_sections(rows),
        diagnostics=pd.DataFrame({"quantity": CODES, "r_hat": 1.004, "ess": 1812}),
        leaks=[Leak(*CODES[:3])],
        notes=CODES[:2],
        definitions=dict(zip(OUTCOMES, CODES, strict=False)),
        settings={CODES[0]: f"SHA-256 {'0123456789abcdef' * 4}"},
    )
    write_report(folder := tmp_path_factory.mktemp("report"), content)
    return folder / "report.html"


@pytest.fixture(scope="module")
def browser():
    if not (program := shutil.which("chromium")):
        (pytest.fail if os.environ.get("PHENORISK_NEEDS_CHROMIUM") else pytest.skip)("chromium is not on the PATH")
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=program)


@pytest.fixture
def visit(browser, report):
    """Opens a page with everything unfolded. Returns it, with each request that it made and each complaint."""
    with browser.new_context(offline=True) as context:

        def open_page(view, path=report):
            page, requests, complaints = context.new_page(), [], []
            page.on("request", lambda request: requests.append(request.url))
            page.on("console", lambda message: complaints.append(message.text))
            page.on("pageerror", lambda error: complaints.append(error.message))
            page.emulate_media(media=view[0])
            page.set_viewport_size({"width": view[1], "height": view[2]})
            page.goto(path.as_uri())
            if view != PRINT:  # a printed page unfolds by itself
                page.evaluate("document.querySelectorAll('details').forEach(part => part.open = true)")
            return page, requests, complaints

        yield open_page


def test_the_page_is_offline_quiet_and_legible_on_a_laptop_a_phone_and_paper(visit, report):
    for view in (LAPTOP, PHONE, PRINT):
        page, requests, complaints = visit(view)
        assert (requests, complaints) == ([report.as_uri()], [])
        assert page.evaluate(FIND_FAULTS) == [], view
    assert page.locator("svg text").count() > 500
    assert report.stat().st_size < 5e6

    sheets = [
        sheet.get_textpage().get_text_range() for sheet in pypdfium2.PdfDocument(page.pdf(prefer_css_page_size=True))
    ]
    assert len(sheets) > 10
    assert all("Simulated data" in text for text in sheets)
    assert "Only a person can fill in" in "".join(sheets)

    page = visit(LAPTOP)[0]
    picture = page.locator(".bars").bounding_box()
    assert picture["y"] + picture["height"] < LAPTOP[2]

    planted = {
        "overlap": ["h3 { margin-bottom: -1.5em }", "svg text { font-size: 30px !important }"],
        "clipped": ["td { white-space: nowrap }", ".headline { height: 1em; overflow: hidden }"],
        "tiny": [".figures svg { max-width: 90px }"],
    }
    for fault, styles in planted.items():
        for style in styles:
            tag = page.add_style_tag(content=style)
            assert any(found.startswith(fault) for found in page.evaluate(FIND_FAULTS)), style
            tag.evaluate("tag => tag.remove()")


def test_a_request_and_an_error_would_be_seen(visit, tmp_path):
    (tmp_path / "bad.html").write_text('<img src="missing.png"><script>null.x</script>')
    _, requests, complaints = visit(LAPTOP, tmp_path / "bad.html")
    assert (tmp_path / "missing.png").as_uri() in requests
    assert any("null" in complaint for complaint in complaints)


def test_colour_blind_readers_can_tell_the_series_apart(visit, tmp_path):
    colours = [series_style(position)["color"] for position in range(7)] + ["#c04000", "#608000"]
    (tmp_path / "colours.html").write_text(
        '<body style="margin: 0">' + "".join(f'<div style="height: 10px; background: {c}"></div>' for c in colours)
    )
    page = visit(PHONE, tmp_path / "colours.html")[0]
    session, red_from_green = page.context.new_cdp_session(page), []
    for kind in ("protanopia", "deuteranopia", "tritanopia"):
        session.send("Emulation.setEmulatedVisionDeficiency", {"type": kind})
        seen = 255 * imread(io.BytesIO(page.screenshot()))[5 : 10 * len(colours) : 10, 5, :3]
        assert pdist(seen[:7]).min() > 35, kind
        red_from_green += list(pdist(seen[7:]))
    assert min(red_from_green) < 35
