import re
import runpy
import zipfile
from functools import partial
from pathlib import Path

import pandas as pd
import pytest
from sklearn.metrics import roc_auc_score

from phenorisk.errors import InputError
from phenorisk.numerics.runtime import Runtime
from phenorisk.simulate import simulate_hospital
from phenorisk.simulate.hospital import OUTCOMES
from phenorisk.study import init_study, run_demo, run_study, score_table
from phenorisk.study.check import build_cohort
from phenorisk.study.run import CHECKPOINT
from phenorisk.study.study_file import read_study

QUICK = {"n_components": 5, "n_chains": 1, "n_warmup": 60, "n_draws": 60, "n_jobs": 1}
N_OPERATIONS = 3000


def shorten(path, **settings):
    path.write_text(path.read_text() + "".join(f"{name} = {value!r}\n" for name, value in (QUICK | settings).items()))


def cohort_of(path):
    return build_cohort(read_study(path), path)[1]


@pytest.fixture(scope="module")
def finished(tmp_path_factory):
    folder = tmp_path_factory.mktemp("study")
    data, path = folder / "simulated_hospital.csv", folder / "study.toml"
    simulate_hospital(N_OPERATIONS).operations.to_csv(data, index=False)
    init_study(data, path, outcomes=list(OUTCOMES), id="patient_id", target="age >= 75")
    shorten(path)
    return folder, run_study(path, folder)


@pytest.fixture
def small_study(tmp_path):
    """A binary and a continuous outcome, and a predictor named like the population column that a run adds."""
    table = simulate_hospital(600, seed=5).operations
    table = table[["patient_id", "age", "copd", "diabetes", "procedure", "bmi", "albumin", "complication_30d"]]
    table.rename(columns={"bmi": "Population"}).to_csv(tmp_path / "data.csv", index=False)
    path = tmp_path / "study.toml"
    init_study(
        tmp_path / "data.csv", path, outcomes=["complication_30d", "albumin"], id="patient_id", target="age > 70"
    )
    text = re.sub(r"(?m)^(# )?test_share.*\n", "", path.read_text())
    path.write_text(text.replace("[split]\n", "[split]\ntest_share = 0.25\n"))  # one fit, not five
    return path


def test_the_risks_follow_the_true_ones(finished):
    folder, _ = finished
    scores = score_table(folder / "model.phenorisk", folder / "simulated_hospital.csv").table
    truth = simulate_hospital(N_OPERATIONS).true_risks
    for outcome in OUTCOMES:
        assert scores[f"risk_{outcome}"].corr(truth[outcome], method="spearman") > 0.6
        assert scores[f"risk_{outcome}"].mean() == pytest.approx(truth[outcome].mean(), rel=0.3)


def test_the_saved_model_is_the_one_evaluated_on_other_patients(finished):
    folder, result = finished
    cohort = cohort_of(folder / "study.toml")
    ids = cohort.table["patient_id"]
    assert set(ids[cohort.train]).isdisjoint(ids[cohort.test])
    assert sorted([*cohort.train, *cohort.test]) == list(range(N_OPERATIONS))
    scores = score_table(folder / "model.phenorisk", folder / "simulated_hospital.csv").table
    old = cohort.test[cohort.table["age"].astype(int)[cohort.test] >= 75]
    reported = result.evaluation.metrics.set_index(["outcome", "population", "model", "metric"])["estimate"]
    for outcome in OUTCOMES:
        expected = roc_auc_score(cohort.outcomes[outcome][old], scores[f"risk_{outcome}"][old])
        assert reported[outcome, "target", "HIFM", "auroc"] == pytest.approx(expected)


def test_race_is_not_a_predictor_and_no_result_holds_an_id(finished):
    folder, result = finished
    assert "race" not in [column.name for column in result.model.schema_.columns]
    with zipfile.ZipFile(folder / "model.phenorisk") as archive:
        texts = [archive.read("model.json").decode()]
    files = [folder / "report.html", folder / "metrics.json", *(folder / "tables").iterdir()]
    texts += [path.read_text(encoding="utf-8") for path in files]
    words = set(" ".join(texts).replace('"', " ").replace(",", " ").replace(">", " ").replace("<", " ").split())
    assert words.isdisjoint(simulate_hospital(N_OPERATIONS).operations["patient_id"])
    assert not any(str(folder) in text for text in texts)


def test_the_demo_does_not_replace_a_users_study(small_study):
    before = small_study.read_text()
    with pytest.raises(InputError, match="not the demo's own"):
        run_demo(small_study.parent)
    assert small_study.read_text() == before


def test_held_out_rows_leave_no_trace_in_the_model(small_study):
    shorten(small_study)
    folder = small_study.parent
    first = run_study(small_study, folder / "first")
    assert "Population" in [column.name for column in first.model.schema_.columns]
    table, held_out = pd.read_csv(folder / "data.csv", dtype=str), cohort_of(small_study).test
    table.loc[held_out, ["Population", "procedure"]] = "55.5", "transplant"
    table.loc[held_out, "albumin"] = table.loc[held_out[::-1], "albumin"].to_numpy()
    table.to_csv(folder / "data.csv", index=False)
    second = run_study(small_study, folder / "second")
    for name, result in {"first": first, "second": second}.items():
        del result.model.study_["data"]  # the whole file's hash
        result.model.save(folder / f"{name}.phenorisk")
    assert (folder / "first.phenorisk").read_bytes() == (folder / "second.phenorisk").read_bytes()
    assert (folder / "first/metrics.json").read_bytes() != (folder / "second/metrics.json").read_bytes()


def test_an_interrupted_gibbs_run_resumes_and_ends_with_the_same_model(small_study, monkeypatch):
    monkeypatch.setattr("phenorisk.study.run.Runtime", partial(Runtime, checkpoint_seconds=0))
    shorten(small_study, inference="gibbs")
    whole, resumed = small_study.with_name("whole"), small_study.with_name("resumed")
    all_steps, later_steps = [], []
    run_study(small_study, whole, progress=lambda *step: all_steps.append(step))

    def interrupt(stage, done, total):
        if (resumed / CHECKPOINT).exists() and done > total / 2:
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        run_study(small_study, resumed, progress=interrupt)
    assert [path.name for path in resumed.iterdir()] == [CHECKPOINT]
    run_study(small_study, resumed, progress=lambda *step: later_steps.append(step))
    assert len(later_steps) < len(all_steps)
    assert (resumed / "model.phenorisk").read_bytes() == (whole / "model.phenorisk").read_bytes()
    assert not (resumed / CHECKPOINT).exists()


def test_the_surgery_example_runs_and_reaches_more_events_than_the_rule(data_dir, tmp_path):
    example = runpy.run_path(str(Path(__file__).parents[2] / "examples" / "surgery.py"))
    path = tmp_path / "study.toml"
    path.write_text(example["STUDY"].read_text().replace("folds = 5", "test_share = 0.75") + "[model]\n")
    shorten(path)
    result = run_study(path, tmp_path)
    tables = dict([*example["referral_tables"](result.referral), *example["evaluation_tables"](result.evaluation)])
    assert tables["Events among those referred, by share referred"].shape == (3 * 7, 4)
    gaps = result.referral.differences.query("strategy == 'Hand rule' and outcome == 'complication'")
    assert set(gaps["better"]) == {"model"}
