"""The table of characteristics, with counts rounded and small ones hidden."""

from collections.abc import Iterator

import numpy as np
import pandas as pd

from phenorisk.errors import SMALL_COUNT
from phenorisk.evaluation import OVERALL
from phenorisk.evaluation.drift import UNSEEN, read_values
from phenorisk.evaluation.inputs import population_labels
from phenorisk.numerics.counts import to_step
from phenorisk.report.rounding import ALL_BUT_FEW, FEW, HIDDEN, MOST_FEW, part_status, parts_to_step, rounded
from phenorisk.tables import Column, Schema, match_columns
from phenorisk.tables.columns import OTHER

ROWS, MEDIAN, MISSING = "(rows)", "(median)", "(missing)"
_COLUMNS = ["characteristic", "level", "population", "rows", "share", "median", "low", "high", "status"]
_MOST_POPULATIONS = 4
_FEWEST_FOR_QUARTILES = 4 * (SMALL_COUNT + 1)


def characteristics(table: pd.DataFrame, schema: Schema, populations: pd.Series, patients: np.ndarray) -> pd.DataFrame:
    """The schema's columns in each population, or over all rows if there are over four. It is safe to share.

    A number has its median and quartiles (`low`, `high`); a level has its rows and their share. No total over the
    populations stands beside them.
    """
    labels = population_labels(populations)
    strata = {name: labels == name for name in sorted(set(labels))}
    if not 1 < len(strata) <= _MOST_POPULATIONS:
        strata = {OVERALL: np.ones(len(labels), dtype=bool)}
    counter = _Counter(pd.factorize(patients)[0])
    sizes = {name: counter.rounded(rows) for name, rows in strata.items()}
    strata = {name: rows for name, rows in strata.items() if sizes[name] > 2 * MOST_FEW}
    records = [{"characteristic": ROWS, "level": "", "population": name, "rows": sizes[name]} for name in strata]
    frame = match_columns(table, [column.name for column in schema.columns])
    for column, (_, cells) in zip(schema.columns, frame.items(), strict=True):
        values = read_values(column, cells)
        levels = _levels(column, values, counter)
        for name, rows in strata.items():
            found = [_quartiles(values, rows, counter)] if column.kind == "continuous" else []
            found += _shares(levels, rows, counter, exhaustive=column.kind == "categorical")
            records += [{"characteristic": column.name, "population": name} | record for record in found]
    result = pd.DataFrame([{"status": ""} | record for record in records], columns=_COLUMNS)
    return rounded(result.astype({"rows": "Int64"} | dict.fromkeys(_COLUMNS[4:8], float)))


class _Counter:
    def __init__(self, patients: np.ndarray) -> None:
        self._patients, self._most_rows = patients, np.bincount(patients).max()

    def has_under(self, n_patients: int, rows: np.ndarray) -> bool:
        return rows.sum() < n_patients * self._most_rows and len(np.unique(self._patients[rows])) < n_patients

    def rounded(self, rows: np.ndarray) -> float:
        """Many rows of few patients count as none."""
        return 0.0 if self.has_under(SMALL_COUNT + 1, rows) else float(to_step(rows.sum()))


def _levels(column: Column, values: np.ndarray, counter: _Counter) -> dict[str, np.ndarray]:
    """The rows of each level. One that few patients have is not even named."""
    levels = {}
    if column.kind == "binary":
        levels[column.levels[1]] = values == 1
    elif column.kind == "categorical":
        levels = {level: values == position for position, level in enumerate(column.levels)}
        levels = {level: rows for level, rows in levels.items() if not counter.has_under(SMALL_COUNT + 1, rows)}
        named = [position for position, level in enumerate(column.levels) if level in levels]
        if (rest := (values >= UNSEEN) & ~np.isin(values, named)).any():
            levels[OTHER] = rest
    return levels | ({MISSING: np.isnan(values)} if np.isnan(values).any() else {})


def _shares(levels: dict[str, np.ndarray], rows: np.ndarray, counter: _Counter, *, exhaustive: bool) -> Iterator[dict]:
    exact = np.array([(rows & level).sum() for level in levels.values()])
    size, counts = counter.rounded(rows), parts_to_step(exact, exact.cumsum())
    status = part_status(counts, size).astype(object)
    status[[counter.has_under(SMALL_COUNT + 1, rows & level) for level in levels.values()]] = FEW
    status[[counter.has_under(SMALL_COUNT + 1, rows & ~level) for level in levels.values()]] = ALL_BUT_FEW
    # The total less the levels on show must not be small either.
    for position in np.argsort(counts, kind="stable"):
        has_gap = (status == FEW).any() or (len(levels) > 1 and not exhaustive)
        if has_gap and not status[position] and size - counts[status == ""].sum() <= MOST_FEW:
            status[position] = HIDDEN
    for level, count, gap in zip(levels, counts, status, strict=True):
        yield {"level": level} | ({"status": gap} if gap else {"rows": count, "share": count / size})


def _quartiles(values: np.ndarray, rows: np.ndarray, counter: _Counter) -> dict:
    """To two digits of their spread, as a quartile is otherwise one patient's value."""
    known = rows & ~np.isnan(values)
    if counter.has_under(_FEWEST_FOR_QUARTILES, known):
        return {"level": MEDIAN, "status": HIDDEN}
    quartiles = np.quantile(values[known], [0.5, 0.25, 0.75])
    if spread := np.ptp(quartiles):
        quartiles = quartiles.round(1 - int(np.floor(np.log10(spread))))
    return {"level": MEDIAN} | dict(zip(["median", "low", "high"], quartiles, strict=True))
