"""The ranked list, from a flat table."""

import csv
from datetime import date

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

from phenorisk import HIFM, InputError, load
from phenorisk.study import score_table
from phenorisk.study.scoring_list import ALREADY, REPEAT, TIED_IN, TIED_OUT, rank_rows


@pytest.fixture
def week(operations):
    table = operations(400, 5).drop_duplicates("patient_id", ignore_index=True).head(120)
    return table.assign(surgery_date="2025-03-04", clinic=0).drop(columns=["complication_30d", "readmission_30d"])


@pytest.fixture
def score(model_file, tmp_path):
    def call(table, capacity=10, model=model_file, **options):
        table.to_csv(tmp_path / "new.csv", index=False)
        return score_table(model, tmp_path / "new.csv", tmp_path / "list.csv", capacity=capacity, **options)

    return call


def slow_list(rows, capacity):
    """Each period's referred priorities, by the plainest reading of the rules."""
    best = {}
    for priority, patient, period, barred in rows:
        if not barred:
            best[period, patient] = max(best.get((period, patient), 0), priority)
    periods = {period for period, _ in best}
    return {p: sorted((value for key, value in best.items() if key[0] == p), reverse=True)[:capacity] for p in periods}


ROW = st.tuples(st.integers(0, 4), st.sampled_from("abcdefgh"), st.integers(0, 1), st.sampled_from(["", "", ALREADY]))


@given(st.lists(ROW, min_size=1, max_size=30), st.integers(1, 5), st.randoms())
def test_slots_go_to_the_highest_patients_whatever_the_files_order(rows, capacity, random):
    def referred(rows):
        table = pd.DataFrame(rows, columns=["priority", "patient", "period", "barred"])
        arrays = {name: table[name].to_numpy() for name in table}
        ranks = rank_rows(arrays["priority"], table["patient"], arrays["period"], arrays["barred"], capacity)
        assert sorted(ranks.index) == list(table.index) and (ranks["status"] != "").all()
        return table.loc[ranks.index[ranks["refer"] == "yes"]].reset_index(drop=True)

    chosen = referred(rows)
    assert {period: part.tolist() for period, part in chosen.groupby("period")["priority"]} == slow_list(rows, capacity)
    pd.testing.assert_frame_equal(chosen, referred(random.sample(rows, len(rows))))


def test_the_list_ranks_by_the_studys_priority_with_the_plain_forms_risks(score, week):
    result, plain = score(week), score(week, None).table.set_index("patient_id")
    listed = result.table
    assert listed["rank"].tolist() == list(range(1, 121))
    assert listed["refer"].tolist() == ["yes"] * 10 + ["no"] * 110
    assert listed["priority"].is_monotonic_decreasing
    np.testing.assert_allclose(listed[plain.columns], plain.loc[listed["patient_id"]], atol=1e-6)
    weighted = 2 * listed["risk_complication_30d"] + listed["risk_readmission_30d"]
    np.testing.assert_allclose(listed["priority"], weighted, atol=3e-6)
    assert listed["patient_id"].tolist() == week["patient_id"][listed["row"] - 1].tolist()
    assert "2 times the risk of complication_30d" in result.summary
    assert not result.drift["drifted"].any()


def test_one_row_is_listed_as_in_a_batch(score, week):
    batch = score(week).table.set_index("patient_id").loc[:, "population":"warnings"]
    for row in (0, int(week["age"].argmax())):
        alone = week.iloc[[row], ::-1].astype({"needs_daily_help": bool, "age": float}).rename(columns=str.upper)
        listed = score(alone).table.set_index("patient_id")[batch.columns]
        pd.testing.assert_frame_equal(listed, batch.loc[listed.index], atol=2e-6)


def test_ties_repeats_and_referred_patients_are_marked(score, week):
    top = week.iloc[score(week).table["row"][:3] - 1]
    twins = top.iloc[[2] * 3].assign(patient_id=["x", "y", None])
    rows = [top.iloc[[0]].assign(clinic=1), top.iloc[[1, 1]], twins]
    result = score(pd.concat(rows), capacity=2)
    assert result.table["status"].tolist() == ["referred", TIED_IN, TIED_OUT, TIED_OUT, ALREADY, REPEAT]
    assert result.table["rank"].isna().tolist() == [False] * 4 + [True] * 2
    assert result.table["warnings"].str.contains("other rows").sum() == 2
    assert result.table["warnings"].str.contains("No id").sum() == 1
    assert any("tied" in warning for warning in result.warnings)
    assert any("No one counts as already" in warning for warning in score(week.drop(columns="clinic")).warnings)


