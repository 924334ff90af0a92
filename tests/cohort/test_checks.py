"""One pass names every problem; files as people save them read alike; and users' text stays text."""

import gzip
import json
import re
import stat
import tempfile
import tomllib
from pathlib import Path

import duckdb
import pandas as pd
import pytest

from phenorisk.cohort import build
from phenorisk.cohort.code_lists import CodeLists
from phenorisk.errors import InputError
from phenorisk.models.hitf.inputs import read_training
from phenorisk.study import check_study, write_cohort
from phenorisk.study.extract import decisions_from
from phenorisk.study.phenotype_settings import LongTable
from phenorisk.study.phenotypes import read_list
from phenorisk.study.study_file import validate_study

LATEST = {"na": {"source": "events", "codes": "NA", "take": "latest"}}
CLEAN = "patient,time,code,value\np0,2016-04-23 14:30,NA,141.5\np1,2016-06-20,NA,7\np2,2016-05-03,NA,1234.5\n"


def test_every_problem_is_reported_in_one_pass_with_its_file_column_and_count(hospital):
    hospital.write(
        "patients", patient=["p0", "p1", "p2", "p2"], born="1950-01-01", died=["2016-01-01", "", "", "2020-01-01"]
    )
    hospital.events(*[("ghost", -1, "x")] * 12, *[("p0", -1, "x")] * 13, *[("p1", None, "x")] * 14)
    hospital.write("drugs", patient="p1", time=["03/04/2016"] * 15, code="x")
    hospital.write("labs", patient="p1", time=["2016-13-01"] * 16, code="x")
    duckdb.sql("SELECT 'p1' patient, DATE '2016-01-01' \"time\", 39 code").to_parquet(f"{hospital.folder}/icd.parquet")
    sources = {
        name: {"file": name, "patient": "patient", "time": "time", "code": "code"}
        for name in ("drugs", "labs", "icd", "gone")
    }
    sources["typo"] = {"file": "events", "patient": "patient", "time": "tiem", "code": "kode"}
    findings = check_study(hospital.study(events=sources, eligible={"Adults": "aeg > 17"}))
    errors = [
        "patients: duplicates of 'patient' disagree",
        "drugs: column 'time' has ambiguous dates in 15 rows.*date_order",
        "labs: column 'time' has an unreadable date in 16 rows",
        "icd: column 'code' stores codes as numbers",
        "no file 'gone'",
        "events: There is no column 'tiem'. Did you mean 'time'",
        "events: There is no column 'kode'",
        "no column 'aeg'. Did you mean 'age'",
    ]
    warnings = [
        "events: in 12 rows, 'patient' is not in patients .orphan ids",
        "events: in 13 rows, 'time' is more than a day after the patient's death",
        "events: in 14 rows, 'time' is empty",
        "events: in 36 rows, .* duplicates",
    ]
    assert len(findings.errors) == len(errors)
    assert not [text for text in errors if not re.search(text, "\n".join(findings.errors))]
    assert not [text for text in warnings if not re.search(text, "\n".join(findings.warnings))]


def test_ids_that_lost_their_zeros_stop_the_run(hospital):
    hospital.write("patients", patient=["007", "100"], born="1950-01-01", died="")
    hospital.write("decisions", patient=["007", "100"], time=hospital.day(0))
    hospital.events(("7", -1, "x"), ("100", -1, "x"))
    with pytest.raises(InputError, match="leading zeros"):
        hospital.flags(x="x")


SAVED = {
    "semicolons": CLEAN.replace(",", ";").replace(".5", ",5"),
    "tabs": CLEAN.replace(",", "\t"),
    "tabs and a stray quote": CLEAN.replace(",", "\t")
    + "p0\t2010-01-01\tx\t1\n" * 300
    + 'p0\t2010-01-01\t"A" wave\t1\n',
    "upper case": CLEAN.replace("patient,time,code,value", "PATIENT, Time ,CODE,Value").replace("NA", " na "),
    "title": "Lab export\n\n" + CLEAN,
    "empty rows": CLEAN.replace("\np1", "\n\n,,,\n   \np1") + ",,,\n",
    "byte order mark": "\ufeff" + CLEAN.replace("\n", "\r\n"),
    "mixed line ends": CLEAN.replace("\np1", "\r\np1"),
    "day first": CLEAN.replace("2016-04-23 14:30", "23/04/2016 14:30").replace("2016-05-03", "03.05.2016"),
    "month first": CLEAN.replace("2016-06-20", "6/20/2016").replace("2016-05-03", "5/3/2016 2:30 PM"),
    "named months": CLEAN.replace("2016-04-23 14:30", "23APR2016:14:30:00").replace("2016-06-20", '"June 20, 2016"'),
    "thousands": CLEAN.replace("1234.5", '"1,234.5"').replace("141.5", ">141.5"),
}


