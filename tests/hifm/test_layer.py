"""The outcome layer against known truth."""

import numpy as np
import pandas as pd
import pytest
from scipy.special import expit, logit, softmax
from scipy.stats import multivariate_normal
from sklearn.linear_model import LogisticRegression

from phenorisk import HIFM
from phenorisk.models.hifm.layer import passes, shrinkage, terms
from phenorisk.simulate.outcomes import risk_truth


def events(log_odds, rng):
    return rng.random(np.shape(log_odds)) < expit(log_odds)


def error(model, x, log_odds, **population):
    return np.sqrt(np.mean((logit(model.predict_proba(x, **population)[:, -1]) - log_odds) ** 2))


def test_with_plenty_of_rows_it_is_logistic_regression(rng):
    x = rng.standard_normal((20_000, 4))
    y = events(x @ [1, -0.7, 0.5, 0.8] - 1, rng)
    twin = LogisticRegression(C=np.inf).fit(x, y)
    risk, design = twin.predict_proba(x)[:, 1], np.column_stack([x, np.ones(len(x))])
    errors = np.sqrt(np.diag(np.linalg.inv(design.T * risk * (1 - risk) @ design)))[:4]
    table = HIFM(random_state=0).fit(x, y).coefficients()
    np.testing.assert_allclose(table["estimate"], twin.coef_[0], atol=0.02)
    np.testing.assert_allclose((table["high"] - table["low"]) / 3.92, errors, rtol=0.3)


def test_an_effects_posterior_at_each_scale_equals_the_dense_one(rng):
    precision, shift, shape = rng.gamma(2, size=(1, 2)), rng.standard_normal((1, 2)), np.array([[1.3, 0.6], [0.6, 0.7]])
    fast = shrinkage._gaussians(precision, shift, shape)
    noise, seen = np.diag(1 / precision[0]), shift[0] / precision[0]
    evidence = [multivariate_normal(cov=noise + s * shape).logpdf(seen) for s in shrinkage._SCALES]
    means = [s * shape @ np.linalg.solve(noise + s * shape, seen) for s in shrinkage._SCALES]
    np.testing.assert_allclose(softmax(fast.log_evidence[0]), softmax(evidence))
    np.testing.assert_allclose(fast.moments(softmax(evidence)[None])[0][0], softmax(evidence) @ means)


def test_it_finds_a_curve_and_an_interaction(rng):
    x = rng.standard_normal((8000, 6))
    x[:, :2] = x[:, :2] > 0
    log_odds = 1.5 * x[:, 0] * x[:, 1] + np.abs(x[:, 2]) - 2
    assert error(HIFM(random_state=0).fit(x, events(log_odds, rng)), x, log_odds) < 0.15


def test_a_rare_outcome_borrows_from_common_ones(rng):
    x = rng.standard_normal((3000, 30))
    log_odds = (x @ rng.normal(0, 0.2, 30))[:, None] + [-1, -1, -5]
    y = events(log_odds, rng)
    together, alone = (error(HIFM(random_state=0).fit(x, part), x, log_odds[:, 2]) for part in (y, y[:, 2]))
    assert together < 0.75 * alone


def test_a_small_population_borrows_but_keeps_its_own_effect(rng):
    x, small = rng.standard_normal((6000, 20)), np.arange(6000) < 300
    log_odds = x @ rng.normal(0, 0.3, 20) + 1.2 * small * x[:, 0] - 1
    y, model = events(log_odds, rng), HIFM(random_state=0)
    borrowing = error(model.fit(x, y, population=small), x[small], log_odds[small], population=small[small])
    assert borrowing < 0.7 * error(model.fit(x, y), x[small], log_odds[small])
    assert borrowing < 0.7 * error(model.fit(x[small], y[small]), x[small], log_odds[small])


def test_factors_fill_a_gap(rng):
    x = rng.standard_normal((3000, 1)) + 0.5 * rng.standard_normal((3000, 6))
    model, gapped = HIFM(random_state=0).fit(x, events(x[:, 0] - 1, rng)), np.where(np.arange(6) == 0, np.nan, x)
    assert error(model, gapped, x[:, 0] - 1) < 0.65  # The mean would give 1.1, and the best possible is 0.55.
    widths = [np.diff(model.predict_risk(table).iloc[:, 1:]).mean() for table in (x, gapped)]
    assert widths[1] > 2 * widths[0]


