"""Where and how a fit runs, and the one shape of a pass over patients."""

import os
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cache
from typing import TYPE_CHECKING, Any, Literal, Protocol

import numpy as np
import scipy.linalg  # noqa: F401  Loads the BLAS that kernels call, so that the controller below finds it.
from threadpoolctl import ThreadpoolController

if TYPE_CHECKING:
    from distributed import Client

Step = Callable[[Any, Any, Any, np.uint64], tuple[Any, tuple]]
"""step(block, state, parameters, key) -> (state, summary), where a summary is a named tuple of sums."""

Mapper = Callable[..., Iterator[Any]]
"""Works like the built-in `map`, results in order."""


@dataclass(frozen=True, kw_only=True)
class Runtime:
    """Settings that change how a fit runs, never its answer.

    `client` is a Dask client, whose workers then hold the rows. `device` is where the Gibbs samplers' rows are.
    `checkpoint` is a file in which a long fit keeps its state every `checkpoint_seconds`; the same fit started
    again resumes from it. `progress` is called with (stage, done, total).
    """

    client: "Client | None" = None
    device: Literal["cpu", "cuda"] = "cpu"
    checkpoint: str | os.PathLike[str] | None = None
    checkpoint_seconds: float = 30.0
    progress: Callable[[str, int, int], None] | None = None

    def report(self, stage: str, done: int, total: int) -> None:
        if self.progress:
            self.progress(stage, done, total)


@cache
def _thread_pools() -> ThreadpoolController:
    return ThreadpoolController()


@contextmanager
def threads(n_jobs: int | None) -> Iterator[Mapper]:
    """A `map` over `n_jobs` threads: None or -1 for every core, -2 for all but one.

    BLAS is held to one thread meanwhile. Its own threading would fight ours, and change the order of sums.
    """
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    count = cores if n_jobs is None else n_jobs if n_jobs > 0 else max(1, cores + 1 + n_jobs)
    with _thread_pools().limit(limits=1, user_api="blas"), ThreadPoolExecutor(count) as pool:
        yield map if count == 1 else pool.map


def keys(seed: int, *position: int, count: int) -> np.ndarray:
    """`count` independent keys for one position in a fit, such as (chain, sweep)."""
    return np.random.SeedSequence(seed, spawn_key=position).generate_state(count, np.uint64)


class SamplerRows(Protocol):
    """All that a Gibbs sampler asks of its rows, wherever they are."""

    def __len__(self) -> int:
        """How many blocks there are, and so how many keys a pass takes."""

    def run(self, step: Step, parameters: Sequence[Any], block_keys: np.ndarray) -> list[Any]:
        """Each group's total summary."""

    def get_states(self) -> list[Any]:
        """Each block's state, as a named tuple of arrays in this process's memory."""

    def set_states(self, states: Sequence[Any]) -> None:
        """The inverse of `get_states`."""


@dataclass
class RowBlocks:
    """Blocks of rows, each in one group (a population), and the state that each keeps between passes."""

    blocks: Sequence[Any]
    groups: Sequence[int]
    states: list[Any]
    mapper: Mapper = map

    def __len__(self) -> int:
        return len(self.groups)

    def get_states(self) -> list[Any]:
        return list(self.states)

    def set_states(self, states: Sequence[Any]) -> None:
        self.states = list(states)

    def run(self, step: Step, parameters: Sequence[Any], block_keys: np.ndarray | None = None) -> list[Any]:
        """Map `step` over the blocks with their group's parameters; return each group's total summary.

        Summaries are added in block order, so the answer does not depend on which thread ran which block.
        """
        if block_keys is None:
            block_keys = np.zeros(len(self.blocks), np.uint64)
        results = self.mapper(step, self.blocks, self.states, [parameters[g] for g in self.groups], block_keys)
        totals: list[Any] = [None] * len(parameters)
        for index, (state, summary) in enumerate(results):
            self.states[index], group = state, self.groups[index]
            totals[group] = summary if totals[group] is None else type(summary)(*map(np.add, totals[group], summary))
        return totals
