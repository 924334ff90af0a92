"""Everything that a fit learns, and its form in a model file."""

from collections.abc import Mapping
from dataclasses import dataclass, fields, is_dataclass, replace
from typing import Any, Self

import numpy as np

from phenorisk.models.fusion import tree
from phenorisk.models.fusion.conclusion import Conclusion, Predictor
from phenorisk.models.fusion.design import Design
from phenorisk.models.fusion.discovery import UNASSIGNED
from phenorisk.models.fusion.inference import PATIENTS, Estimates
from phenorisk.models.fusion.inputs import Layout
from phenorisk.numerics.counts import is_small
from phenorisk.tables import Schema

_DESCRIBED = ("unit", "unit_names", "outcome", "classes", "width")
_PARTS = {"predictor": Predictor, "overall": Estimates, "proposed": Estimates}


@dataclass(frozen=True)
class Fitted:
    layout: Layout
    conclusion: Conclusion
    notes: tuple[str, ...]

    def proposed_groups(self, values: np.ndarray, units: np.ndarray | None) -> np.ndarray:
        return np.r_[self.conclusion.labels, UNASSIGNED][self._units(values, units)]

    def groups(self, values: np.ndarray, units: np.ndarray | None) -> np.ndarray:
        if self.conclusion.split:
            return self.proposed_groups(values, units)
        return np.zeros(values.shape[1], int) if units is None else np.minimum(units, 0)

    def risks(self, values: np.ndarray, units: np.ndarray | None) -> np.ndarray:
        design, exposures = self.layout.design, self.conclusion.exposures.tolist()
        units = self._units(values, units) if self.conclusion.split or units is not None else self.groups(values, None)
        basis = design.basis(values, exposures)[0]
        return self.conclusion.predictor.risks(basis, design.exposures(values, exposures), units)

    def _units(self, values: np.ndarray, units: np.ndarray | None) -> np.ndarray:
        if units is not None:
            return units
        assert self.conclusion.leaves is not None
        return tree.find_leaves(self.conclusion.leaves, self.layout.bins(values).codes)

    def shareable(self) -> Self:
        """With counts rounded and small ones hidden, and without the units that could point at a patient."""
        layout, old = self.layout, self.conclusion

        def safe(estimates: Estimates) -> Estimates:
            return estimates.without_small_counts(old.overall.counts).with_counts_rounded()

        new = replace(old, overall=safe(old.overall), proposed=old.proposed and safe(old.proposed))
        if old.leaves is not None:
            # With few patients, the sixteenths of a column such as age list their values.
            layout = replace(layout, edges=tree.used_edges(old.leaves, layout.edges))
        if layout.private.any():
            kept = np.flatnonzero(~layout.private)
            layout = replace(layout, unit_names=[layout.unit_names[u] for u in kept], private=layout.private[kept])
            parts = {name: getattr(old, name)[kept] for name in ("labels", "estimates", "precisions")}
            new = replace(new, predictor=old.predictor.take(kept), **parts)
            if not len(kept) and old.proposed and is_small(old.proposed.counts[:, PATIENTS]).any():
                new = replace(new, predictor=new.predictor.averaged())
        return replace(self, layout=layout, conclusion=new)

    def to_parts(self) -> tuple[dict[str, Any], dict[str, np.ndarray]]:
        """What goes into JSON, and the named arrays."""
        layout = self.layout
        metadata = {name: getattr(layout, name) for name in _DESCRIBED}
        metadata |= {"predictors": layout.schema.to_dict(), "notes": list(self.notes)}
        return metadata, {"edges": layout.edges} | _flatten("design", layout.design) | _flatten("fit", self.conclusion)

    @classmethod
    def from_parts(cls, metadata: Mapping[str, Any], arrays: Mapping[str, np.ndarray]) -> Self:
        schema, design = Schema.from_dict(metadata["predictors"]), Design(**_own("design", arrays))
        parts = {name: kind(**own) for name, kind in _PARTS.items() if (own := _own(f"fit.{name}", arrays))}
        absent: dict[str, Any] = {"proposed": None, "leaves": None}
        conclusion = Conclusion(**(absent | _own("fit", arrays) | parts))
        names, count = metadata["unit_names"], len(schema.columns)
        n_units = len(names) if conclusion.leaves is None else len(conclusion.leaves)
        # Kernels do not check bounds, so a file whose parts disagree must stop here.
        if (design.knots.shape, design.bends.shape, len(conclusion.labels)) != ((count, 4), (count, 2, 4), n_units):
            raise ValueError("its terms do not match its columns")
        described = {name: metadata[name] for name in _DESCRIBED}
        layout = Layout(schema, design, arrays["edges"], private=np.zeros(len(names), bool), **described)
        return cls(layout, conclusion, tuple(metadata["notes"]))


def _flatten(name: str, part: Any) -> dict[str, np.ndarray]:
    if not is_dataclass(part):
        return {} if part is None else {name: np.asarray(part)}
    nested = (_flatten(f"{name}.{field.name}", getattr(part, field.name)) for field in fields(part))
    return {key: array for arrays in nested for key, array in arrays.items()}


def _own(parent: str, arrays: Mapping[str, np.ndarray]) -> dict[str, Any]:
    own = {name.rpartition(".")[2]: array for name, array in arrays.items() if name.rpartition(".")[0] == parent}
    return {name: array if array.ndim else array.item() for name, array in own.items()}
