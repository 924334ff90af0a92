"""Whether new patients differ from those a model knows, judged from a summary that describes no one.

Each column is reduced to a few shares: how often it is missing, and how often it is in each category or under each
of a few round numbers. A share has drifted if the change is both large and more than chance.
"""

from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np
import pandas as pd
from scipy.stats import hypergeom

from phenorisk.errors import SMALL_COUNT
from phenorisk.numerics.counts import is_small
from phenorisk.tables import Column, Schema, match_columns, to_numbers
from phenorisk.tables.cells import factorize
from phenorisk.tables.columns import OTHER

FALSE_ALARMS = 0.01
"""The chance of any alarm when nothing has changed, over all columns together."""
SMALLEST_CHANGE = 0.2
"""In Cohen's h: from 50% to 60%, 10% to 17% or 1% to none, or a normal variable moved by a quarter of its SD."""
UNSEEN = -1

_QUANTILES = (0.02, 0.1, 0.25, 0.5, 0.75, 0.9, 0.98)
_SHARES = ["column", "what", "before", "n_before", "now", "n_now", "few"]


def read_values(column: Column, cells: pd.Series) -> np.ndarray:
    """Each cell's number, or its position among the column's levels; NaN if missing and `UNSEEN` if new or rare."""
    if column.kind == "continuous":
        return to_numbers(cells)
    codes, labels = factorize(cells.array, column.name)
    positions = column.encode_labels(labels)[0].astype(float)
    pooled = column.levels.index(OTHER) if OTHER in column.levels else UNSEEN
    positions[positions == pooled] = UNSEEN
    positions[[label is None for label in labels]] = np.nan
    return positions[codes]


def summarise(
    predictors: pd.DataFrame, risks: pd.DataFrame, schema: Schema, patients: np.ndarray | None = None
) -> dict[str, Any]:
    """A JSON-able baseline of the schema's columns and of the same rows' risks. `patients` labels repeated patients.

    Its cut points are round numbers with more than ten patients between any two. A share that rests on ten or fewer
    is stored as 0 or 1.
    """
    owners = _owners(patients, len(predictors))
    columns = {column.name: _summarise(column, values, owners) for column, values in _read(predictors, risks, schema)}
    return {"size": float(f"{_effective_size(owners):.2g}"), "columns": columns}


def find_drift(
    baseline: Mapping[str, Any],
    predictors: pd.DataFrame,
    risks: pd.DataFrame,
    schema: Schema,
    patients: np.ndarray | None = None,
) -> pd.DataFrame:
    """Each column's largest change, drifted ones first: column, what, before, now, size (Cohen's h) and drifted.

    `now` and `size` are NaN where they rest on ten or fewer patients, so the table can be shared.
    """
    owners = _owners(patients, len(predictors))
    sizes = baseline["size"], _effective_size(owners)
    records = [
        (column.name, *share)
        for column, values in _read(predictors, risks, schema)
        for share in _shares(column, baseline["columns"][column.name], values, owners, *sizes)
    ]
    table = pd.DataFrame(records, columns=_SHARES)
    before, n_before, now, n_now = (table[name].to_numpy(float) for name in _SHARES[2:6])
    # A stored 0 or 1 may stand for a few patients, so it is given the benefit of the doubt.
    doubt = np.where(np.isin(before, (0, 1)), SMALL_COUNT / np.maximum(n_before, SMALL_COUNT), 0)
    nearest = now.clip(before - doubt, before + doubt)
    size = 2 * np.abs(np.arcsin(np.sqrt(now)) - np.arcsin(np.sqrt(nearest)))
    drifted = size >= SMALLEST_CHANGE
    drifted[drifted] = _chance(*(part[drifted] for part in (nearest, n_before, now, n_now))) < FALSE_ALARMS / len(table)
    table = table.assign(size=size, drifted=drifted)
    table = table.sort_values(["drifted", "size"], ascending=False, kind="stable").drop_duplicates("column")
    shown = {name: table[name].mask(table["few"]).round(3) for name in ("now", "size")}
    return table.assign(**shown)[["column", "what", "before", "now", "size", "drifted"]].reset_index(drop=True)


def describe_drift(table: pd.DataFrame) -> list[str]:
    """A line for each drifted column of `find_drift`'s table."""
    return [
        f"{column}: no longer {what} in {before:.0%} of rows"
        if np.isnan(now)
        else f"{column}: {what} in {now:.0%} of rows, against {before:.0%} before"
        for column, what, before, now in table.loc[table["drifted"], ["column", "what", "before", "now"]].to_numpy()
    ]


def _read(predictors: pd.DataFrame, risks: pd.DataFrame, schema: Schema) -> Iterator[tuple[Column, np.ndarray]]:
    frame = match_columns(predictors, [column.name for column in schema.columns])
    for column, (_, cells) in zip(schema.columns, frame.items(), strict=True):
        yield column, read_values(column, cells)
    for outcome, cells in risks.items():
        yield Column(f"predicted {outcome}", "continuous"), cells.to_numpy(float)


def _owners(patients: np.ndarray | None, n_rows: int) -> np.ndarray:
    return np.arange(n_rows) if patients is None else pd.factorize(patients, use_na_sentinel=False)[0]


