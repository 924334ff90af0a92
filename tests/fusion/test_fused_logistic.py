"""FusedLogistic as a user meets it: planted truth, null data, files and bad input."""

import re
from dataclasses import replace

import numpy as np
import pandas as pd
import polars as pl
import pytest
import statsmodels.api as sm
from hypothesis import given
from hypothesis import strategies as st
from scipy.special import expit, logit
from sklearn.base import clone
from sklearn.metrics import adjusted_rand_score
from sklearn.model_selection import cross_val_score

from benchmarks.fusion_cases import NULLS, Case
from benchmarks.fusion_truth import coverage
from phenorisk import FusedLogistic, InputError, InputWarning, load, reproduce_per_patient_fusion
from phenorisk.models.fusion import conclusion, design
from phenorisk.simulate import simulate_subgroups, simulate_units
from phenorisk.storage import read_model, write_model

RULES, UNITS = simulate_subgroups("three", seed=1), simulate_units([-0.7, 0.7], n_units=20, size=300, seed=1)


@pytest.fixture(scope="module")
def by_rules():
    return Case(RULES).fit()


@pytest.fixture(scope="module")
def by_units():
    return Case(UNITS).fit()


def agreement(model, data):
    return adjusted_rand_score(data.groups, pd.factorize(model.assign(data.X))[0])


def test_rules_find_the_planted_groups_in_new_patients(by_rules):
    new, effects = simulate_subgroups("three", seed=2), by_rules.effects_
    assert by_rules.n_subgroups_ == 3 and by_rules.converged_ and not by_rules.looks_continuous_
    assert agreement(by_rules, new) > 0.8
    np.testing.assert_allclose(np.log(effects["odds_ratio"]), [-0.4, 0.4, 1.2], atol=0.25)
    assert np.abs(by_rules.predict_proba(new.X)[:, 1] - expit(new.log_odds)).mean() < 0.035
    assert (np.sign(effects["risk_at_high"] - effects["risk_at_low"]) == [-1, 1, 1]).all()
    assert effects["rows"].sum() == 4000
    assert (by_rules.contrasts_["adjusted_p_value"] < 0.01).all() and (by_rules.contrasts_["low"] > 1).all()


def test_each_printed_rule_selects_its_subgroup_exactly(rng):
    X = RULES.X.assign(w0=(60 + 15 * RULES.X["w0"]).round().mask(rng.random(8000) < 0.1))
    model = FusedLogistic(exposure="x").fit(X, RULES.y)
    assert "w0 is missing" in model.summary()
    for row in model.effects_.itertuples():
        condition = re.sub(r"(\w+) is missing", r"\1 != \1", row.rule).replace(" is ", " == ")
        assert X.eval(condition).equals(model.assign(X) == row.subgroup)


def test_a_category_is_cut_into_any_two_sets_of_levels(rng):
    data = simulate_subgroups("none", seed=rng)
    X = data.X.assign(ward=rng.choice(list("ABCDEF"), 8000))
    data = data.redrawn(data.log_odds + X["x"].to_numpy() * X["ward"].isin(["B", "D", "E"]).to_numpy(), rng)
    model = FusedLogistic(exposure="x").fit(X, data.y)
    assert model.effects_["rule"].iloc[-1] == "ward in [B, D, E]"
    assert (model.n_subgroups_ > 2) == ("there may be fewer" in model.verdict_)
    assert FusedLogistic(exposure="x", modifiers=["w1", "w2"]).fit(X, data.y).n_subgroups_ == 1


@pytest.mark.parametrize(
    "settings",
    [
        {},
        {"penalty": "scad"},
        {"exposure": None},
        {"exposure": ["x", "z2"]},
        {"exposure": ["x", "z2"], "graph": "complete"},
    ],
    ids=str,
)
def test_units_are_fused_into_the_planted_groups(settings):
    model = Case(UNITS).fit(**settings)
    assert model.exposures_[0] == "x" and agreement(model, UNITS) == 1
    assert (model.tests_["adjusted_p_value"] < 1e-6).all()
    np.testing.assert_allclose(np.log(model.effects_.query("exposure == 'x'")["odds_ratio"]), [-0.7, 0.7], atol=0.2)
    assert model.fusion_path()["n_groups"].iloc[[0, -1]].diff().iloc[1] <= -18


