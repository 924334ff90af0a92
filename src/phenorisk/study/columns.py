"""The columns that a study names, found in its table."""

from collections.abc import Iterable
from difflib import get_close_matches

import pandas as pd

from phenorisk.errors import InputError
from phenorisk.study.findings import Findings
from phenorisk.tables import match_columns


def find_columns(table: pd.DataFrame, names: Iterable[str], findings: Findings) -> dict[str, str]:
    """The table's own spelling of each name; no column serves two names. One that it lacks goes to `findings`."""
    names = list(dict.fromkeys(names))
    spare = pd.DataFrame([table.columns], columns=table.columns).drop(columns=names, errors="ignore")
    found = {name: name for name in names if name in table}
    for name in (name for name in names if name not in table):
        with findings.collecting():
            found[name] = _match_loosely(spare, name)
            spare = spare.drop(columns=found[name])
    return found


def _match_loosely(header: pd.DataFrame, name: str) -> str:
    """`header` has one row, which holds each column's own name."""
    try:
        return match_columns(header, [name]).iat[0, 0]
    except InputError:
        near = get_close_matches(name, header.columns, n=1)
        fix = f"Did you mean {near[0]!r}?" if near else "Correct the name, or add the column."
        raise InputError(f"There is no column {name!r}. {fix}") from None
