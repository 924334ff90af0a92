"""Every modality's non-zeros side by side, and the factors that describe them."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import pairwise
from typing import NamedTuple, Self

import numpy as np
from scipy import sparse

from phenorisk.numerics.runtime import slices

PRESENT = -1.0
"""The stored value of a binary item that was recorded. A count is stored as itself, and an unknown cell as NaN."""

_MIN_BLOCK_ROWS = 1024


class Block(NamedTuple):
    """Consecutive patients, as compressed sparse rows."""

    starts: np.ndarray
    items: np.ndarray
    values: np.ndarray

    def take(self, rows: slice) -> "Block":
        starts = self.starts[rows.start : rows.stop + 1]
        entries = slice(starts[0], starts[-1])
        return Block(starts - starts[0], self.items[entries], self.values[entries])


class Factors(NamedTuple):
    """A cell's expected count is `scores[patient] @ profiles[item]`.

    Each column of `profiles` sums to 1 over all items, and to the same share of that within any one modality. So a
    score is the patient's expected number of events from that phenotype.
    """

    scores: np.ndarray
    profiles: np.ndarray


@dataclass(frozen=True)
class Records:
    """`cells` is (patient, item) in float32, and `spans` says which of its columns belong to each modality."""

    cells: sparse.csr_array
    spans: tuple[slice, ...]
    binary: tuple[bool, ...]

    @classmethod
    def join(cls, modalities: Sequence[sparse.csr_array], binary: Sequence[bool]) -> Self:
        """From matrices of counts or NaN, with no stored zero and no repeated entry."""
        cells = sparse.hstack(modalities, format="csr", dtype=np.float32)
        cells.sort_indices()
        sizes = [matrix.shape[1] for matrix in modalities]
        cells.data[np.repeat(binary, sizes)[cells.indices] & (cells.data > 0)] = PRESENT
        edges = np.cumsum([0, *sizes]).tolist()
        return cls(cells, tuple(slice(*ends) for ends in pairwise(edges)), tuple(binary))

    @property
    def n_patients(self) -> int:
        return int(self.cells.shape[0])

    @property
    def n_items(self) -> int:
        return int(self.cells.shape[1])

    def take(self, patients: np.ndarray) -> Self:
        return replace(self, cells=self.cells[patients])

    def counts(self, modality: int | None = None) -> sparse.csr_array:
        """What was recorded in one modality, or in all: 1 for a binary item, and nothing for an unknown cell."""
        cells = self.cells.copy() if modality is None else self.cells[:, self.spans[modality]]
        cells.data = np.nan_to_num(np.abs(cells.data), copy=False)
        cells.eliminate_zeros()
        return cells

    def unknown(self, modality: int) -> sparse.csr_array:
        """1 for each of a modality's unknown cells."""
        cells = self.cells[:, self.spans[modality]]
        cells.data = np.isnan(cells.data).astype(np.float32)
        cells.eliminate_zeros()
        return cells

    def by_modality(self, per_item: np.ndarray) -> np.ndarray:
        """Sums over each modality's items."""
        return np.array([per_item[span].sum(axis=0, dtype=np.float64) for span in self.spans])

    def per_item(self, by_modality: np.ndarray) -> np.ndarray:
        return np.repeat(by_modality, [span.stop - span.start for span in self.spans], axis=0)

    def block_rows(self) -> list[slice]:
        """A block's summary has a row for each item, so a block has several times as many patients as that."""
        return slices(self.n_patients, max(_MIN_BLOCK_ROWS, 4 * self.n_items))

    def block(self) -> Block:
        return Block(
            self.cells.indptr.astype(np.int64), self.cells.indices.astype(np.int32, copy=False), self.cells.data
        )
