"""Twenty ways in which hospital extracts have misled other tools, each with its near relatives."""

import gzip
import json
import os
import subprocess
import sys
from datetime import date

import duckdb
import numpy as np
import pandas as pd
import pytest

from phenorisk.errors import InputError
from phenorisk.study import check_study, run_study, score_table
from phenorisk.study.decisions import read_decisions
from phenorisk.study.extract import decisions_from
from phenorisk.study.study_file import read_study

ICD = {"system": "icd"}
ELIXHAUSER = {"comorbidities": {"source": "events", "groups": "elixhauser"}}


def said(result, *words):
    return any(all(word in line for word in words) for line in result.warnings)


def labels(result, name):
    return result.table[name].astype(object).fillna("unknown").tolist()


def test_1_codes_that_differ_in_leading_zeros_stay_apart(hospital):
    hospital.populate(6)
    codes = ["0117", "117", "042", "0042", "250.0", "250"]
    hospital.events(*((patient, -1, code) for patient, code in zip(hospital.ids, codes, strict=True)))
    flags = hospital.flags(**{f"list{j}": code for j, code in enumerate(codes)})
    assert list(flags.values()) == np.eye(6).tolist()


def test_1_a_late_zero_survives_many_plain_numbers_and_na_is_sodium(hospital):
    hospital.events(*[("p0", -1, "389")] * 30_000, ("p1", -1, "0389"), ("p2", -1, "NA"))
    assert hospital.flags(sepsis="0389", sodium="na") == {"sepsis": [0, 1, 0], "sodium": [0, 0, 1]}


@pytest.mark.parametrize("code", ["39", "39.1::DOUBLE", "39.10::DECIMAL(5, 2)"])
def test_2_codes_stored_as_numbers_are_refused(hospital, code):
    (hospital.folder / "events.csv").unlink()
    duckdb.sql(f"SELECT 'p0' patient, DATE '2016-01-01' \"time\", {code} code").to_parquet(
        str(hospital.folder / "events.parquet")
    )
    with pytest.raises(InputError, match="events: column 'code' stores codes as numbers"):
        hospital.flags(any="*")
    assert hospital.flags({"system": "number"}, any="39*") == {"any": [1, 0, 0]}


def test_2_so_are_codes_that_one_shard_stores_as_numbers(hospital):
    (hospital.folder / "shards").mkdir()
    for j, code in enumerate(["'V57'", "39::BIGINT"]):
        rows = duckdb.sql(f"SELECT 'p0' patient, DATE '2016-01-01' \"time\", {code} code")
        rows.to_parquet(str(hospital.folder / "shards" / f"{j}.parquet"))
    with pytest.raises(InputError, match="stores codes as numbers"):
        hospital.flags({"file": "shards"}, any="*")


def test_2_a_csv_file_that_lost_its_zeros_is_refused(hospital):
    hospital.events(("p0", -1, "38.9"), ("p1", -1, "428.0"))
    with pytest.raises(InputError, match="has been stored as numbers"):
        hospital.flags(ICD, failure="428")


def test_3_dots_do_not_matter_and_trailing_zeros_do(hospital):
    hospital.events(("p0", -1, "345.10"), ("p1", -1, " 34510 "), ("p2", -1, "345.1"))
    assert hospital.flags(ICD, exact="345.10", family="3451") == {"exact": [1, 1, 0], "family": [1, 1, 1]}


def test_3_numeric_excel_cells_are_flagged(hospital):
    (hospital.folder / "events.csv").unlink()
    rows = {"patient": ["p0", "p1"], "time": pd.Timestamp("2016-01-01"), "code": ["I50.9", 345.1]}
    pd.DataFrame(rows).to_excel(hospital.folder / "events.xlsx", index=False)
    with pytest.raises(InputError, match="stores codes as numbers"):
        hospital.flags(ICD, failure="I50")


def test_4_both_versions_feed_one_flag_and_a_code_of_either_is_reported(hospital):
    hospital.events(("p0", -300, "4280"), ("p0", -3, "I50.9"), ("p1", -3, "i509"), ("p2", -3, "E8889"))
    result = hospital.cohort(ICD, features=ELIXHAUSER | {"n": {**ELIXHAUSER["comorbidities"], "take": "count"}})
    assert result.table["congestive_heart_failure"].tolist() == result.table["n"].tolist() == [1, 1, 0]
    assert said(result, "ambiguous", "icd10_from")


