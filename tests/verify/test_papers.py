"""Criteria with columns, statistics and means, typed as their papers print them, beside JAX."""

import math
from functools import partial

import numpy as np
import pytest

import prspec

SOFTMAX = {"p[c]": "exp(g[c]) / sum(j, exp(g[j]))"}
CONSTANTS = {"tau": 1.5, "s": 30, "C": 0.5, "beta": 0.999, "gamma": 2, "epsilon": 0.1, "m": 0.2}
CONSTANTS |= {"gamma_plus": 0, "gamma_minus": 4, "T": 3, "alpha": 0.7, "mu": 20}
COSINES = {
    "weights": {"w[c,i]": "normal(0, 1)"},
    "g[c]": "sum(i, w[c,i]*x[i]) / (sqrt(sum(i, w[c,i]^2)) * sqrt(sum(i, x[i]^2)))",
}
#: Each criterion, and what else its spec has.
PAPERS = {
    "logit-adjusted": {
        "prior[c]": "mean(t[c])",
        "loss": "-log(exp(g[label] + tau*log(prior[label]))"
        " / sum(c, exp(g[c] + tau*log(prior[c]))))",
    },
    "LDAM": {
        "Delta[c]": "C / total(t[c])^(1/4)",
        "own": "exp(s*(g[label] - Delta[label]))",
        "loss": "-log(own / (own + sum(j != label, exp(s*g[j]))))",
    },
    "class-balanced focal": {
        "count[c]": "total(t[c])",
        "p[c]": "1/(1 + exp(-where(c == label, g[c], -g[c])))",
        "loss": "-(1 - beta)/(1 - beta^count[label]) * sum(c, (1 - p[c])^gamma * log(p[c]))",
    },
    "label smoothing": SOFTMAX
    | {"q[c]": "(1 - epsilon)*t[c] + epsilon/size(c)", "loss": "-sum(c, q[c]*log(p[c]))"},
    "asymmetric": {
        "p[c]": "sigmoid(g[c])",
        "p_m[c]": "max(p[c] - m, 0)",
        "L_plus[c]": "(1 - p[c])^gamma_plus * log(p[c])",
        "L_minus[c]": "p_m[c]^gamma_minus * log(1 - p_m[c])",
        "loss": "sum(c, -t[c]*L_plus[c] - (1 - t[c])*L_minus[c])",
        "penalty": "0.001*sum(c, sum(i, w[c,i]^2))",
    },
    "ArcFace": {
        "theta[c]": "acos(g[c])",
        "own": "exp(s*cos(theta[label] + m))",
        "loss": "-log(own / (own + sum(j != label, exp(s*cos(theta[j])))))",
    },
    "distillation": SOFTMAX
    | {
        "q[c]": "exp(g[c]/T) / sum(j, exp(g[j]/T))",
        "soft[c]": "exp(v[c]/T) / sum(j, exp(v[j]/T))",
        "loss": "-(1 - alpha)*log(p[label]) + alpha*T^2*sum(c, soft[c]*log(soft[c]/q[c]))",
    },
    "fairness gap": SOFTMAX
    | {
        "loss": "-log(p[label])",
        "penalty": "mu*sum(c, (mean(p[c] if A == 1) - mean(p[c] if A == 0))^2)",
    },
    "soft F1": SOFTMAX
    | {
        "TP[c]": "total(t[c]*p[c])",
        "FP[c]": "total((1 - t[c])*p[c])",
        "FN[c]": "total(t[c]*(1 - p[c]))",
        "maximize": "sum(c, 2*TP[c]/(2*TP[c] + FP[c] + FN[c])) / size(c)",
        "penalty": "0.001*sum(c, sum(i, w[c,i]^2))",
    },
}
COLUMNS = {"distillation": {"v[c]": "real"}, "fairness gap": {"A": "flag"}}
CLASSES, ROWS = (7, 3), 60


def spec_of(name):
    return {
        "task": "multilabel" if name == "asymmetric" else "multiclass",
        "constants": CONSTANTS,
        "columns": COLUMNS.get(name, {}),
        "discriminant": COSINES if name == "ArcFace" else "linear-machine",
        "criterion": PAPERS[name],
        "update": "auto",
    }


