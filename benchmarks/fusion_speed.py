"""FusedLogistic's speed, in CPU seconds on one thread: python -m benchmarks.fusion_speed

It needs R with partykit (Debian's r-cran-partykit), to time glmtree on the same bins in the same run.
"""

import subprocess
import tempfile
import time
from pathlib import Path

import numpy as np
import pandas as pd
from scipy.special import logit
from threadpoolctl import threadpool_limits

from benchmarks.common import show
from benchmarks.fusion_cases import Case
from benchmarks.fusion_truth import log_loss
from phenorisk.models.fusion import admm
from phenorisk.models.fusion.candidates import Fusion, fusion_path
from phenorisk.models.fusion.inputs import read_new
from phenorisk.models.fusion.summaries import Summaries
from phenorisk.simulate import simulate_subgroups, simulate_units
from tests.twins.fusion import dense_admm

PATTERNS = ["two", "three"] * 5


def cpu(call, repeats=1):
    """The median CPU time of `call`, and its result."""
    times = []
    for _ in range(repeats):
        start = time.process_time()
        result = call()
        times.append(time.process_time() - start)
    return float(np.median(times)), result


def binned(data, model):
    """The table, with the bins that FusedLogistic cuts as b0 to b7."""
    layout = model._model.layout
    codes = layout.bins(read_new(layout, data.X)[0]).codes
    return data.X.assign(y=data.y, **{f"b{j}": column for j, column in enumerate(codes[1:])})


def against_glmtree(folder):
    rows, tests = [], []
    for run, pattern in enumerate(PATTERNS, start=1):
        train, test = (simulate_subgroups(pattern, seed=seed) for seed in (9000 + run, 9100 + run))
        seconds, model = cpu(Case(train).fit, 3)
        for name, data in (("train", train), ("test", test)):
            binned(data, model).to_csv(folder / f"{name}{run}.csv", index=False)
        loss = log_loss(test, logit(model.predict_proba(test.X)[:, 1]))
        rows.append({"groups": pattern, "seconds": seconds, "log loss": loss})
        tests.append(test)
    subprocess.run(["Rscript", Path(__file__).with_name("fusion_glmtree.R"), folder, str(len(rows))], check=True)
    for run, (row, test) in enumerate(zip(rows, tests, strict=True), start=1):
        result = pd.read_csv(folder / f"result{run}.csv")
        row["glmtree seconds"], row["glmtree log loss"] = result["seconds"][0], log_loss(test, result["log_odds"])
    table = pd.DataFrame(rows).groupby("groups", sort=False).mean()
    return table.assign(ratio=table["glmtree seconds"] / table["seconds"])


def whole_fits():
    cases = {
        "60 units": simulate_units(seed=1),
        "200 units": simulate_units(n_units=200, size=500, seed=1),
        "1,000 units": simulate_units(n_units=1000, size=1020, seed=1),
        "rules, small": simulate_subgroups("three", seed=1),
        "rules, medium": simulate_subgroups("three", n_rows=100_000, seed=1),
        "rules, large": simulate_subgroups("three", n_rows=1_000_000, seed=1),
    }
    rows = {}
    for name, data in cases.items():
        seconds, model = cpu(Case(data).fit, 3 if len(data.y) < 500_000 or "units" in name else 1)
        rows[name] = len(data.y), seconds, cpu(lambda: model.predict_proba(data.X))[0]  # noqa: B023
    return pd.DataFrame.from_dict(rows, "index", columns=["rows", "fit", "predict_proba"])


def solvers():
    rng = np.random.default_rng(0)

    def summaries(n):
        return Summaries(rng.normal(np.arange(n) % 2, 0.2)[:, None], rng.uniform(0.5, 2, (n, 1, 1)))

    def structured(units):
        edges = admm.complete_graph(len(units.estimates))
        step = admm.quadratic_step(*units, edges)
        return next(admm.admm_path(step, units.estimates, edges, [0.1], False, tolerance=0, max_iterations=100)).values

    units, many = summaries(400), summaries(100_000)
    fast, values = cpu(lambda: structured(units), 5)
    slow, expected = cpu(lambda: dense_admm(*units, admm.complete_graph(400), 0.1, False, 100))
    print(
        f"\n100 ADMM iterations on 400 units: {fast:.3f} s, and {slow:.2f} s dense ({slow / fast:.0f} times as long)."
    )
    print(f"Their largest difference: {np.abs(values - expected).max():.1e}")
    print(f"The sorted path on 100,000 units: {cpu(lambda: fusion_path(many, Fusion()))[0]:.2f} s")


if __name__ == "__main__":
    with threadpool_limits(1), tempfile.TemporaryDirectory() as scratch:
        show("Rules on 8,000 rows, against glmtree: means of 5 data sets", against_glmtree(Path(scratch)), 4)
        show("Whole fits from a data frame", whole_fits())
        solvers()
