"""Convolution from subscripts, noise and float32."""

import numpy as np
import pytest
import scipy.sparse
import scipy.stats
from matplotlib.figure import Figure

import prspec
from prspec import plot
from prspec.errors import DataError, SpecError
from prspec.language import load_spec

pytestmark = pytest.mark.filterwarnings("ignore::prspec.errors.TrainingWarning")

#: A stride of 2 with padding, then a dilated layer with padding and average pooling.
STRIDED = {
    "task": "regression",
    "constants": {"side": 7},
    "discriminant": {
        "sizes": {"e": 3, "f": 10, "u": 3, "v": 3, "p": "(side + 1)/2", "q": "(side + 1)/2"},
        "weights": {"K[e,u,v]": 0, "L[f,e,u,v]": 0, "V[f]": 0},
        "net[e,p,q]": "sum(u if 0 <= 2*p + u - 1 < side, sum(v if 0 <= 2*q + v - 1 < side,"
        " K[e,u,v]*x[side*(2*p + u - 1) + 2*q + v - 1]))",
        "h[e,p,q]": "tanh(net[e,p,q])",
        "top[f,p,q]": "sum(e, sum(u, sum(v, L[f,e,u,v]*where(0 <= p + 2*u - 2 < size(p)"
        " and 0 <= q + 2*v - 2 < size(q), h[e, p + 2*u - 2, q + 2*v - 2], 0))))",
        "g": "sum(f, V[f]*sum(p, sum(q, top[f,p,q]^2))/size(p)^2)",
    },
    "criterion": {"loss": "(t - g)^2"},
    "update": "adam",
}
#: Each weight ends as the mean of its own draws, or of their squares.
DRAWS = {
    "task": "regression",
    "discriminant": {
        "sizes": {"j": 2000},
        "weights": {"b[j]": 0, "m[j]": 0, "u[j]": 0},
        "g": "sum(j, b[j]*bernoulli(0.3) + m[j]*normal(1, 2) + u[j]*uniform(2, 5))",
    },
    "criterion": {"loss": "-g"},
    "update": {"protocol": "mini-batch", "rule": {"a": "a - grad"}, "epochs": 1},
}


@pytest.mark.usefixtures("uncompiled")
def test_a_strided_padded_net_matches_jax():
    jax = pytest.importorskip("jax")
    jax.config.update("jax_enable_x64", True)
    rng = np.random.default_rng(0)
    X, t = rng.normal(size=(45, 49)), rng.normal(size=45)
    shapes = {"K": (3, 3, 3), "L": (10, 3, 3, 3), "V": 10}
    weights = {name: rng.normal(size=shape) / 3 for name, shape in shapes.items()}

    def J(w):
        convolve = jax.lax.conv_general_dilated
        h = jax.numpy.tanh(convolve(X.reshape(-1, 1, 7, 7), w["K"][:, None], (2, 2), [(1, 1)] * 2))
        top = convolve(h, w["L"], (1, 1), [(2, 2)] * 2, rhs_dilation=(2, 2))
        return (((top**2).mean((2, 3)) @ w["V"] - t) ** 2).mean()

    value, gradient = prspec.load(STRIDED).criterion(X, t).value_and_gradient(weights)
    expected = jax.jit(jax.value_and_grad(J))(weights)
    assert value == pytest.approx(float(expected[0]), rel=1e-12)
    for name in shapes:
        np.testing.assert_allclose(gradient[name], expected[1][name], rtol=1e-9, atol=1e-13)


@pytest.mark.slow
def test_lenet_reads_digits(reference_data):
    table = np.loadtxt(reference_data / "workloads/mnist_5k.csv.xz", np.float32, delimiter=",")
    X, y, held = table[:, :-1], table[:, -1], np.arange(len(table)) % 5 == 0
    model = prspec.Classifier("lenet", precision="float32").fit(X[~held], y[~held])
    assert model.n_iter_ == 15 and model.score(X[held], y[held]) >= 0.96
    sheet = plot.filters(model, "L", ax=Figure().add_subplot()).images[0].get_array()
    np.testing.assert_array_equal(sheet[12:17, 18:23], model.weights_["L"][3, 2])


def test_sizes_that_would_read_outside_an_array_are_refused():
    with pytest.raises(DataError, match=r"side\*\(p \+ u\) \+ q \+ v.* reaches 783.* 0 to 63"):
        prspec.Classifier("lenet").fit(np.zeros((4, 64)), [0, 1, 0, 1])


