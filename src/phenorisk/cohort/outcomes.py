"""Each decision's outcomes: 1, 0, or NaN where follow-up cannot tell."""

import numpy as np
import pandas as pd

from phenorisk.cohort.code_lists import match_cells
from phenorisk.cohort.description import Outcome
from phenorisk.cohort.events import CodedRows
from phenorisk.cohort.features import Grouping, joined, looking_back
from phenorisk.cohort.timeline import Timeline
from phenorisk.errors import InputError, count_rows
from phenorisk.tables import to_labels
from phenorisk.tables.dates import DAY, day_number

_BUSY_ROWS = 1_000
_MOST_STRAYS = 10
_SILENCE = 30 * DAY


def from_column(outcome: Outcome, cells: pd.Series) -> pd.Series:
    labels = to_labels(cells)
    if outcome.codes is None:
        return labels
    return cells.map(match_cells(cells[labels.notna()].unique(), outcome.codes)).astype(float)


def records_ends(line: Timeline, events: dict[str, CodedRows]) -> dict[str | None, float]:
    """The first second that is not covered, by the outcomes' sources. Death has none, and goes by all tables."""
    sources = {outcome.source for outcome in line.extract.outcomes.values()}
    ends = line.extract.ends
    if ends == "complete" or line.extract.dates != "real":
        return dict.fromkeys(sources, np.inf)
    if not isinstance(ends, str):
        return dict.fromkeys(sources, (day_number(ends) + 1) * DAY)
    lasts = pd.Series({name: _last_record(line, rows) for name, rows in events.items()}, dtype=float)
    if np.isnan(last := lasts.max()):
        raise InputError("No event shows where the records end. Under [extract], set ends to their last day.")
    line.findings.warnings.append(
        f"Follow-up is taken to end with the last event, in {np.datetime64(int(last), 's').astype('datetime64[M]')}. "
        "If any table is complete only up to an earlier day, set ends under [extract]."
    )
    stale = {name: own for name, own in lasts.items() if _is_busy(events[name]) and own < last - _SILENCE}
    return {name: (stale.get(name, last) // DAY + 1) * DAY for name in sources}


def _is_busy(rows: CodedRows) -> bool:
    return bool(rows.cells["n_rows"].sum() >= _BUSY_ROWS)


def _last_record(line: Timeline, rows: CodedRows) -> float:
    """A few rows long after all the others are taken for mistyped years, which would turn unknown outcomes to 0."""
    if not _is_busy(rows) or np.isnan(rows.last_time):
        return rows.last_time
    latest = line.engine.fetch(
        f"SELECT recorded FROM {rows.relation} AS e WHERE recorded <= {int(rows.last_time)} "
        f"ORDER BY recorded DESC LIMIT {_MOST_STRAYS + 1}"
    )["recorded"].astype(float)
    return latest[latest <= latest.min() + _SILENCE].max()


def observation_ends(line: Timeline, decisions: str) -> pd.Series | None:
    """By decision's number, the last second of the period in which its follow-up begins."""
    if (source := line.extract.observation) is None:
        return None
    periods = line.select(source, {"opens": (source.start, "time"), "closes": (source.end, "time")})
    line.check_ids(source, periods.relation)
    is_open = "AND (o.opens IS NULL OR o.opens <= d.begins)" if "opens" in periods.fields else ""
    query = (
        f"SELECT d.n, MAX({line.known('o.closes')}) AS closes FROM {decisions} AS d JOIN {periods.relation} AS o "
        f"ON o.patient = d.patient {is_open} GROUP BY d.n"
    )
    return line.engine.fetch(query).set_index("n")["closes"].astype(float)


def find_events(
    line: Timeline, decisions: str, outcome: Outcome, rows: CodedRows, grouping: Grouping | None
) -> pd.DataFrame:
    """By decision's number: whether an event falls in the window, and whether one was in the look-back."""
    opens, closes = _window(line, outcome)
    inside = f"e.recorded > d.begins AND e.recorded >= d.begins_day + {opens} AND e.happened < d.begins_day + {closes}"
    before = looking_back(line.extract.look_back_days) if outcome.if_existing == "unknown" else "1 = 0"
    query = (
        f"SELECT d.n, MAX(CASE WHEN {inside} THEN 1 ELSE 0 END) AS inside, MAX(CASE WHEN {before} THEN 1 ELSE 0 END) "
        f"AS existing FROM {joined(line, rows, grouping)} JOIN {decisions} AS d ON d.patient = e.patient "
        f"WHERE ({inside}) OR ({before}) GROUP BY d.n"
    )
    return line.engine.fetch(query).set_index("n")


def label(
    line: Timeline,
    name: str,
    outcome: Outcome,
    rows: pd.DataFrame,
    events: pd.DataFrame | None,
    records_end: float,
    observed: pd.Series | None,
) -> np.ndarray:
    """An unfinished window is unknown even with an event in it: to keep only its events would inflate the rate."""
    begins, day, death = (
        rows[column].to_numpy(np.float64, na_value=np.nan) for column in ("begins", "begins_day", "death")
    )
    opens, closes = (day + seconds for seconds in _window(line, outcome))
    died = death < closes
    if events is None:
        happened, existing = died, np.zeros(len(rows), dtype=bool)
    else:
        happened, existing = events.reindex(rows["n"], fill_value=0).to_numpy(bool).T
    followed = closes <= records_end
    if observed is not None:
        followed &= died | (closes <= observed.reindex(rows["n"]).to_numpy() + 1)
    unknown = {
        "follow-up has no start": np.isnan(begins),
        "the patient died before its window": death < np.maximum(begins, opens if outcome.death else begins),
        "follow-up is unfinished": ~followed,
        "it was present before the decision": existing,
        "the patient died within its window, without it": died & ~happened & (outcome.if_dead == "unknown"),
    }
    labels = (happened | (died & (outcome.if_dead == "event"))).astype(np.float64)
    reasons = []
    for reason, applies in unknown.items():
        if n_rows := int((applies & ~np.isnan(labels)).sum()):
            reasons.append(f"in {count_rows(n_rows)} {reason}")
        labels[applies] = np.nan
    if reasons:
        line.findings.warnings.append(f"{name} is unknown, not zero, where it cannot be told: {'; '.join(reasons)}.")
    return labels


def _window(line: Timeline, outcome: Outcome) -> tuple[int, int]:
    """Its first second and the first one after it, from the day on which follow-up begins. The last day counts."""
    return outcome.from_day * DAY, (outcome.days or 0) * DAY + (1 if line.extract.dates == "minutes" else DAY)
