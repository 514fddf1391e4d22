import csv
import tracemalloc

import numpy as np
import pytest
from scipy import optimize, sparse, special
from sklearn import linear_model
from sklearn.preprocessing import PolynomialFeatures

import prspec

pytestmark = pytest.mark.filterwarnings("error::prspec.TrainingWarning")


def logistic_criterion(model, X, y, penalty=1e-4):
    w, w0 = np.ravel(model.coef_), np.ravel(model.intercept_)[0]
    return np.logaddexp(0, (1 - 2 * y) * (X @ w + w0)).mean() + penalty / 2 * w @ w


def peer(X, y, penalty=1e-4):
    model = linear_model.LogisticRegression(
        C=1 / (penalty * len(y)), solver="newton-cholesky", tol=1e-12
    )
    return model.fit(X, y)


def lowest(criterion, X):
    """SciPy's minimum of a function of (scores, w) that returns J and both gradients."""
    units = np.maximum(X.std(axis=0), 1e-2)

    def of_scaled(v):
        value, by_score, by_weight = criterion(X @ (v[1:] / units) + v[0], v[1:] / units)
        return value, np.append(by_score.sum(), (X.T @ by_score + by_weight) / units)

    return optimize.minimize(of_scaled, np.zeros(X.shape[1] + 1), jac=True, tol=1e-12).fun


def test_logistic(cancer, in_units, solved):
    X, y = in_units(cancer[0]), cancer[1]
    model, best = solved("logistic", X, y), peer(X, y)
    assert model.criterion_ == pytest.approx(logistic_criterion(best, X, y), rel=1e-10)
    np.testing.assert_allclose(model.coef_, best.coef_, rtol=1e-5, atol=1e-9)


def test_softmax(wine, in_units, solved):
    X, y = in_units(wine[0]), wine[1]
    model, best = solved("softmax", X, y), peer(X, y)
    np.testing.assert_allclose(model.predict_proba(X), best.predict_proba(X), atol=1e-7)
    np.testing.assert_allclose(model.intercept_, best.intercept_, atol=1e-5)


def test_south_african_heart_disease(reference_data, solved):
    with (reference_data / "tables/SAheart.csv").open() as file:
        rows = list(csv.DictReader(file))
    X = [[r["tobacco"], r["ldl"], 1 * (r["famhist"] == "Present"), r["age"]] for r in rows]
    model = solved("logistic", np.array(X, float), [r["chd"] for r in rows], {"lambda": 0})
    found = np.append(model.intercept_, model.coef_)
    np.testing.assert_allclose(found, [-4.204, 0.081, 0.168, 0.924, 0.044], atol=5e-4)


def test_huber_from_a_start_with_no_curvature(diabetes, in_units, solved):
    X, t = in_units(diabetes[0]), diabetes[1]

    def criterion(g, w):
        value = special.huber(1, g - t).mean() + 1e-6 / 2 * w @ w
        return value, np.clip(g - t, -1, 1) / len(t), 1e-6 * w

    model = solved("huber", X, t, regress=True)
    assert model.criterion_ == pytest.approx(lowest(criterion, X), rel=1e-9)


def test_poisson(diabetes, in_units, solved):
    X, t = in_units(diabetes[0]), diabetes[1]
    best = linear_model.PoissonRegressor(alpha=1e-4, solver="newton-cholesky", tol=1e-10).fit(X, t)
    model = solved("poisson", X, t, regress=True)
    np.testing.assert_allclose(model.predict(X), best.predict(X), rtol=1e-6)


