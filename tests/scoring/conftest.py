import numpy as np
import pandas as pd
import pytest

from phenorisk.simulate import simulate_hospital
from phenorisk.study import run_study

STUDY = """
format_version = 1
[data]
path = "data.csv"
id = "patient_id"
time = "surgery_date"
[outcomes]
complication_30d = "binary"
readmission_30d = "binary"
[predictors]
age = "continuous"
albumin = "continuous"
creatinine = "continuous"
procedure = "categorical"
emergency = "binary"
needs_daily_help = "binary"
"=1+1" = "binary"
[populations]
target = "age >= 75"
[audit]
groups = ["sex"]
[referral]
slots_per_week = 3
combine = { complication_30d = 2, readmission_30d = 1 }
rule = "age >= 85"
already_referred = "clinic = 1"
[model]
n_components = 3
n_jobs = 1
[phenotypes]
n_components = 2
n_starts = 1
n_jobs = 1
[phenotypes.tables]
diagnoses = { path = "diagnoses.csv", id = "patient", code = "dx" }
drugs = { path = "drugs.csv", id = "patient", code = "drug" }
"""


def _operations(n, seed):
    hospital = simulate_hospital(n, seed=seed)
    table = hospital.operations.rename(columns={"copd": "=1+1"})
    table["clinic"] = (np.arange(n) % 50 == 7).astype(int)
    return table.join(hospital.true_risks.add_prefix("true_"))


@pytest.fixture(scope="session")
def operations():
    return _operations


@pytest.fixture(scope="session")
def model_file(tmp_path_factory):
    """A flat study with every section that scoring reads. Odd patients have the heart's codes, even ones the lungs'."""
    folder, table = tmp_path_factory.mktemp("study"), _operations(2500, 0)
    table.to_csv(folder / "data.csv", index=False)
    ids = table["patient_id"].drop_duplicates()
    for name, column, codes in (("diagnoses", "dx", ("COPD", "I50")), ("drugs", "drug", ("inhaler", "diuretic"))):
        listed = pd.DataFrame({"patient": ids, column: np.take(codes, ids.astype(int) % 2)})
        listed.to_csv(folder / f"{name}.csv", index=False)
    (folder / "study.toml").write_text(STUDY)
    run_study(folder / "study.toml", folder / "results")
    return folder / "results" / "model.phenorisk"
