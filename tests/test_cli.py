"""The commands as a user types them. Each mistake gets a clear error or a stated treatment."""

import json
import re
import subprocess
import sys
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from phenorisk import cli
from phenorisk.simulate import simulate_hospital
from phenorisk.study import init_study, run_study

OUTCOME = "complication_30d"
COLUMNS = ["patient_id", "age", "diabetes", "copd", "dementia", "albumin", "procedure", "emergency", OUTCOME]
QUICK = "n_components = 3\nn_chains = 1\nn_warmup = 20\nn_draws = 20\nn_jobs = 1\n"


@dataclass
class Answer:
    status: int
    out: str
    err: str


@pytest.fixture
def phenorisk(tmp_path, monkeypatch, capsys):
    """Run a command in an empty folder. An exception that would be a traceback fails the test."""
    monkeypatch.chdir(tmp_path)

    def call(*arguments):
        monkeypatch.setattr(sys, "argv", ["phenorisk", *map(str, arguments)])
        with pytest.raises(SystemExit) as stopped:
            cli.main()
        return Answer(stopped.value.code, *capsys.readouterr())

    return call


def operations():
    table = simulate_hospital(800, seed=2).operations[COLUMNS]
    return table.assign(site=np.where(np.arange(len(table)) % 3, "north", "south")).astype(object)


@pytest.fixture
def table():
    return operations()


@pytest.fixture
def check(phenorisk):
    def call(table, *options, edit=("", "")):
        table.to_csv("data.csv", index=False)
        assert phenorisk("init", "data.csv", "--outcome", OUTCOME, *options).status == 0
        Path("study.toml").write_text(Path("study.toml").read_text().replace(*edit) + QUICK)
        return phenorisk("check", "study.toml")

    return call


def fit(folder, **roles):
    operations().to_csv(folder / "data.csv", index=False)
    study = folder / "study.toml"
    init_study(folder / "data.csv", study, outcomes=[OUTCOME], **roles)
    study.write_text(study.read_text() + QUICK)
    run_study(study, folder)
    return folder / "model.phenorisk"


@pytest.fixture(scope="module")
def target_model(tmp_path_factory):
    return fit(tmp_path_factory.mktemp("target"), id="patient_id", target="age >= 75")


@pytest.fixture(scope="module")
def site_model(tmp_path_factory):
    return fit(tmp_path_factory.mktemp("site"), population="site")


@pytest.fixture
def score(phenorisk):
    def call(model, table):
        table.to_csv("new.csv", index=False)
        answer = phenorisk("score", model, "new.csv", "-o", "scores.csv")
        return answer, pd.read_csv("scores.csv", dtype={"patient_id": str}) if answer.status == 0 else None

    return call


def test_help_loads_nothing_heavy():
    command = [sys.executable, "-X", "importtime", "-m", "phenorisk", "--help"]
    done = subprocess.run(command, capture_output=True, text=True, check=True)
    assert all(name in done.stdout for name in ("demo", "init", "check", "run", "score", "validate"))
    imported = {line.split("|")[-1].strip() for line in done.stderr.splitlines()}
    assert "typer" in imported
    assert not imported & {"numpy", "pandas", "pydantic", "duckdb", "rich.console"}


def test_init_check_run_and_score_need_no_other_step(check, phenorisk, table):
    table.loc[:2, "age"] = None
    table.loc[3:30, OUTCOME] = None
    assert check(table, "--id", "patient_id", "--target", "age >= 75").status == 0
    ran = phenorisk("run", "study.toml", "-o", "out")
    assert ran.status == 0
    assert "HIFM" in ran.out
    assert "unknown in 10 or fewer rows" in ran.err
    assert "unknown in 10 or fewer rows" in Path("out/report.html").read_text(encoding="utf-8")
    assert json.loads(Path("out/metrics.json").read_text())
    assert list(Path("out/tables").glob("*.csv"))
    assert phenorisk("score", "out/model.phenorisk", "data.csv", "-o", "scores.csv").status == 0
    scores = pd.read_csv("scores.csv", dtype={"patient_id": str})
    assert list(scores) == ["patient_id", f"risk_{OUTCOME}", f"risk_{OUTCOME}_low", f"risk_{OUTCOME}_high"]
    assert scores["patient_id"].tolist() == table["patient_id"].tolist()
    assert scores.iloc[:, 1:].stack().between(0, 1).all()


def set_cells(column, value, rows=slice(None)):
    def change(table):
        table.loc[rows, column] = value

    return change


def recode(column, codes):
    def change(table):
        table[column] = table[column].map(codes)

    return change


def remove_events_in_the_south(table):
    table.loc[table["site"] == "south", OUTCOME] = 0


