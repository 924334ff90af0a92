"""A warehouse's names, types and text are read as a Parquet file's are."""

import duckdb
import pandas as pd
import pytest
from warehouse.servers import copy, quoted, read_file

from phenorisk.cohort.warehouse_postgres import Postgres
from phenorisk.errors import InputError
from phenorisk.study import check_study

NASTY = [
    "it's",
    'a"b',
    "50%",
    "%s",
    "$1",
    "back\\",
    "\\'; DROP TABLE events; --",
    "`x`",
    "${env:HOME}",
    "{a,b}",
    "é 日本",
]
as_stored = pytest.mark.parametrize("mirrored", ["as stored"], indirect=True)


def store(hospital, name, query):
    (hospital.folder / f"{name}.csv").unlink()
    duckdb.sql(query).to_parquet(str(hospital.folder / f"{name}.parquet"))


@as_stored
def test_quotes_and_sql_in_names_codes_and_ids_stay_text(mirrored, hospital):
    column = "c'o\"d`e%s $1\\.${env:HOME}; --"
    hospital.write("patients", patient=NASTY, born="1950-01-01", died="")
    hospital.write("decisions", patient=NASTY, time=hospital.day(0), **{column: NASTY})
    hospital.write("events", patient=NASTY, time=hospital.day(-1), **{column: NASTY})
    features = {f"list{j}": {"source": "events", "codes": NASTY[j]} for j in (2, 5, 6, 8)}
    source = {"code": column, "unless": {column: NASTY[2]}}
    features["list2"]["codes"] = NASTY[:3]
    table = hospital.cohort(source, features=features, decisions={"columns": {"note": column}}).table
    assert table["patient_id"].tolist() == table["note"].tolist() == sorted(NASTY)
    flagged = {name: table["note"][table[name] == 1].tolist() for name in features}
    assert flagged == {"list2": sorted(NASTY[:2]), "list5": [NASTY[5]], "list6": [NASTY[6]], "list8": [NASTY[8]]}


@as_stored
@pytest.mark.parametrize(("zone", "shown"), [("UTC", "2016-07-01 12:00:00"), ("CET", "2016-07-01 14:00:00")])
def test_an_instant_is_read_in_the_studys_zone(mirrored, hospital, zone, shown):
    store(hospital, "decisions", "SELECT 'p0' patient, TIMESTAMPTZ '2016-07-01 12:00:00.9+00' \"time\"")
    assert str(hospital.cohort(time_zone=zone).table["decision_time"][0]) == shown


@as_stored
def test_a_plain_time_stays_as_written_even_in_an_hour_that_the_clocks_skip(mirrored, hospital):
    times = ["2016-03-13 02:30:00", "2016-11-06 01:30:00", "1969-12-31 23:59:59"]
    rows = ", ".join(f"('p{j}', TIMESTAMP '{time}')" for j, time in enumerate(times))
    store(hospital, "decisions", f'SELECT * FROM (VALUES {rows}) AS t (patient, "time")')
    assert hospital.cohort(time_zone="America/New_York").table["decision_time"].astype(str).tolist() == times


@as_stored
@pytest.mark.parametrize("kind", ["BIGINT", "DOUBLE", "DECIMAL(12, 1)"])
def test_ids_and_values_stored_as_numbers(mirrored, hospital, kind):
    ids = "(VALUES (9, '27.1'), (10000032, 'NaN'), (20000000, 'inf')) AS t (id, value)"
    store(hospital, "patients", f"SELECT id patient, DATE '1950-01-01' born, NULL::DATE died FROM {ids}")
    store(hospital, "decisions", f"SELECT id patient, DATE '2016-01-02' \"time\" FROM {ids}")
    columns = f"id::{kind} patient, DATE '2016-01-01' \"time\", 'bmi' code, value::FLOAT \"value\""
    store(hospital, "events", f"SELECT {columns} FROM {ids}")
    bmi = {"source": "events", "codes": "bmi", "take": "latest"}
    table = hospital.cohort(
        {"value": "value"}, features={"bmi": bmi, "seen": {"source": "events", "codes": "bmi"}}
    ).table
    assert table["patient_id"].tolist() == ["10000032", "20000000", "9"]
    assert table["seen"].tolist() == [1, 1, 1]
    assert table["bmi"].fillna(-1).tolist() == [-1, -1, 27.1]


@as_stored
def test_text_dates_and_numbers_follow_the_rules_for_files(mirrored, hospital):
    rows = ("p0", "03/04/2016 2:30 PM", "k", "4,5"), ("p1", " 05/04/2016", "k", "haemolysed"), ("p2", "NULL", "k", "3")
    hospital.events(*rows, columns=["patient", "time", "code", "value"])
    settings = {"features": {"k": {"source": "events", "codes": "k", "take": "latest", "days": 80}}}
    with pytest.raises(InputError, match="ambiguous dates"):
        hospital.cohort({"value": "value"}, **settings)
    table = hospital.cohort({"value": "value"}, date_order="day first", **settings).table
    assert table["k"].fillna(-1).tolist() == [4.5, -1, -1]


