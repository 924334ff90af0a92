"""Compare ways to fill a clinic's slots, at equal numbers referred, by the events among those referred."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from numbers import Real
from typing import Any

import numpy as np
import pandas as pd

from phenorisk.errors import InputError
from phenorisk.evaluation.capacity import Queue, weekly_shares
from phenorisk.evaluation.curves import COUNT_COLUMNS
from phenorisk.evaluation.inputs import OVERALL, Rows, numbers, read_rows
from phenorisk.evaluation.ranking import Combine, describe_priority, priority
from phenorisk.evaluation.resampling import INTERVAL, draw_weights, interval, ratio, winner
from phenorisk.evaluation.splits import patient_codes

RULE, RULE_AND_MODEL, AGE, RANDOM = "Hand rule", "Rule, then model", "Age alone", "At random"
ANY = "any outcome"
METRICS = ("events", "sensitivity", "specificity", "ppv")

_SHARES = (0.01, 0.02, 0.05, 0.1, 0.15, 0.2, 0.25, 0.3, 0.4, 0.5)
_SLOT_MULTIPLES = np.array([0.25, 0.5, 0.75, 1, 1.5, 2, 3, 4])
_SHIFT_COUNTS = ("rows", "referred", "rival_referred", "gained", "lost")


@dataclass(frozen=True)
class ReferralComparison:
    """Long tables with 95% intervals. Counts are averages over tie-breaks, so need not be whole. None is yet hidden.

    `scenario` is "stated" at the clinic's `capacity`, "curve" at the other capacities, and "rule" where each strategy
    refers as many as the rule does as it stands. Only there is the `RULE` strategy neither thinned nor filled.
    A count of patients takes each at the row likeliest to count, so it is a lower bound.

    Attributes
    ----------
    strategies : the model, then any of `RULE`, `AGE` and `RULE_AND_MODEL`, the other models, and `RANDOM`.
    capacity, weekly : slots a week if `weekly`, otherwise the share of rows referred.
    ranked_by : words that complete "Patients are ranked by ...".
    counted : the outcomes in `ANY`, which are those that the ranking gives any weight.
    totals : outcome (also `ANY`, if there are several), rows, patients, unknown (rows), and the known rows' events,
        non_events, event_patients, non_event_patients.
    counts : scenario, capacity, strategy, outcome, referred (rows, unknown outcomes included), referred_patients;
        events, non_events, event_patients, non_event_patients among them; the same four with "missed_" among the rest.
    metrics : scenario, capacity, strategy, outcome, metric (one of `METRICS`), estimate, low, high.
    differences : the same for the model minus each other `strategy`, and `better`: "model", "rival" or "neither".
    shifts : who gains or loses a referral at the stated capacity if the model replaces `rival`, the first there is of
        `RULE`, `AGE` and `RANDOM`. grouping and group (both `OVERALL` in the first row), rival, then rows, referred,
        rival_referred, gained, lost, and each of those five again with "_patients".
    """

    strategies: tuple[str, ...]
    capacity: float
    weekly: bool
    ranked_by: str
    counted: tuple[str, ...]
    totals: pd.DataFrame
    counts: pd.DataFrame
    metrics: pd.DataFrame
    differences: pd.DataFrame
    shifts: pd.DataFrame


def compare_referral(
    outcomes: Any,
    predictions: Any,
    *,
    share: float | None = None,
    slots_per_week: float | None = None,
    times: Any = None,
    all_times: Any = None,
    combine: Combine = "sum",
    rule: Any = None,
    age: Any = None,
    groups: Any = None,
    patients: Any = None,
    capacities: Sequence[float] | None = None,
    seed: int | None = None,
    n_resamples: int = 1000,
) -> ReferralComparison:
    """Refer the rows that each strategy ranks highest, and count the events among them.

    Parameters
    ----------
    outcomes, predictions, groups, patients : as for `evaluate`, with binary outcomes only. A row whose outcome is
        unknown can take a slot, but counts neither as an event nor as a non-event. `ANY` goes by the known outcomes.
    share : refer this share of all rows. Or give `slots_per_week` and `times`.
    slots_per_week, times : refer this many in each week, Monday to Sunday, of the rows' dates. Each row takes a slot,
        even if its patient has another in that week.
    all_times : the dates of every decision that competes for the slots, these rows included. If these are a quarter
        of all, they get a quarter of the slots, and four weeks of them are ranked together to stand for one.
    combine : how a model's risks become one `priority`.
    rule : whether today's rule refers each row. Its list is thinned or filled at random to meet a capacity.
    age : each row's age. The oldest go first, and a missing age goes last.
    capacities : the other shares, or numbers of slots, on the curve.
    """
    rows = read_rows(outcomes, predictions)
    patient = patient_codes(None if patients is None else rows.column(patients, "patients"), len(rows.observed))
    capacity, grid = _capacities(share, slots_per_week, capacities)
    if share is not None:
        week, shares, volume = np.zeros_like(patient), grid[None], np.ones(1)
    elif times is None:
        raise InputError("slots_per_week needs each row's date: give times, or state the capacity as a share.")
    else:
        week, shares, volume = weekly_shares(rows.column(times, "times"), all_times, grid)
    counted = [name for name in rows.observed if not isinstance(combine, Mapping) or combine.get(name)]
    observed, scores = _with_any(rows, counted), _scores(rows, combine, rule, age)
    queues = {strategy: Queue(score, week) for strategy, score in scores.items()}
    everyone = np.ones(len(patient))
    plans, points = [(everyone, shares)], [("stated" if value == capacity else "curve", value) for value in grid]
    if RULE in scores:
        plans.append((scores[RULE], np.ones((len(volume), 1))))
        points.append(("rule", np.mean(np.bincount(week, scores[RULE]) / np.bincount(week) * volume)))

    weights = draw_weights(patient.max() + 1, n_resamples, seed)
    classes = np.hstack([observed == 1, observed == 0]).astype(float)
    totals = queues[RANDOM].sums(everyone, np.ones((len(volume), 1)), classes, patient, weights)
    sums = [np.vstack([queue.sums(*plan, classes, patient, weights) for plan in plans]) for queue in queues.values()]
    referred = np.stack(sums, axis=1)
    if share is None:
        # A resampled week has fewer distinct patients to choose from, so its lists run worse. Centre them again.
        scale = ratio(referred[..., :1], referred[..., 1:].mean(axis=-1, keepdims=True))
        referred[..., 1:] = np.minimum(referred[..., 1:] * np.nan_to_num(scale), totals[..., 1:])
    draws = _metrics(referred, totals)
    chances = {name: np.vstack([queue.chances(*plan) for plan in plans]) for name, queue in queues.items()}
    axes = {"strategy": list(scores), "outcome": list(observed), "metric": list(METRICS)}
    differences = _long(interval(draws[:, :1] - draws[:, 1:]), points, axes | {"strategy": list(scores)[1:]})
    stated = {name: chance[points.index(("stated", capacity))] for name, chance in chances.items()}
    return ReferralComparison(
        tuple(scores),
        capacity,
        share is None,
        describe_priority(list(rows.observed), combine),
        tuple(counted),
        _totals(observed, patient),
        _counts(chances, points, observed, patient),
        _long(interval(draws), points, axes),
        differences.assign(better=winner(differences["low"], differences["high"])),
        _shifts(stated, rows.groups(groups), patient),
    )


def _capacities(share: float | None, slots: float | None, others: Sequence[float] | None) -> tuple[float, np.ndarray]:
    capacity = slots if share is None else share
    if capacity is None or (share is not None and slots is not None):
        raise InputError("State the capacity once: as share, or as slots_per_week.")
    limit, meaning = (1, "A share must be above 0 and at most 1") if slots is None else (1e9, "Slots must be above 0")
    for value in (capacity, *(() if others is None else others)):
        if not isinstance(value, Real) or not 0 < float(value) <= limit:
            raise InputError(f"{meaning}, not {value!r}.")
    default = np.array(_SHARES) if slots is None else np.ceil(slots * _SLOT_MULTIPLES)
    return float(capacity), np.union1d(default if others is None else others, [float(capacity)])


def _with_any(rows: Rows, counted: list[str]) -> pd.DataFrame:
    """`ANY` is an event among a row's known outcomes, of those `counted`.

    To need them all known would drop each death that cuts another outcome's follow-up short. To keep a row with a gap
    only when it has an event would inflate the rate.
    """
    observed = rows.observed
    if continuous := [name for name in observed if not rows.is_binary(name)]:
        raise InputError(f"Referral counts events, but {continuous[0]!r} is not 0 or 1. Leave it out.")
    if observed.shape[1] == 1:
        return observed
    if ANY in observed:
        raise InputError(f"{ANY!r} names the results for all outcomes together. Rename that outcome.")
    return observed.assign(**{ANY: observed[counted].max(axis=1)})


def _scores(rows: Rows, combine: Combine, rule: Any, age: Any) -> dict[str, np.ndarray]:
    if reserved := {RULE, RULE_AND_MODEL, AGE, RANDOM} & set(rows.predicted):
        raise InputError(f"{min(reserved)!r} names a built-in strategy. Give the model another name.")
    (name, model), *rivals = ((name, priority(risks, combine)) for name, risks in rows.predicted.items())
    scores = {name: model}
    if rule is not None:
        scores[RULE] = numbers(rows.column(rule, "rule"), "rule")
        if not np.isin(scores[RULE], (0, 1)).all():
            raise InputError("rule must be true or false in every row. Say false where it would not refer.")
    if age is not None:
        scores[AGE] = np.nan_to_num(numbers(rows.column(age, "age"), "age"), nan=-np.inf)
    if rule is not None:
        scores[RULE_AND_MODEL] = scores[RULE] * len(model) + np.unique(model, return_inverse=True)[1]
    return scores | dict(rivals) | {RANDOM: np.zeros(len(model))}


def _metrics(referred: np.ndarray, totals: np.ndarray) -> np.ndarray:
    """`METRICS` (..., outcome, metric, draw), from each outcome's events and then non-events (..., count, draw)."""
    (events, others), (all_events, all_others) = (np.split(part, 2, axis=-2) for part in (referred, totals))
    values = events, ratio(events, all_events), 1 - ratio(others, all_others), ratio(events, events + others)
    return np.stack(values, axis=-2)


