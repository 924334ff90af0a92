"""The presets on other copies of their layouts, written from each publisher's list of columns."""

import tomllib

import duckdb
import pandas as pd
import pytest

from phenorisk.cohort.presets import PRESETS, preset_text
from phenorisk.errors import InputError
from phenorisk.study import check_study, init_study, write_cohort
from phenorisk.study.study_file import Study


def save(table, path):
    path.parent.mkdir(parents=True, exist_ok=True)
    if path.suffix == ".parquet":
        duckdb.from_df(table).write_parquet(str(path))
    else:
        table.to_csv(path, index=False, sep="\t" if ".tsv" in path.name else ",")


def cohort_of(tmp_path, tables, name="{}.csv".format):
    for key, table in tables.items():
        save(table, tmp_path / "extract" / name(key))
    draft = init_study(tmp_path / "extract", tmp_path / "study.toml", overwrite=True)
    return draft, write_cohort(tmp_path / "study.toml").table if draft.study else None


def numbered(ids):
    return ids.str[1:].astype(int)


def pick(table, **columns):
    picked = pd.DataFrame({name: table[old] if isinstance(old, str) else old for name, old in columns.items()})
    return picked.reset_index(drop=True)


@pytest.fixture(scope="module")
def omop(hospital):
    """Only the columns that CDM 5.3 and 5.4 both require, and the conditions' source values."""
    patients, visits, diagnoses, drugs = (hospital[name] for name in ("patients", "encounters", "diagnoses", "drugs"))
    visits, deaths = visits.dropna(subset="discharged"), hospital["deaths"]
    return {
        "person": pick(
            patients,
            person_id=numbered(patients["patient_id"]),
            gender_concept_id=patients["sex"].map({"male": 8507, "female": 8532}),
            year_of_birth=patients["birth_date"].dt.year,
            race_concept_id=0,
            ethnicity_concept_id=0,
        ),
        "visit_occurrence": pick(
            visits,
            visit_occurrence_id=numbered(visits["encounter_id"]),
            person_id=numbered(visits["patient_id"]),
            visit_concept_id=visits["type"].map({"surgery": 9201, "outpatient": 9202}),
            visit_start_date="admitted",
            visit_end_date="discharged",
        ),
        "condition_occurrence": pick(
            diagnoses,
            person_id=numbered(diagnoses["patient_id"]),
            condition_concept_id=pd.factorize(diagnoses["code"])[0] + 1000,
            # As many converters do, a stay's codes are dated by its start.
            condition_start_date=diagnoses["encounter_id"].map(visits.set_index("encounter_id")["admitted"]),
            visit_occurrence_id=numbered(diagnoses["encounter_id"]),
            condition_source_value="code",
        ),
        "drug_exposure": pick(
            drugs,
            person_id=numbered(drugs["patient_id"]),
            drug_concept_id=pd.factorize(drugs["drug"])[0] + 1,
            drug_exposure_start_date="date",
        ),
        "death": pick(deaths, person_id=numbered(deaths["patient_id"]), death_date="death_date"),
    }


@pytest.fixture(scope="module")
def plain(omop, tmp_path_factory):
    return cohort_of(tmp_path_factory.mktemp("omop"), omop)[1]


@pytest.mark.parametrize("name", PRESETS)
def test_a_preset_is_a_study_as_users_write_it(name):
    assert Study.model_validate({"format_version": 1, **tomllib.loads(preset_text(name))}).extract.outcomes


def test_omop_with_icd_source_values_gets_comorbidities(plain, hospital):
    surgeries = hospital["surgeries"].merge(hospital["patients"])
    adults = surgeries[surgeries["admitted"].dt.year - surgeries["birth_date"].dt.year >= 18]
    both = adults.merge(hospital["diagnoses"].query("code in ('428.0', 'I50.9')"), on="patient_id", suffixes=("", "_"))
    failing = both["encounter_id"][(both["admitted"] - both["date"]).dt.days.between(1, 365)]
    assert len(plain) == len(adults)
    assert set(plain["decision_id"][plain["congestive_heart_failure"] == 1].astype(int)) == set(numbered(failing))


@pytest.mark.parametrize("name", ["cdm_{}.parquet", "{}/part-00000.parquet", "export/omop.{}.tsv.gz"])
def test_omop_gives_one_cohort_however_it_is_saved(tmp_path, omop, plain, name):
    upper = {key: table.rename(columns=str.upper) for key, table in omop.items()}
    _, table = cohort_of(tmp_path, upper, lambda key: name.format(key.upper()))
    pd.testing.assert_frame_equal(table.astype(str), plain.astype(str))


