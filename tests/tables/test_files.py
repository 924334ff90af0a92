import csv
import gzip
import sys

import duckdb
import numpy as np
import openpyxl
import pandas as pd
import pyreadstat
import pytest
from hypothesis import given
from hypothesis import strategies as st

from phenorisk.errors import InputError
from phenorisk.tables import Schema, guess_kind, limits, read_table, to_numbers

CLEAN = "code,bmi,race\n042,27.5,White\n0389,,None\n117,31.25,Black\n"
EXPECTED = pd.DataFrame(
    {"code": ["042", "0389", "117"], "bmi": ["27.5", None, "31.25"], "race": ["White", "None", "Black"]}, dtype="str"
)
ROWS = [["code", "bmi"], ["042", 27.5], ["0389", "NA"], ["117", 31]]


@pytest.fixture
def read(tmp_path):
    def write_and_read(content, name="table.csv"):
        (tmp_path / name).write_bytes(content.encode() if isinstance(content, str) else content)
        return read_table(tmp_path / name)

    return write_and_read


def write_workbook(path, **sheets):
    workbook = openpyxl.Workbook()
    workbook.remove(workbook.active)
    for name, rows in sheets.items():
        sheet = workbook.create_sheet(name)
        for row in rows:
            sheet.append(row)
    workbook.save(path)
    return path


def write_parquet(path):
    duckdb.sql(
        "SELECT * FROM (VALUES ('042', 1, true, 1.5::DECIMAL(3, 1), TIMESTAMPTZ '2020-01-01 10:00:00+00'),"
        " (NULL, NULL, NULL, NULL, NULL)) AS t(code, visits, smoker, dose, seen)"
    ).write_parquet(str(path))
    return path


SAME_TABLE = {
    "clean": CLEAN,
    "tabs": CLEAN.replace(",", "\t"),
    "bars": CLEAN.replace(",", "|"),
    "decimal commas": CLEAN.replace(",", ";").replace(".", ","),
    "byte-order mark": "\ufeff" + CLEAN,
    "crlf": CLEAN.replace("\n", "\r\n"),
    "cr": CLEAN.replace("\n", "\r"),
    "mixed line ends": CLEAN.replace("\n", "\r\n", 2),
    "padding": CLEAN.replace(",", "  ,  ").replace("042", '"042"').replace("White", '"White" '),
    "empty rows": CLEAN.replace("\n", "\n\n  \n,,\n"),
    "title": "Surgery 2024; all wards\n\n" + CLEAN,
    "title with a comma": "Surgery, 2024\n" + CLEAN,
    "padded title": "Surgery,,\n,,\n" + CLEAN,
    "separator line": "sep=;\n" + CLEAN.replace(",", ";"),
    "trailing columns": CLEAN.replace("\n", ",,\n"),
    "trailing separator below the header": CLEAN.replace("\n", ",\n").replace("race,", "race"),
    "trailing separator in the header": CLEAN.replace("race", "race,"),
    **{f"missing as {word}": CLEAN.replace(",,", f",{word},") for word in ["NA", "null", "N/A", ".", "?", "#N/A"]},
}


@pytest.mark.parametrize("form", SAME_TABLE)
def test_a_file_as_people_save_it_reads_like_the_clean_one(read, form):
    pd.testing.assert_frame_equal(read(SAME_TABLE[form]), EXPECTED)


def test_gzip_and_odd_names(read):
    pd.testing.assert_frame_equal(read(gzip.compress(CLEAN.encode()), "it's [1].CSV.GZ"), EXPECTED)


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        ("", "is empty"),
        ("a,b\n", "no rows"),
        ("a,b\n1,2\n3\n5,6\n", "line 3: expected 2 fields, but found 1"),
        ("a,b\n1\n3,4\n5,6\n", "line 2: expected 2 fields"),
        ("a,b,c\n1,2,3\n1,5,2,\n", "line 3: expected 3 fields, but found 4"),
        ("a,b\n" + "1,2\n" * 500 + "1,2,3\n", "line 502"),
        ("a,b\n1,2,3\n4,5,6\n", "column 3 has values but no name"),
        ("a,b,c,d\n1,2\n3,4\n", "expected 4 fields"),
        ("a,b\n1,2,3,4,5\n6,7,8,9,10\n", "line 2"),
        ('a,b\n1,"2\n3,4\n', "line 2: a quote"),
        ("a,b,a\n1,2,3\n", "more than one column named 'a'"),
        ("63,F,1\n70,M,0\n", "Add a header"),
        ("id,age\nA,60\nB,70\nTotal,130\n", "summary row"),
        ("a,b\né,1\n".encode("latin-1"), "not UTF-8"),
        ("a,b\n1,2\n".encode("utf-16"), "not UTF-8"),
        ("a;b\n1.234;x\n987;y\n", "'1.234', which is ambiguous"),
    ],
)
def test_a_broken_file_is_refused_with_its_cause(read, content, cause):
    with pytest.raises(InputError, match=cause):
        read(content)


@pytest.mark.parametrize("name", ["a.parquet", "a.xlsx", "a.xls", "a.xpt", "a.sas7bdat", "a.csv.gz", "a.zip"])
@pytest.mark.parametrize("content", ["", CLEAN])
def test_a_wrong_extension_is_refused(read, name, content):
    with pytest.raises(InputError, match=name):
        read(content, name)


def test_a_truncated_absent_or_folder_path_is_refused(read, tmp_path):
    with pytest.raises(InputError, match="cannot be read"):
        read(gzip.compress(CLEAN.encode())[:-6], "cut.csv.gz")
    with pytest.raises(InputError, match="does not exist"):
        read_table(tmp_path / "*.gz")
    with pytest.raises(InputError, match="is a folder"):
        read_table(tmp_path)


