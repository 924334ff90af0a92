"""What falls in a look-back or an outcome's window, and that nothing later can reach a predictor."""

from datetime import date, datetime, timedelta

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from twins import cohort as twin

from phenorisk.cohort import features
from phenorisk.study.decisions import read_decisions
from phenorisk.study.extract import decisions_from
from phenorisk.study.study_file import read_study

SOURCE = {"value": "value", "until": "stopped"}
FEATURES = {
    "has_a": {"source": "events", "codes": "a"},
    "n_codes": {"source": "events", "take": "count"},
    "n_active": {"source": "events", "take": "count", "active": True},
    "latest_a": {"source": "events", "codes": "a", "take": "latest"},
}
LEARNED = {"codes": {"source": "events", "most": 2}, "values": {"source": "events", "take": "latest"}}
OUTCOMES = {"b_follows": {"source": "events", "codes": "b", "days": 5}, "dies": {"death": True, "days": 5}}
COLUMNS = ["patient", "time", "code", "value", "stopped"]


def crowd(hospital, random, origin):
    """Times on a coarse grid, half of them dates alone, so that ties and boundaries are common."""

    def moment(low, high):
        return origin + timedelta(int(random.integers(low, high)), hours=int(random.choice([0, 0, 9, 14])))

    def sometimes(value):
        return value if random.random() < 0.6 else None

    deaths = {patient: sometimes(moment(2, 25)) for patient in hospital.ids}
    decisions = sorted({(patient, moment(-3, 3)) for patient in hospital.ids * 2})
    decisions = [(patient, when, when + timedelta(int(random.integers(3)))) for patient, when in decisions]
    events = [
        (
            patient,
            moment(-14, 10),
            random.choice([*"aabcd"]),
            sometimes(random.integers(9) / 2),
            sometimes(moment(-3, 4)),
        )
        for patient in hospital.ids * 8
    ]
    write(hospital, deaths, decisions, events)
    return deaths, decisions, events


def write(hospital, deaths, decisions, events):
    hospital.write("patients", patient=list(deaths), born="1900-01-01", died=list(deaths.values()))
    hospital.write("decisions", **pd.DataFrame(decisions, columns=["patient", "time", "surgery"]))
    hospital.write("events", **pd.DataFrame(events, columns=COLUMNS))


def study(hospital, ends, extra=None):
    settings = {"look_back_days": 10, "ends": ends, "decisions": {"follow_up_from": "surgery"}}
    return hospital.study(SOURCE, features=FEATURES | (extra or {}), outcomes=OUTCOMES, **settings)


def decided(path):
    findings, decisions = read_decisions(read_study(path), path)
    findings.raise_errors()
    return decisions


@pytest.mark.parametrize("origin", [datetime(2016, 2, 28), datetime(1969, 12, 31)])
def test_the_queries_agree_with_plain_loops(hospital, rng, origin):
    hospital.populate(150)
    deaths, decisions, events = crowd(hospital, rng, origin)
    ends = origin.date() + timedelta(7)
    expected = pd.DataFrame(
        twin.row(when, begins, deaths[patient], [event[1:] for event in events if event[0] == patient], ends)
        for patient, when, begins in decisions
        if deaths[patient] is None or twin.known(deaths[patient]) > when
    ).astype(float)
    pd.testing.assert_frame_equal(decided(study(hospital, ends)).table[list(expected)].astype(float), expected)
    assert expected.nunique().min() > 1


def rewrite_the_future(hospital, seed):
    """The predictors of each patient's first decision, before and after all that follows it is changed."""
    random = np.random.default_rng(seed)
    deaths, decisions, events = crowd(hospital, random, datetime(2016, 6, 15))
    first = {patient: when for patient, when, _ in reversed(decisions)}
    trained = decided(study(hospital, date(2016, 7, 1), LEARNED))
    learned = trained.learn(np.arange(0, len(trained.table), 2))

    def later(patient):
        return first[patient] + timedelta(int(random.integers(3)))

    def is_future(patient, moment):
        return moment is None or twin.known(moment) >= first[patient]

    changed = [
        (patient, when, code, value, later(patient) if is_future(patient, stopped) else stopped)
        for patient, when, code, value, stopped in events
        if not is_future(patient, when)
    ]
    changed += [(patient, later(patient), random.choice([*"abcz"]), 99, None) for patient in hospital.ids * 2]
    deaths = {p: later(p) + timedelta(1) if is_future(p, death) else death for p, death in deaths.items()}
    write(hospital, deaths, [(patient, when, later(patient)) for patient, when in first.items()], changed[::-1])
    new = decisions_from(learned.definitions, hospital.folder, with_outcomes=False)[1]
    before = learned.table.set_index([trained.table["patient_id"], trained.times])
    after = new.learn(None).table.set_index([new.table["patient_id"], new.times])
    return before.loc[before.index.intersection(after.index)], after.loc[before.index.intersection(after.index)]


