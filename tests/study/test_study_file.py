import tomllib

import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

from phenorisk.errors import InputError
from phenorisk.simulate import simulate_hospital
from phenorisk.study import init_study
from phenorisk.study.init import render_study
from phenorisk.study.settings import locate_data
from phenorisk.study.study_file import ModelSettings, Study, read_study


@pytest.fixture
def data(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    table = simulate_hospital(200).operations.assign(site="main", notes=None, PatientEthnicity=["a", "b"] * 100)
    table.assign(tracheostomy=table["copd"]).to_csv("operations.csv", index=False)
    return tmp_path / "operations.csv"


@pytest.fixture
def path(data):
    init_study("operations.csv", outcomes=["death_90d"])
    return data.with_name("study.toml")


def edit(path, old, new):
    assert old in path.read_text()
    path.write_text(path.read_text().replace(old, new, 1))


def test_init_writes_every_guess(data):
    study = init_study(data, outcomes=["Death_90d", "albumin"], target="age >= 75", drop=["smoker"]).study
    assert read_study(data.with_name("study.toml")) == study
    assert study.outcomes == {"death_90d": "binary", "albumin": "continuous"}
    assert (study.data.id, study.data.one_row_per_patient) == (None, True)
    assert study.audit.groups == ["race", "PatientEthnicity"]
    assert study.left_out == {
        "smoker": "dropped on request",
        "patient_id": "looks like an id",
        "surgery_date": "holds dates",
        "site": "has only one value",
        "notes": "is empty",
    }
    kinds = [study.predictors[name] for name in ("age", "sex", "procedure", "tracheostomy")]
    assert kinds == ["continuous", "binary", "categorical", "binary"]
    assert sorted([*study.used_columns(), *study.left_out]) == sorted(pd.read_csv(data).columns)
    assert not study.conflicts()


def test_init_replaces_a_study_only_when_asked_and_never_the_data(data, path):
    with pytest.raises(InputError, match=r"already exists.*--force"):
        init_study(data, outcomes=["copd"])
    assert list(read_study(path).outcomes) == ["death_90d"]
    init_study(data, outcomes=["copd"], overwrite=True)
    assert list(read_study(path).outcomes) == ["copd"]
    with pytest.raises(InputError, match="one of the inputs"):
        init_study(data, data, overwrite=True)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"outcomes": ["deth_90d"], "drop": ["zzz"]}, r"(?s)operations\.csv.*Did you mean 'death_90d'.*'zzz'"),
        ({"outcomes": ["death_90d"], "target": "DEATH_90D = 1"}, "uses the outcome 'death_90d'"),
        ({"target": "agee > 1"}, "Did you mean 'age'"),
        ({"target": "age > 1", "population": "sex"}, "not both"),
        ({"outcomes": ["copd"], "drop": ["copd"]}, "both an outcome and left out"),
    ],
)
def test_init_refuses_mistaken_options(data, options, message):
    with pytest.raises(InputError, match=message):
        init_study(data, **options)
    assert not data.with_name("study.toml").exists()


def test_the_data_path_is_relative_to_the_study_file(data):
    study = init_study("operations.csv", "studies/a.toml").study
    assert study.data.path == "../operations.csv"
    assert locate_data(study.data.path, data.with_name("studies")).samefile(data)


def test_a_variable_in_the_path_is_kept_and_expanded(data, monkeypatch):
    monkeypatch.setenv("EXTRACTS", str(data.parent))
    study = init_study("$EXTRACTS/operations.csv", "studies/a.toml").study
    assert study.data.path == "$EXTRACTS/operations.csv"
    assert locate_data(study.data.path, data.with_name("studies")) == data
    monkeypatch.delenv("EXTRACTS")
    with pytest.raises(InputError, match="EXTRACTS, which is not set"):
        locate_data(study.data.path, data.parent)


@given(st.text(min_size=1))
def test_any_name_survives_the_study_file(name):
    content = {
        "title": name,
        "data": {"path": name, "id": name},
        "predictors": {name: "binary"},
        "left_out": {name: name},
    }
    study = Study.model_validate({"format_version": 1, "audit": {"groups": [name]}, **content})
    assert Study.model_validate(tomllib.loads(render_study(study))) == study


def test_every_commented_setting_is_valid(path):
    head, settings = path.read_text().split("the default.\n")
    path.write_text(head + "\n" + settings.replace("# ", ""))
    assert read_study(path).model.model_dump(exclude_none=True).keys() == ModelSettings.model_fields.keys()


def test_all_mistakes_in_the_file_are_listed_at_once(path):
    edit(path, "# n_draws = 1500", "draws = 10")
    edit(path, "# test_share = 0.25", "test_share = 25")
    edit(path, 'age = "continuous"', 'age = "number"')
    edit(path, "one_row_per_patient = true", "")
    with pytest.raises(InputError) as raised:
        read_study(path)
    for expected in (
        "study.toml",
        "model.draws: unknown key",
        "n_draws",
        "split.test_share",
        "predictors.age",
        "id, or",
    ):
        assert expected in str(raised.value)


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("format_version = 1", "format_version = 2\n[cohort]", "upgrade"),
        ("format_version = 1", "", "format_version: missing"),
        ("[audit]", "[audits]", "audits: unknown key"),
        ("seed = 0", "seed = 042", r"not valid TOML.*line 5"),
    ],
)
def test_a_newer_or_broken_file_is_refused(path, old, new, message):
    edit(path, old, new)
    with pytest.raises(InputError, match=message):
        read_study(path)