ERRORS = {
    "outcome with one class": (set_cells(OUTCOME, 0), f"'{OUTCOME}' has only one class"),
    "outcome with few events": (
        set_cells(OUTCOME, 0, slice(30, None)),
        f"Too little data to fit the outcome '{OUTCOME}'",
    ),
    "outcome with several classes": (
        lambda table: table.update({OUTCOME: table["procedure"]}),
        "several classes.*Make a 0/1 column",
    ),
    "outcome coded 1/2": (recode(OUTCOME, {0: 1, 1: 2}), f"'{OUTCOME}' holds '1' and '2'.*Recode"),
    "population of three rows": (set_cells("site", "annex", slice(2)), "population 'annex'.*Merge"),
    "population missing": (set_cells("site", None, slice(2)), "'site' is missing in 10 or fewer rows.*Fill"),
    "infinity": (set_cells("albumin", "inf", 5), "'albumin' holds an infinite value"),
    "words among numbers": (set_cells("albumin", "haemolysed", 5), "'albumin'.*'haemolysed'"),
}
TREATMENTS = {
    "population with no events": (remove_events_in_the_south, "no events.*'south'"),
    "constant column": (set_cells("copd", 1), r"copd: left out \(has only one value\)"),
    "empty column": (set_cells("copd", None), r"copd: left out \(is empty\)"),
    "id not declared": (set_cells("copd", 0, 0), "patient_id: looks like an id, and its values repeat"),
    "bound in a number column": (set_cells("age", ">89", slice(40)), "age: .*'>89'.*read as the bound"),
    "predictor coded 1/2": (recode("copd", {0: 1, 1: 2}), "copd: .*2 as present"),
    "stray code in the outcome": (set_cells(OUTCOME, 9, 0), f"{OUTCOME}: modelled as a continuous outcome"),
    "gaps in the outcome": (set_cells(OUTCOME, None, slice(9)), f"{OUTCOME}: .*unknown, not zero"),
    "few events to hold out": (set_cells(OUTCOME, 0, slice(180, None)), "Too little data to evaluate"),
    "leak": (lambda table: table.insert(1, "icu_stay", table[OUTCOME]), "Possible leak: 'icu_stay'"),
}


@pytest.mark.parametrize(("change", "message"), ERRORS.values(), ids=ERRORS)
def test_unusable_data_stops_check_and_run(check, phenorisk, table, change, message):
    change(table)
    checked, ran = check(table, "--population", "site"), phenorisk("run", "study.toml", "-o", "out")
    assert (checked.status, ran.status) == (1, 1)
    assert re.search(f"Error: .*{message}", checked.err)
    assert re.search(message, ran.err)
    assert "data.csv" in checked.out and "data.csv" in ran.err
    assert not Path("out").exists()


@pytest.mark.parametrize(("change", "message"), TREATMENTS.values(), ids=TREATMENTS)
def test_a_treatment_is_stated(check, table, change, message):
    change(table)
    answer = check(table, "--population", "site", edit=("# test_share", "test_share"))
    assert answer.status == 0
    assert re.search(f"Warning: .*{message}", answer.err)


def test_a_run_goes_through_with_every_treatment_at_once(check, phenorisk, table):
    for name in ("population with no events", "bound in a number column", "predictor coded 1/2", "leak"):
        TREATMENTS[name][0](table)
    recode(OUTCOME, {0: "no", 1: "Yes"})(table)
    check(table.assign(unit="A", comment=None), "--population", "site")
    assert phenorisk("run", "study.toml", "-o", "out").status == 0
    report = Path("out/report.html").read_text(encoding="utf-8")
    for stated in (
        "events, so",
        "read as the bound",
        "2 as present",
        "icu_stay",
        "unit: left out",
        "comment: left out",
    ):
        assert stated in report


def test_an_id_moved_among_the_predictors_is_flagged(check, table):
    move = ("[predictors]\n", '[predictors]\npatient_id = "continuous"\n')
    answer = check(table, "--id", "patient_id", edit=move)
    assert answer.status == 1
    assert "both the patient id and a predictor" in answer.err
    assert "patient_id: looks like an id, but is a predictor" in answer.err


def test_check_lists_every_problem_in_one_pass(check, table):
    for name in ("population of three rows", "infinity", "outcome with few events"):
        ERRORS[name][0](table)
    table.loc[7, "age"] = "old"
    answer = check(table, "--population", "site", edit=("dementia =", "dementa ="))
    assert "Errors: 5." in answer.out
    for expected in ("'annex'", "'albumin'", f"'{OUTCOME}'", "'old'", "Did you mean 'dementia'"):
        assert expected in answer.err


