"""Check the evaluation against scikit-learn, dcurves and known truth.

python -m benchmarks.evaluation_truth agreement --dcurves PYTHON    an interpreter with dcurves, which needs pandas 2
python -m benchmarks.evaluation_truth coverage [--studies 300]
python -m benchmarks.evaluation_truth weekly [--studies 300]
"""

import argparse
import io
import subprocess

import numpy as np
import pandas as pd
from scipy.special import expit
from sklearn import metrics

from benchmarks.common import show
from phenorisk.evaluation import compare_referral, evaluate
from phenorisk.evaluation.comparison import THRESHOLDS

MONDAY = np.datetime64("2024-01-01")
DCURVES = f"""
import sys, pandas, dcurves
data = pandas.read_csv(sys.stdin, float_precision="round_trip")
print(dcurves.dca(data, "y", ["risk"], thresholds={list(THRESHOLDS)}).to_csv())
"""
REFERENCES = {
    "auroc": metrics.roc_auc_score,
    "auprc": metrics.average_precision_score,
    "brier": metrics.brier_score_loss,
    "log_loss": metrics.log_loss,
}


def agreement(python):
    rng, gaps = np.random.default_rng(0), []
    for n_rows, centre, decimals in [(200, -1, 2), (5000, -2, 2), (5000, -2, 12), (50_000, -5, 3), (50_000, -5, 12)]:
        risk = expit(rng.normal(centre, 1.2, n_rows)).round(decimals).clip(0.001, 0.99)
        y = (rng.random(n_rows) < risk).astype(int)
        ours = evaluate(y, {"risk": risk}, n_resamples=1)
        found = ours.metrics.set_index("metric")["estimate"]
        gaps.append({name: abs(found[name] - reference(y, risk)) for name, reference in REFERENCES.items()})
        data = pd.DataFrame({"y": y, "risk": risk}).to_csv()
        theirs = pd.read_csv(io.StringIO(subprocess.check_output([python, "-c", DCURVES], input=data, text=True)))
        theirs["model"] = theirs["model"].replace({"all": "Treat all", "none": "Treat none"})
        both = ours.net_benefit.merge(theirs, on=["model", "threshold"])
        assert len(both) == 3 * len(THRESHOLDS)
        gaps[-1]["net_benefit"] = (both["estimate"] - both["net_benefit"]).abs().max(skipna=False)
    print("Largest absolute difference", pd.DataFrame(gaps).max(skipna=False).to_string(), sep="\n")


def hospital(rng, n_patients, n_visits):
    """A patient's visits share their luck and most of their risk. Returns the rows' outcome, risk, rule and patient."""
    patient = np.repeat(np.arange(n_patients), n_visits)
    x = rng.normal(size=n_patients)[patient] + 0.3 * rng.normal(size=len(patient))
    risk = expit(1.2 * x - 2)
    return rng.random(n_patients)[patient] < risk, risk, x + rng.normal(size=n_patients)[patient] > 1, patient


def referral_results(found):
    own, gap = found.metrics.query("strategy == 'model'"), found.differences.query("strategy == 'Hand rule'")
    both = pd.concat([own, gap.assign(metric=gap["metric"] + " minus the rule's")]).query("scenario == 'stated'")
    return both.set_index("metric").loc[["sensitivity", "ppv", "sensitivity minus the rule's"]]


def all_results(y, risk, rule, **options):
    found = evaluate(y, risk, thresholds=[0.1], **options)
    curve = found.calibration.set_index(found.calibration["risk"].round(2))
    parts = [
        found.metrics.set_index("metric"),
        found.net_benefit[:1].set_axis(["net benefit at 0.1"]),
        curve.loc[[0.12, 0.4]].rename(index="smooth calibration at {}".format),
        referral_results(compare_referral(y, risk, share=0.1, capacities=[], rule=rule, **options)),
    ]
    return pd.concat(parts)[["estimate", "low", "high"]]


def coverage(n_studies):
    rng = np.random.default_rng(0)
    truth = all_results(*hospital(rng, 1_000_000, 4)[:3], n_resamples=1)["estimate"]
    covered = {"patients resampled": [], "rows resampled": []}
    for study in range(n_studies):
        *data, patient = hospital(rng, 600, 4)
        for results, ids in zip(covered.values(), (patient, None), strict=True):
            found = all_results(*data, patients=ids, seed=study)
            results.append(truth.between(found["low"], found["high"]))
    shares = pd.DataFrame({name: pd.DataFrame(results).mean() for name, results in covered.items()})
    show(f"Coverage of 95% intervals in {n_studies} studies of 600 patients with 4 rows each", shares)


def weekly(n_studies):
    """A clinic sees a tenth of each week's patients, and about 2,000 patients are evaluated: all, or a quarter."""
    rng, rows = np.random.default_rng(0), {}

    def results(n_patients, volume, held_out, n_resamples):
        y, risk, rule, _ = hospital(rng, n_patients, 1)
        times, kept = MONDAY + 7 * (np.arange(n_patients) // volume), rng.random(n_patients) < held_out
        capacity = {"slots_per_week": volume / 10, "times": times[kept], "all_times": times, "capacities": []}
        options = {"rule": rule[kept], "n_resamples": n_resamples, "seed": rng.integers(2**31)}
        return referral_results(compare_referral(y[kept], risk[kept], **capacity, **options))

    for volume in (20, 50, 200):
        truth = results(1_000_000, volume, 1, 1)["estimate"]
        for held_out in (1, 0.25):
            studies = [results(int(2000 / held_out), volume, held_out, 300) for _ in range(n_studies)]
            for name in ("sensitivity", "sensitivity minus the rule's"):
                found = pd.DataFrame([study.loc[name] for study in studies])
                covers = (found["low"] <= truth[name]) & (truth[name] <= found["high"])
                rows[volume, held_out, name] = truth[name], found["estimate"].mean(), covers.mean()
    table = pd.DataFrame(rows, ["truth", "mean estimate", "coverage"]).T
    show(f"{n_studies} studies, by patients a week and share held out", table)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("check", choices=["agreement", "coverage", "weekly"])
    parser.add_argument("--dcurves", default="python")
    parser.add_argument("--studies", type=int, default=300)
    arguments = parser.parse_args()
    if arguments.check == "agreement":
        agreement(arguments.dcurves)
    else:
        {"coverage": coverage, "weekly": weekly}[arguments.check](arguments.studies)
