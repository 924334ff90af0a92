"""The demo, at a small size, finds what was planted."""

from pathlib import Path

import pandas as pd
import pytest

from phenorisk import FusedLogistic
from phenorisk.simulate import simulate_extract
from phenorisk.simulate.extract_truth import CONDITIONS, OLDER_FROM, PHENOTYPES, RISKS, UNLINKED_DRUGS
from phenorisk.study import check_study, run_demo, score_table, write_cohort
from phenorisk.study.demo import write_demo

N_PATIENTS = 2500


@pytest.fixture(scope="module")
def demo(tmp_path_factory):
    folder = tmp_path_factory.mktemp("demo")
    return folder, run_demo(folder, n_patients=N_PATIENTS)


@pytest.fixture(scope="module")
def cohort(tmp_path_factory):
    """At the demo's full size, which the search for subgroups needs."""
    return write_cohort(write_demo(tmp_path_factory.mktemp("full"))).table.set_index("decision_id")


def test_the_labels_are_the_true_outcomes_or_unknown_at_the_end(cohort):
    truth = simulate_extract()
    for name in RISKS:
        known = cohort[name].dropna()
        assert (known == truth.outcomes[name][known.index]).all()
        assert cohort["decision_time"][cohort[name].isna()].min() > pd.Timestamp("2016-09-01")
    first = cohort.sort_values("decision_time").drop_duplicates("patient_id")
    assert first["pulmonary"].sum() > 50
    assert not first["drug: piperacillin"].any()  # given only for pneumonia after an operation


def test_the_risks_follow_the_true_ones(demo):
    truth = simulate_extract(N_PATIENTS)
    scores = score_table(demo[0] / "model.phenorisk", demo[0] / "simulated_extract").table.set_index("decision_id")
    for name in RISKS:
        risks, true_risks = scores[f"risk_{name}"], truth.true_risks[name][scores.index]
        assert risks.corr(true_risks, method="spearman") > 0.6
        assert risks.mean() == pytest.approx(true_risks.mean(), rel=0.25)


def test_each_phenotype_and_drug_link_is_found(demo):
    items = pd.read_csv(demo[0] / "tables" / "phenotype_items.csv").query("view == 'drug' and rank <= 4")
    home = {drug: phenotype for phenotype, _, _, drug in CONDITIONS.values()}
    home |= {drug.lower(): name for name, drugs in zip(PHENOTYPES, UNLINKED_DRUGS, strict=True) for drug in drugs}
    found = items["item"].map(home).groupby(items["phenotype"]).agg(set)
    assert {homes.pop() for homes in found if len(homes) == 1} == set(PHENOTYPES)
    links = pd.read_csv(demo[0] / "tables" / "links.csv").nlargest(len(CONDITIONS) - 1, "strength")
    # Dementia is not among Elixhauser's groups.
    assert set(links["target"]) == {drug for *_, drug in CONDITIONS.values()} - {"donepezil"}
    pairs = set(zip(links["source"], links["target"], strict=True))
    assert {
        ("congestive_heart_failure", "furosemide"),
        ("aids_hiv", "tenofovir"),
        ("depression", "sertraline"),
    } <= pairs


def test_the_older_group_is_found(cohort):
    rows = cohort.dropna(subset="cardiac")
    exposure = "hypertension_uncomplicated"
    model = FusedLogistic(exposure=exposure, random_state=0).fit(rows[[exposure, "age", "sex"]], rows["cardiac"])
    groups = pd.Series(model.assign(rows), index=rows.index)
    assert model.n_subgroups_ == 2
    assert abs(rows["age"].groupby(groups).min().max() - OLDER_FROM) <= 4


def test_it_is_labelled_as_simulated(demo):
    assert "simulated data" in demo[1].summary
    assert "Simulated hospital" in (demo[0] / "report.html").read_text(encoding="utf-8")


@pytest.mark.usefixtures("data_dir")
def test_the_eicu_example_passes_its_check():
    findings = check_study(Path(__file__).parents[2] / "examples" / "eicu.toml")
    assert not findings.errors
    assert not [warning for warning in findings.warnings if "leak" in warning]