@pytest.mark.parametrize("rule", [{"version": "version"}, {"icd10_from": date(2015, 10, 1)}])
def test_4_a_version_or_a_date_settles_a_code_of_either(hospital, rule):
    # E876 is low potassium in ICD-10, and a misadventure in care in ICD-9.
    rows = ("p0", -300, "E876", "9"), ("p1", -3, "E876", "ICD10CM")
    hospital.events(*rows, columns=["patient", "time", "code", "version"])
    result = hospital.cohort(ICD | rule, features=ELIXHAUSER)
    assert result.table["fluid_and_electrolyte_disorders"].tolist() == [0, 1, 0]
    assert not said(result, "ambiguous")


def test_5_codes_of_the_other_version_are_counted(hospital):
    hospital.events(*[("p0", -day, "414.01, I25.10") for day in range(1, 13)], ("p1", -1, "414.01"))
    features = {"ten": {"source": "events", "codes": "I25"}, "nine": {"source": "events", "codes": "414"}}
    result = hospital.cohort({"system": "icd9", "separator": ","}, features=features)
    assert result.table[["ten", "nine"]].to_dict("list") == {"ten": [1, 0, 0], "nine": [1, 1, 0]}
    assert said(result, "12 rows", "not of the declared ICD version")


def test_6_masked_ages_need_declaring_and_stay_old(hospital):
    hospital.write("patients", patient=hospital.ids, born=["1804-03-01", "2039-03-02", "2039-03-01"], died="")
    hospital.write("decisions", patient=hospital.ids, time="2104-03-01")
    with pytest.raises(InputError, match="top_age"):
        hospital.cohort()
    assert hospital.cohort(patients={"top_age": 90}).table["age"].tolist() == [90, 64, 65]
    hospital.write("decisions", patient=hospital.ids, time="2104-03-01", age=["> 89", "89", ">=90"])
    result = hospital.cohort(patients={"birth": None}, decisions={"age": "age"})
    assert result.table["age"].tolist() == [90, 89, 90]


def test_7_an_anchor_age_moves_with_the_years(hospital):
    hospital.write("patients", patient=hospital.ids, age=60, year=2150, died="")
    hospital.write("decisions", patient=hospital.ids, time=["2160-01-01", "2150-06-01", "2152-06-01"])
    anchored = {"birth": None, "age": "age"}
    assert hospital.cohort(patients=anchored | {"age_year": "year"}).table["age"].tolist() == [70, 60, 62]
    with pytest.raises(InputError, match="would be reused"):
        hospital.cohort(patients=anchored)


def test_8_offsets_are_applied(hospital):
    hospital.write("decisions", patient=hospital.ids, time="2018-08-03T22:30:00Z")
    times = ["2018-08-03 22:20:52+00:00", "2018-08-03 22:20:52-01:00", "2018-08-04T00:20:52.123+0200"]
    hospital.events(*((patient, time, "x") for patient, time in zip(hospital.ids, times, strict=True)))
    assert hospital.flags(before="x") == {"before": [1, 0, 1]}
    local = hospital.cohort(time_zone="Europe/Paris").table["decision_time"]
    assert str(local[0]) == "2018-08-04 00:30:00"


@pytest.mark.parametrize("bad", ["2016-02-30", "42370", "03/04/16", "2016-01-01 25:00", "soon"])
def test_8_unreadable_dates_are_counted_and_stop_the_run(hospital, bad):
    hospital.events(*[("p0", bad, "x")] * 12, ("p1", -1, "x"))
    with pytest.raises(InputError, match=r"events: column 'time' has an unreadable .* in 12 rows"):
        hospital.flags(any="x")


