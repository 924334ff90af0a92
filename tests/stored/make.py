"""How the files here were made, from simulated data. They stand for users' files: add new ones, and keep these.

python tests/stored/make.py EMPTY_FOLDER
"""

import shutil
import sys
import tempfile
from pathlib import Path

import pandas as pd

from phenorisk import GFA, HIFM, HITF, FusedLogistic, load
from phenorisk.simulate import simulate_extract, simulate_hospital
from phenorisk.study import run_study, score_table, validate_model

STUDY = Path(__file__).with_name("study.toml")
VIEWS = {"heart": ["hypertension", "diabetes", "coronary_disease"], "lungs": ["copd", "smoker"]}
COLUMNS = ["age", "albumin", "procedure", *VIEWS["heart"], *VIEWS["lungs"]]


def answers(folder):
    """What each stored model says of the stored patients."""
    rows = pd.read_csv(folder / "patients.csv")
    listed = score_table(folder / "risk.phenorisk", folder / "extract", capacity=2).table
    return {
        "risk": listed.filter(regex="^(rank|refer|decision_id|priority|risk_|phenotypes)"),
        "joint": load(folder / "joint.phenorisk").predict_risk(rows),
        "hitf": load(folder / "hitf.phenorisk").transform(rows),
        "gfa": load(folder / "gfa.phenorisk").transform(rows),
        "fusion": pd.DataFrame(load(folder / "fusion.phenorisk").predict_proba(rows), columns=["no", "yes"]),
    }


def write_extract(tables, folder):
    folder.mkdir()
    for name, table in tables.items():
        table.to_csv(folder / f"{name}.csv", index=False)


def make_risk_model(folder, scratch):
    """Fitted on an extract, with its phenotypes attached, and recalibrated on another."""
    write_extract(simulate_extract(1500, seed=0).tables, scratch / "extract")
    write_extract(later := simulate_extract(900, seed=1).tables, scratch / "later")
    run_study(shutil.copy(STUDY, scratch), scratch / "results")
    validate_model(scratch / "results/model.phenorisk", scratch / "later", scratch / "checked", recalibrate=True)
    shutil.copy(scratch / "checked/recalibrated.phenorisk", folder / "risk.phenorisk")
    few = later["patients"]["patient_id"][::150]
    write_extract({name: table[table["patient_id"].isin(few)] for name, table in later.items()}, folder / "extract")


def make_other_models(folder):
    table = simulate_hospital(1500).operations
    X, y, common = table[COLUMNS], table["complication_30d"], {"random_state": 0, "n_jobs": 1}
    X[X["hypertension"] == 1].head(6).to_csv(folder / "patients.csv", index=False)
    published = {"inference": "gibbs", "direct_effects": False, "n_chains": 1, "n_warmup": 50, "n_draws": 20}
    models = {
        "joint": HIFM(n_components=2, **published, **common).fit(X, y),
        "hitf": HITF(n_components=2, views=VIEWS, **common).fit(X),
        "gfa": GFA(n_components=2, views=VIEWS | {"body": ["age", "albumin"]}, **common).fit(X),
        "fusion": FusedLogistic(exposure="age", **common).fit(X, y),
    }
    for name, model in models.items():
        model.save(folder / f"{name}.phenorisk")


if __name__ == "__main__":
    folder = Path(sys.argv[1])
    with tempfile.TemporaryDirectory() as scratch:
        make_risk_model(folder, Path(scratch))
    make_other_models(folder)
    for name, table in answers(folder).items():
        table.to_csv(folder / f"{name}.expected.csv", index=False)
