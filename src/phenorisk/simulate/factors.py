"""The simulation of the HIFM paper (Lorenzi, Henao and Heller), with its truth."""

from dataclasses import dataclass

import numpy as np


@dataclass(frozen=True)
class FactorTruth:
    """Column 0 is the outcome, and the first `n_binary` columns are seen only as signs."""

    loadings: np.ndarray
    """(population, column, factor)"""
    noise_variance: np.ndarray
    weights: np.ndarray
    n_binary: int

    def sample(self, populations: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        """One row for each entry of `populations`."""
        values = rng.standard_normal((len(populations), self.loadings.shape[1]))
        values *= np.sqrt(self.noise_variance)[populations]
        for population, loadings in enumerate(self.loadings):
            rows = populations == population
            values[rows] += rng.standard_normal((rows.sum(), loadings.shape[1])) @ loadings.T
        values[:, : self.n_binary] = values[:, : self.n_binary] > 0
        return values

    def covariance(self) -> np.ndarray:
        """(population, column, column), on the latent scale."""
        return self.loadings @ self.loadings.mT + self.noise_variance[:, :, None] * np.eye(self.loadings.shape[1])

    def coefficients(self) -> np.ndarray:
        """(population, predictor): the regression of the outcome on the other columns, on the latent scale."""
        covariance = self.covariance()
        return np.linalg.solve(covariance[:, 1:, 1:], covariance[:, 1:, :1])[..., 0]


def paper_truth(
    n_columns: int, n_binary: int, rng: np.random.Generator, *, n_factors: int = 10, similarity: float = 0.0
) -> FactorTruth:
    """Two populations drawn from the prior. The outcome loads +1 and -1 on the same two factors in both."""
    weights = rng.gamma(15 * rng.dirichlet(np.full(n_factors, 15 / n_factors)), size=(2, n_factors))
    local_precision = rng.gamma(1.5, 1 / 1.5, (n_columns, n_factors))
    shared, *own = rng.standard_normal((3, n_columns, n_factors))
    standard = np.sqrt(similarity) * shared + np.sqrt(1 - similarity) * np.array(own)
    loadings = standard * np.sqrt(weights[:, None, :] / local_precision)
    loadings[:, 0] = 0
    loadings[:, 0, rng.choice(n_factors, 2, replace=False)] = [1, -1]
    noise_variance = 0.33 / rng.standard_exponential((2, n_columns))
    noise_variance[:, :n_binary] = 1
    return FactorTruth(loadings, noise_variance, weights, n_binary)
