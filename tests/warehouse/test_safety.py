"""Sources are only read, credentials stay in the environment, and a model file connects nowhere."""

import logging
import sys
import traceback
import zipfile
from datetime import date

import numpy as np
import pandas as pd
import psycopg
import pytest
from typer.testing import CliRunner
from warehouse.servers import copy

from phenorisk.cli import app
from phenorisk.cohort import warehouse_postgres
from phenorisk.errors import InputError
from phenorisk.study import check_study, init_study, score_table, validate_model

PLANTED = "correct-horse-battery"


def everything_said(call):
    with pytest.raises(InputError) as caught:
        call()
    return "".join(traceback.format_exception(caught.value))


def contents(folder):
    for path in filter(lambda path: path.is_file(), folder.rglob("*")):
        yield path.read_bytes()
        if zipfile.is_zipfile(path):
            with zipfile.ZipFile(path) as archive:
                yield from map(archive.read, archive.namelist())


def test_every_command_works_and_models_cross_between_files_and_a_warehouse(server, hospital, rng, caplog, monkeypatch):
    caplog.set_level(logging.DEBUG, "psycopg")
    hospital.populate(300)
    frail = rng.random(300) < 0.5
    died = np.where(rng.random(300) < 0.15 + 0.3 * frail, hospital.day(9), "")
    hospital.write(
        "patients", patient=hospital.ids, born=[f"19{year}-01-01" for year in rng.integers(30, 70, 300)], died=died
    )
    hospital.events(*zip(hospital.ids, [-5] * 300, np.where(frail, "frail", "fit"), strict=True))
    place, out, said = copy(server, hospital), hospital.folder.parent, []
    settings = {
        "sections": {"split": {"test_share": 0.3}, "model": {"n_components": 1}},
        "features": {"frail": {"source": "events", "codes": "frail"}},
        "outcomes": {"death": {"death": True, "days": 30}},
    }

    def phenorisk(*arguments):
        result = CliRunner().invoke(app, list(map(str, arguments)), catch_exceptions=False)
        assert result.exit_code == 0, result.output
        said.append(result.output)

    phenorisk("run", hospital.study(**settings), "-o", out / "files")
    study = hospital.study(folder=place, **settings)
    phenorisk("check", study)
    phenorisk("cohort", study, "-o", out / "cohort.csv")
    phenorisk("run", study, "-o", out / "warehouse")
    from_files, from_warehouse = out / "files" / "model.phenorisk", out / "warehouse" / "model.phenorisk"
    phenorisk("score", from_files, place, "-o", out / "scores.csv")
    phenorisk("validate", from_files, place, "-o", out / "validation", "--ends", "2030-01-01")
    assert "Not a validation" not in said[-1]
    with pytest.raises(InputError, match="already learned"):
        validate_model(from_warehouse, place, out / "again", recalibrate=True, ends=date(2029, 1, 1))
    assert not server.leftovers()

    monkeypatch.setattr("phenorisk.study.extract.open_warehouse", None)  # so a model cannot connect by itself
    score_table(from_warehouse, hospital.folder, out / "crossed.csv")
    pd.testing.assert_frame_equal(scores := pd.read_csv(out / "crossed.csv"), pd.read_csv(out / "scores.csv"))
    assert scores["risk_death"][frail].mean() > scores["risk_death"][~frail].mean() + 0.1
    written = b"".join([*contents(out), "".join([*said, caplog.text]).encode()])
    assert not [secret for secret in server.secrets if secret.encode() in written]
    assert place.encode() not in b"".join(contents(out / "warehouse"))


def test_the_user_of_these_tests_can_write_nothing(postgres, hospital):
    schema = copy(postgres, hospital).partition(":")[2]
    with psycopg.connect(autocommit=True) as reader:
        for change in ("CREATE TEMP TABLE t ()", f"CREATE TABLE {schema}.t ()", f"DELETE FROM {schema}.patients"):
            with pytest.raises(psycopg.errors.InsufficientPrivilege):
                reader.execute(change)


def test_even_the_owner_writes_nothing(postgres, hospital, monkeypatch):
    schema = copy(postgres, hospital).partition(":")[2]
    postgres.owner.execute(f"""
        CREATE SEQUENCE {schema}.counter;
        CREATE VIEW {schema}.counted AS SELECT * FROM {schema}.decisions WHERE nextval('{schema}.counter') > 0
    """)
    monkeypatch.setenv("PGUSER", "owner")
    with pytest.raises(InputError, match="ReadOnlySqlTransaction"):
        hospital.cohort(folder=f"postgresql:{schema}", decisions={"file": "counted"})


