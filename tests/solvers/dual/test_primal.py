"""Kernels with a loss, against LIBSVM, scikit-learn, and explicit features."""

import json
import pickle
import tracemalloc

import numpy as np
import pytest
from scipy.sparse import csr_array
from scipy.special import softmax
from sklearn.datasets import load_svmlight_file
from sklearn.linear_model import LogisticRegression
from sklearn.metrics.pairwise import rbf_kernel
from sklearn.svm import SVR

import prspec
from prspec.language import load_spec
from prspec.language.evaluation import evaluate
from prspec.language.parser import parse
from prspec.report import derivation

GAUSSIAN = {"kernel": "exp(-sum(i, (x[i] - u[i])^2) / (2*sigma^2))"}
SIGMA, GAMMA = 2.0, 1 / 8


def with_loss(loss, base="svr", **more):
    criterion = {"loss": loss, "penalty": "lambda/2*norm(w)^2"}
    return {"extends": base, "criterion": criterion, **more}


def kernelised(name):
    return {"extends": name, "constants": {"sigma": SIGMA}, "discriminant": GAUSSIAN}


def made(rows):
    rng = np.random.default_rng(0)
    X = rng.standard_normal((rows, 4))
    t = np.sin(X[:, 0]) + X[:, 1] * X[:, 2] / 2 + 0.2 * rng.standard_normal(rows)
    return X, t, rng.integers(0, 4, rows).astype(float)


def features(X):
    values, vectors = np.linalg.eigh(rbf_kernel(X, gamma=GAMMA))
    return vectors * np.sqrt(np.maximum(values, 0))


def derived(spec, key):
    """A formula of the derivation."""
    sections = json.loads(derivation(load_spec(spec), "json"))["sections"]
    blocks = (block for section in sections for block in section["blocks"])
    return parse(next(block["formula"] for block in blocks if block.get("key") == key))


def test_the_hinge_gives_the_scores_of_its_dual_on_heart_scale(reference_data):
    X, y = load_svmlight_file(reference_data / "libsvm/heart_scale")
    sigma = (13 / 2) ** 0.5
    primal = prspec.Classifier(kernelised("hinge"), {"sigma": sigma, "lambda": 1 / 270}).fit(X, y)
    dual = prspec.Classifier("svm-gaussian", {"sigma": sigma}).fit(X, y)
    np.testing.assert_allclose(primal.decision_function(X), dual.decision_function(X), atol=1e-9)
    assert 270 * primal.criterion_ == pytest.approx(100.8773, abs=5e-5)
    assert len(primal.support_) == 132


def test_the_hinge_derives_the_textbooks_dual():
    text = derivation(load_spec(kernelised("hinge")), "text")
    stated = load_spec("svm-gaussian").document["criterion"]["maximize"]
    assert derived(kernelised("hinge"), "maximize") == parse(stated)
    assert "0 ≤ α_p ≤ C and Σ_p α_p·z_p = 0" in text
    for condition in ("≥ 1 if α_p = 0", "= 1 if 0 < α_p < C", "≤ 1 if α_p = C"):
        assert f"z_p·g(x_p) {condition}" in text


@pytest.mark.parametrize(
    ("spec", "loss", "slopes"),
    [
        ("svr", lambda v: np.maximum(0, abs(v) - 0.1), (-0.9, 0.9)),
        ("kernel-logistic", lambda v: np.logaddexp(0, -v), (-0.9, -0.1)),
        (kernelised("huber"), lambda v: np.where(abs(v) < 1, v * v / 2, abs(v) - 0.5), (-0.9, 0.9)),
        (
            with_loss("abs(t - g) + max(0, g - t - 1)^2"),
            lambda v: abs(v) + np.maximum(0, v - 1) ** 2,
            (-0.9, 4),
        ),
    ],
)
def test_a_derived_conjugate_is_the_maximum_that_defines_it(spec, loss, slopes):
    s, v = np.linspace(*slopes, 12), np.linspace(-10, 10, 20_001)
    found = evaluate(derived(spec, "conjugate"), {"s": s, **load_spec(spec).constants})
    np.testing.assert_allclose(found, (s[:, None] * v - loss(v)).max(axis=1), atol=1e-6)


@pytest.mark.parametrize(
    ("rows", "epsilon", "storage"), [(200, 0.0, csr_array), (1500, 0.1, np.array)]
)
def test_svr_matches_libsvm_wherever_the_targets_lie(rows, epsilon, storage):
    X, t, weight = made(rows)
    constants = {"sigma": SIGMA, "epsilon": epsilon, "lambda": 1 / (5 * weight.sum())}
    ours = prspec.Regressor("svr", constants, tol=1e-10).fit(storage(X), t + 1e6, weight)
    kept = weight > 0
    peer = SVR(gamma=GAMMA, C=5, epsilon=epsilon, tol=1e-7).fit(X[kept], t[kept], weight[kept])
    np.testing.assert_allclose(ours.predict(storage(X)) - 1e6, peer.predict(X), atol=1e-4)
    assert ours.converged_
    assert ours.history_[-1]["criterion"] == pytest.approx(ours.criterion_, rel=1e-7)


