import re

import numpy as np
import pytest
from scipy import sparse

import prspec

RIDGE = {
    "task": "regression",
    "constants": {"lambda": 1, "pull": 0},
    "discriminant": "linear",
    "criterion": {"loss": "(t - g)^2/2", "penalty": "lambda/2*sum(i, w[i]^2) + pull*w[0]"},
    "update": "auto",
}


def weights(model):
    return np.append(model.intercept_, model.coef_)


def augmented(X):
    return np.c_[np.ones(len(X)), X]


@pytest.mark.parametrize(
    ("name", "degree", "digits"), [("Filip", 10, 7), ("Longley", 0, 11), ("Norris", 1, 12)]
)
def test_certified_coefficients_in_any_order_of_rows(reference_data, solved, name, degree, digits):
    text = (reference_data / "nist" / f"{name}.dat").read_text()
    certified = np.array(re.findall(r"^\s+B\d+\s+(\S+)", text, re.MULTILINE), float)
    table = np.loadtxt(text.splitlines()[60:])
    for seed in range(5):
        X = table[:, 1:] ** np.arange(1, degree + 1) if degree else table[:, 1:]
        model = solved("least-squares", X, table[:, 0], regress=True)
        np.testing.assert_allclose(weights(model), certified, rtol=10.0**-digits)
        table = np.random.default_rng(seed).permutation(table)


def test_the_textbooks_pseudoinverse(reference_data, solved):
    table = np.loadtxt(reference_data / "textbook/ch5_pseudoinverse.csv", delimiter=",", skiprows=1)
    model = solved("mse", table[:, :2], table[:, 2] == 1)
    np.testing.assert_allclose(model.weights_["a"], [11 / 3, -4 / 3, -2 / 3], rtol=1e-13)


def test_vowel_errors(reference_data, solved):
    table = np.loadtxt(reference_data / "tables/vowel.csv", delimiter=",", skiprows=1)
    X, y, train = table[:, 2:-1], table[:, 1].astype(int), table[:, -1] == 1
    for spec, constants, errors in (("mse", None, 308), ("softmax", {"lambda": 0}, 237)):
        model = solved(spec, X[train], y[train], constants)
        assert np.sum(model.predict(X[~train]) != y[~train]) == errors


@pytest.mark.parametrize("shape", [(50, 8), (6, 30), (40, 2600)], ids=["tall", "wide", "no matrix"])
def test_rank_deficiency_gives_the_pseudoinverse(solved, shape):
    rng = np.random.default_rng(0)
    X, t = rng.normal(size=shape) * rng.uniform(0.2, 5, shape[1]), rng.normal(size=shape[0])
    X[:, 1], X[:, 2], X[:, 3] = 3 * X[:, 0], 0, 7
    model = solved("least-squares", X, t, regress=True)
    np.testing.assert_allclose(weights(model), np.linalg.pinv(augmented(X)) @ t, atol=1e-9)


@pytest.mark.parametrize("offset", [0, 1e6])
def test_a_large_set_is_as_accurate_as_qr(solved, offset):
    rng = np.random.default_rng(1)
    X = rng.normal(size=(200_000, 50))
    t = X @ rng.normal(size=50) + rng.normal(size=len(X))
    X += offset
    centred = X - offset
    expected, residual = np.linalg.lstsq(augmented(centred), t)[:2]
    model = solved("least-squares", X, t, regress=True)
    np.testing.assert_allclose(model.coef_, expected[1:], atol=1e-12)
    assert model.criterion_ == pytest.approx(residual[0] / len(t) / 2, rel=1e-9)


def test_each_sample_can_have_its_own_margin(cancer, solved):
    X, y = cancer
    z, b = 2.0 * y - 1, np.random.default_rng(0).uniform(0.5, 2, len(y))
    model = solved("least-squares", X, z * b, regress=True)
    expected = np.linalg.pinv(z[:, None] * augmented(X)) @ b
    np.testing.assert_allclose(weights(model), expected, atol=1e-10)


def test_ridge_on_dependent_sparse_columns(diabetes, solved):
    X, t = diabetes
    X = np.c_[X, X[:, 0]]
    U, s, Vt = np.linalg.svd(X, full_matrices=False)
    expected = Vt.T @ (s / (s**2 + 1e-10 * len(t)) * (U.T @ (t - t.mean())))
    model = solved(RIDGE, sparse.csr_array(X), t, {"lambda": 1e-10}, regress=True)
    np.testing.assert_allclose(model.coef_, expected, atol=1e-4)


@pytest.mark.parametrize("constants", [{"lambda": -5}, {"lambda": 0, "pull": 1}])
def test_a_quadratic_with_no_minimum_is_not_called_solved(diabetes, constants):
    X, t = diabetes
    with pytest.raises(prspec.TrainingError, match="no minimum"):
        prspec.Regressor(RIDGE, constants=constants).fit(np.c_[X, X[:, 0]], t)
