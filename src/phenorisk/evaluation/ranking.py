"""One number to rank patients by, from their risks of several outcomes."""

from collections.abc import Mapping, Sequence
from numbers import Real
from typing import Any

import numpy as np

from phenorisk.errors import InputError
from phenorisk.evaluation.inputs import numbers
from phenorisk.tables import as_frame

Combine = str | Mapping[str, float]

_WORDS = {
    "sum": "the sum of the risks of {}, which is the number of these outcomes to expect",
    "any": "the chance of at least one of {}, taking them as independent",
    "highest": "the highest of the risks of {}",
}


def priority(risks: Any, combine: Combine = "sum") -> np.ndarray:
    """Each row's priority for referral, from a frame or array with a column of risks for each outcome.

    `combine` is "sum", "any", "highest", or weights by outcome for a weighted sum, in which others count for nothing.
    """
    table = as_frame(risks, prefix="y")
    check_combine(combine, list(table.columns))
    used = list(combine if isinstance(combine, Mapping) else table.columns)
    values = np.column_stack([numbers(table[name], f"The risk of {name!r}") for name in used])
    if not ((values >= 0) & (values <= 1)).all():
        raise InputError("To rank patients, every row needs a risk between 0 and 1 of each outcome.")
    if combine == "highest":
        return values.max(axis=1)
    if combine == "any":
        return 1 - (1 - values).prod(axis=1)
    # Not a matrix product, whose rounding may differ from row to row and so break ties.
    return (values * (list(combine.values()) if isinstance(combine, Mapping) else 1)).sum(axis=1)


def check_combine(combine: Combine, outcomes: Sequence[str]) -> None:
    if not outcomes:
        raise InputError("Referral ranks patients by their risks, so it needs a binary outcome.")
    if not isinstance(combine, Mapping):
        if not isinstance(combine, str) or combine not in _WORDS:
            raise InputError(f'combine must be "sum", "any", "highest" or weights by outcome, not {combine!r}.')
    elif unknown := [name for name in combine if name not in outcomes]:
        raise InputError(
            f"combine weighs {unknown[0]!r}, but the binary outcomes are {', '.join(map(repr, outcomes))}."
        )
    elif not all(isinstance(w, Real) and 0 <= float(w) < np.inf for w in combine.values()) or not any(combine.values()):
        raise InputError("The weights in combine must be numbers of 0 or more, and at least one must be above 0.")


def describe_priority(outcomes: Sequence[str], combine: Combine = "sum") -> str:
    """Words that complete "Patients are ranked by ..."."""
    if isinstance(combine, Mapping):
        return " plus ".join(f"{weight:g} times the risk of {name}" for name, weight in combine.items() if weight)
    if len(outcomes) == 1:
        return f"the risk of {outcomes[0]}"
    return _WORDS[combine].format(f"{', '.join(outcomes[:-1])} and {outcomes[-1]}")
