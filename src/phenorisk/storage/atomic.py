"""Writes that leave either the old file or the whole new one, whenever the process dies."""

import os
import secrets
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from phenorisk.errors import InputError


@contextmanager
def atomic_path(path: str | os.PathLike[str], *, private: bool = False) -> Iterator[Path]:
    """Yield an empty sibling of `path`, with the same suffix, and rename it over `path` if the block succeeds.

    Missing folders are created. A new file follows the umask and a replaced one keeps its permissions;
    with `private`, only the owner can read it, from its first byte on.
    """
    target = Path(path).resolve()  # write through a link, as open() would
    if target.exists() and not target.is_file():
        raise InputError(f"Cannot write {path}: it is a folder or a device. Give the name of a file.")
    temporary = target.with_name(f".partial-{secrets.token_hex(8)}{target.suffix}")
    replaces = target.exists()
    try:
        target.parent.mkdir(parents=True, exist_ok=True)
        temporary.touch(mode=0o600 if private or replaces else 0o666, exist_ok=False)
    except OSError as error:
        raise InputError(f"Cannot write {path}: {error.strerror}. Choose a folder that you can write to.") from error
    try:
        yield temporary
        with temporary.open("r+b") as written:
            os.fsync(written.fileno())
        if replaces and not private:
            shutil.copymode(target, temporary)
        temporary.replace(target)
    finally:
        temporary.unlink(missing_ok=True)
