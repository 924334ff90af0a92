import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

from phenorisk.errors import InputError
from phenorisk.evaluation import split_by_patient, split_by_time
from phenorisk.evaluation.splits import folds_by_patient


@given(st.integers(0, 999), st.floats(0.1, 0.9))
def test_each_row_is_on_one_side_with_the_rest_of_its_patient(seed, share):
    rng = np.random.default_rng(seed)
    patients = rng.integers(80, size=300).astype(str)
    train, test = split_by_patient(patients, rng.integers(4, size=300), share, seed)
    assert sorted([*train, *test]) == list(range(300))
    assert not set(patients[train]) & set(patients[test])
    assert abs(len(set(patients[test])) - share * len(set(patients))) <= 1


@given(st.integers(0, 999))
def test_a_rare_stratum_gives_its_share_even_when_its_patients_have_other_rows(seed):
    strata = np.zeros(3000, dtype=int)
    strata[:60:3] = 1
    _, test = split_by_patient(np.arange(3000) // 3, strata, 0.3, seed)
    assert strata[test].sum() == 6


@given(st.integers(0, 999), st.floats(0.1, 0.6))
def test_a_split_by_time_shares_no_patient_and_no_day(seed, share):
    rng = np.random.default_rng(seed)
    patients = rng.integers(400, size=600)
    times = pd.Timestamp("2020-01-01") + pd.to_timedelta(rng.integers(500 * 24, size=600), unit="h")
    train, test, day = split_by_time(patients, times, share)
    assert times[train].max() < day <= times[test].min()
    assert not set(patients[train]) & set(patients[test])
    assert len(set(patients[test])) / len(set(patients)) == pytest.approx(share, abs=0.02)
    aside = np.setdiff1d(np.arange(600), np.r_[train, test])
    assert set(patients[aside]) <= set(patients[train])
    assert (times[aside] >= day).all()


def test_the_seed_decides_the_split():
    first, again, other = (split_by_patient(None, np.zeros(100), 0.3, seed)[1].tolist() for seed in (1, 1, 2))
    assert first == again != other


def test_folds_keep_patients_together_and_spread_events():
    patients = np.arange(1000) // 2
    events = patients < 10
    fold = folds_by_patient(patients, events, 5, 0)
    assert (fold[::2] == fold[1::2]).all()
    assert np.bincount(fold[events]).tolist() == [4] * 5


@pytest.mark.parametrize(
    ("patients", "share", "message"),
    [([1, 2, 3], 1.0, "between 0 and 1"), ([1, 1, 1], 0.3, "too few"), ([1, None, 3], 0.3, "no patient id")],
)
def test_bad_input_is_refused(patients, share, message):
    with pytest.raises(InputError, match=message):
        split_by_patient(patients, [0, 0, 0], share, 0)
