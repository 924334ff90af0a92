"""FusedLogistic against known truth: false subgroups, recovery, coverage, log loss, and the paper's leak.

python -m benchmarks.fusion_truth {nulls,planted,leak} [--runs N] [--seed S] [--jobs J]
"""

import argparse
import warnings
import zlib
from dataclasses import replace

import numpy as np
import pandas as pd
from scipy.special import expit, logit
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import adjusted_rand_score

from benchmarks.common import gather, show
from benchmarks.fusion_cases import NULLS, Case, repeated, surveyed
from phenorisk import InputWarning, reproduce_per_patient_fusion
from phenorisk.models.fusion.logistic import fit_logistic
from phenorisk.models.fusion.search import search
from phenorisk.simulate import simulate_subgroups, simulate_units

PLANTED = {
    ("units", "two"): lambda rng: Case(simulate_units([0, 0.8], seed=rng)),
    ("units", "three"): lambda rng: Case(simulate_units([-0.7, 0, 0.7], seed=rng)),
    ("units", "two, close"): lambda rng: Case(simulate_units([0.3, 0.7], seed=rng)),
    ("units", "continuous"): lambda rng: Case(simulate_units(rng.normal(0.4, 0.4, 60), seed=rng)),
    ("units", "two, repeated patients"): lambda rng: repeated(simulate_units([0, 0.8], size=400, seed=rng), rng),
    ("rules", "two"): lambda rng: Case(simulate_subgroups("two", seed=rng)),
    ("rules", "three"): lambda rng: Case(simulate_subgroups("three", seed=rng)),
    ("rules", "smooth"): lambda rng: Case(simulate_subgroups("smooth", seed=rng)),
    ("rules", "none"): lambda rng: Case(simulate_subgroups("none", seed=rng)),
    ("rules", "three, survey weights"): lambda rng: surveyed(simulate_subgroups("three", n_rows=20_000, seed=rng), rng),
}


def generator(seed, key, run):
    return np.random.default_rng([seed, zlib.crc32(repr(key).encode()), run])


def null_run(seed, key, run):
    model = NULLS[key](generator(seed, key, run)).fit()
    found = {"false subgroups": model.n_subgroups_ > 1, "proposed": len(model.proposals_) > 0}
    return [{"mode": key[0], "null": key[1], **found, "test rejects": model.tests_.iloc[0, -1] < 0.05}]


def coverage(case, model):
    """How many intervals there are, and how many hold the slope of the same model fitted to the true risks."""
    proposals = model.proposals_
    if proposals.empty:
        return {"intervals": 0, "covered": 0}
    data = model.check_data(case.data.X, case.data.y, **case.arguments)
    trial = search(data.cohort, model._question(data), np.random.default_rng(model.random_state)).best.trial
    rows = replace(trial.rows, outcomes=expit(case.data.log_odds[trial.positions]))
    slopes = fit_logistic(rows, trial.labels, trial.fit).slopes[: len(proposals), 0]
    truth = np.exp(slopes / data.layout.schema.columns[0].scale * proposals["per"])
    return {"intervals": len(truth), "covered": truth.between(proposals["low"], proposals["high"]).sum()}


def log_loss(data, log_odds):
    """Expected under the true risks, which removes the test outcomes' noise."""
    return np.mean(np.logaddexp(0, log_odds) - expit(data.log_odds) * log_odds)


def planted_run(seed, key, run):
    rng = generator(seed, key, run)
    case = PLANTED[key](rng)
    data, model = case.data, case.fit()
    row = {"mode": key[0], "truth": key[1], "confirmed": model.n_subgroups_ > 1, "flagged": model.looks_continuous_}
    if key[1] not in ("continuous", "smooth"):
        row["right number"] = model.n_subgroups_ == data.groups.max() + 1
    if case.in_units and key[1] != "continuous":
        each = data.take(np.unique(data.X["hospital"], return_index=True)[1])
        row["ARI"] = adjusted_rand_score(each.groups, model.assign(each.X))
        if key[1] in ("two", "three"):
            row["ARI, all rows"] = adjusted_rand_score(each.groups, case.fit(confirm=False).assign(each.X))
    elif not case.in_units:
        new = simulate_subgroups(key[1].partition(",")[0], seed=rng)
        if new.groups.any():
            row["ARI"] = adjusted_rand_score(new.groups, pd.factorize(model.assign(new.X))[0])
        loss = log_loss(new, logit(model.predict_proba(new.X)[:, 1]))
        row["loss over truth"] = loss - log_loss(new, new.log_odds)
        if key[1] == "none":
            plain = LogisticRegression(C=np.inf, solver="newton-cholesky").fit(data.X, data.y)
            row["loss over logistic"] = loss - log_loss(new, plain.decision_function(new.X))
    return [row | coverage(case, model)]


def leak_run(seed, penalty, run):
    """Coin flips. A new patient's risk is averaged over the groups, by their size."""
    rng = generator(seed, penalty, run)
    x, y = rng.uniform(1, 3, 4200), rng.integers(0, 2, 4200)
    with warnings.catch_warnings(action="ignore", category=InputWarning):
        X = pd.DataFrame({"x": x[:200], "z": rng.standard_normal(200)})
        result = reproduce_per_patient_fusion(X, y[:200], exposure="x", penalty=penalty)
    slopes, shared = result.rows["slope_x"].to_numpy(), result.rows["shared_log_odds"].to_numpy()
    new = expit(rng.choice(shared, 4000)[:, None] + np.outer(x[200:], slopes)).mean(axis=1)
    return [
        {
            "penalty": penalty,
            "training accuracy": np.mean((shared + slopes * x[:200] > 0) == y[:200]),
            "held-out accuracy": np.mean((new > 0.5) == y[200:]),
            "agreement": result.agreement,
            "shuffled agreement": result.shuffled_agreement,
        }
    ]


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("study", choices=["nulls", "planted", "leak"])
    parser.add_argument("--runs", type=int)
    parser.add_argument("--seed", type=int, default=2027)
    parser.add_argument("--jobs", type=int, default=1)
    options = parser.parse_args()
    call, keys, runs = {
        "nulls": (null_run, NULLS, 500),
        "planted": (planted_run, PLANTED, 300),
        "leak": (leak_run, ["mcp", "scad"], 5),
    }[options.study]
    runs = options.runs or runs
    table = gather(call, [(options.seed, key, run) for key in keys for run in range(runs)], options.jobs)
    if options.study == "nulls":
        show(f"Counts in {runs} runs", table.groupby(["mode", "null"], sort=False).sum())
    elif options.study == "leak":
        show(f"Means of {runs} runs on coin flips", table.groupby("penalty").mean())
    else:
        counts = ["intervals", "covered"]
        by_case = table.set_index(["mode", "truth"]).astype(float).groupby(["mode", "truth"], sort=False)
        show(f"Means of {runs} runs", by_case.mean().drop(columns=counts), 4)
        for totals in (by_case[counts].sum(), table.groupby("mode")[counts].sum()):
            show("Coverage of 95% intervals", totals.assign(coverage=totals["covered"] / totals["intervals"]))


if __name__ == "__main__":
    main()
