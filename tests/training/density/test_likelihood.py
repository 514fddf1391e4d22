"""Densities that no shipped spec has: closed forms where they exist, and a search otherwise."""

import numpy as np
import pytest
from scipy import stats
from sklearn.mixture import GaussianMixture

from prspec import Classifier
from prspec.compiler.derive.density import Derivation
from prspec.compiler.explain.density import update_lines
from prspec.errors import DataError, TrainingWarning
from prspec.language import load_spec

FORM = "sum(i, sum(j, (x[i] - mu[i])*{}[i,j]*(x[j] - mu[j])))"
LOCATION = {"mu[i]": "real"}


@pytest.fixture(scope="session")
def student(density):
    return density(
        LOCATION | {"S[i,j]": "positive-definite"},
        {"nu": 4},
        q=FORM.format("inverse(S)"),
        log_density="lgamma((nu + d)/2) - lgamma(nu/2) - d/2*log(nu*pi) - logdet(S)/2"
        " - (nu + d)/2*log(1 + q/nu)",
    )


@pytest.fixture(scope="session")
def gamma(density):
    return density(
        {"shape[i]": "positive", "rate[i]": "positive"},
        log_density="sum(i, shape[i]*log(rate[i]) + (shape[i] - 1)*log(x[i]) - rate[i]*x[i]"
        " - lgamma(shape[i]))",
    )


@pytest.mark.parametrize(
    ("parameters", "formula", "lines"),
    [
        ({"r[i]": "positive"}, "sum(i, log(r[i]) - r[i]*x[i])", ["r_i = 1/mean(x_i)"]),
        ({"r": "positive"}, "sum(i, x[i]*log(r) - r)", ["r = (1/d)·Σ_i mean(x_i)"]),
        (
            {"p[i]": "unit"},
            "sum(i, log(p[i]^x[i] * (1 - p[i])^(1 - x[i])))",
            ["p_i = mean(x_i)"],
        ),
        (
            {"m[i]": "real", "s[i]": "positive"},
            "sum(i, -(log(x[i]) - m[i])^2/(2*s[i]^2) - log(s[i]*x[i]))",
            ["m_i = mean(log(x_i))", "s_i = √cov(log(x_i), log(x_i))"],
        ),
        (
            {"m[i]": "real", "v[i]": "positive"},
            "sum(i, log(exp(-(x[i] - m[i])^2/(2*v[i]))/sqrt(2*pi*v[i])))",
            ["m_i = mean(x_i)", "v_i = cov(x_i, x_i)"],
        ),
        ({"b[i]": "positive"}, "sum(i, -abs(x[i])/b[i] - log(2*b[i]))", ["b_i = mean(|x_i|)"]),
    ],
)
def test_estimators_are_derived_from_the_formula(density, parameters, formula, lines):
    assert update_lines(load_spec(density(parameters, log_density=formula))) == lines


@pytest.mark.parametrize(
    "formula",
    [
        "sum(i, -abs(x[i] - a[i]))",
        "sum(i, -(x[i] - a[i])^4)",
        "sum(i, -(x[i] + a[i] + a[i]^2 + exp(a[i]))^90)",
        "sum(i, a[i]*x[i] - a[i]^5 - a[i]^2)",
        "sum(i, x[i]*a[i]^2 - a[i]^3)",
    ],
)
def test_other_equations_are_left_to_the_search(density, formula):
    assert Derivation(load_spec(density({"a[i]": "real"}, log_density=formula))).estimator is None


def test_a_precision_matrix_gives_the_same_gaussian(density, wine):
    X, y = wine
    spec = density(
        LOCATION | {"L[i,j]": "positive-definite"},
        log_density=f"logdet(L)/2 - {FORM.format('L')}/2 - d/2*log(2*pi)",
    )
    model, usual = Classifier(spec).fit(X, y), Classifier("gaussian-ml").fit(X, y)
    np.testing.assert_allclose(model.weights_["L"], np.linalg.inv(usual.weights_["Sigma"]), 1e-8)
    np.testing.assert_allclose(model.decision_function(X), usual.decision_function(X), 1e-10)


