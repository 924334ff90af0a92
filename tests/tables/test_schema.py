import json
import tracemalloc

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import sparse

from phenorisk.errors import InputError
from phenorisk.tables import Schema, as_frame, guess_kind


def repeated(*values, name="a", times=20, dtype=None):
    return pd.DataFrame({name: pd.Series(list(values) * times, dtype=dtype)})


def flags_of(schema, *values):
    return schema.encode(pd.DataFrame({"a": list(values)})).flags.tolist()


def patients(rng, n=300):
    frame = pd.DataFrame(
        {
            "age": rng.normal(70, 9, n).round(1),
            "race": rng.choice(["White", "Black", "None"], n),
            "smoker": rng.integers(0, 2, n).astype(float),
            "visits": rng.poisson(3, n),
            "site_code": rng.choice([10, 20, 30], n),
            "frail": rng.random(n) < 0.3,
        }
    )
    return frame.assign(**{name: frame[name].mask(rng.random(n) < 0.1) for name in ["age", "race", "smoker"]})


@pytest.mark.parametrize(
    ("name", "values", "kind"),
    [
        ("a", ["Yes", "no", "Y", "0"], "binary"),
        ("a", ["N", "F"], "binary"),
        ("a", ["yes", "Y", None], "constant"),
        ("a", ["NA", None], "empty"),
        ("a", ["61", "70.5", ">89"], "continuous"),
        ("a", ["<30", "30-50", ">50"], "categorical"),
        ("a", ["042", "117", "250"], "categorical"),
        ("a", ["428", "250.8", "414", "V57", "E849"], "categorical"),
        ("a", pd.Categorical([1, 2, 3]), "categorical"),
        ("a", [f"{weight} kg" for weight in range(50, 90)] * 2, "continuous"),
        ("a", [f"P{j}" for j in range(30)], "id"),
        ("a", range(100, 130), "id"),
        ("a", [j for j in range(200) if j % 4], "id"),
        ("a", [j * j for j in range(30)], "continuous"),
        ("caseNo", [j * j for j in range(30)], "id"),
        ("Patient ID", [5, 9, 70] * 20, "id"),
        ("admission_type_id", [1, 2, 3] * 20, "categorical"),
        ("lipid", [1, 2, 3] * 20, "continuous"),
        ("a", ["2020-01-31", "2020-02-01 10:00"], "date"),
        ("a", ["1/31/2024", "31.01.2024", "31JAN2024", "Jan 31, 2024"], "date"),
        ("a", pd.date_range("2020", periods=3, tz="UTC"), "date"),
        ("surgery_date", [20240131, 20240201, 20230101], "date"),
    ],
)
def test_guessed_kinds(name, values, kind):
    assert guess_kind(pd.Series(values, name=name)) == kind


def test_encoding_matches_a_direct_calculation(rng):
    frame = patients(rng)
    schema = Schema.learn(frame)
    encoded = schema.encode(frame)
    numbers = frame[["age", "visits"]]
    np.testing.assert_allclose(encoded.numbers, (numbers - numbers.mean()) / numbers.std(ddof=0), atol=1e-12)
    assert schema.flag_names[:5] == ("race=Black", "race=None", "race=White", "smoker", "site_code=10")
    assert (schema.flag_sources.tolist(), schema.number_sources.tolist()) == ([1, 1, 1, 2, 4, 4, 4, 5], [0, 3])
    for j, level in enumerate(["Black", "None", "White"]):
        np.testing.assert_array_equal(encoded.flags[:, j], np.where(frame.race.isna(), -1, frame.race == level))
    np.testing.assert_array_equal(encoded.flags[:, 3], frame.smoker.fillna(-1))
    assert encoded.flags.dtype == np.int8 and encoded.flags.flags.c_contiguous


STORAGE = {
    "as is": lambda frame: frame,
    "text": lambda frame: frame.astype("str"),
    "objects": lambda frame: frame.astype(object),
    "nullable": lambda frame: frame.convert_dtypes(),
    "categories": lambda frame: frame.astype("category"),
    "sparse": lambda frame: frame.astype({"age": "Sparse[float]", "smoker": pd.SparseDtype(float, 1.0)}).astype(
        {"site_code": pd.SparseDtype(int, 10), "visits": "Sparse[int]", "frail": "Sparse[bool]"}
    ),
}


