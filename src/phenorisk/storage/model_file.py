"""The model file: a zip of one JSON manifest and NumPy arrays. Reading it runs no code from it."""

import io
import json
import math
import os
import zipfile
import zlib
from dataclasses import dataclass, field, replace
from importlib.metadata import version
from pathlib import Path
from typing import Any

import numpy as np

from phenorisk.errors import InputError
from phenorisk.storage.atomic import atomic_path

FORMAT_VERSION = 1
MAX_BYTES = 4 * 2**30
"""The most that a model file may unpack to."""
MAX_MANIFEST_BYTES = 256 * 2**20

_FORMAT = "phenorisk-model"
_MANIFEST = "model.json"
_ZIP_SIGNATURE = b"PK\x03\x04"
# zipfile raises RuntimeError for an entry that looks encrypted, and OSError for an offset outside the file.
_DAMAGE = (zipfile.BadZipFile, zlib.error, EOFError, KeyError, OSError, RuntimeError, TypeError, ValueError)


@dataclass(frozen=True)
class ModelFile:
    """A fitted model as plain data: which model it is, its JSON-safe description and its arrays.

    `attached` are other models that travel in the same file, such as a risk model's phenotypes.
    """

    kind: str
    metadata: dict[str, Any]
    arrays: dict[str, np.ndarray]
    attached: dict[str, "ModelFile"] = field(default_factory=dict)


def write_model(path: str | os.PathLike[str], model_file: ModelFile) -> None:
    """Save atomically. The same model always gives the same bytes."""
    manifest = {
        "format": _FORMAT,
        "format_version": FORMAT_VERSION,
        "package_version": version("phenorisk"),
        **_describe(model_file),
        "attached": {name: _describe(other) for name, other in model_file.attached.items()},
    }
    with atomic_path(path) as temporary, zipfile.ZipFile(temporary, "w") as archive:
        archive.writestr(_entry(_MANIFEST), json.dumps(manifest, indent=1))
        for owner, model in {"": model_file, **model_file.attached}.items():
            for name in sorted(model.arrays):
                with archive.open(_entry(_array_entry(owner, name)), "w", force_zip64=True) as stream:
                    np.lib.format.write_array(stream, np.asarray(model.arrays[name]), (1, 0), allow_pickle=False)
        _check_size(archive, path)  # never write what could not be read back


def attach(path: str | os.PathLike[str], models: dict[str, ModelFile]) -> None:
    """Add other models to a saved one's file."""
    write_model(path, replace(read_model(path), attached=models))


def _describe(model: ModelFile) -> dict[str, Any]:
    return {"kind": model.kind, "arrays": sorted(model.arrays), "metadata": model.metadata}


def read_model(path: str | os.PathLike[str]) -> ModelFile:
    """Read a model file, or raise InputError if it is missing, foreign, damaged, oversized or too new."""
    try:
        stream = Path(path).open("rb")  # noqa: SIM115 - closed below, where an OSError means damage
    except OSError as error:
        raise InputError(f"Cannot read the model file {path}: {error.strerror}.") from error
    with stream:
        if stream.read(len(_ZIP_SIGNATURE)) != _ZIP_SIGNATURE:
            raise _foreign(path)
        try:
            with zipfile.ZipFile(stream) as archive:
                return _read_archive(archive, path)
        except InputError:
            raise
        except _DAMAGE as error:
            raise InputError(
                f"The model file {path} is damaged or incomplete ({error}). Copy it again, or fit and save a new one."
            ) from error


def _read_archive(archive: zipfile.ZipFile, path: object) -> ModelFile:
    if _MANIFEST not in archive.namelist():
        raise _foreign(path)
    _check_size(archive, path)
    manifest = json.loads(archive.read(_MANIFEST))
    if not isinstance(manifest, dict) or manifest.get("format") != _FORMAT:
        raise _foreign(path)
    if manifest["format_version"] > FORMAT_VERSION:
        raise InputError(
            f"The model file {path} has format {manifest['format_version']}, written by phenorisk "
            f"{manifest.get('package_version')}. This installation reads formats up to {FORMAT_VERSION}: "
            "upgrade phenorisk."
        )
    attached = {name: _read_one(archive, name, described) for name, described in dict(manifest["attached"]).items()}
    return replace(_read_one(archive, "", manifest), attached=attached)


def _read_one(archive: zipfile.ZipFile, owner: str, described: dict[str, Any]) -> ModelFile:
    if not isinstance(described["kind"], str) or not isinstance(described["metadata"], dict):
        raise ValueError("its manifest has no valid kind or metadata")
    arrays = {name: _read_array(archive.read(_array_entry(owner, name))) for name in described["arrays"]}
    return ModelFile(described["kind"], described["metadata"], arrays)


def _read_array(content: bytes) -> np.ndarray:
    stream = io.BytesIO(content)
    np.lib.format.read_magic(stream)
    shape, _, dtype = np.lib.format.read_array_header_1_0(stream)
    # NumPy allocates what the header asks for before it reads a value.
    if math.prod(shape) * dtype.itemsize != len(content) - stream.tell():
        raise ValueError("an array's size differs from its header")
    stream.seek(0)
    return np.lib.format.read_array(stream, allow_pickle=False)


def _check_size(archive: zipfile.ZipFile, path: object) -> None:
    total = sum(entry.file_size for entry in archive.infolist())
    if total > MAX_BYTES or archive.getinfo(_MANIFEST).file_size > MAX_MANIFEST_BYTES:
        raise InputError(
            f"The model file {path} is too large: it unpacks to {total:,} bytes, and the limits are {MAX_BYTES:,} "
            f"in all and {MAX_MANIFEST_BYTES:,} for its description. Fit with fewer draws or factors."
        )


def _foreign(path: object) -> InputError:
    return InputError(f"{path} is not a phenorisk model file. Give the model.phenorisk that `run` or `save` wrote.")


def _array_entry(owner: str, name: str) -> str:
    return f"attached/{owner}/{name}.npy" if owner else f"arrays/{name}.npy"


def _entry(name: str) -> zipfile.ZipInfo:
    """An uncompressed entry with a fixed date and system, so that the bytes depend on the model alone."""
    entry = zipfile.ZipInfo(name, date_time=(1980, 1, 1, 0, 0, 0))
    entry.create_system = 3
    entry.external_attr = 0o644 << 16
    return entry
