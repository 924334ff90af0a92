"""Wide frames, sparse matrices and long tables, as one set of records with named patients and items."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Literal, NamedTuple

import numpy as np
import pandas as pd
from scipy import sparse

from phenorisk.errors import SMALL_COUNT, InputError, require_at_most
from phenorisk.models.hitf.records import Records
from phenorisk.tables import as_frame, match_columns, to_labels, to_numbers
from phenorisk.tables.cells import code_of, factorize, holds_numbers, label_of, level_key, number_of
from phenorisk.tables.frames import quoted
from phenorisk.tables.kinds import is_named_like_id

ViewKind = Literal["binary", "count"]

MAX_VIEWS, MAX_ITEMS, MAX_COUNT = 8, 50_000, 1_000_000
MAX_ENTRIES = 500_000_000
_CHUNK_CELLS = 1 << 22
_MANY_COUNTS = 50


@dataclass(frozen=True)
class View:
    """A modality as it was fitted. `n_columns` is how wide it came, before any item was left out."""

    name: str
    binary: bool
    items: pd.Index
    n_columns: int


class Table(NamedTuple):
    """One view as it was given. Arrays and lists of codes have no `patients`; arrays have no names for `items`."""

    cells: sparse.csr_array
    patients: pd.Index | None
    items: pd.Index
    form: Literal["long", "wide", "array"]


class Cohort(NamedTuple):
    records: Records
    views: tuple[View, ...]
    patients: pd.Index
    notes: list[str]


def read_training(
    X: Any, columns: Mapping[str, Any] | None, kinds: Mapping[str, ViewKind], least: int | None, groups: Any = None
) -> Cohort:
    """Items that fewer than `least` patients have are left out, if that is more than 1.

    None keeps the items that a model file may hold, or every item if the data is too small to be saved at all.
    """
    given, notes = _split(X, columns), list[str]()
    if not 2 <= len(given) <= MAX_VIEWS:
        raise InputError(f"HITF needs from 2 to {MAX_VIEWS} views, such as diagnoses and drugs, not {len(given)}.")
    if unknown := [name for name in kinds if name not in given]:
        raise InputError(f"kinds names {quoted(unknown)}, but the views are {quoted(given)}.")
    tables = {name: _read(name, data, notes) for name, data in given.items()}
    patients, matrices = _align(tables, notes, must_overlap=True)
    n_entries = sum(cells.nnz for cells in matrices.values())
    require_at_most(n_entries, MAX_ENTRIES, "recorded pairs of a patient and an item", "HITF", "Fit a sample.")
    owners = owners_of(read_groups(groups, patients))
    n_recorded = {name: count_patients(cells, owners) for name, cells in matrices.items()}
    if least is None:
        least = SMALL_COUNT + 1 if all((counts > SMALL_COUNT).any() for counts in n_recorded.values()) else 1
    views, kept = [], []
    for name, cells in matrices.items():
        items = tables[name].items
        _require_zeros(name, tables[name])
        if not (common := n_recorded[name] >= least).any():
            raise InputError(f"{name}: no item is recorded for {least} or more patients. Add data, or drop the view.")
        if least > 1 and not common.all():
            notes.append(f"{name}: items that fewer than {least} patients have are left out: {(~common).sum():,}.")
            items, cells = items[common], cells[:, common]
        elif not common.all():
            notes.append(f"{name}: no patient has {_some(items[~common])}, so these get no weight and no links.")
        if len(items) > MAX_ITEMS:
            raise InputError(f"{name} has over {MAX_ITEMS:,} items. Group the codes, or raise min_patients.")
        binary = kinds[name] == "binary" if name in kinds else not (cells.data > 1).any()
        views.append(View(name, binary, items, len(tables[name].items)))
        kept.append(_checked(cells, views[-1], notes))
    records = Records.join(kept, [view.binary for view in views])
    if n_empty := int((records.counts().sum(axis=1) == 0).sum()):
        notes.append(f"Nothing is recorded for {some_patients(n_empty)}. They stay in, with scores of 0.")
    return Cohort(records, tuple(views), patients, notes)


def read_new(X: Any, columns: Mapping[str, Any] | None, views: Sequence[View], usable: Sequence[np.ndarray]) -> Cohort:
    """The result's `views` are those that were given; the others' cells are empty. `usable` masks each one's items."""
    given, notes = _split(X, columns), list[str]()
    if not given or set(given) - {view.name for view in views}:
        raise InputError(f"The model's views are {quoted(view.name for view in views)}, not {quoted(given) or 'none'}.")
    tables = {name: _read(name, data, notes) for name, data in given.items()}
    patients, matrices = _align(tables, notes, must_overlap=False)
    parts = [
        _checked(_match_items(matrices[view.name], tables[view.name], view, mask, notes), view, notes)
        if view.name in given
        else sparse.csr_array((len(patients), len(view.items)), dtype=np.float32)
        for view, mask in zip(views, usable, strict=True)
    ]
    records = Records.join(parts, [view.binary for view in views])
    return Cohort(records, tuple(view for view in views if view.name in given), patients, notes)


