"""A first guess at loadings, from principal components."""

import numpy as np
from scipy.special import ndtri

from phenorisk.models.latent.cells import Cells


def principal_start(cells: Cells, k: int, rng: np.random.Generator) -> tuple[np.ndarray, np.ndarray]:
    """Loadings (column, k + intercept) and noise variances. Components that stand above noise get a varimax turn."""
    values = np.hstack([np.where(cells.flags < 0, np.float32("nan"), cells.flags), cells.numbers], dtype=np.float32)
    seen = ~np.isnan(values)
    counts = seen.sum(axis=0)
    values[~seen] = 0
    means = values.sum(axis=0, dtype=float) / np.maximum(counts, 1)
    values -= means.astype(np.float32)
    values *= seen
    spread = np.sqrt(np.einsum("ij,ij->j", values, values) / np.maximum(counts, 1)) + np.float32(1e-3)
    values /= spread

    n, p = values.shape
    loadings, variances = principal_components(values, k, 8, rng)
    clear = variances > seen.mean() * (1 + np.sqrt(p / n)) ** 2
    loadings[:, clear] = loadings[:, clear] @ varimax(loadings[:, clear])
    loadings[:, ~clear] *= 0.5

    n_flags = cells.flags.shape[1]
    noise_variance = np.maximum(1 - (loadings**2).sum(axis=1), 0.1) * np.maximum(spread, 0.1) ** 2
    noise_variance[:n_flags] = 1
    loadings[n_flags:] *= spread[n_flags:, None]
    prevalence = (means * counts + 0.5)[:n_flags] / (counts[:n_flags] + 1)
    means[:n_flags] = ndtri(prevalence) * np.sqrt(1 + (loadings[:n_flags] ** 2).sum(axis=1))
    return np.column_stack([loadings, means]), noise_variance


def principal_components(
    values: np.ndarray, k: int, n_steps: int, rng: np.random.Generator
) -> tuple[np.ndarray, np.ndarray]:
    """Loadings (column, k) and variances of centred float32 values, by power steps."""
    n, p = values.shape
    basis = rng.standard_normal((p, min(p, k + 10)))
    for _ in range(n_steps):
        basis = np.linalg.qr(values.T @ (values @ basis.astype(np.float32)))[0]
    projected = values @ basis
    variances, directions = np.linalg.eigh((projected.T @ projected).astype(float) / n)
    variances = np.maximum(variances[::-1][:k], 0)
    return basis @ directions[:, ::-1][:, :k] * np.sqrt(variances), variances


def nearest_rotation(matrix: np.ndarray) -> np.ndarray:
    """The orthogonal matrix closest to each of (..., k, k)."""
    left, _, right = np.linalg.svd(matrix)
    return left @ right


def varimax(loadings: np.ndarray, tolerance: float = 0.0) -> np.ndarray:
    """The rotation that makes each factor load on few columns. It stops once no entry moves by `tolerance`."""
    rotation = np.eye(loadings.shape[1])
    for _ in range(50 if loadings.size else 0):
        turned = loadings @ rotation
        last, rotation = rotation, nearest_rotation(loadings.T @ (turned**3 - turned * (turned**2).mean(axis=0)))
        if np.abs(rotation - last).max() < tolerance:
            break
    return rotation
