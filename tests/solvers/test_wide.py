"""More weights than a Hessian is formed for."""

import numpy as np
import pytest
from scipy import sparse
from sklearn import datasets, linear_model, svm
from sklearn.preprocessing import PolynomialFeatures

import prspec
from prspec.solvers import hessians, sample_space
from prspec.solvers.dual import small


@pytest.fixture
def unaided(monkeypatch):
    """A run that falls back on conjugate gradients fails."""
    monkeypatch.delattr(hessians.IterativeHessian, "solve")


@pytest.fixture(scope="module")
def words():
    rng = np.random.default_rng(0)
    X = sparse.random_array((300, 2000), density=0.01, random_state=rng, format="csr")
    return X, X @ rng.normal(size=2000) + rng.normal(size=300) + 3


def rotated(Y):
    """A rotation changes no value of J, and leaves few enough columns for a Hessian."""
    U, sizes, _ = np.linalg.svd(Y, full_matrices=False)
    return U * sizes


def test_thousands_of_nearly_dependent_columns_reach_the_minimum(solved):
    X, y = datasets.load_breast_cancer(return_X_y=True)
    X, y = X[::2], y[::2]
    Y = PolynomialFeatures(3, include_bias=False).fit_transform(X)
    narrow, wide = (solved("logistic", Z, y, epochs=150) for Z in (rotated(Y), Y))
    assert wide.criterion_ == pytest.approx(narrow.criterion_, rel=2e-6, abs=0)


def test_monomials_of_raw_pixels_share_one_matrix_among_the_classes(solved, unaided, monkeypatch):
    X, y = datasets.load_digits(return_X_y=True)
    X, y, weight = X[:200], y[:200] % 3, np.arange(200) % 4
    made, products = [], sample_space._products
    monkeypatch.setattr(
        sample_space, "_products", lambda *given: made.append(1) or products(*given)
    )
    wide = solved("quadratic", X, y, sample_weight=weight)
    assert len(made) == 1
    Z = rotated(PolynomialFeatures(2, include_bias=False).fit_transform(X))
    narrow = solved("logistic", Z, y, {"lambda": 1e-3}, sample_weight=weight)
    assert wide.criterion_ == pytest.approx(narrow.criterion_, rel=1e-6, abs=0)
    np.testing.assert_allclose(wide.decision_function(X), narrow.decision_function(Z), atol=1e-2)
    alone = solved("quadratic", X, y, sample_weight=weight, n_jobs=1)
    np.testing.assert_array_equal(alone.weights_["a"], wide.weights_["a"])


def test_few_dense_samples_give_scikit_learns_weights(solved, unaided):
    rng = np.random.default_rng(0)
    X, t = rng.normal(size=(60, 1600)), rng.poisson(3, 60)
    best = linear_model.PoissonRegressor(alpha=0.5, tol=1e-10, max_iter=1000).fit(X, t)
    model = solved("poisson", X, t, {"lambda": 0.5}, regress=True, tol=1e-10)
    np.testing.assert_allclose(model.coef_, best.coef_, atol=1e-6)


@pytest.mark.parametrize("dense", [False, True])
def test_a_loss_with_two_kinks_has_libsvms_weights(words, solved, unaided, dense):
    X, t = words
    X = X.toarray() if dense else X
    criterion = {"loss": "max(0, abs(t - g) - 0.3)", "penalty": "0.005*sum(i, w[i]^2)"}
    spec = {"task": "regression", "discriminant": "linear", "criterion": criterion}
    weight = 1.0 + np.arange(300) % 3
    best = svm.SVR(kernel="linear", C=100 / weight.sum(), epsilon=0.3, tol=1e-9)
    best.fit(words[0].toarray(), t, sample_weight=weight)
    model = solved(spec | {"update": "auto"}, X, t, regress=True, sample_weight=weight, tol=1e-10)
    np.testing.assert_allclose(model.coef_, best.coef_[0], atol=1e-4)
    assert model.intercept_ == pytest.approx(best.intercept_[0], abs=1e-4)


def test_a_hinge_with_a_penalty_on_the_bias_has_liblinears_weights(words, solved, unaided):
    X, y = words[0], words[1] > 4
    criterion = {"penalty": "0.005*(sum(i, w[i]^2) + w0^2/4)", "loss": "max(0, 1 - z*g)"}
    best = svm.LinearSVC(C=1 / 3, loss="hinge", intercept_scaling=2, tol=1e-9, max_iter=10**5)
    best.fit(X.toarray(), y)
    model = solved({"extends": "hinge", "criterion": criterion}, X, y, tol=1e-10)
    np.testing.assert_allclose(model.coef_, best.coef_, atol=1e-4)
    np.testing.assert_allclose(model.intercept_, best.intercept_, atol=1e-4)


def test_columns_too_unlike_for_coordinate_steps_still_converge(words, solved):
    y = words[1] > 3
    large = 1e3 * np.random.default_rng(1).normal(size=(300, 3))
    X = sparse.hstack([words[0], large], "csr")
    wide, narrow = (solved("hinge", Z, y, {"lambda": 0.01}) for Z in (X, rotated(X.toarray())))
    assert wide.criterion_ == pytest.approx(narrow.criterion_, rel=2e-6)


def test_a_run_that_is_cut_short_says_so(words, monkeypatch):
    monkeypatch.setattr(small, "solve_one", lambda *_: None)  # it needs only one epoch
    with pytest.warns(prspec.TrainingWarning, match="limit of 1 epoch"):
        model = prspec.Classifier("hinge", epochs=1, tol=1e-12).fit(words[0], words[1] > 3)
    assert not model.converged_


def test_a_loss_that_is_flat_for_most_of_few_samples_converges(solved):
    X = np.random.default_rng(0).normal(size=(60, 200)) * np.logspace(-3, 3, 200)
    y = np.arange(60) % 2
    wide, narrow = (solved("squared-hinge", Z, y, epochs=100) for Z in (X, rotated(X)[:, :60]))
    assert wide.criterion_ == pytest.approx(narrow.criterion_, rel=2e-6, abs=0)


@pytest.mark.parametrize("shape", [(200, 120), (330, 120), (250, 400)])
def test_nearly_separable_classes_under_a_weak_ridge_take_few_steps(solved, shape):
    rng = np.random.default_rng(0)
    X = rng.normal(size=shape)
    y = X @ rng.normal(size=shape[1]) + rng.normal(size=shape[0]) > 0
    model, z = solved("squared-hinge", X, y, epochs=25), 2 * y - 1
    # At the minimum, the ridge's pull balances that of the samples inside the margin.
    pulls = 2 * z * np.maximum(1 - z * model.decision_function(X), 0) / len(y)
    np.testing.assert_allclose(pulls @ X / 1e-4, model.coef_[0], atol=1e-3)
