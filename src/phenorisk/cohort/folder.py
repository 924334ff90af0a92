"""Which files of an extract's folder a name in the study means."""

import re
from difflib import get_close_matches
from pathlib import Path, PurePath

from phenorisk.cohort.codes import wildcards
from phenorisk.errors import InputError, some_names

_EXTENSION = re.compile(r"\.(?:csv|tsv|txt|psv|dat|parquet|pq|xlsx|xlsm|xlsb|xls|ods|xpt|sas7bdat)(?:\.gz)?$", re.I)


def find_files(folder: Path, name: str) -> list[Path]:
    """One file, or the shards under a folder or a name with *. Letter case and the extension only settle a tie."""
    if not folder.is_dir():
        raise InputError(f"The extract's folder {folder} does not exist, or is a file. Correct the path.")
    found, parts = folder, PurePath(name).parts
    for depth, part in enumerate(parts, 1):
        if "*" in part and depth == len(parts) and not (found / part).exists():
            return _shards(found, part)
        found = found / part if (found / part).exists() else _match(found, part)
    return [found] if found.is_file() else _shards(found, "*")


def _shards(folder: Path, pattern: str) -> list[Path]:
    named = re.compile(wildcards(_stem(pattern)), re.DOTALL)
    shards = sorted(
        path
        for path in folder.rglob("*")
        if is_table(path)
        and named.fullmatch(_stem(path.relative_to(folder).parts[0]))
        and not any(map(is_hidden, path.relative_to(folder).parts))
    )
    if not shards:
        raise InputError(f"The folder {folder} holds no CSV, Parquet, Excel or SAS file named {pattern!r}.")
    return shards


def is_table(path: Path) -> bool:
    return path.is_file() and bool(_EXTENSION.search(path.name))


def is_hidden(name: str) -> bool:
    return name.startswith((".", "_", "~$"))


def _stem(name: str) -> str:
    return _EXTENSION.sub("", name).casefold()


def _match(folder: Path, name: str) -> Path:
    entries = sorted(folder.iterdir()) if folder.is_dir() else []
    matches = [path for path in entries if path.name.casefold() == name.casefold()]
    matches = matches or [path for path in entries if _stem(path.name) == _stem(name)]
    if len(matches) > 1:
        raise InputError(f"{name!r} could be {some_names([path.name for path in matches])}. Name one in full.")
    if not matches:
        near = get_close_matches(name, [path.name for path in entries], n=1)
        fix = f"Did you mean {near[0]!r}?" if near else "Correct the name, or add the file."
        raise InputError(f"There is no file {name!r} in {folder}. {fix}")
    return matches[0]
