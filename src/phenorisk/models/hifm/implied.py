"""What one draw of the loadings implies, whatever their rotation. Loadings are (draw, column, k + intercept)."""

import numpy as np
from scipy.special import log_ndtr


def regression(
    loadings: np.ndarray, noise_variance: np.ndarray, predictors: np.ndarray, outcomes: np.ndarray
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The outcomes' regression on the predictors' latent values, by Woodbury's identity.

    Returns coefficients (draw, predictor, outcome), each outcome's residual variance, and each predictor's
    variance given the other predictors.
    """
    x, y, noise = loadings[:, predictors, :-1], loadings[:, outcomes, :-1], noise_variance[:, predictors]
    weighted = x / noise[..., None]
    score_covariance = np.linalg.inv(np.eye(x.shape[2]) + x.mT @ weighted)
    gain = weighted @ score_covariance
    residual = noise_variance[:, outcomes] + (y @ score_covariance * y).sum(axis=2)
    return gain @ y.mT, residual, 1 / (1 / noise - (gain * weighted).sum(axis=2))


def flag_contrast(mean: np.ndarray, variance: np.ndarray) -> np.ndarray:
    """E[z | z > 0] - E[z | z < 0] for z ~ N(mean, variance): how far an observed flag moves its latent value."""
    cut = mean / np.sqrt(variance)
    return np.sqrt(variance / (2 * np.pi)) * np.exp(-(cut**2) / 2 - log_ndtr(cut) - log_ndtr(-cut))


def standardised(loadings: np.ndarray, noise_variance: np.ndarray) -> np.ndarray:
    """Loadings and intercepts over each column's total standard deviation."""
    return loadings / np.sqrt((loadings[..., :-1] ** 2).sum(axis=-1) + noise_variance)[..., None]


def correlations(loadings: np.ndarray, noise_variance: np.ndarray, left: np.ndarray, right: np.ndarray) -> np.ndarray:
    """Latent correlations (..., left column, right column) between different columns."""
    scaled = standardised(loadings, noise_variance)[..., :-1]
    return scaled[..., left, :] @ scaled[..., right, :].mT


def squared_correlations(loadings: np.ndarray, noise_variance: np.ndarray) -> np.ndarray:
    """(..., column): the sum of each column's squared latent correlations with the others."""
    scaled = standardised(loadings, noise_variance)[..., :-1]
    return np.einsum("...k,...k", scaled @ (scaled.mT @ scaled), scaled) - np.einsum("...k,...k", scaled, scaled) ** 2
