"""Constraints, and group and fused penalties, against CVXPY."""

import pickle
import tracemalloc

import numpy as np
import pytest
from scipy import sparse

import prspec
from prspec.errors import SpecError, TrainingError, ValidationError
from prspec.kernels import forms
from prspec.language import load_spec
from prspec.language.structure import structure_of

pytest.importorskip("cvxpy")

import cvxpy as cp
from differential import trials

TRUE = np.repeat([1.0, 0, -0.5, 0], 3)
GROUPS = np.arange(12) // 3


def squares(constants=None, update="auto", **criterion):
    return {
        "task": "regression",
        "constants": {"lambda": 0.1, **(constants or {})},
        "discriminant": "linear",
        "criterion": {"loss": "1/2 * (t - g)^2", **criterion},
        "update": update,
    }


def regression(rows=200, true=TRUE):
    rng = np.random.default_rng(0)
    X = rng.normal(size=(rows, len(true)))
    return X, X @ true + 2 + rng.normal(size=rows)


def least(J, constraints=()):
    problem = cp.Problem(cp.Minimize(J), list(constraints))
    return problem.solve(cp.CLARABEL, tol_gap_abs=1e-11, tol_gap_rel=1e-11, tol_feas=1e-11)


def agrees(model, X, t, penalty=lambda w: 0, constraints=lambda w: (), digits=1e-6):
    w, w0 = cp.Variable(X.shape[1]), cp.Variable()
    J = least(cp.sum_squares(X @ w + w0 - t) / (2 * len(t)) + penalty(w), constraints(w))
    assert model.criterion_ == pytest.approx(J, rel=1e-9)
    np.testing.assert_allclose(np.ravel(model.coef_), w.value, atol=digits)
    return np.ravel(model.coef_)


def test_group_lasso_sets_whole_groups_to_zero(solved):
    X, t = regression()
    model = solved("group-lasso", X, t, {"lambda": 0.15, "group": GROUPS}, regress=True)
    w = agrees(
        model, X, t, lambda w: 0.15 * 3**0.5 * sum(cp.norm(w[k == GROUPS]) for k in range(4))
    )
    np.testing.assert_array_equal(w == 0, TRUE == 0)
    alone, lasso = (solved(name, X, t, regress=True) for name in ("group-lasso", "lasso"))
    np.testing.assert_allclose(alone.coef_, lasso.coef_, atol=1e-12)


@pytest.mark.parametrize("layout", [np.asarray, sparse.csr_array])
def test_fused_lasso_ties_neighbours_exactly(solved, layout):
    X, t = regression()
    model = solved("fused-lasso", layout(X), t, {"lambda": 0.3}, regress=True)
    steps = np.abs(np.diff(agrees(model, X, t, lambda w: 0.3 * cp.tv(w))))
    assert np.sum(steps == 0) >= 6 and steps[steps > 0].min() > 1e-4


def groups_are_optimal(model, X, t, strength):
    """For pairs of weights, by the conditions of a minimum. Returns those that are not zero."""
    w, pull = model.coef_.reshape(-1, 2), X.T @ (t - model.predict(X)) / len(t)
    pull, free = pull.reshape(-1, 2) / strength / 2**0.5, w.any(axis=1)
    units = w[free] / np.linalg.norm(w[free], axis=1, keepdims=True)
    np.testing.assert_allclose(pull[free], units, atol=1e-5)
    assert np.linalg.norm(pull[~free], axis=1).max() < 1
    return free


def test_wide_groups_need_no_grid_of_groups_and_features(solved):
    X, t = regression(40, np.append(TRUE, np.zeros(19_988)))
    group, strength = np.arange(20_000) // 2, 0.4
    solved("group-lasso", X[:, :4], t, regress=True)
    tracemalloc.start()
    model = solved("group-lasso", X, t, {"lambda": strength, "group": group}, regress=True)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 100e6  # a grid of flags would take 200 MB
    assert groups_are_optimal(model, X, t, strength).any()


