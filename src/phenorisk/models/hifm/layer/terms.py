"""The outcome layer's columns.

*Plain* columns are the flags, then the numbers, with gaps filled. The ones that vary most go into the head panel,
with everything derived: curves, gap flags, totals, factor scores and products. The others fill tail panels.
Every panel starts with a constant.
"""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property, partial
from itertools import accumulate, pairwise
from typing import Any, NamedTuple

import numpy as np
from scipy import sparse

from phenorisk.errors import SMALL_COUNT
from phenorisk.models.hifm.layer import curves
from phenorisk.models.latent.cells import Cells
from phenorisk.models.latent.stored import Table
from phenorisk.numerics.runtime import Mapper

MAX_HEAD, MAX_TAIL = 400, 1000
MAX_CURVES, MAX_GAP_FLAGS, MAX_FAMILIES = 60, 100, 60
_SPARSE_BELOW = 0.05
_SAMPLE_ROWS = 50_000
"""Knots and curves are shaped on about this many evenly spread rows."""
_CODE = re.compile(r"(.*?)([A-Z]?\d{2,})")


class Rows(NamedTuple):
    """Some patients after the factor stage."""

    plain: np.ndarray
    gaps: np.ndarray
    """(row, plain column): where a value was filled in."""
    scores: np.ndarray
    gap_variance: sparse.csr_array
    """(row, plain column): how uncertain each filled value is."""


@dataclass(frozen=True)
class Terms:
    """Indices are plain columns unless stated."""

    limits: np.ndarray
    """(2, plain column): where values are clipped."""
    head: np.ndarray
    tail: np.ndarray
    tail_origin: np.ndarray
    """Each tail column's usual value, subtracted so that counts and codes stay sparse."""
    tail_is_sparse: np.ndarray
    """(tail panel,)"""
    curved: np.ndarray
    knots: np.ndarray
    bends: np.ndarray
    """(curved column, bend, knot)"""
    gapped: np.ndarray
    families: np.ndarray
    """(flag, total): the flags that each total adds up. The first total is the patient's count of all flags."""
    n_scores: int
    parents: np.ndarray
    """The columns whose products were considered."""
    centres: np.ndarray
    """(plain column,): each parent's mean, rounded; zero for the others."""
    pairs: np.ndarray
    """(2, product)"""

    @cached_property
    def parts(self) -> dict[str, slice]:
        """Where each kind of column is in the head panel."""
        widths = {
            "constant": 1,
            "plain": len(self.head),
            "bends": len(self.curved) * curves.N_BENDS,
            "gaps": len(self.gapped),
            "totals": self.families.shape[1] + 1,
            "scores": self.n_scores,
            "products": self.pairs.shape[1],
        }
        return {
            name: slice(*ends)
            for name, ends in zip(widths, pairwise(accumulate(widths.values(), initial=0)), strict=True)
        }

    @cached_property
    def tail_slices(self) -> list[slice]:
        return [slice(start, start + MAX_TAIL) for start in range(0, len(self.tail), MAX_TAIL)]

    @cached_property
    def edges(self) -> np.ndarray:
        """Where each panel starts and ends, with all panels side by side."""
        return np.cumsum([0, self.parts["products"].stop, *(1 + len(self.tail[part]) for part in self.tail_slices)])

    @cached_property
    def positions(self) -> np.ndarray:
        """Where each plain column is, with all panels side by side."""
        places = np.empty(self.limits.shape[1], int)
        places[self.head] = 1 + np.arange(len(self.head))
        places[self.tail] = np.setdiff1d(np.arange(self.edges[1], self.edges[-1]), self.edges)
        return places

    @cached_property
    def parent_scales(self) -> np.ndarray:
        """For each plain column: what puts a common flag on the scale of a standardised number."""
        return np.where(np.arange(len(self.positions)) < len(self.families), 2.0, 1.0)

    def clip(self, cells: Cells) -> Cells:
        """Pull in extreme numbers, so that one mistyped value cannot swamp a risk or the factors."""
        return Cells(cells.flags, cells.numbers.clip(*self.limits[:, len(self.families) :]))

    def head_panel(self, rows: Rows) -> np.ndarray:
        totals = rows.plain[:, : len(self.families)] @ self.families.astype(np.float32)
        doubts = rows.gap_variance[:, self.curved].toarray().T
        smooth = map(curves.average, self.knots, self.bends, rows.plain.T[self.curved], doubts)
        columns = [np.ones((len(totals), 1)), rows.plain[:, self.head], *smooth, rows.gaps[:, self.gapped], totals]
        columns += [np.sqrt(totals[:, :1]), rows.scores, self.factors_of_products(rows.plain).prod(axis=1)]
        return np.hstack(columns, dtype=np.float32)

    def factors_of_products(self, plain: np.ndarray) -> np.ndarray:
        """(row, 2, product)"""
        return plain[:, self.pairs] - self.centres[self.pairs].astype(np.float32)

    def left_out_overlap(self, first: np.ndarray, second: np.ndarray, pooled: np.ndarray) -> np.ndarray:
        """(row, 2): inner products of two plain tables, over the products and over the deviations that were left out.

        `pooled` lists the columns that have no deviation.
        """

        def overlap(columns: np.ndarray) -> np.ndarray:
            centres = self.centres[columns]
            return (first[:, columns] - centres) * (second[:, columns] - centres) * self.parent_scales[columns] ** 2

        both = overlap(self.parents)
        return np.column_stack([((both @ self._left_out) * both).sum(axis=1), overlap(pooled).sum(axis=1)])

    @cached_property
    def _left_out(self) -> np.ndarray:
        places = np.zeros(len(self.centres), int)
        places[self.parents] = np.arange(len(self.parents))
        left_out = np.tri(len(self.parents), k=-1)
        left_out[*places[self.pairs]] = 0
        return left_out

    def panels(self, rows: Rows) -> list[Any]:
        panels = [self.head_panel(rows)]
        for part, is_sparse in zip(self.tail_slices, self.tail_is_sparse, strict=True):
            values = rows.plain[:, self.tail[part]] - self.tail_origin[part].astype(np.float32)
            panel = np.hstack([panels[0][:, :1], values])
            panels.append(sparse.csr_array(panel) if is_sparse else panel)
        return panels


