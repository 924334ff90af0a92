"""Where the paths that a study file gives lead."""

import os
import re
from pathlib import Path

from phenorisk.errors import InputError


def locate_data(written: str, folder: Path) -> Path:
    """The file that a path means: variables and ~ expanded, and relative to `folder`."""
    path = folder / Path(os.path.expandvars(written)).expanduser()
    unset = [name for name in re.findall(r"\$\{?(\w+)", written) if name not in os.environ]
    if unset and not path.exists():
        raise InputError(f"The data path {written} uses the environment variable {unset[0]}, which is not set. Set it.")
    return path
