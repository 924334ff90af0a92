"""Time `score`, with and without a capacity, and `validate`, from a CSV file to the written results.

python -m benchmarks.scoring_speed [--rows 1 1000 100000 1000000]
"""

import argparse
import tempfile
from functools import partial
from pathlib import Path

import pandas as pd

from benchmarks.common import seconds, show
from phenorisk.simulate import simulate_hospital
from phenorisk.simulate.hospital import OUTCOMES
from phenorisk.study import init_study, run_study, score_table, validate_model

MOST_VALIDATED = 100_000


def fit(folder):
    simulate_hospital(4000, seed=0).operations.to_csv(folder / "train.csv", index=False)
    init_study(folder / "train.csv", folder / "study.toml", outcomes=OUTCOMES, id="patient_id", target="age >= 75")
    run_study(folder / "study.toml", folder / "results")
    return folder / "results" / "model.phenorisk"


def measure(model, n_rows, folder):
    data, output = folder / "new.csv", folder / "scores.csv"
    simulate_hospital(n_rows, seed=1).operations.to_csv(data, index=False)
    calls = {
        "pandas.read_csv alone": partial(pd.read_csv, data),
        "score": partial(score_table, model, data, output),
        "score --capacity": partial(score_table, model, data, output, capacity=20),
    }
    if 1000 <= n_rows <= MOST_VALIDATED:
        calls["validate --recalibrate"] = partial(validate_model, model, data, folder / str(n_rows), recalibrate=True)
    return {name: seconds(call) for name, call in calls.items()}


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=int, nargs="+", default=[1, 1000, 100_000, 1_000_000])
    sizes = parser.parse_args().rows
    with tempfile.TemporaryDirectory() as name:
        model = fit(Path(name))
        show("Seconds, by rows", pd.DataFrame({n: measure(model, n, Path(name)) for n in sizes}).T, 2)
