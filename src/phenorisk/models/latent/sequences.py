"""A category as a sequence of questions: "this level, or a more common one?".

With one flag for each level, factors get spent on the fact that levels exclude each other. Here a level's flag
is a gap once a rarer level has said yes, and the most common level needs no flag at all.
"""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from phenorisk.models.latent.cells import MISSING


@dataclass(frozen=True)
class Sequences:
    n_flags: int
    levels: list[list[int]]
    """For each category, its flags from the rarest to the most common. With none, flags pass through unchanged."""

    @cached_property
    def asked(self) -> np.ndarray:
        return np.setdiff1d(np.arange(self.n_flags), [flags[-1] for flags in self.levels])

    def ask(self, flags: np.ndarray) -> np.ndarray:
        if not self.levels:
            return flags
        flags = flags.copy()
        for sequence in self.levels:
            said_yes = flags[:, sequence] == 1
            flags[:, sequence] = np.where(said_yes.cumsum(axis=1) > said_yes, MISSING, flags[:, sequence])
        return flags[:, self.asked]

    def answer(self, chances: np.ndarray, columns: np.ndarray) -> None:
        """Turn each question's chance of a yes, in place, into its level's probability. A last level's must be 1."""
        for sequence in self.levels:
            if sequence[0] in columns:
                places = np.searchsorted(columns, sequence)
                chances[:, places[1:]] *= np.cumprod(1 - chances[:, places[:-1]], axis=1)
