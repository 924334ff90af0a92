"""Everything that a fit learns, and its form in a model file."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Self

import numpy as np
import pandas as pd

from phenorisk.models.hifm import results
from phenorisk.models.hifm.bridge import Bridge
from phenorisk.models.hifm.factor_stage import FactorStage
from phenorisk.models.hifm.inputs import Layout
from phenorisk.models.hifm.layer.effects import Effects
from phenorisk.models.hifm.layer.layer import OutcomeLayer, PopulationLayer
from phenorisk.models.hifm.layer.terms import Terms
from phenorisk.models.latent.cells import Cells
from phenorisk.models.latent.sequences import Sequences
from phenorisk.models.parts import named_arrays, stored_fields
from phenorisk.models.results import normal_summary, summarise
from phenorisk.tables import Schema


@dataclass(frozen=True)
class Fitted:
    layout: Layout
    stage: FactorStage
    layer: OutcomeLayer | None
    notes: tuple[str, ...]
    classes: list[Any] | None
    """A 1-D y's labels for no event and for an event; empty if it is continuous, and None for a table."""

    @cached_property
    def diagnostics(self) -> pd.DataFrame:
        return results.diagnostics(self.layout, self.stage)

    @cached_property
    def layers(self) -> list[PopulationLayer]:
        """The outcome layer in each population; none for the joint model."""
        if self.layer is None:
            return []
        bridge = Bridge(self.stage, self.layout.sequences, self.layer.terms)
        return [
            PopulationLayer(self.layer, code, self.layout.sources, bridge)
            for code in range(len(self.layout.populations))
        ]

    def scores(self, cells: Cells, population: int) -> np.ndarray:
        if self.layers:
            return self.layers[population].read(cells).scores
        return self.stage.joint_scores(self.layout.cells(cells), population)

    def predict(self, cells: Cells, population: int, level: float | None) -> np.ndarray:
        """(row, outcome, 3): a risk or mean, and the ends of its interval, which are meaningless without a level."""
        layout = self.layout
        if self.layers:
            linear = *self.layers[population].predict(cells, level is not None), level or 0
            summary = np.where(layout.binary, results.risk_summary(*linear), normal_summary(*linear))
        else:
            draws = self.stage.predictive_draws(layout.cells(cells), population, layout.outcome_columns)
            summary = summarise(draws, level or 0)
        centre, scale = layout.outcome_units
        return np.moveaxis(summary * scale + centre, 0, 2)

    def to_parts(self) -> tuple[dict[str, Any], dict[str, np.ndarray]]:
        """What goes into JSON, and the named arrays."""
        layout = self.layout
        metadata = {
            "predictors": layout.predictors.to_dict(),
            "outcomes": layout.outcomes.to_dict(),
            "populations": list(layout.populations),
            "width": layout.width,
            "joint": layout.joint,
            "sequences": layout.sequences.levels,
            "notes": list(self.notes),
            "classes": self.classes,
        }
        arrays = named_arrays("factors", self.stage) | {
            f"draws.{name}": draws for name, draws in self.stage.draws.items()
        }
        if self.layer is not None:
            arrays |= (
                named_arrays("layer", self.layer)
                | named_arrays("terms", self.layer.terms)
                | named_arrays("effects", self.layer.effects)
            )
        return metadata, arrays

    @classmethod
    def from_parts(cls, metadata: Mapping[str, Any], arrays: Mapping[str, np.ndarray]) -> Self:
        schemas = Schema.from_dict(metadata["predictors"]), Schema.from_dict(metadata["outcomes"])
        sequences = Sequences(len(schemas[0].flag_names), metadata["sequences"])
        layout = Layout(*schemas, tuple(metadata["populations"]), metadata["joint"], sequences, metadata["width"])
        stage = FactorStage(**stored_fields("factors", arrays), draws=stored_fields("draws", arrays))
        # Kernels do not check bounds, so a file whose parts disagree must stop here.
        if not stage.loadings.shape[:2] == stage.noise_variance.shape == (len(layout.populations), len(layout.names)):
            raise ValueError("its loadings do not match its columns")
        layer = None
        if not layout.joint:
            layer = OutcomeLayer(
                Terms(**stored_fields("terms", arrays)),
                Effects(**stored_fields("effects", arrays)),
                **stored_fields("layer", arrays),
            )
        return cls(layout, stage, layer, tuple(metadata["notes"]), metadata["classes"])