def read_groups(groups: Any, patients: pd.Index) -> np.ndarray:
    """A number for each row's patient. Without `groups`, rows that share a label are one patient."""
    if isinstance(groups, pd.Series) and groups.index.is_unique:
        if patients.isin(groups.index).all():
            groups = groups.loc[patients]
        elif (labels := _as_text(groups.index)).is_unique and (wanted := _as_text(patients)).isin(labels).all():
            groups = groups.iloc[labels.get_indexer(wanted)]
    ids = patients.to_series() if groups is None else as_frame(groups).iloc[:, 0]
    codes = pd.factorize(ids, use_na_sentinel=groups is not None)[0]
    if len(codes) != len(patients) or (codes < 0).any():
        raise InputError(f"groups must give a patient id for each of the {len(patients):,} rows.")
    return codes


def _as_text(ids: pd.Index) -> pd.Index:
    return pd.Index(to_labels(ids.to_flat_index().to_series()))


def owners_of(patients: np.ndarray) -> sparse.csr_array:
    """The (patient, row) matrix that adds up each patient's rows, from `read_groups`."""
    return _moves(patients, patients.max() + 1).T.tocsr()


def count_patients(cells: sparse.csr_array, owners: sparse.csr_array) -> np.ndarray:
    """How many patients have each item, in any of their rows."""
    if owners.shape[0] < owners.shape[1]:
        cells = owners @ (cells > 0)
    return np.bincount(cells.indices[cells.data > 0], minlength=cells.shape[1])


def some_patients(count: int) -> str:
    return f"{SMALL_COUNT} or fewer patients" if count <= SMALL_COUNT else f"{count:,} patients"


def _some(items: pd.Index) -> str:
    return quoted(items[:5].tolist()) + (f" and {len(items) - 5:,} more" if len(items) > 5 else "")


def _split(X: Any, columns: Mapping[str, Any] | None) -> dict[str, Any]:
    if isinstance(X, Mapping):
        if not all(isinstance(name, str) for name in X):
            raise InputError("Name each view with text, such as 'diagnoses'.")
        return dict(X)
    if columns is None:
        raise InputError(
            "Give a dictionary of views, such as {'diagnoses': D, 'medications': M}, "
            "or set views={name: columns} to pick them out of one table."
        )
    frame = as_frame(X)

    def spelled(column: str | int) -> str:
        return f"x{column}" if not isinstance(column, str) and f"x{column}" in frame else str(column)

    return {name: _Wide(match_columns(frame, list(map(spelled, chosen)))) for name, chosen in columns.items()}


class _Wide(NamedTuple):
    """Columns picked by `views`, which are never a long table."""

    frame: pd.DataFrame


def _read(name: str, data: Any, notes: list[str]) -> Table:
    try:
        table = _read_any(name, data, notes)
    except InputError as error:
        raise InputError(f"{name}: {error}") from None
    table.cells.eliminate_zeros()
    return table


