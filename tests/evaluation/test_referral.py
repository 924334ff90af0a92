import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.special import expit
from twins.evaluation import referral_chances, referral_metrics

from phenorisk.errors import InputError
from phenorisk.evaluation import compare_referral, priority
from phenorisk.evaluation.capacity import Queue
from phenorisk.evaluation.referral import AGE, ANY, RANDOM, RULE, RULE_AND_MODEL

MONDAY = np.datetime64("2024-01-01")


def at(table, scenario="stated", column="estimate"):
    return table[table["scenario"] == scenario].set_index(["strategy", "outcome", "metric"])[column].sort_index()


@settings(max_examples=10)
@given(st.integers(0, 999), st.booleans())
def test_every_strategy_matches_the_twin_with_ties_and_unknown_outcomes(seed, weekly):
    rng, n = np.random.default_rng(seed), 150
    risks = pd.DataFrame(rng.integers(5, size=(n, 2)) / 8, columns=["a", "b"])
    y = (risks + 0.1 > rng.random((n, 2))).astype(float).mask(rng.random((n, 2)) < 0.15)
    age, rule, day = rng.integers(60, 70, n).astype(float), rng.random(n) < 0.3, rng.integers(28, size=n)
    age[:9], day[:2] = np.nan, (0, 27)
    capacity = {"slots_per_week": 5, "times": MONDAY + day} if weekly else {"share": 0.13}
    found = compare_referral(y, risks, rule=rule, age=age, n_resamples=2, **capacity)

    week, total = day // 7 * weekly, risks.sum(axis=1).to_numpy()
    scores = {"model": total, RULE: 1.0 * rule, AGE: np.nan_to_num(age), RULE_AND_MODEL: 9 * rule + total}
    y[ANY] = np.where(y.isna().all(axis=1), np.nan, (y == 1).any(axis=1))
    for scenario, slots in {"stated": [5 if weekly else 0.13 * n] * 4, "rule": np.bincount(week, rule)}.items():
        counts = found.counts[found.counts["scenario"] == scenario].set_index(["strategy", "outcome"])
        np.testing.assert_allclose(counts["referred"], sum(slots[: week.max() + 1]))
        for strategy, score in (scores | {RANDOM: np.zeros(n)}).items():
            chances = referral_chances(score, week, slots)
            for outcome in y:
                expected = referral_metrics(chances, y[outcome].to_numpy())
                assert at(found.metrics, scenario)[strategy, outcome].to_dict() == pytest.approx(expected)
                assert counts.loc[(strategy, outcome), "events"] == pytest.approx(expected["events"])
    assert at(found.metrics, "rule")[RULE, "a", "events"] == pytest.approx(y["a"][rule].sum())


@pytest.mark.parametrize("n_referred", [10, 60])
def test_the_rules_result_is_the_mean_of_thinning_or_filling_it_at_random(rng, n_referred):
    rule = np.arange(100) < 30
    y = rng.random(100) < np.where(rule, 0.6, 0.2)
    lotteries = y[np.argsort(rng.random((4000, 100)) - rule)[:, :n_referred]].sum(axis=1)
    found = compare_referral(y, rng.random(100), share=n_referred / 100, rule=rule, n_resamples=2)
    assert at(found.metrics)[RULE, "y0", "events"] == pytest.approx(lotteries.mean(), abs=4 * lotteries.std() / 63)


def test_a_death_that_leaves_a_complication_unknown_is_still_any_outcome(rng):
    risks = pd.DataFrame(expit(rng.normal(-3, 1.5, (5000, 2))), columns=["complication", "death"])
    y = (risks > rng.random(risks.shape)).astype(float)
    cut_short = y.assign(complication=y["complication"].mask(y["death"] > y["complication"]))
    whole, found = (compare_referral(part, risks, share=0.1, n_resamples=9, seed=0) for part in (y, cut_short))
    pd.testing.assert_frame_equal(*(result.metrics[result.metrics["outcome"] == ANY] for result in (whole, found)))


def test_unfinished_follow_up_does_not_inflate_the_rate_of_any_outcome(rng):
    y = (rng.random((20_000, 2)) < 0.1).astype(float)
    y[:10_000, 1] = np.nan
    found = compare_referral(y, rng.random(y.shape), share=0.1, n_resamples=2)
    assert at(found.metrics)[RANDOM, ANY, "ppv"] == pytest.approx((0.1 + 1 - 0.9**2) / 2, abs=0.01)


