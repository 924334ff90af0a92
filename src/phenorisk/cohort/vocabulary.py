"""Groups as columns. Which groups get one is learned on training rows, and then frozen."""

from collections.abc import Mapping

import numpy as np
from scipy import sparse

from phenorisk.cohort.code_maps import MILDER, name_of
from phenorisk.cohort.description import Feature
from phenorisk.cohort.events import CodedRows
from phenorisk.cohort.features import OTHER, Found
from phenorisk.errors import SMALL_COUNT, InputError

Vocabulary = dict[str, str]
"""The column of each group that has one. If OTHER is here, every group that is not is pooled in it."""

MAX_BYTES = 4_000_000_000
_LONGEST_LABEL = 60


def named_groups(name: str, feature: Feature, maps: Mapping[str, Mapping[str, list[str]]]) -> list[str]:
    """The columns that exist before anything is learned, so that a condition may name them."""
    if feature.codes or feature.take == "count":
        return [name]
    if feature.groups == "elixhauser":
        return list(maps["elixhauser"])
    return list(feature.groups) if isinstance(feature.groups, dict) and not feature.groups_file else []


def count_groups(feature: Feature, found: Found, n_rows: int) -> np.ndarray:
    counts = np.bincount(found.rows, minlength=n_rows)
    for pair in MILDER.items() if feature.groups == "elixhauser" else ():
        milder, graver = (found.rows[found.slots == found.groups.index(group)] for group in pair)
        counts[np.intersect1d(milder, graver, assume_unique=True)] -= 1
    return counts


def as_columns(found: Found, vocabulary: Vocabulary, n_rows: int) -> dict[str, np.ndarray]:
    position = {group: j for j, group in enumerate(vocabulary)}
    spare = position.get(OTHER, len(position))
    slots = np.array([position.get(group, spare) for group in found.groups], dtype=np.int32)[found.slots]
    shape = (len(position) + 1, n_rows)
    if n_rows * len(position) * (1 if found.values is None else 8) > MAX_BYTES:
        raise InputError(
            f"{len(position):,} groups for {n_rows:,} decisions are over the limit of {MAX_BYTES / 1e9:g} GB for a "
            "feature. Lower its most, or group the codes."
        )
    block = np.zeros(shape, dtype=np.int8) if found.values is None else np.full(shape, np.nan)
    block[slots, found.rows] = 1 if found.values is None else found.values
    return dict(zip(vocabulary.values(), block, strict=False))


def learn_vocabulary(
    name: str, feature: Feature, found: Found, source: CodedRows, owners: np.ndarray, named: list[str]
) -> Vocabulary:
    """`owners` has each training row's patient, and -1 for other rows."""
    whose = owners[found.rows]
    whose, slots = whose[whose >= 0], found.slots[whose >= 0]
    if np.bincount(owners[owners >= 0]).max(initial=0) > 1:
        present = sparse.csr_array(
            (np.ones(len(slots), dtype=bool), (whose, slots)), (owners.max() + 1, len(found.groups))
        )
        patients = np.bincount(present.indices, minlength=len(found.groups))
    else:
        patients = np.bincount(slots, minlength=len(found.groups))
    common = [j for j in np.argsort(-patients, kind="stable").tolist() if patients[j] >= feature.min_patients]
    kept = sorted([j for j in common if found.groups[j] != OTHER][: feature.most])
    vocabulary = {
        group: group if group in named else _column_name(name, group, feature, source)
        for group in (found.groups[j] for j in kept)
    }
    is_pooled = np.ones(len(found.groups), dtype=bool)
    is_pooled[kept] = False
    if (
        found.values is None
        and not feature.codes
        and np.count_nonzero(np.bincount(whose[is_pooled[slots]])) > SMALL_COUNT
    ):
        vocabulary[OTHER] = f"{name}: {OTHER}"
    return vocabulary


def _column_name(name: str, group: str, feature: Feature, source: CodedRows) -> str:
    label = ""
    if feature.groups == "codes":
        code = group.partition(" (")[0] if "unit" in source.keys else group
        label = name_of(code, source.source.system == "icd-procedure") or source.labels.get(code, "") * (
            not feature.prefix
        )
    if len(label) > _LONGEST_LABEL:
        label = label[: _LONGEST_LABEL - 3].rstrip() + "..."
    return f"{name}: {group} {label if label.casefold() != group else ''}".rstrip()