@pytest.mark.parametrize("form", [*SAVED, "gzip", "excel", "parquet", "shards", "starred shards"])
def test_a_file_as_people_save_it_reads_like_a_clean_one(hospital, form):
    path, file = hospital.folder / "events.csv", "events.csv"
    path.write_bytes(SAVED.get(form, CLEAN).encode())
    table = (
        None if form in SAVED else pd.read_csv(path, keep_default_na=False, parse_dates=["time"], date_format="ISO8601")
    )
    if form == "gzip":
        (hospital.folder / "EVENTS.CSV.gz").write_bytes(gzip.compress(CLEAN.encode()))
    elif form == "excel":
        table.to_excel(path.with_suffix(".xlsx"), index=False)
    elif form == "parquet":
        duckdb.from_df(table).to_parquet(str(path.with_suffix(".parquet")))
    elif table is not None:
        folder, file = (hospital.folder / "events", "events") if form == "shards" else (hospital.folder, "Events_*.csv")
        folder.mkdir(exist_ok=True)
        table.iloc[:1].to_csv(folder / "events_0.csv", index=False)
        table.iloc[1:, ::-1].to_csv(folder / "events_1.csv", index=False)
    if table is not None:
        path.unlink()
    result = hospital.cohort({"file": file, "value": "value"}, features=LATEST)
    assert result.table["na"].fillna(-1).tolist() == [141.5, -1, 1234.5]


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (CLEAN.replace("NA,7", '"NA,7').encode(), "line 3: a quote"),
        (CLEAN.replace(",7", "").encode(), "line 3: expected 4 fields"),
        (CLEAN.replace("NA,7", "Natrium µ,7").encode("cp1252"), "not UTF-8"),
        (CLEAN.encode("utf-16"), "not UTF-8"),
        (CLEAN.replace("141.5", '"1,415"').replace("1234.5", "3").encode(), "ambiguous numbers"),
        (CLEAN.replace("2016-06-20", "6/20/2016").replace("2016-05-03", "13/5/2016").encode(), "day first and others"),
        (b"", "is empty"),
    ],
)
@pytest.mark.parametrize("n_clean", [0, 500])
def test_a_file_that_cannot_be_read_whole_is_refused_with_the_cause(hospital, content, cause, n_clean):
    header, newline, body = content.partition(b"\n")
    (hospital.folder / "events.csv").write_bytes(
        header + newline + b"p0,2010-01-01,x,1\n" * n_clean * bool(body) + body
    )
    with pytest.raises(InputError, match=cause.replace("line 3", f"line {3 + n_clean}")):
        hospital.cohort({"value": "value"}, features=LATEST)


@pytest.mark.parametrize("kind", ["csv", "parquet"])
def test_quotes_and_sql_in_names_codes_and_paths_stay_text(hospital, kind):
    odd = "x'); DROP TABLE kept_0; -- \"[*]{a} ? %s"
    table = pd.DataFrame({"patient": ["p0", "p1"], "time": hospital.day(-1), odd: [odd, "x"]})
    table.to_csv(plain := hospital.folder / "plain", index=False)
    if kind == "parquet":
        duckdb.from_df(table).to_parquet(str(plain))
    plain.rename(hospital.folder / f"{odd}.{kind}")
    hospital.folder = hospital.folder.rename(hospital.folder.with_name(odd))
    source = {"file": f"{odd}.{kind}", "code": odd, "label": odd, "where": {odd: odd}}
    path = hospital.study(source, features={odd: {"source": "events", "codes": odd}}, eligible={odd: "age > 1"})
    assert write_cohort(path, output := hospital.folder / f"out'.{kind}").table[odd].tolist() == [1, 0, 0]
    assert stat.S_IMODE(output.stat().st_mode) == 0o600


@pytest.mark.parametrize(
    "condition",
    [
        "age > 1; CREATE TABLE t (a INT)",
        "age IN (SELECT 1 FROM read_csv('{other}'))",
        "age > length(read_text('{other}'))",
    ],
)
def test_a_condition_cannot_read_a_file_or_run_a_statement(hospital, condition):
    with pytest.raises(InputError, match="Cannot use the condition"):
        hospital.cohort(eligible={"Some": condition.format(other=hospital.folder / "patients.csv")})


def test_a_model_files_definitions_stay_inside_the_folder_and_damage_is_named(hospital):
    with pytest.raises(InputError, match="inside the extract's folder"):
        hospital.cohort({"file": "../study.toml"})
    with pytest.raises(InputError, match="damaged"):
        decisions_from({"extract": 1}, hospital.folder, with_outcomes=False)