def _long(values: np.ndarray, points: list[tuple[str, float]], axes: dict[str, list[str]]) -> pd.DataFrame:
    keys = pd.MultiIndex.from_product(list(axes.values()), names=list(axes)).to_frame(index=False)
    table = pd.DataFrame(points, columns=["scenario", "capacity"]).merge(keys, how="cross")
    return table.assign(**{name: part.ravel() for name, part in zip(INTERVAL, values, strict=True)})


def _n_patients(chance: np.ndarray, patient: np.ndarray) -> float:
    highest = np.zeros(patient.max(initial=0) + 1)
    np.maximum.at(highest, patient, chance)
    return highest.sum()


def _class_counts(chance: np.ndarray, classes: list[np.ndarray], patient: np.ndarray) -> list[float]:
    return [*(chance[rows].sum() for rows in classes), *(_n_patients(chance[rows], patient[rows]) for rows in classes)]


def _classes(observed: pd.DataFrame) -> dict[str, list[np.ndarray]]:
    return {name: [np.flatnonzero(cells == value) for value in (1, 0)] for name, cells in observed.items()}


def _totals(observed: pd.DataFrame, patient: np.ndarray) -> pd.DataFrame:
    everyone, unknown = np.ones(len(patient)), observed.isna().sum()
    records = [
        (name, len(patient), patient.max() + 1, unknown[name], *map(int, _class_counts(everyone, classes, patient)))
        for name, classes in _classes(observed).items()
    ]
    return pd.DataFrame(records, columns=["outcome", "rows", "patients", "unknown", *COUNT_COLUMNS])


