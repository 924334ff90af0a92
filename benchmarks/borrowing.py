"""300 target patients among 10,000: the default model beside a target-only fit and a pooled one."""

import argparse
from dataclasses import replace

import numpy as np
from scipy.special import expit, xlogy
from sklearn.metrics import roc_auc_score

from benchmarks.common import gather, show
from phenorisk import HIFM
from phenorisk.simulate.outcomes import risk_truth

CHANGED_SHARE = {"identical": 0.0, "differ in part": 0.25, "unrelated": 1.0}


def compare(scenario, seed):
    """The target's effects are drawn again for a share of the predictors. The three fits are all `HIFM()`."""
    rng = np.random.default_rng(seed)
    truth = risk_truth([0.2, 0.1, 0.15], rng, linear=True)
    slopes = 0.25 * (rng.standard_normal((2, 30, 1)) + rng.standard_normal((2, 30, 3))) / np.sqrt(2)
    same = rng.permutation(30) >= 30 * CHANGED_SHARE[scenario]
    slopes[1, same] = slopes[0, same]
    truth, population = replace(truth, slopes=slopes), (np.arange(10_000) < 300).astype(int)
    x, new, target = truth.predictors(10_000, rng), truth.predictors(5000, rng), np.ones(5000, int)
    y, new_y = truth.outcomes(x, population, rng), truth.outcomes(new, target, rng)
    model, true = HIFM(random_state=0, n_jobs=1), expit(truth.log_odds(new, target))
    risks = {
        "borrowing": model.fit(x, y, population=population).predict_proba(new, population=target),
        "target only": model.fit(x[:300], y[:300]).predict_proba(new),
        "pooled": model.fit(x, y).predict_proba(new),
        "truth": true,
    }
    return [
        {
            "scenario": scenario,
            "seed": seed,
            "fit": name,
            "AUROC": roc_auc_score(new_y, risk),
            "log loss": -np.mean(xlogy(true, risk) + xlogy(1 - true, 1 - risk)),
        }
        for name, risk in risks.items()
    ]


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seeds", type=int, default=12)
    parser.add_argument("--jobs", type=int, default=2)
    arguments = parser.parse_args()
    cases = [(scenario, seed) for scenario in CHANGED_SHARE for seed in range(arguments.seeds)]
    table = gather(compare, cases, arguments.jobs)
    for measure in ("AUROC", "log loss"):
        wide = table.pivot_table(measure, ["scenario", "seed"], "fit", sort=False)
        show(f"{measure} on new target patients", wide.groupby("scenario", sort=False).mean())
        gaps = wide.sub(wide["borrowing"], axis=0).groupby("scenario", sort=False).sem()
        show("Standard error of the difference from borrowing", gaps, 4)
