from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from sklearn.metrics import roc_auc_score

from phenorisk import Runtime
from phenorisk.simulate import simulate_hospital
from phenorisk.study import check_study, risk
from phenorisk.study.check import build_cohort
from phenorisk.study.study_file import read_study

STUDY = """
format_version = 1
outcomes = {complication_30d = "binary"}
predictors = {age = "continuous", copd = "binary", albumin = "continuous"}
populations = {target = "age >= 70"}
audit = {groups = ["race"]}
model = {n_components = 2, n_jobs = 1}
[data]
path = "data.csv"
id = "patient_id"
"""
DATED = 'time = "day"\n'


@pytest.fixture
def write(tmp_path, rng):
    def write(text="", n_rows=2000, **columns):
        table = simulate_hospital(n_rows, seed=3).operations
        days = np.datetime64("2022-01-03") + rng.integers(140, size=n_rows)
        table.assign(**{"day": days, "seen": rng.random(n_rows) < 0.1} | columns).to_csv(
            tmp_path / "data.csv", index=False
        )
        (tmp_path / "study.toml").write_text(STUDY + text)
        return tmp_path / "study.toml"

    return write


def cohort_of(path):
    findings, cohort = build_cohort(read_study(path), path)
    findings.raise_errors()
    return cohort


@pytest.mark.parametrize(
    ("text", "n_rows", "kind"),
    [
        ("", 2000, "patient"),
        (DATED, 2000, "time"),
        (DATED + '[split]\nby = "patient"', 2000, "patient"),
        (DATED, 600, "cross-validation"),
        ("[split]\ntest_share = 0.3", 600, "patient"),
        ("[split]\nfolds = 3", 2000, "cross-validation"),
    ],
)
def test_each_split_keeps_patients_apart_and_leaves_out_the_treated(write, text, n_rows, kind):
    cohort = cohort_of(write(text + '\n[referral]\nalready_referred = "seen = 1"', n_rows))
    treated = (cohort.table["seen"] == "True").to_numpy()
    assert cohort.split.kind == kind
    for train, test in cohort.split.folds:
        assert set(cohort.patients[train]).isdisjoint(cohort.patients[test])
        assert not treated[np.r_[train, test]].any()
        assert cohort.flow["decisions"].iloc[-1] == len(train) + len(test)
    assert cohort.flow["decisions"].tolist()[:2] == [n_rows, (~treated).sum()]
    if kind == "time":
        assert cohort.times[cohort.train].max() < cohort.times[cohort.test].min()


def test_dates_that_cannot_be_split_give_a_random_split_with_a_warning(write):
    path = write(DATED, day="2022-01-03")
    assert cohort_of(path).split.kind == "patient"
    assert any("not by time" in warning for warning in check_study(path).warnings)


def test_every_mistake_in_the_referral_is_found_in_one_pass(write):
    referral = """[split]\nby = "time"\n[referral]\nslots_per_week = 5\namong = "frail"\ncombine = {death = 2}
    rule = "complication_30d = 1"\nalready_referred = "age > 0"\nage = "years"
    """
    errors = "\n".join(check_study(write(referral)).errors)
    for expected in (
        '"time" needs',
        "slots_per_week needs",
        "'frail'",
        "'death'",
        "uses the outcome",
        "every row",
        "'years'",
    ):
        assert expected in errors


def test_weekly_referral_among_the_target_uses_the_held_out_share_of_each_week(write):
    referral = '[split]\nby = "patient"\n[referral]\nslots_per_week = 4\namong = "target"\nrule = "age >= 80"'
    cohort = cohort_of(write(DATED + referral))
    result = risk.study_risk(cohort.study, cohort, Runtime())
    rows = pd.DataFrame({"week": cohort.times.dt.to_period("W"), "held_out": cohort.table.index.isin(cohort.test)})
    rows = rows[cohort.populations == "target"]
    counts = result.referral.counts.set_index(["scenario", "strategy"]).sort_index()
    slots = 4 * rows["week"].nunique() * rows["held_out"].mean()
    np.testing.assert_allclose(counts.loc["stated", "referred"], slots, rtol=0.05)
    by_rule = cohort.test[cohort.table["age"].astype(int)[cohort.test] >= 80]
    assert counts.loc[("rule", "Hand rule"), "events"].item() == cohort.outcomes.iloc[by_rule, 0].sum()
    assert len(result.referral.strategies) == 7
    assert set(result.referral.shifts["grouping"]) == {"overall", "population", "race"}
    assert set(result.evaluation.audits) == {"race"}


def test_a_patient_takes_one_slot_in_a_week(write):
    monday = np.datetime64("2022-01-03") + 7 * (np.arange(2000) // 200)
    days = monday + np.tile([4, 1, 6, 7], 500)
    path = write(DATED + "[referral]\nslots_per_week = 4", patient_id=np.arange(2000) // 4, day=days)
    assert cohort_of(path).candidates.eligible.tolist() == [False, True, False, True] * 500
    assert any("one slot in a week" in warning and "1,000 rows" in warning for warning in check_study(path).warnings)


def test_cross_validation_relearns_in_each_fold_and_saves_the_first_folds_model(write, monkeypatch):
    cohort, learned, seen = cohort_of(write("[split]\nfolds = 3", 500)), [], {}
    watched = replace(cohort, learn=lambda train: learned.append(train) or cohort.learn(train))
    evaluate = risk.evaluate
    monkeypatch.setattr(risk, "evaluate", lambda y, risks, **rest: seen.update(risks) or evaluate(y, risks, **rest))
    result = risk.study_risk(cohort.study, watched, Runtime())
    assert result.referral is None
    assert [rows.tolist() for rows in learned] == [train.tolist() for train, _ in cohort.split.folds[1:]]
    saved, pooled = (
        result.model.predict_proba(cohort.table.assign(population=cohort.populations)),
        seen["HIFM"].to_numpy(),
    )
    np.testing.assert_allclose(saved[cohort.test], pooled[cohort.test], rtol=1e-4)
    assert not np.allclose(saved[cohort.train], pooled[cohort.train], rtol=1e-2)
    reported = result.evaluation.metrics.query("population == 'overall' and metric == 'auroc'")["estimate"].iloc[0]
    assert reported == pytest.approx(roc_auc_score(cohort.outcomes.iloc[:, 0], pooled))
