import copy

import mpmath
import numpy as np
import pytest
from scipy.special import expit
from sklearn.datasets import load_digits, load_iris
from sklearn.model_selection import KFold, cross_val_score
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler, scale

import prspec
from prspec.language import load_spec
from prspec.training.build import source_of

pytestmark = pytest.mark.filterwarnings("ignore::prspec.TrainingWarning")
IRIS, SPECIES = scale(load_iris().data), load_iris().target
XOR = np.array([[1.0, 1], [-1, -1], [1, -1], [-1, 1]]), [0, 0, 1, 1]
mp = mpmath.MPContext()
mp.dps = 60
exp, log, tanh = (np.vectorize(function) for function in (mp.exp, mp.log, mp.tanh))


def changed(name, **formulas):
    document = copy.deepcopy(load_spec(name).document)
    document["discriminant"] |= formulas
    return document


def cross_entropy(g, label):
    return log(exp(g).sum()) - g[label]


def backprop(x, label, w, w0, v, v0):
    g = 1 / (1 + exp(-(v @ (1 / (1 + exp(-(w @ x + w0)))) + v0)))
    return ((np.eye(3)[label] - g) ** 2).sum() / 2


def mish(x, label, w, w0, v, v0):
    net = w @ x + w0
    penalty = 1e-4 / 2 * ((w * w).sum() + (v * v).sum())
    return cross_entropy(v @ (net * tanh(log(1 + exp(net)))) + v0, label) + penalty


def rbf(x, label, mu, s, v, v0):
    return cross_entropy(v @ exp(-((x - mu) ** 2).sum(1) / exp(s) / 2) + v0, label)


def factorization(x, label, w, w0, v):
    pairs = sum(v[:, i] @ v[:, j] * x[i] * x[j] for i in range(4) for j in range(i))
    penalty = 1e-3 / 2 * (w @ w + (v * v).sum())
    return log(1 + exp(-(2 * label - 1) * (w0 + w @ x + pairs))) + penalty


def tied(x, label, w, u, v):
    first = tanh(w @ x)
    return (label - v @ (tanh(u @ tanh(u @ first)) + first) - (v * v) @ w @ x) ** 2


TIED = {
    "task": "regression",
    "constants": {"hidden": 2},
    "discriminant": {
        "sizes": {"j": "hidden", "l": "hidden"},
        "weights": {"w[j,i]": 0, "u[l,j]": 0, "v[j]": 0},
        "first[j]": "tanh(sum(i, w[j,i]*x[i]))",
        "second[l]": "sum(j, u[l,j]*tanh(sum(m, u[j,m]*first[m])))",
        "g": "sum(j, v[j]*(tanh(second[j]) + first[j]) + sum(i, v[j]^2*w[j,i]*x[i]))",
    },
    "criterion": {"loss": "(t - g)^2"},
    "update": "gradient-descent",
}
LAYERS = {"w": (2, 4), "w0": (2,), "v": (3, 2), "v0": (3,)}


@pytest.mark.parametrize(
    ("spec", "loss", "shapes"),
    [
        ("backprop", backprop, LAYERS),
        (changed("mlp", **{"h[j]": "net[j]*tanh(softplus(net[j]))"}), mish, LAYERS),
        ("rbf-network", rbf, {"mu": (2, 4), "s": (2,), "v": (3, 2), "v0": (3,)}),
        ("factorization-machine", factorization, {"w": (4,), "w0": (), "v": (2, 4)}),
        (TIED, tied, {"w": (2, 4), "u": (2, 2), "v": (2,)}),
    ],
    ids=["backprop", "mish", "rbf", "factorization", "tied weights and a skip"],
)
@pytest.mark.usefixtures("uncompiled")
def test_derivatives_match_high_precision_differences(spec, loss, shapes):
    X, y = IRIS[::60], [0, 1, 1] if loss is factorization else [0, 1, 2]
    sizes = [int(np.prod(shape)) for shape in shapes.values()]
    a, along = np.random.default_rng(0).uniform(-1, 1, (2, sum(sizes)))

    def criterion(flat):
        parts = zip(np.split(flat, np.cumsum(sizes)[:-1]), shapes.values(), strict=True)
        weights = [part.reshape(shape) for part, shape in parts]
        return sum(loss(x, label, *weights) for x, label in zip(X, y, strict=True)) / len(y)

    h, exact = mp.mpf("1e-18"), np.array([*map(mp.mpf, a)])

    def gradient(at):
        return np.array([criterion(at + h * e) - criterion(at - h * e) for e in np.eye(len(a))]) / (
            2 * h
        )

    product = (gradient(exact + h * along) - gradient(exact - h * along)) / (2 * h)
    J = prspec.load(spec).criterion(X, y, {"rank" if loss is factorization else "hidden": 2})
    close = {"rtol": 1e-9, "atol": 1e-14}
    np.testing.assert_allclose(J.value(a), float(criterion(exact)), **close)
    np.testing.assert_allclose(J.gradient(a), gradient(exact).astype(float), **close)
    np.testing.assert_allclose(J.hessian(a) @ along, product.astype(float), **close)


