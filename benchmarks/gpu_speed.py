"""The Gibbs sampler on a GPU, beside every core of the same machine: one large sweep, and the paper's whole job."""

import os

import numpy as np
from arviz_stats.base import array_stats

from benchmarks.common import in_fresh_process, seconds
from benchmarks.sampler_speed import papers_job, records, warm_sweep
from phenorisk.numerics.runtime import threads


def large_sweep():
    cells, populations = records(3_000_000)
    with threads(None) as mapper:
        here, there = (seconds(warm_sweep(cells, populations, mapper, device), 25) for device in ("cpu", "cuda"))
    print(f"A sweep at 3,000,000 x 184: CPU {here * 1e3:.0f} ms; GPU {there * 1e3:.1f} ms ({here / there:.1f}x)")


def _job(device, seed):
    took, model = papers_job(device, seed)
    draws = model.posterior_draws()["correlation"]
    draws = np.moveaxis(draws.reshape(*draws.shape[:2], -1), 2, 0)
    return took, draws.mean(axis=(1, 2)), array_stats.mcse(draws)


def whole_job():
    """Each in a new process. Two CPU seeds show how far apart Monte Carlo error alone puts two fits."""
    reference = None
    for device, seed in (("cpu", 0), ("cpu", 1), ("cuda", 0), ("cuda", 1)):
        (took, mean, error), _ = in_fresh_process(_job, device, seed)
        print(f"The paper's 3,000 sweeps, {device}, seed {seed}: {took:.1f} s", flush=True)
        if reference is None:
            reference = mean, error
            continue
        gap = np.abs(mean - reference[0])
        within = (gap < 2 * np.hypot(error, reference[1])).mean()
        print(
            f"  {len(gap):,} correlations against the first fit: mean gap {gap.mean():.5f}, largest {gap.max():.4f}; "
            f"{within:.1%} within two Monte Carlo errors"
        )


if __name__ == "__main__":
    print(f"{os.cpu_count()} cores")
    large_sweep()
    whole_job()
