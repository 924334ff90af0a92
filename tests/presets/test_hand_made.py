"""What init makes of a folder in no known layout."""

import tomllib

import pytest

from phenorisk.errors import InputError
from phenorisk.study import check_study, init_study, write_cohort


@pytest.fixture
def tables(hospital):
    """Named as a hospital might, with diagnoses that are dated only by their stay."""
    patients = hospital["patients"].merge(hospital["deaths"], how="left")
    patients.columns = ["HospNo", "DOB", "Gender", "Ethnic Group", "DateOfDeath"]
    stays = hospital["encounters"].dropna(subset="discharged").drop(columns=["planned_procedure", "referred"])
    stays.columns = ["VisitID", "HospNo", "AdmitDate", "Outcome", "DischargeDate", "PreOpDate"]
    diagnoses = hospital["diagnoses"][["encounter_id", "code"]].set_axis(["VisitID", "ICD Code"], axis=1)
    labs = hospital["labs"].drop(columns="encounter_id").set_axis(["who", "Taken", "TestName", "Result"], axis=1)
    return {"Demographics": patients, "Admissions": stays, "dx": diagnoses, "bloods": labs}


def draft_of(tmp_path, tables, date_format=None, **options):
    (tmp_path / "extract").mkdir()
    for name, table in tables.items():
        table.to_csv(tmp_path / "extract" / f"{name}.csv", index=False, date_format=date_format)
    return init_study(tmp_path / "extract", tmp_path / "study.toml", **options)


def test_roles_are_guessed_and_nothing_later_is_a_predictor(tmp_path, tables, hospital):
    study = draft_of(tmp_path, tables, "%d/%m/%Y", target="age >= 75").study
    assert (study.extract.decisions.time, study.extract.decisions.follow_up_from) == (["PreOpDate"], ["AdmitDate"])
    assert (list(study.predictors), study.audit.groups) == (["Gender"], ["Ethnic Group"])
    assert study.populations.target == "age >= 75"
    table = write_cohort(tmp_path / "study.toml").table.set_index("decision_id")
    surgeries = hospital["surgeries"].set_index("encounter_id").loc[table.index].reset_index(names="id")
    assert len(table) == len(hospital["surgeries"])
    both = surgeries.merge(hospital["diagnoses"].query("code in ('428.0', 'I50.9')"))
    failing = both["id"][(both["preop_visit"] - both["date"]).dt.days.between(1, 365)]
    assert set(table.index[table["congestive_heart_failure"] == 1]) == set(failing)
    assert table["lab: albumin"].median() == pytest.approx(4, abs=0.2)
    assert table["death_90d"].sum() > 0


def test_the_order_of_dates_is_kept_for_short_lists_to_come(tmp_path, tables):
    assert draft_of(tmp_path, tables, "%d/%m/%Y").study.extract.date_order == "day first"


def test_operations_find_their_patient_through_their_stay(tmp_path, tables):
    stays = tables["Admissions"].dropna()
    tables["Operations"] = stays[["VisitID", "AdmitDate"]].rename(columns={"AdmitDate": "Incision"})
    assert draft_of(tmp_path, tables).study.extract.decisions.file == "Operations.csv"
    table = write_cohort(tmp_path / "study.toml").table
    assert sorted(table["patient_id"]) == sorted(stays["HospNo"].astype(str))


def test_billing_codes_wait_for_discharge_and_not_for_the_end_of_surgery(tmp_path, tables):
    stays = tables["Admissions"].dropna()
    tables["Operations"] = stays[["VisitID", "HospNo"]].assign(OpStart=stays["AdmitDate"], OpEnd=stays["AdmitDate"])
    tables["Admissions"].insert(0, "TheatreEnd", tables["Admissions"]["AdmitDate"])
    diagnoses = draft_of(tmp_path, tables).study.extract.events["diagnoses"]
    assert (diagnoses.join[0].file, diagnoses.time) == ("Admissions.csv", ["stay.DischargeDate"])


