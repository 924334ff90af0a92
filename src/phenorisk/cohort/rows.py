"""The cohort's rows: one for each decision, with age, and the count that is left after each criterion."""

from datetime import date

import numpy as np
import pandas as pd

from phenorisk.cohort.description import Extract
from phenorisk.cohort.sources import Selected
from phenorisk.cohort.timeline import Timeline
from phenorisk.errors import SMALL_COUNT, InputError, count_rows, require_at_most
from phenorisk.tables import to_labels, to_numbers
from phenorisk.tables.dates import DAY, day_number, from_seconds

MAX_DECISIONS = 20_000_000
_OLDEST = 120
_NEVER = day_number(date(2900, 1, 1)) * DAY  # beyond any shifted calendar


class Flow:
    """Rows, and how many decisions and patients each criterion has left. `rows` needs the column `owner`."""

    def __init__(self, rows: pd.DataFrame, criterion: str) -> None:
        self.rows = rows
        self._steps: list[tuple[str, int, int]] = []
        self.note(criterion)

    def note(self, criterion: str) -> None:
        owners = self.rows["owner"].to_numpy()
        self._steps.append((criterion, len(owners), int(np.count_nonzero(np.bincount(owners[owners >= 0])))))

    def keep(self, criterion: str, meets: pd.Series, *, always: bool = False) -> None:
        """A built-in criterion is listed only if it costs a row."""
        if always or not meets.all():
            self.rows = self.rows[meets]
            self.note(criterion)

    def table(self) -> pd.DataFrame:
        return pd.DataFrame(self._steps, columns=["criterion", "decisions", "patients"])


def fetch_rows(line: Timeline, decisions: Selected, patients: Selected) -> Flow:
    """Usable decisions, in order of patient and time. `owner` numbers the person."""
    n_decisions = int(line.engine.fetch(f"SELECT COUNT(*) AS n FROM {decisions.relation} AS d")["n"].iloc[0])
    require_at_most(n_decisions, MAX_DECISIONS, "decisions", "a cohort", "Choose fewer with where.")
    own = [name for name in sorted(decisions.fields) if name.startswith(("decision_", "outcome_"))]
    shared = sorted(name for name in patients.fields - {"patient", "death"} if not name.startswith("unjoined"))
    listed = ", ".join([*(f"d.{name}" for name in own), *(f"p.{name}" for name in shared), "l.death"])
    rows = line.engine.fetch(
        f"SELECT d.n, CAST(d.patient AS VARCHAR) AS patient, d.decided, d.begins, {line.day_of('d.begins')} AS "
        f"begins_day, CASE WHEN p.patient IS NULL THEN 0 ELSE 1 END AS listed, {listed} FROM {decisions.relation} AS d "
        f"LEFT JOIN {patients.relation} AS p ON p.patient = d.patient LEFT JOIN {line.lives} AS l "
        "ON l.patient = d.patient ORDER BY d.n"
    )
    rows = rows.astype(dict.fromkeys({"decided", "begins", "begins_day", "death", "birth"} & set(rows), np.float64))
    if not rows["patient"].is_monotonic_increasing:  # engines differ in how they order text
        rows = rows.sort_values("patient", kind="stable", ignore_index=True)
    rows["person"] = rows["person"].fillna(rows["patient"]) if "person" in rows else rows["patient"]
    rows["owner"] = pd.factorize(rows["person"])[0]
    source = line.extract.decisions
    flow = Flow(rows, "Decisions in the extract")
    flow.keep("Of a known patient", flow.rows["listed"] == 1)
    line.report(source, flow.rows["decided"].isna().sum(), f"{_first(source.time)} is empty. They are left out.")
    flow.keep("With a decision time", flow.rows["decided"].notna())
    _merge_repeats(line, flow, own)
    late = flow.rows["begins"] < flow.rows["decided"]
    line.report(source, late.sum(), f"{_first(source.follow_up_from)} is before the decision. They are left out.")
    flow.keep("Decided before follow-up begins", ~late)
    _keep_the_living(line, flow)
    return flow