def _counts(
    chances: dict[str, np.ndarray], points: list[tuple[str, float]], observed: pd.DataFrame, patient: np.ndarray
) -> pd.DataFrame:
    records, by_outcome = [], _classes(observed)
    for position, point in enumerate(points):
        for strategy, chance in ((name, values[position]) for name, values in chances.items()):
            referred = chance.sum(), _n_patients(chance, patient)
            for outcome, classes in by_outcome.items():
                reached, missed = (_class_counts(part, classes, patient) for part in (chance, 1 - chance))
                records.append((*point, strategy, outcome, *referred, *reached, *missed))
    counted = ["referred", "referred_patients", *COUNT_COLUMNS, *(f"missed_{name}" for name in COUNT_COLUMNS)]
    return pd.DataFrame(records, columns=["scenario", "capacity", "strategy", "outcome", *counted])


def _shifts(chances: dict[str, np.ndarray], groups: dict[str, np.ndarray], patient: np.ndarray) -> pd.DataFrame:
    rival = next(name for name in (RULE, AGE, RANDOM) if name in chances)
    new, old = next(iter(chances.values())), chances[rival]
    parts = np.stack([np.ones_like(new), new, old, new * (1 - old), old * (1 - new)])
    records = []
    for grouping, labels in ((OVERALL, np.full(len(new), OVERALL)), *groups.items()):
        for group in sorted(set(labels.tolist())):
            rows = labels == group
            patients = (_n_patients(part[rows], patient[rows]) for part in parts)
            records.append((grouping, group, rival, *parts[:, rows].sum(axis=1), *patients))
    counted = [*_SHIFT_COUNTS, *(f"{name}_patients" for name in _SHIFT_COUNTS)]
    return pd.DataFrame(records, columns=["grouping", "group", "rival", *counted])
