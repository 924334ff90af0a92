"""A table that stays in its files until a process needs a part of it. It stands in for `Cells`."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from phenorisk.models.latent.cells import Cells, Describe
from phenorisk.numerics.cluster import hold_each
from phenorisk.numerics.runtime import Mapper


@dataclass(frozen=True)
class StoredCells:
    read: Callable[..., Cells]
    """Takes the arrays of `per_row`."""
    per_row: tuple[np.ndarray, ...]
    """Row numbers in the files, and whatever else goes with each row."""
    empty: Cells
    """The columns, with no row."""
    source: str
    """Changes when the files or their encoding do."""
    strips: Sequence[tuple[np.ndarray, Callable[[], Cells]]] = ()
    """Some columns, and how to read all their rows. Only the table as it is in the files has these."""

    @property
    def n_flags(self) -> int:
        return self.empty.n_flags

    @property
    def n_columns(self) -> int:
        return self.empty.n_columns

    @property
    def identity(self) -> tuple[np.ndarray, ...]:
        return np.frombuffer(self.source.encode(), np.uint8), *self.per_row

    def take(self, rows: np.ndarray | slice) -> Self:
        return replace(self, per_row=tuple(values[rows] for values in self.per_row), strips=())

    def load(self) -> Cells:
        return self.read(*self.per_row)

    def derive(self, change: Callable[..., Cells], *more: np.ndarray) -> Self:
        read, n = self.read, len(self.per_row)
        return replace(
            self,
            read=lambda *arrays: change(read(*arrays[:n]), *arrays[n:]),
            per_row=self.per_row + more,
            empty=change(self.empty, *(values[:0] for values in more)),
            strips=(),
        )

    def by_column(self, describe: Describe, mapper: Mapper) -> np.ndarray:
        parts = hold_each(mapper, lambda strip: describe(strip[1](), strip[0]), self.strips).get_states()
        return np.concatenate(parts)[np.argsort(np.concatenate([columns for columns, _ in self.strips]))]


Table = Cells | StoredCells
