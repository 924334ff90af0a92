"""Phenotypes and drug-diagnosis links in the eICU demo's intensive care stays.

    PHENORISK_DATA=/path/to/data python examples/wards.py wards

The data folder holds eicu_demo/, with the patient, diagnosis and medication tables of PhysioNet's eICU Collaborative
Research Database Demo.
"""

import os
import sys
from pathlib import Path

import pandas as pd

from phenorisk.study import run_study

STUDY = """\
format_version = 1
title = "Phenotypes in the eICU demo"

[phenotypes.tables]
diagnoses = { path = "diagnoses.csv", id = "patient", code = "problem", kind = "binary" }
medications = { path = "orders.csv", id = "patient", code = "drug" }
"""


def main(folder):
    data, stay = Path(os.environ["PHENORISK_DATA"], "eicu_demo"), "patientunitstayid"
    patients = pd.read_csv(data / "patient.csv.gz").set_index(stay)["uniquepid"]
    diagnoses, orders = (pd.read_csv(data / f"{name}.csv.gz", low_memory=False) for name in ("diagnosis", "medication"))
    lists = {
        "diagnoses": diagnoses.assign(problem=diagnoses["diagnosisstring"].str.split("|").str[2])[[stay, "problem"]],
        "orders": orders.assign(drug=orders["drugname"].str.lower().str.extract(r"([a-z]{4,})")[0])[[stay, "drug"]],
    }
    # Some hospitals sent only one of the tables, and their silence does not mean that nothing was given.
    in_both = set.intersection(*(set(table.dropna()[stay]) for table in lists.values()))
    folder.mkdir(parents=True, exist_ok=True)
    for name, table in lists.items():
        kept = table[table[stay].isin(in_both)].dropna()
        kept.assign(patient=kept[stay].map(patients)).to_csv(folder / f"{name}.csv", index=False)
    (folder / "study.toml").write_text(STUDY)
    print(run_study(folder / "study.toml", folder / "results").summary)


if __name__ == "__main__":
    main(Path(sys.argv[1]))
