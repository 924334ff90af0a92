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

from benchmarks.report_speed import NOISE, make_content, make_rows
from phenorisk.evaluation import Leak, evaluate
from phenorisk.report import ReportContent, write_csv, write_report
from phenorisk.report.wording import lead_interval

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


def first_screen(folder):
    return Page(folder).text.partition("This is research software")[0]


def test_the_page_opens_with_the_answer_and_agrees_with_the_files(tmp_path):
    content = make_content(make_rows(4000, {"complication": 0.1, "death": 0.01}, codes=["a", "b"]), n_resamples=100)
    printed = "\n".join(write_report(tmp_path, content))
    page, summary = Page(tmp_path), json.loads((tmp_path / "metrics.json").read_text())
    assert summary["simulated"]
    assert summary["answer"] in first_screen(tmp_path)
    assert summary["answer"] in " ".join(printed.split())
    keys, exact = ["scenario", "strategy", "outcome", "metric"], content.referral.metrics.query("scenario != 'curve'")
    both = pd.DataFrame(summary["referral"]).merge(exact, on=keys, suffixes=("", "_exact")).query("status == ''")
    assert (both["low"] <= both["low_exact"] + 1e-3).all()
    assert (both["high"] >= both["high_exact"] - 1e-3).all()
    tolerance = both["metric"].map({"events": 5, "sensitivity": 0.1, "specificity": 0.002, "ppv": 0.015})
    assert ((both["estimate"] - both["estimate_exact"]).abs() <= tolerance).all()
    shares = both.set_index(keys)["estimate"].sort_index()["stated", :, "any outcome", "sensitivity"]
    assert re.findall(r"\d+%", summary["answer"])[:3] == ["10%", f"{shares['HIFM']:.0%}", f"{shares['Hand rule']:.0%}"]
    assert "The model does clearly better than the hand rule" in summary["answer"]
    assert "the model does clearly better than the hand rule for complication and death." in first_screen(tmp_path)
    table = pd.read_csv(tmp_path / "tables" / "metrics.csv").query("population == 'overall'")
    np.testing.assert_allclose(table["estimate"], content.evaluation.metrics["estimate"][table.index], rtol=5e-4)
    order = ["cohort", "referral", "performance", "associations", "model_factors", "map", "fit", "limits", "record"]
    assert [value[1:] for name, value in page.attributes if name == "href" and value[0] == "#"] == order
    assert all(value.startswith(("#", "data:")) for name, value in page.attributes if name.endswith(("href", "src")))
    assert not re.search(r"\b(causes?|drives?|prevented|nan|None|NA)\b", page.text)

    items = ", ".join(pd.read_csv(tmp_path / "tables" / "tripod.csv", dtype=str)["items"])
    assert set(map(int, re.findall(r"\d+", items))) == set(range(1, 28))


def test_the_first_screen_says_who_beats_the_model(tmp_path):
    rows = make_rows(3000, {"death": 0.1}, codes=["a"], noise=NOISE | {"HIFM": 30})
    rows.rule = rows.predictions["Gradient boosting"]["death"].to_numpy() > 0.3
    write_report(tmp_path, make_content(rows, n_resamples=50, coefficients=pd.DataFrame(), factors=pd.DataFrame()))
    text = first_screen(tmp_path)
    assert re.search(r"The model does clearly worse than the hand rule: about \d+ fewer", text)
    assert "“Gradient boosting” reaches more than the model does, for death" in text
    assert "“Penalised regression” predicts better than the model for death (AUROC" in text
    assert "too extreme for death" in text


@pytest.mark.parametrize(
    ("low", "high", "better", "text"),
    [(0, 15, "model", "over 0 to 15"), (-5, 0, "rival", "\N{MINUS SIGN}5 to under 0"), (0, 5, "neither", "0 to 5")],
)
def test_a_clear_leads_rounded_interval_does_not_seem_to_include_zero(low, high, better, text):
    assert lead_interval(pd.Series({"low": low, "high": high, "better": better})) == text


def test_a_list_of_a_few_patients_gets_no_count_and_no_verdict(tmp_path):
    write_report(tmp_path, make_content(make_rows(400, {"y": 0.4}, codes=["a"]), share=0.01, n_resamples=20))
    assert "gives the first the higher risk" in first_screen(tmp_path)
    assert "If the clinic sees 1% of patients, the lists' counts are too small to show." in first_screen(tmp_path)
    gaps = pd.read_csv(tmp_path / "tables" / "referral_differences.csv").query("scenario == 'stated'")
    assert gaps[["estimate", "better"]].isna().all(axis=None)


