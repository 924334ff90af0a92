import numpy as np
import pytest
from scipy import special as exact
from scipy.stats import norm

from phenorisk.numerics import special


def over(function, values):
    return np.array([function(np.float32(value)) for value in values], float)


def test_exp_and_log_are_right_to_single_precision():
    x = np.linspace(-40, 80, 2001).astype(np.float32).astype(float)
    np.testing.assert_allclose(over(special.exp, x), np.exp(x), rtol=1e-5)
    y = np.exp(x).astype(np.float32).astype(float)
    np.testing.assert_allclose(over(special.log, y), np.log(y), rtol=1e-6, atol=1e-7)


def test_sine_and_cosine():
    x = np.linspace(-0.5, 0.5, 501)
    np.testing.assert_allclose(over(special.sin_cos_pi, x), np.c_[np.sin(np.pi * x), np.cos(np.pi * x)], atol=4e-7)


@pytest.mark.parametrize("reach", [6, 60])
def test_log_cdf_and_its_slope_hold_in_both_tails(reach):
    x = np.linspace(-reach, reach, 1001)
    value, slope = over(special.log_cdf_and_slope, x).T
    np.testing.assert_allclose(value, exact.log_ndtr(x), rtol=1e-5, atol=2e-7)
    np.testing.assert_allclose(slope, np.exp(norm.logpdf(x) - exact.log_ndtr(x)), rtol=1e-5, atol=1e-12)
