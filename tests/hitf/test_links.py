import numpy as np
import pandas as pd
import pytest
from scipy import sparse
from scipy.optimize import minimize

from benchmarks import hitf_tasks as tasks
from phenorisk import HITF, InputError
from phenorisk.models.hitf.links import additive_rates
from phenorisk.simulate import simulate_prescribing

pytestmark = pytest.mark.filterwarnings("ignore::phenorisk.InputWarning")


def fit(views):
    return HITF(n_components=2, n_starts=1, min_patients=1, random_state=0).fit(views)


@pytest.fixture(scope="module")
def ward():
    lists = simulate_prescribing(3000, 50, 40, seed=3)
    return lists, fit(lists.frames())


def test_additive_rates_maximise_the_likelihood(rng):
    design = np.column_stack([rng.random((400, 4)) < 0.3, np.ones(400)])
    counts = rng.poisson(design @ [1, 0.3, 0, 2, 0.2])
    has = sparse.csr_array(design[counts > 0, :4])
    rows = has.indptr.astype(np.uint64), has.indices.astype(np.uint32)
    found = additive_rates(*rows, counts[counts > 0].astype(np.float32), design.sum(axis=0))
    best = minimize(lambda x: (design @ x - counts * np.log(design @ x)).sum(), np.ones(5), bounds=[(1e-9, None)] * 5)
    np.testing.assert_allclose(found, best.x, atol=2e-3)


@pytest.mark.parametrize("gaps", [0, 0.25])
def test_correlation_is_pearsons_over_the_known_cells(gaps, rng):
    views = {name: pd.DataFrame(rng.poisson(0.6, (80, size))) for name, size in (("a", 4), ("b", 3), ("c", 5))}
    views = {name: view.mask(rng.random(view.shape) < gaps).add_prefix(name) for name, view in views.items()}
    expected, model = pd.concat(views.values(), axis=1).clip(upper=1).corr(), fit(views)
    for source, target in (("a", "b"), ("c", "a"), ("b", "c")):
        found = model.correspondence(source, target, method="correlation")
        np.testing.assert_allclose(found, expected.loc[views[source].columns, views[target].columns], atol=1e-12)


def test_planted_links_are_ranked_first(ward):
    lists, model = ward
    task = tasks.simulated(lists)
    assert tasks.average_precisions(model.correspondence(), task.relevant).mean() > 0.98


def test_a_companion_diagnosis_does_not_take_the_credit(rng):
    first = rng.random(3000) < 0.3
    has = pd.DataFrame({"treated": first, "companion": first ^ (rng.random(3000) < 0.1)})
    given = pd.DataFrame({"drug": first & (rng.random(3000) < 0.7), "routine": rng.random(3000) < 0.8, "all": True})
    model = fit({"dx": has, "rx": given})
    plain, adjusted = (model.correspondence(method=method)["drug"] for method in ("correlation", "adjusted"))
    assert plain["companion"] > 0.7 * plain["treated"] and adjusted["companion"] < 0.2 * adjusted["treated"]
    found = model.attribute({"dx": ["treated", "companion"], "rx": ["drug", "routine", "all"]})
    first_choices = found.drop_duplicates("target").set_index("target")["source"].to_dict()
    assert first_choices == {"drug": "treated", "routine": "(none)", "all": "(none)"}


def test_unknown_drugs_do_not_weaken_a_link(ward, rng):
    lists, model = ward
    views = lists.frames()
    source, target = model.links().loc[0, ["source", "target"]]
    views["medications"][target] = views["medications"][target].mask(rng.random(3000) < 0.5)
    found = fit(views).correspondence().loc[source, target]
    assert found == pytest.approx(model.correspondence().loc[source, target], rel=0.06)


def test_attribution_covers_each_drug_with_the_patients_own_diagnoses(ward):
    lists, model = ward
    has, given = lists.frames().values()
    found = model.attribute(lists.frames())
    totals = found.groupby(["patient", "target"])["probability"].sum()
    assert len(totals) == (given > 0).sum().sum()
    np.testing.assert_allclose(totals, 1)
    named = found[found["source"] != "(none)"]
    assert has.to_numpy()[named["patient"], has.columns.get_indexer(named["source"])].all()
    assert (found.groupby(["patient", "target"])["probability"].diff().dropna() <= 0).all()


def test_the_background_gets_its_true_share(ward):
    lists, model = ward
    events = lists.events.query("drug >= 0").drop_duplicates()
    true = (events["diagnosis"] < 0).groupby([events["patient"], events["drug"]]).mean().mean()
    found = model.attribute(lists.frames()).query("source == '(none)'")["probability"].mean()
    assert found == pytest.approx(true, abs=0.04)


def test_unrelated_lists_go_to_the_background(ward, rng):
    has, given = ward[0].frames().values()
    views = {"dx": has.to_numpy()[rng.permutation(len(has))], "rx": given.to_numpy()}
    likeliest = fit(views).attribute(views).drop_duplicates(["patient", "target"])
    assert (likeliest["source"] == "(none)").mean() > 0.99


def test_chance_links_of_rare_diagnoses_do_not_lead_by_default(ward):
    has, given = ward[0].frames().values()
    views = {"dx": has.join(pd.DataFrame(np.eye(len(has), 40, dtype=int)).add_prefix("rare")), "rx": given}
    assert fit(views).links()["source"].head(100).str.startswith("rare").any()
    assert not HITF(n_components=2, n_starts=1).fit(views).links()["source"].str.startswith("rare").any()


def test_a_patient_with_an_empty_list(ward):
    _, model = ward
    drug = model.links().loc[0, "target"]
    assert model.attribute({"diagnoses": [], "medications": [drug]}).iloc[:, 1:].to_numpy().tolist() == [
        [drug, "(none)", 1]
    ]
    assert model.attribute({"diagnoses": ["dx_0"], "medications": []}).empty


def test_mistaken_requests_are_named(ward):
    _, model = ward
    assert model.correspondence("medications").shape == (40, 50)
    for call, message in (
        (lambda: model.correspondence("labs"), "no view 'labs'"),
        (lambda: model.correspondence("diagnoses", "diagnoses"), "two different"),
        (lambda: model.correspondence(method="lift"), "method must be"),
        (lambda: model.attribute({"diagnoses": ["dx_0"]}), "'medications' too"),
    ):
        with pytest.raises(InputError, match=message):
            call()


def test_the_reasons_that_people_gave_are_found(data_dir):
    task = tasks.nhanes()
    model = HITF(n_components=2, n_starts=1, random_state=0).fit(task.views)
    assert tasks.average_precisions(model.correspondence(), task.relevant).mean() >= 0.95
    assert tasks.share_right(task, model.attribute(task.views)) >= 0.88
