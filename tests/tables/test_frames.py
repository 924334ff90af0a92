import numpy as np
import pandas as pd
import polars as pl
import pytest
from scipy import sparse

from phenorisk.errors import InputError
from phenorisk.tables import as_frame, match_columns, to_labels, to_numbers


@pytest.mark.parametrize("wrap", [list, np.array, pd.DataFrame, sparse.csr_array, sparse.coo_matrix])
def test_unnamed_columns_are_named_by_position(wrap):
    frame = as_frame(wrap([[0.0, 2.0], [3.0, 0.0]]), prefix="y")
    assert {name: to_numbers(frame[name]).tolist() for name in frame} == {"y0": [0, 3], "y1": [2, 0]}


@pytest.mark.parametrize("wrap", [list, np.array, pd.Series, pl.Series])
def test_one_dimension_is_one_column(wrap):
    assert as_frame(wrap([1, 2])).to_dict("list") == {"x0": [1, 2]}


def test_the_callers_frame_is_unchanged():
    frame = pd.DataFrame({7: [1.0]}, index=["a"])
    found = as_frame(frame)
    to_numbers(found["7"])[0] = 2
    assert (list(found), list(found.index), frame.to_dict("list")) == (["7"], ["a"], {7: [1.0]})


def test_polars_keeps_gaps_categories_and_long_ids():
    table = pl.DataFrame({"id": [2**60 + 1, None], "flag": [True, None], "site": ["a", None]})
    frame = as_frame(table.with_columns(pl.col("site").cast(pl.Categorical)).lazy())
    assert [to_labels(frame[name])[0] for name in frame] == [str(2**60 + 1), "1", "a"]
    assert frame.iloc[1].isna().all()
    assert frame["site"].dtype == "category"


@pytest.mark.parametrize(
    ("data", "cause"),
    [
        (np.zeros((2, 2, 2)), "3 dimensions"),
        ("table.csv", "read_table"),
        ([[1, 2], [3]], "differ in length"),
        (pd.DataFrame([[1, 2]], columns=[1, "1"]), "more than one column named '1'"),
    ],
)
def test_what_is_not_a_table_is_refused(data, cause):
    with pytest.raises(InputError, match=cause):
        as_frame(data)


def test_columns_match_exactly_then_loosely():
    frame = pd.DataFrame({"AGE": [0], "age": [1], "ASA Status": [2]})
    assert match_columns(frame, ["asa_status", "age"]).to_dict("list") == {"asa_status": [2], "age": [1]}
    with pytest.raises(InputError, match=r"'Age', 'bmi'.*'AGE', 'age' is ambiguous"):
        match_columns(frame, ["Age", "bmi"])
    with pytest.raises(InputError, match="'Age'"):
        match_columns(frame[["age"]], ["age", "Age"])


def test_labels_agree_across_types_and_keep_codes_apart():
    assert set(to_labels(pd.Series([1, 1.0, "1", " 1.0 ", True, "TRUE"]))) == {"1"}
    codes = ["042", "42", "250.1", "250.10", "250.00", "250", "None"]
    assert to_labels(pd.Series(codes)).tolist() == codes
    assert to_labels(pd.Series([None, np.nan, " n/a ", "?"])).isna().all()


def test_numbers_from_text():
    cells = pd.Series([">89", "< 0.1", "≥5", "\u22122", "1e3", "1,5", "0,125", "1,234.5", "NULL", 3])
    np.testing.assert_array_equal(to_numbers(cells), [89, 0.1, 5, -2, 1000, 1.5, 0.125, 1234.5, np.nan, 3])


@pytest.mark.parametrize("cell", ["12 kg", "1_000", "1,2,3", "1,234", "5%", "-", "inf", "1e999", np.inf, [1]])
def test_other_text_is_not_a_number(cell):
    with pytest.raises(InputError, match="'weight'"):
        to_numbers(pd.Series([1.0, cell], name="weight"))
