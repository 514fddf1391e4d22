"""Sparse rows, float32, mapped features and Kesler's construction, against plain dense data."""

import tracemalloc

import numpy as np
import pytest
from scipy import sparse
from sklearn.datasets import load_iris
from sklearn.linear_model import SGDClassifier
from sklearn.preprocessing import PolynomialFeatures

import prspec
from prspec.training.build import source_of

pytestmark = pytest.mark.filterwarnings("ignore::prspec.TrainingWarning")
IRIS, SPECIES = load_iris(return_X_y=True)
SPARSE = sparse.random_array(
    (200, 30), density=0.2, format="csr", random_state=np.random.default_rng(0)
)
LABELS = SPARSE @ np.linspace(-1, 1, 30) > 0
CYCLIC = {"protocol": "single-sample", "order": "cyclic", "rule": "gradient-descent"}
HINGE = {
    "task": "binary",
    "constants": {"eta": 0.5, "lambda": 0.1},
    "discriminant": {"weights": {"w[i]": 0}, "g": "sum(i, w[i]*x[i])"},
    "criterion": {"loss": "max(0, 1 - z*g)", "penalty": "lambda/2*sum(i, w[i]^2)"},
    "update": CYCLIC,
}


def test_sparse_hinge_with_a_penalty_equals_scikit_learns():
    settings = {"learning_rate": "constant", "eta0": 0.5, "shuffle": False, "tol": None}
    theirs = SGDClassifier(alpha=0.1, fit_intercept=False, max_iter=5, **settings)
    ours = prspec.Classifier(HINGE, epochs=5).fit(SPARSE, LABELS)
    theirs.fit(sparse.csr_array(SPARSE.toarray()), LABELS)  # it takes only 32-bit indices
    np.testing.assert_allclose(ours.coef_, theirs.coef_, rtol=1e-9, atol=1e-13)


def test_a_sparse_step_does_not_touch_every_weight():
    source = source_of(prspec.load(HINGE).spec, everything=True)
    step = source[source.index("def steps_sparse") : source.index("def scores_sparse")]
    loop = step[step.index("for position in") : step.index("updates += changed")]
    before, _ = loop.split("for i in range(d)")
    assert before.rstrip().endswith("abs(w_scale) < 1000000000.0):")


@pytest.mark.parametrize("name", ["perceptron", "factorization-machine"])
def test_sparse_equals_dense(name):
    dense = prspec.Classifier(name, epochs=3).fit(SPARSE.toarray(), LABELS)
    model = prspec.Classifier(name, epochs=3).fit(SPARSE, LABELS)
    for weight, values in dense.weights_.items():
        np.testing.assert_allclose(model.weights_[weight], values, rtol=1e-9, atol=1e-12)
    np.testing.assert_allclose(
        model.decision_function(SPARSE), dense.decision_function(SPARSE.toarray())
    )


def test_repeated_and_unsorted_entries_mean_their_sum():
    X = sparse.csr_array(([1.0, 2, 3, 4], [1, 0, 1, 0], [0, 3, 4]), shape=(2, 2))
    fitted = [
        prspec.Classifier("factorization-machine", epochs=2).fit(M, [0, 1])
        for M in (X, X.toarray())
    ]
    np.testing.assert_allclose(fitted[0].weights_["v"], fitted[1].weights_["v"])
    assert X.nnz == 4
    X.indices[3] = 9
    with pytest.raises(prspec.DataError, match="malformed"):
        prspec.Classifier("perceptron").fit(X, [0, 1])


def test_float32_is_neither_copied_nor_less_accurate():
    X = np.random.default_rng(0).standard_normal((20_000, 100)).astype(np.float32)
    model = prspec.Classifier("relaxation", epochs=2)
    wide = model.fit(X.astype(np.float64), X[:, 0] > 0).weights_["a"]
    model.fit(X[:50], X[:50, 0] > 0)
    tracemalloc.start()
    narrow = model.fit(X, X[:, 0] > 0).weights_["a"]
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    np.testing.assert_allclose(narrow, wide, rtol=1e-9)
    assert peak < X.nbytes / 4


