"""Run phenorisk from a checkout, with nothing installed but Python 3.11 or later.

    python run.py demo -o demo    any phenorisk command
    python run.py test [ARGS]     the tests; ARGS go to pytest
    python run.py test-spark      the warehouse tests on Spark, which need Java 17 or later
    python run.py lint            ruff and mypy

Each installs what it needs into .venv, and again when pyproject.toml changes.
"""

import hashlib
import os
import subprocess
import sys
import venv
from pathlib import Path

ROOT = Path(__file__).resolve().parent
ENVIRONMENT = ROOT / ".venv"
PYTHON = ENVIRONMENT / ("Scripts/python.exe" if os.name == "nt" else "bin/python")


def install(extra: str = "") -> None:
    """Install the checkout, editable, unless this pyproject.toml in this folder already was."""
    stamp = ENVIRONMENT / f"installed-{extra or 'core'}"
    wanted = hashlib.sha256((ROOT / "pyproject.toml").read_bytes() + bytes(ROOT)).hexdigest()
    if PYTHON.exists() and stamp.exists() and stamp.read_text() == wanted:
        return
    print(f"Installing phenorisk into {ENVIRONMENT} ...", file=sys.stderr, flush=True)
    venv.create(ENVIRONMENT, with_pip=True, symlinks=os.name != "nt")
    requirement = f".[{extra}]" if extra else "."
    call("pip", "install", "--quiet", "--disable-pip-version-check", "--editable", requirement, cwd=ROOT)
    stamp.write_text(wanted)


def call(module: str, *arguments: str, cwd: Path | None = None) -> None:
    """Run a module in the environment, and stop with its status if it fails."""
    if status := subprocess.call([PYTHON, "-m", module, *arguments], cwd=cwd):
        sys.exit(status)


def main(arguments: list[str]) -> None:
    if sys.version_info < (3, 11):  # noqa: UP036 - this script is what an older Python meets first
        sys.exit("phenorisk needs Python 3.11 or later.")
    if arguments[:1] == ["test"]:
        install("test")
        call("pytest", "-n", "2", *arguments[1:], cwd=ROOT)
    elif arguments[:1] == ["test-spark"]:
        install("test,spark")
        call("pytest", "-m", "spark", "tests/warehouse", *arguments[1:], cwd=ROOT)
    elif arguments == ["lint"]:
        install("lint")
        call("ruff", "check", cwd=ROOT)
        call("ruff", "format", "--check", cwd=ROOT)
        call("mypy", "src", cwd=ROOT)
    else:
        install()
        call("phenorisk", *arguments)


if __name__ == "__main__":
    try:
        main(sys.argv[1:])
    except KeyboardInterrupt:
        sys.exit(130)
