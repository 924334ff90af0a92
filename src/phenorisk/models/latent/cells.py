"""The data as the factor kernels read it: tiles of (column, row) that stay in cache through a whole step."""

from collections.abc import Callable
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from phenorisk.numerics.cluster import hold
from phenorisk.numerics.runtime import Mapper, Rows

if TYPE_CHECKING:
    from phenorisk.models.latent.stored import Table

TILE = 128
"""Rows in a tile. Every tile is padded to this, so a row meets the same arithmetic alone or in any batch."""

BLOCK = 16 * TILE
"""Rows in a block: the unit of work for a thread."""

MISSING, PADDING = -1, -2


class Cells(NamedTuple):
    """A table: flags (rows, binary columns) as int8 with -1 for a gap, then numbers with NaN for a gap."""

    flags: np.ndarray
    numbers: np.ndarray

    @property
    def n_flags(self) -> int:
        return self.flags.shape[1]

    @property
    def n_columns(self) -> int:
        return self.flags.shape[1] + self.numbers.shape[1]

    def take(self, rows: np.ndarray | slice) -> "Cells":
        return Cells(self.flags[rows], self.numbers[rows])

    # `StoredCells` does the following without reading the whole table.

    @property
    def identity(self) -> tuple[np.ndarray, ...]:
        """What a checkpoint knows the table by."""
        return self

    def load(self) -> "Cells":
        return self

    def derive(self, change: Callable[..., "Cells"], *more: np.ndarray) -> "Cells":
        """change(cells, *more), which treats each row alone. Each of `more` has an entry for each row."""
        return change(self, *more)

    def by_column(self, describe: "Describe", mapper: Mapper) -> np.ndarray:
        return describe(self, np.arange(self.n_columns))


Describe = Callable[[Cells, np.ndarray], np.ndarray]
"""describe(all rows of some columns, those columns' numbers) -> (column, ...). It treats each column alone."""


class Block(NamedTuple):
    """flags and numbers as (tile, column, row); `real` (tile, row) is 1 for a patient and 0 for padding."""

    flags: np.ndarray
    numbers: np.ndarray
    real: np.ndarray


def to_tiles(rows: np.ndarray, fill: float) -> np.ndarray:
    """(rows, columns) to (tile, column, row)."""
    n_tiles = -(-len(rows) // TILE)
    padded = np.full((n_tiles * TILE, rows.shape[1]), fill, rows.dtype)
    padded[: len(rows)] = rows
    return np.ascontiguousarray(padded.reshape(n_tiles, TILE, rows.shape[1]).transpose(0, 2, 1))


def from_tiles(tiles: np.ndarray, n_rows: int) -> np.ndarray:
    """The inverse of `to_tiles`."""
    return tiles.transpose(0, 2, 1).reshape(len(tiles) * TILE, tiles.shape[1])[:n_rows]


def make_block(cells: Cells) -> Block:
    real = to_tiles(np.ones((len(cells.flags), 1), np.float32), 0)[:, 0]
    return Block(to_tiles(cells.flags, PADDING), to_tiles(cells.numbers.astype(np.float32), np.nan), real)


def block_rows(groups: np.ndarray) -> list[np.ndarray]:
    """Row numbers of each block. A block holds rows of one group."""
    members = (np.flatnonzero(groups == group) for group in np.unique(groups))
    return [rows[start : start + BLOCK] for rows in members for start in range(0, len(rows), BLOCK)]


def block_groups(groups: np.ndarray) -> tuple[list[np.ndarray], list[int]]:
    """Each block's row numbers, and its group."""
    parts = block_rows(groups)
    return parts, [int(groups[rows[0]]) for rows in parts]


def make_blocks(cells: "Table", groups: np.ndarray, start: Callable[[Block, int], Any], mapper: Mapper) -> Rows:
    """Cut a table into blocks, each with the state that `start(block, group)` gives it."""

    def make(group: int, own: Cells) -> tuple[Block, Any]:
        block = make_block(own)
        return block, start(block, group)

    # Handing a small table to threads costs more than it saves.
    return hold(mapper if len(groups) > BLOCK else map, make, (cells,), *block_groups(groups))
