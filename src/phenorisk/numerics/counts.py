"""Which counts could point at a patient."""

from typing import Any

import numpy as np

from phenorisk.errors import SMALL_COUNT


def is_small(counts: Any) -> np.ndarray:
    return np.asarray((counts > 0) & (counts <= SMALL_COUNT))
