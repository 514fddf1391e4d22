"""Batch and mini-batch rules, against the same rules in plain NumPy."""

import numpy as np
import pytest
from scipy.special import expit

import prspec

pytestmark = pytest.mark.filterwarnings("ignore::prspec.TrainingWarning")
rng = np.random.default_rng(0)
X = rng.standard_normal((50, 4))
Y = np.c_[X, np.ones(50)]
Z = np.sign(X[:, 0] + rng.standard_normal(50))
WEIGHT = rng.uniform(0.5, 2, 50)
PENALTY = np.diag([0.1] * 4 + [0])


def logistic(update, **more):
    return {"extends": "logistic", "constants": {"lambda": 0.1, **more}, "update": update}


def flat(model):
    return np.r_[model.weights_["w"], model.weights_["w0"]]


def derivatives(a, rows):
    share = WEIGHT[rows] / (len(rows) * WEIGHT.mean())
    p = expit(-Z[rows] * (Y[rows] @ a))
    hessian = Y[rows].T * (share * p * (1 - p)) @ Y[rows] + PENALTY
    return -(share * Z[rows] * p) @ Y[rows] + PENALTY @ a, hessian


def adam(state, grad, H, k):
    state[:] = 0.9 * state[0] + 0.1 * grad, 0.999 * state[1] + 0.001 * grad**2
    return 0.001 * state[0] / (1 - 0.9**k) / (np.sqrt(state[1] / (1 - 0.999**k)) + 1e-8)


def adagrad(state, grad, H, k):
    state[0] += grad**2
    return 0.1 * grad / (np.sqrt(state[0]) + 1e-8)


def momentum(state, grad, H, k):
    state[0] = 0.9 * state[0] - 0.01 * grad
    return -state[0]


STEPS = {
    "gradient-descent": lambda state, grad, H, k: 0.1 * grad,
    "optimal-step": lambda state, grad, H, k: grad @ grad / (grad @ H @ grad) * grad,
    "newton": lambda state, grad, H, k: np.linalg.solve(H, grad),
    "adam": adam,
    "adagrad": adagrad,
    "momentum": momentum,
}


@pytest.mark.parametrize(
    ("rule", "protocol", "size"),
    [
        ("gradient-descent", "batch", 50),
        ("newton", "batch", 50),
        ("optimal-step", "mini-batch", 32),
        ("adam", "mini-batch", 32),
        ("momentum", "single-sample", 1),
        ("adagrad", "batch", 50),
    ],
)
def test_a_named_rule_runs_as_written(rule, protocol, size):
    a, state = np.zeros(5), np.zeros((2, 5))
    for k, start in enumerate([*range(0, 50, size)] * 3, 1):
        a = a - STEPS[rule](state, *derivatives(a, np.arange(50)[start : start + size]), k)
    spec = logistic({"rule": rule, "protocol": protocol, "order": "cyclic", "epochs": 3})
    model = prspec.Classifier(spec).fit(X, Z, sample_weight=WEIGHT)
    np.testing.assert_allclose(flat(model), a, rtol=1e-10)


def test_newton_solves_a_quadratic_in_one_step():
    spec = {"extends": "widrow-hoff", "update": "newton"}
    exact = np.linalg.lstsq(np.roll(Y, 1, axis=1), Z)[0]
    np.testing.assert_allclose(prspec.Classifier(spec, epochs=1).fit(X, Z).weights_["a"], exact)
    model = prspec.Classifier(spec).fit(X, Z)
    assert model.converged_
    assert model.n_iter_ == 2
    with pytest.raises(prspec.TrainingError, match=r"singular, with rank 5 for 6 .*update: auto"):
        prspec.Classifier(spec).fit(np.c_[X, X[:, 0]], Z)


def test_a_stop_condition_ends_the_run():
    update = {"rule": "gradient-descent", "stop": "norm(eta*grad) < theta"}
    model = prspec.Classifier(logistic(update, theta=1e-3)).fit(X, Z, sample_weight=WEIGHT)
    assert model.converged_
    assert "`stop`" in model.stop_reason_
    assert 0.9e-3 < np.linalg.norm(0.1 * derivatives(flat(model), np.arange(50))[0]) < 1e-3


def test_a_tiny_rate_is_not_convergence():
    model = prspec.Classifier(logistic("gradient-descent"), {"eta": 1e-12}, epochs=20)
    assert not model.fit(X, Z, initial_weights=np.ones(5)).converged_
    model.set_params(constants__eta=0).fit(X, Z)
    assert not model.converged_
    assert "stalled" in model.stop_reason_


def test_a_climb_is_reported():
    with pytest.warns(prspec.TrainingWarning, match="J climbed from 0.6931"):
        prspec.Classifier(logistic("gradient-descent"), {"eta": -0.1}, epochs=5).fit(X, Z)


def test_results_do_not_depend_on_the_threads():
    large = np.random.default_rng(1).standard_normal((60_000, 30))
    labels = large[:, 0] + large[:, 1] ** 2 > 1
    models = [prspec.Classifier(logistic("newton"), epochs=2, n_jobs=n) for n in (1, 2, 5)]
    one, two, five = (flat(model.fit(large, labels)) for model in models)
    np.testing.assert_array_equal(one, two)
    np.testing.assert_array_equal(one, five)


def test_priors_move_the_scores_with_the_decisions():
    plain = prspec.Classifier("logistic").fit(X, Z)
    shifted = prspec.Classifier("logistic", priors=[0.9, 0.1]).fit(X, Z)
    odds = np.log(0.1 / 0.9) - np.log(np.mean(Z > 0) / np.mean(Z < 0))
    np.testing.assert_allclose(shifted.decision_function(X), plain.decision_function(X) + odds)
    np.testing.assert_array_equal(shifted.predict(X), np.sign(shifted.decision_function(X)))