def test_too_many_groups_for_a_matrix(solved):
    rng = np.random.default_rng(0)
    X = sparse.csr_array(rng.normal(size=(3000, 2600)) * (rng.random((3000, 2600)) < 0.004))
    t, constants = X @ rng.normal(size=2600), {"lambda": 1e-4, "group": np.arange(2600) // 2}
    model = solved("group-lasso", X, t, constants, regress=True)
    assert 1150 < groups_are_optimal(model, X, t, 1e-4).sum() < 1300


def test_wide_fused_lasso_meets_the_conditions_of_a_minimum(solved):
    X, t = regression(40, np.repeat([0.0, 0.1, 0, -0.1], 400))
    model = solved("fused-lasso", X, t, {"lambda": 2}, regress=True)
    steps, flows = np.diff(model.coef_), -np.cumsum(X.T @ (t - model.predict(X)) / 40)[:-1]
    assert 0 < np.count_nonzero(steps) < 40 and np.abs(flows).max() < 2 + 1e-6
    np.testing.assert_allclose(flows[steps != 0], 2 * np.sign(steps[steps != 0]), atol=1e-6)


def test_total_variation_of_an_image_with_other_terms(solved):
    penalty = (
        "lambda*sum(r, sum(s, where(r > 0, abs(v[r,s] - v[r - 1,s]), 0) "
        "+ where(s > 0, abs(v[r,s] - v[r,s - 1]), 0) + abs(v[r,s])/2)) "
        "+ sum(i > 0, (w[i] - w[i - 1])^2)/10"
    )
    spec = squares(penalty=penalty)
    spec["discriminant"] = {
        "sizes": {"r": 4, "s": "d/4"},
        "weights": {"w[i]": 0, "w0": 0},
        "v[r,s]": "w[size(s)*r + s]",
        "g": "sum(i, w[i]*x[i]) + w0",
    }

    def reference(w):
        v = cp.reshape(w, (4, 3), order="C")
        steps = cp.sum(cp.abs(cp.diff(v, axis=0))) + cp.sum(cp.abs(cp.diff(v, axis=1)))
        return 0.1 * (steps + cp.norm1(w) / 2) + cp.sum_squares(cp.diff(w)) / 10

    X, t = regression()
    w = agrees(solved(spec, X, t, regress=True), X, t, reference)
    assert (w == 0).any() and len(set(w[w != 0])) < np.count_nonzero(w)


def test_groups_along_an_axis_drop_features_from_all_classes(solved, wine):
    X, y = wine
    penalty = "lambda*sum(i, sqrt(sum(c, w[c,i]^2)))"
    spec = squares(loss="logsumexp(c, g[c]) - g[label]", penalty=penalty)
    spec |= {"task": "multiclass", "discriminant": "linear-machine"}
    model = solved(spec, X, y, {"lambda": 0.1})
    W, w0 = cp.Variable((13, 3)), cp.Variable((1, 3))
    g = X @ W + np.ones((len(X), 1)) @ w0
    loss = cp.sum(cp.log_sum_exp(g, axis=1)) - cp.sum(cp.multiply(g, np.eye(3)[y]))
    J = least(loss / len(X) + 0.1 * cp.sum(cp.norm(W, axis=1)))
    assert model.criterion_ == pytest.approx(J, rel=1e-8)
    np.testing.assert_array_equal(model.coef_.any(axis=0), np.abs(W.value).max(axis=1) > 1e-6)


@pytest.mark.parametrize(
    "penalty",
    [
        "sum(k, (sum(i, (group[i] == k)*w[i]*w[i]))^(1/2))",
        "sum(k, sqrt(sum(i, where(k == group[i], abs(w[i])^2, 0))/2))*lambda",
        "sum(k, sum(i if group[i] == k, w[i]^2)^0.5)",
        "sum(0 < i < d - 1, abs(w[i - 1] - 2*w[i] + w[i + 1]))",
        "sum(i > 0, sqrt((w[i] - w[i - 1])^2 + (w[i] - 1)^2))",
    ],
)
def test_norms_are_found_however_they_are_spelt(penalty):
    spec = squares({"group[i]": 0}, penalty=penalty)
    spec["discriminant"] = {"sizes": {"k": 2}, "weights": {"w[i]": 0}, "g": "sum(i, w[i]*x[i])"}
    parts = structure_of(load_spec(spec)).penalty
    assert parts.norms and not parts.rest


LIMITS = squares(
    {"upper[i]": 1, "total": 1, "rising": 0, "gap": 100},
    subject_to=[
        "0 <= w[i] <= upper[i]",
        "sum(i, w[i]) == total",
        "rising*w[i] >= rising*w[i - 1]",
        "-gap <= mean(g if x[0] > 0) - mean(g if x[0] <= 0) <= gap",
    ],
)


@pytest.mark.parametrize("constants", [{"upper": 0.3}, {"rising": 1}, {"gap": 0.05}])
def test_constraints_agree_with_cvxpy(solved, constants):
    X, t = regression()
    given, apart = {"upper": 1, "rising": 0, "gap": 100} | constants, X[:, 0] > 0
    contrast = X[apart].mean(axis=0) - X[~apart].mean(axis=0)

    def limits(w):
        yield from (w >= 0, w <= given["upper"], cp.sum(w) == 1)
        yield from (given["rising"] * cp.diff(w) >= 0, cp.abs(contrast @ w) <= given["gap"])

    model = solved(LIMITS, X, t, constants, regress=True)
    w = agrees(model, X, t, constraints=limits)
    assert w.sum() == pytest.approx(1, abs=1e-14) and abs(contrast @ w) <= given["gap"] + 1e-14
    assert (given["rising"] * np.diff(w) >= 0).all()
    for bound in (0, given["upper"]):
        assert (w[np.abs(w - bound) < 1e-6] == bound).all()
    np.testing.assert_array_equal(pickle.loads(pickle.dumps(model)).predict(X), model.predict(X))


@pytest.mark.parametrize(
    ("constants", "names"),
    [
        ({"gap": -1}, r"meet `-gap <= mean.*` and `mean.* <= gap` together"),
        ({"upper": 0.05}, r"meet `w\[i\] <= upper\[i\]` and `sum\(i, w\[i\]\) == total` together"),
    ],
)
def test_constraints_that_nothing_meets_are_named(constants, names):
    with pytest.raises(TrainingError, match=names):
        prspec.Regressor(LIMITS, constants=constants).fit(*regression())


BOX = ["0.1 <= w[i] <= 0.7", "w0 == 1.5"]


def test_a_rule_and_pieces_reach_the_bounded_minimum(solved):
    X, t = regression()
    model = solved(squares(subject_to=BOX), X, t, regress=True)
    w = cp.Variable(12)
    least(cp.sum_squares(X @ w + 1.5 - t), [w >= 0.1, w <= 0.7])
    pieces = prspec.Regressor(squares(subject_to=BOX))
    for rows in np.split(np.arange(200), 4):
        pieces.partial_fit(X[rows], t[rows])
    rule = {"protocol": "batch", "rule": {"a": "a - grad/2"}, "tol": 1e-12}
    for other in (model, pieces, solved(squares(update=rule, subject_to=BOX), X, t, regress=True)):
        np.testing.assert_allclose(other.coef_, w.value, atol=1e-5)
        assert (other.coef_.min(), other.coef_.max(), other.intercept_) == (0.1, 0.7, 1.5)


@pytest.mark.parametrize(
    ("constraint", "update", "message"),
    [
        ("w[i]^2 <= 1", "auto", "not linear in the weights is not supported"),
        ("w[i] > 0", "auto", "Write `>=`"),
        ("g >= 0", "auto", "on each row is not supported"),
        ("lambda >= 0", "auto", "reads no weight"),
        ("w[i] >= 0 or w0 >= 0", "auto", "not supported as a constraint"),
        ("mean(sigmoid(g)) <= 0.5", "auto", "a mean that is not linear"),
        ("w[i] >= w[i - 1]", "adam", "on several weights is not supported"),
    ],
)
def test_what_cannot_be_a_constraint_is_refused(constraint, update, message):
    with pytest.raises(SpecError, match=message):
        load_spec(squares(update=update, subject_to=[constraint]))


def test_keslers_construction_refuses_constraints(wine):
    spec = {"extends": "logistic", "criterion": {"loss": "softplus(-z*g)", "subject_to": BOX}}
    with pytest.raises(SpecError, match="not supported with constraints"):
        prspec.Classifier(spec, multiclass="kesler").fit(*wine)


def test_a_helper_called_subject_to_is_no_constraint():
    assert not load_spec(squares(subject_to="w0 >= 0", penalty="subject_to")).constraints
    assert load_spec(squares(subject_to="w0 >= 0")).constraints


@pytest.mark.parametrize(
    "criterion", [{"subject_to": ["w[i] >= 2*w[i - 1]"]}, {"penalty": "abs(w[0] - 2*w0)"}]
)
def test_validation_catches_a_wrong_row(monkeypatch, criterion):
    right = forms._Cases.forms

    def wrong(*arguments):
        found = right(*arguments)
        return found._replace(column=np.roll(found.column, 1))

    monkeypatch.setattr(forms._Cases, "forms", wrong)
    with pytest.raises(ValidationError, match="structure"):
        prspec.Regressor(squares(**criterion)).fit(*regression())


@pytest.mark.parametrize("seed", [113, 127, 315])
def test_a_drawn_problem_with_norms_and_constraints(seed):
    verdict = trials.judge(trials.with_structure(trials.draw(seed, most_rows=20_000)))
    assert verdict.kind == "solved", verdict.detail
