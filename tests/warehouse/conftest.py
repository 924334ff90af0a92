import os
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from cohort.conftest import hospital, make_hospital  # noqa: F401
from warehouse.servers import find_initdb, read_file, start_postgres, start_spark, with_types

from phenorisk.study import extract


@pytest.fixture(scope="session")
def postgres():
    if find_initdb() is None:
        (pytest.fail if "PHENORISK_NEEDS_POSTGRES" in os.environ else pytest.skip)("PostgreSQL is not installed")
    with start_postgres() as server:
        yield server


@pytest.fixture(scope="session")
def spark():
    with start_spark() as server:
        yield server


@pytest.fixture(scope="session", params=["postgres", pytest.param("spark", marks=pytest.mark.spark)])
def server(request):
    return request.getfixturevalue(request.param)


@pytest.fixture(params=["typed", "text"])
def mirrored(request, server, monkeypatch):
    """Every extract is built from its files, then from a copy in the warehouse, whose result the test gets."""
    build, places = extract._build, []

    def build_twice(definitions, findings, frozen, quick=None):
        local = replace(findings, errors=[*findings.errors], warnings=[*findings.warnings], inputs=[])
        expected = build(definitions, local, frozen, quick=False)
        tables = {path.name.split(".")[0]: read_file(path) for path in local.inputs}
        if request.param == "typed":
            tables = {name: with_types(rows) for name, rows in tables.items()}
        places.append(server.load(tables))
        findings.source = Path(places[-1])
        built = build(definitions, findings, frozen, quick=False)
        assert (findings.errors, findings.warnings) == (local.errors, local.warnings)
        assert not server.leftovers()
        if expected is not None:
            assert_same_cohort(built, expected)
        return built

    monkeypatch.setattr(extract, "_build", build_twice)
    yield
    assert places


def assert_same_cohort(built, expected):
    for name in ("table", "flow"):
        pd.testing.assert_frame_equal(getattr(built, name), getattr(expected, name), check_exact=True)
    np.testing.assert_array_equal(built.times, expected.times)
    np.testing.assert_array_equal(built.owners, expected.owners)
    assert entries(built) == entries(expected)
    assert [rows.labels for rows in built.sources.values()] == [rows.labels for rows in expected.sources.values()]


def entries(built):
    """Every code group and value of every decision, before rare groups are pooled."""
    return {
        name: (
            found.groups,
            sorted(zip(found.rows, found.slots, *[found.values] * (found.values is not None), strict=True)),
        )
        for name, found in built.found.items()
    }
