"""The loop round a Gibbs sweep: several chains, warm-up, thinning, progress and resuming."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from phenorisk.models.latent.cells import Block, Cells, make_blocks
from phenorisk.models.latent.checkpoint import Checkpoint
from phenorisk.models.latent.sampled_rows import RowState
from phenorisk.numerics.runtime import Mapper, Runtime, SamplerRows, keys

_MAX_DRAWS = 1000
_MAX_DRAW_BYTES = 100e6
_MIN_DRAWS_PER_CHAIN = 50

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


def sampler_rows(cells: Cells, groups: np.ndarray, start: RowStart, mapper: Mapper, runtime: Runtime) -> SamplerRows:
    """The rows of one chain, of either model."""
    return make_blocks(cells, groups, start, mapper)


def run_chains(
    cells: Cells,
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
    Randomness comes from (seed, chain, sweep, block) alone, so a resumed fit equals an uninterrupted one.
    """
    saved = checkpoint.read()
    seed, first_chain, first_sweep = map(int, saved.get("position", (seed, 0, 0)))
    draws = {name.removeprefix("draws."): values for name, values in saved.items() if name.startswith("draws.")}
    length = schedule.n_warmup + schedule.n_draws
    for chain in range(first_chain, schedule.n_chains):
        row_start, state = start(np.random.default_rng([seed, chain]))
        rows = sampler_rows(cells, groups, row_start, mapper, runtime)
        sample = observe(state)
        kept = schedule.kept_sweeps(4 * sum(values.size for values in sample.values()))
        draws = draws or {n: np.zeros((schedule.n_chains, len(kept), *v.shape), np.float32) for n, v in sample.items()}
        if saved:
            states = rows.get_states()
            for name, values in _live_arrays(states, state).items():
                values[...] = saved[name]
            rows.set_states(states)
        for index in range(first_sweep, length):
            sweep(rows, state, keys(seed, chain, index, count=len(rows) + 1), index)
            if index in kept:
                for name, values in observe(state).items():
                    draws[name][chain, kept.index(index)] = values
            if checkpoint.due:
                position = {"position": np.array([seed, chain, index + 1])}
                live = _live_arrays(rows.get_states(), state)
                checkpoint.write(position | live | {f"draws.{n}": v for n, v in draws.items()})
            runtime.report("Sampling", chain * length + index + 1, schedule.n_chains * length)
        saved, first_sweep = {}, 0
    checkpoint.delete()
    return draws


def _live_arrays(states: list[RowState], state: Any) -> dict[str, np.ndarray]:
    parts = {"state": state} | {f"block{index}": block for index, block in enumerate(states)}
    return {f"{owner}.{name}": values for owner, part in parts.items() for name, values in part._asdict().items()}
