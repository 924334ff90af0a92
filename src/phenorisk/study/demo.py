"""A whole study on a simulated hospital's raw tables."""

import os
from importlib.resources import files
from pathlib import Path

from phenorisk.errors import InputError
from phenorisk.report import write_csv
from phenorisk.simulate import simulate_extract
from phenorisk.study.init import write_study
from phenorisk.study.outputs import make_folder
from phenorisk.study.run import Progress, StudyResult, run_study

EXTRACT = "simulated_extract"
N_PATIENTS = 10_000


def write_demo(output: str | os.PathLike[str], *, n_patients: int = N_PATIENTS) -> Path:
    """Write a simulated extract and its study in the folder `output`. Returns the study's path."""
    path, text = Path(output, "study.toml"), (files("phenorisk.study") / "demo.toml").read_text(encoding="utf-8")
    if path.exists() and path.read_text(encoding="utf-8", errors="replace") != text:
        raise InputError(f"{path} exists and is not the demo's own. Choose another folder, or use `phenorisk run`.")
    make_folder(path.parent)
    make_folder(path.parent / EXTRACT)
    for name, table in simulate_extract(n_patients).tables.items():
        write_csv(table, path.parent / EXTRACT / f"{name}.csv")
    write_study(text, path)
    return path


def run_demo(
    output: str | os.PathLike[str], *, n_patients: int = N_PATIENTS, progress: Progress | None = None
) -> StudyResult:
    """Write the simulated extract and its study in the folder `output`, and run it there."""
    return run_study(write_demo(output, n_patients=n_patients), output, progress=progress)
