"""Scoring and validating a raw extract, with a model that was fitted on another."""

from datetime import date
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from phenorisk import InputError
from phenorisk.simulate import simulate_extract
from phenorisk.study import run_study, score_table, validate_model, write_cohort

STUDY = (Path(__file__).parents[1] / "stored" / "study.toml").read_text()


def write(tables, folder):
    folder.mkdir()
    for name, table in tables.items():
        table.to_csv(folder / f"{name}.csv", index=False)
    return folder


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    folder = tmp_path_factory.mktemp("study")
    write(simulate_extract(1500, seed=0).tables, folder / "extract")
    (folder / "study.toml").write_text(STUDY)
    run_study(folder / "study.toml", folder / "results")
    return folder / "results" / "model.phenorisk"


@pytest.fixture
def tables():
    return dict(simulate_extract(900, seed=1).tables)


def test_a_coming_operation_scores_as_it_does_in_hindsight(model, tables, tmp_path):
    whole = score_table(model, write(tables, tmp_path / "whole")).table.set_index("decision_id")
    key, (patient, *_, day) = whole.index[400], whole.iloc[400]
    own = {name: table[table["patient_id"] == patient] for name, table in tables.items() if name != "deaths"}
    early = {name: table[table["date"] < day] for name, table in own.items() if "date" in table}
    planned = own["encounters"].query("encounter_id == @key").assign(discharged=None, referred=None)
    alone = score_table(model, write(own | early | {"encounters": planned}, tmp_path / "early")).table
    assert list(alone)[:4] == ["patient_id", "risk_complication", "risk_complication_low", "risk_complication_high"]
    pd.testing.assert_frame_equal(alone.set_index("decision_id"), whole.loc[[key]], rtol=1e-5)


def test_the_cohorts_table_scores_nearly_as_its_folder_does(model, tmp_path):
    write_cohort(model.parents[1] / "study.toml", tmp_path / "cohort.csv")
    flat, raw = (score_table(model, data) for data in (tmp_path / "cohort.csv", model.parents[1] / "extract"))
    assert np.isclose(flat.table["risk_complication"], raw.table["risk_complication"], rtol=1e-5).mean() > 0.9
    assert "may pool rare codes otherwise" in flat.warnings[0]


def test_the_list_accounts_for_every_decision(model, tables, tmp_path):
    visits = tables["encounters"]
    new_code = visits["preop_visit"].idxmax()
    visits.loc[new_code, "planned_procedure"] = "robotic repair"
    result = score_table(model, write(tables, tmp_path / "new"), capacity=15)
    listed = result.table.set_index("decision_id")
    lost = visits["preop_visit"].count() - len(listed)
    assert f"Not scored, by the criterion 'Over 30': {lost} rows." in result.warnings
    chosen = listed.query("refer == 'yes'")
    assert chosen["patient_id"].nunique() == 15
    dead = listed["patient_id"].isin(tables["deaths"]["patient_id"])
    assert dead.any() and dead.equals(listed["status"] == "recorded as dead")
    assert not chosen.index.isin(visits.query("referred == 'yes'")["encounter_id"]).any()
    assert listed.index[listed["warnings"].str.contains("code is new")].tolist() == [visits["encounter_id"][new_code]]
    assert chosen["phenotypes"].str.startswith("phenotype").all() and (chosen["reasons"] != "").all()
    assert not result.drift["drifted"].any()

    recent = score_table(model, tmp_path / "new", capacity=15, since=date(2016, 6, 1)).table.set_index("decision_id")
    assert set(recent.index) == set(listed.index[listed["decision_time"] >= "2016-06-01"])
    assert recent["phenotypes"].equals(listed["phenotypes"][recent.index])
    with pytest.raises(InputError, match="one of the inputs"):
        score_table(model, tmp_path / "new", tmp_path / "new" / "labs.csv")


def test_an_extract_is_validated_up_to_the_end_of_its_records(model, tables, tmp_path):
    tables["labs"] = tables["labs"].assign(
        value=lambda labs: labs["value"] * np.where(labs["test"] == "albumin", 10, 1)
    )
    folder = write(tables, tmp_path / "new")
    whole = validate_model(model, folder, tmp_path / "whole", recalibrate=True)
    cut = validate_model(model, folder, tmp_path / "cut", ends=date(2015, 12, 31))
    assert "albumin" in whole.drift["column"][0] and whole.drift["drifted"][0]
    assert "does not repair a changed unit" in whole.summary
    assert cut.referral.totals["unknown"][0] > whole.referral.totals["unknown"][0] + 100
    assert len(score_table(tmp_path / "whole" / "recalibrated.phenorisk", folder, capacity=3).table) > 900
