"""What several models' result tables are made with."""

from collections.abc import Mapping, Sequence

import numpy as np
import pandas as pd
from scipy.special import ndtri


def long_table(labels: Mapping[str, Sequence[str]], values: Mapping[str, np.ndarray]) -> pd.DataFrame:
    """One row for each combination of the labels, which name the values' axes in order."""
    index = pd.MultiIndex.from_product(list(labels.values()), names=list(labels))
    columns = {name: np.broadcast_to(array, index.levshape).ravel() for name, array in values.items()}
    return pd.DataFrame(columns, index).reset_index()


def summarise(draws: np.ndarray, level: float) -> np.ndarray:
    """The mean, low and high end of draws, stacked in place of the first axis."""
    return np.stack([draws.mean(axis=0), *np.quantile(draws, [(1 - level) / 2, (1 + level) / 2], axis=0)])


def normal_summary(mean: np.ndarray, sd: np.ndarray, level: float) -> np.ndarray:
    """Like `summarise`, for a normal posterior."""
    reach = ndtri((1 + level) / 2) * sd
    return np.stack([mean, mean - reach, mean + reach])