@pytest.mark.parametrize("effect", [lambda x: 2 * x - 3.5, lambda x: 2 * np.abs(x) - 4], ids=["line", "curve"])
def test_a_gap_that_training_never_saw_gets_the_mean_risk(effect, rng):
    x = rng.standard_normal((10_000, 4))
    y = events(effect(x[:, 0]), rng)
    risks = HIFM(random_state=0).fit(x, y).predict_proba(np.where(np.arange(4) == 0, np.nan, x))[:, 1]
    assert risks.mean() == pytest.approx(y.mean(), rel=0.2)


def test_a_gap_can_itself_carry_risk(rng):
    x, untested = rng.standard_normal((4000, 3)), rng.random(4000) < 0.4
    x[untested, 0] = np.nan
    log_odds = np.where(untested, -2.5, x[:, 0] - 0.5)
    assert error(HIFM(random_state=0).fit(x, events(log_odds, rng)), x, log_odds) < 0.2


def test_deviations_are_screened_when_there_are_too_many(rng):
    x, population = rng.standard_normal((6000, 20)), rng.integers(30, size=6000)
    slopes = rng.normal(0, 0.8, 30)
    model = HIFM(random_state=0).fit(x, events(slopes[population] * x[:, -1] - 1, rng), population=population)
    table = model.coefficients().query("predictor == 'x19'")
    truth = slopes[table["population"].astype(int)]
    assert np.corrcoef(table["estimate"], truth)[0, 1] > 0.9
    assert np.mean((table["low"] < truth) & (truth < table["high"])) > 0.8


def test_a_rare_count_keeps_its_range(rng):
    x = rng.standard_normal((20_000, 2))
    x[:, 0] = rng.integers(1, 9, 20_000) * (np.arange(20_000) < 95)
    model = HIFM(random_state=0).fit(x, events(0.6 * x[:, 0] - 2.5, rng))
    np.testing.assert_allclose(model.predict_proba([[1, 0], [7, 0]])[:, 1], expit([-1.9, 1.7]), atol=0.15)


def test_a_noisier_population_gets_wider_intervals(rng):
    x, noisy = rng.standard_normal((4000, 3)), np.arange(4000) < 200
    y = x[:, 0] + 10 * noisy + rng.standard_normal(4000) * np.where(noisy, 5, 1)
    ends = HIFM(random_state=0).fit(x, y, population=noisy).predict_risk(np.zeros((1, 3)), population=[True])
    assert (ends["mean_y0_high"] - ends["mean_y0_low"]).item() == pytest.approx(3.92 * 5 / 200**0.5, rel=0.35)


def test_a_few_patients_with_very_many_rows_do_not_take_over(rng):
    x = rng.standard_normal((1000, 5))
    y, rows = events(0.7 * x[:, 0] - 1, rng), np.r_[np.arange(1000), np.repeat(np.arange(10), 100)]
    assert error(HIFM(random_state=0).fit(x[rows], y[rows], groups=rows), x, 0.7 * x[:, 0] - 1) < 0.25


def test_outcomes_never_reach_the_factors(default, training):
    x, y = training
    shuffled = HIFM(population="site", random_state=0).fit(x, y.sample(frac=1, random_state=0).set_axis(y.index))
    pd.testing.assert_frame_equal(shuffled.transform(x), default.transform(x), check_exact=True)


def test_tail_panels_give_what_one_panel_gives(monkeypatch, rng):
    x = (rng.random((5000, 40)) < np.geomspace(0.3, 0.01, 40)).astype(int)
    y, model = events(x @ rng.normal(0, 0.6, 40) - 1.5, rng), HIFM(random_state=0)
    whole = model.fit(x, y).predict_risk(x)
    monkeypatch.setattr(terms, "MAX_HEAD", 10), monkeypatch.setattr(terms, "MAX_TAIL", 15)
    split = model.fit(x, y).predict_risk(x)
    assert model._fitted.layer.terms.tail_is_sparse.tolist() == [False, True]
    assert (split - whole).abs().mean().max() < 0.015