def test_one_variance_for_all_gives_the_nearest_mean(density, iris):
    X, y = iris
    spec = density(
        LOCATION | {"sigma": "shared positive"},
        log_density="-sum(i, (x[i] - mu[i])^2)/(2*sigma^2) - d*log(sigma)",
    )
    model, means = Classifier(spec).fit(X, y), np.array([X[y == c].mean(0) for c in range(3)])
    assert model.n_iter_ == 0
    assert model.weights_["sigma"] == pytest.approx(np.sqrt(np.mean((X - means[y]) ** 2)), 1e-13)
    assert (model.predict(X) == ((X[:, None] - means) ** 2).sum(2).argmin(1)).all()


def test_bernoulli_features_that_never_vary(density, digits):
    X, y = 1.0 * (digits[0] > 7), digits[1]
    X[:, 1] = 1
    spec = density(
        {"p[i]": "unit"}, log_density="sum(i, x[i]*log(p[i]) + (1 - x[i])*log(1 - p[i]))"
    )
    model = Classifier(spec).fit(X, y)
    np.testing.assert_allclose(model.weights_["p"][3], X[y == 3].mean(0), rtol=0, atol=2e-9)
    assert np.isfinite(model.predict_log_proba(1 - X)).all()
    assert model.score(X, y) > 0.88
    with pytest.raises(DataError, match="outside its domain"):
        Classifier(spec).fit(*digits)


def test_poisson_rates_of_zero(digits):
    X, y = digits
    model = Classifier("naive-poisson").fit(X, y)
    rates = np.array([X[y == c].mean(0) for c in range(10)])
    assert (rates == 0).any()
    np.testing.assert_allclose(model.weights_["rate"][rates > 0], rates[rates > 0], rtol=1e-13)
    expected = stats.poisson(rates[0]).logpmf(X[y == 0]).sum(1) + np.log(np.mean(y == 0))
    np.testing.assert_allclose(model.decision_function(X[y == 0])[:, 0], expected, rtol=1e-8)
    assert np.isfinite(model.predict_log_proba(X + 1)).all()


def test_gamma_matches_scipy_in_any_units(gamma, rng):
    y = np.arange(600) % 2
    X = rng.gamma([0.7, 3, 40] * (1 + y[:, None])) * [1e-6, 1, 1e6]
    model = Classifier(gamma).fit(X, y)
    assert model.converged_
    assert not hasattr(model, "partial_fit")
    for c, i in np.ndindex(2, 3):
        shape, _, scale = stats.gamma.fit(X[y == c, i], floc=0)
        assert model.weights_["shape"][c, i] == pytest.approx(shape, 1e-5)
        assert model.weights_["rate"][c, i] == pytest.approx(1 / scale, 1e-5)
    X[17, 1] = -1
    with pytest.raises(DataError, match="row 17"):
        Classifier(gamma).fit(X, y)
    with pytest.raises(DataError, match="row 17"):
        model.predict(X)


def test_a_multivariate_student_t_matches_the_em_algorithm(student, rng):
    y = np.arange(400) % 2
    X = rng.standard_t(2, (400, 3)) @ rng.normal(size=(3, 3)) + 3 * y[:, None]
    units = np.array([1e-4, 1, 1e5])
    model = Classifier(student, tol=1e-7).fit((X + 1000) * units, y)
    assert model.converged_
    for c in range(2):
        own, mean, scatter = X[y == c], np.zeros(3), np.eye(3)
        for _ in range(500):
            q = ((own - mean) @ np.linalg.inv(scatter) * (own - mean)).sum(1)
            weight = (4 + 3) / (4 + q)
            mean = weight @ own / weight.sum()
            scatter = (own - mean).T * weight @ (own - mean) / len(own)
        np.testing.assert_allclose(model.weights_["mu"][c] / units - 1000, mean, atol=1e-5)
        np.testing.assert_allclose(model.weights_["S"][c] / np.outer(units, units), scatter, 1e-4)


