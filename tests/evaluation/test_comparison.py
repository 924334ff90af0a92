import numpy as np
import pandas as pd
import polars as pl
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import optimize
from scipy.special import expit, logit
from sklearn import metrics as reference
from sklearn.linear_model import LogisticRegression
from twins.evaluation import net_benefit

from phenorisk.errors import InputError
from phenorisk.evaluation import evaluate
from phenorisk.evaluation.curves import fine_bins
from phenorisk.evaluation.metrics import RankedRisks


def run(y, n_resamples=20, seed=0, populations=None, patients=None, **models):
    predictions = {name: pd.DataFrame({"y": values}) for name, values in models.items()}
    options = {"populations": populations, "patients": patients, "seed": seed, "n_resamples": n_resamples}
    return evaluate(pd.DataFrame({"y": y}), predictions, **options)


def results(evaluation, population="overall"):
    return evaluation.metrics[evaluation.metrics["population"] == population].set_index("metric")


def plain_metrics(y, risk):
    x = logit(risk)
    return {
        "auroc": reference.roc_auc_score(y, risk),
        "auprc": reference.average_precision_score(y, risk),
        "brier": reference.brier_score_loss(y, risk),
        "log_loss": reference.log_loss(y, risk),
        "observed_expected": y.sum() / risk.sum(),
        "calibration_slope": LogisticRegression(C=1e12, tol=1e-10).fit(x[:, None], y).coef_.item(),
        "calibration_intercept": optimize.brentq(lambda shift: expit(x + shift).sum() - y.sum(), -30, 30),
    }


@settings(max_examples=15)
@given(st.integers(0, 999), st.sampled_from([0, 1, 9]), st.sampled_from([0.2, 1, 3]))
def test_binary_metrics_match_scikit_learn_with_ties_gaps_and_populations(seed, decimals, stretch):
    rng = np.random.default_rng(seed)
    x = rng.normal(size=400)
    y = np.where(rng.random(400) < 0.1, np.nan, rng.random(400) < expit(x - 1))
    risk, populations = expit(stretch * x.round(decimals) - 2), rng.choice(["a", "b"], 400)
    evaluation = run(y, 2, populations=populations, model=risk)
    for population, rows in {"overall": ~np.isnan(y), "b": ~np.isnan(y) & (populations == "b")}.items():
        found = results(evaluation, population)["estimate"].to_dict()
        assert found == pytest.approx(plain_metrics(y[rows], risk[rows]), rel=1e-5, abs=1e-7)


def test_a_weighted_resample_equals_the_resampled_rows(rng):
    patient = rng.integers(500, size=1500)
    risk = np.sort(expit(rng.normal(-2, 1.5, 1500)))[::-1].copy()
    y = (rng.random(1500) < risk).astype(float)
    weights = np.c_[np.ones(500), rng.poisson(size=(500, 3))].astype(np.uint8)
    found = RankedRisks(y == 1, risk, patient, fine_bins(y, risk), np.array([0.1]), weights).metrics()
    for resample in range(4):
        rows = np.repeat(np.arange(1500), weights[patient, resample].astype(int))
        for metric, value in plain_metrics(y[rows], risk[rows]).items():
            assert found[metric][resample] == pytest.approx(value, abs=0.005 if "calibration" in metric else 1e-9)


def test_continuous_metrics_match_scikit_learn_far_from_zero(rng):
    y = 1e8 + rng.normal(size=300)
    predicted = y + rng.normal(0.2, 0.5, size=300)
    expected = {"rmse": reference.root_mean_squared_error(y, predicted), "r2": reference.r2_score(y, predicted)}
    evaluation = run(y, model=predicted)
    assert results(evaluation)["estimate"].to_dict() == pytest.approx(expected)
    assert evaluation.curves().empty


def test_intervals_cover_when_patients_repeat_and_would_not_if_rows_were_resampled(rng):
    def draw(n_patients):
        x = rng.normal(size=n_patients)
        y = np.repeat(rng.random(n_patients) < expit(1.2 * x - 0.7), 4).astype(float)
        return y, expit(1.2 * np.repeat(x, 4) - 0.7 + 0.2 * rng.normal(size=4 * n_patients))

    truth, n_studies = pd.Series(plain_metrics(*draw(100_000))), 150
    covered = {"patients": [], "rows": []}
    for study in range(n_studies):
        y, risk = draw(250)
        for unit in ["patients", "rows"] if study < 30 else ["patients"]:
            patients = np.arange(1000) // 4 if unit == "patients" else None
            found = results(run(y, 200, study, patients=patients, model=risk)).loc[truth.index]
            covered[unit].append((found["low"] <= truth) & (truth <= found["high"]))
    standard_error = np.sqrt(0.95 * 0.05 / n_studies)
    assert np.mean(covered["patients"], axis=0).min() > 0.95 - 3.5 * standard_error
    assert np.mean(covered["patients"]) < 0.95 + 2 * standard_error
    assert np.mean(covered["rows"]) < 0.8


