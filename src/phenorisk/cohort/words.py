"""Outcomes and features in words, for a report."""

from phenorisk.cohort.description import DECISIONS, Extract, Feature, Outcome

_PUBLIC = {"elixhauser": "Elixhauser groups (Quan's coding)", "ccs": "CCS groups", "ccsr": "CCSR groups"}
_IF_DEAD = {"unknown": "unknown", "no event": "no event", "event": "an event"}
_MOST_CODES = 30


def outcome_in_words(outcome: Outcome, extract: Extract) -> str:
    if outcome.column:
        return f"The column {outcome.column}" + (f" is {_codes(outcome.codes)}." if outcome.codes else ".")
    start = extract.decisions.follow_up_from
    origin = start[0] if isinstance(start, list) else "the decision" if start is None else f"minute {start}"
    window = f"from day {outcome.from_day} to day {outcome.days} after {origin}. Unfinished follow-up is unknown."
    if outcome.death:
        return f"Death {window}"
    what = f"A code among {_codes(outcome.codes)}" if outcome.codes else "Any row"
    existing = " It is unknown if the look-back already has one." * (outcome.if_existing == "unknown")
    dead = f"Death in that window without one is {_IF_DEAD[outcome.if_dead]}."
    return f"{what} in {outcome.source}, {window} {dead}{existing}"


def feature_in_words(feature: Feature, extract: Extract) -> str:
    if feature.codes:
        groups = f"the codes {_codes(feature.codes)}"
    elif isinstance(feature.groups, dict):
        groups = f"the study's {len(feature.groups)} code lists"
    else:
        prefixes = f"the codes' first {feature.prefix} characters" if feature.prefix else "single codes"
        groups = _PUBLIC.get(feature.groups, prefixes)
    what = {"flags": "Presence of", "count": "How many are present of", "latest": "The latest value of"}[feature.take]
    days = extract.days_of(feature)
    when = (
        f"in {feature.source}, recorded {'at any time' if days is None else f'in the {days} days'} before the decision"
    )
    when = (
        "on the decision's own row" if feature.source == DECISIONS else when + " and not yet stopped" * feature.active
    )
    if feature.codes or feature.take == "count":
        return f"{what} {groups} {when}."
    rare = "left out" if feature.take == "latest" else "pooled"
    return (
        f"{what} {groups} {when}. Those with fewer than {feature.min_patients} training patients, or beyond the "
        f"commonest {feature.most}, are {rare}."
    )


def _codes(codes: list[str]) -> str:
    return ", ".join(codes[:_MOST_CODES]) + (
        f" and {len(codes) - _MOST_CODES} more" if len(codes) > _MOST_CODES else ""
    )
