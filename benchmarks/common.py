"""What the benchmarks share."""

import resource
import time
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context

import numpy as np
import pandas as pd
from threadpoolctl import threadpool_limits

PUBLISHED = {"inference": "gibbs", "share_loadings": False, "direct_effects": False, "n_chains": 1}


def seconds(call, repeats=1):
    """The median wall time of `call`."""
    times = []
    for _ in range(repeats):
        start = time.perf_counter()
        call()
        times.append(time.perf_counter() - start)
    return float(np.median(times))


def peak_megabytes():
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024


def _measured(call, *arguments):
    return call(*arguments), peak_megabytes()


def in_fresh_process(call, *arguments):
    """The call's result, and its process's peak memory in MB, imports and data included."""
    with ProcessPoolExecutor(1, get_context("forkserver")) as pool:
        return pool.submit(_measured, call, *arguments).result()


def _on_one_thread(call, arguments):
    with threadpool_limits(1):
        return call(*arguments)


def gather(call, cases, jobs):
    """One table from the rows that `call(*case)` returns for each case."""
    with ProcessPoolExecutor(jobs, get_context("forkserver")) as pool:
        return pd.DataFrame([row for rows in pool.map(_on_one_thread, [call] * len(cases), cases) for row in rows])


def show(title, table, digits=3):
    print(f"\n{title}\n{table.round(digits).to_string()}", flush=True)
