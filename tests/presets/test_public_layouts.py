"""init, check and cohort on each public layout, against the same cohort worked out in plain pandas."""

import numpy as np
import pandas as pd
import pytest

from phenorisk.errors import InputError
from phenorisk.study import check_study, init_study, run_study, write_cohort

DAY = pd.Timedelta(days=1)
HEART_FAILURE = (
    *("39891", "40201", "40211", "40291", "40401", "40403", "40411", "40413", "40491", "40493", "428"),
    *("4254", "4255", "4257", "4258", "4259", "I099", "I110", "I130", "I132", "I255", "I420", "I425", "I426", "I427"),
    *("I428", "I429", "I43", "I50", "P290"),
)


def read(path, *times):
    table = pd.read_csv(path, dtype=str).rename(columns=str.lower)
    return table.assign(**{name: pd.to_datetime(table[name]) for name in times})


def built(folder, tmp_path, layout, too_small=False):
    path = tmp_path / "study.toml"
    assert f"Layout: {layout}" in init_study(folder, path).summary
    errors = check_study(path).errors
    assert [error[:15] for error in errors] == ["Too little data"] * too_small
    return write_cohort(path).table


def pairs(decisions, events):
    """Every event beside each decision of its patient. Both have `who` and `time`; an event's becomes `then`."""
    both = decisions[["who", "time"]].reset_index(names="row").merge(events.rename(columns={"time": "then"}))
    return both.assign(days=(both["then"].dt.normalize() - both["time"].dt.normalize()).dt.days)


def looking_back(decisions, events, days=365):
    both = pairs(decisions, events)
    undated_hour = (both["then"] == both["then"].dt.normalize()) & (both["days"] == 0)
    return both[(both["then"] < both["time"]) & (both["days"] >= -days) & ~undated_hour]


def following(decisions, events, first, last):
    both = pairs(decisions, events[["who", "time"]])
    return decisions.index.isin(both["row"][both["days"].between(first, last)])


def n_distinct(decisions, found, column):
    return found.groupby("row")[column].nunique().reindex(decisions.index, fill_value=0)


def column_of(table, start):
    (name,) = (name for name in table if name.startswith(start))
    return table[name]


def assert_same(table, decisions, expected):
    """Row by row, where `decisions` has the cohort's decision_id."""
    table = table.set_index("decision_id")
    assert sorted(table.index) == sorted(decisions["id"])
    for name, values in expected.items():
        assert np.nansum(values) > 0
        np.testing.assert_array_equal(column_of(table, name)[decisions["id"]].astype(float), values, err_msg=name)


def completed_years(born, on):
    return on.dt.year - born.dt.year - (on.dt.strftime("%m%d") < born.dt.strftime("%m%d"))


def mimic_expectations(stays, diagnoses, code, drugs):
    billed = diagnoses[diagnoses[code].str.startswith(HEART_FAILURE)].merge(stays[["hadm_id", "who", "dischtime"]])
    failing = looking_back(stays, billed.rename(columns={"dischtime": "time"}))
    drugs = drugs.assign(who=drugs["subject_id"], drug=drugs["drug"].str.lower().str.split().str.join(" "))
    return {
        "death_90d": following(stays, stays.assign(time=stays["dod"]), 0, 90),
        "congestive_heart_failure": stays.index.isin(failing["row"]),
        "n_drugs": n_distinct(stays, looking_back(stays, drugs[["who", "time", "drug"]]), "drug"),
    }


@pytest.fixture(scope="module")
def mimic4(data_dir):
    folder = data_dir / "mimic4_demo" / "hosp"
    stays = read(folder / "admissions.csv.gz", "admittime", "dischtime").merge(read(folder / "patients.csv.gz", "dod"))
    stays = stays.assign(who=stays["subject_id"], time=stays["admittime"], id=stays["hadm_id"])
    drugs = read(folder / "prescriptions.csv.gz", "starttime").rename(columns={"starttime": "time"})
    expected = mimic_expectations(stays, read(folder / "diagnoses_icd.csv.gz"), "icd_code", drugs)
    years = stays["time"].dt.year - stays["anchor_year"].astype(int)
    expected["age"] = stays["anchor_age"].astype(int) + years
    expected["readmission_90d"] = following(stays, stays, 1, 90)
    return stays, expected


def test_mimic4(data_dir, tmp_path, mimic4):
    stays, expected = mimic4
    labs = read(data_dir / "mimic4_demo/hosp/labevents.csv.gz", "storetime", "charttime").query("itemid == '50912'")
    labs = labs.assign(who=labs["subject_id"], time=labs["storetime"].fillna(labs["charttime"]))
    labs = looking_back(stays, labs.dropna(subset="valuenum").astype({"valuenum": float}))
    creatinine = labs.sort_values(["then", "valuenum"]).groupby("row")["valuenum"].last().reindex(stays.index)
    table = built(data_dir / "mimic4_demo", tmp_path, "MIMIC-IV")
    assert_same(table, stays, expected | {"age": expected["age"].clip(upper=90), "lab: 50912": creatinine})