def with_features(features):
    discriminant = {"features": features, "weights": {"a[i]": 0}, "g": "sum(i, a[i]*y[i])"}
    return {"extends": "perceptron", "constants": {"m": 3}, "discriminant": discriminant}


@pytest.mark.parametrize(
    ("features", "mapped"),
    [
        ("polynomial(m)", PolynomialFeatures(3, include_bias=False).fit_transform(IRIS)),
        ([1, "x[3]^2", "sum(i, x[i])"], np.c_[IRIS[:, 3] ** 2, IRIS.sum(1)]),
    ],
    ids=["polynomial", "list"],
)
def test_mapped_features_equal_the_explicit_ones(features, mapped):
    expected = prspec.Classifier("perceptron", epochs=3).fit(mapped, SPECIES).weights_["a"]
    for X in (IRIS, sparse.csr_array(IRIS)):
        model = prspec.Classifier(with_features(features), epochs=3).fit(X, SPECIES)
        np.testing.assert_allclose(model.weights_["a"], expected, rtol=1e-9, atol=1e-9)


def test_what_the_data_cannot_give_is_refused():
    with pytest.raises(prspec.DataError, match=r"has 46,897,636,623,981 terms"):
        prspec.Classifier(with_features("polynomial(m)"), {"m": 10}).fit(
            np.eye(100), np.arange(100) % 2
        )
    with pytest.raises(prspec.DataError, match=r"reads `x\[3\]`.*only 2"):
        prspec.Classifier(with_features([1, "x[3]^2", "sum(i, x[i])"])).fit(IRIS[:, :2], SPECIES)


def kesler_samples():
    for x, own in zip(IRIS, SPECIES, strict=True):
        for rival in sorted({0, 1, 2} - {own}):
            sample = np.zeros((3, 5))
            sample[own], sample[rival] = np.r_[1, x], -np.r_[1, x]
            yield sample


@pytest.mark.parametrize(
    ("name", "step"),
    [
        ("perceptron", lambda g, y: float(g <= 0)),
        ("relaxation", lambda g, y: 1.5 * max(0, 1 - g) / np.sum(y * y)),
    ],
)
def test_kesler_equals_training_on_its_samples(name, step):
    a = np.zeros((3, 5))
    for y in [*kesler_samples()] * 3:
        a += step(np.sum(a * y), y) * y
    model = prspec.Classifier(name, multiclass="kesler", order="cyclic", epochs=3).fit(
        IRIS, SPECIES
    )
    np.testing.assert_allclose(model.weights_["a"], a, rtol=1e-9, atol=1e-12)
    np.testing.assert_allclose(
        model.decision_function(IRIS), a[:, 0] + IRIS @ a[:, 1:].T, atol=1e-9
    )


def test_one_vs_one_trains_each_pair_on_its_own_rows():
    model = prspec.Classifier("perceptron-pocket", multiclass="one-vs-one", epochs=40)
    weights = model.fit(IRIS, SPECIES).weights_["a"]
    assert model.score(IRIS, SPECIES) > 0.95
    for pair, a in zip([(0, 1), (0, 2), (1, 2)], weights, strict=True):
        rows = np.isin(SPECIES, pair)
        np.testing.assert_array_equal(model.fit(IRIS[rows], SPECIES[rows]).weights_["a"], a)


def test_class_weight_is_a_sample_weight():
    model = prspec.Classifier("widrow-hoff", epochs=3)
    expected = model.fit(IRIS, SPECIES, sample_weight=np.where(SPECIES == 1, 0.5, 1)).weights_["a"]
    model.set_params(class_weight={1: 0.5})
    np.testing.assert_array_equal(model.fit(IRIS, SPECIES).weights_["a"], expected)
