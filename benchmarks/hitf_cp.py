"""The paper's rival: a Poisson CP fit of a tensor that gives each drug to all of a patient's diagnoses alike."""

import numba
import numpy as np
from scipy import sparse

from phenorisk.models.hitf.links import row_shares


@numba.njit(fastmath=True)
def _expected(cells, counts, scores, left, right):
    """Each factor's expected counts under EM."""
    sums = np.zeros_like(scores), np.zeros_like(left), np.zeros_like(right)
    terms = np.empty(scores.shape[1])
    for entry in range(len(counts)):
        i, j, k = cells[entry]
        total = 0.0
        for r in range(len(terms)):
            terms[r] = scores[i, r] * left[j, r] * right[k, r]
            total += terms[r]
        for factor, row in ((sums[0], i), (sums[1], j), (sums[2], k)):
            for r in range(len(terms)):
                factor[row, r] += terms[r] * (counts[entry] / total)
    return sums


def _tensor(diagnoses, drugs):
    has, given = sparse.csr_array(diagnoses), sparse.coo_array(drugs)
    entries, sources = has[given.row].nonzero()
    return np.column_stack([given.row[entries], sources, given.col[entries]]), given.data[entries].astype(float)


def fit_cp(diagnoses, drugs, rank, seed=0, passes=100):
    """Scores, and the two item factors with columns that sum to 1."""
    rng, tensor = np.random.default_rng(seed), _tensor(diagnoses, drugs)
    factors = [rng.random((size, rank)) for size in (*diagnoses.shape, drugs.shape[1])]
    for _ in range(passes):
        scores, *sides = (np.maximum(sums, 1e-10) for sums in _expected(*tensor, *factors))
        factors = [scores, *(side / side.sum(axis=0) for side in sides)]
    return factors


def project_cp(diagnoses, drugs, left, right, passes=50):
    scores, tensor = np.ones((diagnoses.shape[0], left.shape[1])), _tensor(diagnoses, drugs)
    for _ in range(passes):
        scores = np.maximum(_expected(*tensor, scores, left, right)[0], 1e-10)
    return scores


def cp_links(diagnoses, drugs, rank):
    """The paper's score, from CP's factors."""
    scores, left, right = fit_cp(diagnoses, drugs, rank)
    return row_shares((diagnoses.T @ scores * left) @ right.T)
