"""The columns that a study names, found in its table."""

from collections.abc import Iterable

import pandas as pd

from phenorisk.tables.findings import Findings
from phenorisk.tables.frames import find_column


def find_columns(table: pd.DataFrame, names: Iterable[str], findings: Findings) -> dict[str, str]:
    """The table's own spelling of each name; no column serves two names. One that it lacks goes to `findings`."""
    names = list(dict.fromkeys(names))
    spare = table.columns.difference(names, sort=False).tolist()
    found = {name: name for name in names if name in table}
    for name in (name for name in names if name not in table):
        with findings.collecting():
            found[name] = find_column(spare, name)
            spare.remove(found[name])
    return found