def test_rows_that_arrive_between_two_queries_are_not_seen(postgres, hospital, monkeypatch):
    hospital.events(("p1", -1, "x"))
    place, fetch = copy(postgres, hospital), warehouse_postgres.Postgres.fetch

    def fetch_after_a_load(session, query):
        postgres.owner.execute(f"INSERT INTO {place.partition(':')[2]}.decisions VALUES ('p0', '2001-01-01')")
        return fetch(session, query)

    monkeypatch.setattr(warehouse_postgres.Postgres, "fetch", fetch_after_a_load)
    table = hospital.cohort(folder=place, features={"x": {"source": "events", "codes": "x"}}).table
    assert table["x"].tolist() == [0, 1, 0]


def test_a_missing_grant_is_named_and_grants_on_columns_are_enough(postgres, hospital):
    hospital.write("patients", patient=hospital.ids, born="1950-01-01", died="", address="private")
    place = copy(postgres, hospital)
    patients = f"{place.partition(':')[2]}.patients"
    postgres.owner.execute(f"REVOKE ALL ON {patients} FROM reader")
    errors = check_study(hospital.study({"code": "coed"}, folder=place)).errors
    assert f"refused to read '{patients}'" in errors[0]
    assert "Grant" in errors[0]
    assert "coed" in errors[1]
    postgres.owner.execute(f"GRANT SELECT (patient, born, died) ON {patients} TO reader")
    assert len(hospital.cohort(folder=place).table) == 3


def test_a_servers_message_cannot_show_a_cell(postgres, hospital):
    hospital.write("patients", patient=hospital.ids, born=PLANTED, died="")
    schema = copy(postgres, hospital).partition(":")[2]
    postgres.owner.execute(f"CREATE VIEW {schema}.v AS SELECT patient, born::date, died FROM {schema}.patients")
    said = everything_said(lambda: hospital.cohort(folder=f"postgresql:{schema}", patients={"file": "v"}))
    assert "InvalidDatetimeFormat" in said
    assert PLANTED not in said


@pytest.mark.parametrize(
    ("variable", "cause"),
    [
        ("PGPASSWORD", "password is wrong"),
        ("PGUSER", "password is wrong"),
        ("PGDATABASE", "no such user or database"),
        ("PGSSLMODE", "psql will say why"),
        ("PGHOST", "no server answered"),
    ],
)
def test_a_failed_connection_shows_no_credential(postgres, hospital, monkeypatch, caplog, capfd, variable, cause):
    caplog.set_level(logging.DEBUG, "psycopg")
    monkeypatch.setenv(variable, str(postgres.folder / PLANTED) if variable == "PGHOST" else PLANTED)
    said = everything_said(lambda: hospital.cohort(folder="postgresql:any")) + "".join(capfd.readouterr())
    assert cause in said
    assert PLANTED not in said
    assert postgres.password not in said + caplog.text
    assert variable != "PGPASSWORD" or PLANTED not in caplog.text


@pytest.mark.parametrize(
    "form", ["postgresql://me:{}@db/ehr", "postgres://me:{}@db", "postgresql:password={}", "jdbc:x?p={}"]
)
def test_an_address_in_a_study_is_refused_and_not_repeated(hospital, monkeypatch, form):
    monkeypatch.setattr(psycopg, "connect", None)
    said = everything_said(lambda: hospital.cohort(folder=form.format(PLANTED)))
    said += everything_said(lambda: init_study(form.format(PLANTED), hospital.folder / "new.toml"))
    assert "no address or password" in said
    assert PLANTED not in said


@pytest.mark.parametrize(
    ("kind", "extra", "package"), [("postgresql", "postgres", "psycopg"), ("spark", "spark", "pyspark.sql")]
)
def test_a_missing_extra_is_named(hospital, monkeypatch, kind, extra, package):
    monkeypatch.delitem(sys.modules, f"phenorisk.cohort.warehouse_{extra}", raising=False)
    monkeypatch.setitem(sys.modules, package, None)
    with pytest.raises(InputError, match=rf"pip install 'phenorisk\[{extra}\]'"):
        hospital.cohort(folder=f"{kind}:any")


@pytest.mark.spark
def test_the_callers_spark_session_is_left_as_it_was(spark, hospital):
    place = copy(spark, hospital)
    before = dict(spark.session.conf.getAll)
    assert len(hospital.cohort(folder=place, time_zone="Asia/Tokyo").table) == 3
    assert dict(spark.session.conf.getAll) == before
