"""Any table in memory as a pandas frame, and its columns found by name."""

from collections import Counter
from collections.abc import Iterable, Sequence
from difflib import get_close_matches
from typing import Any

import narwhals as nw
import numpy as np
import pandas as pd
from scipy import sparse

from phenorisk.errors import InputError


def as_frame(data: Any, *, prefix: str = "x") -> pd.DataFrame:
    """A pandas or Polars table, array or sparse matrix as a pandas frame whose column names are text.

    Unnamed columns become x0, x1... A sparse matrix stays sparse. `data` is never changed.
    """
    frame = _to_pandas(data)
    labels = frame.columns.tolist()
    unnamed = labels == list(range(len(labels)))
    names = [f"{prefix}{label}" if unnamed else str(label) for label in labels]
    require_distinct(names, "The table")
    return frame if names == labels else frame.set_axis(names, axis="columns")


def _to_pandas(data: Any) -> pd.DataFrame:
    if isinstance(data, pd.DataFrame):
        return data
    if isinstance(data, pd.Series):
        return data.to_frame()
    if sparse.issparse(data):
        return _from_sparse(data)
    table = nw.from_native(data, allow_series=True, pass_through=True)
    if isinstance(table, nw.LazyFrame):
        table = table.collect()
    if isinstance(table, nw.Series):
        return pd.DataFrame({table.name or 0: _from_narwhals(table)})
    if isinstance(table, nw.DataFrame):
        return pd.DataFrame({column.name: _from_narwhals(column) for column in table.iter_columns()})
    return _from_array(data)


def _from_narwhals(column: nw.Series[Any]) -> Any:
    if column.dtype in (nw.Categorical, nw.Enum):
        return pd.Categorical(column.to_list())
    if column.dtype.is_integer() and column.null_count():  # floats would round long ids
        return pd.array(column.to_list())
    return column.to_list() if column.dtype.is_nested() else column.to_numpy()


def _from_sparse(matrix: Any) -> pd.DataFrame:
    columns = sparse.csc_array(matrix.reshape(-1, 1) if matrix.ndim == 1 else matrix, copy=True)
    columns.sum_duplicates()
    # DataFrame.sparse.from_spmatrix would turn a float matrix's zeros into NaN.
    arrays = {j: pd.arrays.SparseArray.from_spmatrix(columns[:, j : j + 1]) for j in range(columns.shape[1])}
    return pd.DataFrame(arrays, copy=False)


def _from_array(data: Any) -> pd.DataFrame:
    is_list = isinstance(data, list | tuple)
    if is_list and len({len(row) if isinstance(row, list | tuple | np.ndarray) else -1 for row in data}) > 1:
        raise InputError("The rows differ in length. Give every row one value for each column.")
    array = np.array(data, dtype=object) if is_list else np.asanyarray(data)
    if array.ndim not in (1, 2):
        raise InputError(
            f"Expected a data frame, or an array of one or two dimensions, but got a {type(data).__name__} "
            f"of {array.ndim} dimensions. To read a file, call phenorisk.tables.read_table."
        )
    return pd.DataFrame(array, copy=False).infer_objects()


def require_distinct(names: Iterable[str], source: str) -> None:
    if repeated := [name for name, count in Counter(names).items() if count > 1]:
        raise InputError(f"{source} has more than one column named {quoted(repeated)}. Give each its own name.")


def quoted(names: Iterable[str]) -> str:
    return ", ".join(map(repr, names))


def loose(name: str) -> str:
    """A name without letter case, spaces or underscores."""
    return "".join(name.casefold().replace("_", " ").split())


def match_columns(frame: pd.DataFrame, names: Sequence[str]) -> pd.DataFrame:
    """Those columns, in that order and under those names.

    An exact name wins. Otherwise letter case, spaces and underscores are ignored, if that leaves one match.
    """
    names = list(names)
    frame = as_frame(frame)
    position = {name: j for j, name in enumerate(frame.columns.tolist())}
    if absent := [name for name in dict.fromkeys(names) if name not in position]:
        wanted = set(names)
        position |= _match_loosely(absent, {name: j for name, j in position.items() if name not in wanted})
    return frame.take([position[name] for name in names], axis="columns").set_axis(names, axis="columns")


def find_column(columns: Sequence[str], name: str) -> str:
    """The spelling that `name` has among `columns`."""
    matches = [name] if name in columns else [column for column in columns if loose(column) == loose(name)]
    if len(matches) != 1:
        near = matches or get_close_matches(name, columns, n=1)
        fix = f"Did you mean {near[0]!r}?" if near else "Correct the name, or add the column."
        raise InputError(f"There is no column {name!r}. {fix}")
    return matches[0]


def _match_loosely(names: list[str], spare: dict[str, int]) -> dict[str, int]:
    candidates: dict[str, list[str]] = {}
    for name in spare:
        candidates.setdefault(loose(name), []).append(name)
    claims = Counter(map(loose, names))
    matches = {name: candidates.get(loose(name), []) for name in names}
    if missing := [name for name, found in matches.items() if len(found) != 1 or claims[loose(name)] > 1]:
        near = dict.fromkeys(found for name in missing for found in matches[name])
        hint = f" The match with {quoted(near)} is ambiguous." if near else ""
        raise InputError(f"The table has no column named {quoted(missing)}.{hint} Add or rename each one.")
    return {name: spare[found[0]] for name, found in matches.items()}
