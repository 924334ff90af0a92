"""From the published model to the default, then the default less one part at a time. Scores are on target patients."""

import argparse
from contextlib import nullcontext
from dataclasses import replace
from unittest.mock import patch

import numpy as np

from benchmarks import cohorts
from benchmarks.common import PUBLISHED, gather, show
from phenorisk import HIFM
from phenorisk.models.hifm.factor_stage import FactorStage
from phenorisk.models.hifm.layer import fitting, terms
from phenorisk.models.hifm.layer.effects import list_effects
from phenorisk.models.hifm.layer.shrinkage import Kind
from phenorisk.models.latent.cells import MISSING, Cells

SAMPLED = PUBLISHED | {"n_components": 25, "n_warmup": 500, "n_draws": 500}
SETTINGS = {
    "as published": SAMPLED,
    "+ shared loadings": SAMPLED | {"share_loadings": True},
    "+ variational fit": {"direct_effects": False},
    "+ direct effects (the default)": {},
}
APART = "without sharing between outcomes"


def silencing(chosen):
    """Give no weight to the effects for which `chosen(terms, effects)` holds."""

    def listed(layout, *rest):
        effects = list_effects(layout, *rest)
        return replace(effects, scales=np.where(chosen(layout, effects), 0, effects.scales))

    return lambda: patch.object(fitting, "list_effects", listed)


def blind_factors(read=FactorStage.read):
    """The factor stage sees no cell of a row, so scores are zero and gaps get the population's mean."""

    def blind(stage, cells, *rest):
        return read(stage, Cells(np.full_like(cells.flags, MISSING), cells.numbers * np.nan), *rest)

    return patch.object(FactorStage, "read", blind)


REMOVALS = {
    "without factors": blind_factors,
    "without curves": lambda: patch.object(terms, "MAX_CURVES", 0),
    "without gap flags": lambda: patch.object(terms, "MAX_GAP_FLAGS", 0),
    "without totals of codes": silencing(lambda t, e: np.isin(e.columns, np.r_[t.parts["totals"]])),
    "without products": lambda: patch.object(fitting, "PRODUCTS_PER_ROUND", ()),
    "without population deviations": silencing(lambda t, e: e.kinds == Kind.DEVIATION),
}


def evaluate(table, n_train, split):
    x, y, population, train, test = cohorts.load(table, n_train, split)
    target = (population.iloc[test] == "target").to_numpy()
    x, test = x.assign(population=population), test[target]

    def fitted(outcomes, settings=None, change=nullcontext):
        model = HIFM(population="population", random_state=0, n_jobs=1, **(settings or {}))
        with change():
            return model.fit(x.iloc[train], outcomes.iloc[train]).predict_proba(x.iloc[test])

    risks = {name: fitted(y, settings) for name, settings in SETTINGS.items()}
    risks[APART] = np.hstack([fitted(y[[outcome]]) for outcome in y])
    risks |= {name: fitted(y, change=change) for name, change in REMOVALS.items()}
    risks |= {name: risk[target] for name, risk in cohorts.rival_risks(table, n_train, split).items()}
    case = {"rows": str(n_train or "all"), "table": table}
    return [
        case | {"model": name} | cohorts.score(y.iloc[test], risk, population.iloc[test])
        for name, risk in risks.items()
    ]


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--jobs", type=int, default=2)
    sizes = [(3000, split) for split in range(5)] + [(None, 0)]
    results = gather(evaluate, [(t, *size) for size in sizes for t in cohorts.TABLES], parser.parse_args().jobs)
    for measure in ("target AUROC", "log loss"):
        show(measure, results.pivot_table(measure, "model", ["rows", "table"], sort=False), 4)
