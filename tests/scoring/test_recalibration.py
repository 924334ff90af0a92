import numpy as np
import pandas as pd
import pytest
from scipy.special import expit, logit
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import log_loss

from phenorisk import HIFM, InputError, load
from phenorisk.evaluation import recalibrate
from phenorisk.evaluation.recalibration import _fit
from phenorisk.models.hifm.recalibration import Recalibration


def planted(rng, n, lines, shares=None):
    """Outcomes, stated risks, populations and true risks, where each population's truth is a line in the log-odds."""
    codes = rng.choice(len(lines), n, p=shares)
    stated, (intercept, slope) = rng.normal(-2, 1.2, n), np.array(lines)[codes].T
    truth = expit(intercept + slope * stated)
    frames = (pd.DataFrame({"died": values}) for values in ((rng.random(n) < truth) * 1.0, expit(stated)))
    return *frames, pd.Categorical.from_codes(codes, list("abc")[: len(lines)]), truth


def test_planted_lines_are_recovered_in_each_population(rng):
    lines = [(0.5, 0.7), (-0.4, 1.3)]
    outcomes, risks, populations, truth = planted(rng, 40_000, lines)
    fit = recalibrate(outcomes, risks, [True], populations)
    np.testing.assert_allclose(fit.recalibration.lines[:, 0], lines, atol=0.1)
    assert np.abs(fit.cross_fitted["died"] - truth).mean() < 0.006 < 0.05 < np.abs(risks["died"] - truth).mean()


def test_one_population_gets_ordinary_logistic_recalibration(rng):
    outcomes, risks, populations, _ = planted(rng, 20_000, [(0.5, 0.7)])
    plain = LogisticRegression(C=np.inf, tol=1e-8).fit(logit(risks), outcomes["died"])
    line = recalibrate(outcomes, risks, [True], populations).recalibration.lines[0, 0]
    np.testing.assert_allclose(line, [plain.intercept_[0], plain.coef_[0, 0]], atol=0.005)


@pytest.mark.parametrize(
    ("n", "words"), [(60, "nothing: too few events"), (220, "intercept"), (900, "intercept and slope")]
)
def test_the_events_decide_what_is_fitted(rng, n, words):
    outcomes, risks, populations, _ = planted(rng, n, [(0, 1)])
    fit = recalibrate(outcomes, risks, [True], populations)
    (intercept, slope), [fitted] = fit.recalibration.lines[0, 0], fit.table["fitted"]
    assert (fitted, intercept != 0, slope != 1) == (words, n > 60, n > 220)


def test_few_patients_with_many_rows_are_still_few(rng):
    outcomes, risks, populations, _ = planted(rng, 60, [(0, 1)])
    ids = np.repeat(np.arange(60), 30)
    fit = recalibrate(outcomes.iloc[ids], risks.iloc[ids], [True], populations[ids], ids)
    assert fit.table["fitted"].tolist() == ["nothing: too few events"]


def test_a_thin_or_absent_population_takes_the_common_line(rng):
    outcomes, risks, populations, _ = planted(rng, 5000, [(1, 1)] * 3, [0.996, 0.004, 0])
    fit = recalibrate(outcomes, risks, [True], populations)
    np.testing.assert_array_equal(*fit.recalibration.lines[1:])
    assert fit.recalibration.lines[2, 0, 0] == pytest.approx(1, abs=0.2)
    assert fit.table["fitted"].str.contains("own").tolist() == [True, False, False]


def test_a_calibrated_model_shows_no_gain_out_of_sample(rng):
    inside, outside = [], []
    for _ in range(25):
        outcomes, risks, populations, _ = planted(rng, 1000, [(0, 1)] * 2)
        fit = recalibrate(outcomes, risks, [True], populations)
        intercept, slope = fit.recalibration.lines[populations.codes, 0].T
        frozen = log_loss(outcomes, risks)
        inside.append(frozen - log_loss(outcomes, expit(intercept + slope * logit(risks["died"]))))
        outside.append(frozen - log_loss(outcomes, fit.cross_fitted))
    assert np.mean(outside) < 0 < min(inside)


