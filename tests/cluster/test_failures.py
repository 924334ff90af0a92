"""Lost workers, errors and bad settings; and what the workers keep afterwards."""

import os
import signal
import socket
import subprocess
import sys
from dataclasses import replace

import numpy as np
import pytest
from cluster.cases import FITS, assert_same
from distributed import Event

from phenorisk import InputError, Runtime
from phenorisk.errors import WorkerLostError
from phenorisk.numerics import cluster, workers
from phenorisk.numerics.runtime import slices


class Stop(Exception):
    pass


def at(stage, step, act, seen=None):
    """A progress callback that acts once, when the stage first reaches that step."""
    acts = [act]

    def progress(name, done, _):
        if name == stage and seen is not None:
            seen.append(done)
        if name == stage and done >= step and acts:
            acts.pop()()

    return progress


def stop():
    raise Stop


def kill_a_worker(client):
    os.kill(min(client.run(os.getpid).values()), signal.SIGKILL)


def leftovers(client):
    """How many blocks, tables and states each worker has in memory, even as garbage."""

    def count():
        import gc

        kinds = {"Block", "Cells", "RowState", "Beliefs", "Residuals", "Trail", "Records", "RowBlocks", "Chain"}
        ours = (type(thing) for thing in gc.get_objects())
        return sum(kind.__name__ in kinds and kind.__module__.startswith("phenorisk") for kind in ours)

    return list(client.run(count).values())


def test_a_fit_starts_again_when_a_worker_is_killed(runtime):
    progress = at("Fitting phenotypes", 1, lambda: kill_a_worker(runtime.client))
    with pytest.warns(RuntimeWarning, match="worker was lost"):
        recovered = FITS["HITF"](5000, replace(runtime, progress=progress))
    assert_same(recovered, FITS["HITF"](5000, None))


def test_a_sampler_goes_on_from_its_checkpoint_when_a_worker_is_killed(runtime, tmp_path):
    sweeps = []
    progress = at("Sampling", 40, lambda: kill_a_worker(runtime.client), sweeps)
    runtime = replace(runtime, progress=progress, checkpoint=tmp_path / "fit", checkpoint_seconds=0)
    with pytest.warns(RuntimeWarning, match="worker was lost"):
        recovered = FITS["HIFM sampled"](5000, runtime)
    assert sweeps == list(range(1, 61))
    assert_same(recovered, FITS["HIFM sampled"](5000, None))


@pytest.mark.parametrize("cluster_first", [True, False])
def test_a_checkpoint_moves_between_a_cluster_and_one_machine(cluster_first, client, tmp_path):
    fit, sweeps = FITS["GFA chains and restarts"], []
    first, second = (client, None) if cluster_first else (None, client)
    runtime = Runtime(checkpoint=tmp_path / "fit", checkpoint_seconds=0, progress=at("Sampling", 40, stop, sweeps))
    with pytest.raises(Stop):
        fit(3000, replace(runtime, client=first))
    assert_same(fit(3000, replace(runtime, client=second)), fit(3000, None))
    assert sweeps == sorted(set(sweeps))
    assert sweeps[-1] == 120


@pytest.mark.parametrize("name", ["HIFM sampled", "HIFM chains"])
def test_workers_keep_no_rows_after_a_fit_that_ends_or_fails(name, runtime):
    during = []
    FITS[name](5000, replace(runtime, progress=at("Sampling", 1, lambda: during.extend(leftovers(runtime.client)))))
    assert min(during) > 0
    assert leftovers(runtime.client) == [0, 0]
    with pytest.raises(Stop) as caught:  # The traceback keeps the fit's objects alive.
        FITS[name](5000, replace(runtime, progress=at("Sampling", 1, stop)))
    assert caught.traceback
    assert leftovers(runtime.client) == [0, 0]