def _keep_the_living(line: Timeline, flow: Flow) -> None:
    """Exports fill an empty date of death with a placeholder, such as 9999-12-31 or 1900-01-01."""
    source, death = line.extract.deaths or line.extract.patients, flow.rows["death"]
    if line.extract.dates != "minutes":
        now = (day_number(date.today()) + 2) * DAY
        latest = now if line.extract.dates == "real" and flow.rows["decided"].min() < now + 365 * DAY else _NEVER
        line.report(source, (death > latest).sum(), "the death is in the future, so it is read as no death.")
        flow.rows = flow.rows.assign(death=death.mask(death > latest))
    dead = flow.rows["death"] <= flow.rows["decided"]
    if dead.sum() > max(SMALL_COUNT, len(dead) / 2):
        raise InputError(
            f"{source.file}: the death is before the decision in {count_rows(int(dead.sum()))}. If a date such as "
            "1900-01-01 stands for no death, empty those cells; if not, correct the dates."
        )
    line.report(source, dead.sum(), "the death is before the decision. They are left out: check both dates.")
    flow.keep("Alive at the decision", ~dead)


def _first(columns: int | list[str] | None) -> str:
    return repr(columns[0] if isinstance(columns, list) else columns)


def _merge_repeats(line: Timeline, flow: Flow, own: list[str]) -> None:
    """Rows with one patient and the same times are one decision, as when an operation has several procedures."""
    rows, source = flow.rows, line.extract.decisions
    if not (repeated := rows["n"].duplicated(keep=False)).any():
        return
    merged, repeats = rows.drop_duplicates("n").copy(), rows[repeated]
    treatment = "the patient and times are duplicates of another row. Such rows are one decision"
    disagree = False
    for name in own:
        values = repeats[["n", name]].dropna().drop_duplicates().sort_values(name)
        clashes = values["n"].duplicated(keep="first" if name == "decision_id" else False)
        disagree |= name != "decision_id" and clashes.any()
        merged[name] = merged["n"].map(values[~clashes].set_index("n")[name]).where(repeated, merged[name])
    line.report(
        source,
        len(rows) - len(merged),
        treatment + ", and a column on which they disagree is missing" * bool(disagree) + ".",
    )
    flow.rows = merged
    flow.note("One for each patient and time")


def carried_columns(extract: Extract, rows: pd.DataFrame) -> dict[str, pd.Series]:
    """The ids, age and the columns that the study carries along, under the study's names."""
    columns = {"patient_id": rows["person"]}
    if "decision_id" in rows or extract.patients.person:
        columns["decision_id"] = rows["decision_id" if "decision_id" in rows else "patient"]
    if extract.has_age:
        columns["age"] = _age(extract, rows)
    for prefix, source in (("patient", extract.patients), ("decision", extract.decisions)):
        columns |= {name: to_labels(rows[f"{prefix}_{j}"]) for j, name in enumerate(source.columns)}
    return columns


def _age(extract: Extract, rows: pd.DataFrame) -> pd.Series:
    """Completed years at the decision, from the first of the ways that the study gives which is filled."""
    now, ways = from_seconds(rows["decided"]).dt, []
    if "decision_age" in rows:
        ways.append(_stated_age(rows["decision_age"], extract.decisions.file, extract.decisions.age))
    if "birth" in rows:
        born = from_seconds(rows["birth"]).dt
        ways.append(now.year - born.year - (100 * now.month + now.day < 100 * born.month + born.day))
    if "birth_year" in rows:
        ways.append(now.year - rows["birth_year"])
    if "patient_age" in rows:
        since = now.year - rows["age_year"] if "age_year" in rows else 0
        ways.append(_stated_age(rows["patient_age"], extract.patients.file, extract.patients.age) + since)
    age = ways[0].astype(np.float64)
    for way in ways[1:]:
        age = age.fillna(way)
    file, top = extract.patients.file, extract.patients.top_age
    if n_unborn := int((age < 0).sum()):
        raise InputError(f"{file}: the birth is after the decision in {count_rows(n_unborn)}. Correct or empty it.")
    if top is None and (n_old := int((age > _OLDEST).sum())):
        raise InputError(
            f"{file}: the age is over {_OLDEST} in {count_rows(n_old)}. If that is how the oldest patients are masked, "
            "set top_age = 90 under [extract.patients]; if not, correct the births."
        )
    return age.clip(upper=top)


def _stated_age(cells: pd.Series, file: str, column: str | None) -> pd.Series:
    """ "> 89" is 90."""
    try:
        years = to_numbers(cells.rename(column))
    except InputError as error:
        raise InputError(f"{file}: {error}") from None
    return pd.Series(years + cells.astype("str").str.match(r"\s*>(?!=)").to_numpy(bool), index=cells.index)
