import csv
import json
import re
from dataclasses import replace
from html.parser import HTMLParser

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

from phenorisk.evaluation import Leak, evaluate
from phenorisk.report import write_csv, write_report

pytestmark = pytest.mark.filterwarnings("error")


class Page(HTMLParser):
    def __init__(self, folder):
        super().__init__()
        self.tags, self.attributes, self.pieces = [], [], []
        self.feed((folder / "report.html").read_text(encoding="utf-8"))
        self.text = " ".join(" ".join(self.pieces).split())

    def handle_starttag(self, tag, attributes):
        self.tags.append(tag)
        self.attributes += attributes

    def handle_data(self, data):
        self.pieces.append(data)


def read_cells(path):
    with path.open(newline="", encoding="utf-8") as file:
        return list(csv.reader(file))


def test_the_page_opens_with_the_answer_and_agrees_with_the_files(tmp_path, make_study, make_content):
    cohort, evaluation = make_study({"death": {"frail": (90, 400), "other": (300, 2500)}}, n_resamples=100)
    write_report(tmp_path, make_content(cohort, evaluation))
    page, summary = Page(tmp_path), json.loads((tmp_path / "metrics.json").read_text())
    opening = page.text.partition("Cohort")[0]
    auroc = evaluation.metrics.query("population == 'overall' and model == 'HIFM' and metric == 'auroc'").iloc[0]
    assert f"AUROC {auroc.estimate:.3f}" in opening
    assert "research software" in opening
    wins = evaluation.differences.query("better == 'rival'")
    assert len(wins) == page.text.count("better than HIFM") > 0
    assert {rival for rival in evaluation.models if f"{rival} does better" in opening} == set(wins["rival"])
    assert page.tags.count("svg") == 3 * 3 + 1 + 1 + 2
    table = pd.read_csv(tmp_path / "tables" / "metrics.csv")
    assert [row["estimate"] for row in summary["metrics"]] == table["estimate"].tolist()
    np.testing.assert_allclose(table["estimate"], evaluation.metrics["estimate"], rtol=5e-4)
    assert all(value.startswith(("#", "data:")) for name, value in page.attributes if name.endswith(("href", "src")))


def test_no_file_changes_with_a_hidden_count_or_result(tmp_path, make_study, make_content):
    cohort, evaluation = make_study({"y": {"a": (7, 93), "b": (60, 340)}})
    other_cohort = make_study({"y": {"a": (3, 97), "b": (64, 336)}})[0]

    def scrambled(table):
        table = table.copy()
        table.loc[table["population"] != "overall", ["estimate", "low", "high"]] = 0.123
        return table

    differences = scrambled(evaluation.differences)
    differences.loc[differences["population"] != "overall", "better"] = "rival"
    other = replace(evaluation, metrics=scrambled(evaluation.metrics), differences=differences)
    write_report(tmp_path / "one", make_content(cohort, evaluation))
    write_report(tmp_path / "two", make_content(other_cohort, other))
    files = [path.relative_to(tmp_path / "one") for path in (tmp_path / "one").rglob("*.*")]
    assert len(files) == 11
    for name in files:
        assert (tmp_path / "one" / name).read_bytes() == (tmp_path / "two" / name).read_bytes(), name


def test_names_stay_text(tmp_path, make_study, make_content):
    script, formula, maths = "</svg><script>x</script>", "=1+1", r"$\bad{$ 年齢"
    cohort, evaluation = make_study({script: {formula: (40, 99), '"><script>': (40, 99)}})
    changes = {"title": script, "verdict": script, "notes": [script], "settings": {script: script}}
    leaks = [Leak(formula, script, script)]
    write_report(
        tmp_path, make_content(cohort, evaluation, predictors=[script, formula, maths], leaks=leaks, **changes)
    )
    page = Page(tmp_path)
    assert "script" not in page.tags
    assert {script, formula, maths} <= set(page.pieces)
    assert "These results may be too good" in page.text
    assert not re.search(r"\b(causes?|drives?|nan|None)\b", page.text)
    cells = {cell for path in (tmp_path / "tables").iterdir() for row in read_cells(path) for cell in row}
    assert {script, f"'{formula}"} <= cells
    assert formula not in cells


def test_a_continuous_outcome_one_model_and_no_active_factor(tmp_path, rng, make_content):
    outcomes = pd.DataFrame({"stay": rng.normal(size=200), "never": 0.0, "unknown": np.nan})
    evaluation = evaluate(outcomes, {"Mine": outcomes.assign(stay=outcomes["stay"] / 2, never=0.1)}, n_resamples=20)
    cohort = pd.DataFrame({"outcome": outcomes.columns, "rows": [200, 200, 0], "events": [np.nan, 0, 0]})
    content = make_content(cohort.assign(split="test", population="all"), evaluation, n_active=0)
    write_report(tmp_path, replace(content, diagnostics=pd.DataFrame(), coefficients=pd.DataFrame()))
    text = Page(tmp_path).text
    assert "Mine accounts for 75% of its variation" in text
    assert "AUROC not estimable" in text
    assert "No factor is active" in text
    rows = json.loads((tmp_path / "metrics.json").read_text())["metrics"]
    assert {(row["estimate"], row["status"]) for row in rows if row["metric"] == "auroc"} == {(None, "not estimable")}


def test_a_wholly_hidden_study_still_gets_a_report(tmp_path, make_study, make_content):
    write_report(tmp_path, make_content(*make_study({"y": {"a": (3, 60)}})))
    assert "too few held-out patients or events to compare" in Page(tmp_path).text
    assert len(read_cells(tmp_path / "tables" / "curves.csv")) == 1


def test_csv_keeps_numbers_and_disarms_formulas(tmp_path):
    frame = pd.DataFrame({"@id": ["-1.5", "-1+1", " =A1", "042", None], "risk": [-0.5, 1, 2, 3, np.nan]})
    write_csv(frame.assign(kind=pd.Categorical(["+x"] * 5)), tmp_path / "a.csv")
    assert read_cells(tmp_path / "a.csv") == [
        ["'@id", "risk", "kind"],
        ["-1.5", "-0.5", "'+x"],
        ["'-1+1", "1.0", "'+x"],
        ["' =A1", "2.0", "'+x"],
        ["042", "3.0", "'+x"],
        ["", "", "'+x"],
    ]
    assert frame["@id"][1] == "-1+1"


@given(st.text('=+-@\t\r\n," aé', min_size=1, max_size=6))
def test_any_text_comes_back_as_one_cell_that_is_no_formula(tmp_path_factory, text):
    path = tmp_path_factory.getbasetemp() / "cell.csv"
    write_csv(pd.DataFrame({"name": [text], "n": [1]}), path)
    _, (cell, _) = read_cells(path)
    assert cell.removeprefix("'") == text
    assert not cell.lstrip().startswith(tuple("=+-@"))
