"""Remake docs/report.png, the first screen of the demo's report. Needs chromium on the PATH.

python -m benchmarks.report_picture [REPORT]
"""

import io
import shutil
import sys
import tempfile
from pathlib import Path

from PIL import Image
from playwright.sync_api import sync_playwright

from phenorisk.study import run_demo

PICTURE = Path(__file__).parents[1] / "docs" / "report.png"
WIDTH = 960


def photograph(report):
    with sync_playwright() as playwright:
        page = playwright.chromium.launch(executable_path=shutil.which("chromium")).new_page()
        page.set_viewport_size({"width": WIDTH, "height": 1200})
        page.goto(report.resolve().as_uri())
        shot = page.screenshot(clip={"x": 0, "y": 0, "width": WIDTH, "height": page.locator("nav").bounding_box()["y"]})
    Image.open(io.BytesIO(shot)).convert("RGB").quantize(128, Image.Quantize.MAXCOVERAGE).save(PICTURE, optimize=True)


if __name__ == "__main__":
    if len(sys.argv) > 1:
        photograph(Path(sys.argv[1]))
    else:
        with tempfile.TemporaryDirectory() as folder:
            run_demo(folder)
            photograph(Path(folder, "report.html"))
