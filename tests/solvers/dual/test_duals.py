"""Edits to the dual change what is solved, or are refused with the reason."""

import json

import numpy as np
import pytest
from sklearn.metrics.pairwise import rbf_kernel
from sklearn.svm import LinearSVC

import prspec
from prspec.compiler.explain import FORMATS
from prspec.errors import DataError, SpecError, TrainingError, ValidationError
from prspec.language import load_spec
from prspec.training import build

RIDGE = " - sum(p, alpha[p]^2)/(4*C)"
#: One spec for both solvers: the kernel is linear if its degree is 1.
BOTH = "svm-polynomial"
PAIRS = "sum(p, sum(q, alpha[p]*alpha[q]*z[p]*z[q]*K[p,q]))"


@pytest.fixture(scope="module")
def hard(machine):
    return machine(BOTH, bounds="0 <= alpha[p]")


@pytest.mark.parametrize("degree", [1, 2])
def test_hard_margin(degree, hard, overlapping, libsvm):
    X, _ = overlapping()
    X = X[np.abs(X[:, 0]) > 0.1]
    y = np.sign(X[:, 0])
    model = prspec.Classifier(hard, {"degree": degree, "C": 1e-3}).fit(X, y)
    assert model.criterion_ == pytest.approx(libsvm((X @ X.T + 1) ** degree, y, 1e6)[0], rel=1e-5)
    assert (y * model.decision_function(X)).min() == pytest.approx(1, abs=1e-9)
    assert model.margin_ == pytest.approx((2 * model.criterion_) ** -0.5)


@pytest.mark.parametrize(("degree", "rows"), [(1, 200), (1, 20_000), (2, 200), (2, 2000)])
def test_hard_margin_on_overlapping_classes(degree, rows, hard, overlapping):
    with pytest.raises(TrainingError, match="not separable"):
        prspec.Classifier(hard, {"degree": degree}).fit(*overlapping(rows))


def test_hard_margin_with_one_point_in_both_classes(hard):
    with pytest.raises(TrainingError, match="not separable"):
        prspec.Classifier(hard).fit([[0.0], [0.0], [1.0]], [0, 1, 1])


@pytest.mark.parametrize("degree", [1, 2])
def test_squared_hinge(degree, machine, overlapping):
    X, y = overlapping()
    spec, C = machine(BOTH, plus=RIDGE, bounds="0 <= alpha[p]"), 0.5
    weight = np.random.default_rng(0).integers(1, 4, len(y))
    model = prspec.Classifier(spec, {"degree": degree, "C": C}).fit(X, y, weight)
    # The primal's value at any point is at least the dual's maximum, so equality proves both.
    beta, vectors = model.dual_coef_[0], model.support_vectors_
    slack = np.maximum(0, 1 - y * model.decision_function(X))
    primal = beta @ (vectors @ vectors.T + 1) ** degree @ beta / 2 + C * weight @ slack**2
    assert model.criterion_ == pytest.approx(primal, rel=1e-9)


def test_without_an_equality_there_is_no_bias(machine, overlapping):
    X, y = overlapping()
    spec = machine(BOTH, equality=None)
    model = prspec.Classifier(spec, {"degree": 1}).fit(X, y)
    peer = LinearSVC(loss="hinge", tol=1e-10, max_iter=10**6, random_state=0).fit(X, y)
    np.testing.assert_allclose(model.decision_function(X), peer.decision_function(X), atol=1e-6)
    model = prspec.Classifier(spec).fit(X, y)
    g = (X @ model.support_vectors_.T + 1) ** 2 @ model.dual_coef_[0]
    primal = g[model.support_] @ model.dual_coef_[0] / 2 + np.maximum(0, 1 - y * g).sum()
    assert (model.weights_["bias"], model.criterion_) == (0, pytest.approx(primal))


def test_least_squares_machine_has_no_bounds(machine, overlapping):
    X, y = overlapping()
    dual = "sum(p, alpha[p] - sum(q, alpha[p]*alpha[q]*(z[p]*z[q]*K[q,p] + (p == q)/C))/2)"
    model = prspec.Classifier(machine(dual=dual, bounds=None), {"C": 4}).fit(X, y)
    system = np.pad(rbf_kernel(X, gamma=0.5) + np.eye(len(y)) / 4, (0, 1), constant_values=1)
    system[-1, -1] = 0
    found = [*model.dual_coef_[0], model.weights_["bias"]]
    np.testing.assert_allclose(found, np.linalg.solve(system, [*y, 0]), atol=1e-9)


def test_a_free_multiplier_that_no_step_moves():
    """Far apart, the samples do not interact, and those at the median start at their optimum."""
    X, t = 100.0 * np.arange(9)[:, None], np.array([-2, -1, -0.5, 0, 1e-4, 2e-4, 0.5, 1, 2])
    loss = "where(abs(t - g) < 5, (t - g)^2/2, 5*abs(t - g) - 12.5)"
    criterion = {"loss": loss, "penalty": "lambda/2*norm(w)^2"}
    model = prspec.Regressor({"extends": "svr", "criterion": criterion}, {"lambda": 1 / 9})
    np.testing.assert_allclose(model.fit(X, t).predict(X), (t + t.mean()) / 2, atol=1e-12)


