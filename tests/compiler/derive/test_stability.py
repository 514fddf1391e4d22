"""Criteria typed the naive way, against closed forms that mpmath evaluates without cancellation."""

import mpmath
import numpy as np
import pandas as pd
import pytest
from fuzzing.interpreted import InterpretedKernels
from fuzzing.random_specs import outcome

import prspec
from prspec.language import load_spec
from prspec.model import Model

mp = mpmath.MPContext()
mp.prec = 1500
MARGINS = [-800, -40, -1.5, 0.25, 40, 800]
CROSS_ENTROPY = "-t*log(p) - (1 - t)*log(1 - p)"


def logistic(m):
    return mp.log1p(mp.exp(-m))


def focal(gamma):
    return lambda z, g: (1 + mp.exp(z * g)) ** -gamma * logistic(z * g)


def probit(z, g):
    return -mp.log(mp.ncdf(z * g)) if z * g < 0 else -mp.log1p(-mp.ncdf(-z * g))


def cloglog(z, g):
    if z < 0:
        return mp.exp(g)
    return -mp.log(-mp.expm1(-mp.exp(g))) if g < 0 else -mp.log1p(-mp.exp(-mp.exp(g)))


FOCAL = {"p": "1/(1 + exp(-z*g))", "loss": "-(1 - p)^gamma * log(p)"}
CASES = {
    "logistic": ({"p": "exp(g)/(1 + exp(g))", "loss": CROSS_ENTROPY}, lambda z, g: logistic(z * g)),
    "tanh": ({"loss": "-log((1 + tanh(z*g/2))/2)"}, lambda z, g: logistic(z * g)),
    "focal 0.5": (FOCAL, focal(0.5)),
    "focal 2": (FOCAL, focal(2)),
    "probit": ({"p": "Phi(g)", "loss": CROSS_ENTROPY}, probit),
    "cloglog": ({"p": "1 - exp(-exp(g))", "loss": CROSS_ENTROPY}, cloglog),
    "log cosh": ({"loss": "log(cosh(g - z))"}, lambda z, g: mp.log(mp.cosh(g - z))),
}


class Unbuilt(Model):
    """Compiles and validates only the kernels that a test calls."""

    def __init__(self, spec):
        self.spec = load_spec(spec)


def one_weight(criterion):
    return {
        "task": "binary",
        "constants": {"gamma": 2},
        "discriminant": {"weights": {"w[i]": 0}, "g": "sum(i, w[i]*x[i])"},
        "criterion": criterion,
        "update": "gradient-descent",
    }


@pytest.mark.parametrize("name", CASES)
def test_value_and_two_derivatives_hold_far_out(name):
    criterion, exact = CASES[name]
    model, checked = Unbuilt(one_weight(criterion)), 0
    for z in (1, -1):
        J = model.criterion([[1.0]], [z], constants={"gamma": 0.5 if "0.5" in name else 2})
        for g in MARGINS:
            expected = [
                float(u) for u in mp.diffs(lambda g, z=z: exact(z, g), g, 2, h=mp.mpf(2) ** -80)
            ]
            if np.isfinite(expected).all():
                found = [J.value([g]), J.gradient([g])[0], J.hessian([g])[0, 0]]
                np.testing.assert_allclose(found, expected, rtol=1e-10, atol=1e-300)
                checked += 1
    assert checked >= 11


@pytest.mark.parametrize("margin", MARGINS)
def test_softmax_holds_far_out(margin):
    scores = [margin, 0.0, -1.0]
    exponentials = [mp.exp(g) for g in scores]
    p = [e / sum(exponentials) for e in exponentials]
    J = Unbuilt("softmax").criterion([[0.0]], [0], constants={"lambda": 0}, classes=[0, 1, 2])
    weights = {"w": np.zeros((3, 1)), "w0": scores}
    hessian = [[float(p[c] * (c == e) - p[c] * p[e]) for e in range(3)] for c in range(3)]
    close = {"rtol": 1e-10, "atol": 1e-300}
    np.testing.assert_allclose(J.value(weights), float(-mp.log(p[0])), **close)
    np.testing.assert_allclose(
        J.gradient(weights)["w0"], [*map(float, (p[0] - 1, *p[1:]))], **close
    )
    np.testing.assert_allclose(J.hessian(weights)[3:, 3:], hessian, **close)


