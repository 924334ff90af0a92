"""One cohort feeds all four models."""

import numpy as np
import pytest

from phenorisk.study import check_study, run_study, score_table
from phenorisk.study.decisions import read_decisions
from phenorisk.study.study_file import read_study


def test_each_model_gets_its_form_of_the_cohort(hospital, rng, tmp_path):
    hospital.populate(400)
    failing = rng.random(400) < 0.4
    born = [f"{year}-01-01" for year in rng.integers(1930, 1980, 400)]
    died = np.where(rng.random(400) < 0.1 + 0.5 * failing, hospital.day(5), "")
    hospital.write("patients", patient=hospital.ids, born=born, died=died)
    codes = np.where(failing, rng.choice(["428.0", "I50.9"], 400), rng.choice(["250.0", "E11.9"], 400))
    hospital.write("events", patient=hospital.ids, time=hospital.day(-9), code=codes)
    hospital.write(
        "drugs", patient=hospital.ids, time=hospital.day(-9), drug=np.where(failing, "furosemide", "insulin")
    )
    sections = {
        "left_out": {"diagnoses": "too fine for risks"},
        "split": {"test_share": 0.3},
        "model": {"n_components": 2},
        "phenotypes": {"features": ["diagnoses", "drugs"], "n_components": 2},
        "factors": {"n_restarts": 1, "n_components": 2},
        "subgroups": {"exposure": "age", "covariates": ["age", "congestive_heart_failure"], "n_splits": 0},
    }
    study = hospital.study(
        {"system": "icd"},
        sections,
        events={"drugs": {"file": "drugs", "patient": "patient", "time": "time", "code": "drug"}},
        features={
            "comorbidities": {"source": "events", "groups": "elixhauser"},
            "diagnoses": {"source": "events"},
            "drugs": {"source": "drugs"},
        },
        outcomes={"death": {"death": True, "days": 30}},
    )
    result = run_study(study, tmp_path / "out")
    predictors = [column.name for column in result.model.schema_.columns]
    assert predictors == [
        "age",
        "congestive_heart_failure",
        "diabetes_uncomplicated",
        "drugs: furosemide",
        "drugs: insulin",
    ]
    links = result.sections["phenotypes"].correspondence("diagnoses", "drugs")
    assert links.idxmax(axis="columns")["icd10:I509 Heart failure, unspecified"] == "furosemide"
    assert list(result.sections["factors"].activity_.index) == ["patients", "events", "drugs"]
    assert result.sections["subgroups"].n_subgroups_ == 1
    scores = score_table(tmp_path / "out" / "model.phenorisk", hospital.folder).table
    risks = scores.set_index("patient_id")["risk_death"].reindex(hospital.ids)
    assert risks[failing].mean() > 0.4 > risks[~failing].mean()


@pytest.mark.filterwarnings("error")
def test_a_wide_cohort_takes_more_columns_without_a_warning(hospital):
    hospital.populate(11)
    hospital.events(*((patient, -1, f"c{j}") for patient in hospital.ids for j in range(150)))
    path = hospital.study(features={"codes": {"source": "events", "most": 150}})
    predictors = read_decisions(read_study(path), path)[1].learn(np.arange(11)).table
    assert predictors.assign(population="all").shape == (11, 152)


def test_a_history_named_like_the_outcome_is_no_leak_but_an_undated_column_may_be(hospital, rng):
    hospital.populate(200)
    died = np.where(rng.random(200) < 0.3, hospital.day(5), "")
    hospital.write("patients", patient=hospital.ids, born="1950-01-01", died=died, fatal_score=rng.random(200))
    hospital.write("events", patient=hospital.ids, time=hospital.day(-9), code=rng.choice(["a", "b"], 200))
    study = hospital.study(
        {},
        {"predictors": {"fatal_score": "continuous"}},
        patients={"file": "patients", "patient": "patient", "death": "died", "columns": ["fatal_score"]},
        features={"fatal_history": {"source": "events", "codes": ["a"]}},
        outcomes={"fatal": {"death": True, "days": 30}},
    )
    assert [warning.split("'")[1] for warning in check_study(study).warnings if "leak" in warning] == ["fatal_score"]
