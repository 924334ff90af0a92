"""The bootstrap of patients. In an array of draws, the last axis has the sample itself and then each resample."""

import numpy as np

from phenorisk.errors import InputError, require_at_most

INTERVAL = ["estimate", "low", "high"]
MAX_RESAMPLES = 100_000
MAX_WEIGHTS = 10_000_000_000


def draw_weights(n_patients: int, n_resamples: int, seed: int | None) -> np.ndarray:
    """How often each patient is drawn, (draw, patient)."""
    if not 1 <= n_resamples <= MAX_RESAMPLES:
        raise InputError(f"n_resamples must be from 1 to {MAX_RESAMPLES:,}, not {n_resamples}.")
    require_at_most(n_patients * n_resamples, MAX_WEIGHTS, "draws of a patient", "the bootstrap", "Evaluate a sample.")
    rng, weights = np.random.default_rng(seed), np.ones((1 + n_resamples, n_patients), dtype=np.uint8)
    for resample in weights[1:]:
        resample[:] = np.bincount(rng.integers(n_patients, size=n_patients), minlength=n_patients)
    return weights


def ratio(numerator: np.ndarray, denominator: np.ndarray) -> np.ndarray:
    """Divide, with NaN where the denominator is not positive."""
    return numerator / np.where(denominator > 0, denominator, np.nan)


def interval(draws: np.ndarray) -> np.ndarray:
    """The estimate and its 95% percentile interval on a new first axis: NaN if most resamples give no value."""
    ordered = np.sort(draws[..., 1:])  # NaN goes last
    n_usable = (~np.isnan(ordered)).sum(-1, keepdims=True)
    place = np.maximum(n_usable - 1, 0) * np.array([0.025, 0.975])
    below, above = (np.take_along_axis(ordered, side(place).astype(int), -1) for side in (np.floor, np.ceil))
    ends = np.where(2 * n_usable >= ordered.shape[-1], below + place % 1 * (above - below), np.nan)
    return np.stack([draws[..., 0], ends[..., 0], ends[..., 1]])


def winner(low: np.ndarray, high: np.ndarray) -> np.ndarray:
    """From the interval of the model's gain over a rival, in either order."""
    least, most = np.minimum(low, high), np.maximum(low, high)
    return np.select([least > 1e-9, most < -1e-9], ["model", "rival"], "neither")
