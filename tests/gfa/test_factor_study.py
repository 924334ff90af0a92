import sys

import numpy as np
import pandas as pd
import pytest

from phenorisk import GFA, InputError, cli, load
from phenorisk.report.factors import factor_section
from phenorisk.study import check_study, init_study, run_study
from phenorisk.study.plan import plan_study
from phenorisk.study.study_file import read_study

MARKUP = "=<script>alert($1$)</script>"
FILES = """
[factors]
n_restarts = 2
[factors.views]
labs = { path = "labs.csv", id = "Patient", drop = ["taken"] }
genes = { path = "genes.csv", id = "patient" }
"""
GROUPS = """
[factors.views]
vitals = { columns = ["v0", "v1", "v2"] }
signs = { columns = ["s0", "s1", "S2"] }
"""


@pytest.fixture
def folder(tmp_path, rng):
    """One factor runs through three files. The genes' rows are shuffled, and some are absent."""
    frail, ids = rng.standard_normal((400, 1)), pd.Index([f"0{i:04}77" for i in range(400)], name="patient")

    def view(prefix, width):
        return pd.DataFrame(rng.normal(frail, 0.8, (400, width)), ids).add_prefix(prefix)

    view("lab", 5).rename(columns={"lab0": MARKUP}).assign(taken="2024-01-31").to_csv(tmp_path / "labs.csv")
    (view("gene", 8) > 0).astype(int).sample(frac=0.8, random_state=0).to_csv(tmp_path / "genes.csv")
    table = view("v", 3).join(view("s", 3)).assign(died=(rng.normal(frail[:, 0]) > 0.3) * 1)
    table.iloc[4:].to_csv(tmp_path / "patients.csv")
    (tmp_path / "study.toml").write_text("format_version = 1" + FILES)
    return tmp_path


def with_outcome(folder, section):
    init_study(folder / "patients.csv", folder / "study.toml", outcomes=["died"], id="patient", overwrite=True)
    edit(folder, "\n[model]\n", section + "\n[model]\n")


def edit(folder, old, new):
    text = (folder / "study.toml").read_text()
    assert old in text
    (folder / "study.toml").write_text(text.replace(old, new))


def test_the_command_line_runs_on_files_with_no_outcome(folder, monkeypatch, capsys):
    monkeypatch.setattr(sys, "argv", ["phenorisk", "run", str(folder / "study.toml"), "-o", str(folder / "out")])
    with pytest.raises(SystemExit, match="0"):
        cli.main()
    assert "labs, genes) show 1 factor, with 1 shared between views" in capsys.readouterr().out
    tables = {path.stem: pd.read_csv(path) for path in (folder / "out/tables").iterdir()}
    assert set(tables) == {"view_factors", "view_loadings", "view_top_features"}
    assert f"'{MARKUP}" in set(tables["view_loadings"]["column"]) and (tables["view_factors"]["recurrence"] == 1).all()
    page = (folder / "out/report.html").read_text()
    assert "What each factor holds" in page and "<script" not in page
    assert not [path for path in (folder / "out").rglob("*.*") if b"0012377" in path.read_bytes()]
    assert isinstance(load(folder / "out/factors.phenorisk"), GFA)


def test_column_groups_need_no_outcome_and_no_id(folder):
    data = 'format_version = 1\n[data]\npath = "patients.csv"\none_row_per_patient = true\n'
    (folder / "study.toml").write_text(data + GROUPS)
    model = run_study(folder / "study.toml", folder / "out").sections["factors"]
    assert model.activity_.round().to_numpy().tolist() == [[1], [1]]


