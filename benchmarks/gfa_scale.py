"""GFA's peak memory and time on very wide and very tall tables, each in a fresh process on one thread.

    python -m benchmarks.gfa_scale

The peak includes Python, the imports and the float64 input.
"""

import time

import numpy as np
import pandas as pd

from benchmarks.common import in_fresh_process, show
from phenorisk import GFA
from phenorisk.simulate import simulate_views

CASES = [
    (1000, (3000, 1500, 500), 0.2),
    (1000, (30_000, 15_000, 5000), 0.0),
    (1000, (30_000, 15_000, 5000), 0.2),
    (50_000, (100, 100, 100), 0.2),
    (500_000, (100, 100, 100), 0.2),
]


def fit(n_rows, widths, missing):
    data, rng = simulate_views(n_rows, widths, random_state=300), np.random.default_rng(0)
    for name, table in data.views.items():  # The complete tables go one by one, so as not to count in the peak.
        data.views[name] = data.complete[name] = table.mask(rng.random(table.shape, np.float32) < missing)
    del table
    GFA().fit(simulate_views(100, (20, 20, 20), random_state=0).views)
    start = time.process_time()
    model = GFA(n_jobs=1).fit(data.views)
    seconds = time.process_time() - start
    right, extra = data.pattern(model.transform(data.views).to_numpy(), model.activity_.to_numpy() > 0.5)
    return {"CPU s": seconds, "cells right": right, "extra factors": extra}


if __name__ == "__main__":
    rows = []
    for n_rows, widths, missing in CASES:
        result, megabytes = in_fresh_process(fit, n_rows, widths, missing)
        rows.append({"rows": n_rows, "columns": sum(widths), "missing": missing, "peak MiB": megabytes} | result)
    show("Fitting, and scoring every row", pd.DataFrame(rows), 1)