def _effective_size(owners: np.ndarray) -> float:
    """Kish's size: what the rows would be worth if each patient's were all alike."""
    return float(len(owners) ** 2 / (np.bincount(owners) ** 2).sum())


def _n_patients(owners: np.ndarray) -> int:
    """Exact up to a small count, which is all that is asked of it."""
    first = len(set(owners[: 10 * SMALL_COUNT].tolist()))
    return first if first > SMALL_COUNT else len(pd.unique(owners))


def _is_few(rows: np.ndarray, owners: np.ndarray) -> bool:
    return bool(is_small(_n_patients(owners[rows])) or is_small(_n_patients(owners[~rows])))


def _safe_share(rows: np.ndarray, owners: np.ndarray) -> float:
    share = float(rows.mean()) if len(rows) else 0.0
    if _is_few(rows, owners):
        return float(_n_patients(owners[~rows]) <= SMALL_COUNT < _n_patients(owners[rows]))
    return float(f"{share:.3g}")


def _summarise(column: Column, values: np.ndarray, owners: np.ndarray) -> dict[str, Any]:
    missing = np.isnan(values)
    summary: dict[str, Any] = {"missing": _safe_share(missing, owners)}
    values, owners = values[~missing], owners[~missing]
    if column.kind == "continuous":
        return summary | _summarise_numbers(values, owners)
    # Levels with few patients leave the total too, or the other shares would add up to theirs.
    thin = [level for level in np.unique(values) if _n_patients(owners[values == level]) <= SMALL_COUNT]
    kept = values[~np.isin(values, thin)].astype(int)
    shares = np.bincount(kept - UNSEEN, minlength=len(column.levels) + 1) / max(len(kept), 1)
    return summary | {"shares": [float(f"{share:.3g}") for share in shares]}


def _summarise_numbers(values: np.ndarray, owners: np.ndarray) -> dict[str, Any]:
    """The share under each cut point, and a range well beyond all but the few most extreme patients."""
    by_patient = pd.Series(values).groupby(owners)
    lowest, highest = np.sort(by_patient.min()), np.sort(by_patient.max())
    if len(lowest) <= 2 * SMALL_COUNT or (width := highest[-1 - SMALL_COUNT] - lowest[SMALL_COUNT]) <= 0:
        return {"cuts": [], "shares": [], "range": None}
    low, high, quantiles = lowest[SMALL_COUNT], highest[-1 - SMALL_COUNT], np.quantile(values, _QUANTILES)
    digits = 1 - int(np.floor(np.log10(np.ptp(quantiles[2:-2]) or width)))
    cuts: list[float] = []
    # Halfway between round numbers, where recorded values seldom lie. One more step up separates a tied quantile.
    for cut in np.unique([quantiles.round(digits) + step * 10.0**-digits for step in (-0.5, 0.5)]).round(digits + 1):
        between = (values < cut) & (values >= (cuts[-1] if cuts else -np.inf))
        enough = min(_n_patients(owners[between]), _n_patients(owners[values >= cut])) > SMALL_COUNT
        if enough and between.mean() >= _QUANTILES[0] / 2:
            cuts.append(float(cut))
    return {
        "cuts": cuts,
        "shares": [float(f"{(values < cut).mean():.3g}") for cut in cuts],
        "range": [round(float(end), digits - 1) for end in (low - width / 2, high + width / 2)],
    }


def _shares(
    column: Column, stored: Mapping[str, Any], values: np.ndarray, owners: np.ndarray, n_before: float, n_now: float
) -> Iterator[tuple[str, float, float, float, float, bool]]:
    """What is counted, its share and effective size before and now, and whether few patients lie on one side."""
    missing = np.isnan(values)
    yield "missing", stored["missing"], n_before, missing.mean(), n_now, _is_few(missing, owners)
    if missing.all():
        return
    n_before, n_now = n_before * (1 - stored["missing"]), n_now * (1 - missing.mean())
    values, owners = values[~missing], owners[~missing]
    if column.kind == "continuous":
        tests = ((f"under {cut:g}", values < cut) for cut in stored["cuts"])
    else:
        names = ("a new or rare category", *(f"equal to {level}" for level in column.levels))
        tests = ((name, values == level) for level, name in enumerate(names, UNSEEN))
    for position, ((what, rows), before) in enumerate(zip(tests, stored["shares"], strict=True)):
        if not (column.kind == "binary" and position == 1 and OTHER not in column.levels):  # the other level's mirror
            yield what, before, n_before, rows.mean(), n_now, _is_few(rows, owners)


def _chance(before: np.ndarray, n_before: np.ndarray, now: np.ndarray, n_now: np.ndarray) -> np.ndarray:
    """Fisher's exact test on the effective counts: twice the smaller tail."""
    n_before, n_now = n_before.round(), n_now.round()
    count = (now * n_now).round()
    margins = n_before + n_now, (before * n_before).round() + count, n_now
    return np.nan_to_num(2 * np.minimum(hypergeom.cdf(count, *margins), hypergeom.sf(count - 1, *margins)), nan=1)
