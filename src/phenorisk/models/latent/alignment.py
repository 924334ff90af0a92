"""Which factor of one fit or draw is which factor of another."""

import numpy as np
from scipy.optimize import linear_sum_assignment


def match_factors(agreement: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Pair two sets of factors, of any sizes, for the largest total agreement whatever its sign.

    Returns each pair's row, column and signed agreement.
    """
    rows, columns = linear_sum_assignment(np.abs(agreement), maximize=True)
    return rows, columns, agreement[rows, columns]


def correlations(scores: np.ndarray, others: np.ndarray) -> np.ndarray:
    """(factor, other factor), of two tables of scores for the same rows. A constant score correlates with nothing."""
    left, right = ((table - table.mean(axis=0)) / (table.std(axis=0) + 1e-12) for table in (scores, others))
    return left.T @ right / len(scores)
