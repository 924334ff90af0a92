"""What the four estimators share: being fitted, and their model file."""

import os
from collections.abc import Callable
from typing import Any, ClassVar, Generic, Protocol, Self, TypeVar

from sklearn.base import BaseEstimator
from sklearn.utils.validation import check_is_fitted

from phenorisk.models.settings import storable
from phenorisk.numerics.counts import with_counts_rounded
from phenorisk.storage import ModelFile, write_model

Parts = tuple[dict[str, Any], dict[str, Any]]
"""What goes into JSON, and the named arrays."""


class _Storable(Protocol):
    def to_parts(self) -> Parts: ...


Fitted = TypeVar("Fitted", bound=_Storable)


class Estimator(BaseEstimator, Generic[Fitted]):
    _kind: ClassVar[str]
    """The model's name in a file."""
    _from_parts: ClassVar[Callable[..., Any]]
    _fitted: Fitted

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write a file that `phenorisk.load` reads. It holds no patient's row, id or scores."""
        metadata, arrays = self._to_parts()
        if "notes" in metadata:
            metadata["notes"] = list(map(with_counts_rounded, metadata["notes"]))
        write_model(path, ModelFile(self._kind, {"settings": storable(self.get_params())} | metadata, arrays))

    def _to_parts(self) -> Parts:
        return self._model.to_parts()

    @classmethod
    def _from_file(cls, stored: ModelFile) -> Self:
        model = cls(**stored.metadata["settings"])
        model._fitted = cls._from_parts(stored.metadata, stored.arrays)
        return model

    @property
    def _model(self) -> Fitted:
        check_is_fitted(self)
        return self._fitted

    def __sklearn_is_fitted__(self) -> bool:
        return hasattr(self, "_fitted")