def test_bounds_by_class_a_scaled_dual_and_another_total(machine, overlapping):
    X, y = overlapping()
    spec = machine(
        dual=f"7 + sum(p, 3*alpha[p]) - {PAIRS}",
        bounds="0 <= n*alpha[p]/C <= where(z[p] > 0, 400, 100)",
        equality="2 == sum(p, 2*z[p]*alpha[p])",
    )
    model = prspec.Classifier(spec).fit(X, y)
    alpha = np.zeros(len(y))
    alpha[model.support_] = model.weights_["alpha"]
    upper, margins = np.where(y > 0, 2, 0.5), y * model.decision_function(X)
    assert alpha @ y == pytest.approx(1) and ((alpha >= 0) & (alpha <= upper)).all()
    assert margins[alpha < upper].min() > 1.5 - 1e-9 and margins[alpha > 0].max() < 1.5 + 1e-9
    value = 7 + 3 * alpha.sum() - (alpha * y) @ rbf_kernel(X, gamma=0.5) @ (alpha * y)
    assert model.criterion_ == pytest.approx(value)


def test_n_counts_the_rows_of_one_pair_of_classes(machine, overlapping):
    X, y = overlapping()
    y[:30] = 0
    spec = machine(bounds="0 <= alpha[p] <= C/n")
    model = prspec.Classifier(spec, {"C": 300}).fit(X, y)
    pairs = [
        prspec.Classifier("svm-gaussian", {"C": 300 / (y != c).sum()}).fit(X[y != c], y[y != c])
        for c in (-1, 0, 1)
    ]
    assert model.criterion_ == pytest.approx(sum(pair.criterion_ for pair in pairs), rel=1e-10)


@pytest.mark.parametrize(
    ("change", "reason"),
    [
        ({"plus": " - sum(p, alpha[p]*log(alpha[p]))"}, "not quadratic"),
        ({"plus": " - sum(p, abs(alpha[p]))"}, "not quadratic"),
        ({"plus": " + sum(p, alpha[p]^2)"}, "curves upwards"),
        ({"dual": f"sum(p, alpha[p]) + {PAIRS}"}, "curves upwards"),
        ({"plus": " + sum(p, alpha[p]*K[p,p])"}, "outside the double sum"),
        ({"plus": " - sum(p, alpha[p])^2"}, "does not match the decision function"),
        ({"plus": " - log(sum(p, alpha[p]))"}, "applies a function to a sum"),
        ({"plus": " - sum(p, p*alpha[p])"}, "order of the samples"),
        ({"plus": " - max_over(p, alpha[p])"}, "largest"),
        ({"plus": " - alpha[0]"}, "all samples alike"),
        ({"plus": " - sum(i, x[i])"}, "only through `K"),
        ({"dual": "sum(p, alpha[p] - alpha[p]^2)"}, "no double sum"),
        ({"bounds": "0 < alpha[p]"}, "cannot use `<`"),
        ({"bounds": "alpha[p]^2 <= C"}, "linear in alpha"),
        ({"bounds": "sum(p, alpha[p]) <= C"}, "cannot take this constraint"),
        ({"bounds": "alpha[p] <= alpha[q]"}, "cannot take this constraint"),
        ({"bounds": "sum(p, z[p]*alpha[p]) == 1"}, "one equality"),
        ({"equality": "sum(p, alpha[p]) == 1"}, "equality must fix"),
        ({"kernel": "sum(i, x[i]^2)"}, "does not depend on `u`"),
    ],
)
def test_refusals(change, reason, machine):
    with pytest.raises(SpecError, match=reason):
        prspec.load(machine(**change))


@pytest.mark.parametrize(
    ("keys", "reason"),
    [
        ({"task": "regression"}, "for a `binary` spec"),
        ({"update": "adam"}, "takes no rule"),
        ({"predict": {"probability": "sigmoid(g)"}}, "specs with a `loss`"),
        ({"criterion": {"minimize": PAIRS}}, "negate it"),
        ({"criterion": {"maximize": PAIRS, "subject to": ["0 <= alpha[p]"]}}, "`subject_to`"),
        ({"criterion": {"maximize": PAIRS, "subject_too": "0 <= C"}}, "`subject_to`"),
    ],
)
def test_misplaced_keys(keys, reason):
    with pytest.raises(SpecError, match=reason):
        load_spec({"extends": "svm-linear", **keys})


@pytest.mark.parametrize("C", [0, -1])
def test_constants_are_checked_at_fit(C, overlapping):
    with pytest.raises(DataError, match=f"C = {C}.*no alpha is above"):
        prspec.Classifier("svm-gaussian", {"C": C}).fit(*overlapping())


@pytest.mark.parametrize(
    ("right", "wrong", "function"),
    [
        ("dot + 1.0", "dot + 1.000001", "kernel_block"),
        ("gradient[p] = 1.0 - ", "gradient[p] = 1.0 + ", "dual_gradient"),
        ("ridge = 0.0", "ridge = 1e-6", "dual_curvature"),
        ("    upper = C", "    upper = 1.0", "constraints"),
        ("total = 0.0\n    return", "total = 0.0 / 0.0\n    return", "constraints"),
        ("if degree == 1.0", "if degree <= 2.0", "linear_kernel"),
    ],
)
def test_validation_finds_a_wrong_line(right, wrong, function):
    spec = load_spec(BOTH)
    source = build.source_of(spec)
    assert source.count(right) == 1
    kernels = build.kernels_of(spec)
    edited = kernels.running(source.replace(right, wrong))
    with pytest.raises(ValidationError, match=f"In `{function}`"):
        edited.check_afresh(function)


def test_derivation(machine):
    model = prspec.load(machine(BOTH, plus=RIDGE, bounds="0 <= alpha[p]"))
    text = model.derivation()
    for line in (
        "∂D/∂α_p = 1 − ",
        "∂²D/∂α_p∂α_q = −z_p·z_q·K_pq − ",
        "g(x) = Σ_p α_p·z_p·K(x_p, x) + bias",
        "z_p·g(x_p) ≥ 1 − α_p/(2·C) if α_p = 0",
    ):
        assert line in text
    assert all(model.derivation(format) for format in FORMATS)
    assert "diff(maximize, alpha[p])" in json.dumps(json.loads(model.derivation("json")))
