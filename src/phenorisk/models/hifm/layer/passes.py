"""The outcome layer's steps over row blocks. Coefficients here are one population's, on all panels side by side."""

from functools import reduce
from typing import Any, NamedTuple

import numpy as np
from scipy import sparse
from scipy.special import expit

N_DRAWS = 200


class Block(NamedTuple):
    panels: list[Any]
    outcomes: np.ndarray
    """(row, outcome), NaN where unknown."""
    binary: np.ndarray
    patients: np.ndarray | None
    importance: np.ndarray
    """(row, 1): below 1 for a patient with very many rows."""
    precision: np.ndarray
    """(outcome,): the pooled noise variance over this population's. The fit changes it in place."""


class Residuals(NamedTuple):
    """A block's state: each (row, outcome)'s error and variance at the last coefficients; zero where unknown."""

    errors: np.ndarray
    weights: np.ndarray


class Slopes(NamedTuple):
    log_likelihood: np.ndarray
    gradient: np.ndarray
    squared_error: np.ndarray


class Gram(NamedTuple):
    matrices: np.ndarray
    """(outcome, column, column)"""


class PairSums(NamedTuple):
    """(outcome, parent, parent): the score and information of each product of two parents."""

    shift: np.ndarray
    precision: np.ndarray
    overlap: np.ndarray
    """(draw, outcome, parent, parent): how far a posterior draw of the other effects moves the score."""


class ColumnSums(NamedTuple):
    """(column, outcome): sums of error times x, weight times x, and weight times x squared."""

    score: np.ndarray
    first: np.ndarray
    second: np.ndarray


class PatientNoise(NamedTuple):
    gradient: np.ndarray
    """(outcome, column, draw)"""


def multiply(panels: list[Any], coefficients: np.ndarray) -> np.ndarray:
    """All panels side by side, times coefficients (column, anything)."""
    parts = np.split(coefficients, np.cumsum([panel.shape[1] for panel in panels[:-1]], dtype=int))
    return reduce(np.add, (panel @ part for panel, part in zip(panels, parts, strict=True)))


def _project(panels: list[Any], values: np.ndarray) -> np.ndarray:
    return np.vstack([panel.T @ values.astype(np.float32) for panel in panels], dtype=float)


def moments(block: Block, state: Any, _: None, key: np.uint64) -> tuple[Any, tuple[np.ndarray, np.ndarray]]:
    """Each column's sum, and sum of squares."""
    first = np.concatenate([panel.sum(axis=0, dtype=float) for panel in block.panels])
    return state, (first, np.concatenate([(panel**2).sum(axis=0, dtype=float) for panel in block.panels]))


def noise_sums(block: Block, state: Residuals, _: None, key: np.uint64) -> tuple[Residuals, tuple[Any, Any]]:
    """Each outcome's sum of squared errors, and how many rows are behind it."""
    squares = ((state.errors / block.precision) ** 2 / block.importance).sum(axis=0)
    return state, (squares, state.weights.sum(axis=0) / block.precision)


def set_precision(block: Block, state: Residuals, precision: np.ndarray, key: np.uint64) -> tuple[Residuals, tuple]:
    block.precision[:] = precision
    return state, ()


def add_products(block: Block, state: Residuals, factors: tuple, key: np.uint64) -> tuple[Residuals, tuple]:
    """Widen the head panel. `factors` gives its columns and their centres, each as (2, product)."""
    columns, centres = factors
    block.panels[0] = np.hstack([block.panels[0], (block.panels[0][:, columns] - centres).prod(axis=1)])
    return state, ()


def slopes(block: Block, state: Any, coefficients: np.ndarray, key: np.uint64) -> tuple[Residuals, Slopes]:
    """Logistic likelihood for binary outcomes, and a unit-variance Gaussian for continuous ones."""
    known, truth = ~np.isnan(block.outcomes), np.nan_to_num(block.outcomes)
    linear = multiply(block.panels, coefficients.astype(np.float32)).astype(float)
    mean = np.where(block.binary, expit(linear), linear)
    misses, counts = truth - mean, known * block.importance * block.precision
    likelihood = counts * np.where(block.binary, truth * linear - np.logaddexp(0, linear), -(misses**2) / 2)
    state = Residuals(counts * misses, counts * np.where(block.binary, mean * (1 - mean) + 1e-9, 1))
    return state, Slopes(likelihood.sum(axis=0), _project(block.panels, state.errors), (counts * misses**2).sum(axis=0))


def gram(block: Block, state: Residuals, index: int, key: np.uint64) -> tuple[Residuals, Gram]:
    """One panel's Hessian, for each outcome apart."""
    panel = block.panels[index]
    matrices = np.empty((state.weights.shape[1], panel.shape[1], panel.shape[1]), np.float32)
    for matrix, root in zip(matrices, np.sqrt(state.weights).astype(np.float32).T, strict=True):
        weighted = panel * root[:, None]
        product = weighted.T @ weighted
        matrix[:] = product.toarray() if sparse.issparse(product) else product
    return state, Gram(matrices)


def column_sums(block: Block, state: Residuals, columns: np.ndarray, key: np.uint64) -> tuple[Residuals, ColumnSums]:
    """For some columns of the head panel."""
    values = block.panels[0][:, columns].T.astype(float)
    return state, ColumnSums(values @ state.errors, values @ state.weights, values**2 @ state.weights)


def pair_sums(block: Block, state: Residuals, parents: tuple, key: np.uint64) -> tuple[Residuals, PairSums]:
    """`parents` gives columns of the head panel, their centres and scales, and errors (column, outcome * draw)."""
    columns, centres, scales, errors = parents
    values = ((block.panels[0][:, columns] - centres) * scales).astype(np.float32)

    def weighted_products(table: np.ndarray, weights: np.ndarray) -> np.ndarray:
        return np.array([(table * column[:, None]).T @ table for column in weights.astype(np.float32).T])

    moved = multiply(block.panels, errors).reshape(*state.weights.shape, -1) * state.weights[..., None]
    overlap = np.array([weighted_products(values, draw) for draw in np.moveaxis(moved, 2, 0)])
    return state, PairSums(
        weighted_products(values, state.errors), weighted_products(values**2, state.weights), overlap
    )


def patient_noise(block: Block, state: Residuals, signs: np.ndarray, key: np.uint64) -> tuple[Residuals, PatientNoise]:
    """Draws of the gradient if all of a patient's rows erred together. `signs` is (patient, packed bits)."""
    own = np.unpackbits(signs[block.patients], axis=1, count=N_DRAWS) * np.float32(2) - 1
    return state, PatientNoise(
        np.array([_project(block.panels, own * root[:, None]) for root in np.sqrt(state.weights * block.importance).T])
    )