def test_differences_are_paired_and_name_the_winner(rng):
    x = rng.normal(size=3000)
    y, noise = rng.random(3000) < expit(2 * x), rng.normal(size=3000)
    risks = {"first": expit(2 * x + noise), "twin": expit(2 * x + noise), "true": expit(2 * x), "noise": expit(noise)}
    differences = run(y, 200, **risks).differences
    assert differences.groupby("rival")["better"].agg(set).to_dict() == {
        "twin": {"neither"},
        "true": {"rival"},
        "noise": {"model"},
    }
    assert (differences.query("rival == 'twin'")[["estimate", "low", "high"]] == 0).all(axis=None)


def test_curve_points_lie_on_the_exact_curves(rng):
    risk = expit(rng.normal(-1, 1, 5000))
    y = rng.random(5000) < risk
    points = run(y, 200, model=risk).curves()
    ranked, flagged = np.argsort(-risk), points["rows"].cumsum().to_numpy()
    hits = y[ranked].cumsum()[flagged - 1]
    assert 15 <= len(points) <= 25
    np.testing.assert_allclose(points["sensitivity"], hits / y.sum())
    np.testing.assert_allclose(points["false_positive_rate"], (flagged - hits) / (~y).sum())
    np.testing.assert_allclose(points["precision"], hits / flagged)
    np.testing.assert_allclose((points["mean_risk"] * points["rows"]).cumsum(), risk[ranked].cumsum()[flagged - 1])
    assert points["mean_risk"].between(points["event_rate_low"], points["event_rate_high"]).mean() > 0.75
    middle = points.iloc[len(points) // 2]
    binomial_width = 2 * 1.96 * np.sqrt(middle.sensitivity * (1 - middle.sensitivity) / y.sum())
    assert binomial_width < middle.sensitivity_high - middle.sensitivity_low < 2 * binomial_width


@pytest.mark.filterwarnings("error")
def test_groups_with_one_class_or_no_rows_are_not_estimable(rng):
    y = np.r_[rng.random(100) < 0.5, np.zeros(30), np.ones(30), np.full(30, np.nan)]
    populations = np.repeat(["overall", "none", "every", "unknown"], [100, 30, 30, 30])
    evaluation = run(y, populations=populations, model=rng.random(190), rival=rng.random(190))
    for population in ("none", "every"):
        assert set(results(evaluation, population)["estimate"].dropna().index) == {"brier", "log_loss"}
    assert results(evaluation, "unknown")["estimate"].isna().all()
    assert results(evaluation, "overall (population)")["estimate"].notna().all()
    assert run(np.full(5, np.nan), model=np.zeros(5)).metrics["estimate"].isna().all()


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize(("risk", "auroc"), [([0.0, 1.0], 1.0), ([1.0, 0.0], 0.0), ([0.3, 0.3], 0.5)])
def test_separated_or_constant_risks_have_no_slope(risk, auroc):
    found = results(run(np.tile([0, 1], 50), model=np.tile(risk, 50)))["estimate"]
    assert found["auroc"] == auroc
    assert np.isnan(found["calibration_slope"])
    assert np.isfinite(found[["brier", "log_loss", "observed_expected"]]).all()


@settings(max_examples=10)
@given(st.integers(0, 999))
def test_net_benefit_matches_its_twin_also_for_risks_on_a_threshold(seed):
    rng = np.random.default_rng(seed)
    risk = rng.beta(1, 4, 300).round(2)
    y = rng.random(300) < risk
    acted_on = {"model": risk, "Treat all": np.ones(300), "Treat none": np.zeros(300)}
    table = evaluate(y, risk, n_resamples=2).net_benefit
    assert set(table["model"]) == set(acted_on)
    for row in table.itertuples():
        assert row.estimate == pytest.approx(net_benefit(y, acted_on[row.model], row.threshold), abs=1e-12)
        assert row.events == y[acted_on[row.model] >= row.threshold].sum()


def test_the_smooth_curve_finds_a_bend_that_the_line_misses(rng):
    def true_rate(log_odds):
        return expit(log_odds + 0.3 * (np.sqrt(1 + (log_odds + 1) ** 2) - 1.35) * 2)

    x = rng.normal(-1, 1, 30_000)
    evaluation = run(rng.random(30_000) < true_rate(x), 100, model=expit(x))
    curve = evaluation.calibration.query("0.05 < risk < 0.7")
    truth = true_rate(logit(curve["risk"]))
    assert abs(results(evaluation)["estimate"]["calibration_intercept"]) < 0.05
    assert (curve["estimate"] - truth).abs().max() < 0.025 < (curve["risk"] - truth).abs().max() / 3
    ends = np.sort(expit(x))[[10, -11]]
    assert evaluation.calibration["risk"].between(*ends).all()


def test_a_named_group_gets_what_it_would_as_a_population(rng):
    risk, sex = rng.random(400), rng.choice(["f", "m", None], 400)
    y, options = rng.random(400) < risk, {"seed": 1, "n_resamples": 20, "patients": np.arange(400) // 2}
    audit = evaluate(y, risk, populations=risk > 0.5, groups=pd.DataFrame({"sex": sex}), **options).audits["sex"]
    alone = evaluate(y, risk, populations=[level or "(missing)" for level in sex], **options)
    for table in ("groups", "metrics", "bins", "calibration", "net_benefit"):
        pd.testing.assert_frame_equal(getattr(audit, table), getattr(alone, table))
    assert results(audit, "f")["estimate"]["auroc"] == pytest.approx(
        reference.roc_auc_score(y[sex == "f"], risk[sex == "f"])
    )


def test_predictions_may_come_in_any_form(rng):
    risk = rng.random(50)
    y = pd.Series(rng.random(50) < risk, index=rng.permutation(50), name="died")
    forms = {
        "array": risk,
        "list": risk.tolist(),
        "series": pd.Series(risk, y.index, name="anything"),
        "predict_proba": np.c_[1 - risk, risk],
        "predict_risk": pd.DataFrame({"risk_died_low": 0.0, "risk_died": risk}, y.index),
        "polars": pl.DataFrame({"other": 1 - risk, "died": risk}),
    }
    found = evaluate(y, forms, patients=y.index, n_resamples=2).metrics.query("metric == 'auroc'")
    assert found["estimate"].tolist() == pytest.approx([reference.roc_auc_score(y, risk)] * len(forms))


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"outcomes": [1, 2, 1]}, "Code the event as 1"),
        ({"predictions": np.full((3, 2), 0.1)}, "2 columns of predictions for 1"),
        ({"predictions": {"Treat all": [0.1] * 3}}, "another name"),
        ({"patients": pd.Series([7, 8, 9], [2, 1, 0])}, "another order"),
        ({"populations": ["a", None, "b"]}, "no population"),
        ({"thresholds": [10]}, "below 1"),
        ({"n_resamples": 0}, "n_resamples"),
    ],
)
def test_bad_arguments_are_refused(options, message):
    with pytest.raises(InputError, match=message):
        evaluate(**{"outcomes": [0, 1, 0], "predictions": [0.1, 0.2, 0.3]} | options)


def test_the_seed_decides_the_intervals(rng):
    y, risk = rng.random(100) < 0.4, rng.random(100)
    first, again, other = (run(y, seed=seed, model=risk).metrics for seed in (1, 1, 2))
    assert first.equals(again)
    assert not first.equals(other)


@pytest.mark.parametrize(
    ("table", "message"),
    [
        (pd.DataFrame({"y": [0.1, 1.2, 0.3]}), "between 0 and 1"),
        (pd.DataFrame({"y": [0.1, np.nan, 0.3]}), "missing predictions"),
        (pd.DataFrame({"y": [0.1, np.inf, 0.3]}), "infinite"),
        (pd.DataFrame({"y": ["a", "b", "c"]}), "Give numbers"),
        (pd.DataFrame({"z": [0.1, 0.2, 0.3]}), "no predictions of"),
        (pd.DataFrame({"y": [0.1, 0.2]}), "2 rows for 3"),
        (pd.DataFrame({"y": [0.1, 0.2, 0.3]}, index=[2, 1, 0]), "another order"),
    ],
)
def test_bad_predictions_are_refused(table, message):
    with pytest.raises(InputError, match=message):
        evaluate(pd.DataFrame({"y": [0, 1, 0]}), {"model": table})
