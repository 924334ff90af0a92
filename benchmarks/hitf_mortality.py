"""The paper's mortality protocol on the eICU demo: python -m benchmarks.hitf_mortality [FIGURE]

Codes come from a stay's first 24 hours. Each method is fitted without labels on the training patients, every stay is
projected onto it, and a lasso predicts death in hospital. FIGURE gets the paper's plots.
"""

import sys
import warnings

import numpy as np
import pandas as pd
from matplotlib.figure import Figure
from sklearn.decomposition import NMF
from sklearn.exceptions import ConvergenceWarning
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import roc_auc_score
from sklearn.model_selection import GridSearchCV, PredefinedSplit
from sklearn.preprocessing import StandardScaler

from benchmarks.common import gather, show
from benchmarks.hitf_cp import fit_cp, project_cp
from benchmarks.hitf_tasks import common_items, data, eicu_lists
from phenorisk import HITF, InputWarning
from phenorisk.evaluation.splits import folds_by_patient
from phenorisk.models.hitf.fitting import similarity, sparsity
from phenorisk.plots.style import series_style

DAY, N_FOLDS, LEAST_STAYS = 24 * 60, 5, 5
RANKS, SHARES, MAIN_RANK = (5, 10, 20, 35, 50), (0.25, 0.5), 20


def cohort():
    """Stays with both lists whose patient was still in hospital after 24 hours."""
    diagnoses, drugs = common_items(*eicu_lists(DAY), least=1)
    stays = pd.read_csv(data("eicu_demo", "patient.csv.gz"), index_col="patientunitstayid").loc[drugs.index]
    kept = stays.hospitaldischargestatus.notna() & (stays.hospitaldischargeoffset > DAY)
    died = stays.hospitaldischargestatus.eq("Expired")
    return [table[kept].to_numpy() for table in (diagnoses, drugs, died, stays.uniquepid)]


def representations(views, train, rank):
    """For each method, every stay's scores and the item weights."""
    named = dict(zip(("diagnoses", "medications"), views, strict=True))
    for label, scale in (("HITF", "learned"), ("HITF, tied", "tied")):
        model = HITF(n_components=rank, scale=scale, min_patients=1, n_jobs=1, random_state=0)
        model.fit({name: view[train] for name, view in named.items()})
        yield label, model.transform(named).to_numpy(), np.vstack([model.weights(name) for name in named])
    nmf = NMF(rank, beta_loss="kullback-leibler", solver="mu", random_state=0).fit(np.hstack(views)[train])
    yield "KL-NMF", nmf.transform(np.hstack(views)) * nmf.components_.sum(axis=1), nmf.components_.T + 1e-12
    _, *sides = fit_cp(*(view[train] for view in views), rank)
    yield "CP", project_cp(*views, *sides), np.vstack(sides)


def auroc(scores, died, patients, train, test):
    features = StandardScaler().fit(np.log1p(scores[train])).transform(np.log1p(scores))
    lasso = LogisticRegression(l1_ratio=1, solver="liblinear", intercept_scaling=10, random_state=0)
    folds = PredefinedSplit(folds_by_patient(patients[train], died[train], 5, 0))
    search = GridSearchCV(lasso, {"C": np.logspace(-1.5, 0.5, 5)}, scoring="roc_auc", cv=folds)
    return roc_auc_score(died[test], search.fit(features[train], died[train]).decision_function(features[test]))


def one_split(repeat, fold):
    for category in (InputWarning, ConvergenceWarning):
        warnings.simplefilter("ignore", category)
    *everything, died, patients = cohort()
    test = folds_by_patient(patients, died, N_FOLDS, repeat) == fold
    quarter, rows = folds_by_patient(patients[~test], died[~test], 4, fold), []
    for share in (*SHARES, 1):
        train = np.flatnonzero(~test)[quarter < 4 * share]
        views = [view[:, (view[train] > 0).sum(axis=0) >= LEAST_STAYS] for view in everything]
        spans, split = (slice(views[0].shape[1]), slice(views[0].shape[1], None)), (died, patients, train, test)
        case = {"split": (repeat, fold), "share": share}
        raw = auroc(np.hstack(views), *split)
        for rank in RANKS if share == 1 else [MAIN_RANK]:
            rows.append(case | {"rank": rank, "method": "Raw codes", "AUROC": raw})
            for method, scores, weights in representations(views, train, rank):
                measures = {"Sparsity": sparsity(weights, spans), "Similarity": similarity(weights, spans)}
                rows.append(case | measures | {"rank": rank, "method": method, "AUROC": auroc(scores, *split)})
    return rows


def draw(whole, path):
    figure = Figure(figsize=(10, 3.2), layout="constrained")
    for axes, measure in zip(figure.subplots(1, 3), ("AUROC", "Sparsity", "Similarity"), strict=True):
        for position, (method, rows) in enumerate(whole.groupby("method")):
            axes.plot(rows.groupby("rank")[measure].mean(), label=method, **series_style(position))
        axes.set(xlabel="Phenotypes", ylabel=measure)
    figure.legend(*axes.get_legend_handles_labels(), loc="outside lower center", ncols=5, frameon=False)
    figure.savefig(path, dpi=90)


def main():
    *_, died, patients = cohort()
    print(f"{len(died):,} stays of {len(set(patients)):,} patients, {died.sum()} deaths")
    results = gather(one_split, [(repeat, fold) for repeat in range(2) for fold in range(N_FOLDS)], jobs=1)
    whole = results.query("share == 1")
    for measure in ("AUROC", "Sparsity", "Similarity"):
        show(f"{measure} by rank", whole.pivot_table(measure, "method", "rank"))
    by_share = results[results["rank"] == MAIN_RANK]
    show(f"AUROC at rank {MAIN_RANK}, by share of training patients", by_share.pivot_table("AUROC", "method", "share"))
    show("Standard deviation of AUROC over the splits", whole.pivot_table("AUROC", "method", "rank", "std"))
    if sys.argv[1:]:
        draw(whole, sys.argv[1])


if __name__ == "__main__":
    main()
