"""Columns of the patients' or decisions' files that were filled in after the decision.

Events are dated, so their windows keep the future out. These columns are not, so they are judged by role and name.
"""

import re

from phenorisk.cohort.description import Extract
from phenorisk.tables.frames import loose

_LATER = re.compile(
    r"disch|death|died|deceased|expire|mortal|lengthofstay|readmi|outtime|(?:post|intra)_?op|bloodloss$|"
    r"(?:icu|hospital|bed)days|\b(?:dod|los|ebl|dead|alive|outcome|actual|complications?)\b"
)
_ADVICE = (
    "but by its name it is filled in after the decision. Remove it; or if it is known by then, add "
    "known_at_decision = [{!r}] under [extract]."
)
_ADMISSION = re.compile(r"admi(?:t|ssion)")


def find_hindsight(extract: Extract, uses: dict[str, list[str]]) -> list[str]:
    """An error for each such column among `uses`, which lists the columns by what they are used for."""
    carried = {loose(name): column for name, column in (extract.patients.columns | extract.decisions.columns).items()}
    outcomes = [*(extract.patients.death or []), *(outcome.column or "" for outcome in extract.outcomes.values())]
    vouched, errors = set(map(loose, extract.known_at_decision)), []
    for use, names in uses.items():
        for name in (name for name in names if loose(name) in carried):
            column = carried[loose(name)]
            if loose(column) in map(loose, outcomes):
                errors.append(f"{name!r} is used {use}, but {column!r} records an outcome or a death. Remove it.")
            elif not vouched & {loose(name), loose(column)} and any(map(_sounds_later, (name, column))):
                errors.append(f"{name!r} is used {use}, {_ADVICE.format(name)}")
    filters = [name for rows in (extract.patients, extract.decisions) for name in (*rows.where, *rows.unless)]
    own = [*(extract.decisions.code or []), *filter(None, [extract.decisions.age, extract.patients.age])]
    errors += [
        f"{name!r} gives the decision's code or age, {_ADVICE.format(name)}"
        for name in own
        if loose(name) not in vouched and _sounds_later(name)
    ]
    return errors + [
        f"{name!r} chooses the patients or decisions, {_ADVICE.format(name)}"
        for name in filters
        if loose(name) not in vouched and _sounds_later(name)
    ]


def doubt_billing_dates(extract: Extract) -> list[str]:
    return [
        f"{source.file}: its codes are dated by {source.time[0]!r}. Billing codes exist only after discharge: unless "
        "these are recorded on admission, make time the discharge and since the admission."
        for source in extract.events.values()
        if source.system.startswith("icd") and not source.not_before and _ADMISSION.search(source.time[0].casefold())
    ]


def _sounds_later(name: str) -> bool:
    return bool(_LATER.search(loose(name)) or _LATER.search(re.sub(r"[\W_]+", " ", name.casefold())))