def test_dated_codes_whose_stay_cannot_be_found_are_asked_about(tmp_path, tables, hospital):
    tables["dx"] = hospital["diagnoses"][["patient_id", "encounter_id", "date", "code"]]
    tables["dx"].columns = ["HospNo", "SpellNo", "Date", "ICD"]
    assert 'not_before = "FILL IN"' in draft_of(tmp_path, tables).summary


def test_further_columns_of_codes_are_named(tmp_path, tables):
    tables["dx"] = tables["dx"].rename(columns={"ICD Code": "ICD_1"}).assign(ICD_2="I10", ICD_3="E11.9")
    assert "not 'ICD_2', 'ICD_3'" in draft_of(tmp_path, tables).summary


def test_what_could_mislead_is_left_to_fill_in_and_check_repeats_it(tmp_path, tables):
    tables["dx"] = tables["dx"].rename(columns={"ICD Code": "Code"})
    tables["Demographics"] = tables["Demographics"].drop(columns="DateOfDeath")
    tables["bloods"] = tables["bloods"][tables["bloods"]["Taken"].dt.day <= 12]
    draft = draft_of(tmp_path, tables, "%d/%m/%Y")
    path = tmp_path / "study.toml"
    with pytest.raises(InputError, match="not finished") as raised:
        check_study(path)
    gaps = str(raised.value).splitlines()[1:]
    assert draft.study is None
    assert [gap.split()[2] for gap in gaps] == ["date_order", "system", "complication"]
    assert all(gap in draft.summary for gap in gaps)
    text = path.read_text()
    for answer in ("day first", "icd", "I21"):
        text = text.replace("FILL IN", answer, 1)
    path.write_text(text)
    assert write_cohort(path).table["complication"].sum() > 0


@pytest.mark.parametrize(("name", "expected"), [("clinic_date", "clinic_date"), ("listed", "FILL IN")])
def test_an_earlier_date_is_never_passed_over(tmp_path, tables, name, expected):
    tables["Admissions"] = tables["Admissions"].dropna().rename(columns={"PreOpDate": name})
    draft_of(tmp_path, tables)
    decisions = tomllib.loads((tmp_path / "study.toml").read_text())["extract"]["decisions"]
    assert (decisions["time"], decisions["follow_up_from"]) == (expected, "AdmitDate")


def test_undated_rows_are_never_taken_to_be_early(tmp_path, tables, hospital):
    tables["dx"] = hospital["diagnoses"][["patient_id", "code"]].set_axis(["HospNo", "icd"], axis=1)
    assert 'time = "FILL IN"  # when the row was recorded' in draft_of(tmp_path, tables).summary


def test_awkward_names_stay_text(tmp_path, tables):
    tables["Admissions"]['note"\n[model]\nn_jobs = 1 # \x7f'] = "x"
    tables['notes "x" # y'] = tables["dx"][["VisitID"]].assign(text="seen")
    draft = draft_of(tmp_path, tables)
    assert draft.study.model.n_jobs is None
    assert 'notes "x" # y.csv: not used' in draft.summary


def test_the_demos_own_tables_are_understood(tmp_path, hospital):
    extract = draft_of(tmp_path, {name: table for name, table in hospital.items() if name != "surgeries"}).study.extract
    assert list(extract.events) == ["diagnoses", "drugs", "labs", "procedures"]
    assert (extract.deaths.file, extract.decisions.code) == ("deaths.csv", ["planned_procedure"])
    assert extract.events["diagnoses"].version == "icd_version"
    assert len(write_cohort(tmp_path / "study.toml").table) > 300


def test_a_folder_with_no_table_is_refused(tmp_path):
    with pytest.raises(InputError, match="holds no CSV"):
        draft_of(tmp_path, {})
    assert not (tmp_path / "study.toml").exists()