@pytest.mark.parametrize("unit", limits.LIMITS)
def test_each_limit_is_enforced(read, monkeypatch, unit):
    monkeypatch.setitem(limits.LIMITS, unit, 2)
    with pytest.raises(InputError, match=f"limit of 2 {unit}"):
        read(CLEAN)


def test_the_size_limit_counts_unpacked_text(read, monkeypatch):
    monkeypatch.setitem(limits.LIMITS, "bytes", 1000)
    with pytest.raises(InputError, match="limit of 1,000 bytes"):
        read(gzip.compress(b"a,b\n" + b"1,2\n" * 1000), "big.csv.gz")


@pytest.mark.parametrize(
    ("content", "numbers"),
    [
        ("a;b\n1,234;x\n1,5;y\n", [1.234, 1.5]),
        ("a;b\n1,234;2,5\n>7;3\n", [1.234, 7]),
        ("a;b\n1.234;2,5\n987;3\n", [1234, 987]),
        ("a;b\n1.234,5;x\n1\u00a0234,5;y\n", [1234.5, 1234.5]),
        ('a,b\n"1,234",2.5\n"1,234,567",3\n', [1234, 1234567]),
        ("a,b\n1.234,x\n987,y\n", [1.234, 987]),
    ],
)
def test_the_file_settles_its_decimal_mark(read, content, numbers):
    assert to_numbers(read(content)["a"]).tolist() == numbers


def test_an_unexplained_comma_is_refused_only_when_its_column_is_used(read):
    frame = read('a,b\n"1,234",1\n987,0\n')
    with pytest.raises(InputError, match=r"ambiguous.*1\.234 or 1234"):
        to_numbers(frame["a"])


def test_headers_of_codes_and_row_labels(read):
    assert list(read("4280,250.1,died\n0,1,0\n")) == ["4280", "250.1", "died"]
    assert list(read(",age,died\n0,61,0\n")) == ["Unnamed: 0", "age", "died"]
    assert list(read('"age\nin years",died\r\n61,0\r\n')) == ["age in years", "died"]


def test_a_row_of_missing_words_is_still_a_row(read):
    assert read("a,b\nNA,NA\n1,2\n").isna().sum().tolist() == [1, 1]


@given(
    rows=st.lists(st.lists(st.text('xy,;"|\t\n ', max_size=5), min_size=3, max_size=3), min_size=1, max_size=6),
    separator=st.sampled_from(",;\t"),
)
def test_any_written_text_comes_back(tmp_path_factory, rows, separator):
    rows = [[f"x{cell}y" for cell in row] for row in rows]
    path = tmp_path_factory.mktemp("text") / "table.csv"
    with path.open("w", newline="") as file:
        csv.writer(file, delimiter=separator).writerows([["a", "b", "c"], *rows])
    assert read_table(path).to_numpy().tolist() == [[" ".join(cell.split()) for cell in row] for row in rows]


def test_parquet_keeps_types_and_its_path_is_not_a_pattern(tmp_path):
    folder = tmp_path / "site=1"
    folder.mkdir()
    (folder / "it's 1.parquet").write_text("a pattern would match this file")
    frame = read_table(write_parquet(folder / "it's [1].parquet"))
    assert list(frame) == ["code", "visits", "smoker", "dose", "seen"]
    assert frame["code"][0] == "042"
    assert [to_numbers(frame[name])[0] for name in ["visits", "smoker", "dose"]] == [1, 1, 1.5]
    assert frame.iloc[1].isna().all()


def test_excel_finds_the_table(tmp_path):
    rows = [["Surgery"], [], *[[None, *row] for row in ROWS]]
    frame = read_table(write_workbook(tmp_path / "a.xlsx", notes=[["Read me"]], data=rows))
    pd.testing.assert_frame_equal(frame, pd.DataFrame({"code": ["042", "0389", "117"], "bmi": [27.5, np.nan, 31]}))


def test_excel_does_not_guess_between_sheets(tmp_path):
    with pytest.raises(InputError, match="'key' or sheet 'data'"):
        read_table(write_workbook(tmp_path / "a.xlsx", key=ROWS[:2], data=ROWS))


def test_sas_transport_keeps_zeros_and_codes(read, tmp_path):
    frame = pd.DataFrame({"code": ["042", ""], "dose": [0.0, np.nan]})
    pyreadstat.write_xport(frame, tmp_path / "a.xpt")
    for found in read_table(tmp_path / "a.xpt"), read(gzip.compress((tmp_path / "a.xpt").read_bytes()), "a.XPT.gz"):
        assert found.iloc[0].tolist() == ["042", 0.0]
        assert found.iloc[1].isna().all()


@pytest.mark.parametrize(
    ("module", "name", "extra"), [("python_calamine", "a.xlsx", "excel"), ("pyreadstat", "a.xpt", "sas")]
)
def test_an_absent_extra_is_named(read, monkeypatch, module, name, extra):
    monkeypatch.setitem(sys.modules, module, None)
    with pytest.raises(InputError, match=rf"phenorisk\[{extra}\]"):
        read("", name)


def test_real_extracts(data_dir):
    stays = read_table(data_dir / "eicu_demo/patient.csv.gz")
    kinds = [guess_kind(stays[name]) for name in ["uniquepid", "age", "hospitalid", "unitadmittime24"]]
    assert (len(stays), kinds) == (2520, ["id", "continuous", "categorical", "date"])
    assert "'> 89'" in Schema.learn(stays[["age"]]).notes[0]
    assert read_table(data_dir / "nhanes/DEMO_H.xpt.gz")["RIDAGEYR"].min() == 0
