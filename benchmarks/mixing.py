"""Effective draws of the published model, from the plain sampler and with the extra moves."""

import argparse
import time

import numpy as np
import pandas as pd

from benchmarks import cohorts
from benchmarks.common import show
from phenorisk import Runtime
from phenorisk.models.hifm import inputs, results
from phenorisk.models.hifm.factor_stage import sample_posterior
from phenorisk.models.hifm.fitted import Fitted
from phenorisk.models.hifm.gibbs import Sampler
from phenorisk.models.latent.chains import Schedule
from phenorisk.models.latent.diagnostics import r_hat_and_ess
from phenorisk.numerics.runtime import threads
from phenorisk.simulate.factors import paper_truth

SAMPLERS = {
    "plain": Sampler(share_loadings=False, relaxation=0.0, extra_moves=False),
    "overrelaxed only": Sampler(share_loadings=False, extra_moves=False),
    "every move": Sampler(share_loadings=False),
}


def measure(sampler, n_train, split, schedule, n_test=3000):
    """ESS is of the latent correlations between outcomes and predictors, in both populations."""
    x, y, population, train, test = cohorts.load("diabetes130", n_train, split)
    data = inputs.read_training(x.iloc[train], y.iloc[train], None, population.iloc[train], None, None, joint=True)
    clock = {}
    runtime = Runtime(progress=lambda stage, done, _: clock.update({(stage, done): time.perf_counter()}))
    with threads(1) as mapper:
        cells = data.layout.cells(data.predictors, data.outcomes)
        stage = sample_posterior(cells, data.populations, 25, sampler, schedule, 0, mapper, runtime)
    took = clock["Sampling", schedule.n_warmup + schedule.n_draws] - clock["Sampling", schedule.n_warmup]
    draws = results.invariant_draws(data.layout, stage)["correlation"]
    draws = draws.reshape(*draws.shape[:2], -1)
    ess, ess_of_squares = (r_hat_and_ess(values)[1] for values in (draws, (draws - draws.mean(axis=1)) ** 2))
    row = {"median ESS": np.median(ess), "5th percentile": np.quantile(ess, 0.05)}
    row |= {"of squares": np.median(ess_of_squares), "seconds": took, "ESS/s": np.median(ess) / took}
    if n_test:  # A fine ESS can hide a sampler that predicts nonsense.
        test, model = test[:n_test], Fitted(data.layout, stage, None, (), None)
        cells, codes, _ = inputs.read_new(data.layout, x.iloc[test], None, population.iloc[test])
        risks = np.empty((len(test), y.shape[1]))
        for code in (0, 1):
            risks[codes == code] = model.predict(cells.take(codes == code), code, None)[..., 0]
        row |= cohorts.score(y.iloc[test], risks, population.iloc[test])
    return row


def on_the_papers_simulation(sampler, schedule):
    """The median ESS of each kind of quantity that the verdict checks."""
    rng, populations = np.random.default_rng(0), np.repeat([0, 1], [400, 600])
    table = paper_truth(50, 0, rng).sample(populations, rng)
    data = inputs.read_training(table[:, 1:], table[:, 0], None, populations, None, None, joint=True)
    cells = data.layout.cells(data.predictors, data.outcomes)
    stage = sample_posterior(cells, data.populations, 20, sampler, schedule, 0, map, Runtime())
    return {
        name: np.median(r_hat_and_ess(draws.reshape(*draws.shape[:2], -1))[1])
        for name, draws in results.invariant_draws(data.layout, stage).items()
    }


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--n-train", type=int, default=20_000)
    schedule = Schedule(n_chains=1, n_warmup=500, n_draws=3000)
    rows = {name: measure(sampler, parser.parse_args().n_train, 0, schedule) for name, sampler in SAMPLERS.items()}
    table = pd.DataFrame(rows).T
    show("3,000 sweeps after 500, on one thread", table.assign(gain=table["ESS/s"] / table["ESS/s"]["plain"]), 4)
    rows = {name: on_the_papers_simulation(sampler, schedule) for name, sampler in SAMPLERS.items()}
    show("Median ESS in the paper's continuous simulation", pd.DataFrame(rows).T, 0)
