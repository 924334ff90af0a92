"""What an optional section of a study, such as [phenotypes], gives to a run."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from phenorisk.numerics.runtime import Runtime
from phenorisk.report import Section


@dataclass(frozen=True)
class Analysis:
    """A run saves `model` as <section's name>.phenorisk, and adds `settings` to the report's."""

    model: Any
    section: Section
    settings: dict[str, str]


Plan = Callable[[Runtime], Analysis]
"""A section whose data has been read and checked, ready to fit."""