@pytest.mark.parametrize("storage", STORAGE)
@given(seed=st.integers(0, 1000), n_rows=st.sampled_from([0, 1, 7, 300]))
def test_a_row_encodes_alike_in_any_batch_type_or_order(storage, seed, n_rows):
    rng = np.random.default_rng(seed)
    frame = patients(rng)
    schema = Schema.learn(frame)
    whole = schema.encode(frame)
    rows = rng.permutation(len(frame))[:n_rows]
    batch = STORAGE[storage](frame.iloc[rows])[rng.permutation(frame.columns)].assign(extra="x")
    part = Schema.from_dict(json.loads(json.dumps(schema.to_dict()))).encode(batch)
    np.testing.assert_array_equal(part.flags, whole.flags[rows])
    np.testing.assert_array_equal(part.numbers, whole.numbers[rows])


@pytest.mark.parametrize("storage", ["text", "objects", "nullable", "sparse"])
def test_the_schema_does_not_depend_on_storage(rng, storage):
    frame = patients(rng)
    found, expected = Schema.learn(STORAGE[storage](frame)), Schema.learn(frame)
    assert (found.flag_names, found.notes) == (expected.flag_names, expected.notes)
    np.testing.assert_allclose(found.encode(frame).numbers, expected.encode(frame).numbers, atol=1e-12)


@pytest.mark.parametrize("levels", [(0, 1), ("No", "Yes"), ("n", "y"), (False, True), ("FALSE", "TRUE")])
def test_yes_and_no_in_any_spelling(levels):
    schema = Schema.learn(repeated(*levels[::-1]), outcomes=True)
    for present in [1, 1.0, "1", "1.00", True, "YES", " y "]:
        assert flags_of(schema, present) == [[1]]
    assert flags_of(schema, 0, "no", None) == [[0], [0], [-1]]


@pytest.mark.parametrize(
    ("absent", "present", "note"), [(1, 2, "2 as present"), ("F", "M", "'M' against 'F'"), (9, 10, "'10' against '9'")]
)
def test_other_pairs_are_stated_as_predictors_and_refused_as_outcomes(absent, present, note):
    frame = repeated(present, absent)
    schema = Schema.learn(frame)
    assert flags_of(schema, absent, present) == [[0], [1]]
    assert note in schema.notes[0]
    with pytest.raises(InputError, match=r"'a' holds '3'.*binary"):
        flags_of(schema, absent, 3)
    with pytest.raises(InputError, match="either could be the event") as refusal:
        Schema.learn(frame, outcomes=True, kinds={"a": "binary"})
    exec(str(refusal.value).partition("in pandas: ")[2], {"data": frame})
    assert frame["a"][:2].tolist() == [1, 0]


@pytest.mark.parametrize(
    ("values", "cause"), [([0, 0], "one class"), ([None], "is empty"), (["home", "ward", "died"], "several classes")]
)
def test_unusable_outcomes(values, cause):
    with pytest.raises(InputError, match=cause):
        Schema.learn(repeated(*values), outcomes=True)


def test_an_outcome_with_a_sentinel_gets_a_note():
    assert "continuous outcome" in Schema.learn(repeated(0, 1, 9), outcomes=True).notes[0]


def test_every_bad_predictor_is_reported_at_once():
    frame = pd.DataFrame({"mrn": range(40), "bmi": ["20", "21", "22", "refused"] * 10, "ratio": [1, np.inf] * 20})
    with pytest.raises(InputError, match=r"'mrn' looks like an id.*\n.*'refused'.*\n.*infinite.*\n.*dates"):
        Schema.learn(frame.assign(seen=pd.date_range("2020", periods=40)))
    assert Schema.learn(frame[["mrn"]], kinds={"mrn": "continuous", "elsewhere": "binary"}).number_names == ("mrn",)


@pytest.mark.parametrize(("kind", "cause"), [("binary", "more than two"), ("number", "Use one of")])
def test_a_wrong_declaration_is_refused(kind, cause):
    with pytest.raises(InputError, match=cause):
        Schema.learn(repeated(1, 2, 3), kinds={"a": kind})


def test_useless_predictors_are_left_out_with_a_note():
    frame = repeated(0, 1).assign(same=63.5, blank=None, thin=[1.5, 2.5, 7.5] + [None] * 37)
    schema = Schema.learn(frame)
    assert [column.name for column in schema.columns] == ["a"]
    assert [note.partition(": left out")[0] for note in schema.notes] == ["same", "blank", "thin"]
    assert flags_of(schema, 1) == [[1]]


