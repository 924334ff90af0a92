"""What the package raises about a user's input."""

SMALL_COUNT = 10
"""Counts from 1 up to this could point at a patient, so no message, report or model file shows them."""
FEWER_CELLS = "Keep fewer rows, columns or category levels."


class InputError(ValueError):
    """A mistake in the user's data or settings. The message names the cause and the fix."""


class InputWarning(UserWarning):
    """Input was usable, but only after a treatment that the user should know of."""


class WorkerLostError(ConnectionError):
    """A Dask worker, or the scheduler, went away in the middle of some work."""


def require_at_most(count: int, limit: int, what: str, taker: str, fix: str = "Group them, or drop some.") -> None:
    if count > limit:
        raise InputError(f"There are {count:,} {what}, and {taker} takes at most {limit:,}. {fix}")


def shown_count(count: int) -> str:
    return f"{SMALL_COUNT} or fewer" if 0 < count <= SMALL_COUNT else f"{count:,}"


def count_rows(count: int) -> str:
    """A count of rows as it may be shown."""
    return f"{shown_count(count)} rows"


def some_names(names: list[str], most: int = 10) -> str:
    more = f" and {len(names) - most:,} more" if len(names) > most else ""
    return ", ".join(map(repr, names[:most])) + more
