"""Checks of an estimator's settings, and their form in a model file."""

from collections.abc import Mapping, Sequence
from numbers import Integral, Real
from typing import Any

import numpy as np

from phenorisk.errors import InputError


def require_choice(name: str, value: object, allowed: Sequence[object]) -> None:
    if value not in allowed:
        raise InputError(f"{name} must be {' or '.join(map(repr, allowed))}, not {value!r}.")


def require_whole(name: str, value: object, least: int, most: int) -> None:
    if isinstance(value, bool) or not (isinstance(value, Integral) and least <= int(value) <= most):
        raise InputError(f"{name} must be a whole number from {least} to {most:,}, not {value!r}.")


def require_level(level: float) -> float:
    if not (isinstance(level, Real) and 0 < level < 1):
        raise InputError(f"level must lie between 0 and 1, such as 0.95, not {level!r}.")
    return level


def as_seed(random_state: Any) -> int | None:
    if isinstance(random_state, np.random.RandomState | np.random.Generator):
        return int(np.random.default_rng(random_state).integers(2**63))
    if random_state is not None:
        require_whole("random_state", random_state, 0, 2**64 - 1)
    return random_state


def storable(settings: Mapping[str, Any]) -> dict[str, Any]:
    """For JSON. Threads belong to a machine, and a generator cannot be stored."""
    plain = {name: value.item() if isinstance(value, np.generic) else value for name, value in settings.items()}
    return plain | {"n_jobs": None} | ({} if isinstance(plain["random_state"], int) else {"random_state": None})