def coverage(rng, visits=1, named=True, gaps=0.0):
    shares = []
    for _ in range(8):
        truth, patients = risk_truth([0.3, 0.1], rng, n_flags=6, n_numbers=4), np.arange(2400) // visits
        x, new, zeros = truth.predictors(2400, rng).iloc[patients], truth.predictors(2400, rng), np.zeros(2400, int)
        y = truth.outcomes(x, zeros, rng, patients, 1.0)
        seen, new_seen = (table.mask(rng.random(table.shape) < gaps) for table in (x, new))
        model = HIFM(random_state=0).fit(seen.to_numpy(), y.to_numpy(), groups=patients if named else None)
        _, low, high = model.predict_risk(new_seen.to_numpy()).to_numpy().reshape(-1, 3).T
        true = expit(truth.log_odds(new, zeros)).ravel()
        shares.append(np.mean((low < true) & (true < high)))
    return np.mean(shares)


@pytest.mark.parametrize("scenario", [{}, {"visits": 4}, {"gaps": 0.2}], ids=str)
def test_intervals_cover_the_true_risks(scenario, rng):
    assert 0.9 < coverage(rng, **scenario) < 0.985


def test_coverage_fails_when_repeated_patients_are_hidden(rng):
    assert coverage(rng, visits=4, named=False) < 0.85


def test_coverage_fails_with_a_wrong_hessian(monkeypatch, rng):
    right = passes.gram
    monkeypatch.setattr(passes, "gram", lambda *given: (given[1], passes.Gram(4 * right(*given)[1].matrices)))
    assert coverage(rng) < 0.9


def test_noise_leaves_risks_near_the_base_rate(rng):
    x, y = rng.standard_normal((3000, 60)), rng.random(2000) < 0.1
    risks = HIFM(random_state=0).fit(x[:2000], y).predict_proba(x[2000:])[:, 1]
    assert np.abs(risks - y.mean()).mean() < 0.015


def test_coefficients_are_on_their_stated_scale(default, training):
    table = default.coefficients().query("population == 'a'").set_index(["outcome", "predictor"])
    spread = training[0]["age"].std()
    for key, truth, scale in [
        (("died", "dx_428"), 1, "log-odds, present vs absent"),
        (("died", "age"), 0.05 * spread, "log-odds per SD"),
        (("stay", "dx_585"), 2, "outcome units, present vs absent"),
        (("stay", "age"), 0.1 * spread, "outcome units per SD"),
    ]:
        assert table.loc[key, "scale"] == scale
        assert table.loc[key, "estimate"] == pytest.approx(truth, rel=0.2)


def test_populations_compare_a_category_with_the_same_level(rng):
    older = np.arange(1000) < 300
    x = pd.DataFrame({"operation": np.where(older, "hip", "hernia")}).mask(rng.random((1000, 1)) < 0.4, "knee")
    x.iloc[:30] = "hernia"
    table = HIFM(random_state=0).fit(x, rng.random(1000) < 0.2, population=older).coefficients()
    assert set(table["scale"]) == {"log-odds, vs hernia"}


@pytest.mark.parametrize("n_reasons", [1, 3, 50])
def test_reasons_add_up_to_the_prediction(default, new, n_reasons):
    x = new[0].assign(age=new[0]["age"].mask(new[0].index % 5 == 0))
    reasons, predicted = default.explain(x, n_reasons=n_reasons), default.predict_risk(x)
    totals = reasons.pivot_table("contribution", "row", "outcome", aggfunc="sum")
    np.testing.assert_allclose(totals["died"], logit(predicted["risk_died"]), atol=1e-5)
    np.testing.assert_allclose(totals["stay"], predicted["mean_stay"], atol=1e-5)


def test_reasons_name_the_planted_effect_and_mark_gaps(default, new):
    x = new[0]
    reasons = default.explain(x, n_reasons=50).query("outcome == 'stay'").pivot(index="row", columns="term")
    assert np.corrcoef(reasons["contribution", "dx_585"], x["dx_585"])[0, 1] ** 2 > 0.98
    assert reasons["contribution", "pulse"].abs().mean() < 0.05
    assert reasons["filled", "ward"].tolist() == x["ward"].isna().tolist()


def test_one_predictor_is_enough(rng):
    x = rng.standard_normal((2000, 1))
    assert error(HIFM(random_state=0).fit(x, events(x[:, 0], rng)), x, x[:, 0]) < 0.15
