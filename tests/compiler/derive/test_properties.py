import random

import numpy as np
import pytest
from scipy.special import expit

from prspec.compiler.derive.properties import examine, prove
from prspec.compiler.derive.weighted import Derivation
from prspec.language import load_spec

CONSTANTS = {"lambda": 0.1, "delta": 1.5, "tau": 0.3, "gamma": 2, "ratio": 0.5, "q": 1.5}
SOFTMAX = {"p[c]": "exp(g[c])/sum(m, exp(g[m]))"}


def derivation(task, criterion, discriminant=None):
    criterion = {"loss": criterion} if isinstance(criterion, str) else criterion
    default = "linear-machine" if task == "multiclass" else "linear"
    document = {"task": task, "constants": CONSTANTS, "criterion": criterion, "update": "auto"}
    return Derivation(load_spec(document | {"discriminant": discriminant or default}), stable=True)


LOSSES = [
    ("regression", "(t - g)^2/2", "quadratic", True, ()),
    ("regression", "exp(g) - t*g", "smooth", True, ()),
    ("regression", {"mu": "exp(g)", "loss": "mu - t*log(mu) + lgamma(t + 1)"}, "smooth", True, ()),
    ("regression", "softplus(g) - log(softplus(g))", "smooth", True, ()),
    ("regression", "lgamma(exp(g)) - lgamma(t + exp(g))", "smooth", False, ()),
    ("regression", "-log(sigmoid(t - g) - sigmoid(-g))", "smooth", True, ()),
    ("regression", "sigmoid(log(g^2)/2)", "kinked", False, ()),
    ("regression", "log(cosh(t - g))", "smooth", True, ()),
    ("regression", "acos(cos(g))", "kinked", False, ()),
    ("regression", "mean(t)*g^2", "quadratic", True, ("mean_1 >= 0",)),
    ("regression", {"minimize": "mean(g^2 if t > 0)"}, "quadratic", True, ()),
    ("regression", {"minimize": "mean(g^2 if g > 0)"}, "kinked", False, ()),
    ("regression", {"maximize": "mean(t*g)^2/mean(g^2)"}, "smooth", False, ()),
    ("regression", {"maximize": "mean(abs(g))/mean(g^2)"}, "kinked", False, ()),
    ("regression", {"maximize": "mean(g^2)"}, "quadratic", False, ()),
    ("regression", "logsumexp(r in group if t[r] >= t, g[r]) - g", "smooth", True, ()),
    (
        "regression",
        "logsumexp(r in group if t[r] >= t, g[r]) - logsumexp(r in group, g[r])",
        "smooth",
        False,
        (),
    ),
    ("regression", "delta^2*(sqrt(1 + ((t - g)/delta)^2) - 1)", "smooth", True, ()),
    (
        "regression",
        "where(abs(t - g) <= delta, (t - g)^2/2, delta*(abs(t - g) - delta/2))",
        "smooth",
        True,
        ("delta > 0",),
    ),
    (
        "regression",
        {"r": "abs(t - g)", "m": "min(r, delta)", "loss": "m*(r - m/2)"},
        "smooth",
        True,
        ("delta > 0",),
    ),
    ("regression", "abs(t - g)^q", "smooth", True, ("q > 0", "q > 1")),
    ("regression", "max(tau*(t - g), (tau - 1)*(t - g))", "kinked", True, ()),
    ("regression", "where(t > g, tau*(t - g), (1 - tau)*(g - t))", "kinked", True, ()),
    ("regression", "max(0, abs(t - g) - delta)", "kinked", True, ()),
    ("regression", "max(0, abs(t - g) - delta)^2", "smooth", True, ("delta > 0",)),
    ("binary", "log(1 + exp(-z*g))", "smooth", True, ()),
    ("binary", {"p": "sigmoid(g)", "loss": "-t*log(p) - (1 - t)*log(1 - p)"}, "smooth", True, ()),
    ("binary", "-log(Phi(z*g))", "smooth", True, ()),
    (
        "binary",
        {"p": "1 - exp(-exp(g))", "loss": "-t*log(p) - (1 - t)*log(1 - p)"},
        "smooth",
        True,
        (),
    ),
    ("binary", "max(0, 1 - z*g)^2", "smooth", True, ()),
    ("binary", "max(0, delta - z*g)^2/sum(i, x[i]^2)", "smooth", True, ()),
    ("binary", "where(z*g >= -1, max(0, 1 - z*g)^2, -4*z*g)", "smooth", True, ()),
    ("binary", {"p": "sigmoid(z*g)", "loss": "-(1 - p)^gamma*log(p)"}, "smooth", False, ()),
    ("binary", "max(0, 1 - z*g)", "kinked", True, ()),
    ("multiclass", SOFTMAX | {"loss": "-log(p[label])"}, "smooth", True, ()),
    ("multiclass", SOFTMAX | {"loss": "-sum(c, t[c]*log(p[c]))"}, "smooth", True, ()),
    ("multiclass", "logsumexp(c, g[c]) - g[label]", "smooth", True, ()),
    ("multiclass", SOFTMAX | {"loss": "-(1 - p[label])^gamma*log(p[label])"}, "smooth", False, ()),
    ("multiclass", "max(0, 1 + max_over(c != label, g[c]) - g[label])", "kinked", True, ()),
    ("multiclass", "sum(c != label, max(0, 1 + g[c] - g[label])^2)", "smooth", True, ()),
    # Each of these looks like one above, and lacks a property.
    ("regression", "where(abs(t - g) <= delta, (t - g)^2, delta*abs(t - g))", "kinked", False, ()),
    ("regression", "where(abs(t - g) <= 1, (t - g)^2/2, abs(t - g))", "kinked", False, ()),
    ("regression", "g^2 + sign(g)^2", "kinked", False, ()),
    ("regression", "t*g^2", "quadratic", False, ()),
    ("regression", "(t - g)^3", "smooth", False, ()),
    ("regression", "sqrt(abs(t - g))", "kinked", False, ()),
    ("regression", "log(1 + (t - g)^2)", "smooth", False, ()),
    ("regression", "g - t*log(g)", "smooth", False, ()),
    ("regression", "(g^2 - 1)^2", "smooth", False, ()),
    ("regression", "1/g^2", "kinked", False, ()),
    ("binary", "min(2, max(0, 1 - z*g))", "kinked", False, ()),
    ("binary", "(t - sigmoid(g))^2", "smooth", False, ()),
    ("binary", "z*exp(g)", "smooth", False, ()),
    ("multiclass", "min_over(c != label, g[c]) - g[label]", "kinked", False, ()),
]