def test_a_resample_equals_ranking_the_resampled_rows(rng):
    score, week, patient = rng.integers(9, size=200) * 1.0, rng.integers(4, size=200), rng.integers(70, size=200)
    values, weights = rng.random((200, 2)), rng.poisson(size=(3, 70)).astype(np.uint8)
    shares = np.sort(np.c_[rng.random((4, 2)), np.ones(4)])
    found = Queue(score, week).sums(np.ones(200), shares, values, patient, weights)
    for draw, weight in enumerate(weights):
        rows = np.repeat(np.arange(200), weight[patient])
        for capacity, share in enumerate(shares.T):
            chances = referral_chances(score[rows], week[rows], share * np.bincount(week[rows]))
            np.testing.assert_allclose(found[capacity, :, draw], chances @ values[rows])


def test_held_out_rows_get_their_share_of_a_weeks_slots(rng):
    times = pd.Series(MONDAY + rng.integers(700, size=40_000))
    risk = expit(rng.normal(-1.5, 1, 40_000))
    y, part = rng.random(40_000) < risk, rng.random(40_000) < 0.25

    def results(rows, **options):
        found = compare_referral(y[rows], risk[rows], slots_per_week=40, times=times[rows], n_resamples=99, **options)
        low, high = (at(found.metrics, column=end)["model", "y0", "sensitivity"] for end in ("low", "high"))
        return found.counts.query("scenario == 'stated'")["referred"].iloc[0], low, high

    whole, scaled, unscaled = results(part | True), results(part, all_times=times), results(part)
    assert whole[0] == pytest.approx(4000)
    assert scaled[0] == pytest.approx(1000, rel=0.03)
    assert scaled[1] < np.mean(whole[1:]) < scaled[2] < unscaled[1]