def _read_any(name: str, data: Any, notes: list[str]) -> Table:
    if isinstance(data, _Wide):
        return Table(_compress(data.frame), data.frame.index, data.frame.columns, "wide")
    if sparse.issparse(data) and data.ndim == 2:
        _require_counts(data.tocoo().data if data.format != "csr" else data.data)
        cells = sparse.csr_array(data.astype(np.float32), copy=False)
        cells.sum_duplicates()
        return Table(cells, None, pd.Index([f"x{j}" for j in range(data.shape[1])]), "array")
    if _is_list_of_codes(data):
        table = _from_long(name, pd.DataFrame({"patient": 0, "code": pd.array(list(data), "str")}), [])
        return Table(table.cells if len(data) else sparse.csr_array((1, 0)), None, table.items, "long")
    frame = as_frame(data)
    if (long := _as_long(frame)) is not None:
        if ignored := [column for column in frame if column not in long]:
            notes.append(f"{name}: a long table uses only patient, code and count, not {_some(pd.Index(ignored))}.")
        elif long.shape[1] > 2 and long.columns[2].casefold() != "count":
            notes.append(f"{name}: the third column, {long.columns[2]!r}, is read as the count.")
        return _from_long(name, long, notes)
    if ids := [column for column in frame if is_named_like_id(column) and frame[column].nunique() > SMALL_COUNT]:
        raise InputError(
            f"Column {ids[0]!r} looks like an id. In a wide table, make it the index. "
            "In a long table, name the columns patient, code and, if there is one, count."
        )
    if _is_long_of_numbers(frame):
        raise InputError(
            f"Columns {quoted(frame.columns[:2])} look like ids and codes, not counts. In a long table, name the "
            "columns patient, code and, if there is one, count. If they are counts, give them as a sparse matrix."
        )
    is_pandas, is_array = isinstance(data, pd.DataFrame), isinstance(data, np.ndarray | list | tuple)
    numbered = is_pandas and data.columns.dtype.kind in "iu" and frame.columns[:1].tolist() != ["x0"]
    items = data.columns if numbered else frame.columns
    return Table(_compress(frame), frame.index if is_pandas else None, items, "array" if is_array else "wide")


def _is_list_of_codes(data: Any) -> bool:
    is_flat = isinstance(data, np.ndarray | pd.Index | pd.api.extensions.ExtensionArray) and data.ndim == 1
    return (is_flat or isinstance(data, list | tuple | set)) and all(isinstance(code, str) for code in data)


def _is_long_of_numbers(frame: pd.DataFrame) -> bool:
    """Whether a narrow table has many values in its first column, as ids do, and no zero in its second, as codes."""
    if frame.shape[1] not in (2, 3) or len(factorize(frame.iloc[:, 0].array, frame.columns[0])[1]) <= _MANY_COUNTS:
        return False
    codes = to_numbers(frame.iloc[:, 1])
    return bool((codes != 0).all() and (codes > 1).any())


def _as_long(frame: pd.DataFrame) -> pd.DataFrame | None:
    """A table is long if it has the columns patient and code, or two or three columns with text in the second."""
    names = {column.casefold(): column for column in frame}
    roles = ["patient", "code", "count"]
    if {"patient", "code"} <= set(names):
        return frame[[names[role] for role in roles if role in names]]
    if frame.shape[1] not in (2, 3) or holds_numbers(frame.dtypes.iloc[1]):
        return None
    # A wide table that was read from a text file has text for its counts.
    words = (label for label in factorize(frame.iloc[:, 1].array, frame.columns[1])[1] if label)
    return frame if is_named_like_id(frame.columns[0]) or any(number_of(word) is None for word in words) else None