def test_a_workers_error_and_warning_reach_the_caller_and_leave_no_rows(runtime):
    def read(rows, _):
        import warnings

        from phenorisk.models.latent.cells import Cells

        cells = Cells(rows, rows)
        warnings.warn("an odd row", UserWarning, stacklevel=1)
        raise InputError(f"{len(cells.flags)} bad rows")

    with pytest.raises(InputError, match="2 bad rows"), pytest.warns(UserWarning, match="an odd row"):
        cluster.map_rows(read, np.zeros(8), slices(8, 2), [0] * 4, 1, runtime)
    assert leftovers(runtime.client) == [0, 0]


def test_workers_that_keep_dying_end_the_work(runtime):
    def work(mapper):
        raise WorkerLostError

    with pytest.raises(WorkerLostError, match="4 times"), pytest.warns(RuntimeWarning):
        cluster.execute(work, 1, runtime)


def test_an_address_gives_a_client_or_a_clear_error(client, monkeypatch):
    with cluster.connect(client.scheduler.address) as other:
        assert cluster.map_rows(lambda *_: os.getpid(), None, slices(2, 1), [0, 0], 1, Runtime(client=other)) == [
            *client.run(os.getpid).values()
        ]
    monkeypatch.setattr(workers, "CONNECT_SECONDS", 0.2)
    with socket.socket() as deaf:
        deaf.bind(("127.0.0.1", 0))
        for address in (f"tcp://127.0.0.1:{deaf.getsockname()[1]}", "tcp://127.0.0.1:port"):
            with pytest.raises(InputError, match="No Dask scheduler answers at"):
                cluster.connect(address)
    for wrong in (other, client.scheduler.address):
        with pytest.raises(InputError, match=r"must be an open distributed\.Client"):
            FITS["HITF"](300, Runtime(client=wrong))


def test_a_worker_with_another_version_is_refused(runtime, monkeypatch):
    monkeypatch.setattr(workers, "_source_digest", lambda: "other code")
    with pytest.raises(InputError, match=r"worker tcp://.* cannot run this phenorisk \(it has another version"):
        FITS["HITF"](300, runtime)


def test_a_worker_that_dies_in_the_middle_of_a_step_has_it_applied_once(runtime):
    victim = min(runtime.client.run(os.getpid).values())

    def step(_, state, fatal, key):
        state += 1
        if fatal and os.getpid() == victim:
            os.kill(victim, signal.SIGKILL)
        return state, (state,)

    def work(mapper):
        rows = cluster.hold(mapper, lambda *_: (None, np.zeros(1)), (None,), slices(4, 1), [0] * 4)
        return [rows.run(step, [done == 1])[0][0].item() for done in range(3)]

    with pytest.warns(RuntimeWarning, match="worker was lost"):
        assert cluster.execute(work, 1, runtime) == [4, 8, 12]


def test_a_worker_that_comes_back_empty_counts_as_lost(runtime):
    def forget(dask_worker):
        for host in dask_worker.state.actors.values():
            host.__init__(1)

    restarts = [forget]

    def work(mapper):
        rows = cluster.hold(mapper, lambda *_: (None, 7), (None,), slices(4, 1), [0] * 4)
        if restarts:
            runtime.client.run(restarts.pop())
        return rows.get_states()

    with pytest.warns(RuntimeWarning, match="worker was lost"):
        assert cluster.execute(work, 1, runtime) == [7] * 4


def test_a_worker_that_takes_no_work_is_not_waited_for(runtime, monkeypatch):
    monkeypatch.setattr(workers, "START_SECONDS", 0.1)
    started, done = (Event(client=runtime.client) for _ in range(2))
    busy = runtime.client.submit(lambda: (started.set(), done.wait(60)))
    started.wait(60)
    with pytest.raises(InputError, match="took no work"):
        cluster.execute(lambda mapper: None, 1, runtime)
    done.set()
    busy.result(60)


def test_dask_is_needed_only_for_a_cluster():
    script = """
import sys
sys.modules["distributed"] = sys.modules["cloudpickle"] = None
from phenorisk.numerics.cluster import connect, execute
assert execute(lambda mapper: 1, 1, None) == 1
connect("tcp://127.0.0.1:port")
"""
    failure = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True).stderr
    assert "InputError: A Dask cluster needs the dask extra: pip install 'phenorisk[dask]'" in failure
