"""What is found of a criterion's structure, however it is spelt."""

import numpy as np
import pytest
from scipy import optimize

import prspec
from prspec.language import load_spec
from prspec.language.invariance import ignores_common_shift
from prspec.language.structure import structure_of

WEIGHTS = {"w[i]": 0, "w0": 0}


def regression(discriminant, loss="(t - g)^2/2", **criterion):
    return {
        "task": "regression",
        "constants": {"k": 2},
        "discriminant": {"weights": WEIGHTS} | discriminant,
        "criterion": criterion | {"loss": loss},
        "update": "auto",
    }


@pytest.fixture(scope="module")
def table():
    rng = np.random.default_rng(0)
    X = rng.normal(size=(300, 3)) + np.array([0, 5, 0])
    return X, X @ [1, -2, 3] + 4 + np.exp(X[:, 0] / 2) * rng.normal(size=300)


@pytest.mark.parametrize(
    "discriminant",
    [
        {"h": "sum(i, w[i]*x[i])", "g": "h + w0"},
        {"h[j]": "x[j]*w[j]/k", "g": "-(w0 - k*sum(i, h[i]))"},
        {"g": "sum(i != 0, w[i]*x[i]) + (w[0] + 1)*x[0] + 3*w0"},
    ],
)
def test_any_spelling_of_a_linear_score_has_its_coefficients(table, discriminant):
    (X, t), spec = table, regression(discriminant)
    assert structure_of(load_spec(spec)).in_place
    model = prspec.Regressor(spec).fit(X, t)
    expected = np.linalg.lstsq(np.c_[X, np.ones(300)], t)[0]
    np.testing.assert_allclose([*model.coef_, model.intercept_], expected, rtol=1e-10)


@pytest.mark.parametrize(
    "g", ["sum(i, w[i]*x[i]^2) + w0", "w0*sum(i, w[i]*x[i])", "sum(i, w[i]*x[i])*x[0] + w0"]
)
def test_other_scores_are_not_products_with_X(g):
    assert not structure_of(load_spec(regression({"g": g}))).in_place


def test_a_second_linear_form_and_a_bare_weight_are_predictors(table):
    X, t = table
    weights = WEIGHTS | {"v[i]": 0, "s": 0}
    spec = regression(
        {"weights": weights, "g": "sum(i, w[i]*x[i]) + w0"},
        "(t - g)^2*exp(-2*sum(i, v[i]*x[i]))/(2*scale^2) + sum(i, v[i]*x[i]) + log(scale)",
        scale="exp(s)",
    )
    found = structure_of(load_spec(spec))
    assert [predictor.reads_features for predictor in found.predictors] == [True, True, False]

    def criterion(a):
        spread = X @ a[4:7] + a[7]
        return np.mean((t - X @ a[:3] - a[3]) ** 2 * np.exp(-2 * spread) / 2 + spread)

    model = prspec.Regressor(spec).fit(X, t)
    best = optimize.minimize(criterion, [1, -2, 3, 4, 0, 0, 0, 0], jac="cs", tol=1e-11)
    assert model.converged_
    np.testing.assert_allclose(np.hstack([*model.weights_.values()]), best.x, atol=1e-6)


def test_a_penalty_comes_apart_into_squares_absolute_values_and_the_rest():
    penalty = "k*(sum(i, w[i]*w[i] + abs(-2*w[i]))/2 + (w0 - 1)^4)"
    spec = load_spec(regression({"g": "sum(i, w[i]*x[i]) + w0"}, penalty=penalty))
    parts = structure_of(spec).penalty
    assert [len(part) for part in (parts.squares, parts.absolutes, parts.rest)] == [1, 1, 1]


@pytest.mark.parametrize(
    ("loss", "ignores"),
    [
        ("-log(exp(g[label])/sum(c, exp(g[c])))", True),
        ("logsumexp(c, 2*g[c]) - 2*sum(c, t[c]*g[c])", True),
        ("max(0, 1 + max_over(c != label, g[c]) - g[label])", True),
        ("logsumexp(c, 2*g[c]) - g[label]", False),
        ("sum(c, (g[c] - t[c])^2)", False),
        ("log(1 + sum(c, exp(g[c]))) - g[label]", False),
        ("sum(c, g[c]) - g[label]", False),
    ],
)
def test_a_common_shift_of_the_scores(loss, ignores):
    spec = load_spec({"extends": "softmax", "criterion": {"loss": loss}, "predict": {}})
    assert ignores_common_shift(spec) == ignores