def test_bounds_are_noted_and_bad_numbers_refused_at_scoring():
    schema = Schema.learn(repeated("69", "79", ">89"))
    assert schema.columns[0].mean == 79 and "'>89'" in schema.notes[0]
    assert "bound" in schema.encode(pd.DataFrame({"a": ["<18"]})).notes[0]
    for cell, cause in [(np.inf, "infinite"), ("old", "'old'")]:
        with pytest.raises(InputError, match=cause):
            flags_of(schema, cell)


def test_a_new_category_is_other_or_else_missing():
    frame = repeated("x", "y", "z")
    pooled = Schema.learn(pd.concat([frame, repeated("rare", times=10)]))
    assert pooled.flag_names == ("a=x", "a=y", "a=z", "a=(other)")
    for schema, flags, note in [(pooled, [0, 0, 0, 1], "(other)"), (Schema.learn(frame), [-1] * 3, "missing")]:
        encoded = schema.encode(pd.DataFrame({"a": ["new"]}))
        assert encoded.flags.tolist() == [flags] and note in encoded.notes[0] and "'new'" not in encoded.notes[0]
    assert flags_of(pooled, " X ", "x.", "\uff58") == [[1, 0, 0, 0]] * 3


def test_a_category_dtype_keeps_its_order():
    stages = pd.CategoricalDtype(["low", "medium", "high", "unused"])
    assert Schema.learn(repeated("high", "low", "medium", dtype=stages)).columns[0].levels == ("low", "medium", "high")


def test_nothing_rare_is_stored():
    def stored(n_rare, word, bound):
        def column(common, rare):
            return [rare] * n_rare + (common * 60)[: 60 - n_rare]

        frame = pd.DataFrame({"flag": column([0], 1), "pair": column(["x"], word), "many": column(["x", "y"], word)})
        lab = Schema.learn(pd.DataFrame({"lab": column(["1", "2"], bound)}))
        return Schema.learn(frame).to_dict(), lab.notes

    assert stored(1, "Kuru", ">731") == stored(10, "Rabies", "<0.2")
    assert [column["name"] for column in stored(1, "Kuru", ">731")[0]["columns"]] == ["flag", "pair", "many"]
    assert "Kuru" in str(stored(11, "Kuru", ">731"))


@pytest.mark.parametrize("damage", [{"kind": "text"}, {"levels": ["0"]}, {"scale": 0}, {"mean": None}, {"extra": 1}])
def test_a_damaged_schema_is_refused(damage):
    stored = Schema.learn(repeated(0, 1)).to_dict()
    stored["columns"][0] |= damage
    with pytest.raises(InputError, match="damaged"):
        Schema.from_dict(stored)


@pytest.mark.parametrize("dtype", [bool, np.int8, np.float64])
def test_sparse_codes_take_little_more_than_a_byte_a_cell(rng, dtype):
    matrix = (sparse.random_array((50_000, 200), density=0.002, rng=rng) > 0).astype(dtype)
    tracemalloc.start()
    frame = as_frame(matrix)
    flags = Schema.learn(frame).encode(frame).flags
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    np.testing.assert_array_equal(flags, matrix.astype(np.int8).toarray())
    assert peak < 1.5 * flags.size


def test_a_block_of_floats_is_learned_like_its_columns_one_by_one(rng):
    noise = rng.normal(5, 2, 40)
    columns = {
        "plain": noise,
        "ties": noise.round(1),
        "gaps": np.where(noise > 6, np.nan, noise),
        "few": np.where(noise > 3, np.nan, noise),
    }
    columns |= {"two": (noise > 5) + 0.5, "flat": 0 * noise + 0.5, "whole": noise.round(), "blank": np.nan * noise}
    frame = pd.DataFrame(columns | {"single": noise.astype(np.float32), "coded": (noise > 5) + (noise > 7) + 0.5})
    quick, slow = (Schema.learn(table, kinds={"coded": "categorical"}) for table in (frame, frame.astype("Float64")))
    assert quick == slow
    with pytest.raises(InputError, match="looks like an id"):
        Schema.learn(frame.rename(columns={"plain": "patient_id"}))
