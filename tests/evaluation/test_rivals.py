import numpy as np
import pytest
from scipy.special import expit
from sklearn.metrics import r2_score, roc_auc_score

from phenorisk.evaluation import rival_predictions
from phenorisk.tables import Encoded

REGRESSION, BOOSTING = "Penalised regression", "Gradient boosting"
pytestmark = pytest.mark.filterwarnings("error")


def predict(numbers, y, n_train, *, binary=True, flags=None, population=None, **settings):
    flags = np.zeros((len(y), 0), dtype=np.int8) if flags is None else flags.astype(np.int8)
    population = np.zeros(len(y), dtype=int) if population is None else population
    train, test = (Encoded(flags[rows], numbers[rows], ()) for rows in (slice(n_train), slice(n_train, None)))
    outcomes = y[:n_train, None].astype(float)
    found = rival_predictions(
        train, outcomes, [binary], population[:n_train], test, population[n_train:], seed=0, **settings
    )
    return {name: values[:, 0] for name, values in found.items()}


def test_both_come_near_the_true_risk_through_population_flags_and_gaps(rng):
    numbers, flags, population = rng.normal(size=(3000, 4)), rng.integers(-1, 2, (3000, 1)), rng.integers(2, size=3000)
    numbers[rng.random(3000) < 0.3, 1] = np.nan
    numbers[:2000, 3] = np.nan
    risk = expit(numbers[:, 0] + 1.5 * np.isnan(numbers[:, 1]) + (flags[:, 0] == 1) + 1.5 * population - 2.5)
    y = np.where(rng.random(3000) < 0.1, np.nan, rng.random(3000) < risk)
    found = predict(numbers, y, 2000, flags=flags, population=population)
    assert r2_score(risk[2000:], found[REGRESSION]) > 0.97
    assert r2_score(risk[2000:], found[BOOSTING]) > 0.9


def test_boosting_finds_an_interaction_that_regression_cannot(rng):
    numbers = rng.normal(size=(1500, 2))
    y = rng.random(1500) < expit(4 * numbers[:, 0] * numbers[:, 1])
    found = predict(numbers, y, 1000)
    assert roc_auc_score(y[1000:], found[BOOSTING]) > 0.85
    assert roc_auc_score(y[1000:], found[REGRESSION]) < 0.6


@pytest.mark.parametrize("binary", [True, False])
def test_the_lasso_finds_one_predictor_among_as_many_as_there_are_rows(rng, binary):
    numbers = rng.normal(size=(400, 200))
    truth = expit(3 * numbers[:, 0]) if binary else 500 + 40 * numbers[:, 0]
    y = rng.random(400) < truth if binary else truth + 20 * rng.normal(size=400)
    assert r2_score(truth[200:], predict(numbers, y, 200, binary=binary)[REGRESSION]) > 0.85


def test_tuning_is_not_fooled_by_repeated_patients(rng):
    patient = np.arange(800) // 4
    numbers, y = rng.normal(size=(200, 10))[patient], (rng.random(200) < 0.5)[patient]
    assert predict(numbers, y, 600, groups=patient[:600])[BOOSTING].std() < 0.15
    # Without the ids, boosting memorises the patients and its risks for new ones spread widely.
    assert predict(numbers[:200], y[:200], 140)[BOOSTING].std() > 0.2


@pytest.mark.parametrize("n_events", [0, 1, 2, 4])
def test_a_rare_outcome_gets_small_positive_risks(rng, n_events):
    for risk in predict(rng.normal(size=(400, 3)), np.arange(400) < n_events, 300).values():
        assert risk.min() > 0
        assert risk.mean() < 0.03


def test_a_prediction_depends_on_the_seed_and_not_on_other_test_rows(rng):
    numbers = rng.normal(size=(300, 3))
    numbers[rng.random((300, 3)) < 0.1] = np.nan
    y, calls = rng.random(300) < expit(np.nan_to_num(numbers[:, 0])), []
    batch = predict(numbers, y, 200, progress=lambda *call: calls.append(call[1:]))
    for name, alone in predict(numbers[:201], y[:201], 200).items():
        assert alone[0] == pytest.approx(batch[name][0], rel=1e-12)
    assert calls == [(1, 2), (2, 2)]


def test_threads_change_no_prediction(rng, monkeypatch):
    monkeypatch.setattr("phenorisk.evaluation.rivals._FEW_CELLS", 0)
    table = Encoded(np.zeros((400, 0), np.int8), rng.normal(size=(400, 30)))
    outcomes, population = (rng.random((400, 3)) < expit(2 * table.numbers[:, :3])).astype(float), np.zeros(400, int)
    alone, together = (
        rival_predictions(table, outcomes, [True] * 3, population, table, population, seed=0, n_jobs=n_jobs)
        for n_jobs in (1, 6)
    )
    for name in (REGRESSION, BOOSTING):
        np.testing.assert_array_equal(alone[name], together[name])
