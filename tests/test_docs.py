"""The documentation's Python examples run: each page's blocks in order, in an empty folder."""

import re
from importlib import import_module
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").rglob("*.md"))]
BLOCK = re.compile(r"^```python\n(.*?)^```", re.MULTILINE | re.DOTALL)
LOCAL_LINK = re.compile(r"\]\((?!\w+:|#)([^)#\s]+\.\w+)(?:#[^)]*)?\)")


def read(page):
    return page.read_text(encoding="utf-8")


@pytest.mark.parametrize("page", [page for page in PAGES if BLOCK.search(read(page))], ids=lambda page: page.name)
def test_examples_run(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    text, namespace = read(page), {"__name__": "__main__"}
    for block in BLOCK.finditer(text):
        padding = "\n" * text.count("\n", 0, block.start(1))  # a traceback then gives the page's line number
        exec(compile(padding + block[1], str(page), "exec"), namespace)


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    assert not [link for link in LOCAL_LINK.findall(read(page)) if not (page.parent / link).exists()]


def test_the_readme_links_to_every_page():
    assert {f"docs/{page.name}" for page in PAGES[1:]} <= set(LOCAL_LINK.findall(read(PAGES[0])))


@pytest.mark.parametrize("package", ["phenorisk", "phenorisk.study", "phenorisk.evaluation"])
def test_the_api_page_has_every_public_name(package):
    assert not [name for name in import_module(package).__all__ if f"`{name}`" not in read(ROOT / "docs/api.md")]