def test_an_outlier_counts_the_same_however_far_it_lies():
    X, t, _ = made(300)
    near, far = (prspec.Regressor("svr").fit(X, np.append(t[:-1], end)) for end in (1e3, 1e12))
    np.testing.assert_allclose(far.predict(X), near.predict(X), atol=1e-4)


@pytest.mark.parametrize("cache_size", [0, 200])
def test_kernel_logistic_is_logistic_regression_on_explicit_features(cache_size):
    X, t, weight = made(700)
    y, ridge, Y = t > 0, 1e-6, features(X)
    constants = {"sigma": SIGMA, "lambda": ridge}
    ours = prspec.Classifier("kernel-logistic", constants, cache_size=cache_size).fit(X, y, weight)
    peer = LogisticRegression(C=1 / ridge / weight.sum(), solver="newton-cholesky", tol=1e-10)
    peer.fit(Y, y, weight)
    losses = np.logaddexp(0, (1 - 2 * y) * peer.decision_function(Y))
    least = np.average(losses, weights=weight) + ridge / 2 * (peer.coef_**2).sum()
    assert ours.converged_
    assert ours.criterion_ == pytest.approx(least, rel=1e-6)
    np.testing.assert_allclose(ours.predict_proba(X), peer.predict_proba(Y), atol=2e-3)


def test_the_gap_bounds_the_distance_from_the_minimum():
    X, t, _ = made(700)
    model = prspec.Classifier("kernel-logistic", {"lambda": 1e-3}, tol=1e-10).fit(X, t > 0)
    least = model.criterion_
    with pytest.warns(prspec.TrainingWarning, match="limit of 1 epoch"):
        early = model.set_params(epochs=1).fit(X, t > 0)
    assert not early.converged_
    assert 0 < early.criterion_ - least <= early.history_[-1]["gap"] * early.criterion_


def test_memory_stays_within_the_cache_and_threads_change_nothing():
    X, t, _ = made(4000)
    model = prspec.Classifier("kernel-logistic", {"sigma": SIGMA}, cache_size=4)
    alone = model.set_params(n_jobs=1).fit(X, t > 0).dual_coef_
    tracemalloc.start()
    try:
        shared = model.set_params(n_jobs=2).fit(X, t > 0).dual_coef_
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert model.converged_
    assert peak < 8 * 4000**2 / 5
    np.testing.assert_array_equal(alone, shared)


def test_kernel_softmax():
    X, t, weight = made(400)
    y, Y = np.digitize(t, [-0.5, 0.5]), features(X)
    ours = prspec.Classifier(kernelised("softmax"), cache_size=0, tol=1e-10).fit(X, y, weight)
    peer = LogisticRegression(C=1e4 / weight.sum(), solver="newton-cg", tol=1e-10).fit(Y, y, weight)
    np.testing.assert_allclose(ours.predict_proba(X), peer.predict_proba(Y), atol=1e-4)
    g = rbf_kernel(X, ours.support_vectors_, gamma=GAMMA) @ ours.dual_coef_.T + ours.weights_["w0"]
    np.testing.assert_allclose(pickle.loads(pickle.dumps(ours)).predict_proba(X), softmax(g, 1))


def test_kinks_and_curves_with_a_column_and_a_statistic_close_the_gap(tmp_path):
    X, t, weight = made(150)
    loss = "abs(t - g) + max(0, g - t - spread)^2 + tilt*(g - t)"
    criterion = {"spread": "mean(t^2)/10", "loss": loss, "penalty": "lambda/2*norm(w)^2"}
    spec = {"extends": "svr", "columns": {"tilt": "real"}, "criterion": criterion}
    columns = {"tilt": np.linspace(-1.5, 1.5, 150)}  # some losses have no minimum of their own
    ours = prspec.Regressor(spec, {"sigma": SIGMA, "lambda": 0.05})
    ours.fit(X, t, weight, columns=columns)
    linear = prspec.Regressor(load_spec(spec).linear, {"lambda": 0.05})
    linear.fit(features(X), t, weight, columns=columns)
    assert ours.criterion_ == pytest.approx(linear.criterion_, rel=1e-6)
    assert ours.history_[-1]["criterion"] == pytest.approx(ours.criterion_, rel=1e-9)
    prspec.save_model(ours, path := tmp_path / "model.prspec")
    np.testing.assert_array_equal(prspec.load_model(path).predict(X), ours.predict(X))