@pytest.mark.parametrize("section", [GROUPS, FILES + 'vitals = { columns = ["v0", "v1"] }\n'], ids=["groups", "mixed"])
def test_with_an_outcome_only_training_patients_are_fitted(folder, section):
    with_outcome(folder, section)
    result = run_study(folder / "study.toml", folder / "out")
    cohort = plan_study(read_study(folder / "study.toml"), folder / "study.toml")[1]
    mean = result.sections["factors"].schemas_["vitals"].columns[0].mean
    assert mean == round(cohort.table["v0"].iloc[cohort.train].astype(float).mean(), 2)
    assert pd.read_csv(folder / "out/tables/view_factor_outcomes.csv")["low"].item() > 0.2
    assert "Factors and died" in (folder / "out/report.html").read_text()
    assert section == GROUPS or any("whom the study's table lacks" in warning for warning in result.warnings)


def test_column_groups_note_that_patients_repeat(folder):
    table = pd.read_csv(folder / "patients.csv")
    table.assign(patient=table.index // 2).to_csv(folder / "patients.csv", index=False)
    with_outcome(folder, GROUPS)
    assert any(
        "treats rows as independent" in note for note in run_study(folder / "study.toml", folder / "out").warnings
    )


def test_a_mistyped_value_of_a_held_out_patient_gets_a_note(folder):
    with_outcome(folder, FILES)
    cohort = plan_study(read_study(folder / "study.toml"), folder / "study.toml")[1]
    labs = pd.read_csv(folder / "labs.csv", dtype=str).set_index("patient")
    labs.loc[cohort.table["patient"].iloc[cohort.test[0]], "lab1"] = "9999"
    labs.to_csv(folder / "labs.csv")
    assert any("labs: lab1: values far beyond" in note for note in check_study(folder / "study.toml").warnings)


def test_a_study_of_noise_says_that_it_found_nothing(folder, rng):
    for name in ("labs", "genes"):
        table = pd.read_csv(folder / f"{name}.csv", dtype=str).set_index("patient")
        table.apply(lambda column: rng.permutation(column)).to_csv(folder / f"{name}.csv")
    with_outcome(folder, FILES)
    run_study(folder / "study.toml", folder / "out")
    assert "No factor stands clearly above the noise" in (folder / "out/report.html").read_text()


def test_associations_that_rest_on_a_small_count_are_hidden(rng):
    views = {name: rng.normal(np.linspace(-2, 2, 60)[:, None], 1, (60, 4)) for name in "ab"}
    model = GFA().fit(views)
    outcomes = pd.DataFrame({"rare": np.arange(60) < 10, "common": np.arange(60) < 11, "usual": np.arange(60) < 55})
    section = factor_section(model, (model.transform(views), outcomes * 1.0), dict.fromkeys(outcomes, "binary"))
    assert section.tables["view_factor_outcomes"]["correlation"].isna().tolist() == [True, False, True]


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ('id = "Patient"', 'id = "who"', "labs: in labs.csv: There is no column 'who'"),
        ('id = "Patient"', 'id = "taken"', "empty or repeated values of 'taken'"),
        ("genes.csv", "nowhere.csv", "nowhere.csv"),
        ("genes.csv", "patients.csv", "holds the outcome 'died'"),
        ('path = "genes.csv", id = "patient"', 'columns = ["patient"]', "is the patient id"),
        ('"genes.csv", id = "patient"', '"labs.csv", id = "patient"', "in another view too"),
        ('id = "Patient", drop = ["taken"]', 'id = "lab1", drop = ["patient"]', "shares no patient id"),
        ("n_restarts = 2", "n_restarts = 0", "n_restarts must be"),
        ('id = "patient"  #', "one_row_per_patient = true  #", "needs id under [data]"),
    ],
)
def test_check_names_each_mistake(folder, old, new, message):
    with_outcome(folder, FILES)
    edit(folder, old, new)
    assert message in "\n".join(check_study(folder / "study.toml").errors)


def test_a_view_needs_a_file_or_columns(folder):
    edit(folder, ', id = "patient"', "")
    with pytest.raises(InputError, match=r"factors\.views\.genes: give a file's path and id"):
        check_study(folder / "study.toml")
