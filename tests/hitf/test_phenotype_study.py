import json
import sys
import warnings

import numpy as np
import pandas as pd
import pytest

from phenorisk import HITF, InputError, InputWarning, cli, load
from phenorisk.report.phenotypes import OUTCOME_COLUMNS, phenotype_section
from phenorisk.simulate import simulate_phenotypes
from phenorisk.study import check_study, init_study, run_study, score_table
from phenorisk.study.plan import plan_study
from phenorisk.study.study_file import read_study

SECTION = """
[phenotypes]
n_components = 4
n_starts = 2
[phenotypes.tables]
diagnoses = { path = "dx.csv", id = "Patient", code = "icd", kind = "binary" }
drugs = { path = "rx.csv", id = "patient", code = "drug", count = "n" }
"""
MARKUP = "=<script>alert($1$)</script>"


@pytest.fixture
def folder(tmp_path):
    events = simulate_phenotypes(600, 24, 16, 4, seed=1).events.sample(frac=0.3, random_state=0)
    events["patient"] = events["patient"].map("P{:05}".format)
    events["icd"] = events["diagnosis"].map("{:03}".format).replace("000", MARKUP)
    events.iloc[:3, -1] = "rare-disease"
    events[["patient", "icd"]].to_csv(tmp_path / "dx.csv", index=False)
    events.groupby(["patient", "drug"]).size().rename("n").to_csv(tmp_path / "rx.csv")
    (tmp_path / "study.toml").write_text("format_version = 1" + SECTION)
    return tmp_path


@pytest.fixture
def with_outcome(folder, rng):
    lists = pd.read_csv(folder / "dx.csv", dtype=str)
    table = pd.DataFrame({"patient": lists["patient"].unique()[20:]})
    marked = table["patient"].isin(lists.loc[lists["icd"] == lists["icd"].mode()[0], "patient"])
    table = table.assign(age=rng.normal(60, 9, len(table)), died=(rng.random(len(table)) < 0.3 + 0.4 * marked) * 1)
    table.to_csv(folder / "patients.csv", index=False)
    init_study(folder / "patients.csv", folder / "study.toml", outcomes=["died"], id="patient", overwrite=True)
    edit(folder, "\n[model]\n", SECTION + "\n[model]\n")
    return folder


def edit(folder, old, new):
    text = (folder / "study.toml").read_text()
    assert old in text
    (folder / "study.toml").write_text(text.replace(old, new))


def test_the_command_line_runs_a_study_with_no_outcome(folder, monkeypatch, capsys):
    monkeypatch.setattr(sys, "argv", ["phenorisk", "run", str(folder / "study.toml"), "-o", str(folder / "out")])
    with pytest.raises(SystemExit, match="0"):
        cli.main()
    assert "The records of about" in capsys.readouterr().out
    tables = {path.stem: pd.read_csv(path, dtype={"source": str}) for path in (folder / "out/tables").iterdir()}
    assert set(tables) == {"phenotypes", "phenotype_items", "phenotype_ranks", "links"}
    assert tables["links"]["patients"].min() > 10
    assert {"001", f"'{MARKUP}"} <= set(tables["links"]["source"])
    page = (folder / "out/report.html").read_text()
    assert "associations, not indications" in page
    assert "<script" not in page and "Discrimination and calibration" not in page
    assert json.loads((folder / "out/metrics.json").read_text())["models"] == []
    for path in (folder / "out").rglob("*.*"):
        assert b"rare-disease" not in path.read_bytes() and b"P000" not in path.read_bytes()
    assert list(load(folder / "out/phenotypes.phenorisk").phenotypes()["name"]) == [
        name.removeprefix("'") for name in tables["phenotypes"]["name"]
    ]
    with pytest.raises(InputError, match="not a risk model"):
        score_table(folder / "out/phenotypes.phenorisk", folder / "dx.csv")


def test_with_an_outcome_only_training_patients_are_fitted(with_outcome):
    path = with_outcome / "study.toml"
    _, cohort, _ = plan_study(read_study(path), path)
    held_out = cohort.table["patient"].iloc[cohort.test]
    with (with_outcome / "dx.csv").open("a") as file:
        file.writelines(f"{patient},held-out-only\n" for patient in held_out)
    result = run_study(path, with_outcome / "out")
    model = result.sections["phenotypes"]
    assert model.n_rows_ == len(cohort.train)
    assert "held-out-only" not in model.weights("diagnoses").index
    assert any("20 patients whom the study's table lacks" in warning for warning in result.warnings)
    rates = pd.read_csv(with_outcome / "out/tables/phenotype_outcomes.csv").dropna(subset="patients")
    overall = rates["patients"] * rates["mean_with"] + (len(held_out) - rates["patients"]) * rates["mean_without"]
    assert len(rates)
    np.testing.assert_allclose(overall, cohort.outcomes["died"].iloc[cohort.test].sum(), atol=3)  # rounded to 5
    page = (with_outcome / "out/report.html").read_text()
    assert "Phenotypes and died" in page and "Discrimination and calibration" in page