@settings(max_examples=8)
@given(seed=st.integers(0, 2**32 - 1))
def test_nothing_recorded_after_a_decision_reaches_its_predictors(make_hospital, seed):
    before, after = rewrite_the_future(make_hospital(60), seed)
    assert len(before) > 50
    assert "codes: other" in before
    pd.testing.assert_frame_equal(before, after)


def test_a_window_that_takes_in_the_decisions_own_moment_is_caught(make_hospital, monkeypatch):
    right = features.looking_back
    monkeypatch.setattr(features, "looking_back", lambda days: right(days).replace("< d.decided", "<= d.decided"))
    before, after = rewrite_the_future(make_hospital(60), 0)
    assert not before.equals(after)


def test_a_new_extract_gets_the_features_of_training_even_if_the_public_maps_change(hospital, rng, monkeypatch):
    hospital.populate(200)
    codes = ["428.0", "I50.9", "250.00", "E11.9", "401.9", "I10", "486", "J18.9", "N18.3", "042", "C78.0", "Z99.2"]
    hospital.events(*((patient, -5, rng.choice(codes)) for patient in hospital.ids * 3))
    groups = {name: {"source": "events", "groups": name} for name in ("elixhauser", "ccs", "ccsr")}
    trained = decided(hospital.study({"system": "icd"}, features=groups | {"stem": {"source": "events", "prefix": 3}}))
    learned = trained.learn(np.arange(100))
    failure = learned.table["congestive_heart_failure"]
    assert failure.equals(learned.table["ccs: 108 Congestive heart failure; nonhypertensive"].rename(failure.name))
    assert failure.equals(learned.table.filter(like="ccsr: CIR019").iloc[:, 0].rename(failure.name))
    monkeypatch.setattr("phenorisk.cohort.definitions.public_groups", None)
    hospital.write("decisions", patient=hospital.ids[150:][::-1], time=hospital.day(0))
    new = decisions_from(learned.definitions, hospital.folder, with_outcomes=False)[1].learn(None)
    pd.testing.assert_frame_equal(new.table, learned.table.iloc[150:].reset_index(drop=True))


def test_minutes_need_no_dates(hospital):
    hospital.write("patients", patient=hospital.ids, person=["a", "a", "b"], age="70", status=["Expired", "Alive", ""])
    hospital.write("events", patient=hospital.ids, time=[0, 1440, 1440 + 2 * 1440], code="x")
    x = {"source": "events", "codes": "x"}
    result = hospital.cohort(
        dates="minutes",
        ends="complete",
        patients={"birth": None, "death": None, "age": "age", "person": "person"},
        decisions={"file": "patients", "time": 1440},
        features={"before": x},
        outcomes={"after": x | {"days": 2}, "died": {"column": "status", "codes": "expired"}},
    )
    assert result.table[["before", "after", "died"]].fillna(-1).to_numpy().tolist() == [
        [1, 0, 1],
        [0, 0, 0],
        [0, 1, -1],
    ]
    assert result.flow.iloc[-1].tolist()[1:] == [3, 2]


def test_follow_up_ends_with_observation_and_existing_disease_can_be_unknown(hospital):
    periods = [("p0", -400, 29), ("p0", 40, 99), ("p1", -400, 30), ("p2", -400, 30)]
    patients, starts, ends = zip(*periods, strict=True)
    hospital.write("periods", patient=patients, start=map(hospital.day, starts), end=list(map(hospital.day, ends)))
    hospital.events(("p1", 5, "x"), ("p2", -5, "x"), ("p2", 5, "x"))
    table = hospital.cohort(
        observation={"file": "periods", "patient": "patient", "start": "start", "end": "end"},
        outcomes={"new": {"source": "events", "days": 30, "if_existing": "unknown"}},
    ).table
    assert table["new"].fillna(-1).tolist() == [-1, 1, -1]


def test_each_criterion_reports_what_it_costs(hospital):
    hospital.populate(5)
    born, died = ["2010-01-01", *["1950-01-01"] * 4], ["", hospital.day(-1), "", "", ""]
    hospital.write("patients", patient=hospital.ids, born=born, died=died)
    days = [("p0", 0), ("p1", 0), ("p2", 0), ("p2", 0), ("p2", 9), ("p3", None), ("p4", 0), ("stranger", 0)]
    hospital.write(
        "decisions", patient=[p for p, _ in days], time=["" if d is None else hospital.day(d) for _, d in days]
    )
    result = hospital.cohort(eligible={"Adults": "age >= 18"}, decisions={"keep": "first"})
    assert result.flow["decisions"].tolist() == [8, 7, 6, 5, 4, 3, 2]
    assert result.flow["patients"].tolist() == [6, 5, 4, 4, 3, 2, 2]
    assert result.table["patient_id"].tolist() == ["p2", "p4"]
    assert "8" not in result.summary
