"""HITF's speed: python -m benchmarks.hitf_speed {paper,million} [--cpu]

`paper` compares it with the paper's optimiser and with scikit-learn's KL-NMF, on one thread. `million` uses two.
With --cpu, all of it runs on one thread and is timed in CPU seconds, which suits a busy machine.
"""

import argparse
import time
import warnings

import numpy as np
import pandas as pd
from scipy import sparse
from sklearn.decomposition import NMF
from threadpoolctl import threadpool_limits

from benchmarks.common import in_fresh_process, show
from phenorisk import HITF, Runtime
from phenorisk.models.hitf.em import Solver
from phenorisk.models.hitf.start import random_start
from phenorisk.numerics.runtime import threads
from phenorisk.simulate import Lists, simulate_phenotypes
from tests.twins import hitf as twin

RANK, TWIN_SECONDS = 50, 150


def timed(clock, call):
    start = clock()
    result = call()
    return clock() - start, result


def seconds_a_pass(clock, run, passes):
    """The difference between two lengths of run, so that set-up does not count."""
    return (timed(clock, lambda: run(2 + passes))[0] - timed(clock, lambda: run(2))[0]) / passes


def our_pass(clock, views, passes, n_jobs):
    records = HITF(min_patients=1).check_data(views).records
    with threads(n_jobs) as mapper:
        solver = Solver(mapper=mapper)
        start = random_start(records, RANK, solver, np.random.default_rng(0))
        return seconds_a_pass(clock, lambda n: solver.descend(records, start, n, plain=1), passes)


def warm_up():
    warnings.simplefilter("ignore")
    HITF(n_components=2, n_starts=1).fit_transform(simulate_phenotypes(200, 20, 20, 3).matrices())


def paper(clock):
    warm_up()
    lists = simulate_phenotypes()
    views, frames, times = lists.matrices(), lists.frames(), {}
    times["pass"] = np.median([our_pass(clock, views, 25, 1) for _ in range(5)])
    stacked = sparse.hstack(list(views.values()), format="csr")
    for form, matrix in {"sparse": stacked, "dense": stacked.toarray()}.items():
        for dtype in ("float64", "float32"):

            def nmf(passes, matrix=matrix.astype(dtype)):  # noqa: B008
                NMF(RANK, init="random", beta_loss="kullback-leibler", solver="mu", tol=0, max_iter=passes).fit(matrix)

            times[f"KL-NMF pass, {form} {dtype}"] = np.median([seconds_a_pass(clock, nmf, 15) for _ in range(3)])
    fastest = min(value for name, value in times.items() if name != "pass")
    long = {name: _long(matrix) for name, matrix in views.items()}
    model = HITF(n_components=RANK, scale="tied", min_patients=1, n_jobs=1, random_state=0)
    for form, given in {"wide frames": frames, "long tables": long, "sparse matrices": views}.items():
        times[f"fit, five starts and links, {form}"] = fit = timed(clock, lambda given=given: model.fit(given))[0]
    times["fit, rank chosen"] = timed(clock, lambda: HITF(n_jobs=1, random_state=0).fit(views))[0]
    times["transform"] = timed(clock, lambda: model.transform(views))[0]
    times["attribute"] = timed(clock, lambda: model.attribute(views))[0]
    one = {"diagnoses": ["x1", "x2", "x3"], "medications": ["x1", "x2", "x3"]}
    times["attribute, one patient"] = np.median([timed(clock, lambda: model.attribute(one))[0] for _ in range(20)])
    show("Seconds at 7,652 x 184 x 128, rank 50", pd.Series(times), 4)
    print(f"A pass is {fastest / times['pass']:.1f} times as fast as KL-NMF's fastest form.")
    spent, value, ended = _run_twin(clock, [frame.to_numpy(float) for frame in frames.values()])
    print(f"Our objective: {model.objectives_[-1]:,.0f}; converged: {model.converged_}.")
    print(f"The twin's: {value:,.0f} after {spent:.0f} s; {'converged' if ended else 'stopped while still falling'}.")
    print(f"The fit is {'' if ended else 'over '}{spent / fit:.0f} times as fast.")


def _long(matrix):
    cells = matrix.tocoo()
    return pd.DataFrame({"patient": cells.row, "code": [f"x{column}" for column in cells.col], "count": cells.data})


def _run_twin(clock, views):
    start = clock()
    for value, _ in twin.projected_gradient(*views, twin.random_start(*views, RANK, np.random.default_rng(0))):
        if clock() - start > TWIN_SECONDS:
            return clock() - start, value, False
    return clock() - start, value, True


def million(clock, n_jobs):
    """Ten copies of 100,000 simulated patients, whose events are thinned to leave 36 non-zeros each."""
    warm_up()
    lists = simulate_phenotypes(100_000, 2000, 1000, RANK)
    thinned = Lists(lists.events.sample(frac=0.425, random_state=0), lists.shape).matrices()
    views = {name: sparse.vstack([matrix] * 10, format="csr") for name, matrix in thinned.items()}
    results = {"non-zeros, millions": sum(view.nnz for view in views.values()) / 1e6}
    results["pass"] = our_pass(clock, views, 8, n_jobs)
    stages = {}
    runtime = Runtime(progress=lambda stage, *_: stages.setdefault(stage, []).append(clock()))
    model = HITF(n_components=RANK, n_jobs=n_jobs, random_state=0)
    results["whole fit"] = timed(clock, lambda: model.fit(views, runtime=runtime))[0]
    return results | {f"of which: {stage.lower()}": ticks[-1] - ticks[0] for stage, ticks in stages.items()}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("size", choices=["paper", "million"])
    parser.add_argument("--cpu", action="store_true")
    options = parser.parse_args()
    clock = time.process_time if options.cpu else time.perf_counter
    if options.size == "paper":
        with threadpool_limits(1):
            paper(clock)
    else:
        results, memory = in_fresh_process(million, clock, 1 if options.cpu else 2)
        show("Seconds at 1,000,000 x 3,000, rank 50", pd.Series(results | {"peak memory, MB": memory}), 2)


if __name__ == "__main__":
    main()