def test_outcome_rates_come_from_the_saved_model_and_unlisted_patients_are_noted(with_outcome):
    path = with_outcome / "study.toml"
    with (with_outcome / "patients.csv").open("a") as file:
        file.writelines(f"Q{number},60,{number % 2}\n" for number in range(30))
    _, cohort, _ = plan_study(read_study(path), path)
    with (with_outcome / "rx.csv").open("a") as file:
        file.writelines(f"{cohort.table['patient'].iloc[cohort.train].min()},{drug},3000\n" for drug in (0, 5, 9))
    with warnings.catch_warnings(action="error", category=InputWarning):
        result = run_study(path, with_outcome / "out")
    assert result.sections["phenotypes"].personal_
    assert any("are not saved: phenotype_" in warning for warning in result.warnings)
    assert any("No list has a row for 30 patients" in warning for warning in result.warnings)
    rates = pd.read_csv(with_outcome / "out/tables/phenotype_outcomes.csv")
    assert list(rates["phenotype"]) == list(load(with_outcome / "out/phenotypes.phenorisk").get_feature_names_out())


def test_an_outcome_needs_ids_to_hold_patients_out(with_outcome):
    edit(with_outcome, '\nid = "patient"', "\none_row_per_patient = true")
    assert any("needs id under [data]" in error for error in check_study(with_outcome / "study.toml").errors)


def test_check_lists_every_tables_problem(folder):
    edit(folder, '"icd"', '"icd9"')
    edit(folder, "rx.csv", "gone.csv")
    edit(folder, "n_starts = 2", "n_starts = 0")
    errors = "\n".join(check_study(folder / "study.toml").errors)
    assert all(part in errors for part in ("Did you mean 'icd'", "gone.csv does not exist", "n_starts must be"))


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ('count = "n"', 'amount = "n"', "the keys here are path, id, code"),
        ("n_starts", "restarts", "the keys here are tables"),
        ("n_starts = 2", "min_patients = 3", "greater than 10"),
        ("n_starts = 2", 'links = [["drugs", "labs"]]', "two different tables"),
        ('code = "drug"', 'code = "n"', "different columns"),
        ("format_version = 1", 'format_version = 1\n[outcomes]\ndied = "binary"', r"no \[data\] section"),
    ],
)
def test_mistakes_in_the_section_are_named(folder, old, new, message):
    edit(folder, old, new)
    with pytest.raises(InputError, match=message):
        check_study(folder / "study.toml")


def test_a_result_never_replaces_a_list(folder):
    (folder / "tables").mkdir()
    content = (folder / "dx.csv").rename(folder / "tables/links.csv").read_text()
    edit(folder, "dx.csv", "tables/links.csv")
    with pytest.raises(InputError, match="one of the inputs"):
        run_study(folder / "study.toml", folder)
    assert (folder / "tables/links.csv").read_text() == content


@pytest.mark.filterwarnings("ignore::phenorisk.InputWarning")
def test_small_counts_are_hidden_with_the_rates_that_give_them_away():
    rows = np.arange(200)[:, None]
    has = pd.DataFrame((rows >= [0, 60, 120]) & (rows < [60, 120, 135]), columns=["safe", "nearly_all", "few"])
    given = pd.DataFrame((rows >= [0, 60, 127]) & (rows < [40, 115, 147]), columns=["a", "b", "c"])
    model = HITF(n_components=2, n_starts=1, random_state=0).fit({"dx": has, "rx": given})
    sums = [(50, 20, 50, 20), (50, 45, 50, 20), (50, 20, 50, 3), (9, 0, 91, 40)]
    outcomes = pd.DataFrame([("died", True, "phenotype_1", *row) for row in sums], columns=OUTCOME_COLUMNS)
    tables = phenotype_section(model, [("dx", "rx")], outcomes).tables
    links = tables["links"].set_index("source")
    assert set(model.links()["source"]) - set(links.index) == {"few"}
    assert links.loc["safe", "patients"] == 40
    assert links.loc["nearly_all", ["patients", "rate_with", "rate_without"]].isna().all()
    assert links.loc["nearly_all", "strength"] == round(model.correspondence().loc["nearly_all", "b"], 2)
    shown = tables["phenotype_outcomes"][["patients", "mean_with", "mean_without"]].notna()
    assert shown.sum(axis=1).tolist() == [3, 0, 0, 0]
