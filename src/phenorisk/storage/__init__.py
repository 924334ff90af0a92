"""Atomic writes, and the file that every model is saved in."""

from phenorisk.storage.atomic import atomic_path
from phenorisk.storage.model_file import FORMAT_VERSION, ModelFile, attach, read_model, write_model

__all__ = ["FORMAT_VERSION", "ModelFile", "atomic_path", "attach", "read_model", "write_model"]
