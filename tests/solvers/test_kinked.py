import numpy as np
import pytest
from scipy import optimize, sparse, special
from sklearn import linear_model, svm

import prspec
from prspec.errors import TrainingError

L1 = "lambda*sum(i, abs(w[i]))"


def linear(task, criterion, discriminant="linear", **constants):
    return {
        "task": task,
        "constants": {"lambda": 0.01, **constants},
        "discriminant": discriminant,
        "criterion": criterion,
        "update": "auto",
    }


def hinge_dual(X, z, penalty):
    """A lower bound on the minimum, from a primal-dual interior-point method."""
    n = len(z)
    Z = X * z[:, None] / np.sqrt(penalty)
    Q, alpha, bias = Z @ Z.T / n, np.full(n, 0.5), 0.0
    low, high = np.ones(n), np.ones(n)
    for _ in range(100):
        gap = (alpha @ low + (1 - alpha) @ high) / (2 * n)
        if gap < 1e-11:
            break
        aim = gap / 5
        matrix = np.block([[Q + np.diag(low / alpha + high / (1 - alpha)), z[:, None]], [z, 0]])
        right = 1 - Z @ (alpha @ Z) / n - bias * z + aim / alpha - aim / (1 - alpha)
        *step, shift = np.linalg.solve(matrix, np.append(right, -z @ alpha))
        step = np.array(step)
        down, up = (aim - low * step) / alpha - low, (aim + high * step) / (1 - alpha) - high
        fastest = np.max([-step / alpha, step / (1 - alpha), -down / low, -up / high])
        length = 1 / max(1, fastest / 0.95)
        alpha, bias = alpha + length * step, bias + length * shift
        low, high = low + length * down, high + length * up
    return alpha.mean() - np.sum((alpha @ Z / n) ** 2) / 2


def test_hinge(cancer, in_units, solved):
    X, z = in_units(cancer[0])[:200], 2.0 * cancer[1][:200] - 1
    model = solved("hinge", X, z, {"lambda": 0.01})
    w = model.coef_[0]
    value = np.maximum(0, 1 - z * model.decision_function(X)).mean() + 0.005 * w @ w
    assert model.criterion_ == pytest.approx(value, rel=1e-12)
    assert value == pytest.approx(hinge_dual(X, z, 0.01), rel=1e-6)


@pytest.mark.parametrize("width", [40, 2000])
def test_sparse_hinge_has_libsvms_weights(solved, width):
    rng = np.random.default_rng(0)
    X = rng.normal(size=(300, width)) * (rng.random((300, width)) < 8 / width)
    y = X @ rng.normal(size=width) + rng.normal(size=300) > 0
    best = svm.SVC(kernel="linear", C=1 / 3, tol=1e-9).fit(X, y)
    model = solved("hinge", sparse.csr_array(X), y, {"lambda": 0.01})
    np.testing.assert_allclose(model.coef_, best.coef_, atol=1e-3)


@pytest.mark.parametrize("penalty", [0, 0.02])
def test_pinball_written_with_cases_and_an_l1_term(diabetes, in_units, solved, penalty):
    X, t = in_units(diabetes[0]), diabetes[1]
    loss = "where(t > g, 0.3*(t - g), 0.7*(g - t))"
    spec = linear("regression", {"loss": loss, "penalty": L1})
    model = solved(spec, X, t, {"lambda": penalty}, regress=True)
    best = linear_model.QuantileRegressor(quantile=0.3, alpha=penalty).fit(X, t)
    r = t - best.predict(X)
    least = np.maximum(0.3 * r, -0.7 * r).mean() + penalty * np.abs(best.coef_).sum()
    assert model.criterion_ == pytest.approx(least, rel=1e-8)
    np.testing.assert_array_equal(model.coef_ == 0, best.coef_ == 0)