def test_no_file_changes_with_a_hidden_count_or_result(tmp_path, make_study):
    content = make_study({"y": {"a": (7, 93), "b": (60, 340)}})

    def scrambled(name, **values):
        table = getattr(content.evaluation, name).copy()
        values |= dict.fromkeys(["estimate", "low", "high"], 0.123)
        table.loc[table["population"] != "overall", list(values)] = list(values.values())
        return table

    tables = {name: scrambled(name) for name in ("metrics", "calibration", "net_benefit")}
    evaluation = replace(content.evaluation, differences=scrambled("differences", better="rival"), **tables)
    write_report(tmp_path / "one", content)
    write_report(tmp_path / "two", replace(make_study({"y": {"a": (3, 97), "b": (64, 336)}}), evaluation=evaluation))
    files = [path.relative_to(tmp_path / "one") for path in (tmp_path / "one").rglob("*.*")]
    assert len(files) == 10
    for name in files:
        assert (tmp_path / "one" / name).read_bytes() == (tmp_path / "two" / name).read_bytes(), name
    assert "the model gives the first the higher risk" in first_screen(tmp_path / "one")
    assert "Simulated" not in Page(tmp_path / "one").text


def test_names_stay_text(tmp_path):
    script, formula, maths = "</svg><script>x</script>", "=1+1", r"$\bad{$ 年齢"
    rows = make_rows(1500, {script: 0.2, formula: 0.2}, codes=[script, formula, maths])
    rows.populations = rows.populations.map({"target": formula, "other": '"><script>'})
    rows.groups = pd.DataFrame({f"{formula}{script}": rows.groups["sex"].map({"male": script, "female": formula})})
    texts = {name: {script: script} for name in ("settings", "definitions", "referral_terms")}
    texts |= {"title": script, "verdict": script, "notes": [script], "leaks": [Leak(formula, script, script)]}
    flow = pd.DataFrame({"criterion": [script, formula], "decisions": 1500, "patients": 1400})
    write_report(tmp_path, make_content(rows, n_resamples=20, flow=flow, **texts))
    page = Page(tmp_path)
    assert "script" not in page.tags
    assert {script, formula, maths} <= set(page.pieces)
    assert "These results may be too good" in first_screen(tmp_path)
    cells = {cell for path in (tmp_path / "tables").iterdir() for row in read_cells(path) for cell in row}
    assert {script, f"'{formula}"} <= cells
    assert not [cell for cell in cells if cell.startswith("=")]


def test_a_frozen_model_with_a_continuous_outcome_and_drift(tmp_path, rng):
    outcomes = pd.DataFrame({"stay": rng.normal(size=200), "never": 0.0, "unknown": np.nan})
    evaluation = evaluate(outcomes, {"Mine": outcomes.assign(stay=outcomes["stay"] / 2, never=0.1)}, n_resamples=20)
    cohort = pd.DataFrame({"outcome": outcomes.columns, "rows": [200, 200, 0], "events": [np.nan, 0, 0]})
    drift = pd.DataFrame({"column": ["age"], "what": "under 60", "before": 0.5, "now": np.nan, "drifted": True})
    cohort = cohort.assign(split="test", population="all")
    write_report(tmp_path, ReportContent("Later", cohort=cohort, evaluation=evaluation, drift=drift))
    assert "The model accounts for 75% of the variation in stay" in first_screen(tmp_path)
    assert "differ from the training data in age" in first_screen(tmp_path)
    assert "AUROC not estimable" in Page(tmp_path).text
    assert not re.search("Training rows|Referral|Fit diagnostics", Page(tmp_path).text)
    rows = json.loads((tmp_path / "metrics.json").read_text())["metrics"]
    assert {(row["estimate"], row["status"]) for row in rows if row["metric"] == "auroc"} == {(None, "not estimable")}


@pytest.mark.parametrize("n_rows", [12, 70])
def test_a_wholly_hidden_study_still_gets_a_report(tmp_path, n_rows):
    rows = make_rows(n_rows, {"y": 0.05}, codes=["a"])
    write_report(tmp_path, make_content(rows, n_resamples=5, coefficients=pd.DataFrame(), factors=pd.DataFrame()))
    assert "too few tested patients or events" in first_screen(tmp_path)
    assert len(read_cells(tmp_path / "tables" / "curves.csv")) == 1
    assert pd.read_csv(tmp_path / "tables" / "referral.csv")[["estimate", "low", "high"]].isna().all(axis=None)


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
