"""The columns that a study names, found in its table."""

from collections.abc import Iterable
from difflib import get_close_matches

import pandas as pd

from phenorisk.errors import InputError
from phenorisk.study.findings import Findings
from phenorisk.tables import match_columns


def find_columns(table: pd.DataFrame, names: Iterable[str], findings: Findings) -> dict[str, str]:
    """The table's own spelling of each name. One that it lacks is an error in `findings`."""
    header = pd.DataFrame([table.columns], columns=table.columns)
    found = {}
    for name in names:
        try:
            found[name] = name if name in table else match_columns(header, [name]).iat[0, 0]
        except InputError:
            near = get_close_matches(name, table.columns, n=1)
            fix = f"Did you mean {near[0]!r}?" if near else "Correct the name, or add the column."
            findings.errors.append(f"There is no column {name!r}. {fix}")
    return found
