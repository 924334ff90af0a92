"""Find predictors that look as if they were made from, or recorded after, an outcome."""

import re
from collections.abc import Collection, Iterator
from dataclasses import dataclass

import numpy as np
import pandas as pd
from scipy import stats
from scipy.special import xlogy

from phenorisk.errors import SMALL_COUNT
from phenorisk.tables import Encoded, Schema

_NEAR_PERFECT = "It predicts the outcome almost perfectly on its own."
_NEARLY = 0.95
_CHANCE = 1e-7  # small enough that thousands of columns of noise raise no flag
_MIN_LOG_LIKELIHOOD_GAIN = 7.0


@dataclass(frozen=True)
class Leak:
    """A predictor that should be checked before it is trusted. The reason holds no count."""

    predictor: str
    outcome: str
    reason: str


def find_leaks(predictors: Encoded, schema: Schema, outcomes: pd.DataFrame, dated: Collection[str] = ()) -> list[Leak]:
    """At most one `Leak` for each source column and outcome. `outcomes` holds 0/1 or numbers, with NaN for unknown.

    The `dated` columns are known to precede the decision, so their names raise no doubt.
    """
    leaks = []
    for outcome in outcomes.columns:
        y = outcomes[outcome].to_numpy(float, na_value=np.nan)
        known = ~np.isnan(y)
        reasons: dict[str, list[str]] = {column.name: [] for column in schema.columns}
        if len(np.unique(y[known])) > 1:
            for name, reason in _value_reasons(predictors.flags[known], predictors.numbers[known], schema, y[known]):
                reasons[name].append(reason)
        for name, found in reasons.items():
            if name not in dated and _name_contains(name, str(outcome)):
                found.append("Its name contains the outcome's name.")
            if found:
                leaks.append(Leak(name, str(outcome), " ".join(dict.fromkeys(found))))
    return leaks


def _value_reasons(flags: np.ndarray, numbers: np.ndarray, schema: Schema, y: np.ndarray) -> Iterator[tuple[str, str]]:
    """Yield (source column, reason)."""
    binary = bool(np.isin(y, (0, 1)).all())
    target = y if binary else stats.rankdata(y)
    for values, source, name in zip(flags.T, schema.flag_sources, schema.flag_names, strict=True):
        column, seen = schema.columns[source], values >= 0
        ranks = values[seen] * (seen.sum() / 2)  # a flag's midranks, less a constant
        if _is_near_perfect(ranks, target[seen], binary):
            yield column.name, _NEAR_PERFECT
        elif binary:
            states = {"it is missing": ~seen, "it is recorded": seen}
            if column.kind == "binary":
                states |= {f"it is {level}": values == value for value, level in enumerate(column.levels)}
            else:
                states[name] = values == 1
            yield from ((column.name, reason) for reason in _state_reasons(states, y))
    for values, source in zip(numbers.T, schema.number_sources, strict=True):
        column, seen = schema.columns[source], ~np.isnan(values)
        if _is_near_perfect(stats.rankdata(values[seen]), target[seen], binary):
            yield column.name, _NEAR_PERFECT
        elif _is_group_average(values[seen] * column.scale + column.mean, y[seen], binary):
            yield column.name, f"Its values match the outcome's {'rate' if binary else 'mean'} within groups of rows."
        elif binary:
            states = {"it is missing": ~seen, "it is recorded": seen}
            yield from ((column.name, reason) for reason in _state_reasons(states, y))


def _state_reasons(states: dict[str, np.ndarray], y: np.ndarray) -> Iterator[str]:
    """The first set of rows, if any, that nearly implies the rarer class or nearly coincides with it."""
    is_rare = y.mean() <= 0.5
    for state, rows in states.items():
        if _implies(rows, y == is_rare):
            yield f"Nearly every row where {state} {'has' if is_rare else 'is free of'} the outcome."
            return
    if _is_near_perfect(states["it is missing"] * (len(y) / 2), y, binary=True):
        yield "Whether it is missing predicts the outcome almost perfectly."


def _implies(rows: np.ndarray, rarer: np.ndarray) -> bool:
    n_rows, n_hits = np.count_nonzero(rows), np.count_nonzero(rows & rarer)
    if n_hits <= SMALL_COUNT or n_hits < _NEARLY * n_rows:
        return False
    return bool(stats.binom.sf(n_hits - 1, n_rows, rarer.mean()) < _CHANCE)


def _is_near_perfect(ranks: np.ndarray, target: np.ndarray, binary: bool) -> bool:
    """AUROC, or Spearman's correlation for a continuous outcome, of 0.95 either way."""
    if len(ranks) <= SMALL_COUNT or np.ptp(ranks) == 0 or np.ptp(target) == 0:
        return False
    if not binary:
        strength = abs(np.corrcoef(ranks, target)[0, 1])
        return bool(strength >= _NEARLY and strength**2 * len(ranks) > 20)
    if min(target.sum(), len(target) - target.sum()) <= SMALL_COUNT:
        return False
    gap = abs(ranks[target == 1].mean() - ranks[target == 0].mean())
    return bool(0.5 + gap / len(ranks) >= _NEARLY)


def _is_group_average(values: np.ndarray, y: np.ndarray, binary: bool) -> bool:
    """Whether the rows that share a value have that value, or a rescaling of it, as their average outcome."""
    levels, group, sizes = np.unique(values, return_inverse=True, return_counts=True)
    if not 3 <= len(levels) <= len(y) / 5 or np.ptp(y) == 0:
        return False
    means = np.bincount(group, y) / sizes

    def deviance(fitted: np.ndarray) -> float:
        if not binary:
            return float(sizes @ (means - fitted) ** 2 / max(np.var(y - means[group]), 1e-12 * y.var()))
        fitted = fitted.clip(1e-9, 1 - 1e-9)
        return float(2 * sizes @ (xlogy(means, means / fitted) + xlogy(1 - means, (1 - means) / (1 - fitted))))

    # As they stand, or as percentages, the values fit to within sampling error and leave little of the groups' spread.
    baseline = deviance(np.full(len(levels), y.mean()))
    misfit = min(deviance(levels), deviance(levels / 100))
    beats_average = baseline - misfit > 2 * _MIN_LOG_LIKELIHOOD_GAIN and misfit < baseline / 3
    if beats_average and stats.chi2.sf(misfit, len(levels)) > 0.01:
        return True
    # On any other scale, a straight line must fit far better than sampling error would let an honest predictor.
    line = np.polynomial.Polynomial.fit(levels, means, 1, w=np.sqrt(sizes))(levels)
    return len(levels) >= 6 and deviance(line) < 1e-3 * min(baseline, len(levels))


def _name_contains(predictor: str, outcome: str) -> bool:
    """Whole words only, so that "stage" does not contain "age". A leading "y_" or "outcome_" is not part of a name."""
    wanted = re.sub(r"^(y|outcome|label|target) ", "", _words(outcome))
    return len(wanted) > 2 and re.search(rf"\b{' ?'.join(wanted.split())}s?\b", _words(predictor)) is not None


def _words(name: str) -> str:
    return " ".join(re.findall(r"[^\W\d_]+|\d+", re.sub(r"(?<=[a-z])(?=[A-Z])", " ", name))).casefold()
