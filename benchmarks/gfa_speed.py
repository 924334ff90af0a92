"""GFA beside mofapy2 at its fastest settings, on four simulated workloads and one thread each.

    python -m benchmarks.gfa_speed [--seed 101] [--cpu-time]

Times run from pandas frames to a fitted model, and leave out imports and loading compiled code. Errors are on the
missing cells, or with complete data on a second draw of the noise.
"""

import argparse
import time

import numpy as np
import pandas as pd
from threadpoolctl import threadpool_limits

from benchmarks.common import show
from benchmarks.gfa_peer import fit_mofa, fitted_values
from phenorisk import GFA
from phenorisk.simulate import simulate_views

SHAPES = {"wide": (500, (1000, 500, 200)), "tall": (20_000, (100, 100, 100))}


def timed(clock, call, *arguments):
    start = clock()
    return call(*arguments), clock() - start


def reconstruction(model, views):
    """Every cell's value according to the factors."""
    scores, loadings, tables = model.transform(views), model.loadings(), {}
    for name, frame in views.items():
        weights = loadings[loadings["view"] == name].pivot(index="factor", columns="column", values="estimate")
        tables[name] = (scores @ weights)[frame.columns] * frame.std(ddof=0) + frame.mean()
    return tables


def compare(shape, missing, seed, clock):
    data = simulate_views(*SHAPES[shape], missing=missing, random_state=seed)
    fits = [timed(clock, GFA(n_jobs=1).fit, data.views) for _ in range(3)]
    ours, (peer, peer_seconds) = fits[0][0], timed(clock, fit_mofa, data.views)
    if missing:
        truth = {name: table.where(data.views[name].isna()) for name, table in data.complete.items()}
    else:
        truth = data.redrawn(seed + 1)

    def error(tables):
        return np.sqrt(np.nanmean(np.hstack([(tables[name] - truth[name]) ** 2 for name in truth])))

    seconds = np.median([taken for _, taken in fits])
    own = error(ours.impute(data.views) if missing else reconstruction(ours, data.views))
    other = error(fitted_values(peer, data.views))
    return {
        "workload": f"{shape}, {missing:.0%} missing",
        "GFA s": seconds,
        "mofapy2 s": peer_seconds,
        "times as fast": peer_seconds / seconds,
        "GFA RMSE": own,
        "mofapy2 RMSE": other,
        "excess %": 100 * (own / other - 1),
    }


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seed", type=int, default=101)
    parser.add_argument("--cpu-time", action="store_true", help="for a busy machine")
    options = parser.parse_args()
    clock = time.process_time if options.cpu_time else time.perf_counter
    with threadpool_limits(1):
        GFA().fit(simulate_views(100, (20, 20, 20), missing=0.1, random_state=0).views)
        rows = [compare(shape, missing, options.seed, clock) for shape in SHAPES for missing in (0, 0.2)]
    show("Fitting", pd.DataFrame(rows).set_index("workload"), 4)