def test_numbered_parts_are_all_read_and_copies_are_refused(tmp_path, omop, plain):
    parts = {f"{key}_00{j}": table[j::2] for key, table in omop.items() for j in (0, 1)}
    pd.testing.assert_frame_equal(cohort_of(tmp_path, parts)[1], plain)
    with pytest.raises(InputError, match="seem to be one table"):
        cohort_of(tmp_path, {"person": omop["person"]})


@pytest.mark.parametrize("source_value", ["44054006", None])
def test_omop_leaves_out_what_a_copy_lacks(tmp_path, omop, source_value):
    conditions = omop["condition_occurrence"].assign(condition_source_value=source_value)
    (tmp_path / "extract").mkdir()
    (tmp_path / "extract" / "measurement.csv").touch()
    draft, table = cohort_of(tmp_path, omop | {"death": omop["death"][:0], "condition_occurrence": conditions})
    assert list(draft.study.extract.outcomes) == ["readmission_90d"]
    assert list(draft.study.extract.events) == ["admissions", "conditions", "drugs"]
    assert "death.csv has no rows" in draft.summary
    assert "does not hold ICD codes" in draft.summary
    assert table["n_drugs"].max() > 0


def test_with_no_admission_init_and_check_ask_which_rows_are_decisions(tmp_path, omop):
    draft, _ = cohort_of(tmp_path, omop | {"visit_occurrence": omop["visit_occurrence"].assign(visit_concept_id=9202)})
    asked = "say which rows are decisions, such as '9202'"
    assert asked in draft.summary
    path = tmp_path / "study.toml"
    with pytest.raises(InputError, match=asked):
        check_study(path)
    path.write_text(path.read_text().replace("FILL IN", "9202"))
    assert len(write_cohort(path).table) > 1000


@pytest.mark.parametrize("prefix", ["DIAGNOSIS//ICD//{}//", "ICD{}CM/"])
def test_strict_meds(tmp_path, hospital, plain, prefix):
    patients, diagnoses, labs = (hospital[name] for name in ("patients", "diagnoses", "labs"))
    codes = diagnoses["icd_version"].map(prefix.format) + diagnoses["code"]
    parts = [
        patients.assign(time=patients["birth_date"], code="MEDS_BIRTH"),
        hospital["deaths"].rename(columns={"death_date": "time"}).assign(code="MEDS_DEATH"),
        hospital["surgeries"].rename(columns={"admitted": "time"}).assign(code="Visit/IP"),
        diagnoses.assign(time=diagnoses["date"], code=codes),
        labs.assign(time=labs["date"], code="LAB//" + labs["test"], numeric_value=labs["value"].astype("float32")),
    ]
    events = pd.concat(parts).pipe(lambda rows: rows.assign(subject_id=numbered(rows["patient_id"])))
    events = events[["subject_id", "time", "code", "numeric_value"]].sort_values(["subject_id", "time"])
    tables = {
        "data/train/0": events[events["subject_id"] <= 200],
        "data/held_out/0": events[events["subject_id"] > 200],
        "metadata/codes": events[["code"]].drop_duplicates().assign(description=""),
        "metadata/subject_splits": events[["subject_id"]].drop_duplicates().assign(split="train"),
    }
    draft, table = cohort_of(tmp_path, tables, "{}.parquet".format)
    assert draft.study.extract.dates == "real"
    for name in ("congestive_heart_failure", "death_90d"):
        assert table[name].sum() == plain[name].sum() > 0
    assert table["value: lab//albumin"].median() == pytest.approx(4, abs=0.2)


def test_current_synthea(tmp_path, hospital, plain):
    def stamp(times):
        return times.dt.strftime("%Y-%m-%dT09:30:00Z")

    patients = hospital["patients"].merge(hospital["deaths"], how="left")
    visits, labs = hospital["encounters"].dropna(subset="discharged"), hospital["labs"]
    kinds = visits["type"].map({"surgery": "inpatient", "outpatient": "wellness"})
    tables = {
        "patients": pick(
            patients, Id="patient_id", BIRTHDATE="birth_date", DEATHDATE="death_date", GENDER="sex", RACE="ethnicity"
        ),
        "encounters": pick(
            visits, Id="encounter_id", START=stamp(visits["admitted"]), PATIENT="patient_id", ENCOUNTERCLASS=kinds
        ),
        "observations": pick(labs, DATE=stamp(labs["date"]), PATIENT="patient_id", CODE="test", VALUE="value").assign(
            TYPE="numeric"
        ),
    }
    draft, table = cohort_of(tmp_path, tables, "csv/{}.csv".format)
    assert draft.study.simulated
    assert draft.study.audit.groups == ["race"]
    assert len(table) == len(plain)
    for name in ("death_90d", "readmission_90d"):
        assert table[name].sum() == plain[name].sum()
    assert table["observation: albumin"].median() == pytest.approx(4, abs=0.2)
