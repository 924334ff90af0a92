"""Everything that a fit learns, and its form in a model file."""

from collections.abc import Mapping
from dataclasses import dataclass, fields
from functools import cached_property
from typing import Any, Self

import numpy as np
import pandas as pd

from phenorisk.models.hifm import results
from phenorisk.models.hifm.factor_stage import FactorStage
from phenorisk.models.hifm.inputs import Layout
from phenorisk.tables import Schema


@dataclass(frozen=True)
class Fitted:
    layout: Layout
    stage: FactorStage
    notes: tuple[str, ...]
    classes: list[Any] | None
    """A 1-D y's labels for no event and for an event; empty if it is continuous, and None for a table."""

    @cached_property
    def diagnostics(self) -> pd.DataFrame:
        return results.diagnostics(self.layout, self.stage)

    def to_parts(self) -> tuple[dict[str, Any], dict[str, np.ndarray]]:
        """What goes into JSON, and the named arrays."""
        layout = self.layout
        metadata = {
            "predictors": layout.predictors.to_dict(),
            "outcomes": layout.outcomes.to_dict(),
            "populations": list(layout.populations),
            "joint": layout.joint,
            "sequences": layout.sequences,
            "notes": list(self.notes),
            "classes": self.classes,
        }
        arrays = _arrays("factors", self.stage) | {f"draws.{name}": draws for name, draws in self.stage.draws.items()}
        return metadata, arrays

    @classmethod
    def from_parts(cls, metadata: Mapping[str, Any], arrays: Mapping[str, np.ndarray]) -> Self:
        schemas = Schema.from_dict(metadata["predictors"]), Schema.from_dict(metadata["outcomes"])
        layout = Layout(*schemas, tuple(metadata["populations"]), metadata["joint"], metadata["sequences"])
        stage = FactorStage(**_fields("factors", arrays), draws=_fields("draws", arrays))
        # Kernels do not check bounds, so a file whose parts disagree must stop here.
        if not stage.loadings.shape[:2] == stage.noise_variance.shape == (len(layout.populations), len(layout.names)):
            raise ValueError("its loadings do not match its columns")
        return cls(layout, stage, tuple(metadata["notes"]), metadata["classes"])


def _arrays(prefix: str, part: Any) -> dict[str, np.ndarray]:
    values = {field.name: getattr(part, field.name) for field in fields(part)}
    return {f"{prefix}.{name}": np.asarray(value) for name, value in values.items() if not isinstance(value, dict | None)}


def _fields(prefix: str, arrays: Mapping[str, np.ndarray]) -> dict[str, Any]:
    own = {name.removeprefix(f"{prefix}."): values for name, values in arrays.items() if name.startswith(f"{prefix}.")}
    return {name: values if values.ndim else values.item() for name, values in own.items()}
