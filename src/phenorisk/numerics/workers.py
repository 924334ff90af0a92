"""Calls to Dask workers that keep data between them. This is the only module that imports `distributed`.

Each worker gets an actor, whose data Dask never moves or spills, so no row reaches a worker's disk or log. Messages are
numbered, so a step that updates rows in place runs exactly once.
"""

import gc
import hashlib
import pickle
import threading
import time
import traceback
import warnings
from collections.abc import Callable, Iterable, Mapping
from contextlib import suppress
from functools import cache
from itertools import count
from pathlib import Path
from typing import Any

from phenorisk.errors import InputError, WorkerLostError
from phenorisk.numerics.runtime import threads

try:
    import cloudpickle
    from distributed import Actor, Client
except ImportError:
    raise InputError("A Dask cluster needs the dask extra: pip install 'phenorisk[dask]'") from None

CONNECT_SECONDS, WAIT_SECONDS, START_SECONDS = 10, 120, 300
_POLL_SECONDS, _CLEAR_SECONDS = 0.5, 5
_CATCHING = threading.Lock()
"""Workers that share a process cannot catch warnings at the same time."""

Order = tuple[Any, ...]
"""(function, *arguments), which a worker runs as function(what it holds, its threads' map, *arguments)."""

pack: Callable[[Any], bytes] = cloudpickle.dumps


def open_client(address: str) -> Client:
    try:
        return Client(address, timeout=CONNECT_SECONDS, set_as_default=False)
    except (OSError, ValueError) as error:
        raise InputError(
            f"No Dask scheduler answers at {address!r} ({error}). Start one, or check the address: tcp://HOST:PORT."
        ) from error


@cache
def _source_digest() -> str:
    files = sorted(Path(__file__).parents[1].rglob("*.py"))
    return hashlib.sha256(b"".join(file.read_bytes() for file in files)).hexdigest()


def _thread_counts(client: Client) -> dict[str, int]:
    try:
        return client.nthreads(callback_timeout=WAIT_SECONDS)
    except OSError as error:  # a timeout is one too
        raise WorkerLostError from error


def _open_host(n_threads: int, digest: str) -> "Host":
    if digest != _source_digest():
        raise InputError("it has another version")
    return Host(n_threads)


class Host:
    """One worker's side of one fit."""

    def __init__(self, n_threads: int) -> None:
        self._n_threads, self._held, self._n_messages = n_threads, dict[Any, Any](), 0

    def obey(self, message: bytes, number: int) -> bytes:
        """Answers with the last order's result or an error, and any warnings."""
        self._n_messages += 1
        if number != self._n_messages:  # Dask gives a worker that restarts at the same address a new, empty host.
            return pack((None, pack(WorkerLostError()), []))
        result, failure = None, None
        with _CATCHING, warnings.catch_warnings(record=True, action="always") as caught:
            try:
                with threads(self._n_threads) as mapper:
                    for function, *arguments in pickle.loads(message):
                        result = function(self._held, mapper, *arguments)
            except Exception as error:
                error.add_note(f"On a Dask worker:\n{''.join(traceback.format_tb(error.__traceback__))}")
                failure = pack(error)
        return pack((result, failure, [warning.message for warning in caught or ()]))

    def clear(self) -> None:
        self._held.clear()
        gc.collect()  # The frames of an error, or of a call that had to compile, refer to rows.


class Workers:
    """The workers that a client has now, numbered from 0. Dask drops what they hold if the client goes away."""

    def __init__(self, client: Client) -> None:
        if not isinstance(client, Client) or client.asynchronous or client.status != "running":
            raise InputError(f"Runtime's client must be an open distributed.Client, not {client!r}.")
        try:
            client.wait_for_workers(1, WAIT_SECONDS)
        except TimeoutError:
            raise InputError(f"The Dask cluster has had no worker for {WAIT_SECONDS} s. Start one.") from None
        self._client, sizes = client, _thread_counts(client)
        self.n_threads = sum(sizes.values())
        self._leases = {
            address: client.submit(_open_host, size, _source_digest(), actor=True, workers=[address])
            for address, size in sizes.items()
        }
        with client.as_current():
            self._hosts = [Actor(Host, address, lease.key) for address, lease in self._leases.items()]
        self._numbers = [count(1) for _ in sizes]
        self.later: list[list[Order]] = [[] for _ in sizes]
        """Orders that go with each worker's next message."""

    def __len__(self) -> int:
        return len(self.later)

    def wait_until_ready(self) -> None:
        for address, lease in self._leases.items():
            try:
                error = self._patiently(lease.exception, START_SECONDS)
            except TimeoutError:
                raise InputError(
                    f"The Dask worker {address} took no work for {START_SECONDS} s. It may be busy, or paused for lack "
                    "of memory. Free it, or stop it."
                ) from None
            if error:
                raise InputError(
                    f"The Dask worker {address} cannot run this phenorisk ({error}). Install the same there."
                )

    def exchange(self, rounds: Iterable[Mapping[int, Order]]) -> list[Any]:
        """Send each round's orders to their workers, a round at a time. Returns the last round's results."""
        replies: list[Any] = []
        for orders in rounds:
            messages = {worker: self._message(worker, order) for worker, order in orders.items()}
            self._results(replies)
            try:
                replies = [self._hosts[w].obey(message, next(self._numbers[w])) for w, message in messages.items()]
            except RuntimeError as error:
                raise WorkerLostError from error
        return self._results(replies)

    def close(self) -> None:
        """A worker that is lost, or still busy, lets go when its lease ends."""
        alive = zip(self._hosts, self._leases.values(), strict=True)
        with suppress(OSError, RuntimeError):
            for reply in [host.clear() for host, lease in alive if lease.status == "finished"]:
                reply.result(_CLEAR_SECONDS)
        if self._client.status == "running":
            with suppress(OSError):
                leases = list(self._leases.values())
                self._client.sync(self._client.cancel, leases, callback_timeout=_CLEAR_SECONDS)

    def _message(self, worker: int, order: Order) -> bytes:
        earlier, self.later[worker] = self.later[worker], []
        return pack([*earlier, order])

    def _results(self, replies: list[Any]) -> list[Any]:
        results = []
        for reply in replies:
            result, failure, caught = pickle.loads(self._patiently(reply.result))
            for warning in caught:
                warnings.warn(warning, stacklevel=1)
            if failure:
                raise pickle.loads(failure)
            results.append(result)
        return results

    def _patiently(self, wait: Callable[[float], Any], seconds: float = float("inf")) -> Any:
        """Dask would wait for ever for a lost worker to come back. A step itself may take any time."""
        deadline = time.monotonic() + seconds
        while True:
            try:
                return wait(_POLL_SECONDS)
            except TimeoutError:
                if self._has_lost_one():
                    raise WorkerLostError from None
                if time.monotonic() > deadline:
                    raise
            except OSError as error:
                raise WorkerLostError from error

    def _has_lost_one(self) -> bool:
        if self._client.status != "running" or any(lease.status == "lost" for lease in self._leases.values()):
            return True
        return bool(self._leases.keys() - _thread_counts(self._client).keys())