def test_meds_agrees_with_the_mimic4_tables_that_it_was_made_from(data_dir, tmp_path, mimic4):
    stays, expected = mimic4
    table = built(data_dir / "meds_mimic4_demo", tmp_path, "MEDS")
    assert len(table) == len(stays)
    for name in ("age", "death_90d", "readmission_90d", "congestive_heart_failure"):
        by_patient = pd.Series(expected[name]).groupby(stays["who"]).sum()
        assert table[name].groupby(table["patient_id"].astype(str)).sum().to_dict() == by_patient.to_dict()


def test_mimic3(data_dir, tmp_path):
    folder = data_dir / "mimic3_demo"
    patients = read(folder / "PATIENTS.csv", "dob", "dod").drop(columns="row_id")
    stays = read(folder / "ADMISSIONS.csv", "admittime", "dischtime").merge(patients)
    stays = stays.assign(who=stays["subject_id"], time=stays["admittime"], id=stays["hadm_id"])
    ages = completed_years(stays["dob"], stays["time"])
    assert ages.max() >= 299
    stays = stays[ages >= 18]
    drugs = read(folder / "PRESCRIPTIONS.csv", "startdate").rename(columns={"startdate": "time"})
    expected = mimic_expectations(stays, read(folder / "DIAGNOSES_ICD.csv"), "icd9_code", drugs)
    assert_same(built(folder, tmp_path, "MIMIC-III"), stays, expected | {"age": ages[ages >= 18].clip(upper=90)})


def test_eicu(data_dir, tmp_path):
    folder = data_dir / "eicu_demo"
    stays = read(folder / "patient.csv.gz").set_index("patientunitstayid")
    stays["age"] = stays["age"].replace("> 89", "90").astype(float)
    stays = stays[(stays["age"] >= 18) & (stays["unitdischargeoffset"].astype(int) > 1440)]

    def first_day(file, offset):
        rows = read(folder / file)
        return rows[rows[offset].astype(int).between(1440 - 365 * 1440, 1439)].set_index("patientunitstayid")

    codes = first_day("diagnosis.csv.gz", "diagnosisoffset")["icd9code"].dropna().str.split(", ").explode()
    drugs = first_day("medication.csv.gz", "drugorderoffset")["drughiclseqno"]
    history = first_day("pastHistory.csv.gz", "pasthistoryenteredoffset")["pasthistoryvalue"]
    expected = {
        "age": stays["age"],
        "death_in_hospital": stays["hospitaldischargestatus"].map({"Expired": 1, "Alive": 0}),
        "congestive_heart_failure": stays.index.isin(
            codes.index[codes.str.replace(".", "").str.startswith(HEART_FAILURE)]
        ),
        "n_drugs": drugs.groupby(level=0).nunique().reindex(stays.index, fill_value=0),
        "history: dementia": stays.index.isin(history.index[history == "dementia"]),
    }
    table = built(folder, tmp_path, "eICU")
    assert table["patient_id"].nunique() == stays["uniquepid"].nunique() < len(stays)
    assert_same(table, stays.reset_index(names="id"), expected)


def test_omop_is_built_though_too_small_to_fit(data_dir, tmp_path):
    folder = data_dir / "omop_synthea27nj"

    def events(file, time):
        return read(folder / file, time).rename(columns={"person_id": "who", time: "time"})

    visits = events("VISIT_OCCURRENCE.csv", "visit_start_date").query("visit_concept_id == '9201'")
    stays = visits.assign(id=visits["visit_occurrence_id"])
    born = events("PERSON.csv", "birth_datetime").set_index("who")["time"]
    drugs = events("DRUG_EXPOSURE.csv", "drug_exposure_start_date").query("drug_concept_id != '0'")
    expected = {
        "age": completed_years(stays["who"].map(born), stays["time"]),
        "death_90d": following(stays, events("DEATH.csv", "death_date"), 0, 90),
        "readmission_90d": following(stays, stays, 1, 90),
        "n_drugs": n_distinct(stays, looking_back(stays, drugs), "drug_concept_id"),
    }
    assert_same(built(folder, tmp_path, "OMOP", too_small=True), stays, expected)
    with pytest.raises(InputError, match="Too little data to fit: a study needs at least 30 patients"):
        run_study(tmp_path / "study.toml", tmp_path / "results")


def test_synthea_of_2018(data_dir, tmp_path):
    folder = data_dir / "synthea"
    patients = read(folder / "patients.csv", "birthdate", "deathdate").rename(columns={"id": "who"})
    conditions, drugs = (
        read(folder / file, "start", "stop").rename(columns={"patient": "who", "start": "time"})
        for file in ("conditions.csv", "medications.csv")
    )
    days = conditions[["who", "time"]].drop_duplicates().merge(patients)
    days = days[completed_years(days["birthdate"], days["time"]) >= 18]
    finished = days["time"] + 365 * DAY <= max(conditions["time"].max(), drugs["time"].max())
    died = following(days, patients.assign(time=patients["deathdate"]), 0, 365)
    active = looking_back(days, drugs, days=40_000).query("not (stop < time)")
    expected = {"death_1y": np.where(finished, died, np.nan), "n_drugs": n_distinct(days, active, "code")}
    table = built(folder, tmp_path, "Synthea")
    table["decision_id"] = table["patient_id"] + table["decision_time"].dt.strftime("%F")
    assert_same(table, days.assign(id=days["who"] + days["time"].dt.strftime("%F")), expected)
