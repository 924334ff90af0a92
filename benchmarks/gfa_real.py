"""GFA on two public cohorts: held-out cells beside mofapy2, and one view from the others beside ridge regression.

    python -m benchmarks.gfa_real [--repeats 3] [--first-seed 1]

Each repeat is a five-fold cross-validation. Errors of numbers are in training standard deviations. mofapy2's
predictions are kept in .cache/.
"""

import argparse
import os
import warnings
from pathlib import Path

import numpy as np
import pandas as pd
from sklearn.linear_model import RidgeCV
from sklearn.model_selection import KFold

from benchmarks.common import show
from benchmarks.gfa_peer import fit_mofa, fitted_values
from phenorisk import GFA

FOLDS = 5
TARGETS = {"cll": "drugs", "breast": "protein"}
BINARY = "genetics"


def load(cohort):
    folder = Path(os.environ["PHENORISK_DATA"])
    if cohort == "breast":
        names = ("mrna", "mirna", "protein")
        return {name: pd.read_csv(folder / f"breast_tcga/train_{name}.csv", index_col=0) for name in names}
    drugs, genetics = (pd.read_csv(folder / f"cll/{name}.csv", index_col=0) for name in ("drug_viability", "genetics"))
    # The methylation cluster has three levels, and mofapy2 takes one kind of column in a view.
    return {"drugs": drugs, BINARY: genetics.drop(columns="Methylation_Cluster").astype(float)}


def cell_folds(cohort, seed):
    """For each fold, the views without its cells and the views with them, standardised on the cells that remain."""
    views, rng = load(cohort), np.random.default_rng(seed)
    folds = {name: rng.integers(FOLDS, size=frame.shape) for name, frame in views.items()}
    for fold in range(FOLDS):
        train, test = {}, {}
        for name, frame in views.items():
            kept = frame.mask(folds[name] == fold)
            scaled = frame if name == BINARY else (frame - kept.mean()) / kept.std()
            train[name], test[name] = scaled.mask(folds[name] == fold), scaled.where(folds[name] == fold)
        yield train, test


def cell_errors(predicted, train, test):
    """A column that a model leaves out is predicted by its training mean."""
    squares = {
        name: ((predicted[name].reindex_like(test[name]).fillna(train[name].mean()) - test[name]) ** 2).to_numpy()
        for name in test
    }
    errors = {"Brier score": np.nanmean(squares.pop(BINARY))} if BINARY in squares else {}
    return {"RMSE": np.sqrt(np.nanmean(np.hstack(list(squares.values()))))} | errors


def peer_cells(cohort, seed, fold, train):
    """mofapy2's predictions under each of its settings that gives a fit."""
    for n_factors, binary in [(20, ()), (50, ())] + [(20, (BINARY,))] * (BINARY in train):
        name = f"mofapy2, {n_factors} factors{', Bernoulli' * len(binary)}"
        path = Path(".cache/mofapy2", f"{cohort}-{seed}-{fold}-{n_factors}-{len(binary)}.npz")
        if not path.exists():
            path.parent.mkdir(parents=True, exist_ok=True)
            try:
                np.savez(path, **fitted_values(fit_mofa(train, n_factors, binary), train, binary))
            except RuntimeError:
                continue
        with np.load(path) as saved:
            tables = {view: pd.DataFrame(saved[view], frame.index, frame.columns) for view, frame in train.items()}
        yield name, {view: table.clip(0, 1) if view == BINARY else table for view, table in tables.items()}


def held_out_cells(cohort, seed):
    for fold, (train, test) in enumerate(cell_folds(cohort, seed)):
        methods = {"GFA": GFA(n_jobs=1).fit(train).impute(train)} | dict(peer_cells(cohort, seed, fold, train))
        for method, predicted in methods.items():
            for measure, error in cell_errors(predicted, train, test).items():
                yield f"{cohort}: {measure}", method, (seed, fold), error


def ridge(inputs, target, new):
    """Predictions with one penalty, by leave-one-out error: from standardised inputs, and from inputs as they are."""
    for name, scale in {"ridge, standardised": inputs.std().replace(0, 1), "ridge, as given": 1}.items():
        known, asked = (((frame - inputs.mean()) / scale).fillna(0) for frame in (inputs, new))
        model = RidgeCV(np.logspace(-2, 5, 29)).fit(known, (target - target.mean()) / target.std())
        yield name, model.predict(asked) * target.std().to_numpy() + target.mean().to_numpy()


def cross_view(cohort, seed):
    views, view = load(cohort), TARGETS[cohort]
    for fold, rows in enumerate(KFold(FOLDS, shuffle=True, random_state=seed).split(views[view])):
        train, test = ({name: frame.iloc[part] for name, frame in views.items()} for part in rows)
        model = GFA(n_jobs=1).fit(train)
        target, truth = train.pop(view), test.pop(view)
        inputs, new = (pd.concat(part.values(), axis=1, ignore_index=True) for part in (train, test))
        methods = {"GFA": model.predict(test, view=view), "training mean": target.mean()}
        methods["GFA, factors alone"] = model.impute(test)[view]
        low, high = model.predict_interval(test, view=view, level=0.9)
        yield (
            f"{cohort}: share in 90% intervals",
            "GFA",
            (seed, fold),
            ((low <= truth) & (truth <= high)).mean(axis=None),
        )
        for method, predicted in (methods | dict(ridge(inputs, target, new))).items():
            error = np.sqrt((((truth - predicted) / target.std()) ** 2).to_numpy().mean())
            yield f"{cohort}: RMSE of {view}", method, (seed, fold), error


def paired(rows):
    """Each method's mean error, and GFA's less its own, with the standard error of that difference over folds."""
    errors = pd.DataFrame(rows, columns=["task", "method", "fold", "error"])
    ours = errors[errors["method"] == "GFA"].set_index(["task", "fold"])["error"]
    errors["difference"] = errors.join(ours.rename("ours"), on=["task", "fold"])["ours"] - errors["error"]
    return errors.groupby(["task", "method"]).agg(
        folds=("error", "count"),
        error=("error", "mean"),
        difference=("difference", "mean"),
        standard_error=("difference", "sem"),
    )


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--repeats", type=int, default=3)
    parser.add_argument("--first-seed", type=int, default=1, help="seeds 0 and 100 were used in development")
    options = parser.parse_args()
    warnings.simplefilter("ignore")
    seeds = range(options.first_seed, options.first_seed + options.repeats)
    for title, task in {"Held-out cells": held_out_cells, "One view from the others": cross_view}.items():
        show(title, paired([row for cohort in TARGETS for seed in seeds for row in task(cohort, seed)]), 4)