def test_a_run_matches_plain_backpropagation():
    rng = np.random.default_rng(0)
    start = {name: rng.uniform(-1, 1, shape) for name, shape in LAYERS.items()}
    w, w0, v, v0 = (array.copy() for array in start.values())
    for x, t in [*zip(IRIS, np.eye(3)[SPECIES], strict=True)] * 3:
        h = expit(w @ x + w0)
        g = expit(v @ h + v0)
        outer = (t - g) * g * (1 - g)
        inner = h * (1 - h) * (outer @ v)
        v, v0 = v + 0.5 * np.outer(outer, h), v0 + 0.5 * outer
        w, w0 = w + 0.5 * np.outer(inner, x), w0 + 0.5 * inner
    model = prspec.Classifier("backprop", {"hidden": 2}, order="cyclic", epochs=3)
    model.fit(IRIS, SPECIES, initial_weights=start)
    for found, expected in zip(model.weights_.values(), (w, w0, v, v0), strict=True):
        np.testing.assert_allclose(found, expected, rtol=1e-9)


def test_backprop_learns_xor_from_its_seed():
    runs = [prspec.Classifier("backprop", random_state=seed).fit(*XOR) for seed in (0, 0, 1, 2)]
    assert all(model.score(*XOR) == 1 for model in runs)
    np.testing.assert_array_equal(runs[0].weights_["w"], runs[1].weights_["w"])
    assert not np.allclose(runs[0].weights_["w"], runs[2].weights_["w"])


def test_mlp_reaches_97_percent_on_digits():
    pipeline = make_pipeline(StandardScaler(), prspec.Classifier("mlp"))
    folds = KFold(5, shuffle=True, random_state=0)
    assert cross_val_score(pipeline, *load_digits(return_X_y=True), cv=folds).mean() >= 0.97


def test_identical_units_are_reported_and_their_stall_is_not_convergence():
    zeros = {"w": np.zeros((2, 2)), "w0": np.zeros(2), "v": np.zeros((2, 2)), "v0": np.zeros(2)}
    with pytest.warns(prspec.TrainingWarning, match="can never differ"):
        model = prspec.Classifier("mlp", {"hidden": 2}).fit(*XOR, initial_weights=zeros)
    assert not model.converged_
    assert "stalled" in model.stop_reason_


def test_early_stopping_keeps_the_weights_of_the_best_epoch():
    noisy = np.where(np.arange(150) % 3, SPECIES, np.random.default_rng(0).integers(3, size=150))
    model = prspec.Classifier("mlp", {"eta": 0.03}, holdout=0.3, patience=5).fit(IRIS, noisy)
    best = int(np.argmin([record["held_out"] for record in model.history_])) + 1
    assert model.n_iter_ == best + 5 < 200
    kept = model.weights_["w"]
    np.testing.assert_array_equal(
        model.set_params(epochs=best).fit(IRIS, noisy).weights_["w"], kept
    )


def deep(layers):
    discriminant = {"sizes": {"j": 8, "l": 8}, "weights": {}}
    below = "x[i]"
    for layer in range(layers - 1):
        index = below[-2]
        discriminant["weights"] |= {f"w{layer}[j,{index}]": "normal(0, 0.4)", f"b{layer}[j]": 0}
        discriminant[f"h{layer}[j]"] = (
            f"tanh(sum({index}, w{layer}[j,{index}]*{below}) + b{layer}[j])"
        )
        below = f"h{layer}[l]"
    discriminant["weights"]["v[c,l]"] = "normal(0, 0.4)"
    discriminant["g[c]"] = f"sum(l, v[c,l]*{below})"
    return {
        "task": "multiclass",
        "discriminant": discriminant,
        "criterion": "cross-entropy",
        "update": "adam",
    }


def test_generated_code_grows_linearly_with_depth():
    three, five, seven = (source_of(load_spec(deep(layers))).count("\n") for layers in (3, 5, 7))
    assert seven - five == pytest.approx(five - three, rel=0.05)
