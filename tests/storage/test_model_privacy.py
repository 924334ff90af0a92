"""What a saved model could tell of a few patients."""

import numpy as np
import pandas as pd
import pytest
from scipy.special import ndtr

from phenorisk import GFA, HIFM, FusedLogistic, load
from phenorisk.storage import read_model

pytestmark = pytest.mark.filterwarnings("ignore::phenorisk.InputWarning")
N_ROWS = 452
FITS = {
    "hifm": lambda X, y, **given: HIFM(n_components=2, n_jobs=1).fit(X, y, **given),
    "gfa": lambda X, y, **given: GFA(n_restarts=1, n_jobs=1).fit({"a": X[["age"]], "b": X.iloc[:, 1:]}, **given),
    "fusion": lambda X, y, **given: FusedLogistic(exposure="age", n_jobs=1).fit(X, y, **given),
}


@pytest.fixture
def data(rng):
    rows = np.arange(N_ROWS)
    X = pd.DataFrame({"age": rng.normal(60, 9, N_ROWS), "albumin": rng.normal(4, 1, N_ROWS)})
    X = X.assign(rare=rows < 3, nearly_all=rows >= 10, eleven=rows % 42 == 0, five_people=rows < 20)
    X["ward"] = np.where(rows < 4, "burns", np.array(["east", "west", "north"])[rows % 3])
    X.loc[rows % 20 == 0, "albumin"] = np.nan
    return X, pd.Series(rows % 7 == 0, name="died").astype(int)


@pytest.mark.parametrize("kind", FITS)
@pytest.mark.parametrize("repeats", [False, True])
def test_no_model_learns_a_flag_or_level_of_a_few_patients(kind, repeats, data, tmp_path):
    FITS[kind](*data, groups=np.arange(N_ROWS) // 4 if repeats else None).save(tmp_path / "model")
    metadata = read_model(tmp_path / "model").metadata
    schema = metadata["schemas"]["b"] if kind == "gfa" else metadata["predictors"]
    columns = {column["name"]: column for column in schema["columns"]}
    assert set(columns) - {"age"} == {"albumin", "eleven", "ward", *["five_people"] * (not repeats)}
    assert columns["ward"]["levels"] == ["east", "north", "west"]
    assert columns["albumin"]["mean"] == round(columns["albumin"]["mean"], 3)
    assert any("rare: left out, because it varies in 10 patients" in note for note in metadata["notes"])


def test_a_flags_intercept_does_not_count_its_few_patients_in_a_population(data, rng, tmp_path):
    X, y = data
    flags = {f"in_{k}": np.r_[rng.permutation(100) < k, rng.random(N_ROWS - 100) < 0.2] for k in (0, 1, 3, 8, 97, 20)}
    X = X[["age", "albumin"]].assign(**flags, site=np.arange(N_ROWS) >= 100)
    HIFM(n_components=2, population="site", n_jobs=1, random_state=0).fit(X, y).save(tmp_path / "model")
    arrays = read_model(tmp_path / "model").arrays
    loadings = arrays["factors.loadings"][0, :6]
    counts = 100 * ndtr(loadings[:, -1] / np.sqrt(1 + (loadings[:, :-1] ** 2).sum(axis=1)))
    assert counts.round().tolist() == [0, 5, 5, 5, 95, 20]
    assert len(set(arrays["factors.covariance"][0, 1:5, -1])) == 1


def test_a_subgroup_model_has_no_exact_count(data, tmp_path):
    FITS["fusion"](*data).save(tmp_path / "model")
    arrays = read_model(tmp_path / "model").arrays
    assert arrays["fit.overall.counts"].tolist() == [[450, 65, 450, 65, 385]]
    assert (arrays["fit.overall.risks"], arrays["fit.overall.degrees"]) == (pytest.approx(65 / 450), 449)
    assert not np.isclose(arrays["design.centres"] * N_ROWS, 11).any()
    assert len(load(tmp_path / "model").stability(*data, n_splits=2).splits) == 2
