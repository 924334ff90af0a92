"""What the package raises about a user's input."""

SMALL_COUNT = 10
"""Counts from 1 up to this could point at a patient, so no message, report or model file shows them."""


class InputError(ValueError):
    """A mistake in the user's data or settings. The message names the cause and the fix."""


class InputWarning(UserWarning):
    """Input was usable, but only after a treatment that the user should know of."""
