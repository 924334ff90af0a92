"""The hierarchical prior, and the algebra of loadings that are correlated across populations.

A loading is sqrt(weight) times a *standard* loading. Across populations, the standard loadings of one
(column, factor) are normal with variance 1 / local precision and correlation `similarity`. Zero is the published model.
"""

from typing import NamedTuple

import numpy as np

from phenorisk.numerics.compiled import kernel


class Prior(NamedTuple):
    """The defaults are the paper's, for columns scaled to unit variance."""

    concentration: float = 10.0
    """alpha_0: shares ~ Dirichlet(concentration / k)."""
    population_concentration: float = 15.0
    """alpha_l: weight ~ Gamma(population_concentration * share, 1)."""
    degrees_of_freedom: float = 3.0
    """tau: local precision ~ Gamma(tau / 2, tau / 2)."""
    noise_shape: float = 1.0
    noise_rate: float = 0.33
    intercept_precision: float = 0.01


def default_components(n_columns: int) -> int:
    """The paper's ceil(5 log p), kept below p."""
    return max(1, min(int(np.ceil(5 * np.log(n_columns))), n_columns - 1))


@kernel
def given_others(similarity: float, n_populations: int) -> tuple[float, float]:
    """(c, s): given the other populations, a standard loading has mean c times their sum and variance s / precision."""
    if n_populations == 1:
        return 0.0, 1.0
    pull = similarity / (1 + (n_populations - 2) * similarity)
    return pull, 1 - (n_populations - 1) * similarity * pull


@kernel
def quadratic_form(squares: float, squared_sum: float, similarity: float, n_populations: int) -> float:
    """v' R^-1 v for the equicorrelation matrix R, from sum(v^2) and sum(v)^2."""
    return (squares - similarity * squared_sum / (1 + (n_populations - 1) * similarity)) / (1 - similarity)


@kernel
def similarity_log_density(similarity: float, terms: tuple) -> float:
    """Under a uniform prior. The terms are the precision-weighted sums of `quadratic_form`, and their count."""
    squares, squared_sum, count, n_populations = terms
    if not 0 <= similarity < 1:
        return -np.inf
    others = n_populations - 1
    log_determinant = others * np.log1p(-similarity) + np.log1p(others * similarity)
    return -(count * log_determinant + quadratic_form(squares, squared_sum, similarity, n_populations)) / 2