def test_a_loss_without_a_quadratic_dual_needs_the_whole_matrix():
    X, t, _ = made(80)
    spec = with_loss("abs(t - g) + exp(g - t)")
    ours = prspec.Regressor(spec, {"sigma": SIGMA}).fit(X, t)
    linear = prspec.Regressor(load_spec(spec).linear).fit(features(X), t)
    np.testing.assert_allclose(ours.predict(X), linear.predict(features(X)), atol=1e-4)
    with pytest.raises(prspec.DataError, match="Raise `cache_size` to 1"):
        prspec.Regressor(spec, cache_size=0).fit(X, t)


@pytest.mark.parametrize("cache_size", [0, 200])
def test_the_kernel_perceptron_is_the_textbooks(cache_size):
    X, t, _ = made(300)
    K, z, beta, updates = rbf_kernel(X, gamma=1 / 2) + 1, np.sign(t), np.zeros(300), []
    while not updates or updates[-1]:
        updates.append(0)
        for p in range(300):
            if z[p] * (K[p] @ beta) <= 0:
                beta[p], updates[-1] = beta[p] + z[p], updates[-1] + 1
    model = prspec.Classifier("kernel-perceptron", cache_size=cache_size).fit(X, z)
    assert model.converged_
    assert [record["updates"] for record in model.history_] == updates
    np.testing.assert_array_equal(model.dual_coef_[0], beta[model.support_])
    assert model.weights_["w0"] == beta.sum()


@pytest.mark.filterwarnings("ignore:Training did not converge")
def test_an_averaged_rule_with_a_penalty_follows_the_linear_one():
    X, t, weight = made(300)
    rule = {"a": "(1 - 0.01/epoch)*a - grad/sqrt(k)"}
    update = {"protocol": "single-sample", "order": "random", "keep": "average", "rule": rule}
    spec = with_loss("(t - g)^2/4", update=update | {"when": "abs(t - g) > epsilon", "epochs": 3})
    Y = features(X)
    ours = prspec.Regressor(spec, {"sigma": SIGMA}, random_state=1).fit(X, t, weight)
    linear = prspec.Regressor(load_spec(spec).linear, random_state=1).fit(Y, t, weight)
    np.testing.assert_allclose(ours.predict(X), linear.predict(Y), atol=1e-9)
    assert ours.n_updates_ == linear.n_updates_


def rule(line, **more):
    return {"update": {"protocol": "single-sample", "rule": {"a": line}, **more}}


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"criterion": {"loss": "(t - g)^2"}}, "no `penalty`"),
        ({"criterion": {"loss": "(t - g)^2", "penalty": "norm(w)"}}, "penalty is not supported"),
        ({"criterion": {"loss": "(t - g)^2", "penalty": "lamda*norm(w)^2"}}, "mean `lambda`"),
        ({"criterion": {"loss": "(t - g)^2", "penalty": "g*norm(w)^2"}}, "`g` cannot be used"),
        (with_loss("(t - g - x[0])^2"), "`x` is not supported"),
        ({"task": "multilabel"}, "`multilabel` is not supported"),
        ({"update": "newton"}, "protocol is not supported"),
        (rule("a - sign(grad)"), "not linear"),
        (rule("a - grad + 1"), "not linear"),
        (rule("a - grad/norm(grad)"), "`norm` is not supported"),
        (rule("a - grad", state={"v": 0}), "`state` is not supported"),
    ],
)
def test_refusals(changes, message):
    with pytest.raises(prspec.SpecError, match=message):
        prspec.Regressor({"extends": "svr", **changes}).fit(*made(20)[:2])


def test_what_has_no_minimum_is_an_error():
    X, t, _ = made(40)
    with pytest.raises(prspec.DataError, match=r"lambda = 0.*positive multiple"):
        prspec.Regressor("svr", {"lambda": 0}).fit(X, t)
    spec = {"extends": "kernel-logistic", "discriminant": {"kernel": "tanh(sum(i, x[i]*u[i]))"}}
    with pytest.raises(prspec.DataError, match="indefinite"):
        prspec.Classifier(spec).fit(X, t > 0)


def test_the_command_line_and_the_plot_show_the_support_vectors(command, as_csv):
    from matplotlib.figure import Figure

    X, t, _ = made(60)
    model = prspec.Regressor("svr").fit(X[:, :1], t)
    ax = prspec.plot.regression(model, X[:, :1], t, ax=Figure().subplots())
    assert sorted(ax.lines[-1].get_ydata()) == sorted(t[model.support_])
    record = command("train", "svr", as_csv(X[:, :1], t), "--cache-size", 1, "--json").result
    assert record["support"] == model.support_.tolist()
