"""CPU seconds to evaluate three models on five outcomes, in two populations and two named groups, with referral.

python -m benchmarks.evaluation_speed [--rows 20000 200000]
"""

import argparse
import time

import numpy as np
import pandas as pd
from scipy.special import expit

from benchmarks.common import show
from phenorisk.evaluation import compare_referral, evaluate


def measure(n_rows):
    rng = np.random.default_rng(0)
    age = rng.normal(60, 15, n_rows).round()
    log_odds = rng.normal([-1.5, -2, -3, -3.5, -5], 1, (n_rows, 5)) + (age[:, None] - 60) / 30
    outcomes = (rng.random(log_odds.shape) < expit(log_odds)).astype(float)
    risks = {f"noise {noise}": expit(rng.normal(log_odds, noise)) for noise in (0.2, 0.4, 0.6)}
    groups = {"sex": rng.integers(2, size=n_rows), "ethnicity": rng.choice(5, n_rows, p=[0.6, 0.2, 0.1, 0.07, 0.03])}
    shared = {"groups": groups, "patients": rng.integers(2 * n_rows, size=n_rows), "seed": 0}
    times = np.datetime64("2020-01-06") + rng.integers(730, size=n_rows)
    referral = shared | {"rule": age >= 70, "age": age}
    calls = {
        "evaluate": lambda: evaluate(outcomes, risks, populations=age >= 75, **shared),
        "referral, share": lambda: compare_referral(outcomes, risks, share=0.1, **referral),
        "referral, weekly": lambda: compare_referral(
            outcomes, risks, slots_per_week=n_rows / 1000, times=times, **referral
        ),
    }
    seconds = {}
    for name, call in calls.items():
        start = time.process_time()
        call()
        seconds[name] = time.process_time() - start
    return seconds


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=int, nargs="+", default=[20_000, 200_000])
    sizes = parser.parse_args().rows
    measure(100)  # loads the compiled kernels
    show("CPU seconds, by rows", pd.DataFrame([measure(size) for size in sizes], sizes), 2)