@pytest.fixture(scope="module")
def clinic(make_hospital):
    """300 patients whose risk follows a procedure, a flag and a lab value."""
    hospital, random = make_hospital(300), np.random.default_rng(0)
    planned, frail = random.choice(["hip", "knee", "eye"], 300).tolist(), random.integers(0, 2, 300)
    planned[:24] = [f"rare{j // 2}" for j in range(24)]
    died = random.random(300) < 0.15 + 0.3 * frail
    hospital.decisions = pd.DataFrame(
        {"patient": hospital.ids, "time": hospital.day(0), "planned": planned, "frail": frail}
    ).assign(site=random.choice(["north", "south"], 300), smoking=random.choice(["now", "past", "never", ""], 300))
    hospital.write("decisions", **hospital.decisions)
    hospital.write("patients", patient=hospital.ids, born="1950-01-01", died=np.where(died, hospital.day(9), ""))
    values = random.normal(27, 4, 300).round(1)
    hospital.events(*zip(hospital.ids, [-5] * 300, ["bmi"] * 300, values, strict=True), columns=LAB)
    hospital.settings = {
        "source": {"value": "value"},
        "decisions": {"code": "planned", "columns": ["frail", "site", "smoking"]},
        "features": {"procedure": {"source": "decisions"}, "labs": {"source": "events", "take": "latest"}},
        "outcomes": {"death": {"death": True, "days": 30}},
    }
    return hospital


LAB = ["patient", "time", "code", "value"]


@pytest.fixture(scope="module")
def model(clinic):
    sections = {
        "predictors": {"frail": "binary", "smoking": "categorical"},
        "populations": {"column": "site"},
        "split": {"test_share": 0.3},
        "model": {"n_components": 2},
    }
    before = {path: path.read_bytes() for path in clinic.folder.iterdir()}
    result = run_study(clinic.study(sections=sections, **clinic.settings), clinic.folder.parent / "out")
    assert before == {path: path.read_bytes() for path in clinic.folder.iterdir()}
    return clinic.folder.parent / "out" / "model.phenorisk", result.model


def risks(clinic, model, decisions):
    clinic.write("decisions", **decisions)
    try:
        scores = score_table(model[0], clinic.folder)
    finally:
        clinic.write("decisions", **clinic.decisions)
    return scores.table.set_index("patient_id")["risk_death"].sort_index(), scores


@pytest.mark.parametrize("section", [{"split": {"by": "time"}}, {"referral": {"slots_per_week": 5}}])
def test_9_shifted_dates_give_no_time_split_and_no_weeks(clinic, section):
    findings = check_study(clinic.study(sections=section, dates="shifted", ends="complete", **clinic.settings))
    assert any("date" in error for error in findings.errors)


def test_10_billing_codes_date_from_discharge(hospital):
    stays = {"stay": [1, 2, 3], "admitted": [-2, -9, -2], "discharged": [5, -4, 45]}
    hospital.write("stays", stay=stays["stay"], **{k: list(map(hospital.day, stays[k])) for k in list(stays)[1:]})
    hospital.write("events", patient=hospital.ids, stay=stays["stay"], code="I21.0")
    source = ICD | {"join": [{"file": "stays", "on": "stay"}], "time": "discharged", "since": "admitted"}
    infarct = {"source": "events", "codes": "I21"}
    result = hospital.cohort(source, features={"before": infarct}, outcomes={"after": infarct | {"days": 30}})
    assert result.table[["before", "after"]].to_dict("list") == {"before": [0, 1, 0], "after": [1, 0, 1]}
    assert said(hospital.cohort(source | {"time": "admitted"}), "only after discharge")


def test_11_deaths_and_later_events_change_no_predictor(hospital):
    past = [("p0", -5, "a"), ("p1", -360, "a"), ("p2", -370, "a")]
    hospital.events(*past)
    before = hospital.flags(a="a")
    hospital.write("patients", patient=hospital.ids, born="1950-12-31", died=hospital.day(3))
    hospital.events(*past, ("p2", 0, "a"), ("p2", 2, "a"))
    assert hospital.flags(a="a") == before == {"a": [1, 1, 0]}


@pytest.mark.parametrize("column", ["died", "length_of_stay", "DischargeLocation"])
@pytest.mark.parametrize("use", ["predictors", "eligible", "target"])
def test_11_columns_filled_in_later_cannot_be_used(hospital, column, use):
    hospital.write("patients", patient=hospital.ids, born="1950-12-31", **{"died": "", column: ""})
    sections = {"predictors": {"predictors": {"x": "binary"}}, "target": {"populations": {"target": "x = 1"}}}
    eligible = {"Some": "x IS NULL"} if use == "eligible" else None
    with pytest.raises(InputError, match=r"'x' is used .* (after the decision|a death)"):
        hospital.cohort(sections=sections.get(use), patients={"columns": {"x": column}}, eligible=eligible)


