"""Parquet partitions, which each worker reads for itself."""

import warnings

import duckdb
import numpy as np
import pandas as pd
import pytest
from cluster.cases import SHORT, assert_same, ward

from phenorisk import GFA, HIFM, InputError, InputWarning, Partitions, Runtime


def write(frame, path):
    path.parent.mkdir(parents=True, exist_ok=True)
    duckdb.from_df(frame).write_parquet(str(path))


@pytest.fixture(scope="module")
def stored(tmp_path_factory):
    """A table, and the same in uneven files, of which one is empty and one has its columns in another order."""
    table, folder = pd.concat(ward(16_000), axis=1), tmp_path_factory.mktemp("ward [1]")
    for number, (start, stop) in enumerate([(0, 5), (5, 5), (5, 9000), (9000, 16_000)]):
        write(table.iloc[start:stop, :: -1 if number == 3 else 1], folder / f"year={number}" / "part.parquet")
    return table, Partitions(folder)


def test_any_rows_and_columns_come_back_as_asked(stored, rng):
    table, files = stored
    assert (len(files), files.columns) == (len(table), table.columns.tolist())
    pd.testing.assert_frame_equal(files.read(), table)
    for rows in (rng.integers(len(table), size=50), np.array([15_999, 9000]), np.arange(0)):
        expected = table.loc[rows, ["urea", "died"]].rename(columns={"urea": "Urea"})
        pd.testing.assert_frame_equal(files.read(["Urea", "died"], rows), expected)


@pytest.mark.parametrize("settings", [{}, SHORT | {"direct_effects": False, "n_chains": 1}], ids=["default", "joint"])
def test_a_fit_to_partitions_equals_the_fit_in_memory(settings, stored, runtime, monkeypatch):
    (table, files), outcomes, reads = stored, ["died", "stay"], []
    model = HIFM(population="site", n_components=2, n_jobs=1, random_state=0, **settings)
    monkeypatch.setattr("phenorisk.models.hifm.variational._WARM_UP_ROWS", 500)
    monkeypatch.setattr("phenorisk.models.inputs._STRIP_CELLS", 40_000)
    patients = np.arange(len(table)) // 2
    expected = model.fit(table.drop(columns=outcomes), table[outcomes], groups=patients)._model.to_parts()
    x, y, read = files.drop(outcomes), files.read(outcomes), Partitions.read
    assert_same(model.fit(x, y, groups=patients)._model.to_parts()[1], expected[1])

    monkeypatch.setattr(Partitions, "read", lambda *given: reads.append(read(*given)) or reads[-1])
    found = model.fit(x, y, groups=patients, runtime=runtime)._model.to_parts()
    assert found[0] == expected[0]
    assert_same(found[1], expected[1])
    # This process reads the population column and the warm-up sample, and nothing else.
    assert [frame.shape for frame in reads if len(frame)] == [(16_000, 1), (1500, 7)]


def test_workers_score_their_partitions_and_pass_on_warnings(stored, runtime, tmp_path):
    table, files = stored
    model = HIFM(population="site", random_state=0).fit(table.iloc[:1500, :-2], table["died"][:1500])
    pd.testing.assert_frame_equal(model.predict_risk(files, runtime=runtime), model.predict_risk(table))
    write(table.assign(ward="annexe")[:5000], tmp_path / "new.parquet")
    with pytest.warns(InputWarning, match="ward: new or rare categories"):
        model.predict_risk(Partitions(tmp_path / "*.parquet"), runtime=runtime)


def test_a_checkpoint_is_not_used_after_the_files_change(tmp_path):
    def stop(stage, *_):
        if stage == "Sampling":
            raise KeyboardInterrupt

    (x, y), model = ward(300), HIFM(**SHORT, direct_effects=False, random_state=0)
    runtime = Runtime(checkpoint=tmp_path / "fit", checkpoint_seconds=0, progress=stop)
    write(x, tmp_path / "x.parquet")
    for _ in range(2):
        with pytest.raises(KeyboardInterrupt), warnings.catch_warnings(action="error"):
            model.fit(Partitions(tmp_path), y, runtime=runtime)
    write(x[::-1], tmp_path / "x.parquet")
    with pytest.raises(KeyboardInterrupt), pytest.warns(InputWarning, match="other data"):
        model.fit(Partitions(tmp_path), y, runtime=runtime)


def test_whole_numbers_in_one_file_do_not_round_the_next(tmp_path):
    write(pd.DataFrame({'a "b"': [1, 2]}), tmp_path / "0.parquet")
    write(pd.DataFrame({'a "b"': [2.5]}), tmp_path / "1.parquet")
    assert Partitions(tmp_path).read()['a "b"'].tolist() == [1, 2, 2.5]


def test_bad_partitions_are_refused(tmp_path):
    x, y = ward(100)
    with pytest.raises(InputError, match="has no Parquet file"):
        Partitions(tmp_path)
    write(x, tmp_path / "0.parquet")
    files = Partitions(tmp_path)
    with pytest.raises(InputError, match="no column named 'weight'"):
        files.drop(["weight"])
    with pytest.raises(InputError, match="X has 100 rows and Y has 99"):
        HIFM().fit(files, y[1:])
    with pytest.raises(InputError, match=r"Only HIFM reads Partitions.*\.read\(\)"):
        GFA(views={"a": ["age"], "b": ["urea"]}).fit(files)
    write(x.drop(columns="age"), tmp_path / "1.parquet")
    with pytest.raises(InputError, match=r"Only one of .* has 'age'"):
        Partitions(tmp_path)
    (tmp_path / "1.parquet").write_text("age,urea\n1,2\n")
    with pytest.raises(InputError, match=r"cannot be read .*1\.parquet"):
        Partitions(tmp_path)
    write(x[:50], tmp_path / "0.parquet")
    with pytest.raises(InputError, match=r"0\.parquet has changed, or is not there"):
        HIFM().fit(files, y)