def _describe(patients: np.ndarray | None, cells: Cells, _: np.ndarray) -> np.ndarray:
    """For each column: its usual value, how many rows differ from that, how many are gaps, and a number's knots."""
    present, absent = (cells.flags == 1).sum(axis=0), (cells.flags == 0).sum(axis=0)
    medians = np.array([np.nanmedian(column) for column in cells.numbers.T])
    differing = (np.abs(cells.numbers - medians) > 0).sum(axis=0)
    tied = (cells.numbers == medians).sum(axis=0) > SMALL_COUNT
    knots = np.zeros((cells.n_columns, curves.N_KNOTS))
    for own, column in zip(knots[cells.n_flags :], cells.numbers.T, strict=True):
        own[:] = curves.learn_knots(once_a_patient(column, patients))
    usual, spread = np.r_[present > absent, np.where(tied, medians, 0)], np.r_[np.minimum(present, absent), differing]
    n_gaps = np.r_[len(cells.flags) - present - absent, np.isnan(cells.numbers).sum(axis=0)]
    return np.column_stack([usual, spread, n_gaps, knots])


def _learn_bends(knots: dict[int, np.ndarray], cells: Cells, columns: np.ndarray) -> np.ndarray:
    bends = np.zeros((len(columns), curves.N_BENDS, curves.N_KNOTS))
    for place in np.flatnonzero(np.isin(columns, list(knots))):
        bends[place] = curves.learn_bends(knots[columns[place]], _thinned(cells.numbers[:, place - cells.n_flags]))
    return bends


def learn_terms(
    cells: Table,
    n_rows: int,
    sources: np.ndarray,
    flag_names: Sequence[str],
    patients: np.ndarray | None,
    mapper: Mapper,
) -> Terms:
    """`sources` gives each plain column's predictor, which a category's levels have in common."""
    n_flags, described = cells.n_flags, cells.by_column(partial(_describe, patients), mapper)
    (usual, spread, n_gaps), knots = described[:, :3].T, described[:, 3:]
    ranked = np.argsort(-spread, kind="stable")
    head, tail = ranked[:MAX_HEAD], ranked[MAX_HEAD:]
    curved = np.array([j for j in head if j >= n_flags and len(np.unique(knots[j, 1:-1])) > 2][:MAX_CURVES], int)
    bends = cells.by_column(partial(_learn_bends, {j: knots[j] for j in curved}), mapper)
    firsts = np.unique(sources, return_index=True)[1]
    gapped = firsts[np.argsort(-n_gaps[firsts], kind="stable")][:MAX_GAP_FLAGS]
    densities = [spread[tail[start : start + MAX_TAIL]].mean() / n_rows for start in range(0, len(tail), MAX_TAIL)]
    return Terms(
        limits=np.hstack([np.tile([[0.0], [1.0]], n_flags), knots[n_flags:, [0, -1]].T]).astype(np.float32),
        head=head,
        tail=tail,
        tail_origin=usual[tail],
        tail_is_sparse=np.array(densities) < _SPARSE_BELOW,
        curved=curved,
        knots=knots[curved],
        bends=bends[curved],
        gapped=gapped[n_gaps[gapped] > SMALL_COUNT],
        families=_families(flag_names, np.bincount(sources)[sources[:n_flags]] == 1, spread[:n_flags]),
        n_scores=0,
        parents=np.zeros(0, int),
        centres=np.zeros(cells.n_columns),
        pairs=np.zeros((2, 0), int),
    )


def once_a_patient(values: np.ndarray, patients: np.ndarray | None) -> np.ndarray:
    """Each patient's first known value that differs from the median, if there is one, so that no count is inflated."""
    if patients is None:
        return values
    order = np.lexsort((values == np.nanmedian(values), np.isnan(values), patients))
    return values[order[np.unique(patients[order], return_index=True)[1]]]


def _thinned(values: np.ndarray) -> np.ndarray:
    known = np.sort(values[~np.isnan(values)])
    return known[:: -(-len(known) // _SAMPLE_ROWS)]


def _families(names: Sequence[str], stands_alone: np.ndarray, counts: np.ndarray) -> np.ndarray:
    """All lone flags, then the commonest groups of codes that share a prefix: dx_410 and dx_414 are in dx_41."""
    members: dict[str, list[int]] = {}
    for j in np.flatnonzero(stands_alone).tolist():
        if code := _CODE.fullmatch(names[j]):
            for length in range(1, len(code[2])):
                members.setdefault(code[1] + code[2][:length], []).append(j)
    groups = sorted({tuple(group) for group in members.values() if len(group) > 1})
    groups = sorted(groups, key=lambda group: -counts[list(group)].sum())[:MAX_FAMILIES]
    return np.column_stack([stands_alone, *(np.isin(np.arange(len(names)), group) for group in groups)])
