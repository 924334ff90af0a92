"""A long fit's state on disk. It is patient-level, so only its owner can read it and a finished fit deletes it."""

import hashlib
import time
import warnings
import zipfile
from collections.abc import Iterable
from pathlib import Path

import numpy as np

from phenorisk.errors import InputError, InputWarning
from phenorisk.numerics.runtime import Runtime
from phenorisk.storage import atomic_path


def fingerprint(settings: object, arrays: Iterable[np.ndarray]) -> str:
    digest = hashlib.sha256(repr(settings).encode())
    for array in arrays:
        digest.update(repr(array.shape).encode())
        digest.update(np.ascontiguousarray(array).reshape(-1).view(np.uint8).data)
    return digest.hexdigest()


class Checkpoint:
    """Saves named arrays now and then, and gives them back only to a fit with the same fingerprint."""

    def __init__(self, runtime: Runtime, fit: str) -> None:
        self._path = None if runtime.checkpoint is None else Path(runtime.checkpoint)
        self._interval, self._fit, self._last = runtime.checkpoint_seconds, fit, time.monotonic()

    def read(self) -> dict[str, np.ndarray]:
        """What was last saved, or nothing."""
        if self._path is None or not self._path.exists():
            return {}
        try:
            with self._path.open("rb") as file, np.lib.npyio.NpzFile(file, allow_pickle=False) as saved:
                if saved["fingerprint"] == self._fit:
                    return {name: saved[name] for name in saved if name != "fingerprint"}
        except (OSError, ValueError, KeyError, zipfile.BadZipFile) as error:
            raise InputError(f"{self._path} is not a readable checkpoint. Delete it, or name another file.") from error
        warnings.warn(f"{self._path} is from other data or settings, so the fit starts afresh.", InputWarning, 2)
        return {}

    @property
    def due(self) -> bool:
        return self._path is not None and time.monotonic() - self._last >= self._interval

    def write(self, arrays: dict[str, np.ndarray]) -> None:
        assert self._path is not None
        with atomic_path(self._path, private=True) as temporary, temporary.open("wb") as file:
            np.savez(file, allow_pickle=False, fingerprint=self._fit, **arrays)
        self._last = time.monotonic()

    def delete(self) -> None:
        if self._path is not None:
            self._path.unlink(missing_ok=True)
