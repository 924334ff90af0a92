"""The time to evaluate three models' predictions and write their report, and the page's size.

python -m benchmarks.report_speed [--rows 20000] [--outcomes 5] [--keep FOLDER]
"""

import argparse
import tempfile
import time
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pandas as pd
from scipy.special import expit, logit

from phenorisk.evaluation import compare_referral, evaluate
from phenorisk.report import ReportContent, write_report
from phenorisk.report.characteristics import characteristics
from phenorisk.report.population_map import population_map
from phenorisk.study.content import count_cohort
from phenorisk.tables import Schema

NOISE = {"HIFM": 0.3, "Penalised regression": 0.5, "Gradient boosting": 0.4}
N_FACTORS = 12


@dataclass
class Tested:
    """Made-up test rows, with each model's risks."""

    table: pd.DataFrame
    outcomes: pd.DataFrame
    predictions: dict
    populations: pd.Series
    groups: pd.DataFrame
    patients: np.ndarray
    rule: np.ndarray


def make_rows(n_rows, rates, *, codes=None, noise=NOISE, seed=0):
    """`rates` has each outcome's typical risk."""
    rng = np.random.default_rng(seed)
    codes = codes or [f"code_{number}" for number in range(200)]
    age, frailty = rng.normal(62, 14, n_rows).round().clip(18, 99), rng.normal(size=n_rows)
    flags = rng.random((n_rows, len(codes))) < expit(frailty[:, None] - np.linspace(1, 5, len(codes)))
    table = pd.concat([pd.Series(age, name="age"), pd.DataFrame(flags.astype(int), columns=codes)], axis=1)
    log_odds = pd.DataFrame({name: logit(rate) + frailty + (age - 62) / 30 for name, rate in rates.items()})
    groups = {
        "sex": rng.choice(["female", "male"], n_rows),
        "ethnicity": rng.choice(list("ABCDE"), n_rows, p=[0.6, 0.2, 0.12, 0.06, 0.02]),
    }
    return Tested(
        table,
        (expit(log_odds) > rng.random(log_odds.shape)).astype(float),
        {model: expit(log_odds + size * rng.normal(size=log_odds.shape)) for model, size in noise.items()},
        pd.Series(np.where(age >= 75, "target", "other")),
        pd.DataFrame(groups),
        np.minimum(np.arange(n_rows), rng.integers(7 * n_rows, size=n_rows)),
        (age >= 85) | ((age >= 65) & flags[:, 0]),
    )


def make_content(rows, *, share=0.1, n_resamples=1000, **changes):
    """Everything that a run computes after its fits, with made-up parameters standing in for a model's."""
    rng, names = np.random.default_rng(0), sorted(set(rows.populations))
    factors, columns = [f"factor_{number + 1}" for number in range(N_FACTORS)], list(rows.table)

    def parameters(**levels):
        table = pd.MultiIndex.from_product(levels.values(), names=levels).to_frame(index=False)
        estimate = rng.normal(size=len(table)) / 2
        return table.assign(estimate=estimate, low=estimate - 0.2, high=estimate + 0.2)

    shared = {"groups": rows.groups, "patients": rows.patients, "seed": 0, "n_resamples": n_resamples}
    data, everyone = (rows.outcomes, rows.predictions), np.arange(len(rows.table))
    described = pd.concat([rows.groups, rows.table], axis=1)
    loadings = pd.DataFrame(rng.normal(size=(len(columns), N_FACTORS)), columns, factors)
    rank = np.tile(np.arange(N_FACTORS), len(names))
    weights = parameters(population=names, factor=factors)[["population", "factor"]]
    kinds = dict.fromkeys(rows.outcomes, "binary")
    fields = {
        "title": "Made-up predictions",
        "simulated": True,
        "design": "cross-validation",
        "design_words": "Every row was tested.",
        "cohort": count_cohort(rows.outcomes, kinds, rows.populations, {"test": everyone}),
        "characteristics": characteristics(described, Schema.learn(described), rows.populations, rows.patients),
        "evaluation": evaluate(*data, populations=rows.populations, **shared),
        "referral": compare_referral(*data, share=share, rule=rows.rule, age=rows.table["age"], **shared),
        "coefficients": parameters(population=names, outcome=list(kinds), predictor=columns).assign(scale="log-odds"),
        "loadings": parameters(population=names, factor=factors, column=columns),
        "factors": weights.assign(weight=0.7**rank, variance_explained=0.2 * 0.6**rank, active=rank < 8),
        "map": population_map(
            (rows.table / rows.table.std()).fillna(0) @ loadings, rows.table, rows.populations.to_numpy(), rows.patients
        ),
        "verdict": "The fit has converged.",
        "settings": {"Seed": "0"},
    }
    return ReportContent(**fields | changes)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=int, default=20_000)
    parser.add_argument("--outcomes", type=int, default=5)
    parser.add_argument("--keep", type=Path)
    options = parser.parse_args()
    rates = {f"outcome_{n + 1}": rate for n, rate in enumerate(np.geomspace(0.1, 0.005, options.outcomes))}
    make_content(make_rows(500, rates), n_resamples=2)  # loads the compiled kernels, as a run's fits would have
    rows = make_rows(options.rows, rates)
    with tempfile.TemporaryDirectory() as temporary:
        folder, times = options.keep or Path(temporary), [(time.perf_counter(), time.process_time())]
        content = make_content(rows)
        times.append((time.perf_counter(), time.process_time()))
        write_report(folder, content)
        times.append((time.perf_counter(), time.process_time()))
        size = (folder / "report.html").stat().st_size
    spans = pd.DataFrame(np.diff(times, axis=0), ["Evaluation", "Report"], ["wall s", "CPU s"])
    print(pd.concat([spans, spans.sum().to_frame("Both").T]).round(1), f"report.html: {size / 1e6:.2f} MB", sep="\n")


if __name__ == "__main__":
    main()
