"""A first guess at loadings, from principal components."""

from collections.abc import Callable

import numpy as np
from scipy.special import ndtri

from phenorisk.models.latent.cells import Cells

Product = Callable[[np.ndarray, np.ndarray], np.ndarray]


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
    loadings, variances = principal_components(lambda product, basis: product(values, basis), (n, p), k, 8, rng)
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
    total: Callable[[Product, np.ndarray], np.ndarray],
    shape: tuple[int, int],
    k: int,
    n_steps: int,
    rng: np.random.Generator,
) -> tuple[np.ndarray, np.ndarray]:
    """Loadings (column, k) and variances of a centred float32 table, by power steps.

    total(product, basis) adds up product(values, basis) over the table's blocks of rows.
    """
    n, p = shape
    basis = rng.standard_normal((p, min(p, k + 10))).astype(np.float32)
    for _ in range(n_steps):
        basis = np.linalg.qr(total(_power_step, basis))[0]
    variances, directions = np.linalg.eigh(total(_projected_squares, basis).astype(float) / n)
    variances = np.maximum(variances[::-1][:k], 0)
    return basis @ directions[:, ::-1][:, :k] * np.sqrt(variances), variances


def _power_step(values: np.ndarray, basis: np.ndarray) -> np.ndarray:
    return values.T @ (values @ basis)


def _projected_squares(values: np.ndarray, basis: np.ndarray) -> np.ndarray:
    projected = values @ basis
    return projected.T @ projected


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
