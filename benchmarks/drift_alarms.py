"""How often the drift test raises a false alarm, and how often it names a planted change.

python -m benchmarks.drift_alarms [--repeats 200] [--jobs 2]
"""

import argparse

import numpy as np
import pandas as pd

from benchmarks.common import gather, show
from phenorisk.evaluation.drift import find_drift, summarise
from phenorisk.simulate import simulate_hospital
from phenorisk.simulate.hospital import OUTCOMES
from phenorisk.tables import Schema

CODE_RATES = np.geomspace(0.002, 0.3, 275)
NULL_SIZES = [(300, 20), (300, 300), (5000, 20), (5000, 300), (300, 50_000), (50_000, 50_000)]
CHANGES = {
    "another unit": ("creatinine", lambda new: new["creatinine"] * 88.4),
    "a column emptied": ("bmi", lambda new: np.nan),
    "a quarter of ages missing": ("age", lambda new: new["age"].mask(new.index % 4 == 0)),
    "one procedure recoded": ("procedure", lambda new: new["procedure"].replace("hernia repair", "0YQ5")),
    "a code of 10% lost": ("code_214", lambda new: 0),
    "half an SD higher": ("haemoglobin", lambda new: new["haemoglobin"] + 0.65),
}


def draw(n_rows, rng):
    """300 predictors of patients who sometimes come back, with the same codes."""
    table = simulate_hospital(n_rows, seed=int(rng.integers(2**31))).operations
    patients = pd.factorize(table["patient_id"])[0]
    codes = pd.DataFrame((rng.random((n_rows, len(CODE_RATES))) < CODE_RATES)[patients].astype(np.int8))
    return table.drop(columns=["patient_id", "surgery_date", *OUTCOMES]).join(codes.add_prefix("code_")), patients


def trial(n_old, n_new, planted, seed):
    rng = np.random.default_rng([n_old, n_new, seed])
    (old, old_patients), (new, patients) = draw(n_old, rng), draw(n_new, rng)
    schema = Schema.learn(old, kinds={"age": "continuous", "bicarbonate": "continuous"})
    baseline = summarise(old, old[[]], schema, old_patients)
    changed = new.assign(**dict(CHANGES.values())) if planted else new
    named = set(find_drift(baseline, changed, new[[]], schema, patients).query("drifted")["column"])
    found = {name: column in named for name, (column, _) in CHANGES.items()} if planted else {"alarm": bool(named)}
    return [{"training rows": n_old, "new rows": n_new, **found}]


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--repeats", type=int, default=200)
    parser.add_argument("--jobs", type=int, default=2)
    options, sizes = parser.parse_args(), ["training rows", "new rows"]
    repeats = {pair: options.repeats // (10 if max(pair) > 5000 else 1) for pair in NULL_SIZES}
    null = gather(trial, [(*pair, False, seed) for pair, n in repeats.items() for seed in range(n)], options.jobs)
    show("False alarms", null.groupby(sizes)["alarm"].agg(["sum", "count"]))
    cases = [(5000, n, True, seed) for n in (20, 100, 500) for seed in range(options.repeats // 4)]
    show("Share of planted changes named", gather(trial, cases, options.jobs).groupby(sizes).mean().T, 2)