def test_the_exposure_is_chosen_by_variation_not_by_size():
    model = Case(simulate_subgroups("three", seed=3)).fit(exposure=None)
    tests = model.tests_
    assert model.exposures_ == ("x",) and len(model.ranking_) == 9
    assert tests["adjusted_p_value"].iloc[0] / tests["p_value"].iloc[0] == pytest.approx(9)
    assert tests["adjusted_p_value"].iloc[1] / tests["p_value"].iloc[1] == pytest.approx(
        model.ranking_["confirmation"].count()
    )


def test_continuous_variation_is_flagged(rng, by_units):
    assert Case(simulate_subgroups("smooth", seed=rng)).fit().looks_continuous_
    assert "bands" in Case(simulate_units(np.random.default_rng(0).normal(0.4, 0.4, 60), seed=rng)).fit().verdict_
    assert not by_units.looks_continuous_


@pytest.mark.parametrize("key", NULLS, ids=": ".join)
def test_nulls_seldom_give_subgroups(key, rng):
    assert sum(NULLS[key](rng).fit().n_subgroups_ > 1 for _ in range(5)) <= 1


@pytest.mark.parametrize(("null", "settings"), [("curvature", {"curves": False}), ("survey weights", {})])
def test_the_nulls_do_mislead_a_fit_without_its_guard(null, settings, rng):
    cases = [replace(NULLS["units", null](rng), arguments={}) for _ in range(6)]
    assert sum(case.fit(**settings).tests_["p_value"].iloc[0] < 0.05 for case in cases) >= 4


def test_a_missing_confounder_does_not_pass_for_a_subgroup(rng, monkeypatch):
    data = simulate_subgroups("none", n_rows=30_000, seed=rng)
    data = data.redrawn(data.log_odds + data.X["w0"].to_numpy(), rng)
    case = Case(replace(data, X=data.X.assign(w0=data.X["w0"].mask(data.X["w7"] == 1))))
    assert case.fit().n_subgroups_ == 1
    monkeypatch.setattr(design, "_GAPS_FOR_A_SLOPE", 10**9)
    assert case.fit().n_subgroups_ > 1


def test_intervals_cover(rng):
    cases = (Case(simulate_units([-0.7, 0, 0.7], n_units=24, seed=rng)) for _ in range(50))
    totals = pd.DataFrame([coverage(case, case.fit()) for case in cases]).sum()
    assert totals["intervals"] > 100 and 0.89 < totals["covered"] / totals["intervals"] < 1


@pytest.mark.parametrize("extra", ["nothing", "groups", "sample_weight"])
def test_one_subgroup_is_ordinary_logistic_regression(rng, extra):
    data = simulate_subgroups("none", n_rows=3000, seed=5)
    X = data.X.assign(x=50 + 12 * data.X["x"])
    patients, weights = np.arange(3000) // 3, rng.uniform(0.5, 3, 3000)
    arguments = {"nothing": {}, "groups": {"groups": patients}, "sample_weight": {"sample_weight": weights}}[extra]
    model = FusedLogistic(exposure="x", curves=False).fit(X, data.y, **arguments)
    errors = {"cov_type": "HC0"}
    if extra == "groups":
        errors = {"cov_type": "cluster", "cov_kwds": {"groups": patients, "use_correction": False}}
    family = sm.families.Binomial()
    peer = sm.GLM(data.y, sm.add_constant(X), family, var_weights=arguments.get("sample_weight")).fit(**errors)
    assert model.n_subgroups_ == 1 and model.verdict_.startswith("No reliable subgroups")
    np.testing.assert_allclose(model.predict_proba(X)[:, 1], peer.fittedvalues, atol=1e-4)
    effect = model.effects_.iloc[0]
    expected = np.exp(effect["per"] * np.r_[peer.params["x"], peer.conf_int().loc["x"]])
    np.testing.assert_allclose(effect[["odds_ratio", "low", "high"]].to_numpy(float), expected, rtol=3e-4)
    at_low = peer.predict(sm.add_constant(X).assign(x=effect["exposure_low"]))
    assert effect["risk_at_low"] == pytest.approx(np.average(at_low, weights=arguments.get("sample_weight")), abs=1e-4)


