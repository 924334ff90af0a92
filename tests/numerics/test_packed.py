import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from phenorisk.numerics import packed

cases = given(st.integers(1, 9), st.integers(1, 20), st.integers(0, 1000).map(np.random.default_rng))


def positive_definite(size, batch, rng):
    roots = rng.standard_normal((batch, size, size + 2))
    return roots @ roots.mT + 0.1 * np.eye(size)


@cases
def test_inverse_agrees_with_lapack(size, batch, rng):
    matrices = positive_definite(size, batch, rng)
    np.testing.assert_allclose(packed.inverse(matrices), np.linalg.inv(matrices), atol=1e-9)


@cases
def test_gaussian_update_agrees_with_dense_algebra(size, batch, rng):
    precision, (shift, noise, old) = positive_definite(size, batch, rng), rng.standard_normal((3, size, batch))
    mean = np.linalg.solve(precision, shift.T[..., None])[..., 0].T
    error = np.linalg.solve(np.linalg.cholesky(precision).mT, noise.T[..., None])[..., 0].T
    values = old.copy()
    packed.gaussian_update(packed.pack(precision).T.copy(), shift, noise, values, -0.6)
    np.testing.assert_allclose(values, mean - 0.6 * (old - mean) + 0.8 * error, atol=1e-9)