@pytest.mark.parametrize(("task", "criterion", "loss", "convex", "assumptions"), LOSSES)
def test_loss(task, criterion, loss, convex, assumptions):
    facts = prove(derivation(task, criterion))
    assert (facts.loss, facts.convex, facts.assumptions) == (loss, convex, assumptions)
    assert facts.linear
    assert facts.penalty == "none"


@pytest.mark.parametrize(
    ("penalty", "kind", "separable", "convex"),
    [
        ("lambda/2*sum(c, sum(i, w[c,i]^2))", "quadratic", True, True),
        ("lambda*sum(c, sum(i != 0, abs(w[c,i])))", "l1", True, True),
        ("lambda*sum(c, sum(i, ratio*abs(w[c,i]) + (1 - ratio)/2*w[c,i]^2))", "l1", True, True),
        ("lambda*sum(i, sqrt(sum(c, w[c,i]^2)))", "kinked", False, True),
        ("sum(i, sum(c, w[c,i])^2)", "quadratic", False, True),
        ("sum(i, sum(c, abs(w[c,i] - w0[c])))", "kinked", False, True),
        ("sum(i, sum(c, abs(w[c,i])))^2", "kinked", False, True),
        ("sum(i, sum(c, log(1 + w[c,i]^2)))", "smooth", True, False),
        ("-lambda*sum(c, w0[c]^2)", "quadratic", True, False),
    ],
)
def test_penalty(penalty, kind, separable, convex):
    facts = prove(derivation("multiclass", {"loss": "sum(c, (t[c] - g[c])^2)", "penalty": penalty}))
    assert (facts.penalty, facts.separable_penalty, facts.convex) == (kind, separable, convex)


