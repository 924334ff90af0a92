import json
from datetime import date

import numpy as np
import pandas as pd
import pytest
from scipy.special import expit, logit
from sklearn.metrics import roc_auc_score

from phenorisk import InputError, load
from phenorisk.storage import read_model
from phenorisk.study import score_table, validate_model
from phenorisk.tables.findings import fingerprint

OUTCOME = "complication_30d"


def elsewhere(operations, n, seed):
    """A hospital with thrice the odds of a complication, whose clinic's own patients never have one."""
    table = operations(n, seed)
    table["truth"] = expit(logit(table[f"true_{OUTCOME}"]) + np.log(3))
    table[OUTCOME] = (np.random.default_rng(seed).random(n) < table["truth"] * (1 - table["clinic"])).astype(int)
    return table


@pytest.fixture(scope="module")
def validated(model_file, operations, tmp_path_factory):
    folder, table = tmp_path_factory.mktemp("validation"), elsewhere(operations, 3000, 11)
    table.to_csv(folder / "new.csv", index=False)
    return folder, table, validate_model(model_file, folder / "new.csv", folder / "out", recalibrate=True)


def test_the_frozen_model_is_judged_on_untreated_patients(validated, model_file):
    folder, table, result = validated
    untreated = table["clinic"] == 0
    risks = score_table(model_file, folder / "new.csv").table[f"risk_{OUTCOME}"]
    metrics = result.evaluation.metrics.set_index(["outcome", "population", "model", "metric"])["estimate"].sort_index()
    overall = metrics[OUTCOME, "overall"]
    assert overall["HIFM", "auroc"] == pytest.approx(roc_auc_score(table[OUTCOME][untreated], risks[untreated]))
    assert overall["HIFM", "calibration_intercept"] == pytest.approx(np.log(3), abs=0.3)
    assert overall["Recalibrated", "log_loss"] < overall["HIFM", "log_loss"] - 0.05
    weeks = pd.to_datetime(table["surgery_date"]).dt.to_period("W")
    competing = untreated & ~table.assign(week=weeks).duplicated(["patient_id", "week"])
    assert result.referral.totals["rows"].eq(competing.sum()).all()
    assert f"{OUTCOME}: better" in result.summary
    assert list(result.evaluation.audits) == ["sex"]
    assert json.loads((folder / "out/metrics.json").read_text())["models"] == ["HIFM", "Recalibrated"]
    page = (folder / "out/report.html").read_text(encoding="utf-8")
    assert fingerprint(model_file) in page and table["patient_id"][5] not in page


def test_the_recalibrated_copy_is_a_new_version_that_suits_fresh_patients(validated, model_file, operations, tmp_path):
    copy, fresh = validated[0] / "out/recalibrated.phenorisk", elsewhere(operations, 3000, 12)
    assert load(copy).study_["parents"] == [fingerprint(model_file)]
    assert load(copy).study_["unseen_from"][fingerprint(validated[0] / "new.csv")] == "2024-01-01"
    assert list(read_model(copy).attached) == ["phenotypes"]
    fresh.to_csv(tmp_path / "fresh.csv", index=False)
    before, after = (score_table(model, tmp_path / "fresh.csv") for model in (model_file, copy))
    bias = [abs((scores.table[f"risk_{OUTCOME}"] - fresh["truth"]).mean()) for scores in (before, after)]
    assert bias[1] < 0.02 and bias[0] > 0.12
    assert not after.drift["drifted"].any()


def test_a_thin_validation_shows_drift_and_hides_small_counts(model_file, operations, tmp_path):
    table = operations(300, 13).assign(albumin=np.nan, readmission_30d=np.nan)
    table[OUTCOME] = (table.index < 6).astype(int)
    table.to_csv(tmp_path / "new.csv", index=False)
    with pytest.raises(InputError, match="Too little data to recalibrate"):
        validate_model(model_file, tmp_path / "new.csv", tmp_path / "out", recalibrate=True)
    result = validate_model(model_file, tmp_path / "new.csv", tmp_path / "out")
    assert any("albumin: missing in 100%" in warning for warning in result.warnings)
    assert "albumin" in (tmp_path / "out/tables/drift.csv").read_text()
    assert {row["estimate"] for row in json.loads((tmp_path / "out/metrics.json").read_text())["metrics"]} == {None}


def test_training_rows_are_told_by_their_dates_in_the_same_file_or_a_refreshed_one(model_file, operations, tmp_path):
    same, refreshed = model_file.parents[1] / "data.csv", tmp_path / "refreshed.csv"
    operations(2500, 0)[:800].rename(columns={"sex": "SEX"}).to_csv(refreshed, index=False)
    (day,) = map(date.fromisoformat, load(model_file).study_["unseen_from"].values())
    with pytest.raises(InputError, match=f"already learned from.*--since {day}"):
        validate_model(model_file, same, tmp_path, since=date(2000, 1, 1), recalibrate=True)
    result = validate_model(model_file, refreshed, tmp_path)
    assert f"flatter it. For later decisions only, give --since {day}" in result.summary
    assert list(result.evaluation.audits) == ["sex"]
    later = validate_model(model_file, same, tmp_path, since=day)
    assert "flatter" not in later.summary
    assert 400 < later.referral.totals["rows"][0] < 800


def test_mistakes_are_refused_before_anything_is_written(model_file, validated, tmp_path):
    folder, table, _ = validated
    table.drop(columns=[OUTCOME, "clinic"]).assign(readmission_30d=2).to_csv(tmp_path / "bad.csv", index=False)
    with pytest.raises(InputError, match=rf"(?s)'{OUTCOME}'.*'readmission_30d' holds '2'.*'clinic'"):
        validate_model(model_file, tmp_path / "bad.csv", tmp_path / "out")
    with pytest.raises(InputError, match="10 patients or fewer"):
        validate_model(model_file, folder / "new.csv", tmp_path / "out", since=date(2023, 12, 31))
    with pytest.raises(InputError, match="already learned from"):
        validate_model(model_file, model_file.parents[1] / "data.csv", tmp_path / "out", recalibrate=True)
    with pytest.raises(InputError, match="may be in use"):
        validate_model(model_file, folder / "new.csv", folder / "out")
    assert not (tmp_path / "out").exists()
