"""The three public risk tables, and the rivals' reference implementation.

PHENORISK_DATA names a folder whose tasks/ holds the tables. PHENORISK_RIVALS names the script that defines the splits
and the three tuned rivals (`load`, `rival_risks`, `RIVALS`); docs/benchmarks.md describes both.
"""

import os
import runpy
import warnings
from functools import cache
from pathlib import Path

import numpy as np
from sklearn.metrics import log_loss, roc_auc_score

TABLES = ("surgery", "nhanes", "diabetes130")


@cache
def reference():
    warnings.simplefilter("ignore")
    return runpy.run_path(os.environ["PHENORISK_RIVALS"])


def load(table, n_train, split):
    """Predictors, outcomes, populations, and the training and test row numbers."""
    return reference()["load"](str(Path(os.environ["PHENORISK_DATA"], "tasks", f"{table}.parquet")), n_train, split)


def score(y, risks, population):
    """Means over the outcomes: AUROC in the target population, and log loss over all the rows given."""
    rows = []
    for truth, risk in zip(y.to_numpy().T, risks.T, strict=True):
        known = ~np.isnan(truth)
        target = known & (population == "target").to_numpy()
        rows.append([roc_auc_score(truth[target], risk[target]), log_loss(truth[known], risk[known])])
    return dict(zip(("target AUROC", "log loss"), np.mean(rows, axis=0), strict=True))


def rival_risks(table, n_train, split):
    """Each rival's held-out risks. They take hours in all, so they are kept in .cache/."""
    risks = {}
    for rival in reference()["RIVALS"]:
        path = Path(".cache/rivals", f"{table}-{n_train or 'all'}-{split}-{rival.__name__}.npy")
        if not path.exists():
            path.parent.mkdir(parents=True, exist_ok=True)
            np.save(path, reference()["rival_risks"](rival, *load(table, n_train, split)))
        risks[rival.__name__] = np.load(path)
    return risks
