"""Criteria that are not shipped, typed as they are usually printed."""

import numpy as np
import pytest
from scipy.optimize import minimize
from scipy.special import erf, expit, gammaln, ndtr

import prspec

rng = np.random.default_rng(0)
X = rng.standard_normal((120, 3))
SIGNAL = X @ [0.8, -0.5, 0.2]
Z = np.sign(SIGNAL + 0.7 * rng.standard_normal(120))
REAL = SIGNAL + 0.3 * rng.standard_t(3, 120)
POSITIVE = rng.gamma(4, np.exp(SIGNAL) / 4)
COUNTS = rng.poisson(POSITIVE * 2).astype(float)
SHARES = rng.beta(8 * expit(SIGNAL), 8 * expit(-SIGNAL)).clip(0.01, 0.99)
exp, log, sqrt = np.exp, np.log, np.sqrt


def _beta(t, g):
    mu = expit(g)
    normaliser = gammaln(8 * mu) + gammaln(8 * (1 - mu)) - gammaln(8)
    return normaliser - (8 * mu - 1) * log(t) - (8 * (1 - mu) - 1) * log(1 - t)


#: The criterion's formulas, its targets, and the same loss in NumPy.
CRITERIA = {
    "exponential": ("exp(-z*g)", Z, lambda z, g: exp(-z * g)),
    "savage": ("1/(1 + exp(2*z*g))^2", Z, lambda z, g: expit(-2 * z * g) ** 2),
    "tangent": ("(2*atan(z*g) - 1)^2", Z, lambda z, g: (2 * np.arctan(z * g) - 1) ** 2),
    "sigmoid": ("1 - tanh(z*g)", Z, lambda z, g: 1 - np.tanh(z * g)),
    "brier": ("(t - 1/(1 + exp(-g)))^2", Z, lambda z, g: expit(-z * g) ** 2),
    "generalised cross-entropy": (
        "(1 - sigmoid(z*g)^0.7)/0.7",
        Z,
        lambda z, g: (1 - expit(z * g) ** 0.7) / 0.7,
    ),
    "modified Huber": (
        "where(z*g >= -1, max(0, 1 - z*g)^2, -4*z*g)",
        Z,
        lambda z, g: np.where(z * g >= -1, np.maximum(0, 1 - z * g) ** 2, -4 * z * g),
    ),
    "distance-weighted": (
        "where(z*g <= 1/2, 1 - z*g, 1/(4*z*g))",
        Z,
        lambda z, g: np.where(z * g <= 0.5, 1 - z * g, 1 / (4 * z * g + (g == 0))),
    ),
    "cauchit": (
        "-log(1/2 + atan(z*g)/pi)",
        Z,
        lambda z, g: -log(0.5 + np.arctan(z * g) / np.pi),
    ),
    "Matsushita": ("(sqrt(1 + g^2) - z*g)/2", Z, lambda z, g: (sqrt(1 + g * g) - z * g) / 2),
    "pseudo-Huber": ("sqrt(1 + (t - g)^2) - 1", REAL, lambda t, g: sqrt(1 + (t - g) ** 2) - 1),
    "Tukey": (
        "where(abs(t - g) <= 4.685, 1 - (1 - ((t - g)/4.685)^2)^3, 1)",
        REAL,
        lambda t, g: 1 - np.maximum(0, 1 - ((t - g) / 4.685) ** 2) ** 3,
    ),
    "Fair": (
        "abs(t - g) - log(1 + abs(t - g))",
        REAL,
        lambda t, g: abs(t - g) - log(1 + abs(t - g)),
    ),
    "LINEX": (
        "exp(0.5*(g - t)) - 0.5*(g - t) - 1",
        REAL,
        lambda t, g: exp((g - t) / 2) - (g - t) / 2 - 1,
    ),
    "Gaussian CRPS": (
        "(t - g)*erf((t - g)/sqrt(2)) + sqrt(2/pi)*exp(-(t - g)^2/2)",
        REAL,
        lambda t, g: (t - g) * erf((t - g) / sqrt(2)) + sqrt(2 / np.pi) * exp(-((t - g) ** 2) / 2),
    ),
    "Tobit": (
        "where(t > 0, (t - g)^2/2, -log(1 - Phi(g)))",
        np.maximum(REAL, 0),
        lambda t, g: np.where(t > 0, (t - g) ** 2 / 2, -log(ndtr(-g))),
    ),
    "gamma deviance": (
        {"mu": "exp(g)", "loss": "2*(log(mu/t) + t/mu - 1)"},
        POSITIVE,
        lambda t, g: 2 * (g - log(t) + t * exp(-g) - 1),
    ),
    "Tweedie": (
        {"mu": "exp(g)", "loss": "-4*sqrt(t) + 2*t*mu^(-1/2) + 2*sqrt(mu)"},
        COUNTS,
        lambda t, g: -4 * sqrt(t) + 2 * t * exp(-g / 2) + 2 * exp(g / 2),
    ),
    "negative binomial": (
        {"mu": "exp(g)", "loss": "-lgamma(t + 3) - 3*log(3/(3 + mu)) - t*log(mu/(3 + mu))"},
        COUNTS,
        lambda t, g: -gammaln(t + 3) - 3 * log(3 / (3 + exp(g))) - t * (g - log(3 + exp(g))),
    ),
    "beta regression": (
        {
            "mu": "1/(1 + exp(-g))",
            "loss": "lgamma(8*mu) + lgamma(8*(1 - mu)) - lgamma(8)"
            " - (8*mu - 1)*log(t) - (8*(1 - mu) - 1)*log(1 - t)",
        },
        SHARES,
        _beta,
    ),
}


@pytest.mark.parametrize("name", CRITERIA)
def test_trains_to_the_optimum_of_the_same_loss_in_numpy(name):
    formulas, target, loss = CRITERIA[name]
    spec = {
        "task": "binary" if target is Z else "regression",
        "discriminant": "linear",
        "criterion": formulas if isinstance(formulas, dict) else {"loss": formulas},
        "update": "auto",
    }
    spec["criterion"] = spec["criterion"] | {"penalty": "0.01*sum(i, w[i]^2)"}
    model = (prspec.Classifier if target is Z else prspec.Regressor)(spec).fit(X, target)

    def criterion(a):
        return loss(target, X @ a[:3] + a[3]).mean() + 0.01 * a[:3] @ a[:3]

    found = np.r_[model.weights_["w"], model.weights_["w0"]]
    assert model.converged_
    assert model.criterion_ == pytest.approx(criterion(found), rel=1e-10)
    assert model.criterion_ == pytest.approx(minimize(criterion, np.zeros(4)).fun, rel=1e-6)


def test_a_bounded_loss_may_give_up_on_an_outlier_but_not_on_a_class():
    criterion = {"loss": CRITERIA["savage"][0], "penalty": "0.01*sum(i, w[i]^2)"}
    spec = {"task": "binary", "discriminant": "linear", "criterion": criterion, "update": "auto"}
    noisy = np.where(np.arange(len(Z)) % 5, Z, -Z)
    model = prspec.Classifier(spec).fit(np.vstack([X, 1000 * X[:1]]), [*noisy, Z[0]])
    assert model.converged_
    assert model.score(X, noisy) < 0.75
    with pytest.warns(prspec.TrainingWarning, match="flat at every sample"):
        model.fit(X, Z, initial_weights={"w": np.zeros(3), "w0": 500})
