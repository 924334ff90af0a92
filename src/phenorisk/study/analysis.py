"""What an optional section of a study, such as [phenotypes], gives to a run."""

import hashlib
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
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


def fingerprint(source: Path) -> str:
    with source.open("rb") as stream:
        return hashlib.file_digest(stream, "sha256").hexdigest()
