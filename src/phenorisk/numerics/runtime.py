"""Where and how a fit runs, and the one shape of a pass over patients."""

import os
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import cache
from itertools import accumulate, groupby, pairwise
from typing import TYPE_CHECKING, Any, Literal, Protocol, Self

import numpy as np
import scipy.linalg  # noqa: F401  Loads the BLAS that kernels call, so that the controller below finds it.
from threadpoolctl import ThreadpoolController

from phenorisk.errors import InputError
from phenorisk.numerics.gpu import require_gpu

if TYPE_CHECKING:
    from distributed import Client

Step = Callable[[Any, Any, Any, np.uint64], tuple[Any, tuple]]
"""step(block, state, parameters, key) -> (state, summary), where a summary is a tuple of sums, named or not."""

Mapper = Callable[..., Iterator[Any]]
"""Works like the built-in `map`, results in order."""


@dataclass(frozen=True, kw_only=True)
class Runtime:
    """Settings that change how a fit runs, never its answer, but that a GPU draws other random numbers.

    `client` is a Dask client, whose workers then hold the rows. `device` is where the Gibbs samplers' rows are.
    `checkpoint` is a file in which a long fit keeps its state every `checkpoint_seconds`; the same fit started
    again resumes from it. `progress` is called with (stage, done, total).
    """

    client: "Client | None" = None
    device: Literal["cpu", "cuda"] = "cpu"
    checkpoint: str | os.PathLike[str] | None = None
    checkpoint_seconds: float = 30.0
    progress: Callable[[str, int, int], None] | None = None

    def __post_init__(self) -> None:
        if self.device not in ("cpu", "cuda"):
            raise InputError(f'The device must be "cpu" or "cuda", not {self.device!r}.')
        if self.device == "cuda":
            if self.client is not None:
                raise InputError("Choose a Dask cluster or a GPU, not both.")
            require_gpu()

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


class Rows(SamplerRows, Protocol):
    """Blocks of rows in this process (`RowBlocks`) or on a cluster. `cluster.hold` makes either."""

    groups: Sequence[int]

    def run(self, step: Step, parameters: Sequence[Any], block_keys: np.ndarray | None = None) -> list[Any]: ...

    def each(self, read: Callable[[Any, Any], Any]) -> list[Any]:
        """read(block, state) for each block."""

    def fork(self) -> Self:
        """The same blocks and states. A step that returns a new state changes only the fork that ran it."""


@dataclass
class RowBlocks:
    """Blocks of rows, each in one group (a population), and the state that each keeps between passes."""

    blocks: Sequence[Any]
    groups: Sequence[int]
    """From 0 upwards."""
    states: list[Any]
    mapper: Mapper = map

    def __len__(self) -> int:
        return len(self.groups)

    def run(self, step: Step, parameters: Sequence[Any], block_keys: np.ndarray | None = None) -> list[Any]:
        """Map `step` over the blocks with their group's parameters; return each group's total summary."""
        if block_keys is None:
            block_keys = np.zeros(len(self), np.uint64)
        results = self.mapper(step, self.blocks, self.states, [parameters[g] for g in self.groups], block_keys)

        def single(span: tuple[int, int]) -> Any:
            if span[1] - span[0] > 1:
                return None
            self.states[span[0]], summary = next(results)
            return summary

        return [add_up(single, *span) for span in runs(self.groups)]

    def each(self, read: Callable[[Any, Any], Any]) -> list[Any]:
        return list(self.mapper(read, self.blocks, self.states))

    def get_states(self) -> list[Any]:
        return list(self.states)

    def set_states(self, states: Sequence[Any]) -> None:
        self.states = list(states)

    def fork(self) -> Self:
        return replace(self, states=list(self.states))


def slices(n_rows: int, size: int) -> list[slice]:
    """Blocks of consecutive rows."""
    return [slice(start, min(start + size, n_rows)) for start in range(0, n_rows, size)]


def runs(groups: Sequence[int]) -> list[tuple[int, int]]:
    """Where each group's blocks start and stop."""
    return list(pairwise(accumulate((len(list(members)) for _, members in groupby(groups)), initial=0)))


def add_up(known: Callable[[tuple[int, int]], Any], start: int, stop: int) -> Any:
    """The total summary of blocks start:stop, by halves, down to the spans whose total is `known`.

    The order of the sums depends on the blocks alone, and so the answer does not depend on who ran which.
    """
    if (total := known((start, stop))) is not None:
        return total
    middle = (start + stop) // 2
    left, right = add_up(known, start, middle), add_up(known, middle, stop)
    sums = map(np.add, left, right)
    return left._make(sums) if hasattr(left, "_make") else tuple(sums)
