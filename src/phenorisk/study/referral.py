"""The [referral] section, applied to a table with a row for each decision."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass

import numpy as np
import pandas as pd

from phenorisk.errors import InputError, count_rows, some_names
from phenorisk.evaluation import ReferralComparison, compare_referral
from phenorisk.evaluation.ranking import check_combine
from phenorisk.study.columns import find_columns
from phenorisk.study.evaluation_settings import EVERYONE, Referral
from phenorisk.study.populations import parse_target
from phenorisk.study.splitting import NO_DATES
from phenorisk.tables import match_columns, to_numbers
from phenorisk.tables.findings import Findings

_PREFIX = "Under [referral]: "


@dataclass(frozen=True)
class Candidates:
    """What the strategies know of every row of a table. `eligible` marks the rows that compete for the slots."""

    settings: Referral
    binary: list[str]
    eligible: np.ndarray
    rule: np.ndarray | None
    age: np.ndarray | None
    times: pd.Series | None

    def compare(
        self,
        rows: np.ndarray,
        outcomes: pd.DataFrame,
        predictions: Mapping[str, pd.DataFrame],
        groups: Mapping[str, pd.Series],
        patients: np.ndarray,
        seed: int,
    ) -> ReferralComparison | None:
        """On the positions `rows`, which `predictions` cover in that order. The rest cover the whole table."""
        chosen = self.eligible[rows]
        if not (rows := rows[chosen]).size:
            return None
        return compare_referral(
            outcomes[self.binary].iloc[rows],
            {model: table[chosen] for model, table in predictions.items()},
            share=self.settings.stated_share,
            slots_per_week=self.settings.slots_per_week,
            times=None if self.times is None else self.times.iloc[rows],
            all_times=None if self.times is None else self.times[self.eligible],
            combine=self.settings.combine,
            rule=None if self.rule is None else self.rule[rows],
            age=None if self.age is None else self.age[rows],
            groups={name: levels.iloc[rows] for name, levels in groups.items()},
            patients=patients[rows],
            seed=seed,
        )


def already_referred(
    settings: Referral | None, table: pd.DataFrame, outcomes: Collection[str], findings: Findings
) -> np.ndarray:
    """Marks the rows whose outcomes the clinic may have changed, which nothing is fitted or evaluated on."""
    text = None if settings is None else settings.already_referred
    treated = _meets(text, "condition already_referred", table, outcomes, findings)
    if treated is not None and treated.all():
        findings.errors.append(f"{_PREFIX}every row meets already_referred, {text!r}. Correct the condition.")
    elif treated is not None:
        findings.warnings.append(
            f"Already referred, so left out of fitting and evaluation: {count_rows(int(treated.sum()))}."
        )
        return treated
    return np.zeros(len(table), dtype=bool)


def read_candidates(
    settings: Referral | None,
    table: pd.DataFrame,
    outcomes: Mapping[str, str],
    populations: pd.Series,
    patients: np.ndarray,
    times: pd.Series | None,
    findings: Findings,
) -> Candidates | None:
    """None if there is no referral to compare. `outcomes` has their kinds, and `times` are real dates or None."""
    binary = [name for name, kind in outcomes.items() if kind == "binary"]
    if settings is None or (not binary and settings == Referral(already_referred=settings.already_referred)):
        return None
    with findings.collecting(_PREFIX):
        check_combine(settings.combine, binary)
    if settings.slots_per_week is not None and times is None:
        findings.errors.append(f"{_PREFIX}slots_per_week {NO_DATES} Or state the capacity as a share, such as 0.1.")
    eligible = (populations == settings.among).to_numpy() | (settings.among == EVERYONE)
    if not eligible.any():
        choices = some_names([EVERYONE, *sorted(set(populations))])
        findings.errors.append(
            f"{_PREFIX}no row is in the population {settings.among!r}. Set among to one of {choices}."
        )
    if settings.slots_per_week is not None and times is not None:
        eligible = _once_a_week(eligible, patients, times, findings)
    rule = _meets(settings.rule, "rule", table, outcomes, findings)
    if rule is not None and len(set(rule[eligible])) == 1:
        findings.warnings.append(f"The rule {settings.rule!r} refers {'every' if rule[eligible][0] else 'no'} patient.")
    return Candidates(settings, binary, eligible, rule, _read_age(settings.age, table, outcomes, findings), times)


def _once_a_week(eligible: np.ndarray, patients: np.ndarray, times: pd.Series, findings: Findings) -> np.ndarray:
    """As in the clinic's list, a patient takes one slot in a week. Their first decision stands for them."""
    rows = pd.DataFrame({"patient": patients, "time": times.array, "week": times.dt.to_period("W").array})[eligible]
    is_repeat = rows.sort_values("time", kind="stable").dropna().duplicated(["patient", "week"])
    if n_repeats := int(is_repeat.sum()):
        findings.warnings.append(
            "A patient takes one slot in a week, so referral leaves out their later decisions in it: "
            f"{count_rows(n_repeats)}."
        )
    return eligible & ~np.isin(np.arange(len(eligible)), is_repeat.index[is_repeat])


def _meets(
    text: str | None, role: str, table: pd.DataFrame, outcomes: Collection[str], findings: Findings
) -> np.ndarray | None:
    with findings.collecting(_PREFIX):
        if text is not None and (condition := parse_target(text, table, outcomes, findings, role)):
            meets = condition.evaluate(table)
            if n_unknown := int(meets.isna().sum()):
                findings.warnings.append(
                    f"The {role} {text!r} is unknown in {count_rows(n_unknown)}, where a value is missing: "
                    "they count as not referred."
                )
            return meets.fillna(False).to_numpy(bool)
    return None


def _read_age(
    name: str | None, table: pd.DataFrame, outcomes: Collection[str], findings: Findings
) -> np.ndarray | None:
    if name is None:
        try:
            return to_numbers(match_columns(table, ["age"])["age"])
        except InputError:
            findings.warnings.append("Referral is not compared with age alone: set age, under [referral], to do so.")
            return None
    with findings.collecting(_PREFIX):
        for column in find_columns(table, [name], findings).values():
            if column in outcomes:
                raise InputError(f"age names the outcome {column!r}. Name the column of ages.")
            return to_numbers(table[column])
    return None
