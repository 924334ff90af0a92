import copy
import json
from datetime import date, timedelta

import pandas as pd
import pytest

from phenorisk.study import write_cohort

DAY_0 = date(2016, 6, 15)


def toml(value):
    if isinstance(value, dict):
        return "{" + ", ".join(f"{json.dumps(key)} = {toml(item)}" for key, item in value.items()) + "}"
    if isinstance(value, list):
        return "[" + ", ".join(map(toml, value)) + "]"
    return value.isoformat() if isinstance(value, date) else json.dumps(value)


def merged(base, changes):
    """None removes a key."""
    result = copy.deepcopy(base)
    for key, value in changes.items():
        both = isinstance(value, dict) and isinstance(result.get(key), dict)
        result[key] = merged(result[key], value) if both else value
    return {key: value for key, value in result.items() if value is not None}


class Hospital:
    """A tiny extract: patients p0, p1..., born in 1950, each with a decision on day 0 and a source named `events`."""

    def __init__(self, folder, n_patients=3):
        self.folder, self.path = folder / "extract", folder / "study.toml"
        self.folder.mkdir(parents=True)
        self.populate(n_patients)
        self.write("events", patient=[], time=[], code=[])

    @staticmethod
    def day(offset):
        return (DAY_0 + timedelta(offset)).isoformat()

    def populate(self, n_patients):
        self.ids = [f"p{j:03}" if n_patients > 10 else f"p{j}" for j in range(n_patients)]
        self.write("patients", patient=self.ids, born="1950-12-31", died="")
        self.write("decisions", patient=self.ids, time=self.day(0))

    def write(self, name, **columns):
        pd.DataFrame(columns).to_csv(self.folder / f"{name}.csv", index=False)

    def events(self, *rows, columns=("patient", "time", "code")):
        """A time given as an integer is a day."""
        table = pd.DataFrame(rows, columns=columns, dtype=object)
        table["time"] = [self.day(time) if isinstance(time, int) else time for time in table["time"]]
        table.to_csv(self.folder / "events.csv", index=False)

    def study(self, source=None, sections=None, **changes):
        extract = {
            "folder": str(self.folder),
            "ends": date(2030, 1, 1),
            "patients": {"file": "patients", "patient": "patient", "birth": "born", "death": "died"},
            "decisions": {"file": "decisions", "patient": "patient", "time": "time"},
            "events": {"events": {"file": "events", "patient": "patient", "time": "time", "code": "code"}},
        }
        extract = merged(merged(extract, {"events": {"events": source or {}}}), changes)
        content = {"format_version": 1, "extract": extract, **(sections or {})}
        self.path.write_text("".join(f"{key} = {toml(value)}\n" for key, value in content.items()), encoding="utf-8")
        return self.path

    def cohort(self, source=None, sections=None, **changes):
        return write_cohort(self.study(source, sections, **changes))

    def flags(self, source=None, **lists):
        """For each list of codes, whether each patient has one."""
        features = {name: {"source": "events", "codes": codes} for name, codes in lists.items()}
        return self.cohort(source, features=features).table[list(lists)].to_dict("list")


@pytest.fixture
def hospital(tmp_path):
    return Hospital(tmp_path)


@pytest.fixture(scope="session")
def make_hospital(tmp_path_factory):
    return lambda n_patients=3: Hospital(tmp_path_factory.mktemp("hospital"), n_patients)
