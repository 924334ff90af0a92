import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

from phenorisk.errors import InputError
from phenorisk.tables.expression import Condition

TABLE = pd.DataFrame(
    {
        "age": ["100", "9", ">89", None, "75.0"],
        "Care Setting": ["Ward", "ICU", None, "ward", "ICU"],
        "code": ["042", "42", "0042", "V42", None],
        "frail": ["1", "0", "TRUE", "0", None],
        "größe": [None] * 5,
        "seen": ["Yes", "N", "y", "FALSE", "1"],
    }
)


def answers(text, table=TABLE):
    return "".join("?" if value is pd.NA else "NY"[int(value)] for value in Condition.parse(text).evaluate(table))


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("age >= 75", "YNY?Y"),
        ("AGE >= 75 and age < 90", "NNY?Y"),
        ("age between 9 and 75", "NYN?Y"),
        ("age / 2 = 37.5", "NNN?Y"),
        ("age is null", "NNNYN"),
        ("age >= 75 or age is null", "YNYYY"),
        ("\"Care Setting\" = 'ward'", "YN?YN"),
        ("age >= 75 and care_setting <> 'icu'", "YN??N"),
        ("code in ('042', 'V42')", "YNNY?"),
        ("code like '0%'", "YNYN?"),
        ("code is not null", "YYYYN"),
        ("frail and not age < 90", "YNNNN"),
        ("frail = true", "YNYN?"),
        ("frail is true", "YNYNN"),
        ("frail = 'true'", "YNYN?"),
        ("seen = 1", "YNYNY"),
        ("seen = 'yes'", "YNYNY"),
        ("seen <> 'No'", "YNYNY"),
        ("seen in ('y', 'unsure')", "YNYNY"),
        ("größe > 1 or code = '42'", "?Y???"),
        ("größe = 'tall'", "?????"),
        ("code = 'x''; drop table y; --'", "NNNN?"),
    ],
)
def test_conditions_are_evaluated_on_typed_columns(text, expected):
    assert answers(text) == expected
    assert "".join(answers(text, TABLE.iloc[[row]]) for row in range(len(TABLE))) == expected


@given(st.lists(st.none() | st.integers(0, 300), min_size=1, max_size=8), st.integers(0, 300))
def test_a_threshold_agrees_with_python(ages, threshold):
    table = pd.DataFrame({"age": [None if age is None else str(age) for age in ages]})
    assert answers(f"age >= {threshold}", table) == "".join("?" if a is None else "NY"[a >= threshold] for a in ages)


@pytest.mark.parametrize(
    ("text", "reason"),
    [
        ("age >=", "not one valid condition"),
        ("", "not one valid condition"),
        ("age > 1; select 2", "not one valid condition"),
        ("age > 1, age > 2", "not one valid condition"),
        ("age > (select 1)", "subquery is not allowed"),
        ("age > avg(age)", "avg is not allowed"),
        ("age > avg(age) over ()", "not allowed"),
        ("age > random()", "random is not allowed"),
        ("columns(*) > 1", "not allowed"),
        ("t.age > 1", "double quotes"),
        ("age >= '75'", "without quotes"),
        ("code = 'V42' or code > 3", "both as text and as a number"),
        ("1 > 0", "names no column"),
        ("age + 1", "not true or false"),
        ("code > 3", "'code' should hold numbers"),
        ("weight > 3", "no column named 'weight'"),
        ("age > 1" + " " * 10_000, "10,000 characters"),
        ("age" + "+1" * 900 + " > 1", "not one valid condition"),
    ],
    ids=lambda value: value[:30],
)
def test_a_bad_condition_is_refused_with_the_reason(text, reason):
    with pytest.raises(InputError, match=reason):
        answers(text)


def test_files_stay_out_of_reach_even_past_the_list_of_constructs(tmp_path):
    (tmp_path / "limit.csv").write_text("x\n75\n")
    text = f"age >= (select x from read_csv('{tmp_path / 'limit.csv'}'))"
    with pytest.raises(InputError, match="not allowed"):
        answers(text)
    with pytest.raises(InputError, match="disabled"):
        Condition(text, ("age",), frozenset({"age"})).evaluate(TABLE)