def test_11_nor_can_they_choose_the_decisions(hospital):
    hospital.write("decisions", patient=hospital.ids, time=hospital.day(0), discharged_to=["home", "home", "morgue"])
    chosen = {"where": {"discharged_to": "home"}}
    with pytest.raises(InputError, match="'discharged_to' chooses"):
        hospital.cohort(decisions=chosen)
    assert len(hospital.cohort(decisions=chosen, known_at_decision=["discharged_to"]).table) == 2


@pytest.mark.parametrize("hour", ["", " 14:00"])
def test_12_each_day_is_in_at_most_one_window(hospital, hour):
    hospital.populate(6)
    hospital.write("decisions", patient=hospital.ids, time=hospital.day(0) + hour)
    hospital.events(*zip(hospital.ids, [-366, -365, -1, 0, 30, 31], "xxxxxx", strict=True))
    x = {"source": "events", "codes": "x"}
    outcomes = {"after": x | {"days": 30}, "later": x | {"days": 30, "from_day": 1}}
    table = hospital.cohort(features={"before": x}, outcomes=outcomes).table
    assert table["before"].tolist() == [0, 1, 1, 0, 0, 0]
    assert table["after"].tolist() == [0, 0, 0, 1, 1, 0]
    assert table["later"].tolist() == [0, 0, 0, 0, 1, 0]


@pytest.mark.parametrize(("rule", "early_death"), [("unknown", "unknown"), ("no event", 0), ("event", 1)])
def test_13_unfinished_follow_up_is_unknown_and_early_death_follows_the_rule(hospital, rule, early_death):
    hospital.populate(5)
    hospital.write("decisions", patient=hospital.ids, time=[hospital.day(day) for day in (20, 20, 0, 0, 0)])
    hospital.write("patients", patient=hospital.ids, born="1950-12-31", died=["", "", *[hospital.day(3)] * 2, ""])
    hospital.events(("p1", 22, "x"), ("p3", 2, "x"))
    outcomes = {"x": {"source": "events", "days": 30, "if_dead": rule}, "death": {"death": True, "days": 30}}
    result = hospital.cohort(ends=date.fromisoformat(hospital.day(30)), outcomes=outcomes)
    assert labels(result, "x") == ["unknown", "unknown", early_death, 1, 0]
    assert labels(result, "death") == ["unknown", "unknown", 1, 1, 0]
    assert said(result, "follow-up is unfinished")


@pytest.mark.skipif(sys.platform != "linux", reason="reads the peak memory from /proc")
def test_14_ten_million_gzip_rows_stream_within_the_memory_limit(hospital):
    (hospital.folder / "events.csv").unlink()
    block = "".join(f"p{j % 2},2016-0{1 + j % 5}-1{j % 10},code{j % 997}\n" for j in range(100_000))
    members = [b"patient,time,code\n"], [block.encode()], [b"p2,2016-01-01,last\n"]
    head, body, tail = (gzip.compress(member[0], 1) for member in members)
    (hospital.folder / "events.csv.gz").write_bytes(head + body * 100 + tail)
    study = hospital.study(memory_mb=100, features={"last": {"source": "events", "codes": "last"}})
    script = (  # PyArrow is no dependency, but pandas loads its 40 MB wherever it is installed
        "import sys; sys.modules['pyarrow'] = None;"
        "from phenorisk.study import write_cohort; print(write_cohort(sys.argv[1]).table['last'].tolist());"
        "print(open('/proc/self/status').read().split('VmHWM:')[1].split()[0])"
    )
    run = subprocess.run([sys.executable, "-c", script, study], capture_output=True, text=True, env=os.environ)
    flags, kilobytes = run.stdout.splitlines() or pytest.fail(run.stderr)
    assert flags == "[0, 0, 1]"
    assert int(kilobytes) < 300 * 1024


