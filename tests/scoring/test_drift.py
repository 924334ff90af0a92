import json

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

from phenorisk.evaluation import drift
from phenorisk.evaluation.drift import describe_drift, find_drift, summarise
from phenorisk.tables import Schema


def patients(n, rng, n_flags=10):
    columns = {
        "age": rng.integers(18, 95, n),
        "creatinine": np.where(rng.random(n) < 0.2, np.nan, rng.lognormal(0, 0.3, n).round(2)),
        "score": rng.standard_normal(n),
        "visits": rng.poisson(0.3, n),
        "procedure": rng.choice(["hip", "knee", "bowel", "heart"], n, p=[0.5, 0.3, 0.19, 0.01]),
    }
    rates = np.geomspace(0.004, 0.5, n_flags)
    return pd.DataFrame(columns | {f"code_{j}": (rng.random(n) < rate).astype(int) for j, rate in enumerate(rates)})


def watcher(old, ids=None):
    schema = Schema.learn(old, kinds={"visits": "continuous", "age": "continuous"})
    baseline = json.loads(json.dumps(summarise(old, old[[]], schema, ids), allow_nan=False))
    return lambda new, ids=None: find_drift(baseline, new, new[[]], schema, ids)


def drifted(table):
    return set(table.loc[table["drifted"], "column"])


@pytest.mark.parametrize(("n_old", "n_new", "repeats"), [(200, 1, 5), (200, 20, 20), (300, 300, 20), (200, 50_000, 3)])
def test_unchanged_patients_raise_no_alarm(rng, n_old, n_new, repeats):
    alarms = [drifted(watcher(patients(n_old, rng, 100))(patients(n_new, rng, 100))) for _ in range(repeats)]
    assert sum(map(bool, alarms)) <= repeats // 20


def test_a_trifling_change_in_a_huge_file_raises_no_alarm(rng, monkeypatch):
    watch, new = watcher(patients(100_000, rng)), patients(200_000, rng)
    new["score"] += 0.05
    assert not drifted(watch(new))
    monkeypatch.setattr(drift, "SMALLEST_CHANGE", 0)
    assert drifted(watch(new)) == {"score"}


def test_repeated_patients_count_once(rng):
    watch, ids = watcher(patients(2000, rng)), np.repeat(np.arange(15), 40)
    new = patients(15, rng).iloc[ids]
    assert drifted(watch(new))
    assert not drifted(watch(new, ids))


SHIFTS = {
    "unit": (25, "creatinine", lambda new: new["creatinine"] * 88.4, "under"),
    "emptied": (25, "creatinine", lambda new: np.nan, "missing in 100% of rows, against 2"),
    "first gaps": (100, "age", lambda new: new["age"].mask(new.index % 4 == 0), "missing in 25% of rows, against 0%"),
    "new codes": (100, "procedure", lambda new: new["procedure"].replace("knee", "0SRC"), "new or rare|knee"),
    "lost code": (100, "code_9", lambda new: 0, "equal to 1 in 0%"),
    "half an SD": (300, "score", lambda new: new["score"] + 0.5, "under"),
    "more visits": (300, "visits", lambda new: new["visits"] + (new.index % 3 == 0), "under"),
}


@pytest.mark.parametrize(("n", "column", "change", "words"), SHIFTS.values(), ids=SHIFTS)
def test_a_planted_shift_is_found_and_named(rng, n, column, change, words):
    table = watcher(patients(3000, rng))(patients(n, rng).assign(**{column: change}))
    assert drifted(table) == {column}
    assert pd.Series(describe_drift(table)).str.contains(f"^{column}: .*(?:{words})").all()


def test_risks_are_watched_too(rng):
    old, schema = patients(1000, rng), Schema(())
    risks = pd.DataFrame({"died": rng.beta(1, 30, 1000)})
    assert drifted(find_drift(summarise(old, risks, schema), old, 2 * risks, schema)) == {"predicted died"}


@given(st.integers(0, 10**6), st.integers(40, 400), st.integers(1, 3))
def test_the_baseline_gives_away_no_small_count_and_no_value(seed, n, repeats):
    rng = np.random.default_rng(seed)
    ids = np.repeat(np.arange(n), repeats)
    old = patients(n, rng, 4).iloc[ids]
    schema = Schema.learn(old, kinds={"visits": "continuous", "age": "continuous"})
    for name, stored in summarise(old, old[[]], schema, ids)["columns"].items():
        cuts, n_known = stored.get("cuts"), old[name].count() / repeats
        shares = stored["shares"] if cuts is None else np.diff([0, *stored["shares"], 1])
        counts = np.r_[np.multiply(shares, n_known), stored["missing"] * n, (1 - sum(shares)) * n_known].round()
        assert not ((counts > 1) & (counts <= 10)).any()
        if name == "score":
            assert not np.isin([*cuts, *(stored["range"] or ())], old[name]).any()


def test_a_share_of_a_few_new_patients_is_hidden(rng):
    new = patients(200, rng)
    new.loc[:4, "age"] = np.nan
    row = watcher(patients(50_000, rng))(new).set_index("column").loc["age"]
    assert row["what"] == "missing" and row[["now", "size"]].isna().all()