def test_staged_rows_are_private_and_then_gone(hospital, tmp_path, monkeypatch):
    (scratch := tmp_path / "scratch").mkdir()
    monkeypatch.setattr(tempfile, "tempdir", str(scratch))
    modes, fetch = [], build.fetch_rows

    def watching(line, *arguments):
        spills = Path(line.engine.fetch("SELECT current_setting('temp_directory')").iat[0, 0])
        modes.append((spills.parent.parent, stat.S_IMODE(spills.parent.stat().st_mode)))
        return fetch(line, *arguments)

    monkeypatch.setattr(build, "fetch_rows", watching)
    hospital.cohort()
    assert modes == [(scratch, 0o700)]
    assert not list(scratch.iterdir())


@pytest.mark.parametrize(
    ("system", "entry", "inside", "outside"),
    [
        ("icd", "E87", "icd10:E871", "icd9:E8780"),
        ("icd", "icd9:E878", "icd9:E8780", "icd10:E878"),
        ("icd", "I60..I64", "icd10:I6400", "icd10:I65"),
        ("icd", "480..486", "icd9:4829", "icd9:4870"),
        ("icd-procedure", "36.1", "icd9:3612", "icd9:3605"),
        ("text", "33510..33536", "33533", "3351t"),
        ("text", "*statin*", "simvastatin 20 mg", "stat"),
        ("text", "Warfarin", "warfarin", "warfarin sodium"),
        ("number", "9..120", "99", "121"),
    ],
)
def test_code_lists(system, entry, inside, outside):
    lists = CodeLists({"list": [entry]}, system)
    assert (lists.groups_of(inside), lists.groups_of(outside)) == (["list"], [])


@pytest.mark.parametrize("entry", ["E878", "38.9", "I21.x", "I64..I60", "heart failure"])
def test_an_unclear_icd_entry_is_refused(entry):
    with pytest.raises(InputError, match=re.escape(entry)):
        CodeLists({"list": [entry]}, "icd")


def test_lists_come_from_a_file_and_travel_with_the_definitions(hospital):
    hospital.populate(36)
    (hospital.path.parent / "cpt.csv").write_text("Code,Group\n00100..00199,head\n27130,hip\n")
    hospital.write("decisions", patient=hospital.ids, time=hospital.day(0), cpt=["00120", "27130", "120"] * 12)
    table = hospital.cohort(
        decisions={"code": "cpt"}, features={"p": {"source": "decisions", "groups_file": "cpt.csv"}}
    ).table
    assert table[["p: head", "p: hip", "p: other"]].head(3).to_numpy().tolist() == [[1, 0, 0], [0, 1, 0], [0, 0, 1]]


def test_codes_in_a_flat_studys_lists_stay_text(tmp_path):
    (path := tmp_path / "codes.csv").write_text("id,code\n1,250.0\n2,250\n3,NA\n4,250.00\n")
    table = read_list(path, LongTable(path="codes.csv", id="id", code="code"))
    assert read_training({"a": table, "b": table}, None, {}, 1).views[0].items.tolist() == [
        "250",
        "250.0",
        "250.00",
        "NA",
    ]


def test_the_documented_study_is_valid_and_a_mistake_in_it_is_placed():
    page = (Path(__file__).parents[2] / "docs" / "cohort.md").read_text(encoding="utf-8")
    content = tomllib.loads(re.search(r"```toml\n(.*?)```", page, re.DOTALL)[1])
    stored = validate_study(content, Path("study.toml")).extract.model_dump(mode="json", exclude_defaults=True)
    assert json.dumps(stored)
    content["extract"]["events"]["diagnoses"]["join"][0]["key"] = "x"
    content["extract"]["outcomes"]["cardiac"]["codes"] = [410.1]
    content["extract"]["ends"] = "soon"
    with pytest.raises(
        InputError, match=r"(?s)extract.ends: .*join.0.key: unknown key.*cardiac.codes: write each in quotes"
    ):
        validate_study(content, Path("study.toml"))


def test_an_empty_source_leaves_its_outcome_unknown(hospital):
    assert hospital.cohort(outcomes={"x": {"source": "events", "days": 9}}).table["x"].isna().all()


def test_values_that_are_not_numbers_are_counted_without_being_shown(hospital):
    rows = [("p0", -1, "NA", value) for value in ["(2.5)", "see Mrs Gray's note of the 3rd"] * 6]
    hospital.events(*rows, columns=["patient", "time", "code", "value"])
    warnings = "\n".join(hospital.cohort({"value": "value"}, features=LATEST).warnings)
    assert "'value' is not a number in 12 rows, some written like '(#.#)'." in warnings
    assert "Gray" not in warnings
