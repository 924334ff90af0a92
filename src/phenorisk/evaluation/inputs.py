"""Outcomes, any model's predictions and the rows' labels, as checked arrays."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from phenorisk.errors import InputError
from phenorisk.tables import as_frame

OVERALL = "overall"
"""The `population` of results for all rows together."""

UNKNOWN = "(missing)"
"""The level of a named group for rows that have none."""

MAX_LEVELS = 50


@dataclass(frozen=True)
class Rows:
    """`observed` has NaN for unknown. Each model's table has its columns, and no gap where the outcome is known."""

    observed: pd.DataFrame
    predicted: dict[str, pd.DataFrame]

    def is_binary(self, outcome: str) -> bool:
        return bool(self.observed[outcome].dropna().isin((0, 1)).all())

    def table(self, data: Any, name: str) -> pd.DataFrame:
        """Something that is given for each row, as a frame with the outcomes' row labels."""
        return _aligned(data, self.observed.index, name)

    def column(self, data: Any, name: str) -> pd.Series:
        table = self.table(data, name)
        if table.shape[1] != 1:
            raise InputError(f"{name} has {table.shape[1]} columns. Give one value a row.")
        return table.iloc[:, 0]

    def groups(self, groups: Any) -> dict[str, np.ndarray]:
        """Each named column's level for each row, as text."""
        if groups is None:
            return {}
        columns = groups if isinstance(groups, Mapping) else self.table(groups, "groups")
        return {
            str(name): group_labels(self.column(cells, f"The group {name!r}"), name) for name, cells in columns.items()
        }


def read_rows(outcomes: Any, predictions: Any) -> Rows:
    observed = as_frame(outcomes, prefix="y")
    models = predictions if isinstance(predictions, Mapping) else {"model": predictions}
    if observed.empty or not models:
        raise InputError("There is nothing to evaluate. Give at least one row, one outcome and one model.")
    values = {name: numbers(cells, f"Outcome {name!r}") for name, cells in observed.items()}
    observed = pd.DataFrame(values, observed.index)
    rows = Rows(observed, {str(model): _predictions(data, str(model), observed) for model, data in models.items()})
    for outcome, truth in observed.items():
        binary = rows.is_binary(outcome)
        for model, table in rows.predicted.items():
            given = table[outcome].to_numpy()[truth.notna()]
            if np.isnan(given).any():
                raise InputError(f"{model!r} has missing predictions of {outcome!r}. Give one for every row.")
            are_risks = ((given >= 0) & (given <= 1)).all()
            if binary and not are_risks:
                raise InputError(f"{outcome!r} is binary, so {model!r} must predict risks between 0 and 1.")
            if not binary and are_risks and truth.nunique() <= 3 and (truth.dropna() % 1 == 0).all():
                raise InputError(
                    f"{model!r} predicts risks, but {outcome!r} holds {sorted(truth.dropna().unique().tolist())}. "
                    "Code the event as 1, its absence as 0 and an unknown outcome as NaN."
                )
    return rows


def numbers(column: pd.Series, name: str) -> np.ndarray:
    if column.dtype == object:  # True and False with gaps
        column = column.convert_dtypes()
    if not pd.api.types.is_numeric_dtype(column) and column.notna().any():
        raise InputError(f"{name} has type {column.dtype}. Give numbers, with 0 and 1 for no and yes.")
    values = column.to_numpy(float, na_value=np.nan)
    if np.isinf(values).any():
        raise InputError(f"{name} holds an infinite value. Correct it.")
    return values


def population_labels(populations: Any) -> np.ndarray:
    """Populations as text, none of which can be mistaken for `OVERALL`."""
    labels = pd.Series(np.asarray(populations, dtype=object))
    if labels.isna().any():
        raise InputError("Some rows have no population. Give every row one.")
    return labels.astype(str).replace(OVERALL, f"{OVERALL} (population)").to_numpy()


def group_labels(cells: pd.Series, name: str) -> np.ndarray:
    if cells.nunique() > MAX_LEVELS:
        raise InputError(
            f"The group {name!r} has over {MAX_LEVELS} different values. Merge them, or put them in bands."
        )
    return population_labels(cells.astype(object).where(cells.notna(), UNKNOWN))


def _aligned(data: Any, index: pd.Index, name: str) -> pd.DataFrame:
    table = as_frame(data.to_series() if isinstance(data, pd.Index) else data)
    if len(table) != len(index):
        raise InputError(f"{name} has {len(table)} rows for {len(index)} rows of outcomes.")
    has_labels = isinstance(data, pd.Series | pd.DataFrame)
    if has_labels and not table.index.equals(index) and set(table.index) == set(index):
        raise InputError(f"{name} has the outcomes' row labels in another order. Put both in the same order.")
    return table.set_axis(index)


def _predictions(data: Any, model: str, observed: pd.DataFrame) -> pd.DataFrame:
    """A frame's columns match by name, also as `predict_risk` names them. An array's match by position."""
    table, outcomes = _aligned(data, observed.index, repr(model)), list(observed.columns)
    found = {
        outcome: name
        for outcome in outcomes
        for name in (f"mean_{outcome}", f"risk_{outcome}", outcome)
        if name in table
    }
    has_names = hasattr(data, "columns") and list(table) != [f"x{position}" for position in range(table.shape[1])]
    if not has_names:
        if len(outcomes) == 1 and table.shape[1] == 2 and np.allclose(table.sum(axis=1, numeric_only=True), 1):
            table = table.iloc[:, 1:]  # scikit-learn's predict_proba
        if table.shape[1] != len(outcomes):
            raise InputError(f"{model!r} has {table.shape[1]} columns of predictions for {len(outcomes)} outcomes.")
        found = dict(zip(outcomes, table.columns, strict=True))
    if missing := [outcome for outcome in outcomes if outcome not in found]:
        raise InputError(f"{model!r} has no predictions of {missing}. Give it a column for each outcome.")
    return pd.DataFrame({name: numbers(table[found[name]], f"{model!r}'s {name!r}") for name in outcomes}, table.index)
