"""The Gibbs step over rows on a GPU: many blocks side by side, cuBLAS for the products, one kernel for the cells."""

import warnings
from collections.abc import Sequence
from typing import Any

import cupy
import numpy as np
from numba import cuda
from numpy import float32, uint64

from phenorisk.models.latent import cuda_kernels
from phenorisk.models.latent.cells import TILE, Block
from phenorisk.models.latent.cuda_kernels import ROWS_PER_THREAD, THREADS, WARP
from phenorisk.models.latent.sampled_rows import RowParameters, RowState, RowSums, sample_rows
from phenorisk.numerics import packed
from phenorisk.numerics.gpu import gpu_memory
from phenorisk.numerics.runtime import RowBlocks, Step, runs

BLOCKS_PER_SLAB = 256
"""Enough rows to fill the GPU, and few enough for sums in float32."""


class CudaRows:
    """Stands in for a sampler's RowBlocks. Its random numbers differ from the CPU's, and its distribution does not."""

    def __init__(self, rows: RowBlocks) -> None:
        self._n_blocks, self._slabs = len(rows), []
        for group, (first, stop) in enumerate(runs(rows.groups)):
            for start in range(first, stop, BLOCKS_PER_SLAB):
                span = slice(start, min(start + BLOCKS_PER_SLAB, stop))
                with gpu_memory():
                    self._slabs.append((group, span, _Slab(rows.blocks[span], rows.states[span])))

    def __len__(self) -> int:
        return self._n_blocks

    def run(self, step: Step, parameters: Sequence[RowParameters], block_keys: np.ndarray) -> list[RowSums]:
        assert step is sample_rows
        with gpu_memory(), warnings.catch_warnings():
            warnings.filterwarnings("ignore", ".*under-utilization")  # A small population cannot fill a GPU.
            # Everything is queued before anything is fetched, so that the GPU does not wait for Python.
            inputs = [_upload(group) for group in parameters]
            for group, span, slab in self._slabs:
                slab.sample(parameters[group], block_keys[span.start], *inputs[group])
        sums: list[list[Any]] = [[] for _ in parameters]
        for group, _, slab in self._slabs:
            sums[group].append(slab.sums())
        return [RowSums._make(map(sum, zip(*parts, strict=True))) for parts in sums]

    def get_states(self) -> list[RowState]:
        return [state for _, _, slab in self._slabs for state in slab.get_states()]

    def set_states(self, states: Sequence[RowState]) -> None:
        for _, span, slab in self._slabs:
            slab.set_states(states[span])


def _upload(parameters: RowParameters) -> list[cupy.ndarray]:
    """The maps from scores to means and from a slab's stack to new scores, and each column's scale, in one copy."""
    parts = (
        parameters.loadings,
        np.hstack([parameters.from_latents, parameters.from_scores]),
        np.concatenate([parameters.latent_scale, parameters.noise_sd[len(parameters.latent_scale) :]]),
    )
    flat, ends = cupy.asarray(np.concatenate(parts, axis=None)), np.cumsum([part.size for part in parts]).tolist()
    return [flat[end - part.size : end].reshape(part.shape) for part, end in zip(parts, ends, strict=True)]


def _side_by_side(blocks: Sequence[np.ndarray]) -> cupy.ndarray:
    """Blocks of (tile, column, row) as one (column, row)."""
    tiles = cupy.concatenate([cupy.asarray(block) for block in blocks])
    return cupy.ascontiguousarray(tiles.transpose(1, 0, 2)).reshape(tiles.shape[1], len(tiles) * TILE)


class _Slab:
    """Consecutive blocks of one group. `stack` has their latent values, scores, constant and noise; zero in padding."""

    def __init__(self, blocks: Sequence[Block], states: Sequence[RowState]) -> None:
        self.ends = np.cumsum([len(block.real) for block in blocks])
        p, k, n_rows = states[0].latents.shape[1], states[0].scores.shape[1] - 1, int(self.ends[-1]) * TILE
        self.grid = (-(-n_rows // (THREADS * ROWS_PER_THREAD)), p + k)
        self.stack = cupy.zeros((p + 2 * k + 1, n_rows), float32)
        self.latents, self.scores, self.noise = cupy.split(self.stack, [p, p + k + 1])
        self.means, self.new = cupy.empty((p, n_rows), float32), cupy.empty((k, n_rows), float32)
        self.warp_squares = cupy.empty((p, self.grid[0] * THREADS // WARP), float32)
        self.products, self.squares = cupy.empty((k + 1, p + k + 1), float32), cupy.empty(p)
        flags, numbers = _side_by_side([b.flags for b in blocks]), _side_by_side([b.numbers for b in blocks])
        arrays = (flags, numbers, self.means, self.stack, self.warp_squares)
        self.for_kernel = [cuda.as_cuda_array(array) for array in arrays]
        self.set_states(states)

    def sample(
        self,
        parameters: RowParameters,
        key: uint64,
        to_means: cupy.ndarray,
        to_scores: cupy.ndarray,
        scales: cupy.ndarray,
    ) -> None:
        cupy.dot(to_means, self.scores, out=self.means)
        cuda_kernels.update_cells[self.grid, THREADS](
            *self.for_kernel, cuda.as_cuda_array(scales, sync=False), float32(parameters.relaxation), key
        )
        cupy.dot(to_scores, self.stack, out=self.new)
        self.scores[:-1] = self._laplace_scores(parameters, ~key) if parameters.laplace else self.new
        cupy.dot(self.scores, self.stack[: self.products.shape[1]].T, out=self.products)
        self.warp_squares.sum(axis=1, dtype=float, out=self.squares)

    def _laplace_scores(self, parameters: RowParameters, key: uint64) -> cupy.ndarray:
        scores = (cupy.asarray(parameters.score_map[:-1]) @ self.scores).astype(float)
        precision = cupy.empty((packed.at(len(scores), 0), scores.shape[1]))
        precision[:] = cupy.asarray(packed.pack(parameters.precision))[:, None]
        cuda_kernels.update_laplace_scores[scores.shape[1] // TILE, TILE](
            precision, self.new.astype(float), self.noise.astype(float), scores, parameters.relaxation, key
        )
        return scores

    def sums(self) -> RowSums:
        cross, scatter = np.hsplit(self.products.get().astype(float), [len(self.latents)])
        return RowSums((scatter + scatter.T) / 2, cross.copy(), self.squares.get())

    def get_states(self) -> list[RowState]:
        tiles = (part.reshape(len(part), -1, TILE).transpose(1, 0, 2).get() for part in (self.latents, self.scores))
        return list(map(RowState, *(np.split(part, self.ends[:-1]) for part in tiles)))

    def set_states(self, states: Sequence[RowState]) -> None:
        self.latents[:], self.scores[:] = map(_side_by_side, zip(*states, strict=True))
