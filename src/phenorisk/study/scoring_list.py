"""Who gets a clinic's slots, and why each of the others does not."""

import numpy as np
import pandas as pd

REFERRED, FULL = "referred", "no slot left"
TIED_IN, TIED_OUT = "referred: won a tie for the last slots", "no slot left: lost a tie for the last slots"
REPEAT = "ranked under another row of this patient"
DEAD, ALREADY, OUTSIDE = "recorded as dead", "already referred", "outside the target population"


def rank_rows(
    priority: np.ndarray, patients: pd.Series, periods: np.ndarray, barred: np.ndarray, capacity: int
) -> pd.DataFrame:
    """Each row's rank, refer and status, best first within each period, indexed by the row's position.

    `barred` says in words why a row cannot take a slot, or is empty. A patient takes one slot in a period, at their
    highest priority. Ties go by a hash of the id: that favours no kind of patient, whatever the file's order.
    """
    rows = pd.DataFrame(
        {
            "period": periods,
            "priority": -priority,
            "lot": pd.util.hash_array(patients.to_numpy(object), categorize=False),
            "patient": pd.factorize(patients)[0],
            "status": barred.astype(object),
        }
    ).sort_values(["period", "priority", "lot"], kind="stable")
    is_open = rows["status"] == ""
    repeats = rows.assign(open=is_open).duplicated(["period", "patient", "open"]) & is_open
    ranked = is_open & ~repeats
    rank = ranked.groupby(rows["period"]).cumsum().where(ranked)
    last_in, first_out = (
        rows["priority"].where(rank == place).groupby(rows["period"]).transform("max")
        for place in (capacity, capacity + 1)
    )
    refer, tied = rank <= capacity, ranked & (rows["priority"] == last_in) & (last_in == first_out)
    cases = {REPEAT: repeats, TIED_IN: tied & refer, TIED_OUT: tied, REFERRED: refer, FULL: ranked}
    status = np.select(list(cases.values()), np.array(list(cases), object), rows["status"])
    table = pd.DataFrame({"rank": rank.astype("Int64"), "refer": np.where(refer, "yes", "no"), "status": status})
    return table.iloc[np.lexsort((~ranked, rows["period"]))]
