import re

import numpy as np
import pandas as pd
import pytest
from scipy.special import expit

from phenorisk.evaluation import find_leaks, split_by_patient
from phenorisk.tables import Schema, read_table

pytestmark = pytest.mark.filterwarnings("error")


def reasons(predictors, outcomes):
    predictors = pd.DataFrame(predictors)
    schema = Schema.learn(predictors)
    return {
        leak.predictor: leak.reason for leak in find_leaks(schema.encode(predictors), schema, pd.DataFrame(outcomes))
    }


def test_each_kind_of_leak_is_flagged_and_honest_predictors_are_not(rng):
    n = 6000
    ward, age, frail = rng.integers(15, size=n), rng.normal(size=n), rng.random(n) < 0.3
    y = rng.random(n) < expit(age + 2 * frail + ward / 5 - 5)
    some = y & (rng.random(n) < 0.2)
    rate = pd.Series(y).groupby(ward).transform("mean")
    leaky = {
        "score": (-5 * y + rng.normal(size=n), "almost perfectly"),
        "copy": (y, "almost perfectly"),
        "autopsy": (np.where(some, "yes", "no"), "where it is yes has"),
        "discharge": (np.where(some, "morgue", rng.choice(["home", "care"], n)), "discharge=morgue"),
        "follow_up": (np.where(some, np.nan, rng.normal(size=n)), "it is missing"),
        "lactate": (np.where(some, rng.normal(size=n), np.nan), "it is recorded"),
        "visit": (np.where(y | (rng.random(n) < 0.05), np.nan, rng.normal(size=n)), "Whether it is missing"),
        "rate": (rate, "rate within groups"),
        "percent": ((100 * rate).round(1), "rate within groups"),
        "rescaled": (7 - 3 * rate, "rate within groups"),
    }
    honest = {"age": age, "decade": age.round(), "frail": frail, "ward": ward, "common": y | (rng.random(n) < 0.3)}
    found = reasons({name: values for name, (values, _) in leaky.items()} | honest, {"death": y})
    assert set(found) == set(leaky)
    for name, (_, words) in leaky.items():
        assert words in found[name]
        assert not re.search(r"\d", found[name])


def test_leaks_of_a_continuous_outcome(rng):
    ward, age = rng.integers(12, size=2000), rng.normal(size=2000)
    y = np.where(rng.random(2000) < 0.1, np.nan, ward / 4 + age + rng.normal(size=2000))
    predictors = {"bill": np.exp(y), "usual": pd.Series(y).groupby(ward).transform("mean"), "age": age, "ward": ward}
    assert set(reasons(predictors, {"stay": y})) == {"bill", "usual"}


@pytest.mark.parametrize(
    ("predictor", "outcome", "flagged"),
    [
        ("ccsMort30Rate", "mort30", True),
        ("Prior complications", "y_complication", True),
        ("heartfailure_score", "heart_failure", True),
        ("mort300", "mort30", False),
        ("stage", "age", False),
        ("x_y", "y", False),
    ],
)
def test_names_match_by_whole_words(rng, predictor, outcome, flagged):
    assert bool(reasons({predictor: rng.normal(size=100)}, {outcome: rng.random(100) < 0.5})) == flagged


@pytest.mark.parametrize("n_rows", [60, 2000])
def test_noise_is_not_flagged(rng, n_rows):
    flags = rng.random((n_rows, 150)) < rng.uniform(0.005, 0.5, 150)
    values = np.hstack([flags, rng.random((n_rows, 100)).round(1), rng.poisson(4, (n_rows, 100))])
    values[rng.random(values.shape) < rng.uniform(0, 0.3, 350)] = np.nan
    outcomes = {f"event {rate}": rng.random(n_rows) < rate for rate in (0, 0.04, 0.5, 0.97)}
    assert not reasons(pd.DataFrame(values).add_prefix("x"), outcomes | {"stay": rng.normal(size=n_rows)})


def test_surgery_rates_are_flagged_by_their_values_alone(data_dir):
    table = read_table(data_dir / "surgery_timing" / "surgery_timing.csv")
    outcomes = table[["mort30", "complication"]].astype(float).set_axis(["first", "second"], axis=1)
    predictors = table.drop(columns=["mort30", "complication"])
    train, _ = split_by_patient(None, outcomes @ [2, 1], 0.3, 0)
    for rows in (train, slice(None)):
        assert set(reasons(predictors.iloc[rows], outcomes.iloc[rows])) == {"ccsMort30Rate", "ccsComplicationRate"}


@pytest.mark.parametrize("task", ["diabetes130", "nhanes", "surgery"])
def test_the_benchmark_tables_raise_no_flag(data_dir, task):
    table = read_table(data_dir / "tasks" / f"{task}.parquet").head(20_000)
    outcomes = table.filter(regex="^y_")
    assert not reasons(table.drop(columns=[*outcomes, "split", "population"]), outcomes)
