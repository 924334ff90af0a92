"""Everything that a fit learns, what it says of new rows, and its form in a model file."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Self

import numpy as np
import pandas as pd
from scipy.special import ndtr, ndtri

from phenorisk.models.gfa import results
from phenorisk.models.gfa.direct import DirectEffects, read_view
from phenorisk.models.gfa.inputs import Layout
from phenorisk.models.gfa.posterior import Posterior
from phenorisk.models.latent.cells import Cells
from phenorisk.models.parts import named_arrays, stored_fields
from phenorisk.tables import Schema


@dataclass(frozen=True)
class Fitted:
    """The methods take encoded cells, and answer in encoded columns, with numbers still standardised."""

    layout: Layout
    posterior: Posterior
    effects: dict[int, DirectEffects]
    notes: tuple[str, ...]

    @cached_property
    def diagnostics(self) -> pd.DataFrame:
        return results.diagnostics(self.layout, self.posterior)

    def scores(self, encoded: Cells) -> np.ndarray:
        """(row, 2, factor): the mean and the standard deviation."""
        reading = self.posterior.read(self.layout.cells(encoded), np.zeros(0, int))
        return np.stack([reading.scores, np.sqrt(reading.score_variance)], axis=1)

    def impute(self, encoded: Cells) -> np.ndarray:
        """(row, encoded column): the cells, with an estimate in each gap."""
        columns = np.arange(len(self.layout.encoded))
        reading = self.posterior.read(self.layout.cells(encoded), np.arange(len(self.layout.modelled)))
        gaps = np.hstack([encoded.flags < 0, np.isnan(encoded.numbers)])
        values = self._levels(self._widened(reading.estimate, columns), columns)
        return np.where(gaps, values, np.hstack(encoded))

    def predict(self, encoded: Cells, view: int, level: float | None) -> np.ndarray:
        """(row, 1, the view's column) for the estimate, or with a level (row, 2, column) for an interval's ends."""
        columns = np.flatnonzero(self.layout.encoded["view"] == view)
        reading = read_view(self.posterior, self.effects.get(view), self.layout.cells(encoded), view)
        if level is None:
            return self._levels(self._widened(reading.estimate, columns), columns)[:, None]
        own = np.flatnonzero(self.posterior.views == view)
        flags = own < self.posterior.n_flags
        reach = ndtri((1 + level) / 2) * np.sqrt(reading.variance + self.posterior.noise_variance[own] * ~flags)
        ends = np.stack([reading.centre - reach, reading.centre + reach])
        ends[..., flags] = ndtr(ends[..., flags]).clip(1e-12)
        wide = np.stack([self._widened(end, columns) for end in ends])
        # A level is least likely when its own question is, and the rarer levels' questions are most likely.
        levels = np.isin(columns, [flag for sequence in self.layout.levels for flag in sequence])
        reached = [self._levels(end.copy(), columns)[:, levels] / end[:, levels] for end in wide[::-1]]
        wide[..., levels] *= reached
        return wide.swapaxes(0, 1)

    def _widened(self, values: np.ndarray, columns: np.ndarray) -> np.ndarray:
        """Modelled columns as encoded ones. A category's last question is always answered yes."""
        wide = np.ones((len(values), len(columns)))
        wide[:, np.isin(columns, self.layout.modelled)] = values
        return wide

    def _levels(self, chances: np.ndarray, columns: np.ndarray) -> np.ndarray:
        self.layout.sequences.answer(chances, columns)
        return chances

    def to_parts(self) -> tuple[dict[str, Any], dict[str, np.ndarray]]:
        """What goes into JSON, and the named arrays."""
        metadata = {
            "schemas": {name: schema.to_dict() for name, schema in self.layout.schemas.items()},
            "levels": self.layout.levels,
            "limits": self.layout.limits,
            "widths": self.layout.widths,
            "width": self.layout.width,
            "direct_effects": list(self.effects),
            "notes": list(self.notes),
        }
        arrays = named_arrays("factors", self.posterior)
        arrays |= {f"draws.{name}": draws for name, draws in self.posterior.draws.items()}
        for view, effects in self.effects.items():
            arrays |= named_arrays(f"effects{view}", effects)
        return metadata, arrays

    @classmethod
    def from_parts(cls, metadata: Mapping[str, Any], arrays: Mapping[str, np.ndarray]) -> Self:
        schemas = {name: Schema.from_dict(stored) for name, stored in metadata["schemas"].items()}
        layout = Layout(schemas, metadata["levels"], metadata["limits"], metadata["widths"], metadata["width"])
        posterior = Posterior(**stored_fields("factors", arrays), draws=stored_fields("draws", arrays))
        # Kernels do not check bounds, so a file whose parts disagree must stop here.
        shape = (len(posterior.activity) + 1, len(layout.views))
        loadings = [posterior.mean, posterior.variance, *posterior.draws.get("loadings", np.zeros((0, 1)))[:1, 0]]
        noise = [posterior.noise_variance, *posterior.draws.get("noise_variance", np.zeros((0, 1)))[:1, 0]]
        if any(part.shape != shape for part in loadings) or any(part.shape != shape[1:] for part in noise):
            raise ValueError("its loadings do not match its columns")
        effects = {
            view: DirectEffects(**stored_fields(f"effects{view}", arrays)) for view in metadata["direct_effects"]
        }
        return cls(layout, posterior, effects, tuple(metadata["notes"]))
