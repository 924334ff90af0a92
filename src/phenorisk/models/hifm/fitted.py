"""Everything that a fit learns, and its form in a model file."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Self

import numpy as np
import pandas as pd
from scipy.special import expit

from phenorisk.errors import InputError
from phenorisk.models.hifm import results
from phenorisk.models.hifm.bridge import Bridge
from phenorisk.models.hifm.factor_stage import FactorStage
from phenorisk.models.hifm.inputs import Layout
from phenorisk.models.hifm.layer.effects import Effects
from phenorisk.models.hifm.layer.layer import OutcomeLayer, PopulationLayer
from phenorisk.models.hifm.layer.terms import Terms
from phenorisk.models.hifm.recalibration import Recalibration, to_linear
from phenorisk.models.latent.cells import Cells
from phenorisk.models.latent.sequences import Sequences
from phenorisk.models.parts import named_arrays, stored_fields
from phenorisk.models.results import normal_summary, summarise
from phenorisk.tables import Schema

_NUDGE = 0.01
_SMALLEST_REASON = 0.05
"""In log-odds."""


@dataclass(frozen=True)
class Fitted:
    layout: Layout
    stage: FactorStage
    layer: OutcomeLayer | None
    notes: tuple[str, ...]
    classes: list[Any] | None
    """A 1-D y's labels for no event and for an event; empty if it is continuous, and None for a table."""
    recalibration: Recalibration | None = None

    def __post_init__(self) -> None:
        if self.recalibration is not None:
            lines, shape = self.recalibration.lines, (len(self.layout.populations), len(self.layout.binary), 2)
            fits = (lines.shape, self.recalibration.covariance.shape) == (shape, (*shape, 2))
            if not (fits and np.isfinite(lines).all() and (lines[..., 1] > 0).all()):
                raise InputError("a recalibration needs a rising line for each of the model's populations and outcomes")

    def recalibrated(self, recalibration: Recalibration) -> Self:
        earlier = self.recalibration
        return replace(self, recalibration=recalibration if earlier is None else recalibration.after(earlier))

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
        summary = summary * scale + centre
        if self.recalibration is not None:
            summary = self.recalibration.apply(summary, population, layout.binary, level or 0)
        return np.moveaxis(summary, 0, 2)

    def reasons(self, cells: Cells, population: int, n_reasons: int) -> np.ndarray:
        """See `results.reasons`. The contributions add up to what `predict` gives."""
        table = results.reasons(self.layout, self.layers[population], cells, n_reasons)
        if self.recalibration is not None:
            intercept, slope = self.recalibration.lines[population].T
            table[..., 1] *= slope[:, None]
            table[..., 0, 1] += intercept
        return table

    def leading_predictors(
        self, cells: Cells, population: int, priority: Callable[[pd.DataFrame], np.ndarray], n_reasons: int
    ) -> np.ndarray:
        """(row, place): the predictors that add most to a function of the risks, then -1 where no other adds much.

        Each outcome's contributions are weighted by how fast the priority rises with that outcome's log-odds.
        """
        binary = np.flatnonzero(self.layout.binary)
        names = [self.layout.outcome_names[outcome] for outcome in binary]
        log_odds = to_linear(self.predict(cells, population, None)[:, binary, 0], True)
        nudges = _NUDGE * np.eye(len(binary) + 1, len(binary), -1)
        level, *raised = (priority(pd.DataFrame(expit(log_odds + nudge), columns=names)) for nudge in nudges)
        weights = np.zeros((len(self.layout.binary), len(level)))
        weights[binary] = raised - level
        weights /= weights.sum(axis=0) + 1e-300
        if self.recalibration is not None:
            weights *= self.recalibration.lines[population, :, 1:]
        by_outcome = zip(weights, self.layers[population].reasons(cells)[1], strict=True)
        total = sum(weight[:, None] * contributions for weight, contributions in by_outcome)
        largest = np.argsort(-total, axis=1, kind="stable")[:, :n_reasons]
        return np.where(np.take_along_axis(total, largest, axis=1) >= _SMALLEST_REASON, largest, -1)

    def layer_coefficients(self, level: float) -> pd.DataFrame:
        slopes = np.ones((len(self.layers), 1)) if self.recalibration is None else self.recalibration.lines[..., 1]
        return results.layer_coefficients(self.layout, self.layers, level, slopes)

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
        if self.recalibration is not None:
            arrays |= named_arrays("recalibration", self.recalibration)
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
        recalibration = Recalibration(**lines) if (lines := stored_fields("recalibration", arrays)) else None
        return cls(layout, stage, layer, tuple(metadata["notes"]), metadata["classes"], recalibration)