def data_for(name, classes):
    """Overlapping classes of unequal sizes, the spec's columns, and weights to compare at."""
    rng = np.random.default_rng(classes)
    label = rng.choice(classes, ROWS, p=np.arange(2, classes + 2) / sum(range(2, classes + 2)))
    centres = 1.2 * rng.standard_normal((classes, 4))
    X = centres[label] + rng.standard_normal((ROWS, 4))
    columns = {"v": X @ centres.T / 2, "A": 1.0 * (X[:, 0] + rng.standard_normal(ROWS) > 0)}
    several = 1.0 * (columns["v"] + rng.standard_normal((ROWS, classes)) > 0.5)
    weights = {"w": rng.standard_normal((classes, 4)) / 2, "w0": rng.standard_normal(classes)}
    if name == "ArcFace":
        del weights["w0"]
    used = {key[0]: columns[key[0]] for key in COLUMNS.get(name, ())}
    return X, several if name == "asymmetric" else label, used, weights


def in_jax(name, X, y, columns, weights):
    import jax.numpy as jnp
    from jax.nn import log_sigmoid, log_softmax, sigmoid, softmax

    k, w = CONSTANTS, weights["w"]
    g = X @ w.T + weights.get("w0", 0)
    t = y if y.ndim == 2 else np.eye(len(w))[y]
    counts = t.sum(0)

    def cross_entropy(scores, target=t):
        return -(target * log_softmax(scores)).sum(1).mean()

    match name:
        case "logit-adjusted":
            return cross_entropy(g + k["tau"] * np.log(counts / len(X)))
        case "LDAM":
            return cross_entropy(k["s"] * (g - t * k["C"] / counts**0.25))
        case "class-balanced focal":
            margins = (2 * t - 1) * g
            focal = -(sigmoid(-margins) ** k["gamma"] * log_sigmoid(margins)).sum(1)
            return ((1 - k["beta"]) / (1 - k["beta"] ** counts[y]) * focal).mean()
        case "label smoothing":
            return cross_entropy(g, (1 - k["epsilon"]) * t + k["epsilon"] / len(w))
        case "asymmetric":
            shifted = jnp.maximum(sigmoid(g) - k["m"], 0)
            negative = shifted ** k["gamma_minus"] * jnp.log1p(-shifted)
            return -(t * log_sigmoid(g) + (1 - t) * negative).sum(1).mean() + 0.001 * (w**2).sum()
        case "ArcFace":
            cosines = g / jnp.linalg.norm(w, axis=1) / np.linalg.norm(X, axis=1)[:, None]
            return cross_entropy(k["s"] * jnp.cos(jnp.arccos(cosines) + k["m"] * t))
        case "distillation":
            teacher = columns["v"] / k["T"]
            gap = cross_entropy(g / k["T"], softmax(teacher))
            gap -= cross_entropy(teacher, softmax(teacher))
            return (1 - k["alpha"]) * cross_entropy(g) + k["alpha"] * k["T"] ** 2 * gap
        case "fairness gap":
            A = columns["A"]
            gap = (A / A.sum() - (1 - A) / (1 - A).sum()) @ softmax(g)
            return cross_entropy(g) + k["mu"] * gap @ gap
    p = softmax(g)
    return (2 * (t * p).sum(0) / (counts + p.sum(0))).mean() - 0.001 * (w**2).sum()


@pytest.mark.parametrize("name", PAPERS)
def test_matches_jax_and_trains(name, uncompiled):
    jax = pytest.importorskip("jax")
    jax.config.update("jax_enable_x64", True)
    compiled = prspec.load(spec_of(name))
    assert all(verdict.limit == math.inf for verdict in compiled.verdicts), compiled.verdicts
    for classes in CLASSES:
        X, y, columns, weights = data_for(name, classes)
        criterion = compiled.criterion(X, y, columns=columns)
        value, gradient = criterion.value_and_gradient(weights)
        wanted, slopes = jax.jit(jax.value_and_grad(partial(in_jax, name, X, y, columns)))(weights)
        assert value == pytest.approx(float(wanted), rel=1e-9)
        for key, slope in slopes.items():
            np.testing.assert_allclose(gradient[key], slope, rtol=1e-9, atol=1e-13)

    model = prspec.Classifier(compiled).fit(X, y, columns=columns or None)
    assert model.converged_
    assert model.criterion_ == pytest.approx(criterion.value(model.weights_), rel=1e-9)
    assert max(np.abs(part).max() for part in criterion.gradient(model.weights_).values()) < 1e-4
    assert np.mean(model.predict(X) == y) > 0.5