def _from_long(name: str, frame: pd.DataFrame, notes: list[str]) -> Table:
    rows, patients = _distinct(frame.iloc[:, 0], label_of, str)
    columns, items = _distinct(frame.iloc[:, 1], code_of, level_key)
    counts = to_numbers(frame.iloc[:, 2]) if frame.shape[1] > 2 else np.ones(len(frame))
    _require_counts(counts)
    if (rows < 0).any():
        raise InputError(f"Column {frame.columns[0]!r} lacks the patient in some rows. Fill them in, or remove them.")
    if not (coded := columns >= 0).all():
        notes.append(f"{name}: a row with no code lists its patient, and adds no item.")
    if np.isnan(counts).any():
        # One blank count must not erase what the patient's other rows say about that code.
        cell = rows.astype(np.int64) * (len(items) + 1) + columns
        counts = np.where(np.isnan(counts) & np.isin(cell, cell[counts > 0]), 0, counts)
    cells = sparse.csr_array((counts[coded], (rows[coded], columns[coded])), (len(patients), len(items)), np.float32)
    if cells.nnz < coded.sum() and frame.shape[1] > 2:
        notes.append(f"{name}: the counts of rows that repeat a patient and a code are added up.")
    return Table(cells, patients, items, "long")


def _distinct(column: pd.Series, read: Any, key: Any) -> tuple[np.ndarray, pd.Index]:
    """Each cell's place among the sorted values, or -1. Spellings with one `key` are one value, so 7 is "7"."""
    if isinstance(column.dtype, np.dtype) and column.dtype.kind in "iu":
        return pd.factorize(column, sort=True)
    codes, labels = factorize(column.array, column.name, read)
    spellings = pd.Series(labels, dtype="str").dropna().sort_values()
    merged, keys = pd.factorize(spellings.map(key), sort=True)
    places = np.full(len(labels), -1)
    places[spellings.index] = merged
    return places[codes], pd.Index(spellings.iloc[np.unique(merged, return_index=True)[1]] if len(keys) else [], "str")


