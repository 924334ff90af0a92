"""The loop round a Gibbs sweep: several chains, warm-up, thinning, progress and resuming."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from phenorisk.models.latent.cells import BLOCK, Block, make_blocks
from phenorisk.models.latent.checkpoint import Checkpoint
from phenorisk.models.latent.sampled_rows import RowState
from phenorisk.models.latent.stored import Table
from phenorisk.numerics.cluster import hold_each, prefers_copies
from phenorisk.numerics.runtime import Mapper, RowBlocks, Runtime, SamplerRows, keys

_MAX_DRAWS = 1000
_MAX_DRAW_BYTES = 100e6
_MIN_DRAWS_PER_CHAIN = 50
_SWEEPS_A_MESSAGE = 25

RowStart = Callable[[Block, int], RowState]
"""A block's first state, given its group."""


@dataclass(frozen=True, kw_only=True)
class Schedule:
    n_chains: int
    n_warmup: int
    n_draws: int

    def kept_sweeps(self, bytes_per_draw: int) -> range:
        """Evenly spaced sweeps after warm-up, few enough for the memory and the model file."""
        room = max(_MIN_DRAWS_PER_CHAIN, int(min(_MAX_DRAWS, _MAX_DRAW_BYTES / bytes_per_draw)) // self.n_chains)
        # Overrelaxed draws swing from side to side, so an even stride would keep only one side.
        return range(self.n_warmup, self.n_warmup + self.n_draws, -(-self.n_draws // room) | 1)


def sampler_rows(cells: Table, groups: np.ndarray, start: RowStart, mapper: Mapper, runtime: Runtime) -> SamplerRows:
    """The rows of one chain, of either model."""
    rows = make_blocks(cells, groups, start, mapper)
    if runtime.device == "cpu":
        return rows
    from phenorisk.models.latent.cuda_rows import CudaRows

    assert isinstance(rows, RowBlocks)  # A runtime has a GPU or a cluster, never both.
    return CudaRows(rows)


@dataclass
class Chain:
    """One chain, in the process that updates its parameters."""

    number: int
    done: int
    rows: SamplerRows
    state: Any

    def snapshot(self) -> dict[str, np.ndarray]:
        return _named(self.rows.get_states(), self.state)

    def restore(self, snapshot: dict[str, np.ndarray]) -> None:
        states = self.rows.get_states()
        for name, values in _named(states, self.state).items():
            values[...] = snapshot[name]
        self.rows.set_states(states)


def run_chains(
    cells: Table,
    groups: np.ndarray,
    start: Callable[[np.random.Generator], tuple[RowStart, Any]],
    sweep: Callable[[SamplerRows, Any, np.ndarray, int], None],
    observe: Callable[[Any], dict[str, np.ndarray]],
    schedule: Schedule,
    seed: int,
    checkpoint: Checkpoint,
    mapper: Mapper,
    runtime: Runtime,
) -> dict[str, np.ndarray]:
    """Returns each observed quantity as (chain, draw, ...).

    start(rng) gives the rows' start and a named tuple of arrays; sweep(rows, state, keys, index) updates both.
    Randomness comes from (seed, chain, sweep, block) alone, so a resumed fit equals an uninterrupted one, and chains
    that run side by side on a cluster's workers equal chains that run in turn.
    """
    saved, length = checkpoint.read(), schedule.n_warmup + schedule.n_draws
    seed, done = int(saved.pop("seed", seed)), saved.pop("done", np.zeros(schedule.n_chains, int))
    sample = observe(start(np.random.default_rng(0))[1])
    kept = schedule.kept_sweeps(4 * sum(values.size for values in sample.values()))
    draws = _pop_all(saved, "draws") or {
        name: np.zeros((schedule.n_chains, len(kept), *values.shape), np.float32) for name, values in sample.items()
    }
    waiting = np.flatnonzero(done < length).tolist()
    apart = prefers_copies(mapper, len(waiting), -(-len(groups) // BLOCK))
    where, stride = ((map, Runtime()), _SWEEPS_A_MESSAGE) if apart else ((mapper, runtime), 1)

    def begin(position: tuple[int, int, dict[str, np.ndarray]]) -> Chain:
        number, n_done, snapshot = position
        row_start, state = start(np.random.default_rng([seed, number]))
        chain = Chain(number, n_done, sampler_rows(cells, groups, row_start, *where), state)
        if snapshot:
            chain.restore(snapshot)
        return chain

    def advance(_: None, chain: Chain) -> list[tuple[str, int, np.ndarray]]:
        found = []
        for index in range(chain.done, min(chain.done + stride, length)):
            sweep(chain.rows, chain.state, keys(seed, chain.number, index, count=len(chain.rows) + 1), index)
            if index in kept:
                found += [(n, kept.index(index), v.astype(np.float32)) for n, v in observe(chain.state).items()]
            chain.done += 1
        return found

    for team in [waiting] if apart else [[number] for number in waiting]:
        chains = hold_each(mapper, begin, [(n, int(done[n]), _pop_all(saved, f"chain{n}")) for n in team])
        while done[team].min() < length:
            for number, found in zip(team, chains.each(advance), strict=True):
                for name, place, values in found:
                    draws[name][number, place] = values
            done[team] = np.minimum(done[team] + stride, length)
            if checkpoint.due:
                parts = dict(chains.each(lambda _, own: (f"chain{own.number}", own.snapshot()))) | {"draws": draws}
                checkpoint.write(saved | _flattened(parts) | {"seed": np.array(seed), "done": done})
            runtime.report("Sampling", int(done.sum()), schedule.n_chains * length)
        del chains  # Before the next chain's rows are made.
    checkpoint.delete()
    return draws


def _named(states: list[RowState], state: Any) -> dict[str, np.ndarray]:
    parts = {"state": state} | {f"block{index}": block for index, block in enumerate(states)}
    return _flattened({owner: part._asdict() for owner, part in parts.items()})


def _flattened(parts: dict[str, dict[str, np.ndarray]]) -> dict[str, np.ndarray]:
    return {f"{owner}.{name}": values for owner, part in parts.items() for name, values in part.items()}


def _pop_all(saved: dict[str, np.ndarray], owner: str) -> dict[str, np.ndarray]:
    return {name.partition(".")[2]: saved.pop(name) for name in list(saved) if name.startswith(f"{owner}.")}
