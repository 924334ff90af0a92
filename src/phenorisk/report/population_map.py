"""A map of the populations: outlines of where their patients lie, and no patient's point."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
import pandas as pd
from contourpy import contour_generator
from matplotlib.path import Path
from scipy.ndimage import gaussian_filter

from phenorisk.errors import SMALL_COUNT

SHARES = (0.8, 0.5)

_FEWEST_PATIENTS = 60
_MOST_POPULATIONS = 6
_N_NAMED = 3
_N_CELLS = 96
_REACH = 6.0  # standard deviations of the first direction, either side of the centre


@dataclass(frozen=True)
class PopulationMap:
    """`outlines` has population, outline, x and y. `follows` says of the columns that go most with each axis whether
    they rise with it. `kept` is the share of the scores' variance that the two axes hold.
    """

    outlines: pd.DataFrame
    follows: list[pd.Series]
    kept: float


def population_map(
    scores: pd.DataFrame, columns: pd.DataFrame, populations: np.ndarray, patients: np.ndarray
) -> PopulationMap | None:
    """The first two principal components of the factor scores, with each patient once. None if nothing can be drawn.

    Unlike t-SNE's, these axes keep sizes and distances. `columns` has the same rows' predictors, as numbers.
    """
    chosen = ~pd.DataFrame({"population": populations, "patient": patients}).duplicated().to_numpy()
    centred, populations = (scores[chosen] - scores[chosen].mean()).to_numpy(), populations[chosen]
    variances, directions = np.linalg.eigh(centred.T @ centred / len(centred))
    if (variances > 1e-6).sum() < 2:
        return None
    directions = directions[:, :-3:-1]
    points = centred @ directions / np.sqrt(variances[-1])
    sizes = pd.Series(populations).value_counts().head(_MOST_POPULATIONS)
    outlines = [
        pd.DataFrame(line, columns=["x", "y"]).assign(population=name, outline=number)
        for name in sorted(sizes.index[sizes >= _FEWEST_PATIENTS])
        for number, line in enumerate(_outlines(points[populations == name]))
    ]
    if not outlines:
        return None
    kept = float(variances[-2:].sum() / variances.sum())
    values = columns[chosen]
    correlations = ((values - values.mean()) / values.std()).fillna(0).T @ points  # each axis's, up to a scale
    follows = [axis[axis.abs().nlargest(_N_NAMED).index] > 0 for _, axis in correlations.items()]
    return PopulationMap(pd.concat(outlines), follows, kept)


def _outlines(points: np.ndarray) -> Iterator[np.ndarray]:
    """Contours of a smoothed histogram that hold each of `SHARES`, less any with few patients on either side."""
    edges = np.linspace(-_REACH, _REACH, _N_CELLS + 1)
    centres, cell = (edges[1:] + edges[:-1]) / 2, edges[1] - edges[0]
    # Scott's rule, and never under two cells: the outline of a tight cluster must not mark its exact place.
    width = np.maximum(points.std(axis=0) * len(points) ** (-1 / 6) / cell, 2)
    density = gaussian_filter(np.histogram2d(points[:, 0], points[:, 1], [edges, edges])[0], width, mode="constant")
    density[[0, -1]] = density[:, [0, -1]] = 0  # so that every contour closes
    at_points = density[tuple(np.searchsorted(edges[1:-1], points).T)]
    contours = contour_generator(centres, centres, density.T)
    for share in SHARES:
        for line in map(np.asarray, contours.lines(0.99 * np.quantile(at_points, 1 - share))):
            inside = Path(line).contains_points(points).sum()
            if min(inside, len(points) - inside) > SMALL_COUNT:
                yield line
