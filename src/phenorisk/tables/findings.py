"""Problems gathered over a whole pass, so that a user can fix them all at once."""

import hashlib
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path

from phenorisk.errors import InputError


@dataclass
class Findings:
    """What is wrong with the file `source`. An error stops a run; a warning states a treatment or a doubt.

    `inputs` are the other files that were read, which no output may replace.
    """

    source: Path
    errors: list[str] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)
    inputs: list[Path] = field(default_factory=list)

    @contextmanager
    def collecting(self, prefix: str = "") -> Iterator[None]:
        """Keep the block's InputError, a problem for each line, and go on after the block."""
        try:
            yield
        except InputError as error:
            self.errors.extend(prefix + line for line in str(error).splitlines() if prefix + line not in self.errors)

    def raise_errors(self) -> None:
        if self.errors:
            raise InputError(f"Cannot use {self.source}:" + "".join(f"\n- {error}" for error in self.errors))


def fingerprint(source: Path) -> str:
    with source.open("rb") as stream:
        return hashlib.file_digest(stream, "sha256").hexdigest()
