"""The rule for rank."""

import numpy as np
import pytest

from prspec.kernels import linalg


@pytest.mark.parametrize("seed", range(8))
def test_errors_of_a_long_sum_beside_a_timestamp_add_no_rank(seed):
    rng = np.random.default_rng(seed)
    dummies = np.eye(5)[rng.integers(5, size=300)]
    Y = np.c_[dummies, 1.7e9 + 4e5 * rng.normal(size=300), np.ones(300)]
    errors = 3e-11 * rng.normal(size=(7, 7))
    factor = linalg.factorise(Y.T @ Y * (1 + (errors + errors.T) / 2), lambda Z: Z @ Y.T @ Y)
    assert factor.rank == 6
    np.testing.assert_allclose(factor.null[0] / factor.null[0, 0], [1] * 5 + [0, -1], atol=1e-6)
