import numpy as np
import pandas as pd
import pytest

from phenorisk.errors import InputError
from phenorisk.simulate import simulate_extract
from phenorisk.simulate.extract import ICD10_FROM, LAST_DAY
from phenorisk.simulate.extract_truth import COMPLICATIONS


@pytest.fixture(scope="module")
def extract():
    return simulate_extract(8000, seed=3)


@pytest.fixture(scope="module")
def surgeries(extract):
    return extract.tables["encounters"].query("type == 'surgery'").set_index("encounter_id").loc[extract.outcomes.index]


def test_the_tables_record_the_true_outcomes(extract, surgeries):
    followed = surgeries[surgeries["admitted"] < LAST_DAY - np.timedelta64(90, "D")].reset_index()
    truth = extract.outcomes.loc[followed["encounter_id"]]
    pairs = followed.merge(extract.tables["diagnoses"].drop(columns="encounter_id"), on="patient_id")
    pairs = pairs[(pairs["date"] - pairs["admitted"]).dt.days.between(1, 30)]
    for name, codes in COMPLICATIONS.items():
        assert set(pairs["encounter_id"][pairs["code"].isin(codes)]) == set(truth.index[truth[name]])
    deaths = followed.merge(extract.tables["deaths"])
    died = deaths["encounter_id"][(deaths["death_date"] - deaths["admitted"]).dt.days <= 90]
    assert set(died) == set(truth.index[truth["death"]])


def test_outcomes_follow_the_true_risks_but_for_the_clinics_patients(extract, surgeries):
    referred = surgeries["referred"] == "yes"
    risks, events = extract.true_risks, extract.outcomes
    errors = (events - risks)[~referred].sum() / np.sqrt((risks * (1 - risks))[~referred].sum())
    assert errors.abs().max() < 3.5
    assert events[referred].sum().sum() < 0.65 * risks[referred].sum().sum()


def test_the_records_are_consistent(extract, surgeries):
    diagnoses = extract.tables["diagnoses"]
    assert ((diagnoses["icd_version"] == 10) == (diagnoses["date"] >= ICD10_FROM)).all()
    assert (surgeries["preop_visit"] < surgeries["admitted"]).all()
    assert surgeries["patient_id"].duplicated().any()
    assert extract.tables["deaths"]["patient_id"].is_unique
    for name in ("diagnoses", "procedures", "drugs", "labs"):
        events = extract.tables[name].merge(extract.tables["deaths"], how="left")
        assert not (events["date"] > events["death_date"]).any()
        assert events["date"].max() <= LAST_DAY
        assert events["encounter_id"].isin(extract.tables["encounters"]["encounter_id"]).all()


def test_the_seed_fixes_the_extract():
    first, again, other = (simulate_extract(50, seed=seed).tables["labs"] for seed in (0, 0, 1))
    pd.testing.assert_frame_equal(first, again)
    assert not first.equals(other)
    with pytest.raises(InputError, match="at least 1"):
        simulate_extract(0)
