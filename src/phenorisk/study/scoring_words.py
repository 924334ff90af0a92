"""What a referral list says about each row: its main reasons, its phenotypes and its warnings."""

from collections.abc import Iterable, Iterator, Mapping
from typing import Any

import numpy as np
import pandas as pd

from phenorisk.evaluation.drift import UNSEEN, read_values
from phenorisk.models.hitf.estimator import HITF
from phenorisk.models.hitf.fitting import has_phenotype
from phenorisk.tables import Column, Schema
from phenorisk.tables.cells import FLAG_WORDS, factorize, level_key
from phenorisk.tables.frames import loose

_MOST_NAMED = 5
_MOST_PHENOTYPES = 3
_LONGEST_VALUE = 60
_CODED = ("sex", "gender")
"""Columns whose 0 and 1 do not mean no and yes."""

Remark = tuple[np.ndarray, Any]
"""Some rows' positions, and one text for them all or a text for each."""


def join_remarks(remarks: Iterable[Remark], n_rows: int, lead: str = "", most: int = 10**9, gap: str = "; ") -> Any:
    """Each row's texts in one, after `lead`. Past the first `most`, they are only counted."""
    texts, counts = np.full(n_rows, "", object), np.zeros(n_rows, int)
    for rows, text in remarks:
        room = counts[rows] < most
        shown = rows[room]
        before = np.where(counts[shown] > 0, texts[shown] + gap, lead)
        texts[shown] = before + (text if isinstance(text, str) else text[room])
        counts[rows] += 1
    over = np.flatnonzero(counts > most)
    texts[over] += np.array([f" and {count - most} more" for count in counts[over]], object)
    return texts


def filled(texts: np.ndarray) -> Remark:
    rows = np.flatnonzero(texts != "")
    return rows, texts[rows]


def describe_reasons(leading: np.ndarray, inputs: pd.DataFrame, schema: Schema, labels: Mapping[str, str]) -> Any:
    """`leading` is (row, place): positions among the schema's columns, or -1."""
    words = np.full(leading.shape, "", object)
    for position in np.unique(leading[leading >= 0]):
        column, (rows, places) = schema.columns[position], np.nonzero(leading == position)
        words[rows, places] = _with_values(column, inputs[column.name].iloc[rows], labels)
    return join_remarks(map(filled, words.T), len(leading), "Higher risk associated with ")


def describe_values(
    inputs: pd.DataFrame, schema: Schema, labels: Mapping[str, str], baseline: Mapping[str, Any] | None
) -> Iterator[Remark]:
    """Each row's values that are far outside the training data's, new to the model, or missing."""
    stored = baseline["columns"] if baseline else {}
    extreme, unseen, missing = list[Remark](), list[Remark](), list[Remark]()
    # Gaps that are unusual come first, as a wide extract has many that are not.
    for column in sorted(schema.columns, key=lambda column: stored.get(column.name, {}).get("missing", 0)):
        cells = inputs[column.name]
        values = read_values(column, cells)
        low, high = stored.get(column.name, {}).get("range") or (-np.inf, np.inf)
        is_number = column.kind == "continuous"
        odd = np.flatnonzero((values < low) | (values > high) if is_number else values == UNSEEN)
        (extreme if is_number else unseen).append((odd, _with_values(column, cells.iloc[odd], labels)))
        missing.append((np.flatnonzero(np.isnan(values)), labels.get(column.name, column.name)))
    kinds = {"Far outside the training range: ": extreme, "New or rare category: ": unseen, "Missing: ": missing}
    for lead, remarks in kinds.items():
        yield filled(join_remarks(remarks, len(inputs), lead, _MOST_NAMED, ", "))


def describe_phenotypes(model: HITF, scores: np.ndarray) -> Any:
    """The names of each row's phenotypes, the strongest first."""
    table = model.phenotypes().set_index("phenotype").loc[model.get_feature_names_out()]
    names = np.array([f"{key.replace('_', ' ')} ({name})" for key, name in table["name"].items()], object)
    order = np.argsort(-scores, axis=1, kind="stable")[:, :_MOST_PHENOTYPES]
    words = np.where(np.take_along_axis(has_phenotype(scores), order, axis=1), names[order], "")
    return join_remarks(map(filled, words.T), len(scores))


def _with_values(column: Column, cells: pd.Series, labels: Mapping[str, str]) -> np.ndarray:
    codes, values = factorize(cells.array, column.name)
    name = labels.get(column.name, column.name)
    return np.array([_phrase(column, name, value) for value in values], object)[codes]


def _phrase(column: Column, name: str, value: str | None) -> str:
    if value is None:
        return f"{name} not recorded"
    is_flag = column.kind == "binary" and column.level_numbers == (0, 1) and loose(column.name) not in _CODED
    if is_flag and level_key(value) in FLAG_WORDS:
        value = "yes" if FLAG_WORDS[level_key(value)] else "no"
    elif column.kind == "continuous" and len(value) > 8 and value.replace(".", "").lstrip("-").isdecimal():
        value = f"{float(value):.6g}"
    return f"{name} = {value[:_LONGEST_VALUE]}"
