"""Which groups of an outcome lose their results, and how that is marked."""

import numpy as np
import pandas as pd

from phenorisk.evaluation import OVERALL
from phenorisk.numerics.counts import is_small
from phenorisk.report.rounding import HIDDEN

NOT_ESTIMABLE = "not estimable"
GROUP = ["outcome", "population"]
INTERVAL = ["estimate", "low", "high"]

Groups = set[tuple[str, str]]


def to_hide(counts: pd.DataFrame, already: set[str]) -> set[str]:
    """The groups with a small count, and enough others that the total less the visible groups is not small.

    A group goes in both splits at once: they are stratified alike, so either would give the other away.
    """
    hidden = already | set(counts.index[is_small(counts).any(axis=1)])
    parts = counts.drop(index=OVERALL)
    for partner in parts.sum(axis=1).sort_values(kind="stable").index:
        covered = parts[parts.index.isin(hidden)]
        if len(covered) == 1 or is_small(covered.sum()).any():
            hidden.add(partner)
    return hidden


def is_among(table: pd.DataFrame, groups: Groups) -> np.ndarray:
    return np.array([key in groups for key in zip(table["outcome"], table["population"], strict=True)], dtype=bool)


def masked(table: pd.DataFrame, hidden: Groups) -> pd.DataFrame:
    """A table of metrics or differences with a `status`, and nothing else of the `hidden` groups."""
    is_hidden = is_among(table, hidden)
    status = np.select([is_hidden, table["estimate"].isna()], [HIDDEN, NOT_ESTIMABLE], "")
    values = {name: table[name].astype(float).mask(is_hidden) for name in INTERVAL}
    verdict = {"better": table["better"].where(status == "", "")} if "better" in table else {}
    return table.assign(**values, **verdict, status=status)
