"""Small fits of every kind, each as a function of (rows, runtime) that returns what it learned."""

import numpy as np
import pandas as pd
from scipy.special import expit

from phenorisk import GFA, HIFM, HITF
from phenorisk.simulate import simulate_phenotypes

SHORT = {"inference": "gibbs", "n_warmup": 25, "n_draws": 35}


def assert_same(found, expected):
    assert found.keys() == expected.keys()
    for name, values in expected.items():
        np.testing.assert_allclose(found[name], values, rtol=1e-12, err_msg=name)


def ward(n_rows):
    """Every kind of column, gaps, three populations, an interaction, and a binary and a continuous outcome."""
    rng = np.random.default_rng(0)
    signs = rng.standard_normal((n_rows, 1)) + rng.standard_normal((n_rows, 6))
    x = pd.DataFrame(np.c_[signs[:, :3], signs[:, 3:] > 0.8], columns=["age", "urea", "pulse", "dx1", "dx2", "dx3"])
    died = rng.random(n_rows) < expit(-2 + x["dx1"] + x["age"] * x["urea"] / 2)
    y = pd.DataFrame({"died": died, "stay": x["age"] + rng.standard_normal(n_rows)})
    x = x.mask(rng.random(x.shape) < 0.05).assign(ward=rng.choice(["east", "north", "west"], n_rows))
    return x.assign(site=rng.choice(["a", "b", "c"], n_rows, p=[0.8, 0.15, 0.05])), y


def hifm(repeats=False, **settings):
    def fit(n_rows, runtime):
        model = HIFM(population="site", n_components=2, n_jobs=1, random_state=0, **settings)
        model.fit(*ward(n_rows), groups=np.arange(n_rows) // 2 if repeats else None, runtime=runtime)
        return model._model.to_parts()[1]

    return fit


def gfa_model(**settings):
    views = {"labs": ["age", "urea", "pulse"], "codes": ["dx1", "dx2", "dx3"]}
    return GFA(views=views, n_components=2, n_jobs=1, random_state=0, **settings)


def gfa(**settings):
    return lambda n_rows, runtime: gfa_model(**settings).fit(ward(n_rows)[0], runtime=runtime)._model.to_parts()[1]


def lists(n_rows):
    tables = simulate_phenotypes(n_rows, 12, 10, 3).matrices()
    recorded = sum(table.sum(axis=1) for table in tables.values()) > 0
    return {name: table[recorded] for name, table in tables.items()}


def hitf(**settings):
    def fit(n_rows, runtime):
        return HITF(n_jobs=1, random_state=0, **settings).fit(lists(n_rows), runtime=runtime)._model.to_parts()[1]

    return fit


ROWS_SHARED = {
    "HIFM": hifm(),
    "HIFM sampled": hifm(**SHORT, n_chains=1, direct_effects=False),
    "GFA sampled": gfa(**SHORT, n_chains=1),
    "HITF": hitf(n_components=3, n_starts=1),
}
SIDE_BY_SIDE = {
    "HIFM chains": hifm(**SHORT, n_chains=3, repeats=True),
    "GFA chains and restarts": gfa(**SHORT, n_restarts=3),
    "HITF ranks and restarts": hitf(n_starts=3),
}
FITS = ROWS_SHARED | SIDE_BY_SIDE