def test_several_weeks_share_the_slots_unless_told_otherwise(score, week):
    week["surgery_date"] = np.repeat(["2025-03-09 23:30", "2025-03-10", "2025-03-16 08:00", "2021-01-01"], 30)
    together, weekly = score(week), score(week, weekly=True, since=date(2025, 3, 9), until=date(2025, 3, 16))
    assert (together.table["refer"] == "yes").sum() == 10
    assert any("--since" in warning for warning in together.warnings)
    referred = weekly.table.query("refer == 'yes'")["week"].astype(str).value_counts()
    assert referred.to_dict() == {"2025-03-03": 10, "2025-03-10": 10}
    assert len(weekly.table) == 90
    assert any("Not scored" in warning and "30 rows" in warning for warning in weekly.warnings)
    with pytest.raises(InputError, match="run from 2021-01-01 to 2025-03-16"):
        score(week, since=date(2026, 1, 1))
    week["surgery_date"] = "03/04/2025"
    assert len(score(week).table) == 120
    with pytest.raises(InputError, match=r"needs a date in every row.*ambiguous"):
        score(week, weekly=True)


def test_each_row_is_warned_of_its_own_values(score, week):
    table = week.head(4).assign(albumin=["3.9", "39", "NULL", "3.9"], creatinine=1.0)
    table.loc[3, "procedure"] = "transplant"
    assert score(table).table.sort_values("row")["warnings"].tolist() == [
        "",
        "Far outside the training range: albumin = 39",
        "Missing: albumin",
        "New or rare category: procedure = transplant",
    ]


def test_drift_names_the_changed_predictor(score, week):
    result = score(week.assign(creatinine=week["creatinine"] * 88.4), None)
    [warning] = [warning for warning in result.warnings if "drifted" in warning]
    assert "creatinine: under" in warning and "albumin" not in warning


def test_reasons_are_the_planted_ones_weighted_by_the_priority(score, rng, tmp_path):
    X = pd.DataFrame(rng.integers(2, size=(4000, 3)) * (rng.random((4000, 3)) < 0.6), columns=["a", "sex", "idle"])
    Y = pd.DataFrame({name: rng.random(4000) < 0.1 + 0.4 * X[cause] for name, cause in (("x", "a"), ("y", "sex"))})
    model = HIFM(n_components=1, n_jobs=1).fit(X, Y)
    new = pd.DataFrame({"a": [1, 0], "sex": [1, 0], "idle": 0})
    lead, first, second = "Higher risk associated with ", "Anaemia = yes", "sex = 1"
    for weights, words in (({"x": 3, "y": 1}, [first, second]), ({"x": 1, "y": 3}, [second, first])):
        model.study_ = {"referral": {"combine": weights}, "labels": {"a": "Anaemia"}}
        model.save(tmp_path / "model")
        assert score(new, model=tmp_path / "model").table["reasons"].tolist() == [lead + "; ".join(words), ""]


def test_only_the_stated_population_competes(score, week, model_file, tmp_path):
    model = load(model_file)
    model.study_["referral"]["among"] = "target"
    model.save(tmp_path / "model")
    listed = score(week, 500, tmp_path / "model").table
    assert set(listed.query("refer == 'yes'")["patient_id"]) == set(week.query("age >= 75")["patient_id"])
    assert len(listed) == len(week)


def test_phenotypes_come_from_the_model_file(score, week, tmp_path):
    path = tmp_path / "dx.csv"
    pd.DataFrame({"patient": week["patient_id"][:2], "dx": ["I50", "COPD"]}).to_csv(path, index=False)
    heart, lungs, neither = score(week.head(3), codes={"diagnoses": path}).table.sort_values("row")["phenotypes"]
    assert heart.endswith("(I50 | diuretic)") and lungs.endswith("(COPD | inhaler)") and neither == ""
    with pytest.raises(InputError, match="Its lists are: 'diagnoses', 'drugs'"):
        score(week, codes={"labs": path})


def test_the_file_is_private_and_holds_no_formula(score, week, tmp_path):
    week.loc[0, ["patient_id", "procedure"]] = "=2+2", "@SUM(A1)"
    score(week.assign(**{"=1+1": 1}))
    with (tmp_path / "list.csv").open(newline="") as file:
        cells = [cell for row in csv.reader(file) for cell in row]
    assert "'=2+2" in cells and any("=1+1 = yes" in cell for cell in cells)
    assert not [cell for cell in cells if cell.startswith(("=", "@", "+"))]
    assert (tmp_path / "list.csv").stat().st_mode & 0o077 == 0


@pytest.mark.parametrize(
    ("options", "message"), [({"capacity": 0}, "capacity"), ({"capacity": None, "weekly": True}, "Give a capacity")]
)
def test_a_senseless_request_is_refused(score, week, options, message):
    with pytest.raises(InputError, match=message):
        score(week, **options)
