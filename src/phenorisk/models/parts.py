"""A dataclass's numbers as the named arrays of a model file, and back."""

from collections.abc import Mapping
from dataclasses import fields
from typing import Any

import numpy as np


def named_arrays(prefix: str, part: Any) -> dict[str, np.ndarray]:
    values = {field.name: getattr(part, field.name) for field in fields(part)}
    return {
        f"{prefix}.{name}": np.asarray(value)
        for name, value in values.items()
        if isinstance(value, np.ndarray | np.generic | float | int)
    }


def stored_fields(prefix: str, arrays: Mapping[str, np.ndarray]) -> dict[str, Any]:
    own = {name.removeprefix(f"{prefix}."): values for name, values in arrays.items() if name.startswith(f"{prefix}.")}
    return {name: values if values.ndim else values.item() for name, values in own.items()}