def test_the_doubt_about_the_line_covers_the_truth(rng):
    covered = []
    for _ in range(200):
        outcomes, risks, populations, truth = planted(rng, 800, [(0.4, 0.8)])
        line = _fit(outcomes["died"].to_numpy(), logit(risks["died"].to_numpy()), populations.codes, np.r_[2, 0], True)
        sure = np.tile(risks.to_numpy(), (3, 1, 1))
        _, low, high = Recalibration(*(part[:, None] for part in line)).apply(sure, 0, np.array([True]), 0.9)[..., 0]
        covered.append(((low < truth) & (truth < high)).mean())
    assert np.mean(covered) == pytest.approx(0.9, abs=0.04)


def test_risks_that_rank_backwards_are_flattened_not_reversed(rng):
    outcomes, risks, populations, _ = planted(rng, 5000, [(-4, -1)])
    assert 0 < recalibrate(outcomes, risks, [True], populations).recalibration.lines[0, 0, 1] < 0.1


def hospital(rng, n, shift, stretch):
    X = pd.DataFrame(rng.standard_normal((n, 3)), columns=list("xyz")).assign(site=rng.choice(["a", "b"], n))
    signal = stretch * (X["x"] + 0.5 * X["y"]) + shift * (X["site"] == "a")
    died, stay = rng.random(n) < expit(signal - 1.5), 10 + 3 * signal + rng.standard_normal(n)
    return X, pd.DataFrame({"died": died * 1.0, "stay": stay})


def refit(model, X, Y):
    predictions = pd.DataFrame(model.predict_risk(X).to_numpy()[:, ::3], columns=Y.columns)
    fit = recalibrate(Y, predictions, [True, False], pd.Categorical(X["site"], model.populations_))
    return model.recalibrated(fit.recalibration)


@pytest.mark.parametrize("direct_effects", [True, False])
def test_a_recalibrated_model_answers_the_same_way_everywhere(rng, tmp_path, direct_effects):
    frozen = HIFM(population="site", direct_effects=direct_effects, n_jobs=1, random_state=0)
    frozen.fit(*hospital(rng, 1500, 0, 1))
    X, Y = hospital(rng, 8000, 1, 0.6)
    before = frozen.predict_risk(X)
    refit(refit(frozen, *hospital(rng, 3000, -1, 1.3)), *hospital(rng, 8000, 1, 0.6)).save(tmp_path / "new")
    model = load(tmp_path / "new")
    after = model.predict_risk(X)
    pd.testing.assert_frame_equal(frozen.predict_risk(X), before)

    def bias(risks):
        return (Y - risks[["risk_died", "mean_stay"]].to_numpy()).groupby(X["site"]).mean().abs().max()

    assert (bias(after) < [0.025, 0.1]).all() and (bias(before) > [0.1, 2]).all()
    assert (after["risk_died_low"] < after["risk_died"]).all() and (after["risk_died"] < after["risk_died_high"]).all()
    np.testing.assert_allclose(model.predict_proba(X)[:, 0], after["risk_died"])
    if direct_effects:
        totals = model.explain(X, n_reasons=2).groupby(["row", "outcome"])["contribution"].sum().unstack()
        np.testing.assert_allclose(totals, np.c_[logit(after["risk_died"]), after["mean_stay"]], atol=1e-4)
        effect = model.coefficients().query("outcome == 'stay' and predictor == 'x'")["estimate"]
        np.testing.assert_allclose(effect, 1.8, atol=0.15)
    with pytest.raises(InputError, match="rising line"):
        model.recalibrated(Recalibration(-np.ones((2, 2, 2)), np.zeros((2, 2, 2, 2))))
