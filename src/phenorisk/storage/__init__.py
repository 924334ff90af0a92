"""Atomic writes, and the file that every model is saved in."""

from phenorisk.storage.atomic import atomic_path
from phenorisk.storage.model_file import FORMAT_VERSION, ModelFile, read_model, write_model

__all__ = ["FORMAT_VERSION", "ModelFile", "atomic_path", "read_model", "write_model"]
