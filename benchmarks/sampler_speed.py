"""The Gibbs sampler's speed and memory, beside a plain twin, the matrix products alone, and R's Hmsc."""

import argparse
import itertools
import subprocess
import sys
import tempfile
import timeit
from pathlib import Path

import numpy as np
import pandas as pd
from scipy.special import ndtri
from threadpoolctl import threadpool_limits

from benchmarks.common import PUBLISHED, in_fresh_process, seconds
from phenorisk import HIFM, Runtime
from phenorisk.models.hifm import sampling
from phenorisk.models.hifm.gibbs import Sampler
from phenorisk.models.hifm.variational import fit_variational
from phenorisk.models.latent.cells import Cells
from phenorisk.models.latent.chains import sampler_rows
from phenorisk.numerics.runtime import keys, threads
from phenorisk.simulate.factors import paper_truth
from tests.twins.gibbs import PlainGibbs

K, FLAGS, NUMBERS = 25, 179, 5

HMSC = """
suppressMessages(library(Hmsc))
y <- as.matrix(read.csv(commandArgs(TRUE)[1], header = FALSE))
design <- data.frame(row = factor(seq_len(nrow(y))))
level <- setPriors(HmscRandomLevel(units = design$row), nfMin = 25, nfMax = 25)
model <- Hmsc(Y = y, XData = data.frame(x = rep(1, nrow(y))), XFormula = ~1, studyDesign = design,
              ranLevels = list(row = level), distr = c(rep("probit", 179), rep("normal", 5)))
run <- function(n) system.time(capture.output(
  sampleMcmc(model, samples = 1, thin = n, verbose = 0, updater = list(GammaEta = FALSE))))[["elapsed"]]
invisible(run(1))
cat((run(35) - run(5)) / 30)
"""


def records(n_rows, prevalences=(0.003, 0.3)):
    """A table of the paper's shape: codes whose prevalence is log-uniform over the given range, and a few numbers."""
    rng = np.random.default_rng(1)
    loadings = rng.standard_t(5, (FLAGS + NUMBERS, 12)) * 0.17
    cuts = ndtri(np.geomspace(*prevalences, FLAGS)) * np.sqrt(1 + (loadings[:FLAGS] ** 2).sum(axis=1))
    flags, numbers = np.empty((n_rows, FLAGS), np.int8), np.empty((n_rows, NUMBERS))
    for rows in np.array_split(np.arange(n_rows), 20):
        z = rng.standard_normal((len(rows), 12)) @ loadings.T + rng.standard_normal((len(rows), len(loadings)))
        flags[rows], numbers[rows] = z[:, :FLAGS] + cuts > 0, z[:, FLAGS:]
    return Cells(flags, numbers), (rng.random(n_rows) < 0.25).astype(int)


def warm_sweep(cells, populations, mapper, device="cpu"):
    """A call that runs one more sweep, with every move on."""
    guess = fit_variational(cells.take(np.s_[:5000]), populations[:5000], K, False, 0, mapper, Runtime())
    start, state = sampling.start_chain(guess, K, cells.flags.shape[1], np.random.default_rng(0))
    rows = sampler_rows(cells, populations, start, mapper, Runtime(device=device))
    indices = itertools.count()

    def sweep():
        index = next(indices)
        sampling.sweep(Sampler(share_loadings=False), rows, state, keys(0, index, count=len(rows) + 1), index)

    seconds(sweep, 40)
    return sweep


def products_alone(n_rows):
    """The three large products of a sweep, in float32, at their best block size and without leaving the cache."""

    def timed(block):
        scores, z = np.ones((K + 1, block), np.float32), np.ones((FLAGS + NUMBERS, block), np.float32)
        loadings = np.ones((FLAGS + NUMBERS, K + 1), np.float32)
        each = np.median(timeit.repeat(lambda: (loadings @ scores, loadings.T @ z, scores @ z.T), number=50, repeat=9))
        return each / 50 * n_rows / block

    return min(map(timed, (128, 256, 512, 1024)))


def compare_sweeps(prevalences):
    cells, populations = records(60_000, prevalences)
    twin = PlainGibbs(*cells, populations, K, np.random.default_rng(0))
    seconds(twin.sweep, 10)
    with threads(1) as one, threads(2) as two:
        calls = warm_sweep(cells, populations, one), warm_sweep(cells, populations, two)
        rounds = [(seconds(twin.sweep), *(seconds(call, 9) for call in calls)) for _ in range(7)]
        plain, single, double, floor = *np.median(rounds, axis=0), products_alone(60_000)
    print(
        f"60,000 x 184, {cells.flags.mean():.0%} ones: twin {plain * 1e3:.0f} ms; one thread {single * 1e3:.1f} ms "
        f"({plain / single:.1f}x); two {double * 1e3:.1f} ms ({single / double:.2f}x one); "
        f"products alone {floor * 1e3:.1f} ms (we take {single / floor:.1f}x that)"
    )


def compare_hmsc(rscript):
    cells, _ = records(5000)
    with threads(1) as one, tempfile.TemporaryDirectory() as folder:
        ours = seconds(warm_sweep(cells, np.zeros(5000, int), one), 50)
        np.savetxt(Path(folder, "y.csv"), np.hstack(cells), "%g", ",")
        Path(folder, "hmsc.R").write_text(HMSC)
        command = ["env", "OPENBLAS_NUM_THREADS=1", "OMP_NUM_THREADS=1", rscript, "hmsc.R", "y.csv"]
        theirs = float(subprocess.check_output(command, cwd=folder, stderr=subprocess.DEVNULL).split()[-1])
    print(f"5,000 x 184: Hmsc {theirs * 1e3:.0f} ms; ours {ours * 1e3:.1f} ms ({theirs / ours:.0f}x)")


def papers_job(device="cpu", seed=0):
    cells, populations = records(60_000)
    table = pd.concat(
        [pd.DataFrame(cells.flags).add_prefix("flag"), pd.DataFrame(cells.numbers).add_prefix("x")], axis=1
    )
    outcomes = table.columns[100:105]
    model = HIFM(**PUBLISHED, n_components=K, n_warmup=1500, n_draws=1500, random_state=seed)
    x, y = table.drop(columns=outcomes), table[outcomes]
    return seconds(lambda: model.fit(x, y, population=populations, runtime=Runtime(device=device)).summary()), model


def papers_seconds():
    return papers_job()[0]


def small_fit():
    rng, populations = np.random.default_rng(0), np.repeat([0, 1], [400, 600])
    table = paper_truth(50, 25, rng).sample(populations, rng)
    model = HIFM(**PUBLISHED, n_warmup=1000, n_draws=1000, random_state=0)
    took = seconds(lambda: model.fit(table[:, 1:], table[:, 0], population=populations), 3)
    print(f"2,000 sweeps at 1,000 x 50, the whole fit: {took:.1f} s")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rscript", help="an Rscript that has Hmsc, such as conda-forge's r-hmsc")
    parser.add_argument("--quick", action="store_true", help="skip the paper's 3,000 sweeps")
    arguments = parser.parse_args()
    with threadpool_limits(1):
        compare_sweeps((0.003, 0.3))
        compare_sweeps((0.3, 0.7))
        if arguments.rscript:
            compare_hmsc(arguments.rscript)
    small_fit()
    command = [sys.executable, "-m", "phenorisk", "--help"]
    print(f"phenorisk --help: {seconds(lambda: subprocess.check_output(command), 9):.2f} s")
    if not arguments.quick:
        print("The paper's 3,000 sweeps on all cores: {:.0f} s, {:.0f} MB".format(*in_fresh_process(papers_seconds)))