def _compress(frame: pd.DataFrame) -> sparse.csr_array:
    """A few columns at a time, so that a narrow type or a sparse frame is never widened all at once."""
    parts, step = [sparse.csr_array((len(frame), 0), dtype=np.float32)], max(1, _CHUNK_CELLS // max(len(frame), 1))
    for first in range(0, frame.shape[1], step):
        part = frame.iloc[:, first : first + step]
        if all(isinstance(dtype, np.dtype) and holds_numbers(dtype) for dtype in part.dtypes):
            values = part.to_numpy(np.float32)
        else:
            values = np.column_stack([to_numbers(part[column]) for column in part]).astype(np.float32)
        parts.append(sparse.csr_array(values))
        _require_counts(parts[-1].data)
    return sparse.hstack(parts, format="csr")


def _require_counts(values: np.ndarray) -> None:
    if (values < 0).any():
        raise InputError("some counts are negative. Correct them, or use NaN where a count is unknown.")
    if (values > MAX_COUNT).any():
        raise InputError(
            f"some counts are over {MAX_COUNT:,}. If they are codes in a long table, name its columns patient and code."
        )


def _require_zeros(name: str, table: Table) -> None:
    """A pivot leaves NaN for what was not recorded. Read as unknown, that gives every patient every item."""
    cells = table.cells
    if table.form != "long" and cells.nnz == cells.shape[0] * cells.shape[1] and np.isnan(cells.data).any():
        raise InputError(
            f"{name} has missing cells and no zero, as a pivot does. A missing cell is unknown: "
            "where it means that nothing was recorded, fill it with 0. Otherwise give a long table."
        )


def _checked(cells: sparse.csr_array, view: View, notes: list[str]) -> sparse.csr_array:
    if (np.floor(cells.data) < cells.data).any():
        raise InputError(f"{view.name}: some counts are fractional. Count events, such as orders, not doses or rates.")
    if view.binary and (cells.data > 1).any():
        notes.append(f"{view.name}: this view is binary, so an item that a patient has more than once counts once.")
    if np.isnan(cells.data).any():
        notes.append(f"{view.name}: missing counts are unknown, not zero.")
    return cells


def _align(tables: dict[str, Table], notes: list[str], *, must_overlap: bool) -> tuple[pd.Index, dict[str, Any]]:
    """Every view's cells, with a row for each patient that any view has."""
    sizes = {name: table.cells.shape[0] for name, table in tables.items()}
    labelled = {name: table.patients for name, table in tables.items() if table.patients is not None}
    first = next(iter(labelled.values()), pd.RangeIndex(max(sizes.values())))
    agree = all(index.equals(first) for index in labelled.values())
    has_long = any(tables[name].form == "long" for name in labelled)
    numbered = not has_long and all(index.equals(pd.RangeIndex(len(index))) for index in labelled.values())
    if not (min if must_overlap else max)(sizes.values()):
        raise InputError(f"{min(sizes, key=sizes.__getitem__)} has no rows.")
    if len(labelled) < len(tables) and (has_long or not agree):
        raise InputError("Views with and without patient ids cannot be matched. Give every view its ids, or none.")
    if (agree or numbered) and len(set(sizes.values())) > 1:
        raise InputError(
            f"The views have different numbers of rows, {sizes}, and no patient ids to match them by. "
            "Index wide tables by patient, and name a long table's columns patient and code."
        )
    if agree:
        return first, {name: table.cells for name, table in tables.items()}
    everyone, places = _unite(labelled, [name for name, table in tables.items() if table.form != "long"])
    n_views = np.bincount(np.concatenate(list(places.values())))
    matrices = {}
    for name, rows in places.items():
        if must_overlap and not (n_views[rows] > 1).any():
            raise InputError(f"{name} shares no patient id with the other views. Check the ids, and leading zeros.")
        if len(rows) < len(everyone):
            lacking = some_patients(len(everyone) - len(rows))
            notes.append(f"{name}: no row for {lacking} of the other views; they count as having none of its items.")
        matrices[name] = (_moves(rows, len(everyone)).T @ tables[name].cells).tocsr()
    return everyone, matrices


def _unite(labelled: dict[str, pd.Index], wide: list[str]) -> tuple[pd.Index, dict[str, np.ndarray]]:
    """All the patients, in the order of a wide view that has them all or else sorted, and each view's places."""
    stacked = pd.concat([index.to_flat_index().to_series() for index in labelled.values()], ignore_index=True)
    codes, everyone = _distinct(stacked.rename("the patient ids"), label_of, str)
    ends = np.cumsum([len(index) for index in labelled.values()])
    places = dict(zip(labelled, np.split(codes, ends[:-1]), strict=True))
    for name, rows in places.items():
        if (rows < 0).any() or len(np.unique(rows)) < len(rows):
            raise InputError(f"{name}: some patient ids are missing or repeated. Give each wide row its own.")
    for name in wide:
        if len(places[name]) == len(everyone):
            order = places[name].argsort()
            return labelled[name], {view: order[rows] for view, rows in places.items()}
    return everyone, places


def _moves(places: np.ndarray, size: int) -> sparse.csr_array:
    """The matrix that sends each column to its place, and drops those whose place is -1."""
    known = np.flatnonzero(places >= 0)
    return sparse.csr_array((np.ones(len(known), np.float32), (known, places[known])), (len(places), size))


def _match_items(cells: sparse.csr_array, table: Table, view: View, usable: np.ndarray, notes: list[str]) -> Any:
    if table.form == "array" and len(table.items) != view.n_columns:
        raise InputError(f"{view.name} has {len(table.items):,} columns, but the model had {view.n_columns:,}.")
    exact = {str(item): place for place, item in enumerate(view.items.tolist())}
    names = [str(item) for item in table.items.tolist()]
    loose = {} if exact.keys() >= set(names) else {_key(name): place for name, place in exact.items()}
    places = np.array([exact[name] if name in exact else loose.get(_key(name), -1) for name in names], int)
    if table.form != "long" and (places < 0).all():
        raise InputError(f"{view.name} has none of the model's columns, such as {_some(view.items[:3])}. Name them.")
    if table.form == "wide" and (absent := np.setdiff1d(np.flatnonzero(usable), places)).size:
        notes.append(f"{view.name}: no column for {_some(view.items[absent])}, so no patient counts as having them.")
    places[~usable[places]] = -1
    if n_unseen := len(np.unique(cells.indices[(places < 0)[cells.indices] & (cells.data > 0)])):
        notes.append(f"{view.name}: items that the model has not learned are ignored ({n_unseen:,} of them).")
    return cells @ _moves(places, len(view.items))


def _key(name: str) -> str:
    return level_key(name)