@pytest.mark.parametrize(
    ("rows", "options", "edit", "message"),
    [
        (25, (), ("", ""), "Too little data to fit"),
        (800, (), ("# test_share = 0.25", "test_share = 0.01"), "Too little data to evaluate"),
        (800, ("--target", "age > 200"), ("", ""), "No row meets the target"),
        (800, ("--target", "age > 75"), ('"age > 75"', f'"{OUTCOME} = 1"'), "uses the outcome"),
        (800, (), (f'{OUTCOME} = "binary"', ""), "names no outcome"),
        (800, (), (f'{OUTCOME} = "binary"', f'{OUTCOME} = "continuous"'), 'Declare it "binary"'),
        (800, (), ("# factor_scores", 'inference = "variational"\nfactor_scores'), "Under [model] in study.toml"),
        (800, (), ("copd =", 'COPD = "binary"\ncopd ='), "no column 'COPD'"),
        (800, (), ('path = "data.csv"', 'path = "moved.csv"'), "moved.csv"),
    ],
)
def test_a_study_that_cannot_run_says_why(check, table, rows, options, edit, message):
    answer = check(table.head(rows), *options, edit=edit)
    assert answer.status == 1
    assert message in answer.err


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (("init", "absent.csv"), "absent.csv"),
        (("check", "absent.toml"), "Cannot read the study file absent.toml"),
        (("run", "data.csv"), "data.csv is not valid TOML"),
        (("score", "data.csv", "data.csv"), "data.csv is not a phenorisk model"),
        (("validate", "absent.phenorisk", "data.csv"), "Cannot read the model file absent.phenorisk"),
        (("score", "model", "data.csv", "--capacity", "3", "--codes", "dx.csv"), "NAME=FILE"),
        (("demo", "-o", "data.csv"), "Cannot write in the folder data.csv"),
    ],
)
def test_the_wrong_file_is_named(phenorisk, arguments, message):
    Path("data.csv").write_text("age,died\n70,0\n")
    answer = phenorisk(*arguments)
    assert answer.status == 1
    assert message in answer.err


def test_a_columns_name_is_printed_as_text(check, table):
    answer = check(table.assign(**{"[/red]dose\x1b[2J": 1}))
    assert r"[/red]dose\x1b[2J: left out" in answer.err


def test_rows_are_numbered_when_the_study_has_no_id(score, site_model, table):
    _, scores = score(site_model, table.head(4))
    assert scores.columns[0] == "row"
    assert scores["row"].tolist() == [1, 2, 3, 4]


def test_a_row_scores_the_same_alone_reordered_and_without_its_outcome(score, target_model, table):
    _, batch = score(target_model, table)
    row = int(np.argmax(table["age"] >= 75))
    _, alone = score(target_model, table.iloc[[row], ::-1].drop(columns=OUTCOME).rename(columns=str.upper))
    pd.testing.assert_frame_equal(alone, batch.iloc[[row]].reset_index(drop=True), rtol=1e-9)


def test_scoring_names_every_missing_column(score, target_model, table):
    answer, _ = score(target_model, table.drop(columns=["patient_id", "age", "copd"]))
    assert answer.status == 1
    assert all(name in answer.err for name in ("new.csv", "'patient_id'", "'age'", "'copd'"))
    assert answer.err.count("'age'") == 1
    assert not Path("scores.csv").exists()


def test_scoring_states_how_it_treats_a_new_category_and_an_unknown_target(score, target_model, table):
    table.loc[0, ["procedure", "age"]] = "transplant", None
    answer, scores = score(target_model, table.head(3))
    assert "Warning: procedure: new or rare categories" in answer.err
    assert "put in the population 'other'" in answer.err
    assert scores.shape == (3, 4) and scores.notna().all(axis=None)


@pytest.mark.parametrize(("column", "value"), [("site", "annex"), ("copd", "maybe"), ("albumin", "low")])
def test_scoring_refuses_a_value_that_it_cannot_place(score, site_model, table, column, value):
    table.loc[1, column] = value
    answer, _ = score(site_model, table.head(3))
    assert answer.status == 1
    assert value in answer.err and "new.csv" in answer.err


def test_scoring_never_overwrites_its_input(phenorisk, target_model, table):
    table.to_csv("new.csv", index=False)
    before = Path("new.csv").read_bytes()
    answer = phenorisk("score", target_model, "new.csv", "-o", Path("new.csv").resolve())
    assert answer.status == 1
    assert "one of the inputs" in answer.err
    assert Path("new.csv").read_bytes() == before
    assert "End the name with .csv" in phenorisk("score", target_model, "new.csv", "-o", "scores.parquet").err


def test_a_list_a_validation_and_a_recalibrated_list(phenorisk, target_model):
    simulate_hospital(600, seed=3).operations.assign(site="north").to_csv("new.csv", index=False)
    listed = phenorisk("score", target_model, "new.csv", "--capacity", 7)
    assert listed.status == 0 and "Referred: 7" in listed.out
    assert "drifted" in listed.err and "site: equal to" in listed.err
    assert phenorisk("validate", target_model, "new.csv", "--recalibrate").status == 0
    assert phenorisk("score", "validation/recalibrated.phenorisk", "new.csv", "--capacity", 7).status == 0
    assert pd.read_csv("scores.csv")["refer"].eq("yes").sum() == 7


@pytest.mark.parametrize(
    ("options", "message"),
    [
        (("--capacity", "-1"), "capacity"),
        (("--capacity", "0.1"), "--capacity"),
        (("--since", "3/4/2024"), "Write it as 2024-04-23"),
        (("--since", "2024-04-03"), "needs a date in every row"),
    ],
)
def test_a_wrong_option_is_explained(phenorisk, target_model, table, options, message):
    table.to_csv("new.csv", index=False)
    answer = phenorisk("score", target_model, "new.csv", *options)
    assert answer.status != 0 and message in answer.err
