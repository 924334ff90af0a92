"""The default model's discrimination and calibration on the three risk tables, beside the best tuned rival."""

import argparse

import numpy as np
import pandas as pd
from scipy.special import expit, logit
from sklearn.linear_model import LogisticRegression

from benchmarks import cohorts
from benchmarks.common import gather, show
from phenorisk import HIFM

SPLITS = {3000: 10, None: 3}


def calibration(truth, risk):
    """Slope and observed over expected, each with its standard error."""
    design = np.column_stack([np.ones(len(risk)), logit(risk)])
    line = LogisticRegression(C=np.inf, fit_intercept=False, solver="newton-cholesky").fit(design, truth).coef_[0]
    fitted = expit(design @ line)
    slope_error = np.sqrt(np.linalg.inv(design.T * fitted * (1 - fitted) @ design)[1, 1])
    ratio_error = np.sqrt((risk * (1 - risk)).sum()) / risk.sum()
    return {"slope": line[1], "slope SE": slope_error, "O/E": truth.sum() / risk.sum(), "O/E SE": ratio_error}


def evaluate(table, n_train, split):
    x, y, population, train, test = cohorts.load(table, n_train, split)
    model = HIFM(random_state=0, n_jobs=1).fit(x.iloc[train], y.iloc[train], population=population.iloc[train])
    ours = model.predict_proba(x.iloc[test], population=population.iloc[test])
    case, y, population = {"table": table, "split": split}, y.iloc[test], population.iloc[test]
    rows = [
        case | {"model": name} | cohorts.score(y, risk, population)
        for name, risk in (cohorts.rival_risks(table, n_train, split) | {"phenorisk": ours}).items()
    ]
    for (outcome, truth), risk in zip(y.items(), ours.T, strict=True):
        known = truth.notna().to_numpy()
        rows.append(case | {"outcome": outcome, "events": truth.sum()} | calibration(truth[known], risk[known]))
    return rows


def against_the_best(scores, measure, sign):
    """The best rival is chosen for each table after the fact, which favours the rivals."""
    rows, gains = {}, []
    for table, part in scores.groupby("table", sort=False):
        wide = part.pivot_table(measure, "split", "model")
        ours = wide.pop("phenorisk")
        best = (sign * wide.mean()).idxmax()
        gains.append(ours - wide[best])
        rows[table] = {"ours": ours.mean(), "rival": best, "its score": wide[best].mean()}
        rows[table] |= {"difference": gains[-1].mean(), "SE": gains[-1].sem()}
    rows["mean"] = {"difference": np.mean(gains), "SE": (sum(gains) / len(gains)).sem()}
    return pd.DataFrame.from_dict(rows, orient="index")


def calibration_verdicts(results):
    """Means over splits. The splits' test rows overlap, so an interval uses one split's standard error."""
    table = results.groupby(["table", "outcome"], sort=False)[["events", "slope", "slope SE", "O/E", "O/E SE"]].mean()
    passes = [(table[name] - 1).abs() <= np.maximum(0.1, 1.96 * table[f"{name} SE"]) for name in ("slope", "O/E")]
    return table.assign(passes=passes[0] & passes[1]).query("events >= 100")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--sizes", nargs="+", choices=["3000", "all"], default=["3000", "all"])
    parser.add_argument("--jobs", type=int, default=2)
    arguments = parser.parse_args()
    for size in arguments.sizes:
        n_train = None if size == "all" else int(size)
        cases = [(table, n_train, split) for table in cohorts.TABLES for split in range(SPLITS[n_train])]
        results = gather(evaluate, cases, arguments.jobs)
        show(f"Target AUROC, {size} training rows", against_the_best(results, "target AUROC", 1), 4)
        show(f"Log loss, {size} training rows", against_the_best(results, "log loss", -1), 5)
        show(f"Calibration, {size} training rows", calibration_verdicts(results), 2)
