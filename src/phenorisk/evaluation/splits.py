"""Splits and folds that keep all of a patient's rows together."""

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from phenorisk.errors import InputError


def patient_codes(patients: ArrayLike | None, n_rows: int) -> np.ndarray:
    """Number the patients from 0. Without ids, each row is its own patient."""
    if patients is None:
        return np.arange(n_rows)
    ids = np.asarray(patients, dtype=object)
    if ids.shape != (n_rows,):
        raise InputError(f"The patient ids have shape {ids.shape}, but there are {n_rows} rows. Give one id a row.")
    codes = pd.factorize(ids)[0]
    if (codes < 0).any():
        raise InputError("Some rows have no patient id. Fill in the ids or remove those rows.")
    return codes


def split_by_patient(
    patients: ArrayLike | None, strata: ArrayLike, test_share: float, seed: int | None
) -> tuple[np.ndarray, np.ndarray]:
    """Return the sorted positions of the training rows and of the test rows.

    Each stratum gives `test_share` of its patients to the test side, to within one patient. A patient whose rows lie
    in several strata counts in the rarest of them.
    """
    if not 0 < test_share < 1:
        raise InputError(f"The test share must lie between 0 and 1, not {test_share}.")
    rng = np.random.default_rng(seed)
    place = _place_in_line(patients, strata, rng)
    start = rng.random()
    in_test = np.floor((place + 1) * test_share + start) > np.floor(place * test_share + start)
    if in_test.all() or not in_test.any():
        raise InputError(f"There are too few patients to hold out a share of {test_share} and train on the rest.")
    return np.flatnonzero(~in_test), np.flatnonzero(in_test)


def split_by_time(
    patients: ArrayLike | None, times: ArrayLike, test_share: float
) -> tuple[np.ndarray, np.ndarray, pd.Timestamp]:
    """Return the positions of the rows before a day, those of the patients first seen from that day on, and the day.

    The day is the one that holds out nearest to `test_share` of the patients. A training patient's rows from that day
    on are on neither side: they would show the model the test period, or the test a patient whom the model knows.
    """
    if not 0 < test_share < 1:
        raise InputError(f"The test share must lie between 0 and 1, not {test_share}.")
    days = pd.Series(times).reset_index(drop=True)
    if not pd.api.types.is_datetime64_any_dtype(days) or days.isna().any():
        raise InputError("A split by time needs a date for every row.")
    days, patient = days.dt.normalize(), patient_codes(patients, len(days))
    first = days.groupby(patient).min()
    earlier = first.value_counts(normalize=True).sort_index().cumsum().shift().dropna()
    if earlier.empty:
        raise InputError("Every patient is first seen on the same day, so there is no later period to hold out.")
    day = (1 - earlier - test_share).abs().idxmin()
    return np.flatnonzero(days < day), np.flatnonzero((first >= day).to_numpy()[patient]), day


def folds_by_patient(patients: ArrayLike | None, strata: ArrayLike, n_folds: int, seed: int | None) -> np.ndarray:
    """Return each row's fold, from 0 to `n_folds - 1`, stratified as in `split_by_patient`."""
    return _place_in_line(patients, strata, np.random.default_rng(seed)) % n_folds


def _place_in_line(patients: ArrayLike | None, strata: ArrayLike, rng: np.random.Generator) -> np.ndarray:
    """Line patients up by stratum, then by number of rows, then at random, so that any even pick is balanced."""
    stratum = pd.factorize(pd.Series(strata), use_na_sentinel=False)[0]
    patient = patient_codes(patients, len(stratum))
    rarity = np.bincount(stratum).argsort(kind="stable").argsort()
    n_rows = np.bincount(patient)
    rarest = np.full(len(n_rows), len(rarity))
    np.minimum.at(rarest, patient, rarity[stratum])
    shuffled, kind = rng.random(len(n_rows)).argsort(), rarest * (n_rows.max(initial=0) + 1) + n_rows
    kind = kind.astype(np.min_scalar_type(kind.max(initial=0)))  # Small integers sort in linear time.
    place = np.empty_like(shuffled)
    place[shuffled[kind[shuffled].argsort(kind="stable")]] = np.arange(len(place))
    return place[patient]
