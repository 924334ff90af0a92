"""A Spark session. Its relations are temporary views, which are dropped at the end."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from functools import partial

import pandas as pd
import pyarrow as pa
from py4j.protocol import Py4JError
from pyspark.errors import PySparkException
from pyspark.sql import DataFrame, SparkSession, functions

from phenorisk.cohort.warehouse import Table
from phenorisk.cohort.warehouse_sql import translate
from phenorisk.errors import InputError

_FUNCTIONS = {
    "epoch_us": "CAST(CAST({0} - TIMESTAMP_NTZ '1970-01-01 00:00:00' AS DECIMAL(18, 6)) * 1000000 AS BIGINT)",
    "regexpfullmatch": r"{0} RLIKE ('\\A(?:' || {1} || ')\\z')",
    "regexpreplace": r"REGEXP_REPLACE({0}, {1}, REPLACE({2}, '\\', '$'))",
    "timezone": "CAST({1} AS TIMESTAMP_NTZ)",  # the session's zone, which `connect` sets
    "unixtotime": "TIMESTAMP_SECONDS({0})",
}
_SETTINGS = {
    "spark.sql.ansi.enabled": "true",
    "spark.sql.legacy.interval.enabled": "false",
    "spark.sql.parser.escapedStringLiterals": "false",
    "spark.sql.timestampType": "TIMESTAMP_LTZ",
    "spark.sql.variable.substitute": "false",
}
_TYPES = {
    **dict.fromkeys(("byte", "short", "integer", "long"), "BIGINT"),
    **{"float": "FLOAT", "double": "DOUBLE", "decimal": "DECIMAL"},
    **{"date": "DATE", "timestamp_ntz": "TIMESTAMP", "timestamp": "TIMESTAMP WITH TIME ZONE"},
}
_ARRAYS = {"i": pa.int64(), "f": pa.float64(), "b": pa.bool_()}


@contextmanager
def connect(time_zone: str) -> Iterator["Spark"]:
    """The caller's session, left as it was; or one from Spark's own configuration, with no web page."""
    with ExitStack() as cleanup:
        with _explaining("to start", "Check Java 17 or later, and Spark's configuration."):
            if (spark := SparkSession.getActiveSession()) is None:
                spark = SparkSession.builder.appName("phenorisk").config("spark.ui.enabled", "false").getOrCreate()
            for key, value in {**_SETTINGS, "spark.sql.session.timeZone": time_zone}.items():
                before = spark.conf.get(key, None)
                cleanup.callback(partial(spark.conf.set, value=before) if before else spark.conf.unset, key)
                spark.conf.set(key, value)
        yield Spark(spark, cleanup)


@contextmanager
def _explaining(subject: str, fix: str = "Check Spark's log.") -> Iterator[None]:
    """Spark's own message can quote a patient's value, or the address and password of a source."""
    try:
        yield
    except (PySparkException, Py4JError) as error:
        kind = isinstance(error, PySparkException) and error.getCondition()
        raise InputError(f"Spark refused {subject} ({kind or type(error).__name__}). {fix}") from None


class Spark:
    def __init__(self, spark: SparkSession, cleanup: ExitStack) -> None:
        self._spark, self._cleanup = spark, cleanup

    def tables(self, schema: str) -> list[str]:
        with _explaining(f"to list {schema!r}", "Check the schema's name, and that Spark is set up with its catalog."):
            listed = self._spark.sql(f"SHOW TABLES IN {_quoted(*schema.split('.'))}").collect()
        return sorted(row.tableName for row in listed if not row.isTemporary)

    def types(self, table: Table) -> dict[str, str]:
        with _explaining(f"to read {'.'.join(table)!r}"):
            fields = self._read(table).schema
        return {field.name: _TYPES.get(field.dataType.typeName(), "VARCHAR") for field in fields}

    def select(self, name: str, table: Table, columns: dict[str, str]) -> None:
        with _explaining(f"to read {'.'.join(table)!r}"):
            picked = []
            for j, (column, stored) in enumerate(columns.items()):
                cells = functions.col(_quoted(column))
                cells = functions.collate(cells.cast("string"), "UTF8_BINARY") if stored == "VARCHAR" else cells
                picked.append(cells.alias(f"c{j}"))
            self._name(name, self._read(table).select(picked))

    def put(self, name: str, table: pd.DataFrame) -> None:
        columns = {
            key: pa.array(cells.tolist(), _ARRAYS.get(cells.dtype.kind, pa.string())) for key, cells in table.items()
        }
        with _explaining("a table of codes"):
            self._name(name, self._spark.createDataFrame(pa.table(columns)))

    def define(self, name: str, query: str, reused: bool) -> None:
        with _explaining("a query"):
            rows = self._spark.sql(translate(query, "spark", _FUNCTIONS))
            # Lost cached rows would be computed again, and from a changed table the decisions would get other numbers.
            self._name(name, rows.localCheckpoint() if reused else rows)

    def fetch(self, query: str) -> pd.DataFrame:
        with _explaining("a query"):
            found = self._spark.sql(translate(query, "spark", _FUNCTIONS)).toArrow()
        return found.to_pandas()

    def _read(self, table: Table) -> DataFrame:
        return self._spark.table(_quoted(*table[0].split("."), table[1]))

    def _name(self, name: str, rows: DataFrame) -> None:
        rows.createTempView(name)
        self._cleanup.callback(self._spark.catalog.dropTempView, name)


def _quoted(*parts: str) -> str:
    return ".".join("`" + part.replace("`", "``") + "`" for part in parts)
