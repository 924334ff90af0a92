"""Row blocks on a Dask cluster. Each function here does the same in this process when there is no cluster."""

import warnings
import weakref
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import AbstractContextManager, closing, nullcontext
from copy import copy
from dataclasses import dataclass
from itertools import count, pairwise, zip_longest
from typing import TYPE_CHECKING, Any, Self, TypeVar

import numpy as np

from phenorisk.errors import WorkerLostError
from phenorisk.numerics.runtime import Mapper, RowBlocks, Rows, Runtime, Step, add_up, runs, threads

if TYPE_CHECKING:
    from distributed import Client

    from phenorisk.numerics.workers import Order, Workers

T = TypeVar("T")
Part = np.ndarray | slice
"""A block's row numbers."""

MAX_ATTEMPTS = 4
_MESSAGE_BYTES, _MESSAGE_BLOCKS = 2**26, 256
_MAX_COPIED_BLOCKS = 64
_ROUND_TRIP = 8
"""About how many blocks a thread gets through while a pass travels to a worker and back."""
_NAMES = count()


@dataclass(frozen=True)
class Cluster:
    """A mapper over this process's threads, through which `hold` and `spread` reach the workers."""

    local: Mapper
    workers: "Workers"

    def __call__(self, *arguments: Any) -> Iterator[Any]:
        return self.local(*arguments)


def connect(address: str | None) -> AbstractContextManager["Client | None"]:
    """A client of the scheduler at that address, for a `with` block; None without an address."""
    if address is None:
        return nullcontext()
    from phenorisk.numerics.workers import open_client

    return open_client(address)


def execute(work: Callable[[Mapper], T], n_jobs: int | None, runtime: Runtime | None) -> T:
    """work(mapper), on `n_jobs` threads and the runtime's cluster. If a worker is lost, the work starts again."""
    with threads(n_jobs) as mapper:
        if runtime is None or runtime.client is None:
            return work(mapper)
        from phenorisk.numerics.workers import Workers

        for attempt in range(1, MAX_ATTEMPTS + 1):
            try:
                with closing(Workers(runtime.client)) as workers:
                    workers.wait_until_ready()
                    return work(Cluster(mapper, workers))
            except WorkerLostError:
                if runtime.client.status != "running":
                    raise WorkerLostError("The connection to the Dask scheduler was lost.") from None
                if attempt < MAX_ATTEMPTS:
                    warnings.warn("A Dask worker was lost, so the work starts again.", RuntimeWarning, stacklevel=3)
    raise WorkerLostError(f"Dask lost a worker {MAX_ATTEMPTS} times. See the workers' logs: they may lack memory.")


def local(mapper: Mapper) -> Mapper:
    """The same threads, without the cluster."""
    return mapper.local if isinstance(mapper, Cluster) else mapper


def hold(
    mapper: Mapper, make: Callable[..., tuple[Any, Any]], tables: tuple, parts: Sequence[Part], groups: Sequence[int]
) -> Rows:
    """Blocks and their states, each from make(group, *each table's rows in that part). A group's parts are adjacent.

    A table is an array, None, or anything whose `take(rows)` gives some of its rows. If it has `load()`, the process
    that makes its blocks calls that first.
    """
    if len(parts) == 1:  # Handing one block to a thread or a worker costs more than it saves.
        mapper = map
    if isinstance(mapper, Cluster):
        return ClusterRows(mapper.workers, make, tables, parts, groups)
    blocks, states = zip(*_make_all(mapper, make, tables, parts, groups), strict=True)
    return RowBlocks(blocks, groups, list(states), mapper)


def map_rows(
    read: Callable[[Any, int], T],
    table: Any,
    parts: Sequence[Part],
    groups: Sequence[int],
    n_jobs: int | None,
    runtime: Runtime | None,
) -> list[T]:
    """read(the table's rows in that part, group) for each part."""

    def work(mapper: Mapper) -> list[T]:
        return hold(mapper, lambda group, rows: (None, read(rows, group)), (table,), parts, groups).get_states()

    return execute(work, n_jobs, runtime) if len(parts) > 1 else execute(work, 1, None)