def test_draws_have_their_distributions_and_predictions_their_means():
    def fit(rows=1, **settings):
        return prspec.Regressor(DRAWS, **settings).fit(np.zeros((rows, 1)), np.zeros(rows))

    model = fit()
    b, m, u = model.weights_.values()
    assert set(b) == {0, 1} and scipy.stats.binomtest(int(b.sum()), 2000, 0.3).pvalue > 0.01
    assert scipy.stats.kstest(m, "norm", (1, 2)).pvalue > 0.01
    assert scipy.stats.kstest(u, "uniform", (2, 3)).pvalue > 0.01
    assert np.abs(np.corrcoef([b, m, u, np.roll(u, 1)]) - np.eye(4)).max() < 0.08
    expected = 0.3 * b.sum() + m.sum() + 3.5 * u.sum()
    assert (model.predict([[0]])[0], -model.criterion_) == pytest.approx((expected, expected))
    # Sums of independent draws: over steps, over the samples of a step, and over repeats of a row.
    for variance, settings in (
        (4 * 9, {"epochs": 9}),
        (4 / 16, {"rows": 16}),
        (4 * 9, {"rows": 9, "batch_size": 1, "order": "random"}),
    ):
        assert fit(**settings).weights_["m"].var() == pytest.approx(variance, rel=0.1)
    assert abs(np.corrcoef(m, fit(random_state=1).weights_["m"])[0, 1]) < 0.08


def test_draws_depend_neither_on_threads_nor_on_resuming():
    X, y, settings = np.zeros((256, 1)), np.zeros(256), {"batch_size": 128, "order": "cyclic"}
    whole = prspec.Regressor(DRAWS, epochs=2, n_jobs=2, **settings).fit(X, y)
    pieces = prspec.Regressor(DRAWS, n_jobs=1, **settings).partial_fit(X, y).partial_fit(X, y)
    np.testing.assert_array_equal(whole.weights_["m"], pieces.weights_["m"])


def test_noise_needs_a_stated_rule():
    with pytest.raises(SpecError, match="stated rule"):
        load_spec(DRAWS | {"update": "auto"})


@pytest.mark.parametrize(("spec", "sparse"), [("mlp", False), ("widrow-hoff", True)])
def test_float32_takes_the_same_steps(spec, sparse, blobs, tmp_path):
    X, y = blobs(rows=200)
    X = scipy.sparse.csr_array(X) if sparse else X
    wide, narrow = (
        prspec.Classifier(spec, epochs=3, precision=precision).fit(X, y)
        for precision in (None, "float32")
    )
    for name, values in narrow.weights_.items():
        np.testing.assert_array_equal(values, values.astype(np.float32))
        np.testing.assert_allclose(values, wide.weights_[name], atol=2e-5)
    scores = narrow.decision_function(X)
    np.testing.assert_allclose(scores, wide.decision_function(X), atol=1e-4)
    prspec.save_model(narrow, tmp_path / "model")
    np.testing.assert_array_equal(
        prspec.load_model(tmp_path / "model").decision_function(X), scores
    )


@pytest.mark.usefixtures("uncompiled")
def test_a_letter_in_a_subscript_may_have_the_name_of_a_formula():
    discriminant = {
        "sizes": {"f": 2, "u": 3, "p": "(d - 1)/2"},
        "weights": {"K[f,u]": 1, "V[c,f,p]": "normal(0, 1)"},
        "net[f,p]": "sum(u, K[f,u]*x[2*p + u])",
        "g[c]": "sum(f, sum(p, V[c,f,p]*net[f,p]))",
    }
    X, y = np.random.default_rng(0).normal(size=(12, 5)), np.arange(12) % 3
    criterion = {"p[c]": "exp(g[c]) / sum(m, exp(g[m]))", "loss": "-log(p[label])"}
    spec = {"extends": "mlp", "discriminant": discriminant, "criterion": criterion}
    model = prspec.Classifier(spec, epochs=1).fit(X, y)
    K, V = model.weights_.values()
    expected = np.einsum("cfp,fu,pnu->nc", V, K, [X[:, :3], X[:, 2:]])
    np.testing.assert_allclose(model.decision_function(X), expected, rtol=1e-12)


def test_float32_multiplies_by_a_constant_matrix():
    rng = np.random.default_rng(0)
    M, X = rng.normal(size=(3, 5)), rng.normal(size=(40, 5))
    discriminant = {
        "weights": {"v[c,a]": "normal(0, 1)"},
        "h[a]": "tanh(sum(i, M[a,i]*x[i]))",
        "g[c]": "sum(a, v[c,a]*h[a])",
        "sizes": {"a": 3},
    }
    spec = {
        "task": "multiclass",
        "constants": {"M[a,i]": M.tolist()},
        "discriminant": discriminant,
        "criterion": {"loss": "log(sum(m, exp(g[m]))) - g[label]"},
        "update": "adam",
    }
    model = prspec.Classifier(spec, epochs=1, precision="float32").fit(X, np.arange(40) % 3)
    expected = np.tanh(X @ M.T) @ model.weights_["v"].T
    np.testing.assert_allclose(model.decision_function(X), expected, atol=1e-5)
