"""Two one-thread Dask workers against one, on the paper's 184 columns: python -m benchmarks.cluster_speed

The client and the scheduler run here too, so on two cores they compete with the two workers.
"""

import argparse
import time
from collections import defaultdict

import numpy as np
import pandas as pd
from distributed import Client, LocalCluster

from benchmarks.common import seconds, show
from benchmarks.sampler_speed import K, records
from phenorisk import HIFM, Runtime
from phenorisk.models.hifm import sampling
from phenorisk.models.hifm.gibbs import Sampler
from phenorisk.models.hifm.variational import fit_variational
from phenorisk.models.latent.chains import sampler_rows
from phenorisk.numerics.cluster import execute
from phenorisk.numerics.runtime import keys

LOOPBACK = {"host": "127.0.0.1", "dashboard_address": None, "scheduler_kwargs": {"dashboard_address": "127.0.0.1:0"}}


def sweep_seconds(cells, populations, guess, runtime):
    """The median of five whole Gibbs sweeps, parameters included."""

    def work(mapper):
        start, state = sampling.start_chain(guess, K, cells.n_flags, np.random.default_rng(0))
        rows, indices = sampler_rows(cells, populations, start, mapper, runtime), iter([0, *range(100, 105)])

        def sweep():
            index = next(indices)
            sampling.sweep(Sampler(share_loadings=False), rows, state, keys(0, index, count=len(rows) + 1), index)

        sweep()
        return seconds(sweep, 5)

    return execute(work, 1, runtime)


def measure(n_workers, cells, populations, guess):
    x = pd.concat([pd.DataFrame(cells.flags[:, :-1]).add_prefix("code"), pd.DataFrame(cells.numbers)], axis=1)
    y, model, clock = cells.flags[:, -1], HIFM(n_jobs=1, random_state=0), defaultdict(list)
    with (
        LocalCluster(n_workers=n_workers, threads_per_worker=1, memory_limit=None, **LOOPBACK) as cluster,
        Client(cluster) as client,
    ):
        runtime = Runtime(client=client, progress=lambda stage, *_: clock[stage].append(time.perf_counter()))
        model.fit(x[:5000], y[:5000], population=populations[:5000], runtime=runtime)  # Workers load the kernels.
        clock.clear()
        fit = seconds(lambda: model.fit(x, y, population=populations, runtime=runtime))
        row = {
            "Gibbs sweep": sweep_seconds(cells, populations, guess, runtime),
            "variational pass": np.median(np.diff(clock["Refining factors"] or clock["Finding factors"])),
            "default fit, from a data frame": fit,
        }
    return row, model.coefficients()["estimate"]


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=int, default=1_000_000)
    cells, populations = records(parser.parse_args().rows)
    guess = fit_variational(cells.take(np.s_[:5000]), populations[:5000], K, False, 0, map, Runtime())
    (one, first), (two, second) = (measure(n_workers, cells, populations, guess) for n_workers in (1, 2))
    table = pd.DataFrame({"one worker": one, "two workers": two})
    show(f"HIFM on {len(populations):,} x 184, in seconds", table.assign(ratio=table.iloc[:, 0] / table.iloc[:, 1]))
    print(f"The largest difference between the two fits' coefficients: {(first - second).abs().max():.1e}")
