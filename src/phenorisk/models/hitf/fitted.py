"""What a fit leaves, with no patient in it, and its form in a model file."""

from dataclasses import dataclass, replace
from functools import cached_property
from itertools import pairwise, permutations
from typing import Any, Self

import numpy as np
import pandas as pd
from scipy import sparse

from phenorisk.errors import SMALL_COUNT, InputError
from phenorisk.models.hitf.inputs import View
from phenorisk.models.hitf.links import Links, Overlap, shown_counts
from phenorisk.models.hitf.rank import RankSearch
from phenorisk.numerics.counts import is_small, to_safe_step
from phenorisk.tables.frames import quoted

_ARRAYS = ("profiles", "mean_scores", "n_carriers", "stability", "item_patients", "objectives", "numbers", "personal")
_SPARSE_PARTS = ("data", "indices", "indptr")


@dataclass(frozen=True)
class Fitted:
    """`n_carriers` counts the rows that have each phenotype, and `item_patients` the patients with each item.

    `numbers` name the phenotypes, and `personal` marks those that rest on a few patients.
    """

    views: tuple[View, ...]
    profiles: np.ndarray
    mean_scores: np.ndarray
    n_carriers: np.ndarray
    stability: np.ndarray
    item_patients: np.ndarray
    objectives: np.ndarray
    numbers: np.ndarray
    personal: np.ndarray
    links: dict[tuple[int, int], Links]
    search: RankSearch | None
    n_rows: int
    converged: bool
    notes: tuple[str, ...]

    @cached_property
    def spans(self) -> list[slice]:
        return [slice(*ends) for ends in pairwise(np.cumsum([0, *(len(view.items) for view in self.views)]).tolist())]

    @cached_property
    def names(self) -> pd.Index:
        return pd.Index([f"phenotype_{number}" for number in self.numbers])

    def position(self, name: str) -> int:
        names = [view.name for view in self.views]
        if name not in names:
            raise InputError(f"There is no view {name!r}. The views are {quoted(names)}.")
        return names.index(name)

    def pair(self, source: str | None, target: str | None) -> tuple[int, int]:
        """A view that is not named is the first that the other is not."""
        left, right = (None if name is None else self.position(name) for name in (source, target))
        if left is not None and left == right:
            raise InputError(f"Name two different views, not {source!r} twice.")
        left = int(right == 0) if left is None else left
        return left, int(left == 0) if right is None else right

    def is_rare(self) -> np.ndarray:
        return is_small(self.item_patients)

    def shareable(self) -> Self:
        """Without rare items and personal phenotypes, which would spell out a few patients' lists, or exact counts."""
        kept, shared = ~self.is_rare(), ~self.personal
        masks = [kept[span] for span in self.spans]
        if not all((self.item_patients[span] > SMALL_COUNT).any() for span in self.spans):
            raise InputError(f"A model is saved only if each view has an item that over {SMALL_COUNT} patients have.")
        if not shared.any():
            raise InputError(f"Every phenotype rests on {SMALL_COUNT} or fewer patients, so the model is not saved.")
        links = {(s, t): link.take(masks[s], masks[t], shared) for (s, t), link in self.links.items()}
        return replace(
            self,
            views=tuple(replace(view, items=view.items[mask]) for view, mask in zip(self.views, masks, strict=True)),
            profiles=self.profiles[kept][:, shared],
            mean_scores=self.mean_scores[shared],
            stability=self.stability[shared],
            numbers=self.numbers[shared],
            personal=self.personal[shared],
            item_patients=shown_counts(self.item_patients[kept], self.n_rows),
            n_carriers=shown_counts(self.n_carriers[shared], self.n_rows),
            n_rows=int(to_safe_step(self.n_rows)),
            links={pair: link.without_small_counts() for pair, link in links.items()},
        )

    def to_parts(self) -> tuple[dict[str, Any], dict[str, np.ndarray]]:
        arrays = {name: getattr(self, name) for name in _ARRAYS}
        for (source, target), link in self.links.items():
            prefix, (_, sources, targets, pairs) = f"links_{source}_{target}_", link.overlap
            dense = {"background": link.background, "carriers": link.carriers, "sources": sources, "targets": targets}
            arrays |= {prefix + name: array for name, array in dense.items()}
            for name, matrix in {"strength": link.strength, "posterior": link.posterior, "pairs": pairs}.items():
                arrays |= {f"{prefix}{name}_{part}": getattr(matrix, part) for part in _SPARSE_PARTS}
        metadata = {
            "views": [vars(view) | {"items": view.items.tolist()} for view in self.views],
            "search": self.search and [np.asarray(field).tolist() for field in self.search],
            "n_rows": self.n_rows,
            "converged": self.converged,
            "notes": self.notes,
        }
        return metadata, arrays

    @classmethod
    def from_parts(cls, metadata: dict[str, Any], arrays: dict[str, np.ndarray]) -> Self:
        views = tuple(View(**view | {"items": pd.Index(view["items"])}) for view in metadata["views"])
        sizes, search = [len(view.items) for view in views], metadata["search"]
        # The kernels check no bounds.
        if {arrays["profiles"].shape, arrays["item_patients"].shape + arrays["mean_scores"].shape} != {
            (sum(sizes), len(arrays["numbers"]))
        }:
            raise ValueError("its phenotypes do not match its items")
        return cls(
            views=views,
            links={
                (s, t): _read_links(arrays, f"links_{s}_{t}_", (sizes[s], sizes[t]), metadata["n_rows"])
                for s, t in permutations(range(len(views)), 2)
            },
            search=search and RankSearch(search[0], *map(np.array, search[1:])),
            n_rows=metadata["n_rows"],
            converged=metadata["converged"],
            notes=tuple(metadata["notes"]),
            **{name: arrays[name] for name in _ARRAYS},
        )


def _read_links(arrays: dict[str, np.ndarray], prefix: str, shape: tuple[int, int], n_rows: int) -> Links:
    def matrix(name: str, times: int = 1) -> sparse.csr_array:
        parts = tuple(arrays[f"{prefix}{name}_{part}"] for part in _SPARSE_PARTS)
        read = sparse.csr_array(parts, (times * shape[0], times * shape[1]))
        read.check_format()
        return read

    overlap = Overlap(np.array(n_rows), arrays[prefix + "sources"], arrays[prefix + "targets"], matrix("pairs", 2))
    background, carriers = arrays[prefix + "background"], arrays[prefix + "carriers"]
    return Links(matrix("strength"), background, matrix("posterior"), carriers, overlap)