@pytest.mark.parametrize("shape", [None, (60, 300), (60, 2000)], ids=["tall", "wide", "no matrix"])
def test_lasso_has_exact_zeros(diabetes, in_units, solved, shape):
    X, t, penalty = *diabetes, 1.0
    if shape:
        X, penalty = np.random.default_rng(0).normal(size=shape), 0.05
        t = X[:, :: shape[1] // 5].sum(axis=1)
    X = in_units(X)
    model = solved("lasso", X, t, {"lambda": penalty}, regress=True)
    residuals, w = t - model.predict(X), model.coef_
    value = np.mean(residuals**2) / 2 + penalty * np.abs(w).sum()
    _, _, path = linear_model.lars_path(
        (X - X.mean(0)) * 1e4, t - t.mean(), alpha_min=penalty * 1e4, method="lasso", max_iter=5000
    )
    exact = path[:, -1] * 1e4
    least = np.var(t - X @ exact) / 2 + penalty * np.abs(exact).sum()
    assert value <= least * (1 + 1e-6)
    assert 0 < np.count_nonzero(w) < min(X.shape)


def test_focal_without_focus_is_logistic(cancer, solved):
    focal, plain = solved("focal", *cancer, {"gamma": 0}), solved("logistic", *cancer)
    np.testing.assert_allclose(focal.coef_, plain.coef_, atol=1e-6)


def test_focal_copes_with_negative_curvature(cancer, solved):
    X, y = cancer
    best = solved("focal", X, y)
    wrong = {"w": -3 * best.coef_[0], "w0": 5.0}
    model = prspec.Classifier("focal").fit(X, y, initial_weights=wrong)
    assert model.converged_
    assert model.criterion_ == pytest.approx(best.criterion_, rel=1e-9)


@pytest.mark.parametrize("spec", ["logistic", "mse", "hinge"])
def test_weight_two_is_a_repeated_row(cancer, solved, spec):
    X, y = cancer
    counts = np.random.default_rng(0).integers(0, 3, len(y))
    weighted = solved(spec, X, y, sample_weight=counts)
    repeated = solved(spec, X.repeat(counts, axis=0), y.repeat(counts))
    np.testing.assert_allclose(weighted.coef_, repeated.coef_, atol=1e-7)


@pytest.mark.parametrize("density", [0.1, 0.6])
def test_sparse_and_float32_equal_dense(cancer, solved, density):
    X = cancer[0].astype(np.float32) * (np.random.default_rng(0).random((569, 30)) < density)
    dense = solved("logistic", X.astype(np.float64), cancer[1])
    for form in (X, sparse.csr_array(X, dtype=np.float64)):
        np.testing.assert_allclose(
            solved("logistic", form, cancer[1]).coef_, dense.coef_, atol=1e-8
        )


def test_many_sparse_features_in_any_units(in_units, solved):
    rng = np.random.default_rng(0)
    X = sparse.csr_array(rng.normal(size=(600, 3000)) * (rng.random((600, 3000)) < 0.01))
    y = (X @ rng.normal(size=3000) > 0).astype(int)
    X = sparse.csr_array(in_units(X.toarray()))
    model = solved("logistic", X, y)
    # The best w lies in the span of the samples, so a rotation gives a small equal problem.
    root = np.linalg.qr(X.toarray().T, mode="r").T
    best = peer(root, y)
    assert model.criterion_ == pytest.approx(logistic_criterion(best, root, y), rel=1e-6)


@pytest.mark.parametrize("penalty", [1e-4, 1e-9])
def test_a_misleading_subsample_is_corrected(solved, penalty):
    rng = np.random.default_rng(0)
    X = rng.normal(size=(300_000, 40))
    X[:, 30:] = rng.random((len(X), 10)) < 5e-5
    scores = X[:, :5].sum(axis=1) + 8 * X[:, 30:].sum(axis=1) - 8
    y = (rng.random(len(X)) < special.expit(scores)).astype(int)
    order = np.argsort(y)
    X, y = X[order], y[order]
    model = solved("logistic", X, y, {"lambda": penalty})
    least = logistic_criterion(peer(X, y, penalty), X, y, penalty)
    assert model.criterion_ == pytest.approx(least, rel=1e-6)
    tracemalloc.start()
    alone = solved("logistic", X, y, {"lambda": penalty}, n_jobs=1)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    np.testing.assert_array_equal(alone.coef_, model.coef_)
    assert peak < X.nbytes / 4


def test_polynomial_features_equal_their_expansion(wine, solved):
    X, y = wine[0][:, :4], (wine[1] == 1).astype(int)
    best = peer(expanded := PolynomialFeatures(2, include_bias=False).fit_transform(X), y, 1e-3)
    found = solved("quadratic", X, y).decision_function(X)
    np.testing.assert_allclose(found, best.decision_function(expanded), atol=1e-5)


def test_separable_data_without_a_penalty_is_named(wine):
    X, y = wine[0], wine[1] == 0
    with pytest.warns(prspec.TrainingWarning, match="separable.*no minimum"):
        model = prspec.Classifier("logistic", constants={"lambda": 0}).fit(X, y)
    assert not model.converged_
    assert model.score(X, y) == 1


def test_a_feature_that_separates_some_samples_is_named(cancer):
    X, y = cancer
    X = np.c_[X[:, :2], y * (np.arange(len(y)) % 20 == 0)]
    with pytest.warns(prspec.TrainingWarning, match="Some samples are separable"):
        prspec.Classifier("logistic", constants={"lambda": 0}).fit(X, y)


def test_running_out_of_epochs_is_not_convergence(cancer):
    with pytest.warns(prspec.TrainingWarning, match="limit of 2 epochs"):
        model = prspec.Classifier("logistic", epochs=2).fit(*cancer)
    assert (model.converged_, model.n_iter_) == (False, 2)
    assert model.criterion_ == pytest.approx(logistic_criterion(model, *cancer), rel=1e-12)


@pytest.mark.parametrize("spec", ["logistic", "mse", "hinge"])
@pytest.mark.parametrize("rows", [50, 100_000])
def test_nan_is_found(spec, rows):
    X = np.random.default_rng(0).normal(size=(rows, 3))
    X[17, 2] = np.nan
    with pytest.raises(prspec.DataError, match="NaN in row 17, column 2"):
        prspec.Classifier(spec).fit(X, np.arange(rows) % 2)


def test_a_network_ends_at_a_minimum(wine, solved):
    X, y = wine
    spec, constants = {"extends": "mlp", "update": "auto"}, {"hidden": 4}
    model = solved(spec, X, y, constants, random_state=0)
    assert model.score(X, y) == 1

    def criterion(flat):
        w, w0, v, v0 = np.split(flat, [52, 56, 68])
        g = np.tanh(X @ w.reshape(4, 13).T + w0) @ v.reshape(3, 4).T + v0
        return -special.log_softmax(g, axis=1)[np.arange(len(y)), y].mean() + 5e-5 * (w @ w + v @ v)

    found = np.concatenate([part.ravel() for part in model.weights_.values()])
    lower = optimize.minimize(criterion, found, jac="3-point", tol=1e-12, options={"maxiter": 40})
    assert model.criterion_ == pytest.approx(lower.fun, rel=1e-6)
