import numpy as np
import pytest
from scipy import sparse

import prspec


@pytest.mark.parametrize("width", [1, 7, 8, 23, 31, 40, 210])
@pytest.mark.parametrize("form", [np.asarray, sparse.csr_array])
def test_the_hessian_at_every_width_with_curvature_of_both_signs(width, form):
    rng = np.random.default_rng(width)
    X = rng.normal(size=(700, width)) * (rng.random((700, width)) < 0.2)
    y, w = rng.integers(0, 2, 700), 8 * rng.normal(size=width) / width**0.5
    z = 2 * y - 1

    def slope(g):
        p = 1 / (1 + np.exp(-z * g))
        return z * (1 - p) ** 2 * (2 * p * np.log(p) - (1 - p))

    curvature = slope(X @ w + 1e-30j).imag / 1e-30
    assert curvature.min() < 0 < curvature.max()
    Y = np.c_[X, np.ones(700)]
    J = prspec.load("focal").criterion(form(X), y, constants={"lambda": 0})
    np.testing.assert_allclose(J.hessian({"w": w, "w0": 0}), Y.T * curvature @ Y / 700, atol=1e-13)
