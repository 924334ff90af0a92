"""Where results go, without harm to what is already there."""

import json
import tempfile
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path

from phenorisk.errors import InputError
from phenorisk.storage import atomic_path

REPORT = "report.html"
_LISTING = ".phenorisk-files.json"


def refuse_overwriting(output: Path, inputs: Iterable[Path]) -> None:
    if output.exists() and any(source.exists() and output.samefile(source) for source in inputs):
        raise InputError(f"{output} is one of the inputs, and would be overwritten. Choose another output.")


def make_folder(directory: Path) -> None:
    """Create the folder and prove that it can be written, before a long fit rather than after."""
    try:
        directory.mkdir(parents=True, exist_ok=True)
        tempfile.TemporaryFile(dir=directory).close()
    except OSError as error:
        raise InputError(f"Cannot write in the folder {directory}: {error.strerror}. Choose another.") from error


@contextmanager
def replacing_results(directory: Path, *, inputs: Iterable[Path]) -> Iterator[Path]:
    """Yield an empty folder to fill; then its files replace the last run's in `directory`. Other files stay.

    All the old files go before any new one arrives, and the report goes first and arrives last. So two runs
    never mix, and a folder that has a report is complete.
    """
    with tempfile.TemporaryDirectory(prefix=".partial-", dir=directory) as name:
        staging = Path(name)
        yield staging
        new = sorted(path.relative_to(staging).as_posix() for path in staging.rglob("*") if path.is_file())
        old = [directory / name for name in (REPORT, *_last_listing(directory), *new)]
        for path in old:
            refuse_overwriting(path, inputs)
            make_folder(path.parent)
            if path.is_dir():
                raise InputError(f"Cannot write {path}: it is a folder. Move it, or choose another output.")
        for path in old:
            path.unlink(missing_ok=True)
        with atomic_path(directory / _LISTING) as temporary:
            temporary.write_text(json.dumps(new), encoding="utf-8")
        for name in sorted(new, key=lambda name: name == REPORT):
            (staging / name).replace(directory / name)


def _last_listing(directory: Path) -> list[str]:
    """What the last run wrote. A listing that is damaged, or points outside the folder, deletes nothing."""
    try:
        names = json.loads((directory / _LISTING).read_text(encoding="utf-8"))
        return [name for name in names if (directory / name).resolve().is_relative_to(directory.resolve())]
    except (OSError, TypeError, ValueError):
        return []
