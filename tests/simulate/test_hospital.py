import numpy as np
import pandas as pd
import pytest

from phenorisk.errors import InputError
from phenorisk.simulate import simulate_hospital
from phenorisk.simulate.hospital import OUTCOMES, TARGET_AGE


@pytest.fixture(scope="module")
def hospital():
    return simulate_hospital(20_000, seed=1)


def test_a_seed_fixes_the_hospital():
    pd.testing.assert_frame_equal(simulate_hospital(50, seed=3).operations, simulate_hospital(50, seed=3).operations)
    assert not simulate_hospital(50, seed=3).operations.equals(simulate_hospital(50, seed=4).operations)


@pytest.mark.parametrize("outcome", OUTCOMES)
def test_outcomes_follow_the_true_risks(hospital, outcome):
    risk, happened = hospital.true_risks[outcome], hospital.operations[outcome]
    fifth = pd.qcut(risk, 5, labels=False)
    excess = (happened - risk).groupby(fifth).sum()
    assert (excess.abs() < 4 * np.sqrt((risk * (1 - risk)).groupby(fifth).sum())).all()


def test_patients_return_but_never_after_death(hospital):
    table = hospital.operations
    assert table["surgery_date"].is_monotonic_increasing
    assert 0.1 < table["patient_id"].duplicated().mean() < 0.3
    assert (table.groupby("patient_id")["sex"].nunique() == 1).all()
    assert table.loc[table["patient_id"].duplicated(keep="last"), "death_90d"].sum() == 0


def test_frailty_matters_more_in_the_old_minority(hospital):
    table = hospital.operations
    old = table["age"] >= TARGET_AGE
    log_risk = np.log(hospital.true_risks["complication_30d"]).groupby([old, table["needs_daily_help"]]).mean()
    assert 0.15 < old.mean() < 0.35
    assert log_risk[True, 1] - log_risk[True, 0] > 1.5 * (log_risk[False, 1] - log_risk[False, 0])


def test_an_empty_hospital_is_refused():
    with pytest.raises(InputError, match="at least 1"):
        simulate_hospital(0)
