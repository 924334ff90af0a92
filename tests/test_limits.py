"""The limits of docs/limits.md that no other test meets. Those too large to build are lowered."""

import duckdb
import numpy as np
import pandas as pd
import pytest

from phenorisk import GFA, HIFM, HITF, FusedLogistic, InputError, Partitions
from phenorisk.evaluation import evaluate
from phenorisk.simulate import simulate_phenotypes
from phenorisk.study import check_study, init_study, write_cohort
from phenorisk.study.demo import write_demo
from phenorisk.study.study_file import read_study

N_ROWS = 1200
RANDOM = np.random.default_rng(0)
X = pd.DataFrame({"x": RANDOM.normal(size=N_ROWS), "z": RANDOM.normal(size=N_ROWS), "w": RANDOM.normal(size=N_ROWS)})
X["ward"] = [f"ward {j % 20}" for j in range(N_ROWS)]
EVENTS = pd.DataFrame(RANDOM.integers(2, size=(N_ROWS, 31))).add_prefix("event_")
Y = EVENTS["event_0"]
SITES = pd.Series([f"site {j % 51}" for j in range(N_ROWS)], name="site")


def hifm():
    HIFM().fit(X, Y)


def gfa():
    GFA().fit({"labs": X[["x", "z"]], "place": X[["ward"]]})


def hitf():
    HITF().fit(simulate_phenotypes(300, 20, 20, 3).frames())


def fusion(exposure="x"):
    FusedLogistic(exposure=exposure, unit="ward").fit(X, Y)


def bootstrap(**settings):
    evaluate(Y, np.full(N_ROWS, 0.5), **settings)


@pytest.mark.parametrize(
    ("limit", "value", "call", "message"),
    [
        ("tables.schema.MAX_CELLS", 10 * N_ROWS, hifm, "27,600 cells, and a table in memory takes at most 12,000"),
        ("tables.columns.MAX_LEVELS", 19, hifm, "20 categories, over the limit of 19"),
        ("models.hifm.inputs.MAX_COLUMNS", 22, hifm, "23 predictors and category levels"),
        ("models.gfa.inputs.MAX_COLUMNS", 2, gfa, "3 columns, and GFA takes at most 2"),
        ("models.gfa.inputs.MAX_CELLS", 10 * N_ROWS, gfa, "26,400 cells, and GFA"),
        ("models.hitf.inputs.MAX_ENTRIES", 100, hitf, "HITF takes at most 100"),
        ("models.hitf.inputs.MAX_ITEMS", 10, hitf, "over 10 items"),
        ("models.fusion.inputs.MAX_TERMS", 2, fusion, "at most 2 terms"),
        ("models.fusion.inputs.MAX_CELLS", 100, fusion, "and 100 cells"),
        ("models.fusion.inputs.MAX_UNITS", 19, fusion, "from 2 to 19 values"),
        ("models.fusion.inputs.MAX_JOINED_UNITS", 19, lambda: fusion(["x", "z"]), "from 2 to 19 values"),
        ("evaluation.resampling.MAX_WEIGHTS", 1000, bootstrap, "1,200,000 draws of a patient"),
    ],
)
def test_a_lowered_limit_is_enforced(monkeypatch, limit, value, call, message):
    monkeypatch.setattr(f"phenorisk.{limit}", value)
    with pytest.raises(InputError, match=message):
        call()


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: HIFM().fit(X, EVENTS), "31 outcomes, and HIFM takes at most 30"),
        (lambda: HIFM().fit(X, Y, population=SITES), "51 populations, and HIFM takes at most 50"),
        (lambda: HIFM(n_components=101).fit(X, Y), "from 1 to 100"),
        (lambda: GFA(n_components=101).check_settings(), "from 1 to 100"),
        (lambda: HITF(n_components=201).check_settings(), "from 1 to 200"),
        (lambda: fusion(list("abcdef")), "from 1 to 5"),
        (lambda: bootstrap(n_resamples=100_001), "from 1 to 100,000"),
        (lambda: bootstrap(groups=SITES.to_frame()), "over 50 different values"),
    ],
)
def test_one_past_a_limit_is_refused(call, message):
    with pytest.raises(InputError, match=message):
        call()


@pytest.mark.parametrize(
    ("n_outcomes", "population", "limit", "message"),
    [
        (31, None, None, "31 outcomes"),
        (1, "site", None, "51 populations"),
        (1, None, "models.hifm.inputs.MAX_COLUMNS", "predictors and category levels"),
        (1, None, "study.check.MAX_CELLS", "a study takes at most 10"),
    ],
)
def test_check_refuses_what_a_run_would_meet_only_after_tuning_the_rivals(
    tmp_path, monkeypatch, n_outcomes, population, limit, message
):
    outcomes, data, study = EVENTS.iloc[:, :n_outcomes], tmp_path / "table.csv", tmp_path / "study.toml"
    pd.concat([X, outcomes, SITES], axis=1).to_csv(data, index=False)
    init_study(data, study, outcomes=list(outcomes), population=population)
    if limit:
        monkeypatch.setattr(f"phenorisk.{limit}", 10)
    assert message in " ".join(check_study(study).errors)


@pytest.mark.parametrize(
    ("limit", "call", "message"),
    [
        ("cohort.rows.MAX_DECISIONS", write_cohort, "decisions, and a cohort takes at most 3"),
        ("cohort.vocabulary.MAX_BYTES", write_cohort, "GB for a feature"),
        ("study.study_file.MAX_BYTES", read_study, "too large for a study file"),
        ("study.init_survey.MOST_TABLES", lambda path: init_study(path.parent, path.with_stem("new")), "than 3 tables"),
    ],
)
def test_an_extract_past_a_limit_is_refused(tmp_path, monkeypatch, limit, call, message):
    study = write_demo(tmp_path, n_patients=300)
    monkeypatch.setattr(f"phenorisk.{limit}", 3)
    with pytest.raises(InputError, match=message):
        call(study)


def test_too_many_rows_in_partitions_are_refused(tmp_path, monkeypatch):
    duckdb.from_df(X[["x"]]).write_parquet(str(tmp_path / "part.parquet"))
    monkeypatch.setattr("phenorisk.tables.partitions.MAX_ROWS", N_ROWS - 1)
    with pytest.raises(InputError, match="limit of 1,199 rows"):
        Partitions(tmp_path)
