"""Throwaway warehouses. Each loads DuckDB relations into a new schema, and names that as a study's folder."""

import os
import secrets
import shutil
import subprocess
import tempfile
from contextlib import contextmanager
from itertools import count
from pathlib import Path
from unittest import mock

import duckdb
import pandas as pd

ZONE = "America/Los_Angeles"  # the sessions' own, which no result may depend on


def find_initdb():
    return shutil.which("initdb") or max(Path("/usr/lib/postgresql").glob("*/bin/initdb"), default=None)


def quoted(name):
    return '"' + name.replace('"', '""') + '"'


@contextmanager
def start_postgres():
    """On a socket in a private folder. The environment names a user who may only SELECT, and has no TEMP."""
    import psycopg

    programs, password = Path(find_initdb()).resolve().parent, secrets.token_hex(12)
    as_owner = {"user": "postgres", "group": "postgres"} if os.geteuid() == 0 else {}  # it refuses to run as root
    others = {name: value for name, value in os.environ.items() if not name.startswith("PG")}
    with tempfile.TemporaryDirectory(prefix="pg-") as folder, mock.patch.dict(os.environ, others, clear=True):
        data = Path(folder, "data")
        if as_owner:
            shutil.chown(folder, **as_owner)

        def call(program, *arguments):
            subprocess.run([programs / program, "-D", data, *arguments], check=True, capture_output=True, **as_owner)

        call("initdb", "--username=owner", "--encoding=UTF8", "--locale=C", "--no-sync", "--auth=trust")
        (data / "pg_hba.conf").write_text("local all owner trust\nlocal all all scram-sha-256\n")
        options = f"-c listen_addresses='' -k {folder} -c fsync=off -c TimeZone={ZONE} -c DateStyle=German"
        call("pg_ctl", "start", "--wait", f"--log={folder}/log", f"--options={options}")
        try:
            with psycopg.connect(host=folder, user="owner", dbname="postgres", autocommit=True) as owner:
                owner.execute(f"CREATE ROLE reader LOGIN PASSWORD '{password}'")
                owner.execute(
                    "REVOKE ALL ON DATABASE postgres FROM PUBLIC; GRANT CONNECT ON DATABASE postgres TO reader"
                )
                owner.execute("ALTER DEFAULT PRIVILEGES GRANT SELECT ON TABLES TO reader")
                owner.execute("ALTER DEFAULT PRIVILEGES GRANT USAGE ON SCHEMAS TO reader")
                os.environ.update(PGHOST=folder, PGUSER="reader", PGDATABASE="postgres", PGPASSWORD=password)
                yield Postgres(owner, Path(folder), password)
        finally:
            call("pg_ctl", "stop", "--mode=immediate")


class Postgres:
    def __init__(self, owner, folder, password):
        self.owner, self.folder, self.password, self._numbers = owner, folder, password, count()
        self.secrets = [password, str(folder)]

    def load(self, tables, schema=None):
        schema, text = schema or f"ehr{next(self._numbers)}", self.folder / "rows.csv"
        self.owner.execute(f"CREATE SCHEMA {quoted(schema)}")
        for name, rows in tables.items():
            kinds = ({"DOUBLE": "float8", "FLOAT": "real"}.get(str(kind), kind) for kind in rows.types)
            columns = ", ".join(f"{quoted(column)} {kind}" for column, kind in zip(rows.columns, kinds, strict=True))
            table = f"{quoted(schema)}.{quoted(name)}"
            self.owner.execute(f"CREATE TABLE {table} ({columns})")
            rows.to_csv(str(text), header=False)
            with self.owner.cursor().copy(f"COPY {table} FROM STDIN (FORMAT csv)") as copy:
                copy.write(text.read_bytes())
        return f"postgresql:{schema}"

    def leftovers(self):
        query = "SELECT relname FROM pg_class WHERE relowner = 'reader'::regrole OR relpersistence = 't'"
        return self.owner.execute(query).fetchall()


@contextmanager
def start_spark():
    from pyspark.sql import SparkSession

    with tempfile.TemporaryDirectory() as folder, mock.patch.dict(os.environ, SPARK_LOCAL_IP="127.0.0.1"):
        settings = {
            "spark.master": "local[1]",
            "spark.driver.host": "127.0.0.1",
            "spark.driver.bindAddress": "127.0.0.1",
            "spark.driver.extraJavaOptions": "-XX:TieredStopAtLevel=1 -XX:+UseSerialGC -XX:ReservedCodeCacheSize=256m",
            "spark.ui.enabled": "false",
            "spark.ui.showConsoleProgress": "false",
            "spark.sql.shuffle.partitions": "2",
            "spark.sql.warehouse.dir": folder,
            "spark.sql.session.timeZone": ZONE,
            "spark.sql.parser.escapedStringLiterals": "true",
        }
        with SparkSession.builder.config(map=settings).getOrCreate() as session:
            yield Spark(session, Path(folder))


class Spark:
    def __init__(self, session, folder):
        self.session, self.folder, self._numbers = session, folder, count()
        self.secrets = [str(folder)]

    def load(self, tables):
        schema = f"ehr{next(self._numbers)}"
        self.session.sql(f"CREATE SCHEMA {schema}")
        for name, rows in tables.items():
            rows.to_parquet(path := str(self.folder / f"{schema}-{name}.parquet"))
            self.session.sql(f"CREATE TABLE {schema}.`{name}` USING parquet LOCATION '{path}'")
        return f"spark:{schema}"

    def leftovers(self):
        return self.session.sql("SHOW VIEWS").collect()


def copy(server, hospital):
    return server.load({path.stem: with_types(read_file(path)) for path in hospital.folder.iterdir()})


def with_types(rows):
    """As a warehouse would hold a file's text: a column that has only dates or times is stored as such."""
    listed = []
    for name, cells in rows.df().items():
        texts, cast = cells.dropna(), ""
        plain = cells.dtype == "str" and texts.str.fullmatch(r"\d{4}-\d\d-\d\d( \d\d:\d\d(:\d\d)?)?").all()
        if plain and pd.to_datetime(texts, format="ISO8601", errors="coerce").notna().all():
            cast = "::TIMESTAMP" if texts.str.contains(":").any() else "::DATE"
        listed.append(f"{quoted(name)}{cast} AS {quoted(name)}")
    return rows.project(", ".join(listed))


def read_file(path):
    if path.suffix == ".parquet":
        return duckdb.read_parquet(str(path))
    return duckdb.read_csv(str(path), all_varchar=True, header=True, sep=",", quotechar='"', escapechar='"')