def test_convexity_names_the_conditions_that_it_needs():
    penalty = "lambda*(ratio*sum(i, abs(w[i])) + (1 - ratio)*sum(i, w[i]^2))"
    facts = prove(derivation("regression", {"loss": "(t - g)^2", "penalty": penalty}))
    assert facts.assumptions == ("lambda >= 0", "ratio <= 1", "ratio >= 0")


@pytest.mark.parametrize(
    ("unit", "loss"), [("tanh(net[j])", "smooth"), ("max(0, net[j])", "kinked")]
)
def test_network(unit, loss):
    network = {
        "sizes": {"j": 3},
        "weights": {"w[j,i]": 1, "v[c,j]": 1},
        "net[j]": "sum(i, w[j,i]*x[i])",
        "h[j]": unit,
        "g[c]": "sum(j, v[c,j]*h[j])",
    }
    facts = prove(derivation("multiclass", SOFTMAX | {"loss": "-log(p[label])"}, network))
    assert (facts.linear, facts.loss, facts.convex) == (False, loss, False)


@pytest.mark.parametrize(
    ("task", "loss", "kinks", "bounded"),
    [
        ("binary", "max(0, 1 - z*g)", ["g*z = 1"], True),
        ("binary", "max(0, 1 - z*g)^2", [], False),
        ("binary", "log(1 + exp(-z*g))", [], True),
        ("binary", "-log(Phi(z*g))", [], False),
        ("regression", "max(0, abs(t - g) - delta)", ["g = -delta + t", "g = delta + t"], True),
    ],
)
def test_kinks_and_slope(task, loss, kinks, bounded):
    found = examine(derivation(task, loss))
    assert [f"{kink.left} = {kink.right}" for kink in found.loss_kinks] == kinks
    assert (found.bounded_slope is not None) == bounded


def random_loss(draw, depth):
    """A formula that is also Python. Most are not convex or smooth, many narrowly so."""
    if depth == 0:
        return draw.choice(["g", "(t - g)", "(2*g + 1)", "(delta - g)", "(t - g)", "tau", "1"])
    u, v = random_loss(draw, depth - 1), random_loss(draw, draw.randrange(depth))
    forms = "abs(U) max(U,V) min(U,V) max(0,U) max(0,U)**2 (U)**2 (U)**3 abs(U)**q (U+V) (U-V) (-U)"
    forms += " (U*V) (tau*U) ((tau-1)*U) softplus(U) sigmoid(U) log(sigmoid(U)) sqrt(1+(U)**2)"
    forms += (
        " exp(U/9) tanh(U) where(U>0,U,V) where(abs(U)<=delta,(U)**2/2,delta*abs(U)-delta**2/2)"
    )
    return draw.choice(forms.split()).replace("U", u).replace("V", v)


@pytest.mark.parametrize("seed", range(4))
def test_claims_about_random_losses_are_true(seed):
    draw, g = random.Random(seed), np.linspace(-4, 4, 80_001) + 1e-7
    names = {name: getattr(np, name) for name in ("abs", "exp", "log", "sqrt", "tanh", "where")}
    names |= {"max": np.maximum, "min": np.minimum, "sigmoid": expit, "t": 0.4, **CONSTANTS}
    names |= {"softplus": lambda u: np.logaddexp(0, u)}
    claims = 0
    for loss in (f"g + {random_loss(draw, draw.randrange(1, 4))}" for _ in range(25)):
        facts = prove(derivation("regression", loss))
        slopes = np.diff(eval(loss, names | {"g": g})) / 1e-4
        bends, scale = np.diff(slopes), 1 + np.abs(slopes[1:])
        if facts.convex:
            assert np.all(bends >= -1e-6 * scale), loss
        if facts.loss != "kinked":
            assert np.all(np.abs(bends) <= 0.06 * scale), loss
        claims += facts.convex + (facts.loss != "kinked")
    assert claims > 10
