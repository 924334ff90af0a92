"""Open a saved model of any kind."""

import os

from phenorisk.errors import InputError
from phenorisk.models.fusion.estimator import FusedLogistic
from phenorisk.models.gfa.estimator import GFA
from phenorisk.models.hifm.estimator import HIFM
from phenorisk.models.hitf.estimator import HITF
from phenorisk.storage import ModelFile, read_model

Model = FusedLogistic | GFA | HIFM | HITF

_KINDS: dict[str, type[Model]] = {model._kind: model for model in (FusedLogistic, GFA, HIFM, HITF)}


def load(path: str | os.PathLike[str]) -> Model:
    """The model that `save` wrote. No code in the file is run."""
    return from_stored(read_model(path), path)


def from_stored(stored: ModelFile, path: str | os.PathLike[str]) -> Model:
    if stored.kind not in _KINDS:
        raise InputError(f"{path} holds a model of the kind {stored.kind!r}, which needs a newer phenorisk.")
    try:
        return _KINDS[stored.kind]._from_file(stored)
    except (AttributeError, KeyError, TypeError, ValueError) as error:
        raise InputError(f"{path} is damaged ({error}). Restore it from a copy, or fit the model again.") from error
