"""How fast the default model fits and scores, beside the tuned rivals, and at 100,000 x 2,000 x 12."""

import argparse

import numpy as np
import pandas as pd
from scipy import sparse
from scipy.special import expit, ndtri
from sklearn.metrics import roc_auc_score
from threadpoolctl import threadpool_limits

from benchmarks import cohorts
from benchmarks.common import in_fresh_process, seconds, show
from phenorisk import HIFM


def time_table(table, rivals):
    x, y, population, train, test = data = cohorts.load(table, None, 0)
    x = x.assign(population=population)
    model = HIFM(population="population", random_state=0, n_jobs=1).fit(x.iloc[:1000], y.iloc[:1000])
    new, one = x.iloc[test], x.iloc[test[:1]]
    row = {"fit, s": seconds(lambda: model.fit(x.iloc[train], y.iloc[train]))}
    for n_jobs in (1, 2):
        model.set_params(n_jobs=n_jobs)
        row[f"patients/s, {n_jobs} thread(s)"] = len(new) / seconds(lambda: model.predict_risk(new), 3)
    row["one patient, ms"] = 1e3 * seconds(lambda: model.predict_risk(one), 21)
    row["reasons, patients/s"] = len(new) / seconds(lambda: model.explain(new))
    for rival in cohorts.reference()["RIVALS"] if rivals else ():
        row[f"{rival.__name__}, s"] = seconds(lambda r=rival: cohorts.reference()["rival_risks"](r, *data))
    return row


def sparse_codes(n_rows, n_codes=2000, n_outcomes=12):
    """About 25 codes a patient from 20 phenotypes, and outcomes of 1 to 15% that depend on a tenth of the codes."""
    rng = np.random.default_rng(0)
    loadings = (rng.random((20, n_codes)) < 0.05) * rng.uniform(0.3, 1, (20, n_codes))
    cuts = ndtri(0.3 / np.arange(1, n_codes + 1) ** 0.5 * 0.9) * np.sqrt(1 + (loadings**2).sum(axis=0))
    parts = []
    for _ in range(n_rows // 1000):
        z = rng.standard_normal((1000, 20)) @ loadings + rng.standard_normal((1000, n_codes))
        parts.append(sparse.csr_array(z + cuts > 0, dtype=np.int8))
    codes = sparse.vstack(parts).tocsr()
    effects = (rng.random((n_codes, 1)) < 0.1) * rng.normal(
        rng.normal(0.2, 0.4, (n_codes, 1)), 0.3, (n_codes, n_outcomes)
    )
    linear = codes @ effects
    risks = expit(linear - linear.mean(axis=0) + np.linspace(-5, -2, n_outcomes))
    return codes, rng.random(risks.shape) < risks, rng.random(n_rows) < 0.1, risks


def large_fit(n_rows):
    codes, y, population, risks = sparse_codes(n_rows + 10_000)
    model, fitted, new = HIFM(random_state=0), np.s_[:n_rows], np.s_[n_rows:]
    took = seconds(lambda: model.fit(codes[fitted], y[fitted], population=population[fitted]))
    ours = roc_auc_score(y[new], model.predict_proba(codes[new], population=population[new]))
    best = roc_auc_score(y[new], risks[new])
    found = f"{model.n_active_factors_.max()} factors of 20"
    return f"{took:.0f} s; held-out AUROC {ours:.3f} (the truth's is {best:.3f}); {found}. {model.verdict_}"


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rivals", nargs="*", default=["diabetes130"], help="tables on which to time the rivals")
    parser.add_argument("--large", nargs="*", type=int, default=[10_000, 100_000], help="rows of sparse codes")
    arguments = parser.parse_args()
    with threadpool_limits(1):
        rows = {table: time_table(table, table in arguments.rivals) for table in cohorts.TABLES}
    show("All training rows of split 0; fits on one thread", pd.DataFrame(rows), 1)
    for n_rows in arguments.large:
        print("{:,} x 2,000 x 12: {} Peak {:.0f} MB".format(n_rows, *in_fresh_process(large_fit, n_rows)), flush=True)