@as_stored
def test_text_that_only_looks_like_a_date_is_counted(mirrored, hospital):
    days = [
        f"{year}-{month:02}-{day:02}" for year in (1900, 2000, 2015, 2016) for month in range(14) for day in range(33)
    ]
    hospital.events(*(("p0", day, "x") for day in [*days, "2016-01-01 23:59:59.5"]))
    with pytest.raises(InputError, match=f"unreadable date in {len(days) - 2 * 365 - 2 * 366} rows"):
        hospital.cohort()


def test_every_missing_table_and_column_is_named_in_one_pass(server, hospital):
    place = copy(server, hospital)
    study = hospital.study({"code": "coed"}, folder=place, decisions={"file": "decision.csv.gz"})
    table, column = check_study(study).errors
    assert "no table 'decision.csv.gz'" in table
    assert "Did you mean 'decisions'?" in table
    assert "Did you mean 'code'?" in column
    assert "schema's name" in check_study(hospital.study(folder=f"{place}_absent")).errors[0]
    assert not server.leftovers()


def test_tables_are_found_across_schemas_and_never_guessed(postgres, hospital):
    expected, odd = hospital.cohort().table, "we\"ird'%s; --"
    tables = {path.stem: read_file(path) for path in hospital.folder.iterdir()}
    postgres.load(tables, odd)
    postgres.load({"patients": tables["patients"].limit(1), odd: tables["decisions"]}, "icu")
    settings = {"folder": f"postgresql:icu, {odd}", "decisions": {"file": odd}}
    with pytest.raises(InputError, match="'patients' could be 'icu/patients', "):
        hospital.cohort(**settings)
    pd.testing.assert_frame_equal(hospital.cohort(patients={"file": f"{odd}/PATIENTS.csv"}, **settings).table, expected)
    with pytest.raises(InputError, match="no table 'icu/events'"):
        hospital.cohort({"file": "icu/events"}, **settings)
    with pytest.raises(InputError, match="Files in two folders"):
        hospital.cohort({"file": "a/events"}, folder=f"postgresql:{odd}", decisions={"file": "b/events"})
    assert postgres.owner.execute(f"SELECT count(*) FROM {quoted(odd)}.patients").fetchone() == (3,)


def test_postgresqls_own_types(postgres, hospital):
    """A view, a domain, padded text, a collation blind to case, and a date of infinity."""
    postgres.owner.execute("""
        CREATE SCHEMA own;
        CREATE DOMAIN own.digits AS integer;
        CREATE COLLATION own.blind (provider = icu, locale = 'und-u-ks-level2', deterministic = false);
        CREATE TABLE own.patients (patient text COLLATE own.blind, born date, died timestamp);
        INSERT INTO own.patients VALUES ('a', '1950-01-01', 'infinity'), ('A', '1960-01-01', NULL);
        CREATE VIEW own.decisions AS SELECT patient::char(5), date '2016-06-15' AS time FROM own.patients;
        CREATE MATERIALIZED VIEW own.events AS
            SELECT 'a' AS patient, date '2016-06-14' AS time, 'x'::char(5) AS code, 42::own.digits AS number;
    """)
    settings = {"folder": "postgresql:own", "features": {"x": {"source": "events", "codes": "x"}}}
    table = hospital.cohort(**settings).table
    assert table[["patient_id", "age", "x"]].to_numpy().tolist() == [["A", 56, 0], ["a", 66, 1]]
    with pytest.raises(InputError, match="stores codes as numbers"):
        hospital.cohort({"code": "number"}, **settings)


def test_a_zone_that_engines_would_read_differently_is_refused(hospital):
    with pytest.raises(InputError, match="time_zone by its name"):
        hospital.cohort(folder="postgresql:any", time_zone="UTC+3")


def test_no_plan_has_a_nested_loop(postgres, hospital, monkeypatch):
    """One would take events x codes steps. With so few rows, and no statistics, the planner is most tempted."""
    run, plans = Postgres._run, []

    def explain_and_run(session, query, parameters, *subject):
        if query.startswith("WITH"):
            plans.extend(run(session, f"EXPLAIN {query}", parameters).iloc[:, 0])
        return run(session, query, parameters, *subject)

    monkeypatch.setattr(Postgres, "_run", explain_and_run)
    hospital.events(
        ("p0", "1 Jun 2016 10:00", "x", "<5"), ("p1", -1, "y", "2"), columns=["patient", "time", "code", "v"]
    )
    hospital.cohort(
        {"value": "v", "where": {"code": "x"}, "join": [{"file": "patients", "on": "patient"}]},
        folder=copy(postgres, hospital),
        features={"x": {"source": "events", "codes": "x"}, "last": {"source": "events", "take": "latest"}},
        outcomes={"again": {"source": "events", "codes": "x", "days": 30}},
    )
    assert any("Join" in line for line in plans)
    assert not [line for line in plans if "Nested Loop" in line]
