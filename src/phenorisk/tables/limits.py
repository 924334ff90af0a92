"""The largest table that is read from a file."""

from pathlib import Path

from phenorisk.errors import InputError

LIMITS = {
    "bytes": 4_000_000_000,
    "rows": 20_000_000,
    "columns": 100_000,
    "cells": 500_000_000,
    "characters in a line": 10_000_000,
}


def require_within(path: Path, unit: str, amount: int) -> None:
    if amount > LIMITS[unit]:
        raise InputError(
            f"{path} is over the limit of {LIMITS[unit]:,} {unit}. Keep only the rows and columns you need."
        )


def require_shape_within(path: Path, n_rows: int, n_columns: int) -> None:
    for unit, amount in (("rows", n_rows), ("columns", n_columns), ("cells", n_rows * n_columns)):
        require_within(path, unit, amount)