def test_copies_of_a_patient_add_no_precision():
    data = simulate_subgroups("none", n_rows=2000, seed=5)
    patients = np.arange(2000).repeat(4)
    once, copied = Case(data).fit().overall_, Case(data.take(patients), arguments={"groups": patients}).fit().overall_
    np.testing.assert_allclose(copied[["low", "high"]], once[["low", "high"]], rtol=2e-3)


def test_too_few_patients_to_cut_is_said():
    assert "too few to cut" in Case(RULES, arguments={"groups": np.arange(8000) // 100}).fit().summary()


def test_an_array_of_another_width_is_refused(by_rules):
    with pytest.raises(InputError, match="unnamed columns"):
        by_rules.assign(np.zeros((3, 10)))


def test_one_mistyped_value_does_not_set_the_slope():
    data = simulate_subgroups("none", seed=5)
    wild = replace(data, X=data.X.assign(x=data.X["x"].mask(data.X.index == data.y.argmin(), 9999)))
    model = Case(wild).fit()
    assert "x: values over 10 standard deviations" in model.summary()
    assert model.overall_["odds_ratio"].item() == pytest.approx(
        Case(data).fit().overall_["odds_ratio"].item(), rel=0.03
    )


@given(
    seed=st.integers(0, 10**6),
    n=st.integers(30, 700),
    in_units=st.booleans(),
    exposure=st.sampled_from([None, "x", "flag", ["x", "lumpy"]]),
)
@pytest.mark.filterwarnings("error::RuntimeWarning", "ignore::phenorisk.InputWarning")
def test_a_small_messy_table_gives_risks_or_a_clear_error(seed, n, in_units, exposure):
    rng = np.random.default_rng(seed)
    X = pd.DataFrame({"x": rng.lognormal(size=n), "flag": rng.random(n) < 0.1, "lumpy": rng.poisson(0.3, n) ** 2})
    X = X.assign(kind=rng.choice(list("abc"), n)).mask(rng.random((n, 4)) < 0.1)
    X["site"] = rng.zipf(1.7, n) % 9
    y = rng.random(n) < expit(3 * (X["site"] % 2 - 0.5) * (X["x"].fillna(1) - 1)).to_numpy()
    model = FusedLogistic(exposure=exposure, unit="site" if in_units else None)
    try:
        model.fit(X, y, groups=rng.integers(0, n, n), sample_weight=rng.lognormal(size=n))
    except InputError:
        return
    for one in (model, model.shareable()):
        assert np.isfinite(one.predict_proba(X)).all() and len(one.assign(X)) == n and one.summary()
        assert np.isfinite(one.fusion_path()["log_odds_ratio"]).all()


@pytest.mark.parametrize("mode", ["units", "rules"])
def test_absolute_risks_are_mean_predictions_with_the_exposure_set(mode):
    case = NULLS[mode, "missing values"](np.random.default_rng(0))
    model, X = case.fit(exposure=["x", "z1" if case.in_units else "w0"]), case.data.X
    for row in model.effects_.itertuples():
        expected = model.predict_proba(X.assign(**{row.exposure: row.exposure_high}))[:, 1].mean()
        assert row.risk_at_high == pytest.approx(expected)


def test_exploring_all_rows_gives_no_intervals():
    model = Case(UNITS).fit(confirm=False)
    assert model.n_subgroups_ == 2 and "not tested" in model.verdict_
    assert model.effects_[["low", "high"]].isna().all().all() and model.contrasts_["adjusted_p_value"].isna().all()


def test_unconfirmed_groups_are_listed_but_not_used(rng):
    cases = (Case(simulate_subgroups("none", n_rows=2000, seed=rng)) for _ in range(200))
    model = next(model for case in cases if (model := case.fit()).n_subgroups_ == 1 and len(model.proposals_))
    assert not model.proposals_["confirmed"].any() and "did not confirm" in model.verdict_
    assert model.effects_["rule"].tolist() == ["everyone"]
    assert model.assign(RULES.X).nunique() == 1 < model.assign(RULES.X, proposed=True).nunique()


def test_stability(by_rules):
    found = by_rules.stability(RULES.X, RULES.y, n_splits=5)
    assert found.confirmed == 1 and found.agreement > 0.7 and found.splits["p_value"].nunique() == 5
    assert found.modifiers[["w0", "w6"]].tolist() == [1, 1]
    alone = clone(by_rules).set_params(n_jobs=1).fit(RULES.X, RULES.y).stability(RULES.X, RULES.y, n_splits=5)
    pd.testing.assert_frame_equal(alone.splits, found.splits)


@pytest.mark.parametrize(
    "arguments", [{"groups": np.arange(8000) // 4}, {"sample_weight": 1.0 + RULES.y}], ids=["groups", "weights"]
)
def test_stability_refuses_to_go_without_the_fits_patients_or_weights(arguments):
    model = FusedLogistic(exposure="x").fit(RULES.X, RULES.y, **arguments)
    assert model.stability(RULES.X, RULES.y, n_splits=1, **arguments).confirmed == 1
    with pytest.raises(InputError, match="the data that fit was given"):
        model.stability(RULES.X, RULES.y, n_splits=1)


@pytest.mark.parametrize("by_name", [True, False])
def test_subgroups_of_a_few_patients_with_many_rows_are_hidden(by_name, tmp_path):
    data, unit = simulate_units([-0.7, 0.7, 0.7], n_units=21, size=300, seed=1), "patient_id" if by_name else "site"
    X = data.X.rename(columns={"hospital": unit})
    model = FusedLogistic(exposure="x", unit=unit).fit(X, data.y, groups=None if by_name else X[unit])
    model.save(path := tmp_path / "model.phenorisk")
    effects, arrays = load(path).effects_, read_model(path).arrays
    assert model.effects_["odds_ratio"].notna().all() and effects["odds_ratio"].isna().tolist() == [True, False]
    assert effects[["rows", "events", "risk"]].isna().all().all() and "odds ratio hidden" in load(path).summary()
    assert np.ptp(arrays["fit.predictor.shares"]) == np.ptp(arrays["fit.predictor.group_slopes"]) == 0
    assert not np.isin(arrays["fit.proposed.degrees"] + 1, model.effects_["rows"].to_numpy(float)).any()


@pytest.mark.parametrize("kind", ["one known value", "three flags"])
def test_a_units_mean_exposure_is_not_saved_if_it_tells_of_few_patients(kind, tmp_path, monkeypatch):
    X, own = UNITS.X.copy(), np.flatnonzero(UNITS.X["hospital"] == 3)
    if kind == "one known value":
        X.loc[own[1:], "x"] = np.nan
    else:
        X["x"] = (X["x"] > 0).astype(int)
        X.loc[own, "x"] = (np.arange(len(own)) < 3).astype(int)
    model = FusedLogistic(exposure="x", unit="hospital").fit(X, UNITS.y)
    model.save(path := tmp_path / "model.phenorisk")
    assert np.flatnonzero(read_model(path).arrays["fit.predictor.centres"] == 0).tolist() == [3]
    monkeypatch.setattr(conclusion, "_without_telling_centres", lambda predictor, *_: predictor)
    saved, plain = (logit(one.predict_proba(X)[:, 1]) for one in (load(path), clone(model).fit(X, UNITS.y)))
    assert saved[own].mean() == pytest.approx(plain[own].mean())
    assert kind == "one known value" or np.allclose(saved, plain)


def test_a_file_does_not_list_the_ages_of_a_few_patients(rng, tmp_path):
    patients, ages = np.arange(8000) % 12, rng.uniform(30, 90, 12).round(1)
    model = FusedLogistic(exposure="x").fit(RULES.X.assign(age=ages[patients]), RULES.y, groups=patients)
    model.save(path := tmp_path / "model.phenorisk")
    assert not np.isin(ages, read_model(path).arrays["edges"]).any()


def test_an_unseen_unit_is_unassigned_and_averaged_over_the_groups(by_units):
    new = pd.DataFrame({"x": [-2, 0, 2], "z1": 0, "z2": 0, "z3": 0, "hospital": ["new", None, "new"]})
    with pytest.warns(InputWarning, match="new or missing unit"):
        assert by_units.assign(new).tolist() == ["unassigned"] * 3
        assert np.ptp(by_units.predict_proba(new)[:, 1]) < 0.15
    assert np.ptp(by_units.predict_proba(new.assign(hospital="1"))[:, 1]) > 0.35


def test_units_with_no_events_or_no_slope_are_kept_and_noted():
    X, y = (
        UNITS.X.assign(x=UNITS.X["x"].mask(UNITS.X["hospital"] == 3, 1.0)),
        UNITS.y * (UNITS.X["hospital"] != 4).to_numpy(),
    )
    model = FusedLogistic(exposure="x", unit="hospital").fit(X, y)
    assert "no events" in model.summary() and "too little variation" in model.summary()
    assert model.n_subgroups_ == 2 and set(model.assign(X[X["hospital"] == 3])) == {"unassigned"}
    assert 0 < model.predict_proba(X[X["hospital"] == 4])[:, 1].mean() < 0.05


@pytest.mark.parametrize("fault", ["separated", "no exposed event", "mirrored"])
def test_an_undetermined_slope_gets_a_wide_interval_and_a_note(fault):
    X, y = RULES.X.head(600), RULES.y[:600]
    X, y = {
        "separated": (X, X["x"].to_numpy() > 0),
        "no exposed event": (X.assign(x=X["x"] > 1.5), y * (X["x"] <= 1.5).to_numpy()),
        "mirrored": (X.assign(copy=X["x"]), y),
    }[fault]
    model = FusedLogistic(exposure="x").fit(X, y)
    assert model.converged_ and "hardly determined" in model.summary()
    assert (model.effects_["high"] / model.effects_["low"] > 50).all() and np.isfinite(model.predict_proba(X)).all()


def test_unknown_outcomes_and_zero_weights_are_left_out_with_a_note():
    y, weights = np.r_[np.full(50, np.nan), RULES.y[50:]], np.r_[np.ones(7950), np.zeros(50)]
    model = FusedLogistic(exposure="x").fit(RULES.X, y, sample_weight=7 * weights)
    assert "take no part" in model.summary()
    pd.testing.assert_frame_equal(model.effects_, Case(RULES.take(slice(50, 7950))).fit().effects_)


def test_other_tables_and_labels_give_the_same_answer(by_rules):
    expected, words = by_rules.predict_proba(RULES.X), np.where(RULES.y, "yes", "no")
    polars = FusedLogistic(exposure="X").fit(pl.DataFrame(RULES.X.to_dict("list")), words)
    np.testing.assert_allclose(polars.predict_proba(RULES.X.iloc[:, ::-1]), expected)
    assert set(polars.predict(RULES.X)) == {"yes", "no"}
    np.testing.assert_allclose(
        FusedLogistic(exposure="x0").fit(RULES.X.to_numpy(), RULES.y).predict_proba(RULES.X.to_numpy()), expected
    )
    np.testing.assert_allclose(by_rules.predict_proba(RULES.X.iloc[[7]]), expected[[7]])
    assert cross_val_score(FusedLogistic(exposure="x"), RULES.X, RULES.y, cv=2, scoring="roc_auc").min() > 0.7


@pytest.mark.parametrize(
    "data", [RULES, UNITS, simulate_subgroups("none", n_rows=1000)], ids=["rules", "units", "null"]
)
def test_a_saved_model_gives_the_same_answers(data, tmp_path):
    model, path = Case(data).fit(), tmp_path / "model.phenorisk"
    model.save(path)
    loaded = load(path)
    assert loaded.summary() == model.summary() and loaded.get_params() == model.get_params()
    assert np.array_equal(loaded.predict_proba(data.X), model.predict_proba(data.X))
    assert loaded.assign(data.X).equals(model.assign(data.X)) and loaded.fusion_path().equals(model.fusion_path())
    assert len(loaded.plot_effects().axes) == len(loaded.plot_path().axes) == 1
    stored = read_model(path)
    assert max(max(array.shape, default=0) for array in stored.arrays.values()) < 50
    write_model(path, replace(stored, arrays=stored.arrays | {"design.knots": np.ones((1, 2))}))
    with pytest.raises(InputError, match="damaged"):
        load(path)


@pytest.mark.parametrize("how", ["small unit", "named like a patient", "same as groups"])
def test_a_file_names_no_unit_that_could_be_a_patient(how, tmp_path):
    names = "secret" + UNITS.X["hospital"].astype(str)
    unit = "subject" if how == "named like a patient" else "site"
    if how == "small unit":
        names = UNITS.X["hospital"].astype(str).mask(UNITS.X.index < 7, "secret")
    X = UNITS.X.drop(columns="hospital").assign(**{unit: names})
    model = FusedLogistic(exposure="x", unit=unit).fit(X, UNITS.y, groups=names if how == "same as groups" else None)
    model.save(path := tmp_path / "model.phenorisk")
    assert model.n_subgroups_ == 2 and model.units_["unit"].str.contains("secret").any()
    assert b"secret" not in path.read_bytes()
    with pytest.warns(InputWarning, match="new or missing unit"):
        assert load(path).assign(X.head(1)).item() == "unassigned"
    assert "subgroup_2" in load(path).summary() and load(path).plot_path().axes


@pytest.mark.parametrize(
    ("settings", "change", "message"),
    [
        ({"exposure": "bmi"}, {}, "no column named 'bmi'"),
        ({}, {"X": UNITS.X.assign(x=1)}, "'x' is constant"),
        ({}, {"X": UNITS.X.assign(x=UNITS.X["hospital"] / 2)}, "constant within every 'hospital'"),
        ({}, {"X": UNITS.X.assign(x=np.resize(list("abc"), len(UNITS.y)))}, "several categories"),
        ({}, {"X": UNITS.X.assign(hospital=UNITS.X["hospital"].mask(UNITS.X.index == 3))}, "missing in some rows"),
        ({}, {"X": UNITS.X.assign(hospital=1)}, "from 2 to"),
        ({"unit": "z1"}, {}, "shared by many rows"),
        ({"unit": "X"}, {}, "not an exposure"),
        ({"unit": None}, {"X": UNITS.X[["x"]]}, "Nothing could define"),
        ({"exposure": None}, {"X": UNITS.X[["hospital"]]}, "No predictor can be"),
        ({"exposure": ["x", "X"]}, {}, "twice"),
        ({"exposure": list("abcdef")}, {}, "from 1 to 5"),
        ({"exposure": 3}, {}, "column's name"),
        ({"modifiers": ["z1"]}, {}, "not both"),
        ({"penalty": "lasso"}, {}, "'mcp' or 'scad'"),
        ({"column_kinds": {"q": "binary"}}, {}, "column_kinds"),
        ({}, {"y": UNITS.log_odds}, "more than two values"),
        ({}, {"y": UNITS.y[1:]}, "row for row"),
        ({}, {"y": np.arange(len(UNITS.y)) < 5}, "more than 10 rows with the event"),
        ({}, {"y": (UNITS.X["z1"] > 0)}, "holds the outcome"),
        ({}, {"sample_weight": UNITS.log_odds}, "negative"),
        ({}, {"groups": [None] * len(UNITS.y)}, "groups is missing"),
        ({}, {"groups": np.arange(len(UNITS.y)) % 10}, "more than 10 patients"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_bad_input_names_its_cause(settings, change, message):
    with pytest.raises(InputError, match=message):
        FusedLogistic(**{"exposure": "x", "unit": "hospital"} | settings).fit(**{"X": UNITS.X, "y": UNITS.y} | change)


def test_a_shift_of_the_exposure_changes_no_risk(by_units):
    X = UNITS.X.assign(x=1000 + 100 * UNITS.X["x"])
    shifted = FusedLogistic(exposure="x", unit="hospital").fit(X, UNITS.y)
    np.testing.assert_allclose(logit(shifted.predict_proba(X)), logit(by_units.predict_proba(UNITS.X)), atol=1e-6)
    np.testing.assert_allclose(shifted.effects_["odds_ratio"], by_units.effects_["odds_ratio"])


def test_the_papers_procedure_finds_the_outcome_in_coin_flips(rng):
    X, y = pd.DataFrame({"x": rng.uniform(1, 3, 80), "z": rng.normal(size=80)}), rng.integers(0, 2, 80)
    with pytest.warns(InputWarning, match="sorts patients by their outcome"):
        result = reproduce_per_patient_fusion(X, y, exposure="x")
    assert result.n_groups == result.shuffled_n_groups == 2
    assert min(result.agreement, result.shuffled_agreement) > 0.9 and "shuffled" in repr(result)
    pooled = sm.Logit(y, sm.add_constant(X)).fit(disp=0)
    assert result.path["bic"].iloc[-1] == pytest.approx(-2 * pooled.llf + np.log(80) ** 2, abs=1e-3)
    with pytest.raises(InputError, match="at most 1,000"):
        reproduce_per_patient_fusion(RULES.X, RULES.y, exposure="x")
