"""A whole study on a simulated hospital."""

import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from phenorisk.errors import InputError
from phenorisk.report import write_csv
from phenorisk.simulate.hospital import OUTCOMES, TARGET_AGE, simulate_hospital
from phenorisk.study.init import guess_roles, render_study, write_study
from phenorisk.study.outputs import make_folder
from phenorisk.study.run import Progress, StudyResult, run_study
from phenorisk.study.study_file import validate_study

DATA_NAME = "simulated_hospital.csv"


def run_demo(
    output: str | os.PathLike[str],
    *,
    n_operations: int = 6000,
    model: Mapping[str, Any] | None = None,
    progress: Progress | None = None,
) -> StudyResult:
    """Write a simulated table and its study.toml in the folder `output`, and run it. `model` is its [model] section."""
    directory = Path(output)
    path = directory / "study.toml"
    table = simulate_hospital(n_operations).operations
    content = guess_roles(table, outcomes=OUTCOMES, id="patient_id", target=f"age >= {TARGET_AGE}")
    content["data"]["path"] = DATA_NAME
    study = validate_study(
        {**content, "title": "Simulated hospital: no real patients", "model": dict(model or {})}, path
    )
    make_folder(directory)
    if path.exists() and path.read_text(encoding="utf-8", errors="replace") != render_study(study):
        raise InputError(f"{path} exists and is not the demo's own. Choose another folder, or use `phenorisk run`.")
    write_csv(table, directory / DATA_NAME)
    write_study(study, path)
    return run_study(path, directory, progress=progress)