def prefers_copies(mapper: Mapper, n_tasks: int, n_blocks: int) -> bool:
    """Whether tasks on one table finish sooner side by side, each on a copy, than in turn with the rows shared out."""
    if not isinstance(mapper, Cluster) or n_tasks < 2 or n_blocks > _MAX_COPIED_BLOCKS:
        return False
    n_threads = mapper.workers.n_threads
    return -(-n_tasks // n_threads) * n_blocks <= n_tasks * (n_blocks / n_threads + _ROUND_TRIP)


def hold_each(mapper: Mapper, make: Callable[[Any], Any], items: Iterable[Any]) -> Rows:
    """make(item) as the state of a block of its own. Workers take items in turn."""
    table = np.fromiter(items, object)
    numbers = range(len(table))
    return hold(mapper, lambda _, own: (None, make(own[0])), (table,), [slice(n, n + 1) for n in numbers], numbers)


def spread(
    mapper: Mapper, task: Callable[[Any, Mapper], T], items: Iterable[Any], n_tasks: int, n_blocks: int
) -> Iterator[T]:
    """task(item, mapper) for each item, such as a restart, on a table of `n_blocks` blocks."""
    if prefers_copies(mapper, n_tasks, n_blocks):
        yield from hold_each(mapper, lambda item: task(item, map), items).get_states()
    else:
        yield from (task(item, mapper) for item in items)


class ClusterRows:
    """Each worker has a run of each group's blocks, as whole branches of the tree in which `add_up` adds.

    So a pass is one message to each worker and back, and its totals equal a local pass's, bit for bit.
    """

    def __init__(
        self, workers: "Workers", make: Callable[..., Any], tables: tuple, parts: Sequence[Part], groups: Sequence[int]
    ) -> None:
        self.groups, self._workers, self._branches = groups, workers, _deal(groups, len(workers))
        self._shares = {w: [n for branch in own for n in range(*branch)] for w, own in self._branches.items()}
        self._rename()
        for worker, own in self._branches.items():
            labels = [label for label, branch in enumerate(own) for _ in range(*branch)]
            workers.later[worker].append((_begin, self._name, make, labels))
        workers.exchange(self._deliveries(tables, parts))

    def __len__(self) -> int:
        return len(self.groups)

    def run(self, step: Step, parameters: Sequence[Any], block_keys: np.ndarray | None = None) -> list[Any]:
        def arguments(worker: int) -> tuple:
            own_keys = None if block_keys is None else block_keys[self._shares[worker]]
            return step, [parameters[self.groups[start]] for start, _ in self._branches[worker]], own_keys

        totals: dict[tuple[int, int], Any] = {}
        for own, sums in zip(self._branches.values(), self._call(RowBlocks.run, arguments), strict=True):
            totals.update(zip(own, sums, strict=True))
        return [add_up(totals.get, *span) for span in runs(self.groups)]

    def each(self, read: Callable[[Any, Any], T]) -> list[T]:
        found: dict[int, T] = {}
        for own, values in zip(self._shares.values(), self._call(RowBlocks.each, lambda _: (read,)), strict=True):
            found.update(zip(own, values, strict=True))
        return [found[block] for block in range(len(self))]

    def get_states(self) -> list[Any]:
        return self.each(lambda _, state: state)

    def set_states(self, states: Sequence[Any]) -> None:
        self._call(RowBlocks.set_states, lambda worker: ([states[block] for block in self._shares[worker]],))

    def fork(self) -> Self:
        other = copy(self)
        other._rename()
        _tell(self._workers, self._shares, (_fork, self._name, other._name))
        return other

    def _rename(self) -> None:
        self._name = next(_NAMES)
        weakref.finalize(self, _tell, self._workers, self._shares, (_drop, self._name))

    def _call(self, method: Callable[..., Any], arguments: Callable[[int], tuple]) -> list[Any]:
        return self._workers.exchange([{w: (_call, self._name, method, *arguments(w)) for w in self._shares}])

    def _deliveries(self, tables: tuple, parts: Sequence[Part]) -> Iterator[dict[int, "Order"]]:
        from phenorisk.numerics.workers import pack

        def delivery(blocks: list[int]) -> "Order":
            rows = [np.r_[parts[block]] for block in blocks]
            cuts = [slice(*ends) for ends in pairwise(np.cumsum([0, *map(len, rows)]).tolist())]
            return _extend, self._name, _take(tables, _joined(rows)), cuts, [self.groups[n] for n in blocks]

        fullest = max(range(len(parts)), key=lambda block: len(np.r_[parts[block]]))
        size = min(_MESSAGE_BYTES // len(pack(delivery([fullest]))) + 1, _MESSAGE_BLOCKS)
        batches = ([own[first : first + size] for first in range(0, len(own), size)] for own in self._shares.values())
        for batch in zip_longest(*batches):
            yield {worker: delivery(blocks) for worker, blocks in zip(self._shares, batch, strict=True) if blocks}


def _deal(groups: Sequence[int], n_workers: int) -> dict[int, list[tuple[int, int]]]:
    """Each busy worker's branches. Groups with fewer blocks than there are workers go to them in turn."""
    dealt: dict[int, list[tuple[int, int]]] = {}
    turn = 0
    for start, stop in runs(groups):
        n_shares = min(n_workers, stop - start)
        first, turn = (0, turn) if n_shares == n_workers else (turn, turn + n_shares)
        cuts = [start + (stop - start) * share // n_shares for share in range(n_shares + 1)]
        for worker, (low, high) in enumerate(pairwise(cuts), first):
            dealt.setdefault(worker % n_workers, []).extend(_branches(start, stop, low, high))
    return dealt


def _branches(start: int, stop: int, low: int, high: int) -> list[tuple[int, int]]:
    """The largest branches of the tree over start:stop that lie within low:high."""
    if high <= start or stop <= low:
        return []
    if low <= start and stop <= high:
        return [(start, stop)]
    middle = (start + stop) // 2
    return _branches(start, middle, low, high) + _branches(middle, stop, low, high)


def _joined(parts: list[np.ndarray]) -> Part:
    rows = np.concatenate(parts)
    return slice(rows[0], rows[-1] + 1) if (np.diff(rows) == 1).all() else rows


def _take(tables: tuple, rows: Part) -> tuple:
    return tuple(t if t is None else t[rows] if isinstance(t, np.ndarray) else t.take(rows) for t in tables)


def _make_all(
    mapper: Mapper, make: Callable[..., Any], tables: tuple, parts: Sequence[Part], groups: Sequence[int]
) -> Iterator[tuple[Any, Any]]:
    tables = tuple(table.load() if hasattr(table, "load") else table for table in tables)
    return mapper(lambda group, rows: make(group, *_take(tables, rows)), groups, parts)


def _tell(workers: "Workers", which: Iterable[int], order: "Order") -> None:
    for worker in which:
        workers.later[worker].append(order)


# What follows runs on a worker, which holds {name: RowBlocks} with a group for each of its branches.


def _begin(held: dict, mapper: Mapper, name: int, make: Callable[..., Any], labels: list[int]) -> None:
    held[name], held["make"] = RowBlocks([], labels, []), make


def _extend(held: dict, mapper: Mapper, name: int, *delivery: Any) -> None:
    for block, state in _make_all(mapper, held["make"], *delivery):
        held[name].blocks.append(block)
        held[name].states.append(state)


def _call(held: dict, mapper: Mapper, name: int, method: Callable[..., Any], *arguments: Any) -> Any:
    held[name].mapper = mapper
    return method(held[name], *arguments)


def _fork(held: dict, mapper: Mapper, name: int, new_name: int) -> None:
    held[new_name] = held[name].fork()


def _drop(held: dict, mapper: Mapper, name: int) -> None:
    held.pop(name, None)