def test_15_spellings_of_one_and_the_order_of_columns_leave_the_score(clinic, model):
    expected = risks(clinic, model, clinic.decisions)[0]
    for spelling in ({0: "0.0", 1: "1.0"}, {0: "False", 1: "True"}):
        changed = clinic.decisions.assign(frail=clinic.decisions["frail"].map(spelling)).iloc[::-1, ::-1]
        pd.testing.assert_series_equal(risks(clinic, model, changed)[0], expected)
    assert expected.nunique() > 10


def test_16_a_new_code_is_pooled_and_flagged_and_a_new_population_is_named(clinic, model):
    rare, new = (clinic.decisions.iloc[[0]].assign(planned=code) for code in ("rare0", "never seen"))
    pooled, scores = risks(clinic, model, new)
    assert pooled.equals(risks(clinic, model, rare)[0])
    assert said(scores, "new or rare", "procedure: other")
    with pytest.raises(InputError, match="east"):
        risks(clinic, model, new.assign(site="east"))


def test_17_one_row_scores_as_it_does_in_a_batch(clinic, model):
    alone = risks(clinic, model, clinic.decisions.iloc[[40]])[0]
    assert alone.iloc[0] == pytest.approx(risks(clinic, model, clinic.decisions)[0]["p040"], rel=1e-6)


def test_18_a_value_is_kept_and_its_gaps_are_reported(hospital):
    hospital.populate(60)
    values = [f"{20 + j / 10}" for j in range(36)] + ["", "NULL"] * 12
    hospital.events(
        *zip(hospital.ids, [-5] * 60, ["BMI"] * 60, values, strict=True), ("p001", -1, "BMI", ""), columns=LAB
    )
    result = hospital.cohort(
        {"value": "value"}, features={"bmi": {"source": "events", "codes": "bmi", "take": "latest"}}
    )
    assert result.table["bmi"][1] == 20.1
    assert result.table["bmi"].isna().sum() == 24
    assert said(result, "Missing", "bmi (24 rows)")


def test_19_drug_code_coverage_is_shown_and_none_stops_the_run(hospital):
    hospital.events(("p0", -1, "0002-0800"), ("p1", -1, "00002010403"), ("p2", -1, "0"), ("p2", -1, "0003-0001-01"))
    drugs = {"source": "events", "groups": {"first": "00002-0800", "second": "0002-0104"}}
    result = hospital.cohort({"system": "ndc"}, features={"drugs": drugs})
    assert result.table[["first", "second"]].to_dict("list") == {"first": [1, 0, 0], "second": [0, 1, 0]}
    assert said(result, "drugs: 33%", "unmapped")
    assert said(result, "holds no code")
    with pytest.raises(InputError, match="drugs: no code in events"):
        hospital.cohort({"system": "ndc"}, features={"drugs": drugs | {"groups": {"first": "9999-0800"}}})


def test_20_blanks_in_a_text_column_stay_missing(clinic, model):
    smoking = next(column for column in model[1].schema_.columns if column.name == "smoking")
    assert sorted(smoking.levels) == ["never", "now", "past"]
    decisions = decisions_from(model[1].study_["extract"], clinic.folder, with_outcomes=False)[1]
    assert decisions.learn(None).table["smoking"].isna().tolist() == (clinic.decisions["smoking"] == "").tolist()


def test_definitions_hold_no_rare_code_and_no_folder(clinic, model):
    stored = json.dumps(model[1].study_["extract"])
    assert "knee" in stored
    assert not [word for word in ("rare", "p0", str(clinic.folder)) if word in stored]


def test_vocabularies_count_training_patients_not_rows(hospital):
    hospital.populate(40)
    hospital.write("decisions", patient=hospital.ids * 2, time=[hospital.day(0)] * 40 + [hospital.day(1)] * 40)
    groups = {"common": hospital.ids[:11], "few": hospital.ids[:10], "held out": hospital.ids[20:]}
    hospital.events(*((patient, -1, code) for code, patients in groups.items() for patient in patients))
    path = hospital.study(features={"codes": {"source": "events"}})
    decisions = read_decisions(read_study(path), path)[1]
    assert list(decisions.learn(np.arange(40)).table) == ["age", "codes: common"]
    assert list(decisions.learn(np.arange(44)).table) == ["age", "codes: common", "codes: other"]