@pytest.mark.parametrize("held_out", [1, 0.25])
def test_small_weeks_bias_neither_the_estimate_nor_its_interval(rng, held_out):
    risk, times = expit(rng.normal(-1, 2, 40_000)), MONDAY + 7 * (np.arange(40_000) // 20)
    y, rows = rng.random(40_000) < risk, rng.random(40_000) < held_out
    truth = np.sort(risk.reshape(-1, 20))[:, -2:].mean()
    options = {"times": times[rows], "all_times": times, "capacities": [], "n_resamples": 100, "seed": 0}
    found = compare_referral(y[rows], risk[rows], slots_per_week=2, **options).metrics
    estimate, low, high = (at(found, column=name)["model", "y0", "ppv"] for name in ("estimate", "low", "high"))
    assert abs(estimate - truth) < high - low < 0.06
    assert (low + high) / 2 == pytest.approx(estimate, abs=(high - low) / 4)


def test_a_week_runs_from_monday_to_sunday_and_spare_slots_are_lost():
    times = pd.to_datetime(["2024-12-29 23:59", "2024-12-30 00:00", "2025-01-01 09:00", "2025-01-05 23:59"])
    found = compare_referral(
        [0, 1, 1, 1], [0.1, 0.7, 0.8, 0.9], slots_per_week=2, times=times.tz_localize("Asia/Tokyo")
    )
    assert found.counts.query("scenario == 'stated'").iloc[0][["referred", "events"]].tolist() == [3, 2]


@pytest.mark.parametrize(("first", "last"), [("2025-01-06", "2025-01-31"), ("2025-01-03", "2025-01-30")])
def test_twenty_working_days_get_four_weeks_slots_whichever_day_they_start_on(rng, first, last):
    times = pd.bdate_range(first, last).repeat(20)
    found = compare_referral(rng.random(400) < 0.3, rng.random(400), slots_per_week=10, times=times, n_resamples=2)
    np.testing.assert_allclose(found.counts.query("scenario == 'stated'")["referred"], 40)


def test_differences_are_paired_and_name_the_winner(rng):
    x, noise = rng.normal(size=(2, 4000))
    y, blurred = rng.random(4000) < expit(2 * x - 1), expit(x + noise)
    found = compare_referral(y, {"first": blurred, "twin": blurred**2, "true": expit(x)}, share=0.2, n_resamples=200)
    better = at(found.differences, column="better").groupby("strategy").agg(set).to_dict()
    assert better == {"twin": {"neither"}, "true": {"rival"}, RANDOM: {"model"}}
    assert (found.differences.query("strategy == 'twin'")[["low", "high"]] == 0).all(axis=None)


def test_intervals_cover_when_patients_repeat_and_would_not_if_rows_were_resampled(rng):
    def study(n_patients, by_patient, n_resamples):
        x, other = np.repeat(rng.normal(size=(2, n_patients)), 4, axis=1)
        y, patients = np.repeat(rng.random(n_patients), 4) < expit(1.2 * x - 0.7), np.arange(len(x)) // 4
        options = {"patients": patients if by_patient else None, "n_resamples": n_resamples, "capacities": []}
        found = compare_referral(y, expit(x), share=0.25, rule=x + other > 0.5, seed=1, **options)
        tables = pd.concat([found.metrics.query("strategy == 'model'"), found.differences.query("strategy == @RULE")])
        return tables.query("scenario == 'stated' and metric != 'events'")

    truth = study(100_000, True, 1)["estimate"]
    by_patient, by_row = (
        np.mean([truth.between(found["low"], found["high"]) for found in (study(300, unit, 200) for _ in range(n))])
        for unit, n in ((True, 100), (False, 25))
    )
    assert by_patient > 0.9
    assert by_row < 0.85


def test_gains_and_losses_by_group_count_rows_and_patients():
    sex, rule = ["f", "f", "f", "m", "m", None], [0, 0, 1, 1, 1, 0]
    options = {"groups": {"sex": sex}, "patients": [1, 1, 2, 3, 4, 5], "rule": rule}
    shifts = compare_referral([1, 0] * 3, [0.9, 0.8, 0.7, 0.2, 0.1, 0.1], share=0.5, **options).shifts
    assert shifts.set_index("group")[["rows", "gained", "lost", "gained_patients"]].T.to_dict("list") == {
        "overall": [6, 2, 2, 1],
        "(missing)": [1, 0, 0, 0],
        "f": [3, 2, 0, 1],
        "m": [2, 0, 2, 0],
    }


@pytest.mark.parametrize(
    ("combine", "expected"), [("sum", 0.7), ("any", 0.6), ("highest", 0.5), ({"b": 10, "a": 1}, 2.5), ({"b": 1}, 0.2)]
)
def test_risks_combine_as_stated(combine, expected):
    assert priority(pd.DataFrame({"a": [0.5], "b": [0.2]}), combine) == pytest.approx([expected])


def test_any_outcome_leaves_out_those_with_no_weight(rng):
    risks = pd.DataFrame(rng.random((200, 4)) / 2, columns=list("abcd"))
    outcomes = risks > rng.random((200, 4))
    found = compare_referral(outcomes, {"Mine": risks}, share=0.1, combine={"a": 2, "b": 0, "c": 1}, n_resamples=20)
    assert found.counted == ("a", "c")
    assert found.totals.set_index("outcome")["events"][ANY] == (outcomes["a"] | outcomes["c"]).sum()


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"share": None}, "capacity once"),
        ({"slots_per_week": 3}, "capacity once"),
        ({"share": 10}, "at most 1"),
        ({"share": np.nan}, "at most 1"),
        ({"share": None, "slots_per_week": 3}, "each row's date"),
        ({"share": None, "slots_per_week": 3, "times": ["03/04/2024"] * 3}, "must hold a date"),
        ({"share": None, "slots_per_week": 3, "times": np.full(3, MONDAY), "all_times": [MONDAY]}, "must include"),
        ({"rule": [True, None, False]}, "true or false"),
        ({"age": ["old", "young", "old"]}, "Give numbers"),
        ({"age": [1, 2]}, "2 rows for 3"),
        ({"combine": "mean"}, "combine must be"),
        ({"combine": {"death": 1}}, "weighs 'death'"),
        ({"combine": {"y0": -1}}, "0 or more"),
    ],
)
def test_bad_input_is_refused(options, message):
    with pytest.raises(InputError, match=message):
        compare_referral([0, 1, 0], [0.1, 0.2, 0.3], **{"share": 0.5} | options)