def test_two_kinks_and_a_curve(diabetes, solved):
    X, t = diabetes[0][:60, :4], diabetes[1][:60] / 50
    spec = linear("regression", {"loss": "max(0, abs(t - g) - 0.3) + lambda*cosh(t - g)"})
    Y = np.c_[np.ones(60), X]
    for curve in (0, 0.5):
        best = optimize.minimize(
            lambda v, curve=curve: np.mean(v[5:] + curve * np.cosh(t - Y @ v[:5])),
            np.append(np.zeros(5), t),
            method="SLSQP",
            bounds=[(None, None)] * 5 + [(0, None)] * 60,
            constraints=optimize.LinearConstraint(
                np.block([[Y, np.eye(60)], [-Y, np.eye(60)]]), np.append(t, -t) - 0.3
            ),
            options={"ftol": 1e-13, "maxiter": 1000},
        )
        model = solved(spec, X, t, {"lambda": curve}, regress=True)
        assert model.criterion_ == pytest.approx(best.fun, rel=1e-7)


def test_crammer_singer(wine, solved):
    X, y = wine
    criterion = {
        "loss": "max(0, 1 + max_over(c != label, g[c]) - g[label])",
        "penalty": "lambda/2*sum(c, sum(i, w[c,i]^2))",
    }
    form = {"weights": {"w[c,i]": 0}, "g[c]": "sum(i, w[c,i]*x[i])"}
    model = solved(linear("multiclass", criterion, form), X, y, {"lambda": 0.1})
    best = svm.LinearSVC(
        multi_class="crammer_singer",
        C=10 / len(y),
        fit_intercept=False,
        tol=1e-9,
        random_state=0,
        max_iter=100_000,
    ).fit(X, y)
    g, own = best.decision_function(X), np.eye(3)[y]
    least = ((g + 1 - own).max(axis=1) - g[own == 1]).mean() + 0.05 * np.sum(best.coef_**2)
    assert model.criterion_ == pytest.approx(least, rel=1e-6)


def test_a_norm_in_the_penalty_zeroes_its_whole_group(cancer, solved):
    X, y = cancer
    form = {
        "weights": {"w[i]": 0, "v[i]": 0, "w0": 0},
        "g": "sum(i, w[i]*x[i] + v[i]*x[i]^2) + w0",
    }
    criterion = {"loss": "softplus(-z*g)", "penalty": "lambda*sum(i, sqrt(w[i]^2 + v[i]^2))"}
    model = solved(linear("binary", criterion, form), X, y, {"lambda": 0.03})
    groups = np.array([model.weights_["w"], model.weights_["v"]])
    slopes = (special.expit(model.decision_function(X)) - y) / len(y)
    pull, norms = -np.array([slopes @ X, slopes @ X**2]) / 0.03, np.linalg.norm(groups, axis=0)
    assert 0 < np.count_nonzero(norms) < 15
    assert np.linalg.norm(pull[:, norms == 0], axis=0).max() < 1
    np.testing.assert_allclose(
        pull[:, norms > 0], groups[:, norms > 0] / norms[norms > 0], atol=2e-3
    )


def test_a_wide_hinge_with_rows_that_contradict_each_other(solved):
    rng = np.random.default_rng(0)
    X = np.tile(rng.normal(size=(15, 1600)) * (rng.random((15, 1600)) < 0.02), (2, 1))
    z = rng.choice([-1.0, 1.0], 30)
    # Any scores can be had for next to no penalty, so each contradictory pair costs 2.
    least = 2 * np.sum(z[:15] != z[15:]) / 30
    assert solved("hinge", X, z, {"lambda": 1e-8}).criterion_ == pytest.approx(least, rel=1e-6)


def test_features_whose_squares_overflow_are_refused(cancer):
    with pytest.raises(TrainingError, match="too large to square"):
        prspec.Classifier("hinge").fit(cancer[0] * 1e160, cancer[1])


def test_a_curvature_that_overflows_is_named(cancer):
    weights = {"w[i]": 1e60, "w0": 0}  # w^4 is finite, and its square is not
    discriminant = {"weights": weights, "g": "atan(sum(i, w[i]*x[i]) + w0)"}
    criterion = {"loss": "softplus(-z*g)", "penalty": "lambda*sum(i, log(1 + w[i]^4))"}
    with pytest.raises(TrainingError, match="no finite curvature"):
        prspec.Classifier(linear("binary", criterion, discriminant)).fit(*cancer)
