"""Ordinary exports that would give a wrong cell without a word."""

import numpy as np
import pytest

from phenorisk.errors import InputError
from phenorisk.study.decisions import read_decisions
from phenorisk.study.extract import decisions_from
from phenorisk.study.study_file import read_study

LAB = ("patient", "time", "code", "value", "unit")
MEASURED = {"value": "value", "unit": "unit"}


def definitions_of(path):
    _, decisions = read_decisions(read_study(path), path)
    return decisions.learn(np.arange(len(decisions.table))).definitions


@pytest.mark.parametrize(("spelling", "cause"), [("{:03}", "leading zeros"), ("E{}", "in any row")])
def test_codes_that_lose_their_stay_never_count_before_discharge(hospital, spelling, cause):
    stays = range(90, 110)
    hospital.write("stays", stay=[spelling.format(stay) for stay in stays], left=hospital.day(5))
    hospital.write("events", patient="p0", time=hospital.day(-2), code="x", stay=stays)
    with pytest.raises(InputError, match=f"'stay' is not in stays.*{cause}"):
        hospital.flags({"join": [{"file": "stays", "on": "stay"}], "not_before": "left"}, x="x")


def test_a_filter_matches_whole_numbers_that_were_saved_as_floats(hospital):
    hospital.write("events", patient=hospital.ids, time=hospital.day(-1), code="x", cancelled=[1.0, 0.0, None])
    assert hospital.flags({"unless": {"cancelled": "1"}}, x="x") == {"x": [0, 1, 1]}
    hospital.write("events", patient=hospital.ids, time=hospital.day(-1), code="x", kind=["250", "250.0", ""])
    assert hospital.flags({"where": {"kind": "250"}}, x="x") == {"x": [1, 0, 0]}


def test_a_placeholder_for_no_death_bars_no_one_from_a_list(hospital):
    hospital.write("patients", patient=hospital.ids, born="1950-01-01", died=["9999-12-31", "2099-12-31", "2017-01-01"])
    _, decisions = decisions_from(definitions_of(hospital.study()), hospital.folder, with_outcomes=False)
    assert decisions.dead.tolist() == [False, False, True]


def test_an_early_placeholder_does_not_leave_only_those_who_died(hospital):
    hospital.populate(30)
    hospital.write("patients", patient=hospital.ids, born="1950-01-01", died=["1900-01-01"] * 25 + ["2017-01-01"] * 5)
    with pytest.raises(InputError, match="death is before the decision in 25 rows"):
        hospital.cohort()


def test_the_first_of_a_persons_stays_is_the_earliest(hospital):
    hospital.write("patients", patient=hospital.ids, person="one", born="1950-01-01", died="")
    hospital.write("decisions", patient=hospital.ids, time=[hospital.day(day) for day in (9, 0, 5)])
    cohort = hospital.cohort(patients={"person": "person"}, decisions={"keep": "first"})
    assert cohort.table["decision_id"].tolist() == ["p1"]


def test_a_value_is_never_scored_in_another_unit(hospital):
    hospital.populate(12)

    def measure(value, unit):
        hospital.events(*((patient, -1, "creat", value, unit) for patient in hospital.ids), columns=LAB)

    measure(1.0, "mg/dL")
    latest = {"source": "events", "take": "latest"}
    named = definitions_of(hospital.study(MEASURED, features={"creatinine": latest | {"codes": "creat"}}))
    learned = definitions_of(hospital.study(MEASURED, features={"lab": latest}))
    measure(1.2, "MG/DL")
    assert not decisions_from(named, hospital.folder, with_outcomes=False)[0].errors
    measure(88, "umol/L")
    findings, _ = decisions_from(named, hospital.folder, with_outcomes=False)
    assert "creatinine is in 'umol/l', but the model learned it in 'mg/dl'" in findings.errors[0]
    predictors = decisions_from(learned, hospital.folder, with_outcomes=False)[1].learn(None)
    assert predictors.table["lab: creat (mg/dl)"].isna().all()
    assert "another unit" in predictors.notes[0]


@pytest.mark.parametrize(("key", "column"), [("code", "actual_procedure"), ("age", "age_at_discharge")])
def test_a_decisions_code_and_age_are_not_taken_from_later(hospital, key, column):
    hospital.write("decisions", patient=hospital.ids, time=hospital.day(0), **{column: "70"})
    with pytest.raises(InputError, match="filled in after the decision"):
        hospital.cohort(decisions={key: column})
    assert len(hospital.cohort(decisions={key: column}, known_at_decision=[column]).table) == 3


def test_a_units_id_is_one_unit_however_it_was_saved(hospital):
    rows = zip(hospital.ids, [-1] * 3, ["hb"] * 3, [11, 12, 13], ["8713", "8713.0", "0"], strict=True)
    hospital.events(*rows, columns=LAB)
    cohort = hospital.cohort(MEASURED, features={"hb": {"source": "events", "take": "latest", "codes": "hb"}})
    assert cohort.table["hb"].tolist() == [11, 12, 13]


def test_an_outcomes_code_matches_a_column_of_floats(hospital):
    hospital.write("decisions", patient=hospital.ids, time=hospital.day(0), grade=[3.0, 1.0, None])
    table = hospital.cohort(outcomes={"severe": {"column": "grade", "codes": ["3", "4"]}}).table
    assert table["severe"].fillna(-1).tolist() == [1, 0, -1]


def test_follow_up_is_not_finished_by_a_mistyped_year_or_by_another_table(hospital):
    hospital.write("decisions", patient=hospital.ids, time=[hospital.day(day) for day in (-200, -110, -10)])
    hospital.events(*(("p0", -100 - j % 50, "x") for j in range(1_000)))
    hospital.write("labs", patient="p0", time=[*(hospital.day(-(j % 50)) for j in range(1_000)), "2019-06-01"])
    table = hospital.cohort(
        ends="last record",
        events={"labs": {"file": "labs", "patient": "patient", "time": "time"}},
        outcomes={"death": {"death": True, "days": 30}, "other": {"source": "events", "codes": "y", "days": 30}},
    ).table
    assert table[["death", "other"]].fillna(-1).to_dict("list") == {"death": [0, 0, -1], "other": [0, -1, -1]}
