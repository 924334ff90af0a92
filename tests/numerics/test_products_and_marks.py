import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from phenorisk.numerics.marks import marked_places
from phenorisk.numerics.thin_products import WIDTH, multiply


@given(st.integers(1, 23), st.integers(1, 40), st.integers(1, 3), st.booleans(), st.integers(0, 99))
def test_a_thin_product_is_numpys_and_stays_inside_its_output(rows, depth, patches, keep, seed):
    rng, columns = np.random.default_rng(seed), patches * WIDTH
    left, right, room = (
        rng.standard_normal(shape, np.float32) for shape in ((rows, depth), (depth, columns), (rows + 6, columns))
    )
    expected = room.copy()
    expected[:rows] = left @ right + keep * room[:rows]
    multiply(left, right, room[:rows], keep)
    np.testing.assert_allclose(room, expected, atol=1e-4)


def test_a_thin_product_refuses_shapes_that_do_not_fit():
    with pytest.raises(ValueError, match="shapes"):
        multiply(*np.ones((3, 5, 5), np.float32), False)


@given(st.integers(0, 5), st.floats(0, 1), st.integers(0, 99))
def test_marked_places_are_flatnonzero(groups, share, seed):
    marks = (np.random.default_rng(seed).random(64 * groups) < share).astype(np.uint8)
    np.testing.assert_array_equal(marked_places(marks), np.flatnonzero(marks))