@pytest.mark.parametrize(
    ("loss", "slope"),
    [("max(0, -z*g)", -1), ("-min(z*g, 0)", -1), ("abs(g) + max(g, 2*g) + max(-3*g, g)", -2)],
)
def test_kinks_follow_the_convention(loss, slope):
    J = Unbuilt(one_weight({"loss": loss})).criterion([[1.0]], [1])
    assert J.gradient([0.0])[0] == slope


def test_a_formula_that_no_rewrite_saves_is_confined_to_where_it_holds():
    spec = one_weight({"loss": "log(gamma + exp(-z*g))"})
    J = Unbuilt(spec).criterion([[1.0]], [1])
    assert J.value([-100.0]) == pytest.approx(100)
    with pytest.raises(prspec.TrainingError, match=r"accurate in float64 only up to ±\d"):
        J.value([-790.0])
    with pytest.raises(prspec.TrainingError, match="only up to"):
        prspec.Classifier(spec, constants={"eta": 1e5}).fit([[1.0], [2.0]], [1, 0])


def with_dispersion(criterion):
    discriminant = {"weights": {"w[i]": 0, "w0": 0, "s": 0}, "g": "sum(i, w[i]*x[i]) + w0"}
    return {
        "task": "regression",
        "discriminant": discriminant,
        "criterion": criterion,
        "update": "auto",
    }


NEGATIVE_BINOMIAL = {
    "mu": "exp(g)",
    "r": "exp(s)",
    "loss": "-(lgamma(t + r) - lgamma(r) - lgamma(t + 1) + r*log(r/(r + mu)) + t*log(mu/(r + mu)))",
}
STANDARD = {
    "negative binomial": NEGATIVE_BINOMIAL,
    "beta-binomial": {
        "a": "sigmoid(g)*exp(s)",
        "b": "(1 - sigmoid(g))*exp(s)",
        "loss": "lgamma(20 + a + b) - lgamma(t + a) - lgamma(20 - t + b)"
        " + lgamma(a) + lgamma(b) - lgamma(a + b)",
    },
    "Student's t": {
        "nu": "exp(s)",
        "loss": "lgamma(nu/2) - lgamma((nu + 1)/2) + log(nu)/2 + (nu + 1)/2*log(1 + (t - g)^2/nu)",
    },
    "gamma": {"k": "exp(s)", "loss": "lgamma(k) - k*log(k*t/exp(g)) + k*t/exp(g)"},
    "softplus link": {"loss": "softplus(g + s) - t*log(softplus(g + s))"},
    "lgamma near 1": {"loss": "lgamma(1 + sigmoid(g + s)/2)"},
    "sigmoid of a log": {"loss": "sigmoid(log((g + s)^2))"},
}


@pytest.mark.parametrize("name", STANDARD)
def test_standard_formulas_validate_over_the_whole_range(name):
    assert outcome(with_dispersion(STANDARD[name]), InterpretedKernels) == ("agreed", "")


def test_the_published_negative_binomial_fit(reference_data):
    """As R's AER gives it."""
    table = pd.read_csv(reference_data / "models/RecreationDemand.csv")
    names = ["quality", "ski", "income", "userfee", "costC", "costS", "costH"]
    X = table[names].replace({"yes": 1, "no": 0}).to_numpy(float)
    model = prspec.Regressor(with_dispersion(NEGATIVE_BINOMIAL)).fit(X, table["trips"])
    published = [0.72200, 0.61214, -0.02606, 0.66917, 0.04801, -0.09269, 0.03884]
    assert model.converged_
    np.testing.assert_allclose(model.weights_["w"], published, atol=1e-5)
    assert np.exp(-model.weights_["s"]) == pytest.approx(1.37126, abs=1e-5)
