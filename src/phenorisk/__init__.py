"""Calibrated risks and readable phenotypes from hospital records."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from phenorisk.errors import InputError, InputWarning
    from phenorisk.models.fusion.estimator import FusedLogistic
    from phenorisk.models.fusion.per_patient.estimator import reproduce_per_patient_fusion
    from phenorisk.models.gfa.estimator import GFA
    from phenorisk.models.hifm.estimator import HIFM
    from phenorisk.models.hitf.estimator import HITF
    from phenorisk.models.loading import load
    from phenorisk.numerics.runtime import Runtime
    from phenorisk.tables.partitions import Partitions

__all__ = [
    "GFA",
    "HIFM",
    "HITF",
    "FusedLogistic",
    "InputError",
    "InputWarning",
    "Partitions",
    "Runtime",
    "load",
    "reproduce_per_patient_fusion",
]

# Imported on first use, so that the command line starts at once.
_HOMES = {
    "GFA": "models.gfa.estimator",
    "HIFM": "models.hifm.estimator",
    "HITF": "models.hitf.estimator",
    "FusedLogistic": "models.fusion.estimator",
    "InputError": "errors",
    "InputWarning": "errors",
    "Partitions": "tables.partitions",
    "Runtime": "numerics.runtime",
    "load": "models.loading",
    "reproduce_per_patient_fusion": "models.fusion.per_patient.estimator",
}


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'phenorisk' has no attribute {name!r}")
    return getattr(import_module(f"phenorisk.{_HOMES[name]}"), name)


def __dir__() -> list[str]:
    return __all__