def test_weights_count_in_a_search(student, iris, rng):
    X, y = iris
    counts = rng.integers(3, size=len(y))
    weighted = Classifier(student).fit(X, y, counts)
    repeated = Classifier(student).fit(X.repeat(counts, 0), y.repeat(counts))
    np.testing.assert_allclose(weighted.predict_proba(X), repeated.predict_proba(X), atol=1e-5)


def test_an_unbounded_likelihood_is_stopped_and_reported(student, iris):
    X, y = np.column_stack([iris[0], np.full(150, 0.3), iris[0][:, 0] * 2]), iris[1]
    with pytest.warns(TrainingWarning, match="edge"):
        model = Classifier(student).fit(X, y)
    assert model.score(X, y) > 0.95


def test_running_out_of_epochs_is_not_convergence(student, wine):
    with pytest.warns(TrainingWarning, match="limit of 2 epochs"):
        assert not Classifier(student, epochs=2).fit(*wine).converged_


def test_a_constant_in_the_log_density_changes_nothing(student, iris):
    formulas = student["discriminant"]
    shifted = student | {
        "discriminant": formulas | {"log_density": formulas["log_density"] + " + c"}
    }
    shifted["constants"] = {"nu": 4, "c": 0}
    plain, far = (Classifier(shifted, {"c": c}).fit(*iris) for c in (0, 1e11))
    assert far.converged_
    np.testing.assert_allclose(far.weights_["mu"], plain.weights_["mu"], atol=1e-5)


def test_a_search_resolves_narrow_directions(student, rng):
    y = np.arange(400) % 2
    start, duration = rng.standard_t(3, 400) * 1e6, 300 + 180 * y + 60 * rng.standard_t(3, 400)
    plain = Classifier(student).fit(np.c_[start, duration], y)
    model = Classifier(student).fit(np.c_[start, start + duration], y)
    assert model.converged_
    np.testing.assert_allclose(model.weights_["mu"][:, 0], plain.weights_["mu"][:, 0], atol=100)


def test_a_mixture_reaches_the_maximum_that_em_does(density, rng):
    normal = "exp(sum(i, -(x[i] - m{0}[i])^2/(2*v{0}[i]) - log(2*pi*v{0}[i])/2))"
    spec = density(
        {"P": "unit", "m1[i]": "real", "m2[i]": "real", "v1[i]": "positive", "v2[i]": "positive"},
        log_density=f"log(P*{normal.format(1)} + (1 - P)*{normal.format(2)})",
    )
    y = np.arange(400) % 2
    X = rng.normal(rng.choice([-2, 2], (400, 1)) * np.c_[np.ones(400), 1 - 2 * y], 0.8)
    em = GaussianMixture(2, covariance_type="diag", tol=1e-12, reg_covar=0, random_state=0)
    best = -np.mean([em.fit(X[y == c]).score(X[y == c]) for c in (0, 1)])
    for units in (1, 1e-4, 1e4):
        model = Classifier(spec).fit(X * units, y)
        assert model.converged_
        assert model.criterion_ == pytest.approx(best + 2 * np.log(units), abs=1e-9)


def test_a_parameter_that_runs_away_is_no_maximum(density, rng):
    """Tails lighter than a Gaussian's send nu to infinity, where its slope fades."""
    spec = density(
        {"nu": "positive"},
        log_density="sum(i, lgamma((nu + 1)/2) - lgamma(nu/2) - log(nu*pi)/2"
        " - (nu + 1)/2*log(1 + x[i]^2/nu))",
    )
    y = np.arange(400) % 2
    with pytest.warns(TrainingWarning, match="edge of the domain of `nu`"):
        assert not Classifier(spec).fit(rng.uniform(-1.7, 1.7, (400, 1)), y).converged_
    X = rng.standard_t(4, (400, 1))
    model = Classifier(spec).fit(X, y)
    assert model.converged_
    assert model.weights_["nu"][0] == pytest.approx(stats.t.fit(X[::2], floc=0, fscale=1)[0], 1e-3)
