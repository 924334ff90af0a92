"""How often the default model's 95% intervals hold the truth, and what it makes of pure noise."""

import argparse

import numpy as np
import pandas as pd
from scipy.special import expit

from benchmarks.common import gather, show
from phenorisk import HIFM
from phenorisk.simulate.outcomes import risk_truth

SCENARIOS = {
    "3,000 rows": {},
    "500 rows": {"n_rows": 500, "rates": [0.3, 0.15]},
    "20,000 rows": {"n_rows": 20_000},
    "one outcome": {"rates": [0.1]},
    "linear truth": {"linear": True},
    "rare outcomes": {"rates": [0.02, 0.01, 0.005]},
    "20% of cells missing": {"gaps": 0.2},
    "4 rows a patient": {"visits": 4},
    "rare, missing and repeated": {"n_rows": 6000, "rates": [0.1, 0.02, 0.01], "gaps": 0.2, "visits": 4},
}


def study(seed, n_rows=3000, rates=(0.2, 0.1, 0.05), linear=False, gaps=0.0, visits=1):
    rng = np.random.default_rng(seed)
    truth = risk_truth(list(rates), rng, linear=linear)
    patients = np.arange(n_rows) // visits
    population = (rng.random(n_rows) < 0.2).astype(int)[patients]
    # A patient has the same predictors at four visits in five.
    x, lasting = truth.predictors(n_rows, rng), truth.predictors(n_rows, rng).iloc[patients].to_numpy()
    x = x.mask(np.broadcast_to(rng.random((n_rows, 1)) < 0.8, x.shape), lasting)
    y = truth.outcomes(x, population, rng, patients, 0.8)
    new, new_population = truth.predictors(1000, rng), np.arange(1000) % 2
    seen, new_seen = (table.mask(rng.random(table.shape) < gaps) for table in (x, new))
    model = HIFM(random_state=0, n_jobs=1).fit(seen, y, population=population, groups=patients)

    risks, true_risks = model.predict_risk(new_seen, population=new_population), truth.log_odds(new, new_population)
    low, high = (risks.filter(regex=f"{end}$").to_numpy() for end in ("_low", "_high"))
    table = model.coefficients().set_index(["population", "predictor", "outcome"])
    true = pd.concat(
        {
            str(code): pd.DataFrame(truth.coefficients(seen[population == code], code), x.columns, y.columns).stack()
            for code in (0, 1)
        }
    ).reindex(table.index)
    return {
        "risks": np.mean((low <= expit(true_risks)) & (expit(true_risks) <= high)),
        "coefficients": true.between(table["low"], table["high"]).mean(),
        "converged": model.converged_,
    }


def covered(scenario, seed):
    return [{"scenario": scenario} | study(seed, **SCENARIOS[scenario])]


def on_noise(n_rows, n_predictors, seed):
    rng = np.random.default_rng(seed)
    x = rng.standard_normal((n_rows + 1000, n_predictors))
    x[:, ::2] = x[:, ::2] > 1
    y = rng.random((n_rows, 2)) < 0.1
    ratios = HIFM(random_state=0, n_jobs=1).fit(x[:n_rows], y).predict_proba(x[n_rows:]) / y.mean(axis=0)
    return [{"size": f"{n_rows:,} x {n_predictors}"} | dict(enumerate(np.quantile(ratios, [0.025, 0.5, 0.975])))]


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--truths", type=int, default=40)
    parser.add_argument("--first-seed", type=int, default=0)
    parser.add_argument("--jobs", type=int, default=2)
    arguments = parser.parse_args()
    seeds = range(arguments.first_seed, arguments.first_seed + arguments.truths)
    table = gather(covered, [(scenario, seed) for scenario in SCENARIOS for seed in seeds], arguments.jobs)
    show("Coverage of 95% intervals", table.groupby("scenario", sort=False).agg(["mean", "sem"]))
    cases = [(*size, seed) for size in ((500, 100), (3000, 100)) for seed in seeds[:10]]
    table = gather(on_noise, cases, arguments.jobs).groupby("size").mean()
    show("Pure noise: risk over the base rate", table.set_axis(["2.5%", "median", "97.5%"], axis=1), 2)
