import sys

import numpy as np
import pandas as pd
import pytest

from phenorisk import FusedLogistic, cli, load
from phenorisk.numerics.runtime import Runtime
from phenorisk.report.subgroups import COMPARISON_COLUMNS, subgroup_section
from phenorisk.simulate import simulate_subgroups, simulate_units
from phenorisk.study import check_study, init_study
from phenorisk.study.plan import plan_study
from phenorisk.study.study_file import read_study

MARKUP = "=<script>alert($1$)</script>"


@pytest.fixture
def folder(tmp_path, rng):
    """Twelve hospitals in two groups, and one of a few patients."""
    data = simulate_units([-0.8, 0.8], n_units=12, size=250, seed=2)
    names = data.X["hospital"].map(lambda code: f"H{code}" if code else MARKUP).mask(data.X.index < 8, "tiny")
    table = data.X.assign(hospital=names, died=data.y, weight=rng.uniform(1, 3, len(names)), patient=data.X.index // 2)
    table.to_csv(tmp_path / "patients.csv", index=False)
    return tmp_path


def study(folder, section):
    path = folder / "study.toml"
    init_study(folder / "patients.csv", path, outcomes=["died"], id="patient", drop=["weight", "hospital"])
    path.write_text(f"{path.read_text()}\n[subgroups]\n{section}\n")
    return path


def analyse(path):
    findings, cohort, plans = plan_study(read_study(path), path)
    findings.raise_errors()
    return plans[0](Runtime()), cohort


def test_the_command_line_reports_subgroups_of_units(folder, monkeypatch, capsys):
    path = study(folder, 'exposure = "x"\nunit = "Hospital"\nweight = "weight"\nn_splits = 3')
    monkeypatch.setattr(sys, "argv", ["phenorisk", "run", str(path), "-o", str(folder / "out")])
    with pytest.raises(SystemExit, match="0"):
        cli.main()
    assert "differs between 2 subgroups" in capsys.readouterr().out
    tables = {path.stem: pd.read_csv(path) for path in (folder / "out/tables").glob("subgroup*")}
    assert np.sign(np.log(tables["subgroups"]["odds_ratio"][:2])).tolist() == [-1, 1]
    assert len(tables["subgroup_stability"]) == 3 and f"'{MARKUP}" in set(tables["subgroup_units"]["unit"])
    assert tables["subgroup_comparison"].set_index("model")["difference"]["Logistic regression"] > 0.02
    page = (folder / "out/report.html").read_text()
    assert "Do subgroups predict better?" in page and "<script>" not in page
    assert not [path.name for path in (folder / "out").rglob("*.*") if b"tiny" in path.read_bytes()]
    assert load(folder / "out/subgroups.phenorisk").n_subgroups_ == 2


def test_only_training_patients_are_fitted_and_no_subgroups_is_an_answer(folder):
    analysis, cohort = analyse(study(folder, 'covariates = ["z1", "z2", "z3"]\nn_splits = 0'))
    assert analysis.model.overall_["rows"].item() == 5 * round(len(cohort.train) / 5)
    assert analysis.section.headline.startswith("No reliable subgroups")
    assert len(analysis.section.tables["subgroup_ranking"]) == 3


@pytest.mark.parametrize(
    ("section", "message"),
    [
        ('exposure = "xx"', "no column 'xx'"),
        ('outcome = "x"', "set outcome to one of 'died'"),
        ('modifiers = ["died"]', "is an outcome"),
        ('unit = "patient"', "patient id"),
        ('weight = "z1"', "negative"),
        ('exposure = "hospital"', "several categories"),
    ],
)
def test_check_names_a_mistake(folder, section, message):
    errors = check_study(study(folder, section)).errors
    assert len(errors) == 1 and errors[0].startswith("Under [subgroups]") and message in errors[0]


def test_a_study_without_an_outcome_is_refused(tmp_path):
    (tmp_path / "study.toml").write_text("format_version = 1\n[subgroups]")
    assert "list it under [outcomes]" in check_study(tmp_path / "study.toml").errors[0]


def test_one_small_count_hides_every_subgroups_events():
    data = simulate_subgroups("two", n_rows=4000, seed=1)
    model = FusedLogistic(exposure="x").fit(data.X, data.y)

    def published():
        section = subgroup_section(model.shareable(), "y", None, pd.DataFrame(columns=COMPARISON_COLUMNS), [])
        return section.tables["subgroups"].query("subgroup != 'overall'")[["events", "risk", "risk_at_low"]]

    assert published().notna().all().all() and not (published()["events"] % 5).any()
    model._model.conclusion.proposed.counts[0, 1] = 7
    assert published().isna().all().all()
